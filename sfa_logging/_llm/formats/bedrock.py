"""Amazon Bedrock: Converse, and InvokeModel, whose body is the model maker's own."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from sfa_logging._base.text import as_text
from sfa_logging._llm.bills import Tokens
from sfa_logging._llm.formats.anthropic import AnthropicMessages
from sfa_logging._llm.formats.assembly import StreamAssembly, grow, joined
from sfa_logging._llm.formats.aws_event_stream import AwsEventStream
from sfa_logging._llm.formats.chat_completions import ChatCompletions
from sfa_logging._llm.formats.wire import FormatMatch, WireFormat
from sfa_logging._llm.framing import Framing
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
    TextPart,
    ThinkingPart,
    ToolResult,
    plain_part,
    tool_call,
    type_of,
)
from sfa_logging._llm.provider_tools import ProviderToolRun, tool_note

_PATH = re.compile(
    r"/model/(?P<model>.+)/(?P<action>converse|invoke)(-stream|-with-response-stream)?$"
)
_METRICS = "amazon-bedrock-invocationMetrics"
_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "content_filter",
    "content_filtered": "content_filter",
    "tool_use": "tool_calls",
}
_CHAT = ChatCompletions()  # Many of the models behind InvokeModel speak it.
# Where Meta's, Amazon's, Cohere's and Mistral's own formats have their text and why it ended.
_TEXT_KEYS = ("generation", "outputText", "text")
_LIST_KEYS = ("results", "generations", "outputs")
_REASON_KEYS = ("stop_reason", "completionReason", "finish_reason")
_MAKERS_REASONS = {"finish": "stop", "complete": "stop", "max_tokens": "length"}


class _BedrockFormat(WireFormat):
    """What Bedrock's endpoints share. The URL names the model."""

    seller: str | None = "aws"
    action = "invoke"
    has_common_path = False
    framing: type[Framing] = AwsEventStream
    base_url = "https://bedrock-runtime.us-east-1.amazonaws.com"
    base_url_variable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    is_signed = True
    key_variable = "AWS_BEARER_TOKEN_BEDROCK"

    def is_at(self, path: str) -> bool:
        found = _PATH.search(path)
        return found is not None and found["action"] == self.action

    def is_sender(self, headers: Mapping[str, str]) -> bool:
        return "/bedrock/aws4_request" in headers.get("authorization", "")

    def model(self, path: str, body: Json) -> str | None:
        found = _PATH.search(path)
        if not found:
            return None
        return found["model"]

    def served_by(self, url: str) -> str:
        return "aws.bedrock"

    def asks_for_stream(self, path: str, body: Json) -> bool:
        return path.endswith("-stream")

    def refusal(self, message: str) -> tuple[str, str]:
        return "application/json", as_text({"message": message})

    def error(self, data: Json) -> str | None:
        for key, details in data.items():
            if key.endswith("Exception"):
                return f"{key}: {mapping(details).get('message')}"
        return super().error(data)

    def endpoint(self, base_path: str, model: str) -> str:
        return f"{base_path}/model/{quote(model, safe='')}/{self.action}"

    def with_model(self, url: str, body: Json, model: str) -> tuple[str, Json]:
        found = _PATH.search(url.partition("?")[0])
        if found:
            url = url[: found.start("model")] + quote(model, safe="") + url[found.end("model") :]
        return url, body


