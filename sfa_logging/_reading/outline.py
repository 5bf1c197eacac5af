"""A recorded run in depth: its spans, with its subagents below the spans that started them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sfa_logging._reading.history import History
from sfa_logging._reading.tree import TreeNode
from sfa_logging._storage.model import RecordedRun, Span
from sfa_logging._storage.run_folder import RunFolder

Part = RecordedRun | Span | TreeNode  # the last for a subagent that has only its line


@dataclass(frozen=True, slots=True)
class OutlineRow:
    level: int
    part: Part


def outline(history: History, run: RecordedRun) -> Iterator[OutlineRow]:
    """Yield the run and all below it, each before its children, siblings in order of start."""
    subagents = _subagents(history, run)
    stack = [OutlineRow(0, run)]
    while stack:
        row = stack.pop()
        yield row
        spans = () if isinstance(row.part, TreeNode) else row.part.children
        children = sorted([*spans, *subagents.get(row.part, ())], key=_start_time)
        stack.extend(OutlineRow(row.level + 1, child) for child in reversed(children))


def _subagents(history: History, root: RecordedRun) -> dict[Part, list[Part]]:
    """Return the subagents below a run, by the part that started them."""
    started: dict[Part, list[Part]] = {}
    runs = {root.run_id: root}
    for parent_id, children in RunFolder(history.path).descendants(root).items():
        for child in children:
            runs[child.run_id], parent = child, runs[parent_id]
            starter = parent.spans.get(child.parent_span_id or "") or parent
            started.setdefault(starter, []).append(child)
    for top in history.tree(root.session_id):
        for _, node in top.walk():
            unrecorded = (c for c in node.children if c.entry and _run_id(c) not in runs)
            started.setdefault(runs.get(_run_id(node) or "") or node, []).extend(unrecorded)
    return started


def _run_id(node: TreeNode) -> str | None:
    source = node.entry or node.recorded
    return source.run_id if source else None


def _start_time(part: Part) -> float:
    source = part.entry if isinstance(part, TreeNode) else part
    return source.start_time if source else 0
