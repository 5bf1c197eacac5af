"""A run's conversation with each message once, though every request repeats those before it."""

from __future__ import annotations

import hashlib
import heapq
import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from enum import IntEnum
from itertools import pairwise
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

from sfa_logging._base.cache import BoundedCache, PrefixCache
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import as_text, format_timestamp
from sfa_logging._journal.calls import said_in
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._llm.messages import conversation_key, request_messages
from sfa_logging._llm.parts import Message

MESSAGE_EVENT = "checkpoint.message"
_BYTES_OF_A_DIGEST = 8  # in a list; the digest itself is shared
_Treated = TypeVar("_Treated")


class ConversationTurn(NamedTuple):
    """A message, or with the role `error` a call that gave none."""

    time: float
    message: Message
    model: str | None
    tokens: Any
    meta: dict[str, Any]
    call: RecordedSpan | None = None  # None for a message that the program logged by hand

    def as_json(self) -> dict[str, Any]:
        """Return the turn as a line of a checkpoint's `messages.jsonl`."""
        meta = dict(self.meta)
        if self.message.tool_calls:
            meta["tool_calls"] = [call.as_json() for call in self.message.tool_calls]
        if self.message.tool_call_id:
            meta["tool_call_id"] = self.message.tool_call_id
        return {
            "timestamp": format_timestamp(self.time),
            "role": self.message.role,
            "model": self.model,
            "content": self.message.content,
            "tokens": self.tokens,
            "meta": meta,
        }

    @property
    def heading(self) -> str:
        """Who spoke, the model and the tokens, as far as they are known."""
        speaker = self.message.role
        if self.message.tool_call_id:
            speaker += f" (for {self.message.tool_call_id})"
        details = [speaker]
        if self.model:
            details.append(f"model {self.model}")
        if self.tokens is not None:
            details.append(f"{as_text(self.tokens)} tokens")
        if self.meta.get("input_tokens") is not None:
            details.append(f"{self.meta['input_tokens']} input tokens")
        return ", ".join(filter(None, details))

    @property
    def body(self) -> str:
        """What was said, and then a line for each tool that was asked for."""
        lines = [self.message.content]
        for call in self.message.tool_calls:
            lines.append(f"calls {call.name}({call.arguments}) as {call.id}")
        return "\n".join(filter(None, lines))


class _TurnGroups(Generic[_Treated]):
    """A request's list of turns, as far as it has been read, group by group.

    A group is one turn of the user or of a tool, and all that the model said after it. It is
    read as a whole, since what a model said may be several items that make one message.
    """

    def __init__(self) -> None:
        self.treated: list[_Treated] = []
        # At the start, and after each group: how many turns, messages and bytes came before.
        self.turn_counts = [0]
        self.message_counts = [0]
        self.sizes = [0]

    def copy_within(self, turn_count: int) -> _TurnGroups[_Treated]:
        """Return a copy with the groups that are surely whole in the first `turn_count` turns.

        A group is surely whole if the turn that follows it is among those too.
        """
        kept = bisect_left(self.turn_counts, turn_count)
        copy: _TurnGroups[_Treated] = _TurnGroups()
        copy.treated = self.treated[: self.message_counts[kept - 1]]
        copy.turn_counts = self.turn_counts[:kept]
        copy.message_counts = self.message_counts[:kept]
        copy.sizes = self.sizes[:kept]
        return copy


