"""Requests and replies as plain messages, whatever their wire format.

The values are copies from a journal, and a manual span may have been given anything, so nothing
here raises. A reply gives the same messages as its repetition in the next request. For that
reason a model's reasoning, which callers often drop, is left out.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from sfa_logging._masking.values import as_text

# A data URL, or a long run that has digits, which tells it from a DNA sequence.
_BLOB = re.compile(
    r"(?:data:([\w.+/-]{1,80});base64,[A-Za-z0-9+/]*"
    r"|(?<![A-Za-z0-9+/])(?=[A-Za-z+/]{0,999}[0-9])[A-Za-z0-9+/]{1000,})={0,2}"
)
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_SPEAKERS = ("system", "developer", "user", "assistant", "tool", *_ROLES)
_REASONING = ("reasoning", "thinking", "redacted_thinking")
_MEDIA = ("image", "audio", "video", "file", "document")
_CALL_BLOCKS = ("tool_use", "tool_call")
_CALL_ITEMS = ("function_call", "custom_tool_call")


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's wish to call a tool. `arguments` is JSON text, unless the model got it wrong."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Message:
    """One turn. A tool's result has the role `tool` and the id of the call that it answers."""

    role: str
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None


def request_messages(request: Any) -> list[Message]:
    """Return what was said to a model, beginning with its instructions."""
    if not isinstance(request, dict):
        return _messages(request, "user")
    key = next((key for key in ("messages", "input", "contents", "prompt") if key in request), None)
    instructions = request.get("system") or request.get("instructions")
    opening = [Message("system", _text(instructions))] if instructions else []
    return opening + _messages(request[key], "user") if key else _messages(request, "user")


def answered_messages(reply: Any, status_code: object) -> list[Message]:
    """Return what the model said. The body of an HTTP error is not the model's word."""
    return [] if isinstance(status_code, int) and status_code >= 300 else reply_messages(reply)


def reply_messages(reply: Any) -> list[Message]:
    """Return what a model answered: one message for each choice."""
    match reply:
        case {"choices": list(choices)} | {"candidates": list(choices)}:
            return [message for choice in choices for message in reply_messages(choice)]
        case {"message": dict(message)} | {"content": {"parts": _} as message}:
            return _messages({"role": "assistant", **message}, "assistant")
        case {"output": list(items)} if all(map(_is_turn, items)):
            return _messages(items, "assistant")
        case {"text": str(text), "finish_reason": _}:
            return _messages(text, "assistant")
    return _messages(reply, "assistant")


def _messages(value: Any, role: str) -> list[Message]:
    if value is None:
        return []
    is_conversation = isinstance(value, list) and (not value or any(map(_is_turn, value)))
    messages: list[Message] = []
    for item in value if is_conversation else [value]:
        for message in _turn(item, role):
            # The Responses API lists a reply's tool calls after its text, as items of their own.
            if _type(item) in _CALL_ITEMS and messages and messages[-1].role == "assistant":
                calls = messages[-1].tool_calls + message.tool_calls
                messages[-1] = replace(messages[-1], tool_calls=calls)
            else:
                messages.append(message)
    return messages


def _type(item: Any) -> str:
    return str(item.get("type") or "") if isinstance(item, dict) else ""


def _is_turn(item: Any) -> bool:
    if isinstance(item, list):
        return len(item) == 2 and item[0] in _SPEAKERS
    kind = _type(item)
    is_item = kind in (*_SPEAKERS, "message", "reasoning") or kind.endswith(("_call", "_output"))
    return is_item or (isinstance(item, dict) and "role" in item)


