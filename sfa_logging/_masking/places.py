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

from sfa_logging._masking.likeness import PLACEHOLDER, Likeness, is_secret_field, likeness_of
from sfa_logging._masking.names import NameKind
from sfa_logging._masking.options import find_option_values, is_secret_option_value
from sfa_logging._masking.shapes import Span
from sfa_logging._masking.words import compiled, looks_random


class Place(NamedTuple):
    """A rule that says where a secret stands.

    Compiling a pattern costs more than the rest of a run's logging, so a rule is tried only on a
    text that has its literal `start`.
    """

    name: str
    start: str
    rest: str  # the pattern of what follows; the last of its groups that matches is the secret
    check: Callable[[str], bool] = bool  # what else must be true of the secret


def _may_be_password(value: str) -> bool:
    return is_secret_field(value, NameKind.PASSWORD)


def _is_odd_password(value: str) -> bool:
    """Accept a password where other words can stand too."""
    return _may_be_password(value) and likeness_of(value, is_password=True) >= Likeness.ODD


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
_PASSWORD_IN_CALL = r"(?:[^\n,()]{1,80}, ?){1,2}[\"']([^\s\"']{6,128})[\"']"
_PASSWORD_HASH = r"(?<=\w:\$)((?:apr1|2[abxy]|[156y]|argon2\w{1,2})\$[\w$./+=,-]{20,})"
_NETRC_PASSWORD = r"(?:account\s+\S+\s+)?password\s+" + _ARGUMENT
_NETRC_HOST = r"(?:\S{1,255}\s+(?:port \S+\s+)?login\s+\S{1,255}|[\w-]{1,64}\.\S{1,255})\s+"
_SQL_USER = r"[^\n;]{1,200}? identified "
_PGPASS = (
    r":(?:\d{4,5}|\*):(?:[A-Za-z_][\w.-]{0,62}|\*):(?:[A-Za-z_][\w.@-]{0,127}|\*):"
    r"([^\s\"'](?:[^\s\"'\\:]|\\[^n]){2,255})(?=[\r\n\"']|\\n|$)"
)
_SOURCE_FILE = r"\.(?:py|[jt]sx?|go|rs|c|cpp|h|java|rb|log|txt|md|ya?ml|json|css)$"
_SHORT_OPTION_VALUE = r"(?<!mkdir )(-[pPkK])[ =]?" + _ARGUMENT
_AT_SIGN = r"@(?<=\S@)"  # not a decorator's
_OPTION = r"-(?<= -)(?:[A-Za-z]|-[pu])"

# Tried on a text that has an `@`.
URLS_WITH_ACCOUNTS = (
    Place("a URL's password", "://", _URL_PASSWORD),
    Place("a URL's token", "://", _URL_TOKEN, looks_random),
    Place("a JSON-escaped URL's password", r":\/\/", _URL_PASSWORD),
    Place("a JSON-escaped URL's token", r":\/\/", _URL_TOKEN, looks_random),
    Place("Oracle's JDBC URL", "jdbc:oracle:", r"\w{3,4}:\w{1,64}/([^\s@\"']{1,256})@"),
)
_GO_MYSQL = Place("Go's MySQL driver", ":", r"(?<=\w:)([^\s:\"'`]{1,128})@tcp\(")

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
    Place("PyGithub's token", "Github(", _IN_CALL, looks_random),
    Place("Twilio's token", 'Client("AC', r"\w{32}\", ?\"(\w{32})"),
    Place(
        "an OAuth or Azure Functions code",
        "code=",
        r"(?<=[?&]code=)([\w%/+.-]{30,}=*)",
        looks_random,
    ),
    Place("a password's hash in htpasswd or shadow", ":$", _PASSWORD_HASH),
    Place("a password's SHA-1 in htpasswd", ":{SHA}", r"([\w+/]{27}=)"),
    Place("SonarQube's token", "sonar.login=", _QUOTED_SIGNATURE, looks_random),
    Place("Honeycomb's key", "x-honeycomb-team", "[=:] ?" + _QUOTED_SIGNATURE, looks_random),
    Place("Vault's unseal key", " Key ", r"\d{1,2}: ([\w+/]{40,}=*)", looks_random),
    Place("a new RabbitMQ user", "rabbitmqctl add_user ", r"\S{1,64} " + _ARGUMENT),
    Place("a key in prose", " key for ", r"[^\n:,.]{1,40}: ([\w-]{24,})", looks_random),
    Place("MinIO's alias", "mc alias set ", r"(?:\S{1,200} ){3}" + _ARGUMENT),
)

# Tried when the start is near a secret-like name.
NEAR_NAMES = (
    Place("a cookie header", "ookie: ", _COOKIES),
    Place(".netrc", "machine ", _NETRC_HOST + _NETRC_PASSWORD, _may_be_password),
    Place(
        ".netrc's default", "default login ", r"\S{1,255}\s+" + _NETRC_PASSWORD, _may_be_password
    ),
    Place(
        "chpasswd", "echo ", r"[\"']?[\w.-]{1,32}:([^\s\"']{1,128})[\"']? ?\| ?(?:sudo )?chpasswd"
    ),
    Place("Cisco's password", " secret ", r"[05789] ([^\s\"'\\]{6,128})", _is_odd_password),
    Place("--pass", " --pass", "[ =]" + _ARGUMENT, _is_odd_password),
)

