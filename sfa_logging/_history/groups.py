"""Telling a run's conversations apart, such as an agent's and those of subagents in its process.

A call continues the conversation whose reply it refers to by an id. A call that repeats earlier
replies continues the conversation that has had its first message near the start of a request: as
its task, or as a turn to which its window has now slid. That is the usual case, and the first few
turns of each request are enough to tell it.

If no conversation has had that message, or several have, the whole request is read, and the call
continues the conversation whose reply it repeats last. If the program rewrites the replies, it
continues the latest one that had the same first message.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, TypeVar

from sfa_logging._base.text import brief
from sfa_logging._history.conversation import RequestReader, message_digest
from sfa_logging._journal.call_usage import usage_by_call
from sfa_logging._journal.calls import said_in
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.usage import NO_USAGE, Usage
from sfa_logging._llm.json_values import mapping, word
from sfa_logging._llm.messages import conversation_key
from sfa_logging._llm.parts import Message, TextPart

_LONGEST_LABEL = 100
_REFERENCE_KEYS = ("previous_response_id", "previous_interaction_id")
_FIRST_TURNS = 8  # The task and the first reply are nearly always among these.
_FIRST_ITEMS = 64  # of any list in a request, so also of the parts of the task's message
_NO_OPENING = b""  # All calls whose content was not recorded make one group.
_EMBEDDINGS = b"embeddings"
_Read = TypeVar("_Read")


@dataclass(eq=False)
class ConversationGroup:
    """The calls of one conversation, in order."""

    number: int  # from 1, in the order in which they began
    label: str  # the start of the task
    calls: list[RecordedSpan] = field(default_factory=list)
    usage: Usage = NO_USAGE

    def as_json(self) -> dict[str, Any]:
        """Return the group as `show --json` and the viewer give it."""
        return {
            "conversation": self.number,
            "label": self.label,
            "calls": [call.call_number for call in self.calls],
            **self.usage.as_json(),
        }


class _RequestStart(NamedTuple):
    """What the start of a call's request says about its conversation."""

    label: str
    opening: bytes  # the digest of its first message after the instructions
    digests: tuple[bytes, ...] = ()  # of its first few messages
    stored_id: str | None = None  # of a conversation that the provider keeps
    referred_id: str | None = None  # that id, or the id of the reply that it follows
    repeats_a_reply: bool = False


class _CallReader:
    """Reads what connects a call to others, and remembers it once the call has ended.

    `start` gives a `_RequestStart`, `repeated_reply` the digest of the last reply that a request
    repeats, and `replies` the digests of a call's own replies.
    """

    def __init__(self) -> None:
        self._first_messages = RequestReader(_with_digest)
        self._all_messages = RequestReader(_with_digest)
        self.start = _once_ended(self._read_start)
        self.repeated_reply = _once_ended(self._read_repeated_reply)
        self.replies = _once_ended(_reply_digests)

    def _read_start(self, call: RecordedSpan) -> _RequestStart:
        if "embed" in str(call.attributes.get("api")):
            return _RequestStart("(embeddings)", _EMBEDDINGS)
        request = call.start_of_input(_FIRST_ITEMS)
        messages = self._first_messages.of_turns(request, _FIRST_TURNS)
        digests = tuple(digest for _, digest in messages)
        repeats_a_reply = _last_reply(messages) is not None
        if not repeats_a_reply and _count_turns(request) > _FIRST_TURNS:
            messages = self._all_messages.of_turns(call.shared_input)
            repeats_a_reply = _last_reply(messages) is not None
        first, opening = _opening_of(messages)
        stored = mapping(request).get("conversation")
        stored_id = word(stored) or word(mapping(stored).get("id"))
        referred_id = stored_id or _referred_reply(mapping(request))
        label = _label_of(first)
        return _RequestStart(label, opening, digests, stored_id, referred_id, repeats_a_reply)

    def _read_repeated_reply(self, call: RecordedSpan) -> bytes | None:
        return _last_reply(self._all_messages.of_turns(call.shared_input))


def _once_ended(read: Callable[[RecordedSpan], _Read]) -> Callable[[RecordedSpan], _Read]:
    """Return `read` with a cache, which is not used for a call that may still change."""
    cached_read = cache(read)

    def read_once_ended(call: RecordedSpan) -> _Read:
        if call.end_time is None:
            return read(call)
        return cached_read(call)

    return read_once_ended


