"""LangChain's messages in the plain form that transcripts are made from."""

from __future__ import annotations

from typing import Any


def plain_message(message: Any) -> dict[str, Any]:
    kind = str(message.type).lower().removesuffix("messagechunk")
    plain = {
        "role": getattr(message, "role", None) or kind,
        "content": message.content,
        "tool_calls": getattr(message, "tool_calls", None) or None,
        "tool_call_id": getattr(message, "tool_call_id", None),
    }
    return {key: value for key, value in plain.items() if value is not None}


def first_generation(response: Any) -> Any:
    return next((each for group in getattr(response, "generations", ()) for each in group), None)


def plain_reply(generation: Any) -> dict[str, Any]:
    if message := getattr(generation, "message", None):
        return plain_message(message)
    return {"role": "assistant", "content": getattr(generation, "text", "")}


def tokens(generation: Any) -> dict[str, Any]:
    usage = getattr(getattr(generation, "message", None), "usage_metadata", None) or {}
    if usage.get("total_cost") == 0:  # LangChain's mark on an answer from its cache
        return {"input_tokens": 0, "output_tokens": 0, "cost": 0}
    return {key: usage.get(key) for key in ("input_tokens", "output_tokens")}


def finish_reason(generation: Any) -> Any:
    details = {
        **(getattr(generation, "generation_info", None) or {}),
        **getattr(getattr(generation, "message", None), "response_metadata", {}),
    }
    return details.get("finish_reason") or details.get("stop_reason")
