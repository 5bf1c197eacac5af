"""Finding recorded LLM calls among the journals beside a log."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from sfa_logging._base.errors import NotFoundError, only_match
from sfa_logging._journal.call_summary import request_id
from sfa_logging._journal.file import JournalError
from sfa_logging._journal.model import RecordedRun, Span
from sfa_logging._journal.run_folder import RunFolder, RunHead

_TIMED_ID = re.compile(r"req-(\d{13})-")
_SLACK = 2  # File times come from a coarser clock than events do.


@dataclass(frozen=True, slots=True)
class Call:
    span: Span
    run: RecordedRun


def find_call(log_path: str, reference: str) -> Call:
    """Return a call by its id, a unique prefix of it, or `last`. Raises `NotFoundError`."""
    folder = RunFolder(log_path)
    if reference == "last":
        if newest := newest_calls(folder, lambda head: True, lambda call: True, limit=1):
            return newest[0]
        raise NotFoundError("no LLM call has been recorded")
    timed = _TIMED_ID.match(reference)
    matches: dict[str, Call] = {}
    for run in folder.runs(since=int(timed[1]) / 1000 if timed else 0):
        for span in run.calls:
            if request_id(span) == reference:
                return Call(span, run)
            if reference and request_id(span).startswith(reference):
                matches[request_id(span)] = Call(span, run)
    return matches[only_match("request", reference, matches)]


def newest_calls(
    folder: RunFolder,
    is_wanted_run: Callable[[RunHead], bool],
    is_wanted: Callable[[Call], bool],
    *,
    limit: int,
    since: float = 0,
) -> list[Call]:
    """Return the latest calls first, and read no more journals than that takes. 0 is no limit."""
    found: list[Call] = []
    for head in filter(is_wanted_run, folder.heads(since)):
        if limit and len(found) == limit and head.written + _SLACK < found[-1].span.start_time:
            break
        with suppress(OSError, JournalError):  # It may have been pruned meanwhile.
            run = folder.load(head.run_id)
            calls = (Call(span, run) for span in reversed(run.calls))
            found += islice(filter(is_wanted, calls), limit or None)
        if limit:
            found = sorted(found, key=_start, reverse=True)[:limit]
    return sorted(found, key=_start, reverse=True)


def _start(call: Call) -> float:
    return call.span.start_time
