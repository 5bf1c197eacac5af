"""The runs to export, each with its place in its trace, from one pass over a log of any size.

Trace and span ids are derived from the runs, so that every host and every export agrees on them.
Backends keep them, so a change to them splits the traces that were sent before it.
"""

from __future__ import annotations

import copy
import hashlib
import json
import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

from sfa_logging._history.tree import TreeNode, build_tree
from sfa_logging._journal.finder import CLOCK_SLACK_SECONDS, RunFinder, entry_for
from sfa_logging._journal.model import RecordedRun
from sfa_logging._log.entry import Entry
from sfa_logging._log.query import Query

LINES_AT_ONCE = 1000
_GENERATED_RUN_ID = re.compile(r".+-\d{19}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(slots=True, eq=False)
class PlacedRun:
    """A run that has ended. For a killed one or a worker, `entry` stands in for the line."""

    entry: Entry
    run_id: str | None
    span_id: int
    has_line: bool = True
    parent_id: int | None = None
    parent_run_id: str | None = None
    is_ambiguous: bool = False
    recorded: RecordedRun | None = None


def _without_spans(run: RecordedRun) -> RecordedRun:
    outline = copy.copy(run)
    outline.children = []
    outline.spans = {}
    return outline


def placed_runs(
    finder: RunFinder, newest_first: Iterable[Entry], wanted: Query
) -> Iterator[PlacedRun]:
    """Yield the wanted runs, and last those with no line. Unwanted ones can still be parents."""
    unended = {run.run_id: _without_spans(run) for run in chain(finder.unended(), finder.workers())}
    lines = _with_ids(finder, newest_first, unended)
    for run in _with_parents(_then_lineless(lines, unended), unended):
        if wanted.matches(run.entry):
            # The window still holds the run, and must not hold its journal.
            yield _with_journal(finder, replace(run))


def _with_ids(
    finder: RunFinder, entries: Iterable[Entry], unended: dict[str, RecordedRun]
) -> Iterator[PlacedRun]:
    """Yield a run for each line, and take those that have ended out of `unended`."""
    # Quick calls can have lines that nothing tells apart, so repeats of an id are numbered.
    twins: OrderedDict[int, int] = OrderedDict()
    for entry in entries:
        run_id = entry.run_id
        # An agent that does not record may have a `runId` of its own in meta.
        if run_id and not (_GENERATED_RUN_ID.fullmatch(run_id) or finder.behind(entry)):
            run_id = None
        unended.pop(run_id or "", None)
        if run_id:
            span_id = span_id_of(entry.session_id, run_id)
        else:
            span_id = _line_id(entry)
        repeats = twins.pop(span_id, -1) + 1
        twins[span_id] = repeats
        if len(twins) > 10 * LINES_AT_ONCE:
            twins.popitem(last=False)
        if repeats:
            span_id = _digest(8, span_id, repeats)
        yield PlacedRun(entry, run_id, span_id)


def _then_lineless(
    lines: Iterator[PlacedRun], unended: dict[str, RecordedRun]
) -> Iterator[PlacedRun]:
    yield from lines
    for run in list(unended.values()):
        if run.status != "running":
            span_id = span_id_of(run.session_id, run.run_id)
            yield PlacedRun(entry_for(run), run.run_id, span_id, has_line=False)


def _with_parents(
    runs: Iterator[PlacedRun], unended: dict[str, RecordedRun]
) -> Iterator[PlacedRun]:
    """Yield the runs with their parents set, keeping only a window of the log in memory.

    The window has a batch of lines, the next older batch, and the later runs that span them.
    """
    spanning: list[PlacedRun] = []
    batch = list(islice(runs, LINES_AT_ONCE))
    while batch:
        older = list(islice(runs, LINES_AT_ONCE))
        sessions: dict[str, list[PlacedRun]] = {}
        for run in batch:
            has_parent = len(run.entry.call_chain) > 1 or run.entry.parent_run_id
            if has_parent and run.entry.session_id:
                sessions[run.entry.session_id] = []
        for run in reversed(spanning + batch + older):
            if run.entry.session_id in sessions:
                sessions[run.entry.session_id].append(run)
        for session_id, members in sessions.items():
            its_unended = [run for run in unended.values() if run.session_id == session_id]
            _link_session(members, its_unended)
        yield from batch
        spanning = _possible_parents(spanning + batch, older)
        batch = older


def _possible_parents(later: list[PlacedRun], older: list[PlacedRun]) -> list[PlacedRun]:
    """Return the later runs that began before an older one ended; of many, the first to begin."""
    last_end = max((run.entry.end_time for run in older), default=0)
    spanning = [run for run in later if run.entry.start_time <= last_end + CLOCK_SLACK_SECONDS]
    if len(spanning) > 5 * LINES_AT_ONCE:
        spanning.sort(key=lambda run: run.entry.start_time)
        del spanning[5 * LINES_AT_ONCE :]
        spanning.sort(key=lambda run: run.entry.end_time, reverse=True)
    return spanning


def _link_session(members: list[PlacedRun], unended: list[RecordedRun]) -> None:
    """Set the parent of each run of one session, as `sfa-log tree` would find it."""
    by_entry = {id(run.entry): run for run in members if run.has_line}
    lineless = {run.run_id: run for run in members if not run.has_line}
    lines = [run.entry for run in by_entry.values()]
    # Each node, with the span id and the run id of its parent.
    pending: list[tuple[TreeNode, int | None, str | None]]
    pending = [(root, None, None) for root in build_tree(lines, unended)]
    while pending:
        node, span_id, run_id = pending.pop()
        if node.recorded:
            run = lineless.get(node.recorded.run_id)
        else:
            run = by_entry.get(id(node.entry))
        if run:
            run.parent_id = span_id
            run.parent_run_id = run_id
            run.is_ambiguous = node.ambiguous
            span_id = run.span_id
            run_id = run.run_id
        elif node.recorded:  # It is still running, and will have this id once it is exported.
            run_id = node.recorded.run_id
            span_id = span_id_of(node.recorded.session_id, run_id)
        for child in node.children:
            # Below a parent that left no line here, believe the child about who its parent is.
            if node.status == "missing" and _names_another_parent(child, run_id):
                pending.append((child, None, None))
            else:
                pending.append((child, span_id, run_id))


def _names_another_parent(node: TreeNode, run_id: str | None) -> bool:
    source = node.source
    return source is not None and source.parent_run_id not in (None, run_id)


def _with_journal(finder: RunFinder, run: PlacedRun) -> PlacedRun:
    """Load the journal, and take from it what a parent on any host passed on."""
    entry = run.entry
    recorded = finder.behind(entry)
    run.recorded = recorded
    if not run.run_id or not entry.parent_run_id:
        return run
    # An invocation's process is always in this log, but may belong to another session.
    is_invocation = recorded is not None and recorded.process.get("invocation")
    is_subagent = len(entry.call_chain) > 1 and not is_invocation
    if entry.parent_run_id == run.parent_run_id or (run.parent_id is None and is_subagent):
        open_span = None
        if recorded:
            open_span = recorded.parent_span_id
        run.parent_id = span_id_of(entry.session_id, entry.parent_run_id, open_span)
    return run


def trace_id_of(session_id: str) -> int:
    """Return the OpenTelemetry trace id of a session.

    A session's UUID is its trace id, so that one can be pasted where the other is asked for.
    """
    trace_id = 0
    if _UUID.fullmatch(session_id):
        trace_id = int(session_id.replace("-", ""), 16)
    return trace_id or _digest(16, session_id)


def span_id_of(session_id: str, run_id: str, span: str | None = None) -> int:
    """The id of a recorded run, or of a span in it, from what its subagents inherit."""
    return _digest(8, session_id, run_id, span)


def _line_id(entry: Entry) -> int:
    """The id of a run that has only its line. No summary goes into it, lest it be guessed."""
    end_ms = round(entry.end_time * 1000)
    return _digest(
        8,
        entry.session_id,
        entry.agent,
        entry.call_chain,
        end_ms,
        entry.duration_ms,
        entry.exit_code,
    )


def _digest(size: int, *parts: object) -> int:
    digest = hashlib.sha256(json.dumps(parts).encode()).digest()
    return int.from_bytes(digest[:size], "big") or 1  # 0 means "no id".
