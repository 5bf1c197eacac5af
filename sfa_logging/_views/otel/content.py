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
    entry, recorded = run.entry, run.recorded
    # Agents in other languages do not mask their lines.
    given = recorded.input if recorded else mask(entry.input_summary)
    answer = recorded.output if recorded else mask(entry.output_summary)
    return {
        **_conversation("input", [Message("user", as_text(given))] if given else []),
        **_conversation(
            "output",
            [] if answer in (None, "") else [Message("assistant", as_text(answer))],
            finish_reason="error" if entry.failed else "stop",
        ),
        "sfa.meta": _text(clean(entry.meta) or None),
    }


def of_span(span: RecordedSpan, is_call: bool) -> Attributes:
    if is_call:
        reason = str(span.attributes.get("finishReason") or ("error" if span.problem else "stop"))
        given = span.input
        asked = request_messages(given)
        system = asked.pop(0) if has_instructions(given) else None
        said = said_in(span)
        return {
            "gen_ai.system_instructions": system and as_text(_parts(system)),
            **_conversation("input", asked),
            **_conversation("output", said, finish_reason=_REASONS.get(reason, reason)),
        }
    if span.kind == "tool":
        names = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
    else:
        names = "sfa.input", "sfa.output"
    return dict(zip(names, (_text(span.input), _text(span.output)), strict=True))


def of_failure(failure: Failure) -> Attributes:
    return {
        "exception.type": failure.type,
        "exception.message": failure.message,
        "exception.stacktrace": failure.traceback,
    }


def _text(value: Any) -> str | None:
    if value is None:
        return None
    return truncate(value if isinstance(value, str) else to_json(value), LONGEST_TEXT)


def _conversation(direction: str, messages: list[Message], **more: str) -> Attributes:
    """Keep the latest messages that fit, so that the attribute stays valid JSON."""
    kept: list[str] = []
    room = LONGEST_CONVERSATION
    for message in reversed(messages):
        text = as_text({"role": message.role, "parts": _parts(message), **more})
        if (room := room - len(text)) < 0 and kept:
            break
        kept.append(text)
    return {
        f"gen_ai.{direction}.messages": f"[{','.join(reversed(kept))}]" if kept else None,
        f"sfa.{direction}.messages_left_out": len(messages) - len(kept) or None,
    }


def _parts(message: Message) -> list[dict[str, Any]]:
    text = _text(message.content)
    if message.role == "tool":
        return [{"type": "tool_call_response", "id": message.tool_call_id, "response": text}]
    calls = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": _text(call.arguments)}
        for call in message.tool_calls
    ]
    thoughts = [
        {"type": "reasoning", "content": _text(part.text)}
        for part in message.parts
        if isinstance(part, ThinkingPart) and part.text
    ]
    return [*thoughts, *([{"type": "text", "content": text}] if text else []), *calls]