class _Grouping:
    """Sorts one run's calls into `groups`, in the order in which they began."""

    def __init__(self, reader: _CallReader) -> None:
        self.groups: list[ConversationGroup] = []
        self._reader = reader
        self._by_early_message: dict[bytes, set[ConversationGroup]] = defaultdict(set)
        self._latest_by_opening: dict[bytes, ConversationGroup] = {}
        self._by_id: dict[str, ConversationGroup] = {}
        # Replies are read only when a call cannot be placed without them.
        self._with_unread_replies: list[tuple[RecordedSpan, ConversationGroup]] = []
        self._by_reply: dict[bytes | None, ConversationGroup] = {}
        self._by_opening_and_reply: dict[tuple[bytes, bytes | None], ConversationGroup] = {}

    def add(self, call: RecordedSpan, usage: Usage) -> None:
        start = self._reader.start(call)
        group = self._continued_by(call, start) or self._joined_by_opening(start)
        if group is None:
            group = ConversationGroup(len(self.groups) + 1, start.label)
            self.groups.append(group)
        group.calls.append(call)
        group.usage += usage
        for digest in start.digests:
            self._by_early_message[digest].add(group)
        self._latest_by_opening[start.opening] = group
        self._with_unread_replies.append((call, group))
        for stated_id in (start.stored_id, word(call.attributes.get("responseId"))):
            if stated_id:
                self._by_id[stated_id] = group

    def _continued_by(self, call: RecordedSpan, start: _RequestStart) -> ConversationGroup | None:
        """Return the group that a call continues, by an id or a repeated reply; None if none."""
        if start.referred_id:
            return self._by_id.get(start.referred_id)
        if not start.repeats_a_reply:
            return None
        candidates = self._by_early_message[start.opening]
        if len(candidates) == 1:
            (only_candidate,) = candidates
            return only_candidate
        self._read_replies()
        reply = self._reader.repeated_reply(call)
        # Two conversations may have had the same reply, such as "Done."
        return self._by_opening_and_reply.get((start.opening, reply)) or self._by_reply.get(reply)

    def _joined_by_opening(self, start: _RequestStart) -> ConversationGroup | None:
        """Return the latest group with the same first message, unless the call starts afresh."""
        group = self._latest_by_opening.get(start.opening)
        if group is None:
            return None
        has_rewritten_reply = start.repeats_a_reply and not start.referred_id
        is_retry = group.calls[-1].status == "error"
        if has_rewritten_reply or is_retry or start.opening in (_NO_OPENING, _EMBEDDINGS):
            return group
        return None

    def _read_replies(self) -> None:
        for call, group in self._with_unread_replies:
            opening = self._reader.start(call).opening
            for reply in self._reader.replies(call):
                self._by_reply[reply] = group
                self._by_opening_and_reply[opening, reply] = group
        self._with_unread_replies.clear()


class ConversationFinder:
    """Groups calls. It remembers what it has read, for a run that is asked about again."""

    def __init__(self) -> None:
        self._reader = _CallReader()

    def groups(self, run: RecordedRun) -> list[ConversationGroup]:
        """Return a run's conversations. Their usages add up to the run's."""
        grouping = _Grouping(self._reader)
        for call, usage in usage_by_call(run).items():
            grouping.add(call, usage)
        return grouping.groups


def conversation_groups(run: RecordedRun) -> list[ConversationGroup]:
    """Return a run's conversations, in the order in which they began."""
    return ConversationFinder().groups(run)


def numbers_by_call(groups: Iterable[ConversationGroup]) -> dict[RecordedSpan, int]:
    """Return the number of each call's conversation."""
    numbers: dict[RecordedSpan, int] = {}
    for group in groups:
        numbers.update(dict.fromkeys(group.calls, group.number))
    return numbers


def are_worth_showing(groups: list[ConversationGroup]) -> bool:
    """Tell whether the groups say more than the list of calls does."""
    return len(groups) > 1 and any(len(group.calls) > 1 for group in groups)


def _with_digest(message: Message) -> tuple[Message, bytes]:
    return message, message_digest(message)


def _reply_digests(call: RecordedSpan) -> list[bytes]:
    return [message_digest(message) for message in said_in(call)]


def _count_turns(request: Any) -> int:
    if isinstance(request, list):
        return len(request)
    key = conversation_key(request)
    if key is None:
        return 0
    return len(request[key])


def _opening_of(messages: list[tuple[Message, bytes]]) -> tuple[Message | None, bytes]:
    """Return the first message after the instructions, and its digest."""
    for message, digest in messages:
        if message.role not in ("system", "developer"):
            return message, digest
    return None, _NO_OPENING


def _label_of(first: Message | None) -> str:
    """Return the start of the task: the message's last text, after any reminders and files."""
    if first is None:
        return ""
    texts = [part.text for part in first.parts if isinstance(part, TextPart)]
    if not texts:
        return brief(first.content, _LONGEST_LABEL)
    return brief(texts[-1], _LONGEST_LABEL)


def _referred_reply(request: dict[str, Any]) -> str | None:
    for key in _REFERENCE_KEYS:
        if word(request.get(key)):
            return str(request[key])
    return None


def _last_reply(messages: list[tuple[Message, bytes]]) -> bytes | None:
    """Return the digest of the last reply that a request repeats.

    An assistant's message at the very end is the start of the next reply, not an earlier one.
    """
    for message, digest in reversed(messages[:-1]):
        if message.role == "assistant":
            return digest
    return None
