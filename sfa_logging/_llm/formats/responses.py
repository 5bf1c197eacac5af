"""OpenAI's Responses API."""

from __future__ import annotations

from typing import Any

from sfa_logging._llm.formats.chat_completions import OpenAi, openai_tokens
from sfa_logging._llm.formats.wire import Fit, Json, count, grow, joined, mapping, mappings, word
from sfa_logging._llm.parts import Part, Text, Thinking, tool_call, tool_result, type_of
from sfa_logging._llm.prices import Tokens

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# What a `response.<name>.delta` event adds to: a field of the item, or of a part in this list.
_GROWING = {
    "output_text": ("content", "text"),
    "refusal": ("content", "refusal"),
    "reasoning_text": ("content", "text"),
    "reasoning_summary_text": ("summary", "text"),
    "function_call_arguments": (None, "arguments"),
    "custom_tool_call_input": (None, "input"),
}
_PART_LISTS = {"content_part": "content", "reasoning_summary_part": "summary"}
_REASONS = {"max_output_tokens": "length", "failed": "error"}


class Responses(OpenAi):
    api = "responses"
    path = "/responses"
    price_flavor = "responses"
    turns_key = "input"

    def is_request(self, body: Json) -> bool:
        return "model" in body or "id" in mapping(body.get("prompt"))

    def is_last(self, data: Any) -> bool:
        return mapping(data).get("type") in _LAST_EVENTS

    def assemble(self, events: list[Json]) -> Json:
        body: Json = {}
        items: dict[int, Json] = {}
        for event in events:
            body = mapping(event.get("response")) or body
            index = count(event.get("output_index")) or 0
            if isinstance(event.get("item"), dict):
                items[index] = joined(event["item"])
            elif index in items:
                _extend(items[index], event)
        output = body.get("output") or [joined(items[index]) for index in sorted(items)]
        return {**body, "output": output}

    def finish_reason(self, body: Json) -> str | None:
        status = word(body.get("status"))
        if status == "completed":
            kinds = [item.get("type") for item in mappings(body.get("output"))]
            is_call = "function_call" in kinds or "custom_tool_call" in kinds
            return "tool_calls" if is_call else "stop"
        if status in (None, "queued", "in_progress"):
            return None
        reason = word(mapping(body.get("incomplete_details")).get("reason")) or status or ""
        return _REASONS.get(reason, reason)

    def tokens(self, usage: Json) -> Tokens:
        return openai_tokens(usage, "input_tokens", "output_tokens")

    def instructions(self, request: Json) -> Any:
        return request.get("instructions")

    def choices(self, reply: Json) -> list[Any] | None:
        items = reply.get("output")
        is_known = isinstance(items, list) and all(
            isinstance(item, dict)
            and ("role" in item or type_of(item) == "message" or self.read_item(item))
            for item in items
        )
        return [items] if is_known else None

    def read_item(self, item: Json) -> Part | None:
        kind = type_of(item)
        if kind in ("function_call", "custom_tool_call"):
            given = item.get("arguments", item.get("input", {}))
            return tool_call(item.get("call_id") or item.get("id"), item.get("name"), given)
        if kind.endswith("_output"):
            return tool_result(item.get("call_id"), item.get("output"))
        if kind == "reasoning":
            parts = mappings(item.get("content")) or mappings(item.get("summary"))
            return Thinking("\n".join(filter(None, (word(part.get("text")) for part in parts))))
        # A tool that the provider runs itself.
        return Text(f"[{kind}]") if kind.endswith("_call") else None

    def fit(self, body: Json) -> Fit:
        return Fit.NO if "messages" in body else Fit.LIKELY


def _extend(item: Json, event: Json) -> None:
    name, _, stage = str(event.get("type")).removeprefix("response.").partition(".")
    if name in _PART_LISTS and stage == "added":
        parts = mappings(item.get(_PART_LISTS[name]))
        item[_PART_LISTS[name]] = [*parts, dict(mapping(event.get("part")))]
    elif name in _GROWING and stage == "delta" and (piece := word(event.get("delta"))):
        listed, field = _GROWING[name]
        for owner in mappings(item.get(listed))[-1:] if listed else [item]:
            grow(owner, field, piece)
