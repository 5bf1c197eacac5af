"""Which records can be resumed, and when a resume must stop before it pays for a guess.

A resume is `--live` on a run that was killed, cancelled or stopped by its budget. Its program
should ask for every recorded answer first. If it does not, live calls would pay for recorded work
again, and the model would order its side effects again.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from itertools import pairwise

from sfa_logging._base.errors import NotFoundError
from sfa_logging._base.ledger import Note
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.naming import locate
from sfa_logging._log.query import Query
from sfa_logging._replay.config import ReplayConfig
from sfa_logging._replay.pools import name_of_call
from sfa_logging._replay.position import HeldRequest
from sfa_logging._replay.source import ReplaySource
from sfa_logging._replay.tally import ReplayTally

_CATCH_UP_SECONDS = 3
_POLL_SECONDS = 0.05


def check_is_whole(source: ReplaySource, config: ReplayConfig, log_path: str) -> None:
    """Raise `NotFoundError` if `--live` would repeat work whose record is gone."""
    if not config.live or config.live_from is not None:
        return
    loss = _what_is_lost(source, log_path)
    if loss:
        raise NotFoundError(
            f"{source.top.run_id} is not resumed, because {loss}. Its calls would be paid for"
            " again, and its side effects repeated. To fork it all the same, add --live-from N"
        )


def _what_is_lost(source: ReplaySource, log_path: str) -> str | None:
    for run in source.runs:
        if _has_lost_events(run):
            return f"the journal of {run.run_id} has lost events"
    finder, _ = locate(RunFinder(log_path), source.reference)
    present = {run.run_id for run in source.runs}
    for entry in finder.search(Query(session=source.top.session_id)):
        if entry.parent_run_id in present and entry.run_id and entry.run_id not in present:
            return f"the journal of its subagent {entry.run_id} is pruned or unreadable"
    return None


def _has_lost_events(run: RecordedRun) -> bool:
    """Tell whether a journal has a gap or a broken line.

    A last line that a kill cut short does not count, since nothing happened after it.
    """
    broken_lines = run.journal.skipped_lines
    if broken_lines == 1 and run.status == "killed" and _ends_within_a_line(run.journal.path):
        broken_lines = 0
    return run.has_gap or broken_lines > 0


def _ends_within_a_line(path: str) -> bool:
    with open(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"


def was_interrupted(source: ReplaySource) -> bool:
    """Tell whether a run was killed, cancelled or stopped by a budget."""
    if source.top.status in ("killed", "cancelled", "running"):
        return True
    if source.top.exit_code == 137:  # `sfa-log run` has outlived its program's SIGKILL.
        return True
    return any(_was_refused(call) for call, _ in source.captured())


def _was_refused(call: RecordedSpan) -> bool:
    return bool(call.attributes.get("refused"))


def describe_resume(source: ReplaySource, config: ReplayConfig) -> Note | None:
    """Return what every process of a resume has to know; None for any other replay."""
    may_part = config.trial or config.live_from is not None
    if may_part or not config.live or not was_interrupted(source):
        return None
    answers = sorted(source.answers(is_resumed=True), key=lambda answer: answer[0].start_time)
    calls = sorted((call for call, _ in source.captured()), key=lambda call: call.start_time)
    last_answer = None
    if answers:
        last_answer = name_of_call(*answers[-1])
    return {"lastAnswer": last_answer, "isConcurrent": _any_overlap(calls)}


def _any_overlap(calls: list[RecordedSpan]) -> bool:
    return any(later.start_time < (earlier.end_time or 0) for earlier, later in pairwise(calls))


def got_past(call: RecordedSpan, run: RecordedRun) -> bool:
    """Tell whether a recorded run is known to have run the tools that a call's answer asked for."""
    call_count = run.calls_sent_by(math.inf)
    return run.status == "completed" or call_count > (call.call_number or 0)


def has_answers_ahead(tally: ReplayTally) -> bool:
    """Tell whether a resume has yet to reach the end of its record."""
    resume = tally.opening.get("resume")
    if not resume or not resume["lastAnswer"]:
        return False
    if resume["isConcurrent"]:
        return tally.unused > 0
    return resume["lastAnswer"] not in tally.taken


def has_parted_early(
    caught_up: Callable[[], ReplayTally], has_answer_in_its_place: Callable[[], bool]
) -> bool:
    """Tell whether a request that fits no recorded one shows that a resume has left its record.

    Where calls ran side by side, the unused answers may be those of slower threads or processes.
    So an answer must be due in this very conversation, and stay unused while the others catch up.
    This waits for them, until they have taken no answer for some seconds.
    """
    tally = caught_up()
    if not has_answers_ahead(tally):
        return False
    if not tally.opening["resume"]["isConcurrent"]:
        return True
    unused = None
    deadline = 0.0
    while True:
        if tally.unused != unused:
            unused = tally.unused
            deadline = time.monotonic() + _CATCH_UP_SECONDS
            if not unused or not has_answer_in_its_place():
                return False
        if time.monotonic() > deadline:
            return True
        time.sleep(_POLL_SECONDS)
        tally = caught_up()


def parted_early(cause: str, call_number: int, unused: int) -> str:
    """Say why a resume stops, and how to go on."""
    return (
        f"the resume parts from its record before call {call_number} is answered, with {unused}"
        " of its answers unused. Going on would pay for those again, and could repeat their side"
        f" effects.\nTo fork there on purpose, add --live-from {call_number}\nIt parts because"
        f" {cause}"
    )


def misled_by_held_request(held: HeldRequest, call_number: int, unused: int) -> str:
    """Say why no live call follows a request that was held back, and how to go on."""
    lines = [_why_no_call_follows(held), *held.cures]
    if unused:
        lines.append(
            "To give the remaining recorded answers although the requests now differ, add"
            " --match order"
        )
    if call_number == 1:
        lines.append("To send everything anew, add --live-from 1")
    else:
        lines.append(f"To ask the model anew, with the failure, add --live-from {call_number}")
    return "\n".join(lines)


def held_request_in_doubt(held: HeldRequest, call_number: int) -> str:
    """Say why no live call follows a held request that the recorded run may not have sent."""
    return (
        f"{_why_no_call_follows(held)} The record ends there, so it does not say whether that"
        f" request was sent. Look that up at the host. If it was not, --live-from {call_number}"
        " sends it and goes on"
    )


def _why_no_call_follows(held: HeldRequest) -> str:
    return (
        f"a {held.name} was held back, and the model would be told that it failed and might order"
        " it again."
    )
