"""Requests, recorded or new, and groups of recorded ones that are quick to narrow down."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from sfa_logging._journal.calls import request_id
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.formats.wire import mapping
from sfa_logging._llm.volatile import IDENTITIES, USERS_OWN
from sfa_logging._replay.pieces import CHUNKS, Piece

TOOL = "tool"  # in the place of an API


class NotRecordedError(LookupError):
    """The replayed run has no answer. The message tells the agent's author why."""


class AmbiguousError(NotRecordedError):
    """Several answers fit."""


class Agent(NamedTuple):
    chain: tuple[str, ...]
    arguments: tuple[str, ...]


class Target(NamedTuple):
    """What a request is put to. No part of it is volatile, not even a date in a model's name."""

    api: str
    model: str
    is_stream: bool = False


@dataclass(frozen=True, slots=True)
class Asked:
    target: Target
    body: Any
    agent: Agent
    start_time: float  # of the run that asks


@dataclass(frozen=True, slots=True, eq=False)
class Recorded:
    call: RecordedSpan
    run: RecordedRun
    target: Target
    agent: Agent
    pieces: tuple[Piece, ...]

    @property
    def name(self) -> str:
        return name_of_call(self.call, self.run)

    @property
    def label(self) -> str:
        return request_id(self.call)

    def identities(self) -> list[str]:
        values = (value for piece in self.pieces for value in piece.values)
        return [text for kind, text in values if kind in IDENTITIES or kind in (USERS_OWN, "pid")]

    def is_followed_by(self, other: Recorded) -> bool:
        """Tell whether one agent made the two calls, the second only when the first was over."""
        return self.agent == other.agent and (self.call.end_time or 0) <= other.call.start_time


def name_of_call(call: RecordedSpan, run: RecordedRun) -> str:
    return f"{run.run_id}/{call.id}"


def turns_key(api: str, body: Any) -> str | None:
    """Return where a request has its conversation."""
    keys = WIRES[api].body_keys if api in WIRES and isinstance(body, dict) else ()
    lists = (key for key in keys if isinstance(body.get(key), list))
    return next((key for key in lists if body[key] and isinstance(body[key][0], dict)), None)


def parts_of(api: str, body: Any) -> list[Any]:
    """Return a request's options, and then each of its turns."""
    key = turns_key(api, body)
    if key != "contents":
        return [{**body, key: []}, *body[key]] if key else [body]
    # Gemini's SDK sends each chunk of a reply back as a turn, so a path may lie across two.
    parts: list[Any] = [{**body, key: []}]
    for is_reply, group in groupby(body[key], lambda turn: mapping(turn).get("role") == "model"):
        turns = list(group)
        parts += [{CHUNKS: turns}] if is_reply else turns
    return parts


def is_series(calls: Iterable[Recorded]) -> bool:
    """Tell whether calls of one shape are a request that was repeated, and so go by their order."""
    return all(
        one.pieces == other.pieces
        or (one.is_followed_by(other) and one.identities() == other.identities())
        for one, other in pairwise(calls)
    )


class Pool:
    """Recorded calls, in the order in which they began. `taken` is shared, and only grows."""

    def __init__(self, calls: list[Recorded], taken: set[str]) -> None:
        self.calls, self._taken = calls, taken
        self._first = 0
        self._splits: dict[Hashable, dict[Hashable, Pool]] = {}

    def waiting(self) -> Iterator[Recorded]:
        for index in range(self._first, len(self.calls)):
            if self.calls[index].name not in self._taken:
                yield self.calls[index]
            elif index == self._first:
                self._first += 1

    def first(self) -> Recorded | None:
        return next(self.waiting(), None)

    def split(
        self, name: Hashable, keys: Callable[[Recorded], Iterable[Hashable]]
    ) -> dict[Hashable, Pool]:
        """Return the calls that have each key. The work is done once for each `name`."""
        if name not in self._splits:
            groups: dict[Hashable, list[Recorded]] = {}
            for call in self.calls:
                for key in keys(call):
                    groups.setdefault(key, []).append(call)
            self._splits[name] = {key: Pool(calls, self._taken) for key, calls in groups.items()}
        return self._splits[name]

    def own_first(self, agent: Agent) -> Iterator[Pool]:
        """Of several agents that asked the same, each gets the answers that were its own."""
        if len(self.calls) > 1:
            pools = self.split("agent", lambda call: _likenesses(call.agent))
            yield from (pools[key] for key in _likenesses(agent) if key in pools)
        yield self

    @cached_property
    def is_series(self) -> bool:
        return is_series(self.calls)

    @cached_property
    def varying(self) -> list[tuple[int, int]]:
        """Where calls of one shape have different values: the piece, and the value in it."""
        columns = map(set, zip(*(call.pieces for call in self.calls), strict=True))
        return [
            (position, slot)
            for position, pieces in enumerate(columns)
            if len(pieces) > 1
            for slot, values in enumerate(zip(*(piece.values for piece in pieces), strict=True))
            if len(set(values)) > 1
        ]


def _likenesses(agent: Agent) -> list[Hashable]:
    return [agent, (agent.chain, None), (None, agent.arguments)]
