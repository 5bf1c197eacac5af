"""`--match order`: the next answer of the conversation that a request goes on with."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from sfa_logging._llm.messages import reply_messages, request_messages
from sfa_logging._llm.parts import Message
from sfa_logging._llm.volatile.kinds import IDENTITIES
from sfa_logging._masking.values import clean
from sfa_logging._replay.mapping import ValueMap
from sfa_logging._replay.pieces import Piece, PieceReader, turns_key
from sfa_logging._replay.pools import (
    Agent,
    AmbiguousError,
    Asked,
    NotRecordedError,
    Pool,
    Recorded,
    Target,
)

_NO_REPLY = ""  # The request opens its conversation.
_FOREIGN_REPLY = "foreign"  # It has replies that the record did not give, such as examples.


class _PlaceInConversation(NamedTuple):
    """Where a request stands: after which reply, known by a text that is the same in both runs."""

    api: str
    is_stream: bool
    last_reply: str


class Conversations:
    """A request is placed by the last reply that it repeats, and then by its traits.

    A request's traits are the shapes of its pieces, and the ids in them. A reply is known by its
    marks: its id, and its text and tool calls without their volatile values.
    """

    def __init__(self, calls: Pool, reader: PieceReader, values: ValueMap) -> None:
        self._reader = reader
        self._values = values
        self._recorded_replies: set[str] = set()
        for call in calls.calls:
            self._recorded_replies.update(self._marks_of_answer(call))
        places = {call: self._place(call.target, call.call.shared_input) for call in calls.calls}
        self._by_place = calls.split("place", lambda call: [places[call]])
        self._opening_traits: set[Hashable] = set()
        for call in calls.calls:
            if places[call].last_reply == _NO_REPLY:
                self._opening_traits |= _traits(call.pieces[1:])

    def next_for(self, asked: Asked, pieces: tuple[Piece, ...], agent: Agent) -> Recorded:
        """Return the call whose answer is due, or raise `NotRecordedError`."""
        traits = [self._as_recorded(trait) for trait in _traits(pieces)]
        pool = self._at_same_place(asked, traits)
        if pool is None or pool.first() is None:
            raise NotRecordedError("the record has no further answer for this conversation")
        pool = next(own for own in pool.own_first(agent) if own.first())
        first, *others = islice(_narrowed_by_traits(pool, traits).waiting(), 2)
        if others and not (first.is_followed_by(others[0]) or _are_alike(first, others[0])):
            raise AmbiguousError(
                f"{first.label} and {others[0].label} were made at the same time or by different"
                " agents, and nothing tells which of them this request stands for"
            )
        return first

    def _as_recorded(self, trait: Hashable) -> Hashable:
        if isinstance(trait, str):
            return self._values.old_for.get(trait, trait)
        return trait

    def _at_same_place(self, asked: Asked, traits: list[Hashable]) -> Pool | None:
        """Return the recorded calls that follow the same reply as a request does."""
        place = self._place(asked.target, asked.body)
        pool = self._by_place.get(place)
        if place.last_reply not in self._recorded_replies:
            return pool
        # Another conversation may have had the same reply, so its opening must be ours too.
        for trait in traits:
            if pool and trait in self._opening_traits:
                pool = _by_trait(pool).get(trait)
        return pool

    def _place(self, target: Target, body: Any) -> _PlaceInConversation:
        mark = self._last_reply(target.api, body)
        if mark != _NO_REPLY and mark not in self._recorded_replies:
            mark = _FOREIGN_REPLY
        return _PlaceInConversation(target.api, target.is_stream, mark)

    def _last_reply(self, api: str, body: Any) -> str:
        """Return the mark of the last reply that a request repeats, or names by its id."""
        if isinstance(body, dict) and body.get("previous_response_id"):
            return str(body["previous_response_id"])
        key = turns_key(api, body)
        if key is None:
            return _NO_REPLY
        for turn in reversed(body[key]):
            for message in request_messages({key: [clean(turn)]}):
                if message.role != "assistant":
                    continue
                marks = list(self._marks_of_message(message))
                if marks:
                    return marks[-1]
        return _NO_REPLY

    def _marks_of_answer(self, recorded: Recorded) -> Iterator[str]:
        """Yield each text by which a later request may show that it follows a call's reply."""
        reply_id = recorded.call.attributes.get("responseId")
        if reply_id:
            yield str(reply_id)
        for message in reply_messages(clean(recorded.call.output)):
            yield from self._marks_of_message(message)

    def _marks_of_message(self, message: Message) -> Iterator[str]:
        text = message.content.strip()
        if text:
            yield self._reader.shape_of_reply(text)
        for call in message.tool_calls:
            yield self._reader.shape_of_reply([call.name, call.arguments])


def _traits(pieces: tuple[Piece, ...]) -> set[Hashable]:
    traits: set[Hashable] = set()
    for piece in pieces:
        traits.add(piece.shape)
        traits.update(value.text for value in piece.values if value.kind in IDENTITIES)
    return traits


def _by_trait(pool: Pool) -> dict[Hashable, Pool]:
    """Return, for each trait, the calls of a pool that have it."""
    if len(pool.calls) == 1:  # Not kept, since a long conversation has a pool for every turn.
        return dict.fromkeys(_traits(pool.calls[0].pieces), pool)
    return pool.split("trait", lambda call: _traits(call.pieces))


def _narrowed_by_traits(pool: Pool, traits: list[Hashable]) -> Pool:
    """Keep the calls that share each trait, the rarest first, as long as an answer is left."""
    by_trait = _by_trait(pool)
    shared = [trait for trait in traits if trait in by_trait]
    for trait in sorted(shared, key=lambda trait: len(by_trait[trait].calls)):
        if len(pool.calls) == 1:
            break
        narrower = _by_trait(pool).get(trait)
        if narrower and narrower.first() and len(narrower.calls) < len(pool.calls):
            pool = narrower
    return pool


def _are_alike(one: Recorded, other: Recorded) -> bool:
    has_same_shape = one.request.shape_key == other.request.shape_key
    return has_same_shape and one.names_the_same_things(other)
