"""Dates and times in text, and whether one has moved with the clock between two runs."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any, NamedTuple

MINUTE = 60
DAY = 86_400
_QUARTER_HOUR = 900
_YEAR_IN_SECONDS = 366 * DAY
_MONTHS = (
    "Jan(?:uary)?",
    "Feb(?:ruary)?",
    "Mar(?:ch)?",
    "Apr(?:il)?",
    "May",
    "June?",
    "July?",
    "Aug(?:ust)?",
    "Sep(?:t|tember)?",
    "Oct(?:ober)?",
    "Nov(?:ember)?",
    "Dec(?:ember)?",
)
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTH = f"(?:{'|'.join(_MONTHS)})"
_YEAR = r"(?:19|20)\d\d"
_DAY_OF_MONTH = r"\d\d?(?:st|nd|rd|th)?"
_ZONE = r"(?: ?(?:Z|[+-]\d\d:?\d\d|UTC|GMT|[A-Z]{1,3}[SDE]T)\b)?"
_CLOCK = r"\d\d?:[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm]\b)?"
_AT_A_TIME = rf"(?:(?:T|,? (?:at )?){_CLOCK}{_ZONE})?"

_DATE_FORMS = (
    rf"{_YEAR}[-/]\d\d[-/]\d\d(?:[T_]\d\d-\d\d-\d\d|{_AT_A_TIME})",  # 2025-03-01 12:00
    rf"\d\d?[/.]\d\d?[/.]{_YEAR}{_AT_A_TIME}",  # 3/1/2025
    r"20\d\d[01]\d[0-3]\d(?:[T_-]?[0-2]\d[0-5]\d[0-5]\dZ?)?",  # 20250301_120000
    r"[12]\d{9}(?:\d{3}|\.\d+)?",  # Unix time
    rf"{_DAY_OF_MONTH} (?:of )?{_MONTH},? {_YEAR}{_AT_A_TIME}",  # 1 March 2025
    rf"{_MONTH} {_YEAR}(?![:\d])",  # March 2025
    # March 1, 2025, and Mar  1 12:00:00 UTC 2025
    rf"{_MONTH}\.? +{_DAY_OF_MONTH}"
    rf"(?:,? {{1,2}}{_YEAR}{_AT_A_TIME}| {_CLOCK}(?:{_ZONE} {_YEAR}{_ZONE})?)?",
)
DATE = rf"(?:{'|'.join(_DATE_FORMS)})(?![^\W_])"
TIME = rf"{_CLOCK}(?![\d:]){_ZONE}"
WEEKDAY = (
    r"(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
    rf"|(?:{'|'.join(_WEEKDAYS)})(?=,? (?:\d|{_MONTH})))"
)
_UNIX_TIME = re.compile(r"\d{10}(\.\d+)?|\d{13}")
_ONLY_DIGITS = re.compile(r"(\d{4})\D?(\d\d)\D?(\d\d)(?:\D?(\d\d)\D?(\d\d)\D?(\d\d))?")
_FRACTION = re.compile(r"(?::\d\d|\d{10})[.,]\d|\d{13}")
_ONLY_A_MONTH = re.compile(rf"{_MONTH} {_YEAR}")


class Clocks(NamedTuple):
    """When each of two runs began, and when it made its request, in Unix seconds.

    The offsets are the runs' time zones, in seconds east of UTC. An old record does not have one.
    """

    old_start: float
    old_call: float
    new_start: float
    new_call: float
    old_offset: int | None = None
    new_offset: int | None = None

    def in_each_zone(self) -> list[Clocks]:
        """Return the clocks as they read in UTC, and as they read in each run's own zone."""
        old_offset = _offset_at(self.old_call, self.old_offset)
        new_offset = _offset_at(self.new_call, self.new_offset)
        local = Clocks(
            self.old_start + old_offset,
            self.old_call + old_offset,
            self.new_start + new_offset,
            self.new_call + new_offset,
        )
        return [self, local]

    def range_of_shifts(self, unit: int) -> tuple[float, float]:
        """Return the least and the most by which a reading in whole units can have moved.

        Each run read its clock at some point between its start and its request.
        """
        least = (self.new_start - 1) // unit - (self.old_call + 1) // unit
        most = (self.new_call + 1) // unit - (self.old_start - 1) // unit
        return least * unit, most * unit

    def days_passed(self) -> set[float]:
        """Return by how many days a calendar can have moved on, if it has."""
        counts = set()
        for clocks in self.in_each_zone():
            counts.add(clocks.new_start // DAY - clocks.old_start // DAY)
            counts.add(clocks.new_call // DAY - clocks.old_call // DAY)
            counts.add(clocks.new_call // DAY - clocks.old_start // DAY)
        return counts - {0}


def utc_offset_in(process: dict[str, Any]) -> int | None:
    """Return the time zone that a journal gives for its process, if it gives one."""
    offset = process.get("utcOffset")
    if isinstance(offset, int) and abs(offset) <= DAY:
        return offset
    return None


def _offset_at(moment: float, known: int | None) -> int:
    """Return the known offset from UTC, or else that of this machine's zone at that moment."""
    if known is not None:
        return known
    return time.localtime(moment).tm_gmtoff


def has_date_moved(old: str, new: str, clocks: Clocks) -> bool:
    """Tell whether a date, with its time if it has one, has moved exactly as the clock did."""
    if _ONLY_A_MONTH.fullmatch(old) or _ONLY_A_MONTH.fullmatch(new):
        return _are_the_present_months(old, new, clocks)
    for then, now in _paired_readings(old, new, clocks):
        shift = now - then
        is_within_one_second = shift == 0 and _FRACTION.search(old)
        if shift % DAY == 0 and not is_within_one_second:
            if shift // DAY in clocks.days_passed():
                return True
        elif abs(then - clocks.old_call) < _YEAR_IN_SECONDS:
            for zoned in clocks.in_each_zone():
                if _has_moved_with(zoned, then, now):
                    return True
    return False


def _has_moved_with(clocks: Clocks, then: float, now: float) -> bool:
    """Tell whether two moments lie as far apart as two readings of these clocks can."""
    unit = _unit_of(then, now)
    least, most = clocks.range_of_shifts(unit)
    was_the_present = clocks.old_start - unit <= then <= clocks.old_call + 1
    if unit == MINUTE and not was_the_present:
        # It may be an appointment, and in a long run that range would let it move by minutes.
        # So it must keep its distance from the run's start, or from the request.
        shifts = (clocks.new_start - clocks.old_start, clocks.new_call - clocks.old_call)
        if all(abs(now - then - shift) > MINUTE for shift in shifts):
            return False
    return least <= now - then <= most


def has_date_moved_in_unknown_zone(old: str, new: str, clocks: Clocks) -> bool:
    """Tell whether another time zone would explain a date, where the record names no zone."""
    if clocks.old_offset is not None:
        return False
    least, most = clocks.range_of_shifts(1)
    for then, now in _paired_readings(old, new, clocks):
        shift = now - then
        is_appointment = then % _QUARTER_HOUR == now % _QUARTER_HOUR == 0 and shift % DAY != 0
        # No zone explains a day in history while no day has passed.
        could_be_the_clock = abs(then - clocks.old_call) < 2 * DAY or clocks.days_passed()
        if least - DAY < shift < most + DAY and could_be_the_clock and not is_appointment:
            return True
    return False


def has_time_moved(old: str, new: str, clocks: Clocks) -> bool:
    """Tell whether a time of day has moved exactly as the clock did."""
    then, now = _seconds_in(old), _seconds_in(new)
    unit = _unit_of(then, now)
    for zoned in clocks.in_each_zone():
        was_the_present = _is_between(then, zoned.old_start - unit, zoned.old_call + 1)
        # Without its seconds, a time that was not the present is more likely an appointment.
        is_reading = was_the_present or old.count(":") > 1
        if is_reading and _is_between(now - then, *zoned.range_of_shifts(unit)):
            return True
    return False


def has_weekday_moved(old: str, new: str, clocks: Clocks) -> bool:
    shift = _WEEKDAYS.index(new[:3]) - _WEEKDAYS.index(old[:3])
    return any((days - shift) % 7 == 0 for days in clocks.days_passed())


def has_weekday_moved_in_unknown_zone(old: str, new: str, clocks: Clocks) -> bool:
    """Tell whether a weekday is one day off the clock, where the record names no zone."""
    if clocks.old_offset is not None:
        return False
    shift = _WEEKDAYS.index(new[:3]) - _WEEKDAYS.index(old[:3])
    return any((days - shift) % 7 in (1, 6) for days in clocks.days_passed())


def _are_the_present_months(old: str, new: str, clocks: Clocks) -> bool:
    """Tell whether each text, such as ``March 2025``, names the month in which its run was."""
    for zoned in clocks.in_each_zone():
        was_then = _is_month_of(old, zoned.old_start) or _is_month_of(old, zoned.old_call)
        is_now = _is_month_of(new, zoned.new_start) or _is_month_of(new, zoned.new_call)
        if was_then and is_now:
            return True
    return False


def _is_month_of(text: str, moment: float) -> bool:
    fields = time.gmtime(moment)
    return bool(re.fullmatch(f"{_MONTHS[fields.tm_mon - 1]} {fields.tm_year}", text))


def _is_between(seconds: float, start: float, end: float) -> bool:
    """Tell whether a time of day is in a range, which may run past midnight."""
    return (seconds - start) % DAY <= end - start


def _unit_of(then: float, now: float) -> int:
    """Return the precision of two times in seconds: a minute if both are whole minutes."""
    if then % MINUTE == now % MINUTE == 0:
        return MINUTE
    return 1


def _paired_readings(old: str, new: str, clocks: Clocks) -> Iterator[tuple[float, float]]:
    """Yield the Unix times of both dates, for each way in which both can be read."""
    if _UNIX_TIME.fullmatch(old) and abs(int(old[:10]) - clocks.old_call) > _YEAR_IN_SECONDS:
        return  # It is some other number.
    old_readings = _readings(old, time.gmtime(clocks.old_call).tm_year)
    new_readings = _readings(new, time.gmtime(clocks.new_call).tm_year)
    for then, now in zip(old_readings, new_readings, strict=False):
        if then is not None and now is not None:
            yield then, now


def _seconds_in(text: str) -> int:
    """Return a time of day as seconds after midnight."""
    without_zone_or_fraction = re.split("[-+.,]", text)[0]
    numbers = [int(number) for number in re.findall(r"\d+", without_zone_or_fraction)]
    hour, minute, second = [*numbers, 0][:3]
    half_of_day = re.search(r"([ap])m\b", text.lower())
    if half_of_day:
        hour %= 12
        if half_of_day[1] == "p":
            hour += 12
    return hour * 3600 + minute * MINUTE + second


@lru_cache(maxsize=1024)
def _readings(text: str, this_year: int) -> list[float | None]:
    """Return Unix times as if the text were in UTC: two, if day and month may be swapped."""
    if _UNIX_TIME.fullmatch(text):
        return [int(text[:10])]
    fields = _ONLY_DIGITS.fullmatch(text.removesuffix("Z"))
    if fields:
        year, month, day, hour, minute, second = (int(field or 0) for field in fields.groups())
        return [_unix_time(year, month, day, hour * 3600 + minute * MINUTE + second)]
    seconds = 0
    clock = re.search(_CLOCK + _ZONE, text)
    if clock:
        seconds = _seconds_in(clock[0])
        text = text.replace(clock[0], " ")
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    for month, name in enumerate(_MONTHS, 1):
        if name[:3] in text:
            day, year = [*numbers, this_year][:2]
            return [_unix_time(year, month, day, seconds)]
    first, middle, last = numbers[:3]
    if first > 99:
        return [_unix_time(first, middle, last, seconds)]
    return [_unix_time(last, first, middle, seconds), _unix_time(last, middle, first, seconds)]


def _unix_time(year: int, month: int, day: int, seconds: int) -> float | None:
    try:
        return datetime(year, month, day, tzinfo=timezone.utc).timestamp() + seconds
    except ValueError:
        return None
