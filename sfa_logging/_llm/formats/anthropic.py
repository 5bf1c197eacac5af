"""Anthropic's Messages API."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from sfa_logging._llm.formats.wire import (
    Fit,
    Json,
    Wire,
    count,
    grow,
    joined,
    mapping,
    mappings,
    word,
)
from sfa_logging._llm.parts import Part, tool_call, tool_result
from sfa_logging._llm.prices import Tokens

_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}


class Messages(Wire):
    provider = "anthropic"
    api = "messages"
    path = "/messages"
    base_url = "https://api.anthropic.com"
    base_url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"
    kept_headers = ("anthropic-version", "anthropic-beta")

    def is_request(self, body: Json) -> bool:
        return "model" in body and "messages" in body

    def is_sender(self, headers: Mapping[str, str]) -> bool:
        return "anthropic-version" in headers or super().is_sender(headers)

    def refusal(self, message: str) -> tuple[str, str]:
        return "text/plain; charset=utf-8", message

    def is_last(self, data: Any) -> bool:
        return mapping(data).get("type") == "message_stop"

    def assemble(self, events: list[Json]) -> Json:
        body: Json = {}
        blocks: dict[int, Json] = {}
        for event in events:
            match event:
                case {"type": "message_start", "message": dict(message)}:
                    body = dict(message)
                case {"type": "content_block_start", "index": int(index)}:
                    blocks[index] = dict(mapping(event.get("content_block")))
                case {"type": "content_block_delta", "index": int(index), "delta": dict(delta)}:
                    _extend(blocks.setdefault(index, {}), delta)
                case {"type": "message_delta"}:
                    later = mapping(event.get("usage")).items()
                    totals = {key: value for key, value in later if value is not None}
                    body.update(mapping(event.get("delta")))
                    body["usage"] = {**mapping(body.get("usage")), **totals}
        return {**body, "content": [_whole(blocks[index]) for index in sorted(blocks)]}

    def finish_reason(self, body: Json) -> str | None:
        reason = word(body.get("stop_reason"))
        return _REASONS.get(reason or "", reason)

    def tokens(self, usage: Json) -> Tokens:
        fresh = count(usage.get("input_tokens"))
        read = count(usage.get("cache_read_input_tokens")) or 0
        written = count(usage.get("cache_creation_input_tokens")) or 0
        total = None if fresh is None else fresh + read + written
        return Tokens(total, count(usage.get("output_tokens")), read, written)

    def service_tier(self, body: Json) -> str | None:
        return word(mapping(body.get("usage")).get("service_tier"))

    def instructions(self, request: Json) -> Any:
        return request.get("system")

    def read_block(self, block: Json) -> Part | None:
        match block.get("type"):
            case "tool_use":
                return tool_call(block.get("id"), block.get("name"), block.get("input", {}))
            case "tool_result":
                is_error = block.get("is_error") is True
                return tool_result(
                    block.get("tool_use_id"), block.get("content"), is_error=is_error
                )
        return None

    def fit(self, body: Json) -> Fit:
        if "messages" not in body:
            return Fit.NO
        has_schemas = any("input_schema" in tool for tool in mappings(body.get("tools")))
        is_claude = str(body.get("model")).startswith("claude") and "max_tokens" in body
        return Fit.LIKELY if "system" in body or has_schemas or is_claude else Fit.POSSIBLE

    def endpoint(self, base_path: str, body: Json) -> str:
        return f"{base_path.removesuffix('/v1')}/v1{self.path}"

    def required_headers(self) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"}


def _extend(block: Json, delta: Json) -> None:
    for key, value in delta.items():
        if key == "citation":
            block["citations"] = [*mappings(block.get("citations")), value]
        elif key != "type" and isinstance(value, str):
            grow(block, key, value)


def _whole(block: Json) -> Any:
    whole = joined(block)
    if text := word(whole.pop("partial_json", None)):
        try:
            whole["input"] = json.loads(text)
        except (ValueError, RecursionError):  # The stream stopped in the middle of it.
            whole["input"] = text
    return whole
