"""A session's runs and their spans as one tree, in order of time."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain

from sfa_logging._history.history import History
from sfa_logging._history.statistics import Totals
from sfa_logging._history.tree import TreeNode, build_tree
from sfa_logging._journal.journals import journal_of
from sfa_logging._journal.model import RecordedRun, Span
from sfa_logging._journal.run_folder import RunFolder
from sfa_logging._journal.usage import Usage

_FAILURES = ("failed", "killed", "error")


@dataclass(kw_only=True, slots=True, eq=False, repr=False)
class Item:
    """A run (`node` is set) or a span. `usage` includes that of the subagents below it."""

    kind: str
    name: str
    status: str
    start: float
    end: float
    usage: Totals
    node: TreeNode | None = None
    run: RecordedRun | None = None
    span: Span | None = None
    level: int = 0
    parent: Item | None = None
    children: list[Item] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        """A run fails as `sfa-log --failed` has it, so also when a signal ends it."""
        return self.status in _FAILURES or (self.kind == "run" and self.status == "cancelled")


def timeline(log_path: str, roots: list[TreeNode]) -> list[Item]:
    """Return every item, each before its children."""
    top: list[Item] = []
    pending: list[tuple[TreeNode, Item | None, dict[str, Item]]]
    pending = [(root, None, {}) for root in reversed(roots)]
    while pending:
        node, caller, callers_spans = pending.pop()
        item = _of_run(log_path, node)
        spans = _add_spans(item)
        if caller and caller.run and item.run and item.run.parent_run_id == caller.run.run_id:
            caller = callers_spans.get(item.run.parent_span_id or "", caller)
        item.parent = caller
        (caller.children if caller else top).append(item)
        pending += [(child, item, spans) for child in reversed(node.children)]
    return _in_order(top)


def timeline_below(history: History, run: RecordedRun) -> list[Item]:
    """Return one recorded run and all below it, also where a line has been rotated away."""
    below = RunFolder(history.path).descendants(run).values()
    entries = list(history.find(session=run.session_id))[::-1]
    roots = build_tree(entries, [run, *chain.from_iterable(below)])
    nodes = (node for root in roots for _, node in root.walk())
    own = next(node for node in nodes if node.source and node.source.run_id == run.run_id)
    return timeline(history.path, [own])


def _of_run(log_path: str, node: TreeNode) -> Item:
    entry = node.entry
    run = journal_of(log_path, entry) if entry else node.recorded
    if run and (run.end_time or not entry):
        start, end, usage = run.start_time, run.end_time or time.time(), _totals(run.usage)
    elif entry:
        start, end, usage = entry.start_time, entry.end_time, Totals([entry])
    else:  # It lasted at least as long as the runs that it started.
        below = [other for _, other in node.walk()]
        known = [source for other in below if (source := other.source)]
        start = min(source.start_time for source in known)
        end, usage = max(source.end_time or time.time() for source in known), Totals()
    return Item(
        kind="run",
        name=node.agent,
        status=node.status,
        usage=usage,
        node=node,
        run=run,
        start=start,
        end=max(start, end),
    )


def _add_spans(owner: Item) -> dict[str, Item]:
    items: dict[str, Item] = {}
    for span in owner.run.spans.values() if owner.run else ():
        parent = items[span.parent.id] if span.parent else owner
        item = items[span.id] = Item(
            kind=span.kind,
            name=span.name or (str(span.iteration) if span.kind == "step" else ""),
            status=span.status,
            start=span.start_time,
            end=max(span.start_time, span.end_time or owner.end),
            usage=_totals(span.usage),
            run=owner.run,
            span=span,
            parent=parent,
        )
        parent.children.append(item)
    return items


def _in_order(top: list[Item]) -> list[Item]:
    ordered, stack = [], top[::-1]
    while stack:
        item = stack.pop()
        ordered.append(item)
        item.level = item.parent.level + 1 if item.parent else 0
        item.children.sort(key=lambda child: child.start)
        stack += reversed(item.children)
    of_subagents: defaultdict[Item, Totals] = defaultdict(Totals)
    for item in reversed(ordered):
        below = of_subagents.pop(item, Totals())
        item.usage.merge(below)
        if item.parent:  # A span's own calls are in its parent's figures already.
            of_subagents[item.parent].merge(item.usage if item.node else below)
    return ordered


def _totals(usage: Usage) -> Totals:
    totals = Totals()
    totals.input_tokens, totals.output_tokens = usage.input_tokens, usage.output_tokens
    totals.cost, totals.unpriced_calls = usage.cost if usage.calls else None, usage.unpriced_calls
    return totals
