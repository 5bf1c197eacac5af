"""Telling a run's conversations apart, such as an agent's and those of subagents in its process.

A call continues the conversation whose reply it repeats or refers to. If the program rewrites the
replies, it continues the latest one that began with the same message.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sfa_logging._base.text import brief
from sfa_logging._history.conversation import RequestReader, message_digest
from sfa_logging._journal.call_usage import usage_by_call
from sfa_logging._journal.calls import said_in
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.usage import NO_USAGE, Usage
from sfa_logging._llm.formats.wire import mapping, word
from sfa_logging._llm.parts import Message, TextPart

_LONGEST_LABEL = 100
_REFERENCE_KEYS = ("previous_response_id", "previous_interaction_id")
_Key = str | bytes  # an id that the provider gave, or a message's digest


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


class _CallLinks(NamedTuple):
    """What connects a call to others."""

    label: str
    opening: _Key  # its first message after the instructions
    follows: _Key | None  # the last reply that it repeats or refers to
    replies: list[_Key]  # by which a later call may follow it
    may_join_by_opening: bool


class ConversationFinder:
    """Groups calls. It remembers those that have ended, for a run that is asked about again."""

    def __init__(self) -> None:
        self._reader = RequestReader(lambda message: (message, message_digest(message)))
        self._links: dict[RecordedSpan, _CallLinks] = {}

    def groups(self, run: RecordedRun) -> list[ConversationGroup]:
        """Return a run's conversations. Their usages add up to the run's."""
        groups: list[ConversationGroup] = []
        by_opening: dict[_Key, ConversationGroup] = {}
        by_reply: dict[_Key | None, ConversationGroup] = {}
        by_opening_and_reply: dict[tuple[_Key, _Key | None], ConversationGroup] = {}
        for call, usage in usage_by_call(run).items():
            links = self._links_of(call)
            # Two conversations may have had the same reply, such as "Done."
            group = by_opening_and_reply.get((links.opening, links.follows))
            group = group or by_reply.get(links.follows)
            namesake = by_opening.get(links.opening)
            if not group and namesake:
                is_retry = namesake.calls[-1].status == "error"
                if links.may_join_by_opening or is_retry:
                    group = namesake
            if not group:
                group = ConversationGroup(len(groups) + 1, links.label)
                groups.append(group)
            group.calls.append(call)
            group.usage += usage
            by_opening[links.opening] = group
            for reply in links.replies:
                by_reply[reply] = group
                by_opening_and_reply[links.opening, reply] = group
        return groups

    def _links_of(self, call: RecordedSpan) -> _CallLinks:
        links = self._links.get(call) or self._read_links(call)
        if call.end_time is not None:
            self._links[call] = links
        return links

    def _read_links(self, call: RecordedSpan) -> _CallLinks:
        if "embed" in str(call.attributes.get("api")):
            return _CallLinks("(embeddings)", "embeddings", None, [], may_join_by_opening=True)
        messages = self._reader.of(call)
        first = _first_after_instructions(messages)
        label = ""
        opening: _Key = ""  # All calls whose content was not recorded make one group.
        if first:
            label = _label_of(first[0])
            opening = first[1]

        request = mapping(call.shared_input)
        stored = request.get("conversation")  # a conversation that the provider keeps
        stored_id = word(stored) or word(mapping(stored).get("id"))
        follows = stored_id or _referred_reply(request) or _last_reply(messages)
        replies: list[_Key] = [message_digest(message) for message in said_in(call)]
        for stated_id in (stored_id, word(call.attributes.get("responseId"))):
            if stated_id:
                replies.append(stated_id)
        may_join_by_opening = first is None or isinstance(follows, bytes)
        return _CallLinks(label, opening, follows, replies, may_join_by_opening)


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


def _first_after_instructions(
    messages: list[tuple[Message, bytes]],
) -> tuple[Message, bytes] | None:
    for message, digest in messages:
        if message.role not in ("system", "developer"):
            return message, digest
    return None


def _label_of(first: Message) -> str:
    """Agents put reminders and files before the task, so take the message's last text."""
    texts = [part.text for part in first.parts if isinstance(part, TextPart)]
    if not texts:
        return brief(first.content, _LONGEST_LABEL)
    return brief(texts[-1], _LONGEST_LABEL)


def _referred_reply(request: dict[str, Any]) -> _Key | None:
    for key in _REFERENCE_KEYS:
        if word(request.get(key)):
            return str(request[key])
    return None


def _last_reply(messages: list[tuple[Message, bytes]]) -> _Key | None:
    """Return the digest of the last reply that a request repeats.

    An assistant's message at the very end is the start of the next reply, not an earlier one.
    """
    for message, digest in reversed(messages[:-1]):
        if message.role == "assistant":
            return digest
    return None