def _turn(item: Any, role: str) -> Iterator[Message]:
    kind = _type(item)
    if not _is_turn(item):
        yield from _spoken(role, item, {})
    elif isinstance(item, list):
        yield from _spoken(item[0], item[1], {})
    elif kind in _CALL_ITEMS:
        yield Message("assistant", "", (_tool_call(item),))
    elif kind.endswith("_output"):
        yield Message("tool", _text(item.get("output")), (), _optional(item.get("call_id")))
    elif kind.endswith("_call"):  # a tool that the provider runs itself
        yield Message("assistant", f"[{kind}]")
    elif kind not in _REASONING:
        speaker = item.get("role") or (kind if kind in _SPEAKERS else role)
        content = item.get("content") or item.get("parts") or item.get("refusal")
        yield from _spoken(str(speaker), content, item)


def _spoken(role: str, content: Any, turn: dict[str, Any]) -> Iterator[Message]:
    """Yield a turn, after the tool results that Anthropic's format puts inside it."""
    blocks = content if isinstance(content, list) and any(map(_type, content)) else []
    results = [block for block in blocks if _type(block) == "tool_result"]
    for result in results:
        call_id = _optional(result.get("tool_use_id"))
        yield Message("tool", _text(result.get("content")), (), call_id)
    listed = turn.get("tool_calls") or [turn.get("function_call")]
    calls = [call for call in listed if isinstance(call, dict)] if isinstance(listed, list) else []
    calls = calls or [block for block in blocks if _type(block) in _CALL_BLOCKS]
    said = [block for block in blocks if _type(block) not in ("tool_result", *_CALL_BLOCKS)]
    text = _text(said if blocks else content)
    if text or calls or not results:
        answered = _optional(turn.get("tool_call_id"))
        yield Message(_ROLES.get(role, role), text, tuple(map(_tool_call, calls)), answered)


def _tool_call(call: dict[str, Any]) -> ToolCall:
    inner = call.get("function") or call.get("custom")
    details = inner if isinstance(inner, dict) else call
    names = ("arguments", "input", "args")
    given: Any = next((details[key] for key in names if key in details), {})
    try:
        is_object = isinstance(given, str) and given.lstrip().startswith("{")
        arguments = as_text(json.loads(given) if is_object else given)
    except (ValueError, RecursionError):
        arguments = as_text(given)
    call_id = call.get("call_id") or call.get("id") or ""
    return ToolCall(str(call_id), str(details.get("name") or ""), _without_blobs(arguments))


def _text(content: Any) -> str:
    if content is None:
        return ""
    if isinstance(content, list) and all(map(_is_part, content)):
        return "\n".join(filter(None, map(_part, content)))
    return _part(content) if _is_part(content) else _without_blobs(as_text(content))


def _is_part(part: Any) -> bool:
    is_bare_text = isinstance(part, dict) and list(part) == ["text"]
    return isinstance(part, str) or is_bare_text or bool(_type(part))


def _part(part: Any) -> str:
    if isinstance(part, str):
        return _without_blobs(part)
    kind = _type(part)
    if kind in _REASONING:
        return ""
    if isinstance(text := part.get("text", part.get("refusal")), str):
        return _without_blobs(text)
    if medium := next((medium for medium in _MEDIA if medium in kind.split("_")), None):
        return f"[{medium}: {_describe(part)}]"
    return _without_blobs(as_text(part))


def _describe(part: dict[str, Any]) -> str:
    """Say where a medium is, or how large."""
    details = dict(part)
    for inner in part.values():
        details.update(inner if isinstance(inner, dict) else ())
    keys = ("data", "file_data", "url", "image_url", "file_url", "file_id", "filename")
    source = next((details[key] for key in keys if isinstance(details.get(key), str)), "")
    if blob := _BLOB.fullmatch(source):
        return _size_of(source, blob[1] or details.get("media_type"))
    return _size_of(source, details.get("media_type")) if "data" in details else source[:500]


def _without_blobs(text: str) -> str:
    return _BLOB.sub(lambda blob: f"[base64: {_size_of(blob[0], blob[1])}]", text)


def _size_of(blob: str, media_type: object) -> str:
    size = f"{len(blob.rpartition(',')[2].rstrip('=')) * 3 // 4:,} bytes"
    return f"{media_type}, {size}" if media_type else size


def _optional(value: object) -> str | None:
    return None if value is None else str(value)
