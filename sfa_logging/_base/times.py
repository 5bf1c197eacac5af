"""Reading the moments and durations that logs hold and people type."""

from __future__ import annotations

import re
import sys
from datetime import date, datetime, time, timedelta, timezone

Moment = datetime | date | timedelta | float | str
UTC = timezone.utc

_TIMESTAMP = (
    r"(\d{4})[-/](\d\d?)[-/](\d\d?)"
    r"(?:[T ](\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?)?"
    r" ?(?:Z|UTC|([+-])(\d\d)(?::?(\d\d))?)?"
)
_AMOUNT = r"(\d+(?:\.\d+)?) *([a-z]+) *"
_SECONDS_IN_UNIT = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86_400),
    **dict.fromkeys(["w", "week", "weeks"], 604_800),
}


def parse_timestamp(text: str) -> datetime:
    """Read an ISO 8601 date or timestamp, which is in UTC unless it says otherwise."""
    try:
        # Nearly every line of a log has one of these two forms, which Python reads much faster.
        is_as_we_write = len(text) == 24 and text[19] == "." and text[23] == "Z"
        if is_as_we_write and sys.version_info >= (3, 11):
            return datetime.fromisoformat(text)
        is_as_go_writes = len(text) == 20 and text[10::3] == "T::Z"  # 2026-02-21T14:30:22Z
        if is_as_we_write or is_as_go_writes:
            return datetime.fromisoformat(text.removesuffix("Z") + "+00:00")
        return _parse_any_timestamp(text)
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:40]!r} is not a time such as 2026-02-21T14:30:22Z") from None


def _parse_any_timestamp(text: str) -> datetime:
    match = re.fullmatch(_TIMESTAMP, text.strip(), re.ASCII | re.IGNORECASE)
    if not match:
        raise ValueError(text)
    *parts, fraction, sign, offset_hours, offset_minutes = match.groups(default="0")
    year, month, day, hour, minute, second = map(int, parts)
    microsecond = int(fraction[:6].ljust(6, "0"))
    offset = timedelta(hours=int(offset_hours), minutes=int(offset_minutes))
    if sign == "-":
        offset = -offset
    moment = datetime(year, month, day, hour, minute, second, microsecond, timezone(offset))
    return moment.astimezone(UTC)


def parse_duration(text: str) -> timedelta:
    """Read ``90s``, ``15m``, ``2h``, ``7d``, ``2w``, ``1h30m`` or ``3 days``."""
    complaint = f"{text!r} is not a duration such as 90s, 15m, 2h, 7d or 2w"
    words = text.strip().lower()
    could_be_months = re.search(r"\d *M\b", text)
    if could_be_months or not re.fullmatch(f"(?:{_AMOUNT})+", words):
        raise ValueError(complaint)
    seconds = 0.0
    for number, unit in re.findall(_AMOUNT, words):
        if unit not in _SECONDS_IN_UNIT:
            raise ValueError(complaint)
        seconds += float(number) * _SECONDS_IN_UNIT[unit]
    if seconds > 1000 * 365 * 86_400:
        raise ValueError(f"{text!r} is more than a thousand years")
    return timedelta(seconds=seconds)


def parse_moment(moment: Moment, *, end_of_day: bool = False) -> datetime:
    """Return one end of a period in UTC. A duration counts back from now.

    A date stands for the start of that day in UTC, or for its end. A naive `datetime` is local
    time, as everywhere in Python.
    """
    if isinstance(moment, str):
        moment = _read_moment(moment, is_end=end_of_day)
    if isinstance(moment, (int, float)):
        return datetime.fromtimestamp(moment, UTC)
    if isinstance(moment, timedelta):
        return datetime.now(UTC) - moment
    if isinstance(moment, datetime):
        return moment.astimezone(UTC)
    if end_of_day:
        return datetime.combine(moment, time.max, UTC)
    return datetime.combine(moment, time.min, UTC)


def _read_moment(text: str, is_end: bool) -> datetime | date | timedelta:
    """Read what a person typed for the start or the end of a period."""
    word = text.strip().lower()
    today = datetime.now(UTC).date()
    if word == "today":
        return today
    if word == "yesterday":
        return today - timedelta(days=1)
    try:
        if not re.match(r"\d{4}[-/]", word):
            return parse_duration(re.sub("(?i)ago$", "", text.strip()))
        moment = parse_timestamp(word)
    except ValueError:
        raise ValueError(
            f"{text!r} is not a duration (2h, 7d), a date (2026-02-21) "
            "or a timestamp (2026-02-21T14:30:22Z)"
        ) from None
    clock = re.search(r"[t ]\d\d?:\d\d(?P<seconds>:\d\d)?(?P<fraction>[.,]\d)?", word)
    if not clock:
        return moment.date()
    if not is_end or clock["fraction"]:
        return moment
    # Tables show whole seconds or minutes, and a time copied from one must include that run.
    if clock["seconds"]:
        return moment.replace(microsecond=999_999)
    return moment.replace(second=59, microsecond=999_999)
