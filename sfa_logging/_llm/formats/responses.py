"""OpenAI's Responses API."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from sfa_logging._llm.bills import Bill, Charge, Tokens
from sfa_logging._llm.formats.assembly import GrowingText, StreamAssembly, grow, joined
from sfa_logging._llm.formats.chat_completions import OpenAiFormat, openai_tokens
from sfa_logging._llm.formats.wire import FormatMatch
from sfa_logging._llm.json_values import (
    Json,
    count,
    first_present,
    mapping,
    mappings,
    parsed_arguments,
    word,
)
from sfa_logging._llm.parts import (
    MediaPart,
    Part,
    ThinkingPart,
    ToolCall,
    tool_call,
    tool_result,
    type_of,
)
from sfa_logging._llm.provider_tools import ProviderToolRun, tool_note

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
# The calls that the program answers, and the keys under which they have their arguments.
_PROGRAM_CALLS = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
)
_ARGUMENT_KEYS = ("arguments", "input", "action", "actions", "operation")
# Items that are shown as a note.
_NOTE_ITEMS = (
    "mcp_list_tools",
    "mcp_approval_request",
    "mcp_approval_response",
    "compaction",
    "program",
    "compaction_trigger",
    "configuration_update",
    "current_time_reminder",
    "item_reference",
    "reasoning_deadline",
)
_BOOKKEEPING = ("type", "id", "call_id", "status", "encrypted_content", "created_by", "execution")
_RESULT_KEYS = ("output", "outputs", "results", "result", "tools", "error")
# The output tokens of one image of gpt-image-1, by its quality: square, and otherwise.
_IMAGE_TOKENS = {"low": (272, 408), "medium": (1056, 1584), "high": (4160, 6240)}


class _ResponsesAssembly(StreamAssembly):
    """Joins the events of a streamed response, item by item."""

    def __init__(self) -> None:
        super().__init__()
        self._items: dict[int, Json] = {}

    def add(self, event: Json) -> None:
        self.fields = mapping(event.get("response")) or self.fields
        index = count(event.get("output_index")) or 0
        if isinstance(event.get("item"), dict):
            self._items[index] = event["item"]
        elif index in self._items:
            _apply_event(self._items[index], event)

    def body(self) -> Json:
        items = (joined(self._items[index]) for index in sorted(self._items))
        return {**self.fields, "output": self.fields.get("output") or list(items)}


class OpenAiResponses(OpenAiFormat):
    """``POST /v1/responses``."""

    api = price_flavor = "responses"
    path = "/responses"
    has_common_path = True
    fetch_path = r"/responses/([^/]+)(/cancel)?$"
    body_keys = ("input",)
    assembly = _ResponsesAssembly

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        """Tell whether a body is for this API, even if it names no model.

        The model may be set by a stored prompt, an earlier response or the endpoint.
        """
        has_options = "input" in body and bool(body.keys() & {"instructions", "tools", "stream"})
        is_named = bool(body.keys() & {"model", "previous_response_id"})
        return is_from_sdk or is_named or has_options or "id" in mapping(body.get("prompt"))

    def is_last(self, data: Any) -> bool:
        return mapping(data).get("type") in _LAST_EVENTS

    def awaited_id(self, body: Json) -> str | None:
        if body.get("background") and body.get("status") in _UNDER_WAY:
            return word(body.get("id"))
        return None

    def finish_reason(self, body: Json) -> str | None:
        status = word(body.get("status"))
        if status == "completed":
            if any(map(_is_for_the_program, mappings(body.get("output")))):
                return "tool_calls"
            return "stop"
        if status in (None, *_UNDER_WAY):
            return None
        reason = word(mapping(body.get("incomplete_details")).get("reason")) or status or ""
        return _REASONS.get(reason, reason)

    def tokens(self, usage: Json) -> Tokens:
        return openai_tokens(usage, "input_tokens", "output_tokens")

    def bill(self, body: Json) -> Bill:
        bill = super().bill(body)
        items = mappings(body.get("output"))
        file_searches = [item for item in items if type_of(item) == "file_search_call"]
        units = {"web_searches": _count_web_searches(body), "storage_searches": len(file_searches)}
        charges = [bill.charges[0]._replace(units=units)]
        image_charge = _image_charge(body)
        if image_charge:
            charges.append(image_charge)
        has_guessed_images = image_charge is not None and image_charge.usage is None
        # A container is paid by the session, of which a reply says nothing.
        has_container = any(type_of(item) == "code_interpreter_call" for item in items)
        return bill._replace(charges=charges, is_complete=not (has_guessed_images or has_container))

    def provider_tools(self, body: Json) -> list[ProviderToolRun]:
        items = mappings(body.get("output"))
        runs = []
        for item, following in pairwise([*items, {}]):
            if type_of(item).endswith("_call") and not _is_for_the_program(item):
                runs.append(_provider_tool_run(item, following))
        return runs

    def instructions(self, request: Json) -> Any:
        return request.get("instructions")

    def choices(self, reply: Json) -> list[Any] | None:
        items = reply.get("output")
        if not isinstance(items, list):
            return None
        if not items or reply.get("object") == "response":
            return [items]
        for item in mappings(items):
            if "role" in item or type_of(item) == "message" or self.read_item(item):
                return [items]
        return None

    def read_item(self, item: Json) -> Part | None:
        kind = type_of(item)
        if _is_for_the_program(item):
            return _read_call(item)
        if kind.endswith("_output") and kind != "model_output":  # which is a turn of Gemini's
            output = first_present(item, ("output", "result", "tools"))
            if type_of(output) == "computer_screenshot":
                output = {**mapping(output), "type": "image"}
            call_id = item.get("call_id") or item.get("id")
            return tool_result(call_id, output, is_error=item.get("status") == "failed")
        if kind == "reasoning":
            parts = mappings(item.get("content")) or mappings(item.get("summary"))
            return ThinkingPart("\n".join(part["text"] for part in parts if word(part.get("text"))))
        if kind == "image_generation_call" and word(item.get("result")):
            return MediaPart("image", f"image/{item.get('output_format') or 'png'}", item["result"])
        if kind.endswith("_call") or kind in _NOTE_ITEMS:  # what the provider did itself
            return tool_note(kind, _details(item))
        return None

    def match_body(self, body: Json) -> FormatMatch:
        has_input = "input" in body or isinstance(body.get("prompt"), dict)
        if has_input and "messages" not in body:
            return FormatMatch.LIKELY
        return FormatMatch.NO


class ResponsesCompaction(OpenAiResponses):
    """``POST /v1/responses/compact``, which shortens a conversation."""

    api = "responses-compact"
    path = "/responses/compact"

    def match_body(self, body: Json) -> FormatMatch:
        return FormatMatch.NO


def _is_for_the_program(item: Json) -> bool:
    """Tell a call that the program must answer from one that the provider runs itself."""
    if type_of(item) in _PROGRAM_CALLS:
        return not type_of(item.get("environment")).startswith("container")
    return type_of(item).endswith("_call") and item.get("execution") == "client"


def _provider_tool_run(call: Json, following: Json) -> ProviderToolRun:
    """Describe a tool that the provider ran. Its result is in the call's item or the next."""
    holder = call
    if type_of(following).endswith("_output"):
        holder = following
    result = next((holder[key] for key in _RESULT_KEYS if holder.get(key)), None)
    asked = {key: value for key, value in call.items() if key not in _RESULT_KEYS}
    arguments = _arguments_of(asked)
    if isinstance(arguments, str):
        arguments = parsed_arguments(arguments)
    return ProviderToolRun(
        name=word(call.get("name")) or type_of(call).removesuffix("_call"),
        arguments=arguments,
        result=result,
        is_error=call.get("status") == "failed" or bool(call.get("error")),
        call_id=word(call.get("call_id") or call.get("id")),
    )


