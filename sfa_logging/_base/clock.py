"""The real time, and how times are written down.

freezegun and a patched `time.time` do not move it; time-machine does.
"""

from __future__ import annotations

import sys
import time
from functools import lru_cache, partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _real(name: str) -> Callable[[], Any]:
    """Return a function of `time` that a test's freezegun or `mock.patch` does not reach."""
    function = getattr(time, name)
    freezegun = sys.modules.get("freezegun.api")
    if freezegun:  # It may have replaced the function already.
        function = getattr(freezegun, f"real_{name}", function)
    # freezegun replaces the function in every module that holds it, but not inside a partial.
    return partial(function)


time_ns: Callable[[], int] = _real("time_ns")
monotonic: Callable[[], float] = _real("monotonic")


def format_timestamp(unix_time: float) -> str:
    """Return UTC with milliseconds, such as ``2026-02-21T14:30:22.104Z``."""
    seconds, microseconds = divmod(round(unix_time * 1_000_000), 1_000_000)
    return f"{_format_second(seconds)}.{microseconds // 1000:03d}Z"


@lru_cache(maxsize=1)
def _format_second(unix_time: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(unix_time))


def now() -> float:
    """Return Unix time in whole microseconds, which is short when written down."""
    return time_ns() // 1000 / 1_000_000


def milliseconds_between(start: float, end: float) -> int:
    """Return a duration, which is never negative even if the clock was set back."""
    return max(0, round((end - start) * 1000))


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
