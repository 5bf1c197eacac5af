"""Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sfa_logging._llm.bills import Bill, Charge, Tokens
from sfa_logging._llm.formats.assembly import StreamAssembly, grow, joined
from sfa_logging._llm.formats.wire import FormatMatch, WireFormat
from sfa_logging._llm.json_values import Json, count, mapping, mappings, parsed_arguments, word
from sfa_logging._llm.parts import Part, tool_call, tool_result, type_of
from sfa_logging._llm.provider_tools import ProviderToolRun, tool_note

_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
_PROVIDERS_CALLS = ("server_tool_use", "mcp_tool_use")
_SURCHARGES_BY_REGION = {"us": 1.1}  # for inference that stays there


class _MessagesAssembly(StreamAssembly):
    """Joins the events of a streamed message, block by block."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}

    def add(self, event: Json) -> None:
        match event:
            case {"type": "message_start", "message": dict(message)}:
                self.fields = message
            case {"type": "content_block_start", "index": int(index)}:
                block = mapping(event.get("content_block"))
                self._blocks[index] = block
                if block.get("type") == "fallback":
                    self.fields["model"] = mapping(block.get("to")).get("model")
            case {"type": "content_block_delta", "index": int(index), "delta": dict(delta)}:
                _apply_delta(self._blocks.setdefault(index, {}), delta)
            case {"type": "content_block_stop", "index": int(index), "incomplete": True}:
                self.fields["incomplete_content"] = [_incomplete_block(self._blocks.pop(index, {}))]
            case {"type": "message_delta"}:
                later = mapping(event.get("usage")).items()
                totals = {key: value for key, value in later if value is not None}
                self.fields.update(mapping(event.get("delta")))
                self.fields["usage"] = {**mapping(self.fields.get("usage")), **totals}
                if event.get("context_management"):
                    self.fields["context_management"] = event["context_management"]

    def body(self) -> Json:
        content = [_finished_block(self._blocks[index]) for index in sorted(self._blocks)]
        return {**self.fields, "content": content}


class AnthropicMessages(WireFormat):
    """``POST /v1/messages``."""

    provider = "anthropic"
    seller: str | None = "anthropic"
    assembly = _MessagesAssembly
    api = "messages"
    path = "/messages"
    has_common_path = True
    base_url = "https://api.anthropic.com"
    base_url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"
    kept_headers = ("anthropic-version", "anthropic-beta")

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return "model" in body and "messages" in body

    def is_sender(self, headers: Mapping[str, str]) -> bool:
        return "anthropic-version" in headers or super().is_sender(headers)

    def refusal(self, message: str) -> tuple[str, str]:
        return "text/plain; charset=utf-8", message

    def is_last(self, data: Any) -> bool:
        return mapping(data).get("type") == "message_stop"

    def finish_reason(self, body: Json) -> str | None:
        reason = word(body.get("stop_reason"))
        return _REASONS.get(reason or "", reason)

    def tokens(self, usage: Json) -> Tokens:
        each = [_iteration_tokens(iteration) for iteration in _iterations(usage)]
        if len(each) == 1:
            return each[0]
        return Tokens(
            input=sum(tokens.input or 0 for tokens in each),
            output=sum(tokens.output or 0 for tokens in each),
            cache_read=sum(tokens.cache_read for tokens in each),
            cache_write=sum(tokens.cache_write for tokens in each),
            reasoning=sum(tokens.reasoning for tokens in each),
        )

    def bill(self, body: Json) -> Bill:
        usage = mapping(body.get("usage"))
        # Searches are charged once, as units of the last charge, so each usage leaves them out.
        charges = [
            Charge(word(one.get("model")), _iteration_tokens(one), {**one, "server_tool_use": {}})
            for one in _iterations(usage)
        ]
        searches = count(mapping(usage.get("server_tool_use")).get("web_search_requests")) or 0
        charges[-1] = charges[-1]._replace(units={"web_searches": searches})
        context = {key: word(usage.get(key)) for key in ("service_tier", "speed")}
        surcharge = _SURCHARGES_BY_REGION.get(str(usage.get("inference_geo")).lower(), 1.0)
        return Bill(charges, self.seller, self.price_flavor, context, surcharge=surcharge)

    def provider_tools(self, body: Json) -> list[ProviderToolRun]:
        blocks = mappings(body.get("content"))
        results = {word(block.get("tool_use_id")): block for block in blocks}
        runs = []
        for block in blocks:
            if type_of(block) in _PROVIDERS_CALLS:
                call_id = word(block.get("id"))
                result = results.get(call_id or "", {})
                content = result.get("content")
                is_error = result.get("is_error") is True or type_of(content).endswith("_error")
                name = str(block.get("name"))
                runs.append(ProviderToolRun(name, block.get("input"), content, is_error, call_id))
        return runs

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
            case str(kind) if kind in _PROVIDERS_CALLS:
                return tool_note(str(block.get("name")), block.get("input"))
            case str(kind) if kind.endswith("_tool_result"):
                return tool_note(kind, block.get("content"))
        return None

    def match_body(self, body: Json) -> FormatMatch:
        if "messages" not in body:
            return FormatMatch.NO
        has_schemas = any("input_schema" in tool for tool in mappings(body.get("tools")))
        is_claude = str(body.get("model")).startswith("claude") and "max_tokens" in body
        if "system" in body or has_schemas or is_claude:
            return FormatMatch.LIKELY
        return FormatMatch.POSSIBLE

    def endpoint(self, base_path: str, model: str) -> str:
        return f"{base_path.removesuffix('/v1')}/v1{self.path}"

    def required_headers(self) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"}


def _iterations(usage: Json) -> list[Json]:
    """Return the usage of each model run within a call.

    The usual fields leave out compactions, advisors and models that declined.
    """
    listed = mappings(usage.get("iterations"))
    has_answer = any(one.get("type") in ("message", "fallback_message") for one in listed)
    if has_answer:
        return listed
    return [*listed, usage]


def _iteration_tokens(usage: Json) -> Tokens:
    """Return one model run's counts. Anthropic counts cached tokens on top of `input_tokens`."""
    fresh = count(usage.get("input_tokens"))
    read = count(usage.get("cache_read_input_tokens")) or 0
    written = count(usage.get("cache_creation_input_tokens")) or 0
    total = None
    if fresh is not None:
        total = fresh + read + written
    reasoning = count(mapping(usage.get("output_tokens_details")).get("thinking_tokens")) or 0
    return Tokens(total, count(usage.get("output_tokens")), read, written, reasoning)


def _apply_delta(block: Json, delta: Json) -> None:
    for key, value in delta.items():
        if key == "citation":
            block["citations"] = [*mappings(block.get("citations")), value]
        elif key != "type" and isinstance(value, str):
            grow(block, key, value)


def _finished_block(block: Json) -> Any:
    whole = joined(block)
    arguments = word(whole.pop("partial_json", None))
    if arguments:
        whole["input"] = parsed_arguments(arguments)
    return whole


def _incomplete_block(block: Json) -> Json:
    """Return a block that the server gave up on, as a reply that is not streamed has it."""
    item: Json = {**joined(block), "type": f"incomplete_{block.get('type')}"}
    if "id" in item:
        item.pop("input", None)
        item.update(tool_use_id=item.pop("id"), partial_json=item.get("partial_json", ""))
    return item
