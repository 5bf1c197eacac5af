"""Amazon Bedrock: Converse, and InvokeModel, whose body is the model maker's own."""

from __future__ import annotations

import base64
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from sfa_logging._base.text import as_text
from sfa_logging._llm.formats.anthropic import Messages
from sfa_logging._llm.formats.wire import (
    Assembly,
    Fit,
    Json,
    WireFormat,
    count,
    grow,
    joined,
    mapping,
    mappings,
    parsed_arguments,
    word,
)
from sfa_logging._llm.framing import Framing, ServerEvent, parse_body
from sfa_logging._llm.parts import (
    MediaPart,
    Part,
    TextPart,
    ThinkingPart,
    ToolResult,
    plain_part,
    tool_call,
)
from sfa_logging._llm.prices import Tokens

_PATH = re.compile(r"/model/(.+)/(converse|invoke)(-stream|-with-response-stream)?$")
_KIND = re.compile(rb":(?:event|exception)-type\x07\x00(.)", re.DOTALL)
_CHUNK = "chunk"  # InvokeModel's events, each of which wraps one of the model's own in base64
_METRICS = "amazon-bedrock-invocationMetrics"
_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("guardrail_intervened", "content_filtered"), "content_filter"),
    "tool_use": "tool_calls",
}


class EventStream(Framing):
    """AWS's binary frames: two lengths and a checksum, headers, a payload, and a checksum.

    An event's data is as boto3 gives it, ``{type: payload}``, or the model's own event.
    """

    def __init__(self) -> None:
        self._rest = bytearray()

    @staticmethod
    def begins(start: bytes, was_asked_for: bool) -> bool:
        return start.startswith(b"\0")

    def feed(self, chunk: bytes) -> Iterator[tuple[str, Any]]:
        self._rest += chunk
        while len(self._rest) >= 12:
            size, headers_size = struct.unpack_from(">II", self._rest)
            if not 16 <= size <= len(self._rest):
                return
            if _checked(bytes(self._rest[: size - 4])) != self._rest[:size]:
                return  # The client stops here too, so the answer is not whole.
            frame = bytes(self._rest[12 : size - 4])
            del self._rest[:size]
            if found := _KIND.search(frame, 0, headers_size):
                kind = frame[found.end() : found.end() + ord(found[1])].decode("utf-8", "replace")
                yield kind, _data(kind, parse_body(frame[headers_size:].decode("utf-8", "replace")))

    @staticmethod
    def encode(events: Iterable[ServerEvent]) -> Iterator[bytes]:
        for event in events:
            kind, data = event["type"], event["data"]
            if kind == _CHUNK:
                inner = as_text(data).encode("utf-8", "replace")
                data = {kind: {"bytes": base64.b64encode(inner).decode()}}
            sort = "exception" if kind.endswith("Exception") else "event"
            fields = {
                f":{sort}-type": kind,
                ":content-type": "application/json",
                ":message-type": sort,
            }
            headers = b"".join(
                _header(name.encode(), value.encode()) for name, value in fields.items()
            )
            content = headers + as_text(data[kind]).encode("utf-8", "replace")
            yield _checked(_checked(struct.pack(">II", len(content) + 16, len(headers))) + content)


def _data(kind: str, payload: Any) -> Any:
    if kind != _CHUNK:
        mapping(payload).pop("p", None)  # padding, which SDKs never show
        return {kind: payload}
    with suppress(ValueError):
        return parse_body(base64.b64decode(str(mapping(payload).get("bytes"))).decode())
    return payload


def _header(name: bytes, text: bytes) -> bytes:
    return bytes([len(name)]) + name + struct.pack(">BH", 7, len(text)) + text


def _checked(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))


class _Bedrock(WireFormat):
    seller: str | None = "aws"
    action = "invoke"
    has_common_path = False
    framing: type[Framing] = EventStream
    base_url = "https://bedrock-runtime.us-east-1.amazonaws.com"
    base_url_variable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    is_signed = True
    key_variable = "AWS_BEARER_TOKEN_BEDROCK"

    def is_at(self, path: str) -> bool:
        return bool((found := _PATH.search(path)) and found[2] == self.action)

    def is_sender(self, headers: Mapping[str, str]) -> bool:
        return "/bedrock/aws4_request" in headers.get("authorization", "")

    def model(self, path: str, body: Json) -> str | None:
        return found[1] if (found := _PATH.search(path)) else None

    def served_by(self, url: str) -> str:
        return "aws.bedrock"

    def asks_for_stream(self, path: str, body: Json) -> bool:
        return path.endswith("-stream")

    def refusal(self, message: str) -> tuple[str, str]:
        return "application/json", as_text({"message": message})

    def error(self, data: Json) -> str | None:
        kind = next((key for key in data if key.endswith("Exception")), None)
        return f"{kind}: {mapping(data[kind]).get('message')}" if kind else super().error(data)

    def endpoint(self, base_path: str, model: str) -> str:
        return f"{base_path}/model/{quote(model, safe='')}/{self.action}"

    def with_model(self, url: str, body: Json, model: str) -> tuple[str, Json]:
        named = f"/model/{quote(model, safe='')}/"
        return _PATH.sub(lambda found: named + found[2] + (found[3] or ""), url), body


