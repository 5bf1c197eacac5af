"""Finding the values that a secret's name labels, in configuration, code, commands and prose.

Three things are weighed: the name, the link between name and value, and how much the value looks
like a secret. `token=github_token` is code, `?token=github_token` is data, and `x7Kq2mZp` is a
secret in both. To teach the mask a new syntax, add a row to `LINKS`.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator
from functools import cache

from sfa_logging._masking import names
from sfa_logging._masking.names import PASSWORD, PERHAPS, judge_flag, judge_name, looks_random
from sfa_logging._masking.shapes import PLACEHOLDER, Span

# How much a value looks like a secret: `postgres`, `hunter2`, `x7Kq2mZp`.
WORD, ODD, RANDOM = range(3)
REACH = 1024  # No value starts further from its name than this.

_QUOTE = r"\\{0,3}[\"']"
_CLOSE = rf"(?:{_QUOTE}|`|\*\*)?\]?"
_IS = r"[ \t]{0,40}(?::=|=>|\?=|\|\|=|<-|:-|=|:(?:\*\*)?)[ \t]{0,40}"
_TYPE = r"(?:\??: ?[\w\[\]|&.<>? ]{1,40}?| string|\[\w{0,8}\])"
_BREAK = r"(?:\s|\\[nr]){1,60}(?:\d{1,6}[→\t:|] {0,60})?"  # perhaps with a line number
_STRING = rf"(?=[bruN@]?{_QUOTE})"
_JOINER = r"(?:(?:is|was|to|provided):?|(?:for|of) [^\n:,.]{1,40}(?::| is)|\||--body|--value)"
_CALL = r"(?:new )?[\w.:\[\]]{0,40}\(\s{0,60}"

# What stands between a name and its value, and the least that the value must look like: after a
# password's name, and after another's. The first row that fits is taken.
LINKS = (
    # - name: DB_PASSWORD⏎ value: x      <add key="Password" value="x"/>
    (rf"{_CLOSE}(?:,| \{{)?(?:{_BREAK})?{_CLOSE}(?:[Pp]arameter)?(?:[Vv]alue|default){_CLOSE}"
     rf"(?:: {{0,8}}|{_IS}{_STRING})", WORD, ODD),
    # <password>x</password>      <key>Password</key><string>x</string>
    (r"(?:\"| \w{1,20}=\"[^\"<>]{0,200}\")?>(?:<!\[CDATA\[|(?=[^<>\s]{1,256}</))"
     r"|</\w{1,8}>\s{0,60}<(?:value|string)>", WORD, ODD),
    # api_key: str = "x"      apiKey := "x"      env["API_KEY"] = "x"      'password' => 'x'
    (rf"{_CLOSE}(?:{_TYPE} ?= ?|{_IS}){_STRING}", WORD, WORD),
    # password == "x"      getenv("PASSWORD") or "x"
    (rf"{_CLOSE}\)? ?(?:[=!]==?|or|\|\||\?\?) ?{_STRING}", ODD, RANDOM),
    # auth=("me", "x")      SetBasicAuth("me", "x")
    (rf"(?:{_IS})?\([\w\"'.@-]{{1,64}}, ?{_STRING}", RANDOM, RANDOM),
    # api_key = SecretStr("x")      token =⏎ "x"
    (rf"{_CLOSE}(?:{_TYPE} ?= ?|{_IS})(?:{_CALL}|\s{{1,60}}){_STRING}", RANDOM, RANDOM),
    # define("DB_PASSWORD", "x")      ["--token", "x"]      setPassword("x")
    (rf"{_QUOTE}, ?{_STRING}", ODD, ODD),
    (rf"\({_STRING}", ODD, RANDOM),
    # password=x      token: x
    (rf"{_CLOSE}{_IS}(?:!!str |!!binary )?", ODD, ODD),
    # --token x      ENV API_KEY x      PASSWORD 'x'      the password is x
    # password for root: x      | api_key | x |      secret set DEPLOY_KEY --body x
    (rf"{_CLOSE}(?:'s)?[ \t]{{1,40}}(?:{_JOINER}\s{{1,8}})?", ODD, RANDOM),
)  # fmt: skip
_PAIR, _ELEMENT, _ASSIGNMENT, _SPACE = 0, 1, len(LINKS) - 2, len(LINKS) - 1

_SCHEME = r"(?:(?i:Bearer|Basic|Token|Digest|Api-?Key|Key|Bot|OAuth|Negotiate|NTLM|SSWS) +)"
# A quote that is followed by more code, as in `ask("Password: ") + "x"`, ends a string.
_QUOTED = (
    rf"[bruN@]?(?P<quote>\"\"\"|'''|{_QUOTE}|`)"
    r"(?![\s,;)\]}]|[+%.][\w.+]{0,80}(?:[\s(\[,)]|[+.]\\?[\"']))"
    r"(?P<value>(?:(?!(?P=quote))(?:[^\\\n]|\\.)){1,16384})(?P=quote)(?!\w)"
)
_BARE_CHARACTER = r"(?:(?![&,;][\w-]{1,40}=[^=\s]|</|&amp;)[^\s\"'`\\])"
_PUNCTUATION = "&,;:.)]}>"
_JUDGED = 128  # characters of a value

_NO_SECRET = (
    PLACEHOLDER + r"|^(?:[A-Z]+(?:_[A-Z]+\d?)+$"  # a variable's name
    r"|(?:~|\.\.?)?/(?:[a-z._-]+|Users)(?:/|$)|[A-Z]:\\|[a-z+]{2,12}://|arn:|--|-\w$"
    r"|\[.*\]|\d+(?:\.\d+)+$|\d{4}-\d\d-\d\dT|0x\w{40}$|(?:id|type)=|(?:required|nullable)\|)"
    r"|\.(?:pem|key|json|txt|ya?ml|py|[jt]s|html|gz|csv|zip)$"
    r"|\.\.\.|…|^[^A-Za-z0-9]*$|(?i:x{5})"
)
_NAME = r"[A-Za-z_]\w*(?:(?:[?!]?\.|::|->)[A-Za-z_]\w*)*"
_NUMBER = r"-?(?:0[xX][\da-fA-F]{1,16}|[\d_.,:/+-]+(?:e-?\d+|[a-zA-Z%]{1,3})?)"
_SENTENCE = r"[^\W\d_]+[,.:!?]?(?: \S+)+"
# What stands where a secret could, in schemas, types, settings and examples.
_STAND_INS = frozenset(
    """a and any authentication be bool boolean bytes callable can disabled empty enabled example
    expired false flag for here hidden in include incorrect insert int integer invalid is masked
    missing must nil no none not null number object of omit on option optional options or origin
    placeholder redacted required same str string text the to todo true undefined unknown unset
    value varchar was with yes your""".split()  # noqa: SIM905
)
_LABEL_WORDS = frozenset(
    "access api auth authorization bearer key password pw pwd secret token x".split()  # noqa: SIM905
)
# So common in parsers and options that a mere word after them is no secret.
_VAGUE = ("auth", "authorization", "cookie", "credential", "credentials", "token")
_KINDS_OF_KEY = ("api ", "access ", "license ", "private ", "secret ")
_IN_NAME = b"abcdefghijklmnopqrstuvwxyz0123456789_-"
_NAME_OR_SPACE = bytes(byte if byte in _IN_NAME else 32 for byte in bytes(range(256)).lower())


def find(
    text: str, hints: Iterable[str], known_words: Container[str], *, is_code: bool
) -> Iterator[Span]:
    """Every secret's name has one of the `hints`. `known_words` are secrets only under a label."""
    # Unlike `str.lower`, this keeps every character at its index.
    outline = text.encode("ascii", "replace").translate(_NAME_OR_SPACE).decode() + " "
    for hint in hints:
        end = 0
        while (position := outline.find(hint, end)) >= 0:
            start, end = outline.rfind(" ", 0, position) + 1, outline.find(" ", position)
            if end - start > names.LONGEST_NAME or text[end : end + 1] in "+/.,;)":
                continue
            start += text[start - 1 : start] == "\\"  # as in `\nPASSWORD`
            if kind := _judge(text, start, end):
                for span in _Label(text, start, end, kind, known_words, is_code).values():
                    yield span
                    end = span[1]


