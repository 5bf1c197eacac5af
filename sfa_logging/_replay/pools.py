"""Requests, recorded or new, and groups of recorded ones that are quick to narrow down."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from sfa_logging._journal.calls import request_id
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._llm.volatile.kinds import IDENTITIES, Kind
from sfa_logging._replay.pieces import Piece, RequestPieces

_NAMING_KINDS = IDENTITIES | {Kind.USERS_OWN, Kind.PROCESS_ID}


class NotRecordedError(LookupError):
    """The replayed run has no answer. The message tells the agent's author why."""


class AmbiguousError(NotRecordedError):
    """Several answers fit."""


class Agent(NamedTuple):
    """Who makes a request: the names of the agents down to it, and its command-line arguments."""

    chain: tuple[str, ...]
    arguments: tuple[str, ...]


class Target(NamedTuple):
    """What a request is put to. No part of it is volatile, not even a date in a model's name."""

    api: str
    model: str
    is_stream: bool = False


@dataclass(frozen=True, slots=True)
class Asked:
    """A request of this run."""

    target: Target
    body: Any
    agent: Agent
    start_time: float  # of the run that asks
    server: str = ""  # as from `servers.server_of`, if it is an LLM call
    fingerprint: str = ""  # of its masked values, if they are known


@dataclass(frozen=True, eq=False)
class Recorded:
    """A request of the recorded run."""

    call: RecordedSpan
    run: RecordedRun
    target: Target
    agent: Agent
    server: str
    request: RequestPieces
    fingerprint: str  # of its masked values, if the record has one that we can compare

    @cached_property
    def name(self) -> str:
        """What the ledger calls it."""
        return name_of_call(self.call, self.run)

    @property
    def label(self) -> str:
        """What the user calls it."""
        return request_id(self.call)

    @property
    def pieces(self) -> tuple[Piece, ...]:
        return self.request.pieces

    def is_followed_by(self, other: Recorded) -> bool:
        """Tell whether one agent made the two calls, the second only when the first was over."""
        return self.agent == other.agent and (self.call.end_time or 0) <= other.call.start_time

    def differing_kinds(self, other: Recorded) -> set[Kind]:
        """Return the kinds of value in which two calls of one shape differ."""
        kinds = set()
        for ours, theirs in zip(self.pieces, other.pieces, strict=True):
            if ours is not theirs:
                pairs = zip(ours.values, theirs.values, strict=True)
                kinds |= {our.kind for our, their in pairs if our.text != their.text}
        return kinds

    def names_the_same_things(self, other: Recorded) -> bool:
        """Tell whether two calls of one shape have the same paths, ids and other such names."""
        return self.differing_kinds(other).isdisjoint(_NAMING_KINDS)

    def is_repeated_by(self, other: Recorded) -> bool:
        """Tell whether a later call of the same shape asks this again, so that they go by order."""
        if not self.differing_kinds(other) - {Kind.CALL_ID}:
            return True
        return self.is_followed_by(other) and self.names_the_same_things(other)


def name_of_call(call: RecordedSpan, run: RecordedRun) -> str:
    return f"{run.run_id}/{call.id}"


class Pool:
    """Recorded calls, in the order in which they began. `taken` is shared, and only grows."""

    def __init__(self, calls: list[Recorded], taken: set[str]) -> None:
        self.calls = calls
        self._taken = taken
        self._first_waiting = 0
        self._splits: dict[Hashable, dict[Hashable, Pool]] = {}

    def waiting(self) -> Iterator[Recorded]:
        """Yield the calls whose answers have not been given yet."""
        for index in range(self._first_waiting, len(self.calls)):
            if self.calls[index].name not in self._taken:
                yield self.calls[index]
            elif index == self._first_waiting:
                self._first_waiting += 1

    def is_taken(self, call: Recorded) -> bool:
        return call.name in self._taken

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

    def with_exact_key(self, target: Target, server: str, key: bytes) -> Pool | None:
        pools = self.split(
            "exact", lambda call: [(call.target, call.server, call.request.exact_key)]
        )
        return pools.get((target, server, key))

    def with_shape(self, target: Target, server: str, key: bytes) -> Pool | None:
        pools = self.split(
            "shape", lambda call: [(call.target, call.server, call.request.shape_key)]
        )
        return pools.get((target, server, key))

    def with_value(self, position: int, slot: int, text: str) -> Pool | None:
        """Of calls of one shape, return those that have a text as one value of one piece."""
        by_text = self.split(
            (position, slot), lambda call: [call.pieces[position].values[slot].text]
        )
        return by_text.get(text)

    def with_fingerprint(self, fingerprint: str) -> list[Pool]:
        """Return the calls that have these masked values, and then those whose values are unknown.

        Without a fingerprint, any call may be meant.
        """
        if not fingerprint:
            return [self]
        pools = self.split("fingerprint", lambda call: [call.fingerprint])
        return [pools[key] for key in (fingerprint, "") if key in pools]

    def own_first(self, agent: Agent) -> Iterator[Pool]:
        """Yield the calls of this agent, then those of agents like it, and then all calls.

        So of several agents that asked the same, each gets the answers that were its own.
        """
        if len(self.calls) > 1:
            pools = self.split("agent", lambda call: _ways_to_resemble(call.agent))
            for key in _ways_to_resemble(agent):
                if key in pools and len(pools[key].calls) < len(self.calls):
                    yield pools[key]
        yield self

    @cached_property
    def is_series(self) -> bool:
        """Whether its calls, which must have one shape, are one request that was repeated."""
        return all(earlier.is_repeated_by(later) for earlier, later in pairwise(self.calls))

    @cached_property
    def varying(self) -> list[tuple[int, int]]:
        """Where calls of one shape have different values: the piece, and the value in it."""
        places = []
        for position, first in enumerate(self.calls[0].pieces):
            pieces = {call.pieces[position] for call in self.calls}
            if len(pieces) == 1:
                continue
            for slot, value in enumerate(first.values):
                if any(piece.values[slot].text != value.text for piece in pieces):
                    places.append((position, slot))
        return places


def _ways_to_resemble(agent: Agent) -> list[Hashable]:
    """Return keys for the very same agent, for one of its name, and for one with its arguments."""
    return [agent, (agent.chain, None), (None, agent.arguments)]
