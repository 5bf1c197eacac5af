"""Parsing JSON that others wrote, into values that can be walked and written again."""

from __future__ import annotations

import json
import math
from typing import Any

from sfa_logging._masking.values import snapshot

DEEPEST_PARSED = 200  # More than anything that we write, and well within Python's stack.


def _finite(text: str) -> float | None:
    number = float(text)
    if math.isfinite(number):
        return number
    return None


DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def parse_json(text: str) -> Any:
    """Parse JSON text, or raise `ValueError`.

    NaN and infinity become None, and what is nested too deeply is replaced by a note.
    """
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if nests_deeper_than(DEEPEST_PARSED, value, text):
        return snapshot(value)
    return value


def nests_deeper_than(levels: int, value: Any, text: str) -> bool:
    """Tell whether a value that was parsed from `text` has more levels of lists and objects."""
    if text.count("[") + text.count("{") <= levels:  # This spares nearly every value the walk.
        return False
    containers = [value] if type(value) in (dict, list) else []
    for _ in range(levels):
        members: list[Any] = []
        for container in containers:
            if type(container) is dict:
                members += container.values()
            else:
                members += container
        containers = [member for member in members if type(member) in (dict, list)]
        if not containers:
            return False
    return True