# Tried on a text that has the word, in any case. `text._is_plain` must know it too.
AFTER_WORDS = {
    "bearer": (
        Place("a bearer token", "earer ", _BEARER),
        Place("a bearer token, in capitals", "BEARER ", _BEARER),
    ),
    "identified": (
        Place("SQL's password", "IDENTIFIED ", _SQL_PASSWORD),
        # In lower case it may be English: "the revision identified by 'ae1027a6acf'".
        Place("SQL's create user", "create user ", _SQL_USER + _SQL_PASSWORD),
        Place("SQL's alter user", "alter user ", _SQL_USER + _SQL_PASSWORD),
        Place("SQL's grant", "grant ", _SQL_USER + _SQL_PASSWORD),
        Place("SQL's USER, in mixed case", " USER ", _SQL_USER + _SQL_PASSWORD),
    ),
    "login": (Place("a call that logs in", "login(", _PASSWORD_IN_CALL, _is_odd_password),),
    "psk": (Place("a Wi-Fi password", "psk=", _ARGUMENT, _is_odd_password),),
}

# Tried when the start is shortly before an option. List each program in `text.PROGRAMS` too.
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
    Place("7z -p", "7z", "a?" + _LATER + "-p" + _ARGUMENT),
    Place("sudo -S", "sudo -S", r"[^\n<]{0,200}<<< ?" + _ARGUMENT),
    Place("ldapsearch -w", "ldap", "[a-z]{3,8}" + _LATER + "-w " + _ARGUMENT),
    Place("mosquitto_pub -P", "mosquitto_", "[ps]ub" + _LATER + "-P " + _ARGUMENT),
    Place("htpasswd -b", "htpasswd", _HTPASSWD_USER + _ARGUMENT),
    Place("smbclient -U", "smbclient", _LATER + r"-U ?[\"']?[\w.\\/@-]{1,64}%([^\s\"']+)"),
    Place("HTTPie's -a", "http ", "-a" + _ACCOUNT),
    Place("PowerShell's SecureString", "SecureString ", _ARGUMENT + " -AsPlainText"),
    Place("openssl's pass:", " pass:", _ARGUMENT),
)


def find_in_urls(text: str) -> Iterator[Span]:
    """Yield the password or token before the `@` of each URL."""
    signs = [found.start() for found in compiled(_AT_SIGN).finditer(text)]
    near_signs = _excerpt(text, signs, before=530, after=5)
    if not near_signs:
        return
    yield from _find(text, URLS_WITH_ACCOUNTS, near_signs)
    if "@tcp(" in near_signs:
        yield from _find(text, [_GO_MYSQL], text)


def find_before_odd_words(text: str, words: list[Span]) -> Iterator[Span]:
    """Yield the secrets of `BEFORE_ODD_WORDS`. `words` are what `shapes.odd_words` found."""
    near_words = " ".join([text[max(0, start - 80) : end] for start, end in words])
    return _find(text, BEFORE_ODD_WORDS, near_words)


def find_after_words(text: str, outline: str) -> list[Span]:
    """Return the secrets of `AFTER_WORDS`. `outline` has the words of the text in lower case."""
    spans: list[Span] = []
    for word in AFTER_WORDS:
        if word in outline:
            spans += _find(text, AFTER_WORDS[word], text)
    return spans


def find_near_names(text: str, name_starts: list[int]) -> Iterator[Span]:
    """Yield the secrets of `NEAR_NAMES`, given where names such as `password` begin."""
    return _find(text, NEAR_NAMES, _excerpt(text, name_starts, before=300, after=20))


def find_in_pgpass(text: str) -> list[Span]:
    """Return the password of each line `host:port:database:user:password`."""
    spans = []
    for found in compiled(_PGPASS).finditer(text):
        host = text[max(0, found.start() - 8) : found.start()]
        is_from_grep = compiled(_SOURCE_FILE).search(host) is not None
        if not is_from_grep and _may_be_password(found[1]):
            spans.append(found.span(1))
    return spans


def find_in_commands(text: str) -> Iterator[Span]:
    """Yield the passwords of known programs, and what looks like one after `-p` or `-k`."""
    options = [found.start() for found in compiled(_OPTION).finditer(text)]
    if not options:
        return
    near_options = _excerpt(text, options, before=220, after=20)
    yield from _find(text, COMMANDS, near_options)
    for option in options:
        found = compiled(_SHORT_OPTION_VALUE).match(text, option)
        if found and found.lastindex and is_secret_option_value(found[1], found[found.lastindex]):
            yield found.span(found.lastindex)


def find_in_arguments(arguments: list[str]) -> list[tuple[int, int]]:
    """Find the passwords in a command that is a list: each argument's index, and where in it."""
    line = " ".join(arguments)
    starts = [0, *accumulate(len(argument) + 1 for argument in arguments)]
    found = list(find_option_values(arguments))
    for start, _ in _find(line, COMMANDS, line):
        index = bisect_right(starts, start) - 1
        offset = start - starts[index]
        is_whole_command = " " in arguments[index][:offset]  # It is masked later, as text.
        if not is_whole_command:
            found.append((index, offset))
    return found


def _excerpt(text: str, positions: list[int], before: int, after: int) -> str:
    """Return what surrounds these positions, which is quicker to search than the whole text."""
    if len(positions) * before > len(text):
        return text
    return " ".join([text[max(0, at - before) : at + after] for at in positions])


def _find(text: str, places: Iterable[Place], excerpt: str) -> Iterator[Span]:
    """Yield where the secrets are in the text, by those rules whose start is in the excerpt."""
    for place in places:
        if place.start not in excerpt:
            continue
        for found in re.finditer(re.escape(place.start) + place.rest, text, re.ASCII):
            group = found.lastindex or 0
            if place.check(found[group]) and not re.search(PLACEHOLDER, found[group]):
                yield found.span(group)
