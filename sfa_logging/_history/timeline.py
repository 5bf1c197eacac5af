"""The tree of runs with their spans, laid out as rows in order of time."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import dataclass, field

from sfa_logging._history.tree import TreeNode
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.usage import Usage

_FAILURES = ("failed", "killed", "error")


@dataclass(kw_only=True, slots=True, eq=False, repr=False)
class TimelineRow:
    """A run (`node` is set) or a span. `usage` includes that of the subagents below it."""

    kind: str
    name: str
    status: str
    start: float
    end: float
    usage: Usage
    node: TreeNode | None = None
    run: RecordedRun | None = None
    span: RecordedSpan | None = None
    level: int = 0
    parent: TimelineRow | None = None
    children: list[TimelineRow] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        """A run fails as `sfa-log --failed` has it, so also when a signal ends it."""
        return self.status in _FAILURES or (self.kind == "run" and self.status == "cancelled")


def timeline(finder: RunFinder, roots: list[TreeNode]) -> list[TimelineRow]:
    """Return every row, each before its children."""
    top: list[TimelineRow] = []
    pending: list[tuple[TreeNode, TimelineRow | None, dict[str, TimelineRow]]]
    pending = [(root, None, {}) for root in reversed(roots)]
    while pending:
        node, caller, callers_spans = pending.pop()
        row = _of_run(finder, node)
        spans = _add_spans(row)
        if caller and caller.run and row.run and row.run.parent_run_id == caller.run.run_id:
            caller = callers_spans.get(row.run.parent_span_id or "", caller)
        row.parent = caller
        (caller.children if caller else top).append(row)
        pending += [(child, row, spans) for child in reversed(node.children)]
    return _in_order(top)


def _of_run(finder: RunFinder, node: TreeNode) -> TimelineRow:
    entry = node.entry
    run = finder.behind(entry) if entry else node.recorded
    if run and (run.end_time or not entry):
        start, end, usage = run.start_time, run.end_time or time.time(), run.usage
    elif entry:
        start, end, usage = entry.start_time, entry.end_time, Usage.of_line(entry)
    else:  # It lasted at least as long as the runs that it started.
        below = [other for _, other in node.walk()]
        known = [source for other in below if (source := other.source)]
        start = min(source.start_time for source in known)
        end, usage = max(source.end_time or time.time() for source in known), Usage()
    return TimelineRow(
        kind="run",
        name=node.agent,
        status=node.status,
        usage=usage,
        node=node,
        run=run,
        start=start,
        end=max(start, end),
    )


def _add_spans(owner: TimelineRow) -> dict[str, TimelineRow]:
    rows: dict[str, TimelineRow] = {}
    for span in owner.run.walk() if owner.run else ():
        parent = rows[span.parent.id] if span.parent else owner
        if "framework" in span.attributes and [each.kind for each in span.children] == ["llm"]:
            rows[span.id] = parent  # It only repeats the request that was captured inside it.
            continue
        row = rows[span.id] = TimelineRow(
            kind=span.kind,
            name=span.name or (str(span.iteration) if span.kind == "step" else ""),
            status=span.status,
            start=span.start_time,
            end=max(span.start_time, span.end_time or owner.end),
            usage=span.usage,
            run=owner.run,
            span=span,
            parent=parent,
        )
        parent.children.append(row)
    return rows


def _sort(rows: list[TimelineRow]) -> None:
    """An inferred tool starts as its call ends, and stays beside it among concurrent calls."""
    asked_at = {row.end: row.start for row in rows if row.kind == "llm"}

    def place(row: TimelineRow) -> tuple[float, float]:
        is_inferred = row.span and row.span.attributes.get("inferred")
        return asked_at.get(row.start, row.start) if is_inferred else row.start, row.start

    rows.sort(key=place)


def _in_order(top: list[TimelineRow]) -> list[TimelineRow]:
    ordered, stack = [], top[::-1]
    while stack:
        row = stack.pop()
        ordered.append(row)
        row.level = row.parent.level + 1 if row.parent else 0
        _sort(row.children)
        stack += reversed(row.children)
    of_subagents: defaultdict[TimelineRow, Usage] = defaultdict(Usage)
    for row in reversed(ordered):
        below = of_subagents.pop(row, Usage())
        row.usage += below
        if row.parent:  # A span's own calls are in its parent's figures already.
            of_subagents[row.parent] += row.usage if row.node else below
    return ordered