class _Events(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}

    def add(self, event: Json) -> None:
        match event:
            case {"contentBlockStart": {"contentBlockIndex": int(index), "start": dict(start)}}:
                self._blocks[index] = start
            case {"contentBlockDelta": {"contentBlockIndex": int(index), "delta": dict(delta)}}:
                _extend(self._blocks.setdefault(index, {}), delta)
            case {"messageStop": dict(fields)} | {"metadata": dict(fields)}:
                self.fields.update(fields)

    def body(self) -> Json:
        content = [_whole(joined(self._blocks[index])) for index in sorted(self._blocks)]
        return {"output": {"message": {"role": "assistant", "content": content}}, **self.fields}


def _extend(block: Json, delta: Json) -> None:
    for key, value in delta.items():
        if key == "citation":
            block["citations"] = [*mappings(block.get("citations")), value]
        elif isinstance(value, str):
            grow(block, key, value)
        elif isinstance(value, dict):
            block[key] = mapping(block.get(key))
            _extend(block[key], value)
        elif isinstance(value, list):  # the result of a tool that Bedrock ran
            block[key] = mapping(block.get(key))
            block[key]["content"] = [*mappings(block[key].get("content")), *value]


def _whole(block: Json) -> Json:
    match block:
        case {"toolUse": dict(call)}:
            return {"toolUse": {**call, "input": parsed_arguments(word(call.get("input")) or "{}")}}
        case {"reasoningContent": {"text": _} as thought}:
            return {"reasoningContent": {"reasoningText": thought}}
        case {"citations": citations}:
            content = [{"text": block.get("text", "")}]
            return {"citationsContent": {"content": content, "citations": citations}}
    return block


class Converse(_Bedrock):
    api = "converse"
    provider = "aws"
    action = "converse"
    assembly = _Events

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return "messages" in body or "promptVariables" in body

    def is_last(self, data: Any) -> bool:
        return "metadata" in mapping(data)

    def finish_reason(self, body: Json) -> str | None:
        reason = word(body.get("stopReason"))
        return _REASONS.get(reason or "", reason)

    def tokens(self, usage: Json) -> Tokens:
        fresh = count(usage.get("inputTokens"))
        read, written = (
            count(usage.get(f"cache{way}InputTokens")) or 0 for way in ("Read", "Write")
        )
        total = None if fresh is None else fresh + read + written
        return Tokens(total, count(usage.get("outputTokens")), read, written)

    def choices(self, reply: Json) -> list[Any] | None:
        message = mapping(reply.get("output")).get("message")
        return [message] if isinstance(message, dict) else None

    def read_block(self, block: Json) -> Part | None:
        if len(block) != 1:
            return None
        ((kind, fields),) = block.items()
        match kind, fields:
            case "toolUse", dict():
                return tool_call(
                    fields.get("toolUseId"), fields.get("name"), fields.get("input", {})
                )
            case "toolResult", dict():
                content = mappings(fields.get("content"))
                parts = (
                    self.read_block(one) or plain_part(one.get("json", one)) for one in content
                )
                is_error = fields.get("status") == "error"
                return ToolResult(word(fields.get("toolUseId")), tuple(parts), is_error)
            case "reasoningContent", dict():
                return ThinkingPart(word(mapping(fields.get("reasoningText")).get("text")) or "")
            case "citationsContent", dict():
                return plain_part(
                    "".join(word(one.get("text")) or "" for one in mappings(fields.get("content")))
                )
            case "image" | "video" | "audio" | "document", {"source": dict(source)}:
                media_type = (
                    f"{'application' if kind == 'document' else kind}/{fields.get('format')}"
                )
                location = word(mapping(source.get("s3Location")).get("uri")) or ""
                return MediaPart(kind, media_type, word(source.get("bytes")), location)
            case "cachePoint", _:
                return TextPart("")
        return None

    def fit(self, body: Json) -> Fit:
        return (
            Fit.CERTAIN
            if body.keys() & {"inferenceConfig", "toolConfig"} and "messages" in body
            else Fit.NO
        )


class MessagesOnBedrock(_Bedrock, Messages):
    api = "bedrock-messages"
    price_flavor = "anthropic"

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return "anthropic_version" in body and "messages" in body

    def identity(self, body: Json) -> tuple[str | None, str | None]:
        """The reply names the model without its region, on which the price depends."""
        return word(body.get("id")), None

    def fit(self, body: Json) -> Fit:
        return Fit.CERTAIN if "bedrock" in str(body.get("anthropic_version")) else Fit.NO


class Invoke(Converse):
    """Any other model. Amazon's own answer as Converse does."""

    api = "bedrock-invoke"
    action = "invoke"
    body_keys = ("inputText",)
    growing_keys = ("delta", "generation", "outputText", "text")

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return is_from_sdk or bool(body.keys() & {"messages", "prompt", "inputText", "texts"})

    def is_last(self, data: Any) -> bool:
        return _METRICS in mapping(data) or super().is_last(data)

    def usage(self, body: Json) -> Any:
        if "embedding" in body:
            return {"inputTokens": body.get("inputTextTokenCount"), "outputTokens": 0}
        return super().usage(body)

    def fit(self, body: Json) -> Fit:
        return Fit.NO
