"""`--match order`: the next answer of the conversation that a request goes on with."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Any

from sfa_logging._llm.messages import reply_messages, request_messages
from sfa_logging._llm.parts import Message
from sfa_logging._llm.volatile import IDENTITIES
from sfa_logging._masking.values import clean
from sfa_logging._replay.mapping import ValueMap
from sfa_logging._replay.pieces import Piece, Pieces, shape_key
from sfa_logging._replay.pools import (
    Agent,
    AmbiguousError,
    Asked,
    NotRecordedError,
    Pool,
    Recorded,
    Target,
    turns_key,
)

_OPENS, _HAS_EXAMPLES = "", "examples"


class Conversations:
    """A request is placed by the last reply that it repeats, and then by what else it shares."""

    def __init__(self, calls: Pool, pieces: Pieces, values: ValueMap) -> None:
        self._pieces, self._values = pieces, values
        self._replies = {mark for call in calls.calls for mark in self._reply_marks(call)}
        places = {call: self._place(call.target, call.call.shared_input) for call in calls.calls}
        self._by_place = calls.split("place", lambda call: [places[call]])
        opening = (call for call in calls.calls if places[call][2] == _OPENS)
        self._openings = {trait for call in opening for trait in _traits(call.pieces[1:])}

    def next_for(self, asked: Asked, pieces: tuple[Piece, ...], agent: Agent) -> Recorded:
        place, old_for = self._place(asked.target, asked.body), self._values.old_for
        traits = [old_for.get(one, one) if isinstance(one, str) else one for one in _traits(pieces)]
        pool = self._by_place.get(place)
        if place[2] in self._replies:  # Another conversation may have had the same reply.
            for trait in filter(self._openings.__contains__, traits):
                pool = pool and _by_trait(pool).get(trait)
        if not pool or not pool.first():
            raise NotRecordedError("the record has no further answer for this conversation")
        pool = next(own for own in pool.own_first(agent) if own.first())
        shared = _by_trait(pool)
        for trait in sorted(
            filter(shared.__contains__, traits), key=lambda trait: len(shared[trait].calls)
        ):
            narrower = len(pool.calls) > 1 and _by_trait(pool).get(trait)
            if narrower and narrower.first() and len(narrower.calls) < len(pool.calls):
                pool = narrower
        first, *others = islice(pool.waiting(), 2)
        if others and not (first.is_followed_by(others[0]) or _are_alike(first, others[0])):
            raise AmbiguousError(
                f"{first.label} and {others[0].label} were made at the same time or by different"
                " agents, and nothing tells which of them this request stands for"
            )
        return first

    def _place(self, target: Target, body: Any) -> tuple[str, bool, str]:
        mark = self._last_reply(target.api, body)
        is_foreign = mark != _OPENS and mark not in self._replies
        return target.api, target.is_stream, _HAS_EXAMPLES if is_foreign else mark

    def _last_reply(self, api: str, body: Any) -> str:
        if isinstance(body, dict) and (earlier := body.get("previous_response_id")):
            return str(earlier)
        key = turns_key(api, body)
        for turn in reversed(body[key]) if key else ():
            for message in request_messages({key: [clean(turn)]}):
                if message.role == "assistant" and (marks := list(self._marks(message))):
                    return marks[-1]
        return _OPENS

    def _reply_marks(self, recorded: Recorded) -> Iterator[str]:
        if reply_id := recorded.call.attributes.get("responseId"):
            yield str(reply_id)
        for message in reply_messages(clean(recorded.call.output)):
            yield from self._marks(message)

    def _marks(self, message: Message) -> Iterator[str]:
        if text := message.content.strip():
            yield self._pieces.shape_of(text)
        for call in message.tool_calls:
            yield self._pieces.shape_of([call.name, call.arguments])


def _traits(pieces: tuple[Piece, ...]) -> set[Hashable]:
    values = (value for piece in pieces for value in piece.values if value.kind in IDENTITIES)
    return {*(piece.shape for piece in pieces), *(value.text for value in values)}


def _by_trait(pool: Pool) -> dict[Hashable, Pool]:
    if len(pool.calls) == 1:  # Not kept, since a long conversation has a pool for every turn.
        return dict.fromkeys(_traits(pool.calls[0].pieces), pool)
    return pool.split("trait", lambda call: _traits(call.pieces))


def _are_alike(one: Recorded, other: Recorded) -> bool:
    return (
        shape_key(one.pieces) == shape_key(other.pieces) and one.identities() == other.identities()
    )
