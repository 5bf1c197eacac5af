"""A run's conversation with each message once, though every request repeats those before it."""

from __future__ import annotations

import hashlib
import heapq
import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, Generic, TypeVar

from sfa_logging._base.cache import BoundedCache
from sfa_logging._base.clock import format_timestamp
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import as_text
from sfa_logging._journal.calls import said_in
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._llm.messages import (
    conversation_key,
    request_messages,
)
from sfa_logging._llm.parts import Message

MESSAGE_EVENT = "checkpoint.message"
_Item = TypeVar("_Item")


@dataclass(frozen=True, slots=True)
class ConversationTurn:
    """A message, or with the role `error` a call that gave none."""

    time: float
    message: Message
    model: str | None
    tokens: Any
    meta: dict[str, Any]

    def as_json(self) -> dict[str, Any]:
        message = self.message
        links = {
            "tool_calls": [asdict(call) for call in message.tool_calls],
            "tool_call_id": message.tool_call_id,
        }
        return {
            "timestamp": format_timestamp(self.time),
            "role": message.role,
            "model": self.model,
            "content": message.content,
            "tokens": self.tokens,
            "meta": self.meta | {key: value for key, value in links.items() if value},
        }

    @property
    def heading(self) -> str:
        """Who spoke, the model and the tokens, as far as they are known."""
        answered, sent = self.message.tool_call_id, self.meta.get("input_tokens")
        details = (
            self.message.role + (f" (for {answered})" if answered else ""),
            self.model and f"model {self.model}",
            None if self.tokens is None else f"{as_text(self.tokens)} tokens",
            None if sent is None else f"{sent} input tokens",
        )
        return ", ".join(filter(None, details))

    @property
    def body(self) -> str:
        calls = (f"calls {c.name}({c.arguments}) as {c.id}" for c in self.message.tool_calls)
        return "\n".join(filter(None, (self.message.content, *calls)))


class RequestReader(Generic[_Item]):
    """Gives the messages of many calls' requests, and reads and treats a repeated one only once."""

    def __init__(self, treat: Callable[[Message], _Item]) -> None:
        self._treat = treat
        self._known: BoundedCache[tuple[list[_Item], object]] = BoundedCache(16 * MEGABYTE)
        # The items of the last request before its final message, and what was made of them.
        self._start: tuple[str, list[Any], list[_Item]] = "", [], []

    def of(self, call: RecordedSpan) -> list[_Item]:
        """Return what `treat` makes of each message in ``request_messages(call.input)``."""
        request = call.shared_input
        if isinstance(request, list):
            request = {"messages": request}
        if not ((key := conversation_key(request)) and (turns := request[key])):
            return self._read(request)
        last_key, earlier, made = self._start
        done = len(earlier)
        goes_on = key == last_key and len(turns) > done and _is_to_model(turns[done])
        if not (goes_on and turns[:done] == earlier):
            done, made = 0, []
        # What a model said may be several items that make one message.
        starts = [done, *(at for at in range(done + 1, len(turns)) if _is_to_model(turns[at]))]
        for start, end in pairwise(starts):
            made += self._read_once(key, turns[start:end])
        self._start = key, turns[: starts[-1]], made
        return self._read({**request, key: []}) + made + self._read_once(key, turns[starts[-1] :])

    def _read_once(self, key: str, items: list[Any]) -> list[_Item]:
        identity = tuple(map(id, items))  # The entry holds the items, so these stay theirs.
        known = self._known.get(identity) or self._known.put(
            identity, (self._read({key: items}), items), len(json.dumps(items))
        )
        return known[0]

    def _read(self, request: Any) -> list[_Item]:
        return list(map(self._treat, request_messages(request)))


def _is_to_model(item: Any) -> bool:
    return isinstance(item, dict) and (item.get("role") in ("user", "tool") or "output" in item)


def conversation(run: RecordedRun) -> Iterator[ConversationTurn]:
    """Yield the turns in order of time, holding one request in memory at once."""
    memory, calls = _Memory(), run.calls
    requests = sorted((call.start_time, 0, index) for index, call in enumerate(calls))
    replies = sorted(
        (max(call.end_time, call.start_time), 1, index)
        for index, call in enumerate(calls)
        if call.end_time is not None
    )
    logged = ((event["time"], 2, event) for event in run.events(MESSAGE_EVENT))
    moments: Iterator[tuple[float, int, Any]] = heapq.merge(
        requests, replies, logged, key=lambda moment: moment[:2]
    )
    for time, kind, subject in moments:
        if kind == 0:
            yield from memory.request(time, calls[subject])
        elif kind == 1:
            yield from memory.reply(time, calls[subject])
        else:
            yield from memory.logged(subject)