class _ConverseAssembly(StreamAssembly):
    """Joins the events of a streamed Converse reply, block by block."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}

    def add(self, event: Json) -> None:
        match event:
            case {"contentBlockStart": {"contentBlockIndex": int(index), "start": dict(start)}}:
                self._blocks[index] = start
            case {"contentBlockDelta": {"contentBlockIndex": int(index), "delta": dict(delta)}}:
                _apply_delta(self._blocks.setdefault(index, {}), delta)
            case {"messageStop": dict(fields)} | {"metadata": dict(fields)}:
                self.fields.update(fields)

    def body(self) -> Json:
        content = [_finished_block(joined(self._blocks[index])) for index in sorted(self._blocks)]
        return {"output": {"message": {"role": "assistant", "content": content}}, **self.fields}


def _apply_delta(block: Json, delta: Json) -> None:
    for key, value in delta.items():
        if key == "citation":
            block["citations"] = [*mappings(block.get("citations")), value]
        elif isinstance(value, str):
            grow(block, key, value)
        elif isinstance(value, dict):
            block[key] = mapping(block.get(key))
            _apply_delta(block[key], value)
        elif isinstance(value, list):  # the result of a tool that Bedrock ran
            block[key] = mapping(block.get(key))
            block[key]["content"] = [*mappings(block[key].get("content")), *value]


def _finished_block(block: Json) -> Json:
    """Return a streamed block as a reply that is not streamed has it."""
    match block:
        case {"toolUse": dict(call)}:
            return {"toolUse": {**call, "input": parsed_arguments(word(call.get("input")) or "{}")}}
        case {"reasoningContent": {"text": _} as thought}:
            return {"reasoningContent": {"reasoningText": thought}}
        case {"citations": citations}:
            content = [{"text": block.get("text", "")}]
            return {"citationsContent": {"content": content, "citations": citations}}
    return block


class BedrockConverse(_BedrockFormat):
    """``POST /model/<id>/converse``, which is the same for every model."""

    api = "converse"
    provider = "aws"
    action = "converse"
    assembly: type[StreamAssembly] = _ConverseAssembly

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return "messages" in body or "promptVariables" in body

    def is_last(self, data: Any) -> bool:
        return "metadata" in mapping(data)

    def finish_reason(self, body: Json) -> str | None:
        reason = word(body.get("stopReason"))
        return _REASONS.get(reason or "", reason)

    def tokens(self, usage: Json) -> Tokens:
        fresh = count(usage.get("inputTokens"))
        read = count(usage.get("cacheReadInputTokens")) or 0
        written = count(usage.get("cacheWriteInputTokens")) or 0
        total = None
        if fresh is not None:
            total = fresh + read + written
        return Tokens(total, count(usage.get("outputTokens")), read, written)

    def provider_tools(self, body: Json) -> list[ProviderToolRun]:
        blocks = mappings(mapping(mapping(body.get("output")).get("message")).get("content"))
        results = [mapping(block.get("toolResult")) for block in blocks]
        results_by_id = {str(result.get("toolUseId")): result for result in results}
        runs = []
        for block in blocks:
            call = mapping(block.get("toolUse"))
            if type_of(call) == "server_tool_use":
                call_id = word(call.get("toolUseId"))
                result = results_by_id.get(call_id or "", {})
                is_error = result.get("status") == "error"
                name = str(call.get("name"))
                runs.append(
                    ProviderToolRun(
                        name, call.get("input"), result.get("content"), is_error, call_id
                    )
                )
        return runs

    def choices(self, reply: Json) -> list[Any] | None:
        message = mapping(reply.get("output")).get("message")
        if isinstance(message, dict):
            return [message]
        return None

    def read_block(self, block: Json) -> Part | None:
        if len(block) != 1:
            return None
        ((kind, fields),) = block.items()
        match kind, fields:
            case "toolUse", {"type": "server_tool_use"}:
                return tool_note(str(fields.get("name")), fields.get("input"))
            case "toolResult", {"type": str(result_type)} if result_type.endswith("_result"):
                return tool_note(result_type, fields.get("content"))
            case "toolUse", dict():
                arguments = fields.get("input", {})
                return tool_call(fields.get("toolUseId"), fields.get("name"), arguments)
            case "toolResult", dict():
                return self._read_result(fields)
            case "reasoningContent", dict():
                return ThinkingPart(word(mapping(fields.get("reasoningText")).get("text")) or "")
            case "citationsContent", dict():
                texts = [word(piece.get("text")) or "" for piece in mappings(fields.get("content"))]
                return plain_part("".join(texts))
            case "image" | "video" | "audio" | "document", {"source": dict(source)}:
                media_type = f"{kind.replace('document', 'application')}/{fields.get('format')}"
                location = word(mapping(source.get("s3Location")).get("uri")) or ""
                return MediaPart(kind, media_type, word(source.get("bytes")), location)
            case "cachePoint", _:
                return TextPart("")
        return None

    def _read_result(self, result: Json) -> ToolResult:
        parts = []
        for block in mappings(result.get("content")):
            parts.append(self.read_block(block) or plain_part(block.get("json", block)))
        is_error = result.get("status") == "error"
        return ToolResult(word(result.get("toolUseId")), tuple(parts), is_error)

    def match_body(self, body: Json) -> FormatMatch:
        if "messages" in body and body.keys() & {"inferenceConfig", "toolConfig"}:
            return FormatMatch.CERTAIN
        return FormatMatch.NO


class MessagesOnBedrock(_BedrockFormat, AnthropicMessages):
    """InvokeModel with one of Anthropic's models."""

    api = "bedrock-messages"
    price_flavor = "anthropic"

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return "anthropic_version" in body and "messages" in body

    def identity(self, body: Json) -> tuple[str | None, str | None]:
        """Return the reply's id, and no model.

        The reply names the model without its region, on which the price depends.
        """
        return word(body.get("id")), None

    def match_body(self, body: Json) -> FormatMatch:
        if "bedrock" in str(body.get("anthropic_version")):
            return FormatMatch.CERTAIN
        return FormatMatch.NO


