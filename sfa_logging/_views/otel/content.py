"""What `--include-content` adds: prompts, outputs, arguments, errors' texts and meta."""

from __future__ import annotations

from typing import Any

from sfa_logging._journal.model import Failure, Span
from sfa_logging._llm.messages import (
    Message,
    reply_messages,
    request_messages,
)
from sfa_logging._masking import mask
from sfa_logging._masking.values import as_text, clean, to_json, truncate
from sfa_logging._views.otel.attributes import Attributes
from sfa_logging._views.otel.runs import PlacedRun

LONGEST_TEXT = 100_000
LONGEST_CONVERSATION = 500_000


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


def of_span(span: Span, is_call: bool) -> Attributes:
    if is_call:
        reason = span.attributes.get("finishReason") or ("error" if span.problem else "stop")
        return {
            **_conversation("input", request_messages(span.input)),
            **_conversation("output", reply_messages(span.output), finish_reason=reason),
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
    return [{"type": "text", "content": text}, *calls] if text else calls
