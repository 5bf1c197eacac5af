"""Working out which edges a graph took. LangChain's callbacks tell only of nodes."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

START, END = "__start__", "__end__"
Edge = tuple[str, str, "str | None"]
_CALLBACK_MODULES = ("sfa_logging.", "langchain_core.callbacks", "langgraph.callbacks")


def starting_graph() -> Any:
    """Return the LangGraph graph whose start the calling callback announces, if it is one's.

    Only the graph itself knows which of two parallel nodes an edge comes from.
    """
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).startswith(_CALLBACK_MODULES):
        frame = frame.f_back
    is_graph = frame and str(frame.f_globals.get("__name__")).startswith("langgraph.pregel")
    return frame.f_locals.get("self") if frame and is_graph else None


class Routes:
    """The edges of one run of a graph or chain. An edge is taken when its target starts.

    Without a `StateGraph` to ask, each node of a step follows every node of the step before.
    """

    def __init__(self, graph: Any = None, *, is_resumed: bool = False) -> None:
        self._builder = getattr(graph, "builder", None)
        self._is_resumed = is_resumed
        self._offered: defaultdict[str, dict[Edge, int]] = defaultdict(dict)
        self._step = -1
        self._earlier = [START]
        self._current: list[str] = []
        # Where a node may lead by a routing function whose decision was not announced.
        self._possible: defaultdict[str, dict[Edge, int]] = defaultdict(dict)
        if not is_resumed:
            self.leave(START, 0, [], None)

    def enter(self, node: str, step: int, *, is_sent: bool = False) -> list[Edge]:
        passed = []
        if step > self._step:
            self._earlier = self._current or self._earlier
            passed = self._through_cached_nodes(step)
            self._step, self._current = step, []
        edges = self._take_offers(node, step)
        if node in self._current:  # a retry, or one more task of a fan-out
            return edges
        self._current.append(node)
        if not edges:
            outcome = "resumed" if self._is_resumed and self._earlier == [START] else None
            edges = self._possible_edges(node, step) or [(s, node, outcome) for s in self._earlier]
            edges = [(source, node, "send" if is_sent else label) for source, _, label in edges]
        return passed + edges

    def leave(self, node: str, step: int, decisions: list[Any], output: Any) -> None:
        """Note where a node leads, given what it and each of its routing functions returned."""
        branches = list(getattr(self._builder, "branches", {}).get(node, {}).values())
        announced = [each for each in branches if decisions and getattr(each.path, "trace", True)]
        ways = (*self._fixed(node), *_decided(announced, decisions), *_commanded(output))
        for target, outcome in ways:
            self._offered[target][node, target, outcome] = step
        for branch in (each for each in branches if each not in announced):
            for choice, target in (branch.ends or {}).items():
                self._possible[target][node, target, _label(choice)] = step

    def last_edges(self) -> list[Edge]:
        if self._builder is None:
            return [(source, END, None) for source in self._current]
        passed = self._through_cached_nodes(sys.maxsize)
        return passed + (
            list(self._offered.pop(END, ())) or self._possible_edges(END, self._step + 1)
        )

    def _take_offers(self, node: str, step: int) -> list[Edge]:
        offers = self._offered[node]
        edges = [edge for edge, offered_in in offers.items() if offered_in < step]
        for edge in edges:
            del offers[edge]
        return edges

    def _possible_edges(self, node: str, step: int) -> list[Edge]:
        return [edge for edge, left_in in self._possible[node].items() if left_in == step - 1]

    def _through_cached_nodes(self, step: int) -> list[Edge]:
        """A node that is answered from the cache takes its turn without a word."""
        edges: list[Edge] = []
        nodes = getattr(self._builder, "nodes", {})
        cached = [name for name in nodes if getattr(nodes[name], "cache_policy", None)]
        for _ in cached:  # Each round may pass one more of a row of them.
            for name in cached:
                due = min(self._offered[name].values(), default=step) + 1
                if due < step:
                    edges += self._take_offers(name, due)
                    self.leave(name, due, [], None)
                    self._step, self._earlier = max(self._step, due), [name]
        return edges

    def _fixed(self, node: str) -> Iterator[tuple[str, None]]:
        for source, target in getattr(self._builder, "edges", ()):
            if source == node:
                yield target, None
        for sources, target in getattr(self._builder, "waiting_edges", ()):
            if node in sources:
                yield target, None


def _decided(branches: list[Any], decisions: list[Any]) -> Iterator[tuple[str, str]]:
    # Routing functions run last in their node, in the order in which they were added.
    for branch, decision in zip(reversed(branches), reversed(decisions), strict=False):
        for choice in _each(decision):
            if hasattr(choice, "node"):
                yield choice.node, "send"
            else:
                yield (branch.ends or {}).get(choice, choice), _label(choice)


def _commanded(output: Any) -> Iterator[tuple[str, str]]:
    for command in _each(output):
        if type(command).__name__ == "Command" and getattr(command, "graph", None) is None:
            for goal in _each(getattr(command, "goto", ())):
                yield getattr(goal, "node", goal), "goto"


def _each(value: Any) -> Iterable[Any]:
    return value if isinstance(value, (list, tuple)) else [value]


def _label(choice: Any) -> str:
    return str(getattr(choice, "value", choice))
