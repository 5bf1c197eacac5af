"""Reading the moments and durations that logs hold and people type."""

from __future__ import annotations

import re
import sys
from datetime import date, datetime, time, timedelta, timezone

Moment = datetime | date | timedelta | float | str
UTC = timezone.utc
_KNOWS_Z = sys.version_info >= (3, 11)

_TIMESTAMP = (
    r"(\d{4})[-/](\d\d?)[-/](\d\d?)"
    r"(?:[T ](\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?)?"
    r" ?(?:Z|UTC|([+-])(\d\d)(?::?(\d\d))?)?"
)
_AMOUNT = r"(\d+(?:\.\d+)?) *([a-z]+) *"
_UNITS = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}


def parse_timestamp(text: str) -> datetime:
    """Read an ISO 8601 date or timestamp, which is in UTC unless it says otherwise."""
    try:
        if text[19::4] == ".Z" and len(text) == 24:  # as we write it
            return datetime.fromisoformat(text if _KNOWS_Z else text[:-1] + "+00:00")
        if text[10::3] == "T::Z" and len(text) == 20:  # as the Go SDK does
            return datetime.fromisoformat(text[:-1] + "+00:00")
        if match := re.fullmatch(_TIMESTAMP, text.strip(), re.ASCII | re.IGNORECASE):
            *parts, fraction, sign, hours, minutes = match.groups("0")
            year, month, day, hour, minute, second = map(int, parts)
            microsecond = int(fraction[:6].ljust(6, "0"))
            offset = timedelta(hours=int(hours), minutes=int(minutes))
            zone = timezone(-offset if sign == "-" else offset)
            moment = datetime(year, month, day, hour, minute, second, microsecond, zone)
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{text[:40]!r} is not a time such as 2026-02-21T14:30:22Z")


def parse_duration(text: str) -> timedelta:
    """Read ``90s``, ``15m``, ``2h``, ``7d``, ``2w``, ``1h30m`` or ``3 days``."""
    words = text.strip().lower()
    amounts = re.findall(_AMOUNT, words) if re.fullmatch(f"(?:{_AMOUNT})+", words) else []
    could_be_months = re.search(r"\d *M\b", text)
    if could_be_months or not amounts or any(unit not in _UNITS for _, unit in amounts):
        raise ValueError(f"{text!r} is not a duration such as 90s, 15m, 2h, 7d or 2w")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in amounts)
    if seconds > 1000 * 365 * 86_400:
        raise ValueError(f"{text!r} is more than a thousand years")
    return timedelta(seconds=seconds)


def parse_moment(moment: Moment, *, end_of_day: bool = False) -> datetime:
    """Return one end of a period in UTC. A duration counts back from now.

    A date stands for the start of that day in UTC, or for its end. A naive `datetime` is local
    time, as everywhere in Python.
    """
    if isinstance(moment, str):
        moment = _read_moment(moment, end_of_day)
    if isinstance(moment, (int, float)):
        return datetime.fromtimestamp(moment, UTC)
    if isinstance(moment, timedelta):
        return datetime.now(UTC) - moment
    if isinstance(moment, datetime):
        return moment.astimezone(UTC)
    return datetime.combine(moment, time.max if end_of_day else time.min, UTC)


def _read_moment(text: str, is_end: bool) -> datetime | date | timedelta:
    word = text.strip().lower()
    if word in ("today", "yesterday"):
        return datetime.now(UTC).date() - timedelta(days=word == "yesterday")
    try:
        if not re.match(r"\d{4}[-/]", word):
            return parse_duration(re.sub("(?i)ago$", "", text.strip()))
        moment = parse_timestamp(word)
    except ValueError:
        raise ValueError(
            f"{text!r} is not a duration (2h, 7d), a date (2026-02-21) "
            "or a timestamp (2026-02-21T14:30:22Z)"
        ) from None
    clock = re.search(r"[t ]\d\d?:\d\d(:\d\d)?([.,]\d)?", word)
    if not clock:
        return moment.date()
    if not is_end or clock[2]:
        return moment
    # Tables show whole seconds or minutes, and a time copied from one must include that run.
    return moment.replace(second=moment.second if clock[1] else 59, microsecond=999_999)
