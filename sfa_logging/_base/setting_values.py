"""Reading a setting's value as people write it. Each `ValueError` says what was expected."""

from __future__ import annotations

import json
import re
import sys

from sfa_logging._base import TRACE, YES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NO = ("0", "false", "no", "off")
# The numbers of `logging`, which commands that only read the log need not import.
_LEVELS = {
    "off": 51,
    "error": 40,
    "warn": 30,
    "warning": 30,
    "info": 20,
    "debug": 10,
    "trace": TRACE,
}


def as_number(value: Any) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = -1
    if not 0 <= number < sys.maxsize:
        raise ValueError("a number of 0 or more, such as 10 or 0.5")
    return number


def as_megabytes(value: Any) -> float:
    return as_number(str(value).upper().strip().removesuffix("MB"))


def as_count(value: Any) -> int:
    number = as_number(value)
    if number % 1:
        raise ValueError("a whole number")
    return int(number)


def as_switch(value: Any) -> bool:
    return _one_of(value, YES + _NO) in YES


def as_level(value: Any) -> int:
    if type(value) is int:
        return value
    return _LEVELS[_one_of(value, tuple(_LEVELS))]


def as_format(value: Any) -> str:
    return _one_of(value, ("text", "json"))


def _one_of(value: Any, choices: tuple[str, ...]) -> str:
    word = str(value).strip().lower()
    if word not in choices:
        raise ValueError(f"one of {', '.join(choices)}")
    return word


def as_list(value: Any) -> list[str]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, (list, tuple)) or not all(isinstance(item, str) for item in items):
        raise ValueError("a list of strings")
    return [item.strip() for item in items if item.strip()]


def as_patterns(value: Any) -> list[str]:
    # A comma can be part of a pattern, so a string is one pattern.
    given = [value] if isinstance(value, (str, re.Pattern)) else value
    if isinstance(given, (list, tuple)):
        given = [_with_flags(one) if isinstance(one, re.Pattern) else one for one in given]
    patterns = as_list(given)
    try:
        for pattern in patterns:
            re.compile(pattern)
    except re.error as error:
        raise ValueError(f"regular expressions ({error})") from None
    return patterns


def _with_flags(pattern: re.Pattern[str]) -> str:
    flags = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
    letters = "".join(letter for letter, flag in flags.items() if pattern.flags & flag)
    return f"(?{letters}){pattern.pattern}" if letters else pattern.pattern


def as_object(value: Any) -> dict[str, Any]:
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise ValueError("a JSON object")
    return parsed
