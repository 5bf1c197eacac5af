"""Requests and replies as messages, whatever their wire format.

The values are copies from a journal, and a manual span may have been given anything, so they are
read by their shape, and nothing here raises.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

from sfa_logging._base.text import as_text
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.formats.wire import WireFormat
from sfa_logging._llm.json_values import Json, error_in, mapping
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

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "function": "tool",
    "user_input": "user",
    "model_output": "assistant",
    "system_input": "system",
}
_SPEAKERS = ("system", "developer", "user", "assistant", "tool", *_ROLES)
_ERROR_KEYS = {"error", "type", "message", "code", "param", "request_id", "user_id"}


@cache
def _readers(method_name: str) -> tuple[Callable[..., Any], ...]:
    """Return the formats' own versions of a method, each once, as there may be many values."""
    default = getattr(WireFormat, method_name)
    methods = [getattr(wire, method_name) for wire in WIRES.values()]
    distinct = {method.__func__: method for method in methods if method.__func__ is not default}
    return tuple(distinct.values())


def _first_reading(readers: Iterable[Callable[[Json], Any]], value: Any) -> Any:
    """Return what the first reader that understands a JSON object makes of it, or None."""
    if not isinstance(value, dict):
        return None
    for read in readers:
        reading = read(value)
        if reading is not None:
            return reading
    return None


def _conversation(request: Any) -> Any:
    return _first_reading((wire.turns for wire in WIRES.values()), request)


def _instructions(request: Any) -> Any:
    return _first_reading(_readers("instructions"), request)


def conversation_key(request: Any) -> str | None:
    """Return the key under which a request lists its turns, if it does."""
    turns = _conversation(request)
    if isinstance(turns, list):
        for key, value in mapping(request).items():
            if value is turns:
                return key
    return None


def request_messages(request: Any) -> list[Message]:
    """Return what was said to a model, beginning with its instructions."""
    turns = _conversation(request)
    if turns is None:
        return _messages(request, "user")
    messages = _messages(turns, "user")
    instructions = _instructions(request)
    if instructions:
        messages.insert(0, Message("system", *_content_parts(instructions)))
    return messages


def parameters_of(request: Any) -> Json:
    """Return what a request has besides its messages, such as its tools and temperature."""
    turns = _conversation(request)
    if turns is None:
        return {}
    # The messages are told by identity, since each format has them under another key.
    ids_of_messages = {id(value) for value in (turns, _instructions(request)) if value}
    wrapped = mapping(request.get("request"))  # as Gemini Code Assist has it
    parameters = {}
    for key, value in (request | wrapped).items():
        # Gemini has its instructions one level down.
        candidates = [value, *mapping(value).values()]
        if ids_of_messages.isdisjoint(map(id, candidates)):
            parameters[key] = value
    return parameters


def has_instructions(request: Any) -> bool:
    """Tell whether the first message was given apart from the conversation."""
    return _conversation(request) is not None and bool(_instructions(request))


def latest_messages(request: Any) -> Iterator[Message]:
    """Yield a request's messages from the last backwards, reading no more than is asked for."""
    turns = _conversation(request)
    if not isinstance(turns, list):
        return
    for turn in reversed(turns):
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
    choices = _first_reading(_readers("choices"), reply)
    turn = mapping(reply).get("message")
    said: list[Message] = []
    if choices is not None:
        for choice in choices:
            said += reply_messages(choice)
    elif isinstance(turn, dict):
        said = _messages({"role": "assistant", **turn}, "assistant")
    elif not (error and reply.keys() <= _ERROR_KEYS):
        said = _messages(reply, "assistant")
    if error and not said:
        return [Message("error", ErrorPart(error))]
    return said


def _messages(value: Any, default_role: str) -> list[Message]:
    """Read a list of turns, a single turn, or the content of one."""
    if value is None:
        return []
    items = [value]
    if isinstance(value, list) and (not value or any(map(_is_turn, value))):
        items = value
    messages: list[Message] = []
    thoughts: list[Part] = []
    # A format may list the reasoning before a turn, and tool calls after it, as items.
    for item in items:
        part = _roleless_part(item)
        if isinstance(part, ThinkingPart):
            thoughts.append(part)
            continue
        if part is None:
            turns = _read_turn(item, default_role)
        else:
            turns = _split_off_results("assistant", [part])
        if isinstance(part, ToolCall) and messages and messages[-1].role == "assistant":
            turns = [Message("assistant", *messages.pop().parts, *thoughts, part)]
        elif thoughts and turns[0].role == "assistant":
            turns[0] = Message("assistant", *thoughts, *turns[0].parts)
        messages += turns
        thoughts = []
    if thoughts and default_role == "assistant" and not messages:
        return [Message("assistant", *thoughts)]
    return messages


def _roleless_part(item: Any) -> Part | None:
    """Read a part that stands among the turns, as a call does in the Responses API."""
    if "role" in mapping(item):
        return None
    part: Part | None = _first_reading(_readers("read_item"), item)
    return part


def _is_turn(item: Any) -> bool:
    if isinstance(item, list):  # LangChain's ("user", "Hello")
        return len(item) == 2 and item[0] in _SPEAKERS
    fields = mapping(item)
    if "role" in fields or isinstance(fields.get("parts"), list):
        return True
    return type_of(item) in (*_SPEAKERS, "message") or _roleless_part(item) is not None


def _read_turn(item: Any, default_role: str) -> list[Message]:
    """Return the messages of one turn. Any other value is read as what `default_role` said."""
    if not _is_turn(item):
        return _split_off_results(default_role, _content_parts(item))
    if isinstance(item, list):
        role, content = item
        return _split_off_results(role, _content_parts(content))
    if type_of(item) in _SPEAKERS:
        default_role = type_of(item)
    parts = _content_parts(item.get("content") or item.get("parts") or item.get("refusal"))
    for read_turn in _readers("read_turn"):
        parts = read_turn(item, parts)
    return _split_off_results(str(item.get("role") or default_role), parts)


def _content_parts(content: Any) -> list[Part]:
    """Read a turn's content: block by block if it is a list of blocks, and else as a whole."""
    if isinstance(content, list):
        known = [_first_reading(_readers("read_block"), block) for block in content]
        if any(known) or any(map(type_of, content)):
            return [part or plain_part(block) for part, block in zip(known, content, strict=True)]
    return list(parts_of(content))


def _split_off_results(role: str, parts: list[Part]) -> list[Message]:
    """Return a turn, after a message for each tool result that some formats put inside it."""
    results = [Message("tool", part) for part in parts if isinstance(part, ToolResult)]
    other_parts = [part for part in parts if not isinstance(part, ToolResult)]
    turn = Message(_ROLES.get(role, role), *other_parts)
    if results and not turn.content and not turn.tool_calls:
        return results
    return [*results, turn]
