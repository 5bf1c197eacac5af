"""Judging words: whether a name is that of a secret, and whether a value was made by chance.

A run with a key in its environment loads this, so it compiles no pattern.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import groupby

# What a name says of its value. `STRIPE_KEY` and `token_data` are perhaps a secret's.
HARMLESS, PERHAPS, SECRET, PASSWORD = range(4)
LONGEST_NAME = 80

_SHORT_FOR_PASSWORD = ("pass", "pw", "pwd")
_SECRETS = ("secret", "secrets", "credential", "credentials")
_HEADERS = ("authorization", "cookie", "auth")
_BEFORE_PASSWORD = {
    *("admin", "auth", "become", "bind", "db", "ftp", "ldap", "login", "mail", "mysql", "proxy"),
    *("redis", "root", "smtp", "ssh", "store", "sudo", "user", "wifi"),
}
_PASSWORDS = (
    *("password", "passwords", "passwd", "passphrase", "requirepass", "masterauth"),
    *(word + short for word in _BEFORE_PASSWORD for short in _SHORT_FOR_PASSWORD),
)
_BEFORE_SECRET_KEY = {
    *("access", "account", "admin", "anthropic", "api", "app", "auth", "client", "encryption"),
    *("license", "master", "openai", "private", "secret", "signing", "ssh", "subscription"),
}
_JOINED_KEYS = tuple(word + key for word in _BEFORE_SECRET_KEY for key in ("key", "keys"))
_BEFORE_HARMLESS_KEY = {
    *("cache", "dedup", "dedupe", "file", "foreign", "group", "hash", "host", "idempotency"),
    *("issue", "item", "lock", "lookup", "message", "object", "partition", "primary"),
    *("project", "pub", "public", "publishable", "range", "recv", "routing", "row", "s", "shard"),
    *("site", "socket", "sort", "task", "unique"),
}
_BEFORE_HARMLESS_TOKEN = {
    *("bos", "cls", "completion", "continuation", "end", "eos", "first", "input", "last", "mask"),
    *("max", "min", "next", "output", "pad", "page", "per", "prompt", "sep", "start", "stop"),
    *("cancellation", "idempotency", "pagination", "resume", "sync", "unk"),
}
# A name that ends in one of these words says something about a secret without holding it.
_ABOUT_A_SECRET = {
    *("algorithm", "arn", "at", "audience", "backend", "checksum", "command", "count", "digest"),
    *("dir", "domain", "email", "enabled", "endpoint", "env", "environment", "file"),
    *("fingerprint", "header", "helper", "host", "id", "ids", "issuer", "length", "limit"),
    *("method", "mode", "model", "name", "path", "prefix", "project", "provider", "ref", "region"),
    *("scope", "scopes", "sha", "sock", "tenant", "timeout", "ttl", "type", "uri", "url", "user"),
    *("username", "uuid", "version"),
}
_WITHOUT_SYMBOLS = str.maketrans("", "", "!#$%&*+=?@^~")  # as in a generated password
_SWITCHES = ("no-", "skip-", "use-", "with", "enable-", "disable-", "require-", "ask-")


def words_of(name: str) -> list[str]:
    """Split snake, kebab and camel case alike. Digits separate words too."""
    spaced, previous = [], ""
    for char in name:
        if char.isupper() and previous.islower():
            spaced.append(" ")
        spaced.append(char if char.isalpha() else " ")
        previous = char
    return "".join(spaced).lower().split()


def _judge_ending(words: list[str]) -> int:
    before, last = ["", "", *words][-2:]
    if last in ("key", "keys"):
        if before in _BEFORE_SECRET_KEY:
            return SECRET
        return PERHAPS if before and before not in _BEFORE_HARMLESS_KEY else HARMLESS
    if last in _SHORT_FOR_PASSWORD:
        return PASSWORD if before in _BEFORE_PASSWORD else PERHAPS
    if last.endswith("token"):
        return HARMLESS if before in _BEFORE_HARMLESS_TOKEN else SECRET
    if last.endswith(_PASSWORDS):
        return PASSWORD
    return SECRET if last in _HEADERS or last.endswith(_SECRETS + _JOINED_KEYS) else HARMLESS


@lru_cache(maxsize=4096)
def judge_name(name: str) -> int:
    """Judge a dict key, header, flag, parameter or variable."""
    words = words_of(name) if len(name) <= LONGEST_NAME else []
    if words and words[-1] in ("confirm", "confirmation", "value"):
        words.pop()
    if not words or words[-1] in _ABOUT_A_SECRET or name in ("PWD", "PASS"):
        return HARMLESS
    is_variable = name.isupper() and len(words) > 1
    if words == ["pwd"] or (is_variable and words[-1] in _SHORT_FOR_PASSWORD):
        return PASSWORD
    if kind := _judge_ending(words):
        return kind
    starts = (words[:end] for end in range(1, len(words)) if words[end - 1] not in _HEADERS)
    has_secret_start = any(_judge_ending(start) >= SECRET for start in starts)
    return PERHAPS if has_secret_start or name in ("KEY", "--key") else HARMLESS


def judge_flag(argument: str) -> bool:
    is_flag = argument.startswith("--") and "=" not in argument and " " not in argument
    return is_flag and not argument.startswith(_SWITCHES, 2) and judge_name(argument) >= SECRET


def is_secret_setting(name: str, value: str) -> bool:
    """Judge a variable in the shared config, where a key may have any name, as may a model."""
    if judge_name(name):
        return True
    is_about = ["", *words_of(name)][-1] in _ABOUT_A_SECRET
    return not is_about and not value.startswith(("/", "~", "http")) and looks_random(value)


def is_everyday_word(value: str) -> bool:
    """Recognise `postgres` and `Development`, which turn up in innocent text."""
    is_one_word = value.isalpha() and (value[1:].islower() or value.isupper())
    return is_one_word and len(value) < 15 and _can_be_spoken(value)


def looks_random(value: str, shortest: int = 8) -> bool:
    """Tell whether a run of letters and digits in this is neither words nor a number."""
    letters = value[:200].translate(_WITHOUT_SYMBOLS)
    runs = ("".join(run) for is_run, run in groupby(letters, str.isalnum) if is_run)
    return any(len(run) >= shortest and run.isascii() and _is_jumble(run) for run in runs)


def is_random_word(value: str) -> bool:
    """Judge the value of a name that is only perhaps a secret's."""
    is_one_word = len(value) >= 12 and " " not in value and "://" not in value
    return is_one_word and looks_random(value)


def _is_jumble(run: str) -> bool:
    """`OAuth2Client` falls into a few parts that can be spoken, `x7Kq2mZp` into many scraps."""
    # The last of several capitals starts a word, as in `HTTPServer`.
    pairs = zip(run, run[1:] + " ", strict=True)
    words = words_of("".join(f" {a}" if a.isupper() and b.islower() else a for a, b in pairs))
    numbers = sum(is_number for is_number, _ in groupby(run, str.isdigit))
    parts = len(words) + numbers
    if parts < 4:
        return len(run) >= 12 and any(len(word) > 7 and not _can_be_spoken(word) for word in words)
    spoken = sum(len(word) for word in words if len(word) > 2 and _can_be_spoken(word))
    has_short_parts = len(run) < parts * (5 if numbers > 2 else 3.6 if parts > 4 else 0)
    return has_short_parts or spoken < 0.6 * len(run)


def _can_be_spoken(word: str) -> bool:
    consonants = "".join(" " if char in "aeiouy" else char for char in word.lower())
    longest = max(map(len, consonants.split(" ")))
    return not word.isascii() or (longest <= 5 and 6 * consonants.count(" ") >= len(word))