class _Memory:
    """A message that a request holds more often than any before it has been said again."""

    def __init__(self) -> None:
        self._messages = RequestReader(lambda message: (message, _digest(message)))
        self._told: Counter[bytes] = Counter()
        self._requests: set[bytes] = set()
        self._last: list[tuple[Message, bytes]] = []
        self._counts: Counter[bytes] = Counter()  # of the last request, as is the hash
        self._hash = hashlib.sha256()
        self._in_flight: dict[str, Counter[bytes]] = {}
        # A program may log by hand what is captured anyway, before the call or after it.
        self._only_captured: Counter[bytes] = Counter()
        self._only_logged: Counter[bytes] = Counter()

    def request(self, time: float, call: RecordedSpan) -> Iterator[ConversationTurn]:
        messages = self._messages.of(call)
        known = len(self._last)
        if messages[:known] != self._last:  # Mostly a request only adds to the one before.
            known, self._counts, self._hash = 0, Counter(), hashlib.sha256()
        self._last, added = messages, [digest for _, digest in messages[known:]]
        self._hash.update(b"".join(added))
        is_retry = (whole := self._hash.digest()) in self._requests
        self._requests.add(whole)
        counts = self._counts = self._in_flight[call.id] = self._counts.copy()
        counts.update(added)
        told, new = self._told, []
        untold = {digest: counts[digest] for digest in added if counts[digest] > told[digest]}
        for index in reversed(range(len(messages))):  # What is new is mostly at the end.
            message, digest = messages[index]
            # What is being asked is new even if a window has slid past an equal message.
            is_question = index == len(messages) - 1 and message.role == "user" and not is_retry
            if digest in untold or is_question:
                new.append((message, digest))
            if digest in untold:
                untold[digest] -= 1
                if untold[digest] == told[digest]:
                    told[digest] = counts[digest]
                    del untold[digest]
            if not untold:
                break
        for message, digest in reversed(new):
            if self._is_untold(digest):
                yield ConversationTurn(time, message, call.name, None, _identity(call))

    def reply(self, time: float, call: RecordedSpan) -> Iterator[ConversationTurn]:
        counts = self._in_flight.pop(call.id, Counter())
        meta = {
            **_identity(call),
            "latency_ms": call.duration_ms,
            "finish_reason": call.attributes.get("finishReason"),
            "input_tokens": call.input_tokens,
            "cost_usd": call.cost,
        }
        tokens = call.output_tokens
        for message in said_in(call):
            if call.problem and not (message.content or message.tool_calls):
                continue
            digest = _digest(message)
            self._told[digest] = max(self._told[digest], counts[digest] + 1)
            if self._is_untold(digest):
                yield ConversationTurn(time, message, call.name, tokens, meta)
            tokens, meta = None, {**meta, "input_tokens": None, "cost_usd": None}
        if call.problem:
            yield ConversationTurn(time, Message("error", call.problem), call.name, tokens, meta)

    def logged(self, event: Event) -> Iterator[ConversationTurn]:
        message = Message(str(event.get("role")), as_text(event.get("content")))
        digest, meta = _digest(message), event.get("meta")
        if self._only_captured[digest]:
            self._only_captured[digest] -= 1
            return
        self._only_logged[digest] += 1
        model = None if event.get("model") is None else as_text(event["model"])
        details = meta if isinstance(meta, dict) else {} if meta is None else {"value": meta}
        yield ConversationTurn(event["time"], message, model, event.get("tokens"), details)

    def _is_untold(self, digest: bytes) -> bool:
        if self._only_logged[digest]:
            self._only_logged[digest] -= 1
            return False
        self._only_captured[digest] += 1
        return True


def _identity(call: RecordedSpan) -> dict[str, Any]:
    node = call.enclosing("node")
    return {"request_id": call.attributes.get("requestId"), **({"node": node.name} if node else {})}


def _digest(message: Message) -> bytes:
    calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
    parts = [message.role, message.content.strip(), calls, message.tool_call_id]
    return hashlib.sha256(json.dumps(parts).encode()).digest()
