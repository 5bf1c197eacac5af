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


def timeline(
    finder: RunFinder, roots: list[TreeNode], *, with_exchanges: bool = False
) -> list[TimelineRow]:
    """Return every row, each before its children.

    `with_exchanges` adds rows for the recorded HTTP exchanges that are no LLM calls.
    """
    top: list[TimelineRow] = []
    # Each run, with its caller's row and the rows of its caller's spans, by their ids.
    pending: list[tuple[TreeNode, TimelineRow | None, dict[str, TimelineRow]]]
    pending = [(root, None, {}) for root in reversed(roots)]
    while pending:
        node, caller, callers_spans = pending.pop()
        row = _row_of_run(finder, node)
        spans = _add_spans(row, with_exchanges)
        if caller:
            row.parent = _starting_row(row, caller, callers_spans)
            row.parent.children.append(row)
        else:
            top.append(row)
        pending += [(child, row, spans) for child in reversed(node.children)]
    rows = _in_order(top)
    _add_usage_of_subagents(rows)
    return rows


def _starting_row(
    subagent: TimelineRow, caller: TimelineRow, callers_spans: dict[str, TimelineRow]
) -> TimelineRow:
    """Return the row of the span that started a subagent, or else of the run that did."""
    if caller.run and subagent.run and subagent.run.parent_run_id == caller.run.run_id:
        return callers_spans.get(subagent.run.parent_span_id or "", caller)
    return caller


def _row_of_run(finder: RunFinder, node: TreeNode) -> TimelineRow:
    """Make a run's row from its journal, else from its line, else from the runs below it."""
    entry = node.entry
    run = node.load(finder)
    if run and (run.end_time or not entry):
        start = run.start_time
        end = run.end_time or time.time()
        usage = run.usage
    elif entry:
        start = entry.start_time
        end = entry.end_time
        usage = Usage.of_line(entry)
    else:  # It left no trace, but lasted at least as long as the runs that it started.
        sources = [other.source for _, other in node.walk() if other.source]
        start = min(source.start_time for source in sources)
        end = max(source.end_time or time.time() for source in sources)
        usage = Usage()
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


def _add_spans(owner: TimelineRow, with_exchanges: bool) -> dict[str, TimelineRow]:
    """Put rows for a run's spans below its row, and return them by the spans' ids."""
    if owner.run is None:
        return {}
    rows: dict[str, TimelineRow] = {}
    spans = list(owner.run.walk())
    if with_exchanges:
        spans += owner.run.exchanges.values()
    for span in spans:
        parent = rows[span.parent.id] if span.parent else owner
        if only_wraps_a_call(span):
            rows[span.id] = parent
            continue
        name = span.name
        if span.kind == "step" and not name:
            name = str(span.iteration)
        rows[span.id] = TimelineRow(
            kind=span.kind,
            name=name,
            status=span.status,
            start=span.start_time,
            end=max(span.start_time, span.end_time or owner.end),
            usage=span.usage,
            run=owner.run,
            span=span,
            parent=parent,
        )
        parent.children.append(rows[span.id])
    return rows


def only_wraps_a_call(span: RecordedSpan) -> bool:
    """Tell whether a span is a framework's wrapper of one captured call, and so gets no row."""
    return "framework" in span.attributes and [each.kind for each in span.children] == ["llm"]


def _sort_siblings(rows: list[TimelineRow]) -> None:
    """Sort by start, but keep an inferred tool right after its call among concurrent calls."""

    def place(row: TimelineRow) -> tuple[float, float]:
        if row.run and row.span and row.span.attributes.get("inferred"):
            number = row.run.call_number_of(row.span)
            if number:
                return row.run.call(number).start_time, row.start
        return row.start, row.start

    rows.sort(key=place)


def _in_order(top: list[TimelineRow]) -> list[TimelineRow]:
    """List the rows, each before its children, and set their levels."""
    ordered = []
    stack = top[::-1]
    while stack:
        row = stack.pop()
        ordered.append(row)
        if row.parent:
            row.level = row.parent.level + 1
        _sort_siblings(row.children)
        stack += reversed(row.children)
    return ordered


def _add_usage_of_subagents(rows: list[TimelineRow]) -> None:
    """Add to each row what the runs below it used. Each row comes before its children."""
    of_subagents: defaultdict[TimelineRow, Usage] = defaultdict(Usage)
    for row in reversed(rows):
        below = of_subagents.pop(row, Usage())
        row.usage += below
        if row.parent and row.node:
            of_subagents[row.parent] += row.usage
        elif row.parent:  # A span's own calls are in its parent's figures already.
            of_subagents[row.parent] += below
