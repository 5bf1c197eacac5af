"""Masking secrets in text: those whose value we know, and those that look like one.

Every run loads this module, so it compiles no pattern, and loads the rules only for a text that
may need them. The rules, in `rules`, recognise a secret by its shape, its place or its label: a
name before it, such as `password=`. A text is plain if a quick look shows that none can match.
"""

from __future__ import annotations

import json
import os
import re
import sys
import threading
from functools import partial
from itertools import pairwise

from sfa_logging._base import settings
from sfa_logging._base.runtime import ProcessWide

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
    from typing import Any

MASK = "***"
# Every secret name contains one of these.
HINTS = ("key", "token", "secret", "pass", "pw", "cred", "auth", "cookie")
# These spare a usual environment the loading of `names`, and must agree with it.
USUAL_SECRET_ENDINGS = (
    "_API_KEY", "_ACCESS_KEY", "_SECRET_KEY", "_SECRET", "_PASSWORD", "_API_TOKEN", "_AUTH_TOKEN",
    "_ACCESS_TOKEN", "_OAUTH_TOKEN", "_SESSION_TOKEN", "GITHUB_TOKEN", "GH_TOKEN", "HF_TOKEN",
)  # fmt: skip
USUAL_HARMLESS_ENDINGS = ("_ID", "_NAME", "_EMAIL", "_FILE", "_SOCK", "_URL", "XAUTHORITY")
# A short text needs the rules for commands only if it has an option and one of these programs.
PROGRAMS = (
    "curl", "mysql", "mariadb", "login", "twine", "mongo", "redis-cli", "sqlcmd", "zip", "7z",
    "ldap", "mosquitto_", "smbclient", "http ", "securestring", "sudo",
)  # fmt: skip
# A shorter value, such as `test`, would turn up in innocent text.
SHORTEST_SECRET = 8
_SHORTEST_PASSWORD = 6  # if it is no word or number
_PASSWORD_ENDINGS = ("PASSWORD", "PASSWD", "PASSPHRASE", "_PASS", "_PW", "_PWD")
_GIVEN = "given in code"
_NEWEST_OF_A_SOURCE = 8
_MOST_EARLIER = 10_000
_LONGEST_CACHED = 40
_MOST_CACHED = 2048
_IN_PROSE = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ ._?"
_WORDS_AND_GAPS = b" " * 33 + b"x" * 223
_WITHOUT_PUNCTUATION = bytes.maketrans(b"-_./:,=()'\"`", b" " * 12)
_LONG_WORD = b"x" * 16
_OWN_ID = r"req-\d{13}-\d+|[\w.-]{1,100}-[12]\d{18}"


def has_hint(name: str) -> bool:
    """Tell quickly whether a name can be a secret's at all."""
    lowered = name.lower()
    for hint in HINTS:  # noqa: SIM110 - twice as fast as any(), for every variable at start-up
        if hint in lowered:
            return True
    return False


def is_secret_key(name: str) -> bool:
    """Tell whether a key, header or flag names a secret: `x-api-key` does, `max_tokens` not."""
    if not has_hint(name):
        return False
    from sfa_logging._masking.names import NameKind, judge_name

    return judge_name(name) >= NameKind.SECRET


def is_secret_flag(argument: str) -> bool:
    """Tell whether the argument after this one is a secret, as after `--api-key` or `-token`."""
    if not argument.startswith("-") or not has_hint(argument) or argument.endswith("-tokens"):
        return False
    from sfa_logging._masking.names import judge_flag

    return judge_flag("--" + argument.lstrip("-"))


def secrets_in_command(arguments: list[str]) -> list[tuple[int, int]]:
    """Find the secrets that no flag's name announces: each argument's index, and where in it."""
    if _is_plain(" " + " ".join(arguments)):
        return []
    from sfa_logging._masking.places import find_in_arguments

    return find_in_arguments(arguments)


