"""OpenAI's Responses API."""

from __future__ import annotations

import re
from typing import Any

from sfa_logging._base.text import as_text
from sfa_logging._llm.formats.chat_completions import OpenAi, openai_tokens
from sfa_logging._llm.formats.wire import (
    Assembly,
    Fit,
    Json,
    Pieces,
    count,
    grow,
    joined,
    mapping,
    mappings,
    word,
)
from sfa_logging._llm.parts import (
    MediaPart,
    Part,
    ThinkingPart,
    ToolCall,
    plain_part,
    tool_call,
    tool_result,
    type_of,
)
from sfa_logging._llm.prices import Bill, Tokens

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# What a `response.<name>.delta` event adds to: a field of the item, or of a part in this list.
_GROWING = {
    "output_text": ("content", "text"),
    "refusal": ("content", "refusal"),
    "reasoning_text": ("content", "text"),
    "reasoning_summary_text": ("summary", "text"),
    "function_call_arguments": (None, "arguments"),
    "mcp_call_arguments": (None, "arguments"),
    "code_interpreter_call_code": (None, "code"),
    "custom_tool_call_input": (None, "input"),
}
_PART_LISTS = {"content_part": "content", "reasoning_summary_part": "summary"}
_REASONS = {"max_output_tokens": "length", "failed": "error"}
_UNDER_WAY = ("queued", "in_progress")
_FETCH = re.compile(r"/responses/([^/]+)(/cancel)?$")
# The calls that the program answers, and the keys under which they have their arguments.
_CALLS = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
)
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation")
_NOTES = (
    *("mcp_list_tools", "mcp_approval_request", "mcp_approval_response", "compaction", "program"),
    *("compaction_trigger", "configuration_update", "current_time_reminder", "item_reference"),
    "reasoning_deadline",
)
_BOOKKEEPING = ("type", "id", "call_id", "status", "encrypted_content", "created_by", "execution")


