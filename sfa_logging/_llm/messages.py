"""Requests and replies as messages, whatever their wire format.

The values are copies from a journal, and a manual span may have been given anything, so they are
read by their shape, and nothing here raises.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.parts import (
    Message,
    Part,
    Thinking,
    ToolCall,
    ToolResult,
    parts_of,
    plain_part,
    type_of,
)

__all__ = ["Message", "ToolCall", "answered_messages", "reply_messages", "request_messages"]

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_SPEAKERS = ("system", "developer", "user", "assistant", "tool", *_ROLES)


def request_messages(request: Any) -> list[Message]:
    """Return what was said to a model, beginning with its instructions."""
    fields = request if isinstance(request, dict) else {}
    key = next((wire.turns_key for wire in WIRES.values() if wire.turns_key in fields), None)
    key = key or next((key for key in ("contents", "prompt") if key in fields), None)
    if key is None:
        return _messages(request, "user")
    given = next(filter(None, (wire.instructions(fields) for wire in WIRES.values())), None)
    opening = [Message("system", *parts_of(given))] if given else []
    return opening + _messages(fields[key], "user")


def answered_messages(reply: Any, status_code: object) -> list[Message]:
    """Return what the model said. The body of an HTTP error is not the model's word."""
    return [] if isinstance(status_code, int) and status_code >= 300 else reply_messages(reply)


def reply_messages(reply: Any) -> list[Message]:
    """Return what a model answered: one message for each choice."""
    for wire in WIRES.values() if isinstance(reply, dict) else ():
        if (choices := wire.choices(reply)) is not None:
            return [message for choice in choices for message in reply_messages(choice)]
    match reply:
        case {"candidates": list(choices)}:
            return [message for choice in choices for message in reply_messages(choice)]
        case {"message": dict(turn)} | {"content": {"parts": _} as turn}:
            return _messages({"role": "assistant", **turn}, "assistant")
    return _messages(reply, "assistant")


def _messages(value: Any, role: str) -> list[Message]:
    if value is None:
        return []
    is_conversation = isinstance(value, list) and (not value or any(map(_is_turn, value)))
    messages: list[Message] = []
    thoughts: list[Part] = []
    for item in value if is_conversation else [value]:
        # A format may list the reasoning before a turn, and tool calls after it, as items.
        part = _item(item)
        if isinstance(part, Thinking):
            thoughts.append(part)
            continue
        turns = [*_turn(item, role)] if part is None else [*_spoken("assistant", [part])]
        if isinstance(part, ToolCall) and messages and messages[-1].role == "assistant":
            turns = [Message("assistant", *messages.pop().parts, *thoughts, part)]
        elif thoughts and turns[0].role == "assistant":
            turns[0] = Message("assistant", *thoughts, *turns[0].parts)
        messages += turns
        thoughts = []
    return messages


def _item(item: Any) -> Part | None:
    if not isinstance(item, dict) or "role" in item:
        return None
    return next(filter(None, (wire.read_item(item) for wire in WIRES.values())), None)


def _is_turn(item: Any) -> bool:
    if isinstance(item, list):
        return len(item) == 2 and item[0] in _SPEAKERS
    has_role = isinstance(item, dict) and "role" in item
    return has_role or type_of(item) in (*_SPEAKERS, "message") or _item(item) is not None


def _turn(item: Any, role: str) -> Iterator[Message]:
    if not _is_turn(item):
        return _spoken(role, _content(item))
    if isinstance(item, list):
        return _spoken(item[0], _content(item[1]))
    speaker = item.get("role") or (type_of(item) if type_of(item) in _SPEAKERS else role)
    parts = _content(item.get("content") or item.get("parts") or item.get("refusal"))
    for wire in WIRES.values():
        parts = wire.read_turn(item, parts)
    return _spoken(str(speaker), parts)


def _content(content: Any) -> list[Part]:
    if isinstance(content, list) and any(map(type_of, content)):
        return [_block(block) for block in content]
    return list(parts_of(content))


def _block(block: Any) -> Part:
    known = (wire.read_block(block) for wire in WIRES.values() if isinstance(block, dict))
    return next(filter(None, known), None) or plain_part(block)


def _spoken(role: str, parts: list[Part]) -> Iterator[Message]:
    """Yield a turn, after the tool results that some formats put inside it."""
    results = [Message("tool", part) for part in parts if isinstance(part, ToolResult)]
    yield from results
    rest = (part for part in parts if not isinstance(part, ToolResult))
    said = Message(_ROLES.get(role, role), *rest)
    if not results or said.content or said.tool_calls:
        yield said
