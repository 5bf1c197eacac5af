"""Finding the exit code that a tool's result states, as coding agents' shell tools do."""

from __future__ import annotations

import re
from typing import Any

from sfa_logging._base.text import as_text, brief
from sfa_logging._llm.framing import parse_body

_STATEMENT = re.compile(
    r"(?:(?:error: )?(?:process|command) (?:exited|failed) with (?:exit )?(?:code|status)"
    r"|(?:error: )?exit[ _](?:code|status)[:=]?|<returncode>) ?(-?\d{1,10})(?:</returncode>|\.)?",
    re.IGNORECASE,
)
_KEYS = ("exit_code", "exitCode", "returncode", "return_code")
_HOLDERS = ("metadata", "outcome", "output", "result")
_LINES_AT_THE_START = 4
_LINES_AT_THE_END = 4
_CHARACTERS_AT_EACH_END = 1000
_LONGEST_CAUSE = 300


def exit_code_in(result: Any) -> int | None:
    """Return the exit code in a tool's result, which is a text or a JSON value, or None.

    Only a field, or a line of its own near a text's start or end, counts. One in the middle is
    more likely to be part of a log that the tool has read.
    """
    if isinstance(result, str):
        if not result.startswith(("{", "[{")):
            return _code_in_text(result)
        # `parse_body` parses only objects, so a list needs one around it.
        return _code_in_json(parse_body(f'{{"result":{result}}}'))
    return _code_in_json(result)


def describe_exit(code: int, result: Any) -> str:
    """Describe a failure by its code and the result's last line, which usually has the cause.

    The caller must have masked `result`, since shortening a line could cut a secret in two.
    """
    lines = as_text(result).splitlines()
    for line in reversed(lines):
        line = line.strip()
        if line and not line.endswith(":") and not _STATEMENT.fullmatch(line):
            return f"exit code {code}: {brief(line, _LONGEST_CAUSE)}"
    return f"exit code {code}"


def _code_in_text(text: str) -> int | None:
    first_lines = text[:_CHARACTERS_AT_EACH_END].splitlines()[:_LINES_AT_THE_START]
    last_lines = text[-_CHARACTERS_AT_EACH_END:].splitlines()[-_LINES_AT_THE_END:]
    for line in first_lines + last_lines[::-1]:
        stated = _STATEMENT.fullmatch(line.strip())
        if stated:
            return int(stated[1])
    return None


def _code_in_json(value: Any) -> int | None:
    """Of the codes of several commands, return the first that is not 0."""
    if isinstance(value, dict):
        for key in _KEYS:
            if type(value.get(key)) is int:
                return int(value[key])
        value = [value[key] for key in _HOLDERS if key in value]
    if not isinstance(value, list):
        return None
    found = None
    for item in value:
        code = _code_in_json(item)
        if code:
            return code
        if code == 0:
            found = 0
    return found