def _count_web_searches(reply: Json) -> int:
    """Return how many searches are paid for. Opening a page that one found costs nothing."""
    stated = count(mapping(mapping(reply.get("tool_usage")).get("web_search")).get("num_requests"))
    if stated is not None:
        return stated
    calls = [item for item in mappings(reply.get("output")) if type_of(item) == "web_search_call"]
    actions = [mapping(call.get("action")).get("type", "search") for call in calls]
    return actions.count("search")


def _image_charge(reply: Json) -> Charge | None:
    """Return the image model's work. If the reply does not state it, it has no `usage`."""
    model = "gpt-image-1"
    for tool in mappings(reply.get("tools")):
        if type_of(tool) == "image_generation":
            model = word(tool.get("model")) or model
    usage = mapping(mapping(reply.get("tool_usage")).get("image_gen"))
    output = count(usage.get("output_tokens"))
    if output:
        tokens = Tokens(count(usage.get("input_tokens")) or 0, output)
        return Charge(model, tokens, usage, flavor="images")
    guessed = 0
    for item in mappings(reply.get("output")):
        if type_of(item) == "image_generation_call" and item.get("status") != "failed":
            square, oblong = _IMAGE_TOKENS.get(str(item.get("quality")), _IMAGE_TOKENS["high"])
            if item.get("size") in (None, "1024x1024"):
                guessed += square
            else:
                guessed += oblong
    if not guessed:
        return None
    return Charge(model, Tokens(0, guessed))


def _read_call(item: Json) -> ToolCall:
    name = item.get("name") or type_of(item).removesuffix("_call")
    return tool_call(item.get("call_id") or item.get("id"), name, _arguments_of(item))


def _arguments_of(call: Json) -> Any:
    for key in _ARGUMENT_KEYS:
        if call.get(key) is not None:
            return call[key]
    if "name" in call:
        return {}
    return _details(call)


def _details(item: Json) -> Json:
    """Return what an item says, without ids and other bookkeeping."""
    return {key: value for key, value in item.items() if value and key not in _BOOKKEEPING}


def _apply_event(item: Json, event: Json) -> None:
    """Add to an item what an event of the type ``response.<name>.<stage>`` brings."""
    name, _, stage = str(event.get("type")).removeprefix("response.").partition(".")
    if name in _PART_LISTS and stage == "added":
        key = _PART_LISTS[name]
        item[key] = [*mappings(item.get(key)), dict(mapping(event.get("part")))]
    elif name == "shell_call_command" and isinstance(item.get("action"), dict):
        _extend_commands(item["action"], stage, event)
    elif name in _GROWING and stage == "delta" and word(event.get("delta")):
        list_key, field = _GROWING[name]
        owners = [item]
        if list_key:
            owners = mappings(item.get(list_key))
        if owners:
            grow(owners[-1], field, event["delta"])


def _extend_commands(action: Json, stage: str, event: Json) -> None:
    """Begin or continue one of a shell call's commands, as a stream's event says."""
    if not isinstance(action.get("commands"), list):
        action["commands"] = []
    commands = action["commands"]
    if stage == "added":
        commands.append(GrowingText([word(event.get("command")) or ""]))
    elif stage == "delta" and commands and isinstance(commands[-1], GrowingText):
        commands[-1].append(word(event.get("delta")) or "")
