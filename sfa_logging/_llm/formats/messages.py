"""Anthropic's Messages API."""

from __future__ import annotations

import json
from typing import Any

from sfa_logging._llm.formats.common import (
    Json,
    count,
    grow,
    joined,
    mapping,
    mappings,
    word,
)
from sfa_logging._llm.prices import Tokens

_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}


class Messages:
    provider = "anthropic"
    api = "messages"
    path = "/messages"
    price_flavor = "default"

    def is_request(self, body: Json) -> bool:
        return "model" in body and "messages" in body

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
