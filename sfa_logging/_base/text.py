"""Turning plain values into JSON text, and shortening text."""

from __future__ import annotations

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CUT = "..."


_encode = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False
).encode


def truncate(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - len(CUT)] + CUT


def as_text(value: Any) -> str:
    """Return text as it is, and any other plain value as compact JSON."""
    return value if isinstance(value, str) else _encode(value)


def to_json(value: Any) -> str:
    """Serialise a plain value as one line that any reader of UTF-8 lines can split and parse."""
    return fit_for_a_line(_encode(value))


def fit_for_a_line(text: str) -> str:
    """Escape Unicode's line breaks in JSON text, and replace lone surrogates."""
    if text.isascii():
        return text
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
