"""The flat facts of a recorded LLM call, as indexes and listings give them."""

from __future__ import annotations

from typing import Any

from sfa_logging._base.clock import format_timestamp
from sfa_logging._journal.model import RecordedRun, Span
from sfa_logging._llm.messages import reply_messages


def request_id(call: Span) -> str:
    return str(call.attributes.get("requestId") or f"span-{call.id}")


def summarize_call(call: Span, run: RecordedRun) -> dict[str, Any]:
    tool_calls = call.attributes.get("toolCallsEmitted")
    if tool_calls is None:  # a manual span, or a call that never ended
        tool_calls = sum(len(message.tool_calls) for message in reply_messages(call.output))
    return {
        "timestamp": format_timestamp(call.start_time),
        "chatId": request_id(call),
        "runId": run.run_id,
        "model": call.name,
        "durationMs": call.duration_ms,
        "finishReason": call.attributes.get("finishReason"),
        "toolCallsEmitted": tool_calls,
        "inputTokens": call.input_tokens,
        "outputTokens": call.output_tokens,
        "costUsd": call.cost,
        "error": call.problem,
    }
