"""Finding the values that a secret's name labels, in configuration, code, commands and prose.

Three things are weighed: the name, the link between name and value, and how much the value looks
like a secret. `token=github_token` is code, `?token=github_token` is data, and `x7Kq2mZp` is a
secret in both.

A link is the syntax between the two, such as `=` or `is`; `links` lists them. A value's likeness
rises from WORD (`postgres`) over ODD (`hunter2`) to RANDOM. A name's kind is HARMLESS, PERHAPS (a
secret's only if the value is random), SECRET or PASSWORD. A hint is a part of a name, like `key`.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from sfa_logging._masking import likeness, links
from sfa_logging._masking.likeness import Likeness
from sfa_logging._masking.names import LONGEST_NAME, NameKind, judge_flag, judge_name
from sfa_logging._masking.shapes import Span
from sfa_logging._masking.words import (
    compiled,
    is_currency_symbol,
    is_random_word,
    looks_random,
    outline_table,
)

REACH = 1024  # No value starts further from its name than this.

_SCHEME = r"(?:(?i:Bearer|Basic|Token|Digest|Api-?Key|Key|Bot|OAuth|Negotiate|NTLM|SSWS) +)"
# A quote that is followed by more code, as in `ask("Password: ") + "x"`, ends a string.
_QUOTED_VALUE = (
    rf"[bruN@]?(?P<quote>\"\"\"|\'\'\'|{links.QUOTE}|`)"
    r"(?![\s,;)\]}]|[+%.][\w.+]{0,80}(?:[\s(\[,)]|[+.]\\?[\"']))"
    r"(?P<value>(?:(?!(?P=quote))(?:[^\\\n]|\\.)){1,16384})(?P=quote)(?!\w)"
)
# It ends at a space, a quote, a closing tag, or the next parameter of a URL or connection string.
_BARE_VALUE = r"(?:(?![&,;][\w-]{1,40}=[^=\s]|</|&amp;)[^\s\"'`\\])+"
_PUNCTUATION = "&,;:.)]}>"
_JUDGED_LENGTH = 128  # A longer value is judged by its start.
_SENTENCE = r"[^\W\d_]+[,.:!?]?(?: \S+)+"
# So common in parsers and options that a mere word after them is no secret.
_VAGUE_NAMES = ("auth", "authorization", "cookie", "credential", "credentials", "token")
_AFTER_NO_LABEL = ("+", "/", ".", ")", ", ", ",\n")
_KINDS_OF_KEY = ("api ", "access ", "license ", "private ", "secret ")
_IN_NAME = b"abcdefghijklmnopqrstuvwxyz0123456789_-"
_NAME_OR_SPACE = outline_table(_IN_NAME + _IN_NAME.upper(), _IN_NAME + _IN_NAME)


class SecretName(NamedTuple):
    """Where a text has a name that may be a secret's."""

    start: int
    end: int
    kind: NameKind


def outline_of(text: str) -> str:
    """Return the text in lower case, with a space for each character that no name can have."""
    # Unlike `str.lower`, this keeps every character at its index.
    return text.encode("ascii", "replace").translate(_NAME_OR_SPACE).decode() + " "


def find_names(text: str, outline: str, hints: Iterable[str]) -> list[SecretName]:
    """Return the secret-like names that contain one of the `hints`, in the text's order."""
    if len(text) < 2000:  # `in` is faster to call than `find`, but a long text would be read twice.
        hints = [hint for hint in hints if hint in outline]
    names = set()
    for hint in hints:
        position = outline.find(hint)
        while position >= 0:
            start = outline.rfind(" ", 0, position) + 1
            end = outline.find(" ", position)
            if end - start <= LONGEST_NAME and not text.startswith(_AFTER_NO_LABEL, end):
                if text[start - 1 : start] == "\\":  # as in `\nPASSWORD`
                    start += 1
                kind = _judge_in_context(text, start, end)
                if kind:
                    names.add(SecretName(start, end, kind))
            position = outline.find(hint, end)
    return sorted(names)


def find_labelled(
    text: str, names: list[SecretName], known_words: Container[str], *, is_code: bool
) -> Iterator[Span]:
    """Yield the values of the names. `known_words` are secrets only under such a label."""
    last_secret = range(0)
    for name in names:
        if name.end in last_secret or text.startswith((",", ";"), name.end):
            continue
        found = links.link_at(text, name.end)
        if not found:
            continue
        link, link_text = found
        for span in _Label(text, name, link, link_text, known_words, is_code).values():
            yield span
            last_secret = range(*span)


