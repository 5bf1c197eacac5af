"""Who called whom in a session, worked out from run ids, call chains and times.

A run's parent is the first of these that there is: the run that its `meta.parentRunId` names; one
with the caller's chain that was alive from the child's start to its end, or else at its start; one
that ended in the second before that, as for a child left in the background; a `missing` node.
Several candidates, or the third rule, make the child `ambiguous`. Only the first rule puts an
invocation below its process.

A run's line is its one record in the execution log. Its chain names the agents from the session's
first down to itself. A stand-in is the `missing` node for a caller that only such chains tell of.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sfa_logging._base import WRAPPER_PREFIX
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.fold import status_of
from sfa_logging._journal.model import RecordedRun
from sfa_logging._log.entry import Entry
from sfa_logging._log.query import Query

# Seconds. A line's times are rounded, and its duration comes from another clock.
_ROUNDING = 0.002
# A child that is left in the background may get going only after its parent has ended.
_START_UP = 1.0


@dataclass(eq=False, repr=False, slots=True)
class TreeNode:
    """A run and those that it started, in order of their start.

    A run that left no line has no `entry`. If it is a worker, is running or was killed,
    `recorded` has it; otherwise only its children's call chains tell of it. `ambiguous` says
    that the lines do not settle who its parent is, and the likeliest was taken.
    """

    agent: str
    entry: Entry | None = None
    recorded: RecordedRun | None = None
    ambiguous: bool = False
    children: list[TreeNode] = field(default_factory=list)

    @property
    def status(self) -> str:
        """`completed`, `failed`, `cancelled`, `running`, `killed` or `missing`."""
        if self.entry:
            return status_of(self.entry.exit_code)
        if self.recorded:
            return self.recorded.status
        return "missing"

    @property
    def source(self) -> Entry | RecordedRun | None:
        """Whatever tells of the run itself: its line, or else its journal."""
        return self.entry or self.recorded

    def load(self, finder: RunFinder) -> RecordedRun | None:
        """Return the recorded run; None if it was not recorded, or its journal is gone."""
        if self.entry and not self.recorded:
            return finder.behind(self.entry)
        return self.recorded

    def walk(self) -> Iterator[tuple[int, TreeNode]]:
        """Yield this node and all below, each before its children, with its level from 0.

        For example, ``for level, node in root.walk(): print("  " * level + node.agent)``.
        """
        stack = [(0, self)]
        while stack:
            level, node = stack.pop()
            yield level, node
            stack.extend((level + 1, child) for child in reversed(node.children))

    def __repr__(self) -> str:
        return f"<TreeNode {self.agent!r} {self.status}, {len(self.children)} children>"


@dataclass(eq=False, slots=True)
class _Placement:
    """A run's node while its parent is being sought.

    Its true times are up to `vagueness` seconds later, since some writers log whole seconds.
    `position` is that of its line in the log.
    """

    node: TreeNode
    chain: tuple[str, ...]
    start: float
    end: float
    vagueness: float
    position: int
    run_id: str | None
    parent_run_id: str | None
    parent: _Placement | None = None
    children: list[_Placement] = field(default_factory=list)


def session_tree(
    finder: RunFinder, session_id: str, newest_first: Iterable[Entry]
) -> list[TreeNode]:
    """Return the roots of a session, given its entries. Its runs without a line are added."""
    unended = [run for run in finder.unended() if run.session_id == session_id]
    return build_tree(list(newest_first)[::-1], [*unended, *finder.workers(session_id)])


def run_tree(finder: RunFinder, run: RecordedRun) -> TreeNode:
    """Return one recorded run and all below it, also where a line has been rotated away."""
    entries = list(finder.search(Query(session=run.session_id)))[::-1]
    roots = build_tree(entries, [run, *finder.started_by(run)])
    nodes = (node for root in roots for _, node in root.walk())
    top = next(node for node in nodes if node.source and node.source.run_id == run.run_id)
    if run.exit_code is not None and not run.has_gap:
        top.recorded = run  # Its line has nothing to add, so it need not be loaded again.
    return top


def build_tree(entries: Iterable[Entry], unended: Iterable[RecordedRun] = ()) -> list[TreeNode]:
    """Return the roots. `entries` are in the order of the log; `unended` runs have no line."""
    runs = [_from_entry(entry, position) for position, entry in enumerate(entries)]
    logged = {run.run_id for run in runs}
    runs += [_from_journal(run, len(runs)) for run in unended if run.run_id not in logged]
    _link_by_id(runs)
    by_chain: dict[tuple[str, ...], list[_Placement]] = {}
    for run in runs:
        by_chain.setdefault(run.chain, []).append(run)
    # The runs that still lack a parent, by the length of their chains. The deepest go first, since
    # a stand-in that is made for one of them needs a parent in turn.
    orphans: defaultdict[int, list[_Placement]] = defaultdict(list)
    for run in runs:
        if run.parent is None:
            orphans[len(run.chain)].append(run)
    for length in range(max(orphans, default=0), 1, -1):
        by_callers: dict[tuple[str, ...], list[_Placement]] = {}
        for run in orphans[length]:
            by_callers.setdefault(run.chain[:-1], []).append(run)
        for callers, children in by_callers.items():
            _link_by_time(children, by_chain.get(callers, []))
            orphans[length - 1] += [_stand_in_for(child) for child in children if not child.parent]
    return _assemble(orphans[1])


def _from_entry(entry: Entry, position: int) -> _Placement:
    has_fraction = entry.timestamp.microsecond or "." in entry.record["timestamp"]
    return _Placement(
        node=TreeNode(entry.agent, entry),
        # Other SDKs log the name of `sfa-log run` as they got it, with its prefix.
        chain=tuple(name.removeprefix(WRAPPER_PREFIX) for name in entry.call_chain),
        start=entry.start_time,
        end=entry.end_time,
        vagueness=0 if has_fraction else 1,
        position=position,
        run_id=entry.run_id,
        parent_run_id=entry.parent_run_id,
    )


def _from_journal(run: RecordedRun, position: int) -> _Placement:
    return _Placement(
        node=TreeNode(run.agent, recorded=run),
        chain=tuple(run.call_chain or [run.agent]),
        start=run.start_time,
        end=math.inf,  # A killed run lived on after its last event, for nobody knows how long.
        vagueness=0,
        position=position,
        run_id=run.run_id,
        parent_run_id=run.parent_run_id,
    )


def _adopt(parent: _Placement, child: _Placement) -> None:
    child.parent = parent
    parent.children.append(child)


def _link_by_id(runs: list[_Placement]) -> None:
    """Put each run below the one that its `parentRunId` names."""
    named: dict[str, list[_Placement]] = {}
    for run in runs:
        if run.run_id:
            named.setdefault(run.run_id, []).append(run)
    for run in runs:
        # Agents in other languages pass the id on unchanged, so it can be a grandparent's.
        parents = [
            other
            for other in named.get(run.parent_run_id or "", ())
            if len(run.chain) - len(other.chain) in (0, 1)
        ]
        # An id that the user chose can be used again once its journal is pruned.
        parent = min(parents, key=lambda other: _distance(other, run), default=None)
        if parent and not _descends_from(parent, run):
            _adopt(parent, run)


def _distance(parent: _Placement, child: _Placement) -> float:
    """Return by how many seconds the child's start lies outside the parent's life."""
    return max(0, parent.start - child.start, child.start - parent.end)


def _descends_from(run: _Placement | None, ancestor: _Placement) -> bool:
    while run and run is not ancestor:
        run = run.parent
    return run is not None


def _link_by_time(children: list[_Placement], parents: list[_Placement]) -> None:
    """Put each child below the likeliest of `parents`, if any was alive around its start.

    It sweeps through time, so that each child is compared only with the runs around it.
    """
    upcoming = sorted(parents, key=lambda run: run.start, reverse=True)
    around: list[_Placement] = []
    for child in sorted(children, key=lambda run: run.start):
        while upcoming and upcoming[-1].start <= child.start + child.vagueness + _ROUNDING:
            around.append(upcoming.pop())
        around = [run for run in around if run.end + run.vagueness + _START_UP >= child.start]
        # A recorded parent would have been found by its id.
        possible = [run for run in around if not (run.run_id and child.parent_run_id)]
        parent, is_certain = _likeliest_parent(child, possible)
        if parent:
            child.node.ambiguous = not is_certain
            _adopt(parent, child)


def _likeliest_parent(
    child: _Placement, around: list[_Placement]
) -> tuple[_Placement | None, bool]:
    """Return the run that most likely started a child, and whether no other can have."""
    begun = [run for run in around if run.start <= child.start + child.vagueness + _ROUNDING]
    alive = [run for run in begun if run.end + run.vagueness + _ROUNDING >= child.start]
    waited = [run for run in alive if _can_have_waited(run, child)]
    likely = waited or alive
    if likely:
        return min(likely, key=lambda run: (run.end, run.position)), len(likely) == 1
    return max(begun, key=lambda run: run.end, default=None), False


def _can_have_waited(parent: _Placement, child: _Placement) -> bool:
    """Tell whether the parent may have been alive until the child's end."""
    if (parent.vagueness or child.vagueness) and parent.position < child.position:
        return False  # Within one second, only the order of the lines tells who ended first.
    is_longer = parent.end - parent.start + _ROUNDING >= child.end - child.start
    return is_longer and parent.end + parent.vagueness + _ROUNDING >= child.end


