"""Judging by its words a name that may be a secret's. `masking` rules most names out first."""

from __future__ import annotations

from functools import lru_cache

_PASSWORDS = ("password", "passwords", "passwd", "passphrase")
_ALWAYS = (*_PASSWORDS, "secret", "secrets", "apikey", "apikeys", "credential", "credentials")
_HEADERS = {"authorization", "cookie", "auth"}
_BEFORE_SECRET_KEY = {
    *("access", "account", "admin", "anthropic", "api", "app", "auth", "client", "encryption"),
    *("license", "master", "openai", "private", "secret", "signing", "ssh", "subscription"),
}
_BEFORE_HARMLESS_TOKEN = {
    *("bos", "cls", "completion", "continuation", "end", "eos", "first", "input", "last", "mask"),
    *("max", "min", "next", "output", "pad", "page", "per", "prompt", "sep", "start", "stop"),
    "unk",
}
_BEFORE_HARMLESS_VARIABLE = {"cache", "partition", "primary", "public", "sort"}
# A variable that ends in one of these words says something about a secret without holding it.
_ABOUT_A_SECRET = {
    *("backend", "command", "count", "dir", "enabled", "endpoint", "env", "file", "header"),
    *("helper", "host", "id", "length", "limit", "method", "mode", "model", "name", "path"),
    *("algorithm", "audience", "domain", "email", "environment", "issuer", "project", "region"),
    *("scope", "scopes", "tenant", "version"),
    *("prefix", "provider", "sock", "timeout", "ttl", "type", "uri", "url", "user", "username"),
}
_SWITCHES = (
    "--no-",
    "--skip-",
    "--use-",
    "--with",
    "--enable-",
    "--disable-",
    "--require-",
    "--ask-",
)


def _words(name: str) -> list[str]:
    """Split snake, kebab and camel case alike. Digits separate words too."""
    spaced, previous = [], ""
    for char in name:
        if char.isupper() and previous.islower():
            spaced.append(" ")
        spaced.append(char if char.isalpha() else " ")
        previous = char
    return "".join(spaced).lower().split()


def _ends_in_secret(words: list[str]) -> bool:
    before, last = ["", "", *words][-2:]
    if last in ("key", "keys"):
        return before in _BEFORE_SECRET_KEY
    if last in ("pass", "pwd"):
        return before in ("admin", "db", "mysql", "redis", "root", "smtp", "user")
    if last.endswith("token"):
        return before not in _BEFORE_HARMLESS_TOKEN
    return last in _HEADERS or last.endswith(_ALWAYS)


@lru_cache(maxsize=4096)
def judge_key(name: str) -> bool:
    words = _words(name) if len(name) <= 80 else []
    if words and words[-1] in ("confirm", "confirmation", "value"):
        words.pop()
    return name == "pwd" or _ends_in_secret(words)


def judge_flag(argument: str) -> bool:
    is_flag = argument.startswith("--") and "=" not in argument and " " not in argument
    return is_flag and not argument.startswith(_SWITCHES) and judge_key(argument)


def is_password_key(name: str) -> bool:
    return name.lower().endswith(_PASSWORDS)


def judge_variable(name: str) -> bool:
    """In the environment, `STRIPE_KEY` and `API_KEY_PROD` count as well."""
    words = _words(name)
    if words[-1] in _ABOUT_A_SECRET:
        return False
    if words[-1] in ("key", "keys", "pass") and len(words) > 1:
        return words[-2] not in _BEFORE_HARMLESS_VARIABLE
    inner = (words[:end] for end in range(1, len(words)) if words[end - 1] not in _HEADERS)
    return any(map(_ends_in_secret, (words, *inner)))