class _KnownSecrets(ProcessWide):
    """What this process has learnt. A value stays secret after its variable is changed.

    Each value in `sources` costs a search of every text. So when a source keeps changing, as a
    server's header does with each tenant, its older values move to an index of whole words.
    """

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}  # each secret, and where it was found
        self.longest_first: list[str] = []
        self.everyday_words: set[str] = set()  # masked only under a label
        self.earlier: dict[str, None] = {}  # the index of older values, as an ordered set
        self.patterns: list[re.Pattern[str]] = []
        # Our own secret arguments, each with the one before it, and where the secret starts in it.
        self.arguments: dict[tuple[str, str], int] = {}
        self.environment: object = None  # as it was when we last looked
        self.clean_words: set[str] = set()  # a cache of short texts that need no mask
        self.version = 0
        self._newest: dict[str, list[str]] = {}
        self._adding = threading.RLock()

    def after_fork(self) -> None:
        self._adding = threading.RLock()

    def add(self, value: str, source: str) -> None:
        """Learn a secret in all its spellings, unless it is known already."""
        with self._adding:
            if self.sources.get(value) == _GIVEN or (source != _GIVEN and self._has(value)):
                return
            # Other threads are reading, so each collection is replaced and not changed.
            sources = {**self.sources, **dict.fromkeys(_spellings(value), source)}
            if source != _GIVEN:
                self._make_room(value, source, sources)
            words = {one for one in sources if sources[one] != _GIVEN and _is_everyday_word(one)}
            self.longest_first = sorted(sources.keys() - words, key=len, reverse=True)
            self.sources, self.everyday_words = sources, words
            self.note_change()

    def _has(self, value: str) -> bool:
        return value in self.sources or _as_word(value) in self.earlier

    def _make_room(self, value: str, source: str, sources: dict[str, str]) -> None:
        """Move a source's oldest value out of `sources`, if the source has too many."""
        newest = self._newest.setdefault(source, [])
        newest.append(value)
        if len(newest) <= _NEWEST_OF_A_SOURCE:
            return
        oldest = newest.pop(0)
        if sources.get(oldest) != source:
            return
        from sfa_logging._masking.shapes import odd_words

        is_one_word = odd_words(oldest) == [(0, len(oldest.rstrip("=")))]
        if is_one_word:  # The index could not find any other value.
            self.earlier[_as_word(oldest)] = None
        for spelling in _spellings(oldest):
            sources.pop(spelling, None)
        if len(self.earlier) > _MOST_EARLIER:
            del self.earlier[next(iter(self.earlier))]

    def note_change(self) -> None:
        """Make caches of masked text out of date."""
        self.clean_words = set()
        self.version += 1

    def refreshed(self) -> _KnownSecrets:
        """Learn the secrets of the environment, the arguments and the config, and return self.

        It looks only if the environment has changed, as it does when a `.env` file is loaded.
        """
        # Comparing the raw dict takes under a microsecond; `os.environ` decodes every item.
        environment = getattr(os.environ, "_data", os.environ)
        if environment == self.environment:
            return self
        seen = dict(environment)
        variables = {name: os.environ.get(name, "") for name in list(os.environ) if has_hint(name)}
        for value, source in (*_in_variables(variables), *_in_arguments(), *_in_config()):
            if len(value.strip()) >= SHORTEST_SECRET and not _is_existing_path(value):
                self.add(value.strip(), source)
        for name, value in _passwords_in(variables):
            if _can_be_searched_for(value):
                self.add(value, f"variable {name}")
            add_secret_argument(value, after=("-p", "-P", "-w", "-W", "-a", "--pass"))
        add_patterns(settings.get("secretPatterns"))
        self.environment = seen
        return self


def _spellings(value: str) -> tuple[str, ...]:
    """Return a value as it is, as JSON text has it and as a repr has it."""
    return value, json.dumps(value)[1:-1], repr(value)[1:-1]


def _as_word(value: str) -> str:
    """Return a value in the form that `_KnownSecrets.earlier` keeps."""
    return value.rstrip("=.")