class RequestReader(Generic[_Treated]):
    """Gives the messages of many calls' requests, and reads a repeated message only once.

    `treat` turns a message into whatever the caller wants of it, and its results are cached.
    A turn is an item of the request's own list, as the API spells it.
    """

    def __init__(self, treat: Callable[[Message], _Treated]) -> None:
        self._treat = treat
        self._recent: PrefixCache[_TurnGroups[_Treated]] = PrefixCache(32 * MEGABYTE)
        # For a window that slides. Each entry holds its turns, so that their ids stay theirs.
        self._groups_by_ids: BoundedCache[tuple[list[_Treated], int, list[Any]]]
        self._groups_by_ids = BoundedCache(16 * MEGABYTE)

    def of(self, call: RecordedSpan) -> list[_Treated]:
        """Return what `treat` makes of each message in ``request_messages(call.input)``."""
        return self.of_request(call.shared_input)

    def of_request(self, request: Any) -> list[_Treated]:
        """Like `of`, for a call's `shared_input` that has been read already."""
        request, key = _with_conversation_key(request)
        if key is None:
            return self._read(request)
        # The system prompt is read apart from the other turns, since it may change on every call.
        system_turns, turns = _split_off_system_prompt(request[key])
        return self._read({**request, key: system_turns}) + self._read_turns(key, turns)

    def of_turns(self, request: Any, most_turns: int | None = None) -> list[_Treated]:
        """Like `of_request`, but it may skip the instructions, and turns after `most_turns`."""
        request, key = _with_conversation_key(request)
        if key is None:
            return self._read(request)
        _, turns = _split_off_system_prompt(request[key])
        return self._read_turns(key, turns[:most_turns])

    def _read_turns(self, key: str, turns: list[Any]) -> list[_Treated]:
        """Return the turns' treated messages, reusing the groups of a recent request."""
        shared, earlier = self._recent.find(turns)
        if earlier:
            read = earlier.copy_within(shared)
        else:
            read = _TurnGroups()
        first = read.turn_counts[-1]
        starts = [index for index in range(first + 1, len(turns)) if _is_to_model(turns[index])]
        last_size = 0
        for start, end in pairwise([first, *starts, len(turns)]):
            treated, last_size = self._read_group(key, turns[start:end])
            read.treated += treated
            if end < len(turns):  # The last group may yet grow.
                read.turn_counts.append(end)
                read.message_counts.append(len(read.treated))
                read.sizes.append(read.sizes[-1] + last_size)
        self._recent.keep(turns, read, read.sizes[-1] + last_size)
        return read.treated

    def _read_group(self, key: str, turns: list[Any]) -> tuple[list[_Treated], int]:
        """Return what `treat` makes of a group's messages, and the group's size."""
        ids = tuple(map(id, turns))
        known = self._groups_by_ids.get(ids)
        if known is None:
            size = len(json.dumps(turns))
            known = self._groups_by_ids.put(ids, (self._read({key: turns}), size, turns), size)
        treated, size, _ = known
        return treated, size

    def _read(self, request: Any) -> list[_Treated]:
        return [self._treat(message) for message in request_messages(request)]


def _with_conversation_key(request: Any) -> tuple[Any, str | None]:
    """Return a request with the key of its list of turns, or with None if it lists none."""
    if isinstance(request, list):
        request = {"messages": request}
    key = conversation_key(request)
    if key and request[key]:
        return request, key
    return request, None


def _split_off_system_prompt(turns: list[Any]) -> tuple[list[Any], list[Any]]:
    if len(turns) > 1 and _is_system_prompt(turns[0]):
        return turns[:1], turns[1:]
    return [], turns


def _is_system_prompt(turn: Any) -> bool:
    return isinstance(turn, dict) and turn.get("role") in ("system", "developer")


def _is_to_model(turn: Any) -> bool:
    """Tell whether a turn comes from the user or a tool, and so begins a group."""
    return isinstance(turn, dict) and (turn.get("role") in ("user", "tool") or "output" in turn)


class _Source(IntEnum):
    """Where turns come from, in the order that they are given when their times are equal."""

    REQUEST = 0
    REPLY = 1
    LOGGED = 2


def conversation(run: RecordedRun) -> Iterator[ConversationTurn]:
    """Yield the turns in order of time, holding few requests in memory at once."""
    moments: list[tuple[float, _Source, Any]] = []
    for call in run.calls:
        moments.append((call.start_time, _Source.REQUEST, call))
        if call.end_time is not None:
            moments.append((max(call.end_time, call.start_time), _Source.REPLY, call))
    time_and_source = itemgetter(0, 1)
    moments.sort(key=time_and_source)
    logged = ((event["time"], _Source.LOGGED, event) for event in run.events(MESSAGE_EVENT))
    new_turns = _NewTurns()
    subject: Any
    for time, source, subject in heapq.merge(moments, logged, key=time_and_source):
        if source is _Source.REQUEST:
            yield from new_turns.in_request(time, subject)
        elif source is _Source.REPLY:
            yield from new_turns.in_reply(time, subject)
        else:
            yield from new_turns.in_logged_message(subject)


