"""Working out which edges a graph took. LangChain's callbacks tell only of nodes."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

START = "__start__"
END = "__end__"
_CALLBACK_MODULES = ("sfa_logging.", "langchain_core.callbacks", "langgraph.callbacks")


class GraphEdge(NamedTuple):
    """A way from one node to another. `outcome` says why it was chosen, unless it is fixed."""

    source: str
    target: str
    outcome: str | None = None


# By their target: edges, each with the step in which its source ran.
_EdgesByTarget = defaultdict[str, dict[GraphEdge, int]]


def starting_graph() -> Any:
    """Return the LangGraph graph whose start the calling callback announces, or None.

    Only the graph knows which of two parallel nodes an edge comes from, and callbacks are not
    given it. So it is taken from the frame that called them.
    """
    frame: FrameType | None = sys._getframe()
    while frame and _module_of(frame).startswith(_CALLBACK_MODULES):
        frame = frame.f_back
    if frame and _module_of(frame).startswith("langgraph.pregel"):
        return frame.f_locals.get("self")
    return None


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


class GraphRoutes:
    """The edges of one run of a graph or chain.

    A node that ends offers edges, and an edge is taken when its target starts. Without a
    `StateGraph` to ask, each node of a step follows every node of the step before.
    """

    def __init__(self, graph: Any = None, *, is_resumed: bool = False) -> None:
        self._builder = getattr(graph, "builder", None)
        self._is_resumed = is_resumed
        self._offered: _EdgesByTarget = defaultdict(dict)
        # Where a node may lead by a routing function whose decision was not announced.
        self._possible: _EdgesByTarget = defaultdict(dict)
        self._step = -1
        self._previous_nodes = [START]
        self._current_nodes: list[str] = []
        if not is_resumed:
            self.leave(START, step=0, decisions=[], output=None)

    def enter(self, node: str, step: int, *, is_sent: bool = False) -> list[GraphEdge]:
        """Return the edges that have led to a starting node. `is_sent` if a `Send` started it."""
        cached_edges = []
        if step > self._step:
            self._previous_nodes = self._current_nodes or self._previous_nodes
            cached_edges = self._pass_cached_nodes(step)
            self._step = step
            self._current_nodes = []

        edges = self._take_offers(node, step)
        if node in self._current_nodes:  # a retry, or one more task of a fan-out
            return edges
        self._current_nodes.append(node)
        if not edges:
            edges = self._guess_edges(node, step)
            if is_sent:
                edges = [edge._replace(outcome="send") for edge in edges]
        return cached_edges + edges

    def leave(self, node: str, step: int, decisions: list[Any], output: Any) -> None:
        """Note where a node leads, given what it and each of its routing functions returned."""
        branches = getattr(self._builder, "branches", {}).get(node, {})
        announced = []
        for branch in branches.values():
            if decisions and getattr(branch.path, "trace", True):
                announced.append(branch)
                continue
            for choice, target in (branch.ends or {}).items():
                self._possible[target][GraphEdge(node, target, _label(choice))] = step

        edges = list(self._fixed_edges(node))
        edges += _decided_edges(node, announced, decisions)
        edges += _commanded_edges(node, output)
        for edge in edges:
            self._offered[edge.target][edge] = step

    def last_edges(self) -> list[GraphEdge]:
        """Return the edges that lead to the end, once the graph has finished."""
        if self._builder is None:
            return [GraphEdge(source, END) for source in self._current_nodes]
        cached_edges = self._pass_cached_nodes(sys.maxsize)
        edges = list(self._offered.pop(END, ()))
        if not edges:
            edges = self._possible_edges(END, self._step + 1)
        return cached_edges + edges

    def _take_offers(self, node: str, step: int) -> list[GraphEdge]:
        """Remove and return the edges to a node that were offered before this step."""
        offers = self._offered[node]
        edges = [edge for edge, offered_in in offers.items() if offered_in < step]
        for edge in edges:
            del offers[edge]
        return edges

    def _guess_edges(self, node: str, step: int) -> list[GraphEdge]:
        """Return the edges to a node that none was offered for."""
        possible = self._possible_edges(node, step)
        if possible:
            return possible
        if self._is_resumed and self._previous_nodes == [START]:
            return [GraphEdge(START, node, "resumed")]
        return [GraphEdge(source, node) for source in self._previous_nodes]

    def _possible_edges(self, node: str, step: int) -> list[GraphEdge]:
        """Return the edges that an unannounced routing in the step before may have chosen."""
        return [edge for edge, left_in in self._possible[node].items() if left_in == step - 1]

    def _pass_cached_nodes(self, step: int) -> list[GraphEdge]:
        """Enter and leave the nodes that the cache answered before a step; return their edges.

        LangGraph makes no callback for such a node, so it shows only as an offer that was not
        taken.
        """
        edges: list[GraphEdge] = []
        nodes = getattr(self._builder, "nodes", {})
        cached = [name for name in nodes if getattr(nodes[name], "cache_policy", None)]
        for _ in cached:  # One cached node may lead to another, so repeat once for each.
            for name in cached:
                due_step = min(self._offered[name].values(), default=step) + 1
                if due_step < step:
                    edges += self._take_offers(name, due_step)
                    self.leave(name, due_step, decisions=[], output=None)
                    self._step = max(self._step, due_step)
                    self._previous_nodes = [name]
        return edges

    def _fixed_edges(self, node: str) -> Iterator[GraphEdge]:
        for source, target in getattr(self._builder, "edges", ()):
            if source == node:
                yield GraphEdge(node, target)
        for sources, target in getattr(self._builder, "waiting_edges", ()):
            if node in sources:
                yield GraphEdge(node, target)


def _decided_edges(node: str, branches: list[Any], decisions: list[Any]) -> Iterator[GraphEdge]:
    """Yield the edges that a node's routing functions chose."""
    # Routing functions run last in their node, in the order in which they were added.
    for branch, decision in zip(reversed(branches), reversed(decisions), strict=False):
        targets = branch.ends or {}
        for choice in _as_sequence(decision):
            if hasattr(choice, "node"):  # a `Send`
                yield GraphEdge(node, choice.node, "send")
            else:
                yield GraphEdge(node, targets.get(choice, choice), _label(choice))


def _commanded_edges(node: str, output: Any) -> Iterator[GraphEdge]:
    """Yield the edges of each ``Command(goto=...)`` that a node returned for its own graph."""
    for command in _as_sequence(output):
        if type(command).__name__ == "Command" and getattr(command, "graph", None) is None:
            for goal in _as_sequence(getattr(command, "goto", ())):
                yield GraphEdge(node, getattr(goal, "node", goal), "goto")


def _as_sequence(value: Any) -> Sequence[Any]:
    if isinstance(value, (list, tuple)):
        return value
    return [value]


def _label(choice: Any) -> str:
    """Return a routing function's result as text; for a member of an enum, its value."""
    return str(getattr(choice, "value", choice))