def _judge_in_context(text: str, start: int, end: int) -> NameKind:
    """Judge a name, where the characters around it can change what it means."""
    name = text[start:end]
    if name == "pass" and not text.startswith((":", "=", '":', "':"), end):  # Python's statement
        return NameKind.HARMLESS
    before = text[start - 1 : start]
    if name in ("key", "Key"):  # alone, it is a dict's; not so in `?key=` or `API key:`
        if before == " " and text[max(0, start - 9) : start].lower().endswith(_KINDS_OF_KEY):
            return NameKind.PERHAPS
        if before in ("?", "&", ".") and text.startswith("=", end):
            return NameKind.PERHAPS
        return NameKind.HARMLESS
    if name == "PWD" and before == ";":  # in a connection string, it is no folder
        return NameKind.PASSWORD
    if before == "/" and not text.startswith("=", end):  # a path, or an image: `acme/auth:1.2`
        return NameKind.HARMLESS
    return judge_name(name)


class _Label:
    """A secret's name at one place in a text, with the link that follows it."""

    def __init__(
        self,
        text: str,
        name: SecretName,
        link: links.Link,
        link_text: str,
        known_words: Container[str],
        is_code: bool,
    ) -> None:
        self._text = text
        self._start = name.start
        self._name = text[name.start : name.end]
        self._kind = name.kind
        self._link = link
        self._link_text = link_text
        self._value_start = name.end + len(link_text)
        self._is_password = name.kind is NameKind.PASSWORD
        self._is_header = self._name.lower().endswith("authorization")
        self._is_plural = self._name.lower().endswith("s")
        self._known_words = known_words
        self._is_code = is_code

    def values(self) -> Iterable[Span]:
        """Return where the secrets are that this name labels: none, one, or those of a list."""
        if self._link is links.NAME_AND_VALUE and not self._is_value_of_a_name_field():
            return ()
        if self._link is links.BARE_ASSIGNMENT:
            group = self._group()
            if group:
                return self._random_words(*group)
        span = self._quoted_value() or self._bare_value()
        if not span or looks_random(self._name, 12):  # A random name is a piece of other data.
            return ()
        return [span]

    def _line_before(self) -> str:
        """Return the end of what stands before the name on its line."""
        before = self._text[max(0, self._start - 80) : self._start]
        return before.rpartition("\n")[2].removeprefix("\ufeff")

    def _is_value_of_a_name_field(self) -> bool:
        """Tell whether the name stands after a key such as `name`, as in `name: DB_PASSWORD`."""
        return re.search(r"(?i)(?:name|key|variable)\W+[\w./]*$", self._line_before()) is not None

    def _least_likeness(self) -> Likeness:
        """Return the least that a value must look like, after this name and link."""
        if judge_flag(self._name) and not any(map(str.isalpha, self._link_text)):
            return Likeness.WORD
        if self._kind is NameKind.PERHAPS:
            return Likeness.RANDOM
        if self._is_password:
            return self._link.after_password
        return self._link.after_other_name

    def _quoted_value(self) -> Span | None:
        """Return where the value is, inside its quotes, if it is quoted and a secret."""
        found = compiled(_QUOTED_VALUE).match(self._text, self._value_start)
        if not found:
            return None
        value = found["value"][:_JUDGED_LENGTH]
        least = self._least_likeness()
        scheme = compiled(_SCHEME).match(value)
        if scheme:
            value = value[scheme.end() :]
            if self._is_header:
                least = Likeness.WORD
        elif self._name.lower() in _VAGUE_NAMES or found["quote"] == "`":
            least = max(least, Likeness.ODD)
        if least > Likeness.WORD and self._is_in_a_list():  # It may be a list of names.
            least = Likeness.RANDOM
        if self._is_sql_password(found):
            least = Likeness.WORD
        if self._is_wording(value) or not self._is_secret(value, least):
            return None
        return found.span("value")

    def _is_in_a_list(self) -> bool:
        """Recognise `["token", "x"]`, but not the call or pair `("token", "x")`."""
        is_before_comma = self._link_text.strip(" \\'\"") == ","
        return is_before_comma and not re.search(r"\(b?\W*$", self._line_before())

    def _is_sql_password(self, quoted: re.Match[str]) -> bool:
        """Recognise SQL's `PASSWORD 'x'`, where even a plain word is the secret."""
        if self._link is not links.SPACE or not self._is_password or quoted["quote"] != "'":
            return False
        return self._name == "PASSWORD" or self._text.startswith((")", ";"), quoted.end())

    def _is_wording(self, value: str) -> bool:
        """Recognise a parser's `end_of_line` token, and a message such as "Enter a password"."""
        name = self._name.lower()
        if name.endswith("token") and re.fullmatch("[a-z]+(?:_[a-z]+)+", value):
            return True
        if not compiled(_SENTENCE).fullmatch(value):
            return False
        may_be_passphrase = self._is_password or name.endswith("secret")
        return not may_be_passphrase or value[0].isupper() or likeness.has_label_word(value)

    def _bare_value(self) -> Span | None:
        """Return where an unquoted secret is, after any scheme such as `Bearer`."""
        text = self._text
        start = self._value_start
        scheme = compiled(_SCHEME).match(text, start)
        if scheme:
            start = scheme.end()
        found = compiled(_BARE_VALUE).match(text, start, start + _JUDGED_LENGTH)
        if not found or self._is_operator_or_option(found[0]):
            return None
        if likeness.is_expression(found[0], text[found.end() : found.end() + 1]):
            return None
        value = found[0].rstrip(_PUNCTUATION)
        least = self._least_likeness()
        if self._is_code:
            least = Likeness.RANDOM
        elif self._link is links.BARE_ASSIGNMENT and self._kind is not NameKind.PERHAPS:
            after = text[start + len(value) : start + len(value) + 40]
            if self._is_data(value, after) or (scheme and self._is_header):
                least = Likeness.WORD
        if not self._is_secret(value, least):
            return None
        whole = compiled(_BARE_VALUE).match(text, start) or found
        return start, start + len(whole[0].rstrip(_PUNCTUATION))

    def _is_operator_or_option(self, value: str) -> bool:
        if self._link is links.SPACE:
            return value.startswith(("=", "-"))
        return self._link is not links.XML_ELEMENT and value.startswith("=")

    def _is_data(self, value: str, after: str) -> bool:
        """Tell whether this is a setting, parameter or header, where a bare word is no variable."""
        ends_line = re.match(r" *(?:[\r\n#]|\\n|$)", after) is not None
        if self._link_text == "=":
            return self._is_parameter(after) or self._is_setting(value, after, ends_line)
        if ":" not in self._link_text or "=" in self._link_text:
            return False
        if "-" in self._name:  # an HTTP header
            return ends_line or after.startswith(("'", '"', "\\"))
        starts_line = re.fullmatch(r"[\s\d→-]*", self._line_before()) is not None
        is_plain = re.fullmatch(r"[a-z\d-]{6,}", value) is not None
        return self._is_password and starts_line and ends_line and is_plain

    def _is_parameter(self, after: str) -> bool:
        """Recognise `name=value` in an option, a URL or a connection string."""
        if "-" in self._name or re.search(r"(?:[?&;]|(?:-D|--set )[\w.]*)$", self._line_before()):
            return True
        is_before_another = re.match(r"[&; ][A-Za-z_ ]+=", after) is not None
        return is_before_another and not re.match(" (?:if|or|and) ", after)

    def _is_setting(self, value: str, after: str, ends_line: bool) -> bool:
        """Recognise `name=value` in a `.env` or properties file."""
        if re.fullmatch(rf"{likeness.CODE_NAME}\.\w+", value) and likeness.has_label_word(value):
            return False  # an attribute, such as `settings.SECRET_KEY`
        if self._name.isupper() and not after.startswith((",", ")")):
            return True
        starts_line = re.fullmatch(r"(?!self\.)[\w.]*", self._line_before()) is not None
        return starts_line and ends_line and "_" not in value

    def _is_secret(self, value: str, least: Likeness) -> bool:
        """Tell whether a value is a secret under this name. `least` is the likeness it needs."""
        name = self._name
        if likeness.is_never_a_secret(value) or value.endswith(f"/{name}"):
            return False
        if self._kind is NameKind.PERHAPS:
            return is_random_word(value)
        if value in self._known_words and not self._is_code and not likeness.has_label_word(value):
            return True
        if name == "--token" and is_currency_symbol(value):
            return False
        if len(value) < 8 and not self._is_password and not name.startswith("--"):
            return False
        is_variable = self._is_password and name.isupper() and "_" in name
        if likeness.is_stand_in(value, name, may_repeat_name=is_variable):  # REDIS_PASSWORD=redis
            return False
        return likeness.likeness_of(value, is_password=self._is_password) >= least

    def _group(self) -> Span | None:
        """Return the extent of a YAML block, or of the list or mapping under a plural name."""
        text = self._text
        limit = self._start + REACH
        if self._is_plural:
            brackets = compiled(r"[\[{][^\[\]{}]*").match(text, self._value_start, limit)
            if brackets:
                return brackets.span()
        opening = compiled(r"([|>][+-]?)?\r?\n").match(text, self._value_start)
        if not opening or not (opening[1] or self._is_plural):
            return None
        margin = self._line_before()
        deeper_lines = rf"(?: {{{len(margin)}}}[ -].*\n?)*"
        block = compiled(deeper_lines).match(text, opening.end(), limit)
        if not block or margin.strip(" -"):
            return None
        return block.span()

    def _random_words(self, start: int, end: int) -> Iterator[Span]:
        """Yield where the random-looking words are that begin between two positions."""
        shortest = 16 if self._is_plural else 8
        word = compiled(r"(?<![\w+/\\.-])[\w+/-]{8,}=*")
        for found in word.finditer(self._text, start, end):
            if looks_random(found[0], shortest):
                whole = word.match(self._text, found.start()) or found  # even past the end
                yield whole.span()
