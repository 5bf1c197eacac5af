"""What `--include-content` adds: prompts, outputs, arguments, errors' texts and meta."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sfa_logging._base.text import as_text, to_json, truncate
from sfa_logging._journal.calls import said_in
from sfa_logging._journal.model import Failure, RecordedSpan
from sfa_logging._llm.messages import (
    has_instructions,
    request_messages,
)
from sfa_logging._llm.parts import Message, ThinkingPart
from sfa_logging._llm.tool_definitions import tool_definitions
from sfa_logging._log.entry import encodable
from sfa_logging._masking.text import mask
from sfa_logging._masking.values import clean
from sfa_logging._views.otel.attributes import Attributes
from sfa_logging._views.otel.runs import PlacedRun

LONGEST_TEXT = 100_000
LONGEST_CONVERSATION = 500_000
_REASONS = {"tool_calls": "tool_call"}
_SHORTEST_CUT = 16  # characters of a text; so much leaves roles and types whole
_NEVER_CUT = ("role", "type", "id", "name", "finish_reason")


@dataclass(frozen=True, slots=True)
class JsonValue:
    """An attribute that backends parse as JSON, so a limit must not cut it just anywhere."""

    value: Any
    may_drop_items: bool = False  # It is a list whose last items matter most.

    def as_attributes(self, name: str, limit: int | None) -> Attributes:
        """Return it as valid JSON within the limit, and how many items that leaves out."""
        if limit is None:
            limit = LONGEST_CONVERSATION
        if not self.may_drop_items:
            # Of a value with too many items, the start is sent as one JSON string.
            whole = _json_within(self.value, limit) or _json_within(as_text(self.value), limit)
            return _unless_none(name, whole)
        kept: list[str] = []
        room = limit - len("[]")
        for item in reversed(self.value):
            text: str | None = encodable(as_text(item))
            if not kept:
                text = _json_within(item, room)
            if text is None or len(text) > room:
                break
            kept.append(text)
            room -= len(text) + len(",")
        attributes = {}
        if kept:
            attributes[name] = f"[{','.join(reversed(kept))}]"
        left_out_name = f"sfa.{name.removeprefix('gen_ai.')}_left_out"
        return attributes | _unless_none(left_out_name, len(self.value) - len(kept) or None)


def _unless_none(name: str, value: object) -> Attributes:
    if value is None:
        return {}
    return {name: value}


def _json_within(value: Any, limit: int) -> str | None:
    """Return a value as JSON, with its texts cut until that fits. None if it never does."""
    text = encodable(as_text(value))
    longest = limit
    while len(text) > limit:
        if longest < _SHORTEST_CUT:
            return None
        text = encodable(as_text(_with_texts_cut(value, longest)))
        longest = longest * 3 // 4
    return text


def _with_texts_cut(value: Any, longest: int) -> Any:
    if isinstance(value, str):
        return truncate(value, longest)
    if isinstance(value, list):
        return [_with_texts_cut(item, longest) for item in value]
    if not isinstance(value, dict):
        return value
    cut = dict(value)
    for key in value.keys() - _NEVER_CUT:
        cut[key] = _with_texts_cut(value[key], longest)
    return cut


def of_run(run: PlacedRun) -> Attributes:
    """Return a run's input, output and meta."""
    entry = run.entry
    if run.recorded:
        task = run.recorded.input
        answer = run.recorded.output
    else:  # Agents in other languages do not mask their lines.
        task = mask(entry.input_summary)
        answer = mask(entry.output_summary)
    attributes: Attributes = {"sfa.meta": _text_or_json(clean(entry.meta) or None)}
    if task:
        attributes |= _conversation("input", [Message("user", as_text(task))])
    if answer not in (None, ""):
        reason = "error" if entry.failed else "stop"
        said = [Message("assistant", as_text(answer))]
        attributes |= _conversation("output", said, finish_reason=reason)
    return attributes


def of_span(span: RecordedSpan, is_call: bool) -> Attributes:
    """Return a span's input and output, under the names that its kind has in the conventions."""
    if is_call:
        return _of_call(span)
    if span.kind == "tool":
        return {
            "gen_ai.tool.call.arguments": _text_or_json(span.input),
            "gen_ai.tool.call.result": _text_or_json(span.output),
        }
    return {"sfa.input": _text_or_json(span.input), "sfa.output": _text_or_json(span.output)}


def _of_call(call: RecordedSpan) -> Attributes:
    request = call.input
    asked = request_messages(request)
    attributes: Attributes = {}
    if has_instructions(request):
        attributes["gen_ai.system_instructions"] = JsonValue(_parts(asked.pop(0)))
    definitions = tool_definitions(request)
    if definitions:
        attributes["gen_ai.tool.definitions"] = JsonValue(definitions, may_drop_items=True)
    attributes |= _conversation("input", asked)
    attributes |= _conversation("output", said_in(call), finish_reason=_finish_reason(call))
    return attributes


def _finish_reason(call: RecordedSpan) -> str:
    reason = call.attributes.get("finishReason")
    if reason:
        return _REASONS.get(str(reason), str(reason))
    if call.problem:
        return "error"
    return "stop"


def of_failure(failure: Failure) -> Attributes:
    """Return the attributes of an `exception` event."""
    return {
        "exception.type": failure.type,
        "exception.message": failure.message,
        "exception.stacktrace": failure.traceback,
    }


def _text(value: Any) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str):
        value = to_json(value)
    return truncate(value, LONGEST_TEXT)


def _text_or_json(value: Any) -> str | JsonValue | None:
    if isinstance(value, (dict, list)):
        return JsonValue(_with_texts_cut(value, LONGEST_TEXT))
    return _text(value)


def _conversation(direction: str, messages: list[Message], **more: str) -> Attributes:
    listed = [{"role": message.role, "parts": _parts(message), **more} for message in messages]
    return {f"gen_ai.{direction}.messages": JsonValue(listed, may_drop_items=True)}


def _parts(message: Message) -> list[dict[str, Any]]:
    text = _text(message.content)
    if message.role == "tool":
        return [{"type": "tool_call_response", "id": message.tool_call_id, "response": text}]
    parts: list[dict[str, Any]] = []
    for part in message.parts:
        if isinstance(part, ThinkingPart) and part.text:
            parts.append({"type": "reasoning", "content": _text(part.text)})
    if text:
        parts.append({"type": "text", "content": text})
    for call in message.tool_calls:
        arguments = _text(call.arguments)
        parts.append(
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments}
        )
    return parts
