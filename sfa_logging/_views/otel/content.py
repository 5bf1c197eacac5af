"""What `--include-content` adds: prompts, outputs, arguments, errors' texts and meta."""

from __future__ import annotations

from typing import Any

from sfa_logging._base.text import as_text, to_json, truncate
from sfa_logging._journal.calls import said_in
from sfa_logging._journal.model import Failure, RecordedSpan
from sfa_logging._llm.messages import (
    has_instructions,
    request_messages,
)
from sfa_logging._llm.parts import Message, ThinkingPart
from sfa_logging._masking.text import mask
from sfa_logging._masking.values import clean
from sfa_logging._views.otel.attributes import Attributes
from sfa_logging._views.otel.runs import PlacedRun

LONGEST_TEXT = 100_000
LONGEST_CONVERSATION = 500_000
_REASONS = {"tool_calls": "tool_call"}


def of_run(run: PlacedRun) -> Attributes:
    """Return a run's input, output and meta."""
    entry = run.entry
    if run.recorded:
        task = run.recorded.input
        answer = run.recorded.output
    else:  # Agents in other languages do not mask their lines.
        task = mask(entry.input_summary)
        answer = mask(entry.output_summary)
    attributes: Attributes = {"sfa.meta": _text(clean(entry.meta) or None)}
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
            "gen_ai.tool.call.arguments": _text(span.input),
            "gen_ai.tool.call.result": _text(span.output),
        }
    return {"sfa.input": _text(span.input), "sfa.output": _text(span.output)}


def _of_call(call: RecordedSpan) -> Attributes:
    request = call.input
    asked = request_messages(request)
    attributes: Attributes = {}
    if has_instructions(request):
        attributes["gen_ai.system_instructions"] = as_text(_parts(asked.pop(0)))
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


def _conversation(direction: str, messages: list[Message], **more: str) -> Attributes:
    """Keep the latest messages that fit, so that the attribute stays valid JSON."""
    kept: list[str] = []
    room = LONGEST_CONVERSATION
    for message in reversed(messages):
        text = as_text({"role": message.role, "parts": _parts(message), **more})
        room -= len(text)
        if room < 0 and kept:
            break
        kept.append(text)
    if not kept:
        return {}
    return {
        f"gen_ai.{direction}.messages": f"[{','.join(reversed(kept))}]",
        f"sfa.{direction}.messages_left_out": len(messages) - len(kept) or None,
    }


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
