"""Telling a time that was measured from one that was chosen, such as a time-out.

Each public function is a rule. It is given the values that an earlier and a later run have at the
same place in a request, and tells whether a replay may pass over their difference.
"""

from __future__ import annotations

import re

from sfa_logging._llm.volatile.change import ValueChange
from sfa_logging._llm.volatile.kinds import NUMBER
from sfa_logging._llm.volatile.moments import DAY

_AFTER_A_TIMERS_LABEL = re.compile(
    r"(?:(?:took|taken|elapsed|latency|(?:run|wall|cpu|execution|total) ?time)(?: time)?"
    r"(?:\W|\\t){0,4}"
    r"|^(?:real|user|sys)(?:\s|\\t)+"
    r"|(?:[a-z]ed|done|built|complete|tests?|errors?|warnings?) (?:in|after) )$",
    re.IGNORECASE,
)
_AS_A_DEMAND = re.compile(
    r"(?:\b(?:be|get|gets|it|this|that|them|the|all) \w+ (?:in|after) "
    r"|\b(?:max|maximum|min|minimum|set|target|limit|add|simulate)\b[\w ]{0,20}\W{0,4})$",
    re.IGNORECASE,
)
# A bracket that follows a name at once holds an argument, as in `delay(100ms)`.
_PERHAPS_AFTER_A_LABEL = re.compile(r"(?i)(?:\bin|\btime|duration|(?<!\w)[(\[])[^\w(]{0,4}$")
_AFTER_A_SETTINGS_NAME = re.compile(r"(?i)(?:\w\(|(?:timeout|delay|sleep|wait|interval)\W{0,4})$")
_AFTER_A_COUNT = re.compile(r"ed \d+ \w+ in $")  # added 3 packages in 2s
_FRACTIONAL_UNIT = re.compile(r"[mµun]s$")
_ROUND_NUMBER = re.compile(r"(?<![\d.])(?:\d*0|\d*[27]5|\d+\.(?:\d|[27]5|[1368][27]5)0*)(?![\d.])")
_END_OF_A_TESTS_LINE = re.compile(r"\)(?:$|\r|\n|\\n)")
_SECONDS_IN = {
    "second": 1,
    "minute": 60,
    "hour": 3600,
    "day": DAY,
    "week": 7 * DAY,
    "month": 30 * DAY,
}


def is_printed_timing(change: ValueChange) -> bool:
    """Accept a duration that was plainly measured: ``3 passed in 0.05s``, not ``wait 0.05s``."""
    line = change.line_before
    if _AS_A_DEMAND.search(line):
        return False
    if ":" in change.old or _AFTER_A_TIMERS_LABEL.search(line):
        return True
    if line.endswith(("\t", "\\t")):  # a column, as of `go test`
        return _has_decimals(change, 3)
    if line.endswith(" (") and _END_OF_A_TESTS_LINE.match(change.after):
        return not _are_round(change)
    is_precise = _has_decimals(change, 3) and not _are_round(change)
    return is_precise and bool(_PERHAPS_AFTER_A_LABEL.search(line))


def is_likely_timing(change: ValueChange) -> bool:
    """Accept a duration in a program's output by a weaker label, or for not being round."""
    line = change.line_before
    if _AFTER_A_SETTINGS_NAME.search(line):
        return False
    is_fine_grained = bool(_FRACTIONAL_UNIT.search(change.old)) or _has_decimals(change, 1)
    if _PERHAPS_AFTER_A_LABEL.search(line):
        return is_fine_grained or bool(_AFTER_A_COUNT.search(line))
    return _has_decimals(change, 3) or (is_fine_grained and not _are_round(change))


def is_timing_as_a_clock(change: ValueChange) -> bool:
    """Accept the ``0:01:05`` with which pytest repeats a timing, as in ``65.02s (0:01:05)``."""
    return bool(re.search(r"\ds \($", change.before)) and change.old.startswith("0:")


def _has_decimals(change: ValueChange, count: int) -> bool:
    """Tell whether either value has at least this many decimals, or a negative exponent."""
    return bool(re.search(rf"\.\d{{{count}}}|e-", f"{change.old} {change.new}"))


def _are_round(change: ValueChange) -> bool:
    """Tell whether both are such as people write: 100, 75, 0.3 or 0.125."""
    return all(_ROUND_NUMBER.search(text) for text in (change.old, change.new))


def is_timing_field(change: ValueChange) -> bool:
    """Accept a field such as ``"elapsed": 3``, but not ``"duration": 30``, as of a meeting."""
    old_label = re.sub(rf"{NUMBER}$", "", change.old)
    new_label = re.sub(rf"{NUMBER}$", "", change.new)
    return old_label == new_label and not _is_chosen_duration(change)


def _is_chosen_duration(change: ValueChange) -> bool:
    whole_duration = re.compile(r"duration(?!_?ms)\D*\d+")
    return bool(whole_duration.fullmatch(change.old) and whole_duration.fullmatch(change.new))


def is_printed_timing_field(change: ValueChange) -> bool:
    """Accept a timing field in a task, unless it reads like a setting: ``"duration_ms": 500``."""
    is_setting = change.old.startswith(("duration", "latency")) and _are_round(change)
    return is_timing_field(change) and not is_setting


def has_aged_with_the_clock(change: ValueChange) -> bool:
    """Accept an age that grew by the time between the runs, or that lies within each run.

    ``2 days ago`` is ``9 days ago`` a week later, unless each run made the thing itself.
    """
    clocks = change.clocks
    old_age, old_unit = _age_and_unit(change.old)
    new_age, new_unit = _age_and_unit(change.new)
    rounding = old_unit + new_unit
    is_of_old_run = old_age <= clocks.old_call - clocks.old_start + old_unit
    is_of_new_run = new_age <= clocks.new_call - clocks.new_start + new_unit
    if is_of_old_run and is_of_new_run:
        return True
    least, most = clocks.range_of_shifts(1)
    return new_age > old_age and least - rounding < new_age - old_age < most + rounding


def _age_and_unit(text: str) -> tuple[int, int]:
    """Return the age that a text such as ``2 days ago`` states, and its unit, both in seconds."""
    count, unit_name, _ = text.split()
    unit = _SECONDS_IN[unit_name.removesuffix("s")]
    return int(count) * unit, unit
