"""Which values may differ between two runs, and in which parts of a request.

To add a rule, write a function that takes a `ValueChange`, and list it here. If no `Kind` finds
its values yet, add one with its pattern. The rule's name is what a replay and `diff` report.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from sfa_logging._llm.volatile import listings, moments, names, timings
from sfa_logging._llm.volatile.change import ValueChange
from sfa_logging._llm.volatile.kinds import Kind
from sfa_logging._llm.volatile.moments import Clocks
from sfa_logging._llm.volatile.origins import Origin

ENVIRONMENT = frozenset({Origin.ENVIRONMENT})
MESSAGES = frozenset({Origin.ENVIRONMENT, Origin.TASK, Origin.REPLY})
EVERYWHERE = frozenset(Origin)


class Rule(NamedTuple):
    """Lets a value of one kind change, in texts of some origins, where `allows` says so."""

    name: str
    kind: Kind
    origins: frozenset[Origin]
    allows: Callable[[ValueChange], bool]
    is_guess: bool = False  # A recorded request that fits without this rule is preferred.


def _always(change: ValueChange) -> bool:
    return True


def _by_the_clock(has_moved: Callable[[str, str, Clocks], bool]) -> Callable[[ValueChange], bool]:
    return lambda change: has_moved(change.old, change.new, change.clocks)


RULES = (
    # In a marked tool's arguments too.
    Rule("--volatile", Kind.USERS_OWN, EVERYWHERE, _always),
    Rule("folder", Kind.PATH, EVERYWHERE, names.is_moved_folder),
    # In the task too: only what is plainly of this run.
    Rule("temporary name", Kind.PATH, MESSAGES, names.is_made_up_temporary_path),
    Rule("temporary name", Kind.TEMPORARY_NAME, MESSAGES, names.is_made_up_temporary_name),
    Rule("UUID", Kind.UUID, MESSAGES, names.is_made_up_uuid),
    Rule("UUID", Kind.ID, MESSAGES, names.is_made_up_uuid_without_dashes),
    Rule("tool call's id", Kind.CALL_ID, MESSAGES, _always),
    Rule("port", Kind.PORT, MESSAGES, names.is_port_that_the_system_chose),
    Rule("object's address", Kind.ADDRESS, MESSAGES, names.is_address_of_an_object),
    Rule("process id", Kind.PROCESS_ID, MESSAGES, names.is_printed_process_id),
    Rule("timing", Kind.DURATION, MESSAGES, timings.is_printed_timing),
    Rule("timing", Kind.TIME, MESSAGES, timings.is_timing_as_a_clock),
    Rule("timing", Kind.TIMING_FIELD, MESSAGES, timings.is_printed_timing_field),
    Rule("file's time", Kind.DATE, MESSAGES, listings.is_time_of_listed_file),
    Rule("clock", Kind.DATE, MESSAGES, _by_the_clock(moments.has_date_moved)),
    Rule("clock", Kind.TIME, MESSAGES, _by_the_clock(moments.has_time_moved)),
    Rule("clock", Kind.WEEKDAY, MESSAGES, _by_the_clock(moments.has_weekday_moved)),
    # Only in what the environment said.
    Rule("id or hash", Kind.ID, ENVIRONMENT, names.is_made_up_id),
    Rule("temporary name", Kind.PATH, ENVIRONMENT, names.is_numbered_temporary_folder),
    Rule("folder", Kind.FOLDER_NAME, ENVIRONMENT, names.is_renamed_folder),
    Rule("object's address", Kind.ADDRESS, ENVIRONMENT, _always),
    Rule("process id", Kind.PROCESS_ID, ENVIRONMENT, names.is_process_id),
    Rule("timing", Kind.DURATION, ENVIRONMENT, timings.is_likely_timing),
    Rule("timing", Kind.TIMING_FIELD, ENVIRONMENT, timings.is_timing_field),
    Rule("listing of a copy", Kind.LISTING, ENVIRONMENT, listings.differs_as_in_a_copy),
    Rule("size of today's code", Kind.LISTING, ENVIRONMENT, listings.is_size_of_a_fixed_file),
    # Whoever replays a run makes its commits anew. Their dates and messages are still compared.
    Rule("commit's author", Kind.AUTHOR, ENVIRONMENT, _always),
    # The output is compared itself, and is longer or shorter with other paths and timings in it.
    Rule("size of an output", Kind.OUTPUT_SIZE, ENVIRONMENT, _always),
    Rule("clock", Kind.AGE, ENVIRONMENT, timings.has_aged_with_the_clock),
    Rule(
        "clock",
        Kind.DATE,
        ENVIRONMENT,
        _by_the_clock(moments.has_date_moved_in_unknown_zone),
        is_guess=True,
    ),
    Rule(
        "clock",
        Kind.WEEKDAY,
        ENVIRONMENT,
        _by_the_clock(moments.has_weekday_moved_in_unknown_zone),
        is_guess=True,
    ),
)


def rules_for(kind: Kind, origin: Origin) -> list[Rule]:
    """Return the rules that can let a value of this kind and origin change."""
    return [rule for rule in RULES if rule.kind is kind and origin in rule.origins]