def _is_everyday_word(value: str) -> bool:
    if not value.isalpha() or len(value) >= 15:
        return False
    from sfa_logging._masking.words import is_everyday_word

    return is_everyday_word(value)


def _can_be_searched_for(password: str) -> bool:
    """Tell whether a password is rare enough to mask everywhere: `hunter2`, but not `123456`."""
    if len(password) < _SHORTEST_PASSWORD or _is_existing_path(password):
        return False
    is_word_or_number = password.isdigit() or _is_everyday_word(password)
    return len(password) >= SHORTEST_SECRET or not is_word_or_number


def _in_variables(variables: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each secret in these environment variables, with its source."""
    for name, value in variables.items():
        if len(value) >= SHORTEST_SECRET and _is_secret_variable(name):
            yield value, f"variable {name}"


def _is_secret_variable(name: str) -> bool:
    if name.endswith(USUAL_SECRET_ENDINGS):
        return True
    if name.endswith(USUAL_HARMLESS_ENDINGS) or name in ("PWD", "OLDPWD"):
        return False
    from sfa_logging._masking.names import judge_name

    return bool(judge_name(name))


def _passwords_in(variables: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each password, since people choose short ones and plain words."""
    for name, value in variables.items():
        if name.upper().endswith(_PASSWORD_ENDINGS):
            yield name, value.strip()


def _own_arguments() -> list[str]:
    arguments = [str(argument) for argument in sys.argv]
    if arguments:
        # The program's folder may have a random name, which would load the rules for nothing.
        arguments[0] = os.path.basename(arguments[0])
    return arguments


def _in_arguments() -> Iterator[tuple[str, str]]:
    """Yield each secret in our own command line, with its source."""
    arguments = _own_arguments()
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        flag, equals, value = argument.partition("=")
        if not is_secret_flag(flag):
            continue
        if equals:
            yield value, f"argument {flag}"
        elif not following.startswith("--"):
            yield following, f"argument {flag}"
    for index, start in secrets_in_command(arguments):
        yield arguments[index][start:], f"argument {index}"


def _in_config() -> Iterator[tuple[str, str]]:
    """Yield each secret in the shared config, with its source."""
    config = settings.shared_config()
    for name, value in _section(config, "apiKeys").items():
        if isinstance(value, str):
            yield value, f"config apiKeys.{name}"
    owners = {"defaults": config.get("defaults")}
    for agent, options in _section(config, "agents").items():
        owners[f"agents.{agent}"] = options
    for owner, options in owners.items():
        for name, value in _section(options, "env").items():
            from sfa_logging._masking.names import is_secret_setting

            if isinstance(value, str) and is_secret_setting(name, value):
                yield value, f"config {owner}.env.{name}"


def _section(config: Any, name: str) -> dict[str, Any]:
    """Return an object within the shared config, or an empty one if it is missing or malformed."""
    if isinstance(config, dict) and isinstance(config.get(name), dict):
        return dict(config[name])
    return {}


def _is_existing_path(value: str) -> bool:
    return os.path.isabs(value) and os.path.exists(value)


def add_secret(value: str, source: str = _GIVEN) -> None:
    """Mask this value from now on. An everyday word that we found is masked only under a label."""
    if value:
        _KnownSecrets.get().add(value, source)


def add_secret_argument(value: str, after: tuple[str, ...] | None = None) -> None:
    """Mask a value where it stands among our own arguments, however short or plain it is.

    With `after`, only where it follows one of these options.
    """
    known = _KnownSecrets.get()
    arguments = _own_arguments()
    for previous, argument in pairwise(arguments):
        if not value or not argument.endswith(value) or (previous, argument) in known.arguments:
            continue
        option = argument.removesuffix(value)  # as in `-pVALUE` and `--pin=VALUE`
        is_joined = option.startswith("-") and (len(option) == 2 or option.endswith("="))
        if (option and not is_joined) or (after and (option or previous) not in after):
            continue
        found = {(previous, argument): len(option)}
        if previous == arguments[0]:  # A run's input is the arguments without the program.
            found["", argument] = len(option)
        known.arguments = {**known.arguments, **found}
        known.note_change()
        if _can_be_searched_for(value):
            known.add(value, f"argument {option.rstrip('=') or previous}")


def secret_arguments() -> dict[tuple[str, str], int]:
    """Return what `add_secret_argument` has found. See `_KnownSecrets.arguments`."""
    return _KnownSecrets.get().arguments


def learn_keys(place: str, values: Mapping[str, str]) -> None:
    """Learn the keys among a request's headers or parameters, since an error may repeat them."""
    for name, value in values.items():
        if name == "key" or (name.lower() != "cookie" and is_secret_key(name)):
            words = value.split() or [""]  # perhaps a scheme, and then the key
            key = words[-1]
            is_signature = len(words) > 2 or "," in key or "signature=" in key.lower()
            if len(key) >= SHORTEST_SECRET and not is_signature:
                add_secret(key, f"{place} {name}")


def add_patterns(patterns: Iterable[str]) -> None:
    """Mask whatever matches these regular expressions from now on."""
    known = _KnownSecrets.get()
    for pattern in map(re.compile, patterns):
        if pattern not in known.patterns:
            known.patterns.append(pattern)
            known.note_change()


def known_secrets() -> dict[str, str]:
    """Return the newest secrets, each with its source, such as ``variable OPENAI_API_KEY``."""
    return _KnownSecrets.get().refreshed().sources


def secrets_version() -> int:
    """Return a number that grows with each secret or pattern that is learnt."""
    return _KnownSecrets.get().refreshed().version


def known_patterns() -> list[str]:
    return [pattern.pattern for pattern in _KnownSecrets.get().refreshed().patterns]


def mask_certain(text: str) -> str:
    """Mask known values, users' patterns, tokens and URLs' credentials. Fit for binary data."""
    return _mask(_KnownSecrets.get().refreshed(), text, is_thorough=False)


def mask_code(text: str) -> str:
    """Mask what `mask` does, but leave every word outside quotes that could be a name."""
    return _mask(_KnownSecrets.get().refreshed(), text, is_code=True)


def mask(text: str) -> str:
    """Mask what `mask_certain` does, and what a secret-like name or a command's option labels."""
    return _mask_cached(_KnownSecrets.get().refreshed(), text)


def masker() -> Callable[[str], str]:
    """Return `mask` for many texts at once, having looked for new secrets only this one time."""
    return partial(_mask_cached, _KnownSecrets.get().refreshed())


def _mask_cached(known: _KnownSecrets, text: str) -> str:
    """Mask, and remember the short texts that need no mask: keys and roles come very often."""
    if len(text) > _LONGEST_CACHED:
        return _mask(known, text)
    clean_words = known.clean_words
    if text in clean_words:
        return text
    masked = _mask(known, text)
    if masked == text and len(clean_words) < _MOST_CACHED:
        clean_words.add(text)
    return masked


def _mask(
    known: _KnownSecrets,
    text: str,
    is_thorough: bool = True,
    is_code: bool = False,
    sees_colours: bool = True,
) -> str:
    """Mask known values, then users' patterns, then what the rules recognise."""
    if sees_colours and "[" in text and ("\x1b" in text or ("\\" in text and "1b[" in text)):
        from sfa_logging._masking.colours import mask_through_colours

        mask_as_it_stands = partial(
            _mask, known, is_thorough=is_thorough, is_code=is_code, sees_colours=False
        )
        text = mask_through_colours(text, mask_as_it_stands)
        is_thorough = False  # What is left is inside the codes, as a hyperlink's URL is.
    for secret in known.longest_first:
        if secret in text:
            text = text.replace(secret, MASK)
    if known.arguments:
        text = _mask_own_arguments(text, known.arguments)
    # A pattern for card numbers must not make the ids of runs and requests all alike.
    if known.patterns and not re.fullmatch(_OWN_ID, text):
        for pattern in known.patterns:
            text = pattern.sub(_mask_unless_empty, text)
    if _is_plain(text, known.everyday_words):
        return text
    import sfa_logging._masking.rules as rules

    spans = rules.find_secrets(
        text,
        HINTS,
        earlier_secrets=known.earlier,
        known_words=known.everyday_words,
        is_thorough=is_thorough,
        is_code=is_code,
    )
    if not spans:
        return text
    return _cover(text, spans)


def _mask_own_arguments(text: str, arguments: dict[tuple[str, str], int]) -> str:
    """Mask each secret argument of ours where the text has it after the same word as we do."""
    for (previous, argument), start in arguments.items():
        masked = argument[:start] + MASK
        if previous:
            text = text.replace(f"{previous} {argument}", f"{previous} {masked}")
        elif text == argument or text.startswith(f"{argument} "):
            text = masked + text[len(argument) :]
    return text


def _mask_unless_empty(found: re.Match[str]) -> str:
    return MASK if found[0] else ""


def _cover(text: str, spans: list[tuple[int, int]]) -> str:
    """Replace each span by the mask. Spans that overlap share one."""
    kept = []
    position = 0
    for start, end in sorted(spans):
        if start >= position:
            kept.append(text[position:start])
        position = max(position, end)
    kept.append(text[position:])
    return MASK.join(kept)


def _is_plain(text: str, known_words: Collection[str] = ()) -> bool:
    """Tell quickly that no rule can match a short text, so that the rules need not be loaded."""
    if len(text) > 500 or "@" in text:
        return False
    if "{" in text and ("alue" in text or "kty" in text):  # JSON whose structure may tell
        return False
    data = text.encode("ascii", "ignore")
    lowered = text.lower()
    if " -" in text or data.translate(_WORDS_AND_GAPS).find(_LONG_WORD) >= 0:
        # A closer look takes as long as the rules, and pays only for a plain run's arguments.
        if "\n" in text or not _is_plain_command(lowered, data):
            return False
        lowered = lowered.replace("-tokens ", " ")  # as in `--max-tokens 100`
    for hint in HINTS:
        if hint in lowered:
            return not known_words and _is_sentence(data)
    if "bearer" in lowered:
        return _is_sentence(data)
    # One character is found ten times faster than a word.
    if "(" in text and "login(" in text:
        return False
    if "=" in text and "psk=" in text:
        return False
    return "'" not in text or "identified" not in lowered


def _is_plain_command(lowered: str, data: bytes) -> bool:
    """Tell that a line names no program that takes a password, and has no word like a secret."""
    shortest_secret = len(_LONG_WORD)
    if " -" in lowered:
        if any(program in lowered for program in PROGRAMS):
            return False
        shortest_secret = SHORTEST_SECRET
    return all(_is_made_of_words(word) for word in data.split() if len(word) >= shortest_secret)


def _is_sentence(data: bytes) -> bool:
    """Recognise "fix the auth bug", where only mere words can follow a label."""
    is_netrc = b"machine " in data or b" login " in data
    return not is_netrc and not data.replace(b", ", b" ").translate(None, _IN_PROSE)


def _is_made_of_words(data: bytes) -> bool:
    """Recognise `src/app/Parser.py` and `claude-sonnet-4-20250514`, in which no token fits."""
    if data.count(b":") >= 4 or data.find(b"hooks.") >= 0:  # a line of `.pgpass`, or a webhook
        return False
    for part in data.translate(_WITHOUT_PUNCTUATION).split():
        letters = part.rstrip(b"0123456789")
        if len(letters) > 15 or len(part) - len(letters) > 8:
            return False
        is_word = letters.isalpha() and (letters[1:].islower() or letters.isupper())
        if len(part) > 3 and letters and not is_word:
            return False
    return True
