"""Judging whether a name is that of a secret, be it a variable, key, header, flag or column."""

from __future__ import annotations

from enum import IntEnum
from functools import lru_cache
from itertools import product

from sfa_logging._masking.words import looks_random, word_set, words_of


class NameKind(IntEnum):
    """What a name says of its value."""

    HARMLESS = 0  # max_tokens
    PERHAPS = 1  # STRIPE_KEY or token_data: the value is a secret if it looks random
    SECRET = 2  # api_key
    PASSWORD = 3  # db_password: a person chose the value, so it may be an ordinary word


LONGEST_NAME = 80

_SHORT_FOR_PASSWORD = ("pass", "pw", "pwd")
_SECRETS = ("secret", "secrets", "credential", "credentials", "creds")
_HEADERS = ("authorization", "cookie", "auth")
_BEFORE_PASSWORD = word_set("""
    admin auth become bind db ftp ldap login mail mysql proxy redis root smtp ssh store sudo user
    wifi
""")
_WORDS_FOR_PASSWORD = ("password", "passwords", "passwd", "passphrase", "requirepass", "masterauth")
_JOINED_PASSWORDS = tuple(map("".join, product(_BEFORE_PASSWORD, _SHORT_FOR_PASSWORD)))  # dbpass
_PASSWORDS = _WORDS_FOR_PASSWORD + _JOINED_PASSWORDS
_BEFORE_SECRET_KEY = word_set("""
    access account admin anthropic api app auth client encryption license master openai private
    secret signing ssh subscription
""")
_JOINED_KEYS = tuple(map("".join, product(_BEFORE_SECRET_KEY, ("key", "keys"))))  # apikey
_BEFORE_HARMLESS_KEY = word_set("""
    cache dedup dedupe file foreign group hash host idempotency issue item lock lookup message
    object partition primary project pub public publishable range recv routing row s shard site
    socket sort task unique
""")
_BEFORE_HARMLESS_TOKEN = word_set("""
    bos cancellation cls color colour completion continuation design end eos first idempotency
    input last mask max min next output pad page pagination per prompt resume sep start stop sync
    unk
""")
# A name that ends in one of these words says something about a secret without holding it.
_ABOUT_A_SECRET = word_set("""
    algorithm arn at audience backend checksum command count digest dir domain email enabled
    endpoint env environment file fingerprint header helper host id ids issuer length limit method
    mode model name path prefix project provider ref region scope scopes sha sock tenant timeout
    ttl type uri url user username uuid version
""")
_PERHAPS_NAMES = ("KEY", "--key", "cookies", "primaryKey")  # The last is Azure's.
_SWITCHES = ("no-", "skip-", "use-", "with", "enable-", "disable-", "require-", "ask-")


@lru_cache(maxsize=4096)
def judge_name(name: str) -> NameKind:
    """Return how surely a dict key, header, flag, parameter or variable names a secret."""
    if len(name) > LONGEST_NAME or name in ("PWD", "PASS"):
        return NameKind.HARMLESS
    words = words_of(name)
    if words and words[-1] in ("confirm", "confirmation", "value"):
        words.pop()
    if not words or words[-1] in _ABOUT_A_SECRET:
        return NameKind.HARMLESS
    is_variable = name.isupper() and len(words) > 1
    if (
        words == ["pwd"]
        or name in ("--pw", "-pw")
        or (is_variable and words[-1] in _SHORT_FOR_PASSWORD)
    ):
        return NameKind.PASSWORD
    kind = _judge_ending(words)
    if kind is not NameKind.HARMLESS:
        return kind
    if _starts_with_secret_name(words) or name in _PERHAPS_NAMES:
        return NameKind.PERHAPS
    return NameKind.HARMLESS


def _judge_ending(words: list[str]) -> NameKind:
    """Judge a name by its last two words."""
    before, last = ["", *words][-2:]
    if last in ("key", "keys"):
        return _judge_key(before)
    if last in _SHORT_FOR_PASSWORD:
        if before in _BEFORE_PASSWORD:
            return NameKind.PASSWORD
        return NameKind.PERHAPS
    if last.endswith("token") and before not in _BEFORE_HARMLESS_TOKEN:
        return NameKind.SECRET
    if last.endswith(_PASSWORDS):
        return NameKind.PASSWORD
    if last in _HEADERS or last.endswith(_SECRETS + _JOINED_KEYS):
        return NameKind.SECRET
    return NameKind.HARMLESS


def _judge_key(word_before: str) -> NameKind:
    """Judge a name that ends in `key` by the word before that, as in `api_key` or `cache_key`."""
    if word_before in _BEFORE_SECRET_KEY:
        return NameKind.SECRET
    if not word_before or word_before in _BEFORE_HARMLESS_KEY:
        return NameKind.HARMLESS
    return NameKind.PERHAPS


def _starts_with_secret_name(words: list[str]) -> bool:
    """Recognise `API_KEY_PROD`, but not `AUTH_BACKENDS`."""
    for end in range(1, len(words)):
        if words[end - 1] not in _HEADERS and _judge_ending(words[:end]) >= NameKind.SECRET:
            return True
    return False


def judge_flag(argument: str) -> bool:
    """Tell whether this is a long option that takes a secret, unlike the switch `--no-auth`."""
    if not argument.startswith("--") or "=" in argument or " " in argument:
        return False
    return not argument.startswith(_SWITCHES, 2) and judge_name(argument) >= NameKind.SECRET


def is_secret_setting(name: str, value: str) -> bool:
    """Tell whether a variable in the shared config is a secret, by its name or a random value."""
    if judge_name(name) is not NameKind.HARMLESS:
        return True
    words = words_of(name)
    if words and words[-1] in _ABOUT_A_SECRET:
        return False
    return not value.startswith(("/", "~", "http")) and looks_random(value)