class _NewTurns:
    """Picks out the messages that have not been given yet. They are known by their digests.

    A message that a request holds more often than any before it has been said again.
    """

    def __init__(self) -> None:
        self._reader = RequestReader(lambda message: (message, message_digest(message)))
        self._times_given: Counter[bytes] = Counter()
        self._recent_requests: PrefixCache[None] = PrefixCache(MEGABYTE)
        self._request_hashes: set[int] = set()
        # How often each message is in a request that awaits its reply, by the call's id.
        self._in_flight: dict[str, Counter[bytes]] = {}
        # A program may log by hand what is captured anyway, before the call or after it.
        self._only_captured: Counter[bytes] = Counter()
        self._only_logged: Counter[bytes] = Counter()

    def in_request(self, time: float, call: RecordedSpan) -> Iterator[ConversationTurn]:
        messages = self._reader.of(call)
        digests = tuple(map(itemgetter(1), messages))
        counts = Counter(digests)
        self._in_flight[call.id] = counts
        new_indexes = self._indexes_of_new(digests, counts)
        request_hash = hash(digests)
        is_retry = request_hash in self._request_hashes
        self._request_hashes.add(request_hash)
        # What is being asked is new even if a window has slid past an equal message.
        if messages and messages[-1][0].role == "user" and not is_retry:
            new_indexes.add(len(messages) - 1)
        for index in sorted(new_indexes):
            message, digest = messages[index]
            if self._was_not_logged(digest):
                meta = _place_of(call)
                yield ConversationTurn(time, message, call.name, tokens=None, meta=meta, call=call)

    def _indexes_of_new(self, digests: tuple[bytes, ...], counts: Counter[bytes]) -> set[int]:
        """Return the indexes of a request's new messages, and count those as given.

        Where a request has a message more often than it was given, the last copies are new.
        """
        shared, _ = self._recent_requests.find(digests)
        self._recent_requests.keep(digests, None, _BYTES_OF_A_DIGEST * len(digests))
        new_indexes = set()
        for index in reversed(range(shared, len(digests))):
            digest = digests[index]
            if counts[digest] > self._times_given[digest]:
                self._times_given[digest] += 1
                new_indexes.add(index)
        return new_indexes

    def in_reply(self, time: float, call: RecordedSpan) -> Iterator[ConversationTurn]:
        in_request = self._in_flight.pop(call.id, Counter())
        meta = {
            **_place_of(call),
            "latency_ms": call.duration_ms,
            "finish_reason": call.attributes.get("finishReason"),
            "input_tokens": call.input_tokens,
            "cost_usd": call.cost,
        }
        tokens = call.output_tokens
        for message in said_in(call):
            if call.problem and not (message.content or message.tool_calls):
                continue
            # The next request repeats this message, once more often than this one had it.
            digest = message_digest(message)
            self._times_given[digest] = max(self._times_given[digest], in_request[digest] + 1)
            if self._was_not_logged(digest):
                yield ConversationTurn(time, message, call.name, tokens, meta, call)
            # Of several choices only the first has the call's figures, so that they add up.
            tokens = None
            meta = {**meta, "input_tokens": None, "cost_usd": None}
        if call.problem:
            error = Message("error", call.problem)
            yield ConversationTurn(time, error, call.name, tokens, meta, call)

    def in_logged_message(self, event: Event) -> Iterator[ConversationTurn]:
        message = Message(str(event.get("role")), as_text(event.get("content")))
        digest = message_digest(message)
        if self._only_captured[digest]:
            self._only_captured[digest] -= 1
            return
        self._only_logged[digest] += 1
        model = event.get("model")
        if model is not None:
            model = as_text(model)
        meta = event.get("meta")
        if meta is None:
            meta = {}
        elif not isinstance(meta, dict):
            meta = {"value": meta}
        yield ConversationTurn(event["time"], message, model, event.get("tokens"), meta)

    def _was_not_logged(self, digest: bytes) -> bool:
        """Count a captured message, and tell whether the program has not logged it already."""
        if self._only_logged[digest]:
            self._only_logged[digest] -= 1
            return False
        self._only_captured[digest] += 1
        return True


def _place_of(call: RecordedSpan) -> dict[str, Any]:
    """Return the keys of a turn's `meta` that say which call and node it belongs to."""
    place = {"request_id": call.attributes.get("requestId")}
    node = call.enclosing("node")
    if node:
        place["node"] = node.name
    return place


def message_digest(message: Message) -> bytes:
    """Return a hash that is the same for a reply and for its copy in a later request."""
    calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
    parts = [message.role, message.content.strip(), calls, message.tool_call_id]
    return hashlib.sha256(json.dumps(parts).encode()).digest()
