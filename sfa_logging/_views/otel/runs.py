"""The runs to export, each with its place in its trace, from one pass over a log of any size."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from sfa_logging._history.tree import TreeNode, build_tree
from sfa_logging._history.unended import provisional_entry, unended_runs
from sfa_logging._journal.journals import journal_of
from sfa_logging._journal.model import RecordedRun
from sfa_logging._log.entry import Entry
from sfa_logging._log.query import Query
from sfa_logging._views.otel import ids

LINES_AT_ONCE = 1000
_GENERATED_RUN_ID = re.compile(r".+-\d{19}")
_CLOCK_SLACK_SECONDS = 2


@dataclass(slots=True, eq=False)
class PlacedRun:
    """A run that has ended. If it `is_killed`, its `entry` only stands in for the missing line."""

    entry: Entry
    run_id: str | None
    span_id: int
    is_killed: bool = False
    parent_id: int | None = None
    parent_run_id: str | None = None
    is_ambiguous: bool = False
    recorded: RecordedRun | None = None


def placed_runs(log_path: str, newest_first: Iterable[Entry], wanted: Query) -> Iterator[PlacedRun]:
    """Yield the wanted runs, and last the killed ones. Unwanted entries can still be parents."""
    unended = {run.run_id: replace(run, children=[], spans={}) for run in unended_runs(log_path)}
    lines = _identified(log_path, newest_first, unended)
    for run in _linked(_then_killed(lines, unended), unended):
        if wanted.matches(run.entry):
            # The window still holds the run, and must not hold its journal.
            yield _with_journal(log_path, replace(run))


def _identified(
    log_path: str, entries: Iterable[Entry], unended: dict[str, RecordedRun]
) -> Iterator[PlacedRun]:
    twins: OrderedDict[int, int] = OrderedDict()
    for entry in entries:
        run_id = entry.run_id
        # An agent that does not record may have a `runId` of its own in meta.
        if run_id and not (_GENERATED_RUN_ID.fullmatch(run_id) or journal_of(log_path, entry)):
            run_id = None
        unended.pop(run_id or "", None)
        first = ids.span_id(entry.session_id, run_id) if run_id else ids.line_id(entry)
        number = twins[first] = twins.pop(first, -1) + 1
        if len(twins) > 10 * LINES_AT_ONCE:
            twins.popitem(last=False)
        yield PlacedRun(entry, run_id, ids.twin_id(first, number) if number else first)


def _then_killed(
    lines: Iterator[PlacedRun], unended: dict[str, RecordedRun]
) -> Iterator[PlacedRun]:
    yield from lines
    for run in list(unended.values()):
        if run.status == "killed":
            span_id = ids.span_id(run.session_id, run.run_id)
            yield PlacedRun(provisional_entry(run), run.run_id, span_id, is_killed=True)


def _linked(runs: Iterator[PlacedRun], unended: dict[str, RecordedRun]) -> Iterator[PlacedRun]:
    """Find parents within a window: a batch of lines, the next, and later runs that span them."""
    spanning: list[PlacedRun] = []
    batch = list(islice(runs, LINES_AT_ONCE))
    while batch:
        older = list(islice(runs, LINES_AT_ONCE))
        children = (run for run in batch if run.entry.call_chain[1:] or run.entry.parent_run_id)
        sessions: dict[str, list[PlacedRun]] = {run.entry.session_id: [] for run in children}
        sessions.pop("", None)
        for run in reversed(spanning + batch + older):
            if run.entry.session_id in sessions:
                sessions[run.entry.session_id].append(run)
        for session_id, members in sessions.items():
            _link(members, [run for run in unended.values() if run.session_id == session_id])
        yield from batch
        reached = max((run.entry.end_time for run in older), default=0) + _CLOCK_SLACK_SECONDS
        spanning = [run for run in spanning + batch if run.entry.start_time <= reached]
        if len(spanning) > 5 * LINES_AT_ONCE:
            spanning.sort(key=lambda run: run.entry.start_time)
            spanning = sorted(spanning[: 5 * LINES_AT_ONCE], key=lambda run: -run.entry.end_time)
        batch = older


def _link(members: list[PlacedRun], unended: list[RecordedRun]) -> None:
    by_entry = {id(run.entry): run for run in members if not run.is_killed}
    killed = {run.run_id: run for run in members if run.is_killed}
    lines = [run.entry for run in by_entry.values()]
    pending: list[tuple[TreeNode, int | None, str | None]]
    pending = [(root, None, None) for root in build_tree(lines, unended)]
    while pending:
        node, span_id, run_id = pending.pop()
        run = killed.get(node.recorded.run_id) if node.recorded else by_entry.get(id(node.entry))
        if run:
            run.parent_id, run.parent_run_id, run.is_ambiguous = span_id, run_id, node.ambiguous
            span_id, run_id = run.span_id, run.run_id
        elif running := node.recorded:
            span_id, run_id = ids.span_id(running.session_id, running.run_id), running.run_id
        pending += [
            # Below a parent that left no line here, the child's own word on its parent counts.
            (child, None, None)
            if node.status == "missing" and _names_another_parent(child, run_id)
            else (child, span_id, run_id)
            for child in node.children
        ]


def _names_another_parent(node: TreeNode, run_id: str | None) -> bool:
    source = node.source
    return source is not None and source.parent_run_id not in (None, run_id)


def _with_journal(log_path: str, run: PlacedRun) -> PlacedRun:
    """Load the journal, and take from it what a parent on any host passed on."""
    entry = run.entry
    recorded = run.recorded = journal_of(log_path, entry)
    named = entry.parent_run_id if run.run_id else None
    # An invocation's process is always in this log, but may belong to another session.
    is_subagent = entry.call_chain[1:] and not (recorded and recorded.process.get("invocation"))
    if named and (named == run.parent_run_id or (run.parent_id is None and is_subagent)):
        open_span = recorded.parent_span_id if recorded else None
        run.parent_id = ids.span_id(entry.session_id, named, open_span)
    return run
