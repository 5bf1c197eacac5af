"""The runs to export, each with its place in its trace, from one pass over a log of any size.

Trace and span ids are derived from the runs, so that every host and every export agrees on them.
Backends keep them, so a change to them splits the traces that were sent before it.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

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
    """A run that has ended. If it `is_killed`, its `entry` only stands in for the missing line."""

    entry: Entry
    run_id: str | None
    span_id: int
    is_killed: bool = False
    parent_id: int | None = None
    parent_run_id: str | None = None
    is_ambiguous: bool = False
    recorded: RecordedRun | None = None


def placed_runs(
    finder: RunFinder, newest_first: Iterable[Entry], wanted: Query
) -> Iterator[PlacedRun]:
    """Yield the wanted runs, and last the killed ones. Unwanted entries can still be parents."""
    unended = {run.run_id: replace(run, children=[], spans={}) for run in finder.unended()}
    lines = _identified(finder, newest_first, unended)
    for run in _linked(_then_killed(lines, unended), unended):
        if wanted.matches(run.entry):
            # The window still holds the run, and must not hold its journal.
            yield _with_journal(finder, replace(run))


def _identified(
    finder: RunFinder, entries: Iterable[Entry], unended: dict[str, RecordedRun]
) -> Iterator[PlacedRun]:
    # Quick calls can have lines that nothing tells apart.
    twins: OrderedDict[int, int] = OrderedDict()
    for entry in entries:
        run_id = entry.run_id
        # An agent that does not record may have a `runId` of its own in meta.
        if run_id and not (_GENERATED_RUN_ID.fullmatch(run_id) or finder.behind(entry)):
            run_id = None
        unended.pop(run_id or "", None)
        first = span_id_of(entry.session_id, run_id) if run_id else _line_id(entry)
        number = twins[first] = twins.pop(first, -1) + 1
        if len(twins) > 10 * LINES_AT_ONCE:
            twins.popitem(last=False)
        yield PlacedRun(entry, run_id, _digest(8, first, number) if number else first)


def _then_killed(
    lines: Iterator[PlacedRun], unended: dict[str, RecordedRun]
) -> Iterator[PlacedRun]:
    yield from lines
    for run in list(unended.values()):
        if run.status == "killed":
            span_id = span_id_of(run.session_id, run.run_id)
            yield PlacedRun(entry_for(run), run.run_id, span_id, is_killed=True)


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
        reached = max((run.entry.end_time for run in older), default=0) + CLOCK_SLACK_SECONDS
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
            span_id, run_id = span_id_of(running.session_id, running.run_id), running.run_id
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


def _with_journal(finder: RunFinder, run: PlacedRun) -> PlacedRun:
    """Load the journal, and take from it what a parent on any host passed on."""
    entry = run.entry
    recorded = run.recorded = finder.behind(entry)
    named = entry.parent_run_id if run.run_id else None
    # An invocation's process is always in this log, but may belong to another session.
    is_subagent = entry.call_chain[1:] and not (recorded and recorded.process.get("invocation"))
    if named and (named == run.parent_run_id or (run.parent_id is None and is_subagent)):
        open_span = recorded.parent_span_id if recorded else None
        run.parent_id = span_id_of(entry.session_id, named, open_span)
    return run


def trace_id_of(session_id: str) -> int:
    """A session's UUID is its trace id, so that one can be pasted where the other is asked for."""
    as_is = _UUID.fullmatch(session_id) and int(session_id.replace("-", ""), 16)
    return as_is or _digest(16, session_id)


def span_id_of(session_id: str, run_id: str, span: str | None = None) -> int:
    """The id of a recorded run, or of a span in it, from what its subagents inherit."""
    return _digest(8, session_id, run_id, span)


def _line_id(entry: Entry) -> int:
    """The id of a run that has only its line. No summary goes into it, lest it be guessed."""
    when = round(entry.end_time * 1000), entry.duration_ms
    return _digest(8, entry.session_id, entry.agent, entry.call_chain, *when, entry.exit_code)


def _digest(size: int, *parts: object) -> int:
    digest = hashlib.sha256(json.dumps(parts).encode()).digest()
    return int.from_bytes(digest[:size], "big") or 1  # 0 means "no id".