class _InvokeAssembly(StreamAssembly):
    """Joins the events of any model: as Converse or Chat Completions, or as pieces of text."""

    def __init__(self) -> None:
        super().__init__()
        self._known_format: StreamAssembly | None = None

    def add(self, event: Json) -> None:
        if self._known_format is None:
            if event.keys() & {"messageStart", "contentBlockStart", "contentBlockDelta"}:
                self._known_format = _ConverseAssembly()
            elif "choices" in event:
                self._known_format = _CHAT.assembly()
        if self._known_format:
            self._known_format.add(event)
            if _METRICS in event:
                self.fields[_METRICS] = event[_METRICS]
            return
        for key, value in (event | _first_generation(event)).items():
            if key in _TEXT_KEYS and isinstance(value, str):
                grow(self.fields, "generation", value)
            elif value is not None and key not in _LIST_KEYS:
                self.fields[key] = value

    def body(self) -> Json:
        if self._known_format:
            return self._known_format.body() | self.fields
        return {"stop_reason": None, **super().body()}


def _first_generation(body: Json) -> Json:
    """Return the object that has the text, in a model maker's own format."""
    generations = mappings(first_present(body, _LIST_KEYS))
    return next(iter(generations), body)


class BedrockInvoke(BedrockConverse):
    """InvokeModel with any other model. Amazon's own answer as Converse does."""

    api = "bedrock-invoke"
    action = "invoke"
    body_keys = ("inputText",)
    assembly = _InvokeAssembly
    growing_keys = ("delta", "generation", "outputText", "text")

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return is_from_sdk or bool(body.keys() & {"messages", "prompt", "inputText", "texts"})

    def is_last(self, data: Any) -> bool:
        return _METRICS in mapping(data) or super().is_last(data)

    def usage(self, body: Json) -> Any:
        """Return the usage in Converse's words, wherever the model's maker has put it."""
        metrics = mapping(body.get(_METRICS))
        usage = mapping(body.get("usage"))
        if metrics:
            return {
                "inputTokens": metrics.get("inputTokenCount"),
                "outputTokens": metrics.get("outputTokenCount"),
                "cacheReadInputTokens": metrics.get("cacheReadInputTokenCount"),
                "cacheWriteInputTokens": metrics.get("cacheWriteInputTokenCount"),
            }
        if "embedding" in body:
            return {"inputTokens": body.get("inputTextTokenCount"), "outputTokens": 0}
        if "prompt_token_count" in body:
            output = body.get("generation_token_count")
            return {"inputTokens": body["prompt_token_count"], "outputTokens": output}
        if "inputTextTokenCount" in body:
            output = _first_generation(body).get("tokenCount")
            return {"inputTokens": body["inputTextTokenCount"], "outputTokens": output}
        return usage or None

    def tokens(self, usage: Json) -> Tokens:
        if "prompt_tokens" in usage:
            return _CHAT.tokens(usage)
        return super().tokens(usage)

    def finish_reason(self, body: Json) -> str | None:
        reason = word(first_present(_first_generation(body), _REASON_KEYS))
        if reason:
            return _MAKERS_REASONS.get(reason.lower(), reason.lower())
        return super().finish_reason(body) or _CHAT.finish_reason(body)

    def choices(self, reply: Json) -> list[Any] | None:
        generation = _first_generation(reply)
        text = first_present(generation, _TEXT_KEYS)
        if isinstance(text, str) and generation.keys() & set(_REASON_KEYS):
            return [text]
        return super().choices(reply)

    def match_body(self, body: Json) -> FormatMatch:
        return FormatMatch.NO
