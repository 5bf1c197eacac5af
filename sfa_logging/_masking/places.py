"""Finding secrets by their place in a URL, a command, a header or a call.

To teach the mask a new place, add a `Place` to one of the tables and a case to the tests' corpus.
Bound each repetition that can fail, so that time stays linear.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from sfa_logging._masking.likeness import PLACEHOLDER
from sfa_logging._masking.shapes import Span
from sfa_logging._masking.words import looks_random


class Place(NamedTuple):
    """A rule that says where a secret stands.

    Compiling a pattern costs more than the rest of a run's logging, so a rule is tried only on a
    text that has its literal `start`.
    """

    name: str
    start: str
    rest: str  # the pattern of what follows; the last of its groups that matches is the secret
    check: Callable[[str], bool] = bool  # what else must be true of the secret


_URL_PASSWORD = r"[^\s/:@\"'\[(]{0,256}:(?!\d+[/?#])([^\s/\"'`]{1,256}|[^\s@\"'`]{1,256})@"
_URL_TOKEN = r"([\w-]{20,256}):?@"
_SIGNATURE = r"([\w%+/-]{16,}=*)"
_QUOTED_SIGNATURE = "[\"']?" + _SIGNATURE
_IN_CALL = r"(?:[^\n,()]{1,64}, ?){0,2}(?:\w{1,20}=)?b?[\"']([\w+/=-]{16,256})[\"']"
_BEARER = r" {0,8}(?=[\w.~+/=-]{0,64}[0-9])([\w.~+/=-]{7,}[\w=])"
_COOKIES = r"(?![\w.]+=(?:None|b?[\"']))([\w.-]{1,128}=[^\r\n\"'`\\]+)"
_SQL_PASSWORD = r"(?i:(?:with \w{1,40} )?by) '([^'\n]{1,256})'"
_QUOTED_ARGUMENT = r"(?:\\?\"([^\"\\\n]{1,256})\\?\"|'([^'\n]{1,256})')(?!\w)"
_ARGUMENT = rf"(?![\"'][ ,)+]|--|-\w\b)(?:{_QUOTED_ARGUMENT}|([^\s\"'`\\;|]{{1,256}}))"
_LATER = r"\b(?:[^\n|;&]|(?<=\\)\n){0,200}? "  # in the same command
_ACCOUNT = r"[ =]?\\?[\"']?[^\s:\"']{0,256}:([^\s\"'`\\]+)"  # user:password
_CURL_USER = _LATER + "(?:-u|-U|--user|--proxy-user)"
_MONGO_TOOL = "(?:sh|dump|restore|export|import)?(?= -| mongodb)"
_HTPASSWD_USER = r" -[A-Za-z]{0,4}b[A-Za-z]{0,4} (?:[^\s\"']{1,256} ){1,2}"
_OPTION = r"-(?<= -)(?:[A-Za-z]|-[pu])"

# Tried on a text that has an `@`.
URLS_WITH_ACCOUNTS = (
    Place("a URL's password", "://", _URL_PASSWORD),
    Place("a URL's token", "://", _URL_TOKEN, looks_random),
    Place("a JSON-escaped URL's password", r":\/\/", _URL_PASSWORD),
    Place("a JSON-escaped URL's token", r":\/\/", _URL_TOKEN, looks_random),
    Place("Oracle's JDBC URL", "jdbc:oracle:", r"\w{3,4}:\w{1,64}/([^\s@\"']{1,256})@"),
)

# Tried when the start is in or shortly before one of the text's `odd_words`.
BEFORE_ODD_WORDS = (
    Place("Slack's webhook", "hooks.slack.com/", r"[a-z]{1,16}/(?:[A-Z0-9]{1,20}/){1,3}(\w{16,})"),
    Place("Discord's webhook", "/api/webhooks/", r"\d{1,24}/([\w-]{32,})"),
    Place("Teams' webhook", "/IncomingWebhook/", r"(\w{32}[\w/-]*)"),
    Place("Zapier's webhook", "hooks.zapier.com/hooks/catch/", r"\d{1,16}/(\w+)"),
    Place("a Telegram bot", ":AA", r"(?<=\d{8}:AA)([\w-]{30,})"),
    Place("Azure's signed URL", "sig=", r"(?<=[?&;]sig=)" + _SIGNATURE, looks_random),
    Place("a signed URL", "ignature=", _SIGNATURE, looks_random),
    Place("OpenWeather's key", "appid=", _QUOTED_SIGNATURE, looks_random),
    Place("a salt", "SALT=", _QUOTED_SIGNATURE, looks_random),
    Place("a personal access token", "_PAT=", _QUOTED_SIGNATURE, looks_random),
    Place("Vault's token", "vault login ", _QUOTED_SIGNATURE, looks_random),
    Place("a call that logs in", "login(", _IN_CALL, looks_random),
    Place("a call that signs", "sign(", _IN_CALL, looks_random),
    Place("Fernet's key", "Fernet(", _IN_CALL, looks_random),
    Place("JDBC's password", "getConnection(", _IN_CALL, looks_random),
    Place("an HMAC's key", "hmac.new(", _IN_CALL, looks_random),
)

# Tried on a text that has the phrase, in any case.
AFTER_PHRASES = {
    "bearer": (
        Place("a bearer token", "earer ", _BEARER),
        Place("a bearer token, in capitals", "BEARER ", _BEARER),
    ),
    "cookie:": (Place("a cookie header", "ookie: ", _COOKIES),),
    "by '": (
        Place("SQL's password", "IDENTIFIED ", _SQL_PASSWORD),
        Place("SQL's password, in lower case", "identified ", _SQL_PASSWORD),
    ),
    "@tcp(": (Place("Go's MySQL driver", ":", r"(?<=\w:)([^\s:\"'`]{1,128})@tcp\("),),
}

# Tried when the start is shortly before an option.
COMMANDS = (
    Place("curl -u", "curl", _CURL_USER + _ACCOUNT),
    Place("curl -u with a key", "curl", _CURL_USER + r" ([\w-]{16,256}):", looks_random),
    Place("mysql -p", "mysql", "(?:dump|admin)?" + _LATER + "-p" + _ARGUMENT),
    Place("mariadb -p", "mariadb", _LATER + "-p" + _ARGUMENT),
    Place("login -p of docker, helm, az...", " login", _LATER + "-p[ =]" + _ARGUMENT),
    Place("a pipe", "echo ", "(?:-n )?" + _ARGUMENT + r" ?\|[^\n]{0,200}--password-stdin"),
    Place("twine -p", "twine upload", _LATER + "-p " + _ARGUMENT),
    Place("sshpass -p", "sshpass", " -p ?" + _ARGUMENT),
    Place("mongosh -p", "mongo", _MONGO_TOOL + _LATER + "-p " + _ARGUMENT),
    Place("redis-cli -a", "redis-cli", _LATER + "-a " + _ARGUMENT),
    Place("sqlcmd -P", "sqlcmd", _LATER + "-P ?" + _ARGUMENT),
    Place("zip -P", "zip", _LATER + "-P " + _ARGUMENT),
    Place("ldapsearch -w", "ldap", "[a-z]{3,8}" + _LATER + "-w " + _ARGUMENT),
    Place("mosquitto_pub -P", "mosquitto_", "[ps]ub" + _LATER + "-P " + _ARGUMENT),
    Place("htpasswd -b", "htpasswd", _HTPASSWD_USER + _ARGUMENT),
    Place("smbclient -U", "smbclient", _LATER + r"-U ?[\"']?[\w.\\/@-]{1,64}%([^\s\"']+)"),
    Place("HTTPie's -a", "http ", "-a" + _ACCOUNT),
    Place("PowerShell's SecureString", "SecureString ", _ARGUMENT + " -AsPlainText"),
    Place("openssl's pass:", " pass:", _ARGUMENT),
)


def find_in_urls(text: str) -> Iterator[Span]:
    return _find(text, URLS_WITH_ACCOUNTS, text)


def find_before_odd_words(text: str, words: list[Span]) -> Iterator[Span]:
    near_words = " ".join([text[max(0, start - 80) : end] for start, end in words])
    return _find(text, BEFORE_ODD_WORDS, near_words)


def find_after_phrases(text: str, lowered: str) -> list[Span]:
    spans: list[Span] = []
    for phrase in AFTER_PHRASES:
        if phrase[-1] in lowered and phrase in lowered:  # One character is found ten times faster.
            spans += _find(text, AFTER_PHRASES[phrase], text)
    return spans


def find_in_commands(text: str) -> Iterable[Span]:
    options = [found.start() for found in re.finditer(_OPTION, text)]
    if not options:
        return ()
    near_options = " ".join([text[max(0, option - 220) : option + 20] for option in options])
    return _find(text, COMMANDS, near_options)


def find_in_arguments(arguments: list[str]) -> list[tuple[int, int]]:
    """Find the passwords in a command that is a list: each argument's index, and where in it."""
    line = " ".join(arguments)
    starts = [0, *accumulate(len(argument) + 1 for argument in arguments)]
    found = []
    for start, _ in _find(line, COMMANDS, line):
        index = bisect_right(starts, start) - 1
        offset = start - starts[index]
        is_whole_command = " " in arguments[index][:offset]  # It is masked later, as text.
        if not is_whole_command:
            found.append((index, offset))
    return found


def _find(text: str, places: Iterable[Place], excerpt: str) -> Iterator[Span]:
    """Apply to the text those rules whose start is in the excerpt."""
    for place in places:
        if place.start not in excerpt:
            continue
        for found in re.finditer(re.escape(place.start) + place.rest, text, re.ASCII):
            group = found.lastindex or 0
            if place.check(found[group]) and not re.search(PLACEHOLDER, found[group]):
                yield found.span(group)
