"""Parsing a setting's value as people write it, with one function for each kind in `settings.KEYS`.

The message of each `ValueError` says what was expected, and completes "<key> must be ...".
"""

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
    """Take a list of strings, or one string with commas."""
    items = value
    if isinstance(value, str):
        items = value.split(",")
    if not isinstance(items, (list, tuple)) or not all(isinstance(item, str) for item in items):
        raise ValueError("a list of strings")
    return [item.strip() for item in items if item.strip()]


def as_patterns(value: Any) -> list[str]:
    """Take regular expressions. A string is one pattern, since a comma can be part of it."""
    if isinstance(value, (str, re.Pattern)):
        value = [value]
    if isinstance(value, (list, tuple)):
        value = [_pattern_source(item) for item in value]
    patterns = as_list(value)
    try:
        for pattern in patterns:
            re.compile(pattern)
    except re.error as error:
        raise ValueError(f"regular expressions ({error})") from None
    return patterns


def _pattern_source(pattern: object) -> object:
    """Turn a compiled pattern into text with its flags inline. Leave anything else as it is."""
    if not isinstance(pattern, re.Pattern):
        return pattern
    flags = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
    letters = "".join(letter for letter, flag in flags.items() if pattern.flags & flag)
    if letters:
        return f"(?{letters}){pattern.pattern}"
    return pattern.pattern


def as_object(value: Any) -> dict[str, Any]:
    """Take a dict, or its JSON text."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise ValueError("a JSON object") from None
    if not isinstance(value, dict):
        raise ValueError("a JSON object")
    return value