def _judge(text: str, start: int, end: int) -> int:
    name, before = text[start:end], text[start - 1 : start]
    if name in ("key", "Key"):  # alone, it is a dict's; not so in `?key=` or `API key:`
        if before == " " and text[max(0, start - 9) : start].lower().endswith(_KINDS_OF_KEY):
            return PERHAPS
        return PERHAPS if before in ("?", "&", ".") and text.startswith("=", end) else 0
    if name == "PWD" and before == ";":  # in a connection string, it is no folder
        return PASSWORD
    if name == "pass" and not text.startswith((":", "=", '":', "':"), end):
        return 0
    is_path = before == "/" and not text.startswith("=", end)  # or an image: `acme/auth:1.2`
    return 0 if is_path else judge_name(name)


@cache
def _any_link() -> re.Pattern[str]:
    return re.compile("|".join(f"({link})" for link, _, _ in LINKS))


class _Label:
    """A secret's name at one place in a text."""

    def __init__(
        self, text: str, start: int, end: int, kind: int, known_words: Container[str], is_code: bool
    ) -> None:
        self._text, self._start, self._end = text, start, end
        self._name, self._kind = text[start:end], kind
        self._is_header = self._name.lower().endswith("authorization")
        self._known_words, self._is_code = known_words, is_code

    def values(self) -> Iterable[Span]:
        link = _any_link().match(self._text, self._end)
        if not link or not link.lastindex:
            return ()
        row = link.lastindex - 1
        if row == _PAIR and not re.search(r"(?i)(?:name|key|variable)\W+[\w./]*$", self._before()):
            return ()
        if row == _ASSIGNMENT and (group := self._group(link.end())):
            return self._random_words(*group)
        span = self._quoted(link, row) or self._bare(link, row)
        return [span] if span and not looks_random(self._name, 12) else ()

    def _before(self) -> str:
        return self._text[max(0, self._start - 80) : self._start].rpartition("\n")[2]

    def _least(self, link: re.Match[str], row: int) -> int:
        if judge_flag(self._name) and not any(map(str.isalpha, link[0])):
            return WORD
        _, after_password, after_other = LINKS[row]
        return {PERHAPS: RANDOM, PASSWORD: after_password}.get(self._kind, after_other)

    def _quoted(self, link: re.Match[str], row: int) -> Span | None:
        found = re.compile(_QUOTED).match(self._text, link.end())
        if not found:
            return None
        value, least = found["value"][:_JUDGED], self._least(link, row)
        if scheme := re.match(_SCHEME, value):
            value, least = value[scheme.end() :], WORD if self._is_header else least
        elif self._name.lower() in _VAGUE or found["quote"] == "`":
            least = max(least, ODD)
        is_in_list = link[0].strip(" \\'\"") == "," and not re.search(r"\(b?\W*$", self._before())
        if is_in_list and least > WORD:  # It may be a list of names.
            least = RANDOM
        is_sql = self._name == "PASSWORD" or self._text.startswith((")", ";"), found.end())
        if row == _SPACE and self._kind == PASSWORD and is_sql and found["quote"] == "'":
            least = WORD
        if self._name.lower().endswith("token") and re.fullmatch("[a-z]+(?:_[a-z]+)+", value):
            return None  # a model's or a parser's
        may_be_phrase = self._kind == PASSWORD or self._name.lower().endswith("secret")
        if re.fullmatch(_SENTENCE, value) and (not may_be_phrase or _is_message(value)):
            return None
        return found.span("value") if self._is_secret(value, least) else None

    def _bare(self, link: re.Match[str], row: int) -> Span | None:
        text, start, least = self._text, link.end(), self._least(link, row)
        if scheme := re.compile(_SCHEME).match(text, start):
            start = scheme.end()
        found = re.compile(_BARE_CHARACTER + "+").match(text, start, start + _JUDGED)
        if not found or (row != _ELEMENT and found[0][0] in ("=-" if row == _SPACE else "=")):
            return None
        value = found[0].rstrip(_PUNCTUATION)
        if _is_expression(found[0], text[found.end() : found.end() + 1]):
            return None
        if self._is_code:
            least = RANDOM
        elif row == _ASSIGNMENT and self._kind != PERHAPS:
            is_data = self._is_data(link[0], value, start + len(value))
            least = WORD if is_data or (scheme and self._is_header) else least
        if not self._is_secret(value, least):
            return None
        whole = re.compile(_BARE_CHARACTER + "+").match(text, start) or found
        return start, start + len(whole[0].rstrip(_PUNCTUATION))

    def _is_data(self, link: str, value: str, end: int) -> bool:
        """Tell whether no programming language would have this, so that a word is not a name."""
        before, name, after = self._before(), self._name, self._text[end : end + 40]
        ends_line = re.match(r" *(?:[\r\n#]|\\n|$)", after) is not None
        if link == "=":
            if "-" in name or re.search(r"(?:[?&;]|(?:-D|--set )[\w.]*)$", before):
                return True
            if re.match(r"[&; ][A-Za-z_ ]+=", after) and not re.match(" (?:if|or|and) ", after):
                return True
            is_variable = name.isupper() and not after.startswith((",", ")"))
            is_property = ends_line and re.fullmatch(r"(?!self\.)[\w.]*", before)
            is_attribute = re.fullmatch(rf"{_NAME}\.\w+", value) and _has_label_word(value)
            return bool(is_variable or (is_property and "_" not in value)) and not is_attribute
        if ":" not in link or "=" in link:
            return False
        if "-" in name:
            return ends_line or after.startswith(("'", '"', "\\"))
        starts_line = re.fullmatch(r"[\s\d→-]*", before) is not None
        is_plain = re.fullmatch(r"[a-z\d-]{6,}", value) is not None
        return self._kind == PASSWORD and starts_line and ends_line and is_plain

    def _is_secret(self, value: str, least: int) -> bool:
        if re.search(_NO_SECRET, value) or value.endswith(f"/{self._name}"):
            return False
        if self._kind == PERHAPS:
            return names.is_random_word(value)
        words, own_words = set(names.words_of(value)), names.words_of(self._name)
        if value in self._known_words and not self._is_code and not _has_label_word(value):
            return True
        if len(value) < 8 and self._kind != PASSWORD and not self._name.startswith("--"):
            return False
        if self._kind == PASSWORD and self._name.isupper() and "_" in self._name:
            own_words = []  # POSTGRES_PASSWORD=postgres
        elif words & _STAND_INS or words <= _LABEL_WORDS:
            words -= _LABEL_WORDS
        has_digit = any(map(str.isdigit, value))
        is_stand_in = not has_digit and len(value) > 1 and words <= _STAND_INS
        if is_stand_in or (not has_digit and ("your" in words or words <= set(own_words))):
            return False
        return _likeness(value, is_password=self._kind == PASSWORD) >= least

    def _group(self, start: int) -> Span | None:
        """Return the extent of a YAML block, or of the list or mapping under a plural name."""
        text, limit = self._text, self._start + REACH
        is_plural = self._name.lower().endswith("s")
        if is_plural and (found := re.compile(r"[\[{][^\[\]{}]*").match(text, start, limit)):
            return found.span()
        opening = re.compile(r"([|>][+-]?)?\r?\n").match(text, start)
        if not opening or not (opening[1] or is_plural):
            return None
        margin = self._before()
        deeper = rf"(?: {{{len(margin)}}}[ -].*\n?)*"
        found = re.compile(deeper).match(text, opening.end(), limit)
        return found.span() if found and not margin.strip(" -") else None

    def _random_words(self, start: int, end: int) -> Iterator[Span]:
        shortest = 16 if self._name.lower().endswith("s") else 8
        word = re.compile(r"(?<![\w+/\\.-])[\w+/-]{8,}=*")
        for found in word.finditer(self._text, start, end):
            if looks_random(found[0], shortest):
                yield (word.match(self._text, found.start()) or found).span()  # even past the end