def _stand_in_for(child: _Placement) -> _Placement:
    """Put a child below a new stand-in, and return that. `_join_stand_ins` merges equal ones."""
    parent = _Placement(
        node=TreeNode(child.chain[-2]),
        chain=child.chain[:-1],
        start=child.start,
        end=child.end,
        vagueness=child.vagueness,
        position=child.position,
        run_id=child.parent_run_id,
        parent_run_id=None,
    )
    _adopt(parent, child)
    return parent


def _assemble(roots: list[_Placement]) -> list[TreeNode]:
    """Fill in each node's `children`, in order of their start, and return the top nodes."""
    top: list[TreeNode] = []
    pending = [(top, roots)]
    while pending:
        nodes, runs = pending.pop()
        for run in _join_stand_ins(sorted(runs, key=lambda run: (run.start, run.position))):
            nodes.append(run.node)
            pending.append((run.node.children, run.children))
    return top


def _join_stand_ins(siblings: list[_Placement]) -> list[_Placement]:
    """Merge sibling stand-ins of one name, unless their children name different ids."""
    joined = []
    first: dict[tuple[str, str | None], _Placement] = {}
    stand_ins = [run for run in siblings if run.node.status == "missing"]
    some_id = {run.node.agent: run.run_id for run in stand_ins if run.run_id}
    for run in siblings:
        key = (run.node.agent, run.run_id or some_id.get(run.node.agent))
        kept = run
        if run.node.status == "missing":
            kept = first.setdefault(key, run)
        if kept is run:
            joined.append(run)
        else:
            kept.children += run.children
            kept.node.ambiguous |= run.node.ambiguous
    return joined
