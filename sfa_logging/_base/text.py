"""Turning plain values, times and durations into text, and shortening text."""

from __future__ import annotations

import json
import time
from functools import lru_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CUT = "..."
_GAP = "[... {:,} characters left out ...]"


_encode = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False
).encode


def truncate(text: str, longest: int) -> str:
    """Keep the start of a text: ``truncate("abcdefgh", 6)`` is ``"abc..."``."""
    if len(text) <= longest:
        return text
    return text[: longest - len(CUT)] + CUT


def excerpt(text: str, start: int, length: int) -> str:
    """Keep a part, and mark each cut: ``excerpt("abcdefgh", 2, 3)`` is ``"...cde..."``."""
    part = text[start : start + length]
    if start > 0:
        part = CUT + part
    if start + length < len(text):
        part += CUT
    return part


def shorten(text: str, longest: int, gap: str = "") -> str:
    """Keep the start of a text and more of its end, where tracebacks and logs have their point.

    The middle is replaced by the line `gap`, which by default says how much was left out.
    """
    if len(text) <= longest:
        return text
    room = max(0, longest - len(gap or _GAP.format(len(text))) - len("\n\n"))
    start = text[: room // 4]
    end = text[len(text) - (room - len(start)) :]
    # Drop the two lines that the cuts go through, unless they are most of what is left.
    whole_lines = start.rpartition("\n")[0]
    if 2 * len(whole_lines) > len(start):
        start = whole_lines
    whole_lines = end.partition("\n")[2]
    if 2 * len(whole_lines) > len(end):
        end = whole_lines
    gap = gap or _GAP.format(len(text) - len(start) - len(end))
    return f"{start}\n{gap}\n{end}"


def brief(value: Any, longest: int) -> str:
    """Return the start of any plain value on one line, and "" for None."""
    if value is None:
        return ""
    start = as_text(value)[: 4 * longest]  # The rest is not worth splitting.
    return truncate(" ".join(start.split()), longest)


def as_text(value: Any) -> str:
    """Return text as it is, and any other plain value as compact JSON."""
    if isinstance(value, str):
        return value
    return _encode(value)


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


def format_timestamp(unix_time: float) -> str:
    """Return UTC with milliseconds, such as ``2026-02-21T14:30:22.104Z``."""
    seconds, microseconds = divmod(round(unix_time * 1_000_000), 1_000_000)
    return f"{_format_second(seconds)}.{microseconds // 1000:03d}Z"


@lru_cache(maxsize=1)
def _format_second(unix_time: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(unix_time))


def format_duration(milliseconds: float, *, is_lower_bound: bool = False) -> str:
    """Return a duration for people: ``85ms``, ``1.2s``, ``3m05s``, ``2h10m``, or ``>85ms``."""
    if is_lower_bound:
        return ">" + format_duration(milliseconds)
    if milliseconds < 999.5:
        return f"{milliseconds:.0f}ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.1f}s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    if minutes < 60:
        return f"{minutes}m{seconds:02d}s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02d}m"