def _has_label_word(value: str) -> bool:
    return not _LABEL_WORDS.isdisjoint(names.words_of(value))


def _is_message(value: str) -> bool:
    """Tell "Enter a password" from a passphrase."""
    return value[0].isupper() or _has_label_word(value)


def _is_expression(value: str, following: str) -> bool:
    """Recognise a call, a subscript, a generic type, and what starts with a bracket or prefix."""
    if re.match(rf"[(\[]|[*&!@:~+-]+{_NAME}(?:$|[,;)\]}}(\[])", value):
        return not looks_random(value, 12)
    if re.match(r"(?:!\d|[A-Za-z_$.]+)[,;)}].*[(:={]", value):  # a minified script
        return not looks_random(re.sub(r"[^\w,;]", " ", value), 10)
    found = re.match(rf"({_NAME})(?:[(\[<{{](?!\d+[a-z]\b)|!\(|$)", value)
    if not found or (looks_random(found[1]) and re.search("[!#$%?@^~]", value)):
        return False
    return found[0] != found[1] or (len(value) <= 2 and following in ("'", '"'))  # as in f"..."


def _likeness(value: str, *, is_password: bool) -> int:
    if re.fullmatch(_NUMBER, value):
        return WORD
    if not is_password and re.fullmatch(r"\w+(?:Auth|Key|Token|Secret|Credentials?)", value):
        return WORD  # a name, such as Ed25519PrivateKey
    if looks_random(value):
        return RANDOM
    if re.search(r"\w[!@#$]", value) and not re.match(rf"{_NAME}\.\w+!", value):
        return ODD
    digits = re.sub(r"(?<!\d)(?:8|16|32|64|128|256|512)(?!\d)|\D", "", value)  # as in `uint64`
    is_code = re.match(r"[A-Za-z_][A-Za-z\d]*[_.+*/%|=<>,:]", value) is not None
    is_numbered_name = len(digits) == 1 and (not is_password or _has_label_word(value))
    is_odd = digits and len(value) >= 6 and not is_code and not is_numbered_name
    return ODD if is_odd or re.fullmatch(r"[a-z]+(?:-[a-z]+){3,}", value) else WORD
