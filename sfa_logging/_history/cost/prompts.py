"""Each request as a provider's prompt cache sees it: the tools, and then the messages in order."""

from __future__ import annotations

from operator import attrgetter
from typing import Any, NamedTuple

from sfa_logging._base.text import to_json
from sfa_logging._history.conversation import RequestReader
from sfa_logging._journal.calls import said_in
from sfa_logging._journal.model import RecordedSpan
from sfa_logging._llm.json_values import mapping
from sfa_logging._llm.messages import conversation_key, parameters_of
from sfa_logging._llm.parts import MediaPart, Message, Part, ThinkingPart, ToolCall, ToolResult
from sfa_logging._llm.volatile.sections import BILLING_LINE

TOOLS_ROLE = "tools"
SYSTEM_ROLES = ("system", "developer")
# In characters, of which a token has about four.
_SIZE_OF_A_MEDIUM = 4000
_SIZE_AROUND_A_MESSAGE = 16
_DEFINITION_KEYS = ("tools", "functions", "toolConfig")
# With one of these, the provider puts the earlier turns before those of the request.
_CONTINUATION_KEYS = ("previous_response_id", "previous_interaction_id", "conversation")
_CACHE_MARKS = ('"cache_control":', '"cachePoint":')
_LAST_TURNS_WITH_A_MARK = 4


class PromptItem(NamedTuple):
    """A message, or with the role `TOOLS_ROLE` the tools' definitions."""

    text: str
    role: str
    size: int  # in characters; its tokens are estimated from its share of the prompt
    asks: tuple[tuple[str, str], ...] = ()  # the id and name of each tool that it asks for
    answers_id: str | None = None  # of a tool's result
    answers_name: str | None = None  # likewise, where a format has no ids


def size_of(items: list[PromptItem]) -> int:
    return sum(map(attrgetter("size"), items))


class PromptReader:
    """Reads the prompts of many calls. A message that they repeat is read once."""

    def __init__(self) -> None:
        self._messages = RequestReader(_item_of)
        self._definitions: list[Any] = []
        self._definition_items: list[PromptItem] = []

    def prompt_of(
        self, call: RecordedSpan, previous_call: RecordedSpan | None, previous: list[PromptItem]
    ) -> list[PromptItem]:
        """Return a call's whole prompt: the tools' definitions, and then the messages.

        `previous` is the prompt of the call before it in its conversation.
        """
        sent = call.shared_input
        messages = self._messages.of_request(sent)
        request = mapping(sent)
        if previous_call and any(request.get(key) for key in _CONTINUATION_KEYS):
            messages = _continued(previous, previous_call, messages)
        return self._items_of_definitions(request) + messages

    def _items_of_definitions(self, request: dict[str, Any]) -> list[PromptItem]:
        parameters = parameters_of(request)
        definitions = [parameters[key] for key in _DEFINITION_KEYS if parameters.get(key)]
        if definitions != self._definitions:
            self._definitions = definitions
            self._definition_items = []
            if definitions:
                text = "\n".join(map(to_json, _without_cache_marks(definitions)))
                self._definition_items = [PromptItem(text, TOOLS_ROLE, len(text))]
        return self._definition_items


def _continued(
    previous: list[PromptItem], previous_call: RecordedSpan, sent: list[PromptItem]
) -> list[PromptItem]:
    """Return the messages of a request that names the earlier turns, and has only the new ones."""
    instructions = [item for item in sent if item.role in SYSTEM_ROLES]
    earlier = [item for item in previous if item.role != TOOLS_ROLE]
    if instructions:
        earlier = instructions + [item for item in earlier if item.role not in SYSTEM_ROLES]
    reply = [_item_of(message) for message in said_in(previous_call)]
    return earlier + reply + [item for item in sent if item.role not in SYSTEM_ROLES]


def has_cache_mark(call: RecordedSpan) -> bool:
    """Tell whether a request asks for caching, as those to Claude have to."""
    request = mapping(call.shared_input)
    key = conversation_key(request)
    if key:  # Marks stand at the start or near the end.
        turns = request[key]
        request = {**request, key: turns[:1] + turns[-_LAST_TURNS_WITH_A_MARK:]}
    text = to_json(request)
    return any(mark in text for mark in _CACHE_MARKS)


def _without_cache_marks(value: Any) -> Any:
    """Return a copy of some JSON without `cache_control` and `cachePoint`.

    A mark that moves changes nothing that is cached.
    """
    if isinstance(value, list):
        return [_without_cache_marks(item) for item in value]
    if isinstance(value, dict):
        names = [name for name in value if name not in ("cache_control", "cachePoint")]
        return {name: _without_cache_marks(value[name]) for name in names}
    return value


def _item_of(message: Message) -> PromptItem:
    texts = []
    size = _SIZE_AROUND_A_MESSAGE
    answers_name = None
    for part in message.parts:
        if isinstance(part, ToolResult):
            answers_name = part.name
        for inner in _flattened(part):
            text = _text_of(inner)
            if message.role in SYSTEM_ROLES:  # The provider takes such a line out before it caches.
                text = BILLING_LINE.sub("", text)
            if text:
                texts.append(text)
            if isinstance(inner, MediaPart):
                size += _SIZE_OF_A_MEDIUM
            else:
                size += len(text)
    asks = tuple((asked.id, asked.name) for asked in message.tool_calls)
    return PromptItem(
        "\n".join(texts), message.role, size, asks, message.tool_call_id, answers_name
    )


def _flattened(part: Part) -> tuple[Part, ...]:
    """Return what a part puts into the prompt. Providers drop the reasoning of earlier turns."""
    if isinstance(part, ToolResult):
        return part.parts
    if isinstance(part, ThinkingPart):
        return ()
    return (part,)


def _text_of(part: Part) -> str:
    if isinstance(part, ToolCall):
        return f"{part.name} {part.arguments}"
    return part.text
