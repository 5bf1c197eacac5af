"""Dates and times in text, and whether one has moved with the clock between two runs."""

from __future__ import annotations

import re
import time
from datetime import date, datetime, timezone
from functools import lru_cache
from typing import NamedTuple

DAY = 86_400
_A_YEAR = 366 * DAY
_MONTHS = (
    *("Jan(?:uary)?", "Feb(?:ruary)?", "Mar(?:ch)?", "Apr(?:il)?", "May", "June?", "July?"),
    *("Aug(?:ust)?", "Sep(?:t|tember)?", "Oct(?:ober)?", "Nov(?:ember)?", "Dec(?:ember)?"),
)
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTH = f"(?:{'|'.join(_MONTHS)})"
_YEAR, _NTH = r"(?:19|20)\d\d", r"\d\d?(?:st|nd|rd|th)?"
_ZONE = r"(?: ?(?:Z|[+-]\d\d:?\d\d|UTC|GMT|[A-Z]{1,3}[SDE]T)\b)?"
_CLOCK = r"\d\d?:[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm]\b)?"
_AT = rf"(?:(?:T|,? (?:at )?){_CLOCK}{_ZONE})?"

DATE = (
    rf"(?:{_YEAR}[-/]\d\d[-/]\d\d(?:[T_]\d\d-\d\d-\d\d|{_AT})"
    rf"|\d\d?[/.]\d\d?[/.]{_YEAR}{_AT}"
    rf"|20\d\d[01]\d[0-3]\d(?:[T_-]?[0-2]\d[0-5]\d[0-5]\dZ?)?"
    rf"|[12]\d{{9}}(?:\d{{3}}|\.\d+)?"
    rf"|{_NTH} (?:of )?{_MONTH},? {_YEAR}{_AT}"
    rf"|{_MONTH}\.? +{_NTH}(?:,? {{1,2}}{_YEAR}{_AT}| {_CLOCK}(?:{_ZONE} {_YEAR})?)?"
    rf")(?![^\W_])"
)
TIME = rf"{_CLOCK}(?![\d:]){_ZONE}"
WEEKDAY = (
    r"(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
    rf"|(?:{'|'.join(_WEEKDAYS)})(?=,? (?:\d|{_MONTH})))"
)
_UNIX_TIME = re.compile(r"\d{10}(\.\d+)?|\d{13}")
_DIGITS = re.compile(r"(\d{4})\D?(\d\d)\D?(\d\d)(?:\D?(\d\d)\D?(\d\d)\D?(\d\d))?")


class Clocks(NamedTuple):
    """When each of the two runs began, and when it made the request, in Unix seconds."""

    old_start: float
    old_call: float
    new_start: float
    new_call: float

    @property
    def least(self) -> float:
        """How far a reading of the clock has moved at least; either run read it at some point."""
        return self.new_start - self.old_call

    @property
    def most(self) -> float:
        return self.new_call - self.old_start

    @property
    def midnights(self) -> set[int]:
        """How many days a calendar has moved on, here or in UTC, if it has."""
        counts: set[int] = set()
        for fields in (time.localtime, time.gmtime):
            start, call, new_start, new_call = (date(*fields(at)[:3]).toordinal() for at in self)
            counts |= {new_start - start, new_call - call, new_call - start}
        return counts - {0}


def doubt_about_date(old: str, new: str, clocks: Clocks) -> int | None:
    """Return 0 if a date has moved with the clock, 1 if to within a day, and None if it has not."""
    year_then, year_now = (time.gmtime(at).tm_year for at in (clocks.old_call, clocks.new_call))
    if _UNIX_TIME.fullmatch(old) and abs(int(old[:10]) - clocks.old_call) > _A_YEAR:
        return None  # It is some other number.
    doubts = set()
    for then, now in zip(_readings(old, year_then), _readings(new, year_now), strict=False):
        if then is None or now is None:
            continue
        shift, is_round = now - then, then % 900 == now % 900 == 0
        drift = max(clocks.least - shift, shift - clocks.most)
        is_appointment = is_round and shift % DAY != 0
        is_reading = drift <= _slack(then, now) and abs(then - clocks.old_call) < _A_YEAR
        if shift / DAY in clocks.midnights or (is_reading and shift % DAY != 0):
            doubts.add(0)
        elif drift < DAY and not is_appointment:
            # Another time zone explains it, but not for a day in history while no day has passed.
            is_present = abs(then - clocks.old_call) < 2 * DAY
            doubts |= {1} if is_present or clocks.midnights else set()
    return min(doubts, default=None)


def has_time_moved(old: str, new: str, clocks: Clocks) -> bool:
    then, now = _seconds_in(old), _seconds_in(new)
    slack = _slack(then, now)

    def is_between(seconds: float, start: float, end: float) -> bool:
        return (seconds - start + slack) % DAY <= end - start + 2 * slack

    # Without its seconds, a time that was not the present is more likely an appointment.
    offsets = 0, time.localtime(clocks.old_call).tm_gmtoff
    was_present = any(is_between(then - one, clocks.old_start, clocks.old_call) for one in offsets)
    is_reading = was_present or old.count(":") > 1
    return is_reading and is_between(now - then, clocks.least, clocks.most)


def _slack(then: float, now: float) -> int:
    return 60 if then % 60 == now % 60 == 0 else 1


def has_weekday_moved(old: str, new: str, clocks: Clocks) -> bool:
    shift = _WEEKDAYS.index(new[:3]) - _WEEKDAYS.index(old[:3])
    days = clocks.midnights | {day + step for day in clocks.midnights for step in (-1, 1)}
    return any((day - shift) % 7 == 0 for day in days)


def _seconds_in(text: str) -> float:
    hour, minute, second = [*map(int, re.findall(r"\d+", re.split("[-+.,]", text)[0])), 0][:3]
    if half := re.search(r"([ap])m\b", text.lower()):
        hour = hour % 12 + 12 * (half[1] == "p")
    return hour * 3600 + minute * 60 + second


@lru_cache(maxsize=256)
def _readings(text: str, this_year: int) -> list[float | None]:
    """Return Unix times as if the text were in UTC: two, if day and month may be swapped."""
    if _UNIX_TIME.fullmatch(text):
        return [int(text[:10])]
    if found := _DIGITS.fullmatch(text.removesuffix("Z")):
        return [_unix(*(int(part or 0) for part in found.groups()))]
    seconds = 0.0
    if clock := re.search(_CLOCK + _ZONE, text):
        seconds, text = _seconds_in(clock[0]), text.replace(clock[0], " ")
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if month := next((n for n, name in enumerate(_MONTHS, 1) if name[:3] in text), None):
        days = [_unix([*numbers, this_year][1], month, numbers[0])]
    elif numbers[0] > 99:
        days = [_unix(*numbers)]
    else:
        days = [_unix(numbers[2], *numbers[:2]), _unix(*numbers[::-1])]
    return [None if day is None else day + seconds for day in days]


def _unix(*fields: int) -> float | None:
    try:
        return datetime(*fields, tzinfo=timezone.utc).timestamp()  # type: ignore[misc, arg-type]
    except ValueError:
        return None