class _Events(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._items: dict[int, Json] = {}

    def add(self, event: Json) -> None:
        self.fields = mapping(event.get("response")) or self.fields
        index = count(event.get("output_index")) or 0
        if isinstance(event.get("item"), dict):
            self._items[index] = event["item"]
        elif index in self._items:
            _extend(self._items[index], event)

    def body(self) -> Json:
        items = (joined(self._items[index]) for index in sorted(self._items))
        return {**self.fields, "output": self.fields.get("output") or list(items)}


class Responses(OpenAi):
    api = price_flavor = "responses"
    path = "/responses"
    has_common_path = True
    body_keys = ("input",)
    assembly = _Events

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        """The model may be set by a stored prompt, an earlier response or the endpoint."""
        has_options = "input" in body and bool(body.keys() & {"instructions", "tools", "stream"})
        is_named = bool(body.keys() & {"model", "previous_response_id"})
        return is_from_sdk or is_named or has_options or "id" in mapping(body.get("prompt"))

    def is_last(self, data: Any) -> bool:
        return mapping(data).get("type") in _LAST_EVENTS

    def awaited_id(self, body: Json) -> str | None:
        is_promise = body.get("background") and body.get("status") in _UNDER_WAY
        return word(body.get("id")) if is_promise else None

    def fetched_id(self, method: str, path: str) -> str | None:
        found = _FETCH.search(path)
        return found[1] if found and method == ("POST" if found[2] else "GET") else None

    def finish_reason(self, body: Json) -> str | None:
        status = word(body.get("status"))
        if status == "completed":
            is_call = any(map(_is_for_the_program, mappings(body.get("output"))))
            return "tool_calls" if is_call else "stop"
        if status in (None, *_UNDER_WAY):
            return None
        reason = word(mapping(body.get("incomplete_details")).get("reason")) or status or ""
        return _REASONS.get(reason, reason)

    def tokens(self, usage: Json) -> Tokens:
        return openai_tokens(usage, "input_tokens", "output_tokens")

    def bill(self, body: Json) -> Bill:
        bill, items = super().bill(body), mappings(body.get("output"))
        searches = [
            mapping(one.get("action")) for one in items if type_of(one) == "web_search_call"
        ]
        units = {
            # Opening a page that a search found costs nothing.
            "web_searches": sum(action.get("type", "search") == "search" for action in searches),
            "storage_searches": sum(type_of(item) == "file_search_call" for item in items),
        }
        return bill._replace(charges=[bill.charges[0]._replace(units=units)])

    def instructions(self, request: Json) -> Any:
        return request.get("instructions")

    def choices(self, reply: Json) -> list[Any] | None:
        items = reply.get("output")
        if not isinstance(items, list):
            return None
        known = (
            "role" in one or type_of(one) == "message" or self.read_item(one)
            for one in mappings(items)
        )
        return [items] if not items or reply.get("object") == "response" or any(known) else None

    def read_item(self, item: Json) -> Part | None:
        kind = type_of(item)
        if _is_for_the_program(item):
            return _call(item)
        if kind.endswith("_output"):
            output = next((item[key] for key in ("output", "result", "tools") if key in item), None)
            if type_of(output) == "computer_screenshot":
                output = {**mapping(output), "type": "image"}
            call_id = item.get("call_id") or item.get("id")
            return tool_result(call_id, output, is_error=item.get("status") == "failed")
        if kind == "reasoning":
            parts = mappings(item.get("content")) or mappings(item.get("summary"))
            return ThinkingPart("\n".join(filter(None, (word(part.get("text")) for part in parts))))
        if kind == "image_generation_call" and (image := word(item.get("result"))):
            return MediaPart("image", f"image/{item.get('output_format') or 'png'}", image)
        if kind.endswith("_call") or kind in _NOTES:  # what the provider did itself
            return plain_part(f"[{kind}] {as_text(_details(item) or '')}".rstrip())
        return None

    def fit(self, body: Json) -> Fit:
        is_asked = "input" in body or isinstance(body.get("prompt"), dict)
        return Fit.LIKELY if is_asked and "messages" not in body else Fit.NO


class Compaction(Responses):
    api = "responses-compact"
    path = "/responses/compact"

    def fit(self, body: Json) -> Fit:
        return Fit.NO


def _is_for_the_program(item: Json) -> bool:
    if type_of(item) in _CALLS:
        return not type_of(item.get("environment")).startswith("container")
    return type_of(item).endswith("_call") and item.get("execution") == "client"


def _call(item: Json) -> ToolCall:
    given = next((item[key] for key in _ARGUMENTS if item.get(key) is not None), None)
    name = item.get("name") or type_of(item).removesuffix("_call")
    if given is None:
        given = {} if "name" in item else _details(item)
    return tool_call(item.get("call_id") or item.get("id"), name, given)


def _details(item: Json) -> Json:
    return {key: value for key, value in item.items() if value and key not in _BOOKKEEPING}


def _extend(item: Json, event: Json) -> None:
    name, _, stage = str(event.get("type")).removeprefix("response.").partition(".")
    if name in _PART_LISTS and stage == "added":
        parts = mappings(item.get(_PART_LISTS[name]))
        item[_PART_LISTS[name]] = [*parts, dict(mapping(event.get("part")))]
    elif name == "shell_call_command" and isinstance(action := item.get("action"), dict):
        if not isinstance(action.get("commands"), list):
            action["commands"] = []
        if stage == "added":
            action["commands"].append(Pieces([word(event.get("command")) or ""]))
        elif stage == "delta" and any(isinstance(one, Pieces) for one in action["commands"][-1:]):
            action["commands"][-1].append(word(event.get("delta")) or "")
    elif name in _GROWING and stage == "delta" and (piece := word(event.get("delta"))):
        listed, field = _GROWING[name]
        for owner in mappings(item.get(listed))[-1:] if listed else [item]:
            grow(owner, field, piece)
