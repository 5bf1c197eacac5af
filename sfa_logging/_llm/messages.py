"""Requests and replies as messages, whatever their wire format.

The values are copies from a journal, and a manual span may have been given anything, so they are
read by their shape, and nothing here raises.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sfa_logging._base.text import as_text
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.formats.wire import Json, WireFormat, error_in, mapping
from sfa_logging._llm.parts import (
    ErrorPart,
    Message,
    Part,
    ThinkingPart,
    ToolCall,
    ToolResult,
    parts_of,
    plain_part,
    type_of,
)

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_SPEAKERS = ("system", "developer", "user", "assistant", "tool", *_ROLES)
_ERROR_KEYS = {"error", "type", "message", "code", "param", "request_id", "user_id"}


def _hooks(name: str) -> tuple[Callable[..., Any], ...]:
    """Return the formats' own versions of a method, each once, as there may be many values."""
    methods = [getattr(wire, name) for wire in WIRES.values()]
    owned = {one.__func__: one for one in methods if one.__func__ is not getattr(WireFormat, name)}
    return tuple(owned.values())


_INSTRUCTIONS, _CHOICES = _hooks("instructions"), _hooks("choices")
_ITEMS, _BLOCKS, _TURNS = _hooks("read_item"), _hooks("read_block"), _hooks("read_turn")


def _first(hooks: Iterable[Callable[[Json], Any]], value: Any) -> Any:
    for hook in hooks if isinstance(value, dict) else ():
        if (found := hook(value)) is not None:
            return found
    return None


def _conversation(request: Any) -> Any:
    return _first((wire.turns for wire in WIRES.values()), request)


def conversation_key(request: Any) -> str | None:
    """Return the key under which a request lists its turns, if it does."""
    turns = _conversation(request)
    keys = (key for key, value in mapping(request).items() if value is turns)
    return next(keys, None) if isinstance(turns, list) else None


def request_messages(request: Any) -> list[Message]:
    """Return what was said to a model, beginning with its instructions."""
    if (turns := _conversation(request)) is None:
        return _messages(request, "user")
    given = _first(_INSTRUCTIONS, request)
    return ([Message("system", *_content(given))] if given else []) + _messages(turns, "user")


def parameters_of(request: Any) -> Json:
    """Return what a request has besides its messages, such as its tools and temperature."""
    if (turns := _conversation(request)) is None:
        return {}
    told = [turns, _first(_INSTRUCTIONS, request)]
    return {
        key: value
        for key, value in request.items()
        if not any(
            part is said for part in (value, *mapping(value).values()) for said in told if said
        )
    }


def has_instructions(request: Any) -> bool:
    """Tell whether the first message was given apart from the conversation."""
    return _conversation(request) is not None and bool(_first(_INSTRUCTIONS, request))


def latest_messages(request: Any) -> Iterator[Message]:
    """Yield a request's messages from the last backwards, reading no more than is asked for."""
    turns = _conversation(request)
    for turn in reversed(turns) if isinstance(turns, list) else ():
        yield from reversed(_messages([turn], "user"))


def answered_messages(reply: Any, status_code: object) -> list[Message]:
    """Return what the model said, without any error."""
    return [message for message in reply_messages(reply, status_code) if message.role != "error"]


def reply_messages(reply: Any, status_code: object = None) -> list[Message]:
    """Return one message for each choice, or one with the role `error` for a server's error."""
    error = error_in(reply)
    if isinstance(status_code, int) and status_code >= 300:
        cause = error or mapping(reply).get("message") or reply or f"HTTP {status_code}"
        return [Message("error", ErrorPart(as_text(cause)))]
    if (choices := _first(_CHOICES, reply)) is not None:
        said = [message for choice in choices for message in reply_messages(choice)]
    elif isinstance(turn := mapping(reply).get("message"), dict):
        said = _messages({"role": "assistant", **turn}, "assistant")
    else:
        is_only_error = error and reply.keys() <= _ERROR_KEYS
        said = [] if is_only_error else _messages(reply, "assistant")
    return [Message("error", ErrorPart(error))] if error and not said else said


def _messages(value: Any, role: str) -> list[Message]:
    if value is None:
        return []
    is_conversation = isinstance(value, list) and (not value or any(map(_is_turn, value)))
    messages: list[Message] = []
    thoughts: list[Part] = []
    for item in value if is_conversation else [value]:
        # A format may list the reasoning before a turn, and tool calls after it, as items.
        part = _item(item)
        if isinstance(part, ThinkingPart):
            thoughts.append(part)
            continue
        turns = [*_turn(item, role)] if part is None else [*_spoken("assistant", [part])]
        if isinstance(part, ToolCall) and messages and messages[-1].role == "assistant":
            turns = [Message("assistant", *messages.pop().parts, *thoughts, part)]
        elif thoughts and turns[0].role == "assistant":
            turns[0] = Message("assistant", *thoughts, *turns[0].parts)
        messages += turns
        thoughts = []
    is_only_thought = thoughts and role == "assistant" and not messages
    return [Message(role, *thoughts)] if is_only_thought else messages


def _item(item: Any) -> Part | None:
    part: Part | None = None if "role" in mapping(item) else _first(_ITEMS, item)
    return part


def _is_turn(item: Any) -> bool:
    if isinstance(item, list):
        return len(item) == 2 and item[0] in _SPEAKERS
    has_role = "role" in mapping(item) or isinstance(mapping(item).get("parts"), list)
    return has_role or type_of(item) in (*_SPEAKERS, "message") or _item(item) is not None


def _turn(item: Any, role: str) -> Iterator[Message]:
    if not _is_turn(item):
        return _spoken(role, _content(item))
    if isinstance(item, list):
        return _spoken(item[0], _content(item[1]))
    speaker = item.get("role") or (type_of(item) if type_of(item) in _SPEAKERS else role)
    parts = _content(item.get("content") or item.get("parts") or item.get("refusal"))
    for read in _TURNS:
        parts = read(item, parts)
    return _spoken(str(speaker), parts)


def _content(content: Any) -> list[Part]:
    if isinstance(content, list):
        known = [_first(_BLOCKS, block) for block in content]
        if any(known) or any(map(type_of, content)):
            return [part or plain_part(block) for part, block in zip(known, content, strict=True)]
    return list(parts_of(content))


def _spoken(role: str, parts: list[Part]) -> Iterator[Message]:
    """Yield a turn, after the tool results that some formats put inside it."""
    results = [Message("tool", part) for part in parts if isinstance(part, ToolResult)]
    yield from results
    rest = (part for part in parts if not isinstance(part, ToolResult))
    said = Message(_ROLES.get(role, role), *rest)
    if not results or said.content or said.tool_calls:
        yield said
