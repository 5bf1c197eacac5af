"""Parsing JSON that others wrote, into values that can be walked and written again."""

from __future__ import annotations

import json
import math
from typing import Any

from sfa_logging._masking.values import snapshot

DEEPEST_PARSED = 200  # More than anything that we write, and well within Python's stack.


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def parse_json(text: str) -> Any:
    """NaN and infinity become null, and what is nested too deeply a note. Raises `ValueError`."""
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if text.count("[") + text.count("{") <= DEEPEST_PARSED:
        return value
    level = [value] if type(value) in (dict, list) else []
    for _ in range(DEEPEST_PARSED):
        members = (each.values() if type(each) is dict else each for each in level)
        if not (level := [one for each in members for one in each if type(one) in (dict, list)]):
            return value
    return snapshot(value)
