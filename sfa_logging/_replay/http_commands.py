"""Reading from a command line of curl, wget or gh which requests it would send."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import NamedTuple

from sfa_logging._llm.request import HttpRequest

HTTP_PROGRAMS = ("curl", "wget", "gh")

_CURL_SENDS_DATA = re.compile(r"-[dF]|--(data.*|json|form|form-string)")
_CURL_OPTIONS_WITH_A_VALUE = {
    *(f"-{letter}" for letter in "AbcCdDeEFHKmoPQrtTuUwxXyYz"),
    *("--request", "--url", "--upload-file", "--json", "--form", "--form-string", "--data"),
    *("--data-ascii", "--data-binary", "--data-raw", "--data-urlencode", "--header", "--referer"),
    *("--proxy", "--user", "--user-agent", "--cookie", "--output", "--write-out", "--resolve"),
}
_WGET_OPTIONS_WITH_A_VALUE = {
    *(f"-{letter}" for letter in "aABDeiIlnoOPQRtTUwX"),
    *("--method", "--post-data", "--post-file", "--body-data", "--body-file", "--header"),
    *("--referer", "--user-agent", "--output-document"),
}
_GH_OPTIONS_WITH_A_VALUE = {
    *("-R", "--repo", "--hostname", "-X", "--method", "-H", "--header", "-q", "--jq"),
    *("-f", "--raw-field", "-F", "--field", "--input"),
}
# Any other command of gh is taken for a write, so that a new one or an extension is held back.
_GH_READING_COMMANDS = {
    *("alias", "browse", "co", "completion", "config", "help", "search", "status", "version"),
}
_GH_READING_SUBCOMMANDS = {
    *("check", "checkout", "checks", "clone", "diff", "download", "field-list", "get"),
    *("git-credential", "item-list", "list", "ls", "set-default", "setup-git", "status", "token"),
    *("verify", "view", "watch"),
}
_WITH_A_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9]*://")
_COMMAND_IN_A_SCRIPT = re.compile(
    rf"(?m)(?:^|[;&|(`]|\bthen|\bdo) *(?:[\w./-]*/)?(?P<program>{'|'.join(HTTP_PROGRAMS)}) "
)
_LONGEST_COMMAND = 4000


class _CommandLine(NamedTuple):
    """A program's options with their values, and its other arguments."""

    options: list[tuple[str, str]]
    operands: list[str]

    def values_of(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]


def requests_of(program: str, arguments: list[str]) -> list[HttpRequest]:
    """Return the methods and URLs of what one of the `HTTP_PROGRAMS` is asked to send."""
    if program == "gh":
        line = _parse(arguments, _GH_OPTIONS_WITH_A_VALUE)
        method = _method_of_gh(line)
        hosts = [*line.values_of("--hostname"), os.environ.get("GH_HOST") or "github.com"]
        urls = [f"https://{hosts[0]}/"]
    elif program == "wget":
        line = _parse(arguments, _WGET_OPTIONS_WITH_A_VALUE)
        method = _method_of_wget(line)
        urls = _urls_among(line.operands)
    else:
        line = _parse(arguments, _CURL_OPTIONS_WITH_A_VALUE)
        method = _method_of_curl(line)
        urls = _urls_among(line.values_of("--url") + line.operands)
    return [HttpRequest(method, url, {"user-agent": program}, None) for url in urls]


def is_from_a_command(request: HttpRequest) -> bool:
    """Tell whether `requests_of` made a request."""
    return request.headers.get("user-agent") in HTTP_PROGRAMS


def _parse(arguments: list[str], takes_a_value: Container[str]) -> _CommandLine:
    """Read arguments as `getopt` does, which cannot be used since it rejects unknown options."""
    line = _CommandLine([], [])
    remaining = iter(arguments)
    for word in remaining:
        if word.startswith("--"):
            name, equals_sign, value = word.partition("=")
            if name in takes_a_value and not equals_sign:
                value = next(remaining, "")
            line.options.append((name, value))
        elif word.startswith("-"):
            for position, letter in enumerate(word[1:], 2):  # as in `-sXPOST`
                name = f"-{letter}"
                if name in takes_a_value:
                    line.options.append((name, word[position:] or next(remaining, "")))
                    break
                line.options.append((name, ""))
        else:
            line.operands.append(word)
    return line


def _urls_among(operands: list[str]) -> list[str]:
    """Return the URLs. An operand may also be the value of an option that we do not know."""
    urls = [word for word in operands if _WITH_A_SCHEME.match(word)]
    if not urls:
        urls = [f"http://{word}" for word in operands if not re.fullmatch(r"[\d.]{0,6}", word)]
    if not urls:
        return ["http://unknown-host"]  # A file of options names it.
    return [url for url in urls if not url.lower().startswith("file:")]


def _method_of_curl(line: _CommandLine) -> str:
    methods = line.values_of("-X", "--request")
    if methods:
        return methods[-1].upper()
    if line.values_of("-T", "--upload-file"):
        return "PUT"
    has_data = any(_CURL_SENDS_DATA.fullmatch(name) for name, _ in line.options)
    if has_data and not line.values_of("-G", "--get"):
        return "POST"
    return "GET"


def _method_of_wget(line: _CommandLine) -> str:
    methods = line.values_of("--method")
    if methods:
        return methods[-1].upper()
    if line.values_of("--post-data", "--post-file"):
        return "POST"
    return "GET"


def _method_of_gh(line: _CommandLine) -> str:
    """Return ``GET`` for a command that only reads, however gh goes about that."""
    command, subcommand, *_ = [*line.operands, "", ""]
    if not command or command in _GH_READING_COMMANDS or line.values_of("--help"):
        return "GET"
    if command == "api":
        return _method_of_gh_api(line)
    if subcommand in _GH_READING_SUBCOMMANDS:
        return "GET"
    return "POST"


def _method_of_gh_api(line: _CommandLine) -> str:
    fields = line.values_of("-f", "--raw-field", "-F", "--field")
    if "graphql" in line.operands:
        queries = [field for field in fields if field.startswith("query=")]
        if queries and not any(re.search(r"^query=@|\bmutation\b", query) for query in queries):
            return "GET"
    methods = line.values_of("-X", "--method")
    if methods:
        return methods[-1].upper()
    if fields or line.values_of("--input"):
        return "POST"
    return "GET"


def requests_in_script(script: str) -> Iterator[HttpRequest]:
    """Yield what the commands of a shell script seem to send. Variables are not expanded."""
    script = script.replace("\\\n", " ")
    for found in _COMMAND_IN_A_SCRIPT.finditer(script):
        rest = script[found.end() : found.end() + _LONGEST_COMMAND]
        yield from requests_of(found["program"], _first_commands_words(rest))


def _first_commands_words(script: str) -> list[str]:
    """Split a script as a shell would, up to the first operator or line break."""
    operators = "();|&\n"
    lexer = shlex.shlex(script, posix=True, punctuation_chars=operators)
    lexer.whitespace = " \t"
    lexer.whitespace_split = True
    words = []
    with suppress(ValueError):  # A quote is not closed.
        for word in lexer:
            if word and not word.strip(operators):
                break
            words.append(word)
    return words
