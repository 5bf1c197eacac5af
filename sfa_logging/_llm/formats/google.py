"""Gemini, by its own API or on Vertex AI, and Anthropic's models there. The URL names the model."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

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
    vectors_note,
    word,
)
from sfa_logging._llm.framing import ServerEvent, ServerSentEvents
from sfa_logging._llm.parts import MediaPart, Part, ThinkingPart, plain_part, tool_call, tool_result
from sfa_logging._llm.prices import Bill, Tokens
from sfa_logging._masking.values import DEEPEST_NESTING, snapshot

_MODEL = re.compile(r"(?<=/)[^/:]+(?=:\w+/?(?:\?|$))")
_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
_REASONS = {"STOP": "stop", "MAX_TOKENS": "length", **dict.fromkeys(_FILTERS, "content_filter")}
_TEXT_KEYS = {"text", "thought", "thoughtSignature", "thought_signature"}
_ELEMENT = "element"
_STEP = re.compile(r"\.([^.\[]+)|\[(\d{1,18})\]|\['([^']*)'\]")


class _ModelInUrl(WireFormat):
    seller: str | None = "google"
    has_common_path = False
    methods: tuple[str, ...]

    def is_at(self, path: str) -> bool:
        return path.endswith(self.methods)

    def model(self, path: str, body: Json) -> str | None:
        return found[0] if (found := _MODEL.search(path)) else None

    def served_by(self, url: str) -> str:
        return "gcp.vertex_ai" if "/publishers/" in url else "gcp.gemini"

    def with_model(self, url: str, body: Json, model: str) -> tuple[str, Json]:
        return _MODEL.sub(lambda _: model.removeprefix("models/"), url), body


class _EventsOrArray(ServerSentEvents):
    """Without ``alt=sse``, a stream is one JSON array that grows."""

    def __init__(self) -> None:
        super().__init__()
        self._is_array: bool | None = None
        self._rest = bytearray()

    def feed(self, chunk: bytes) -> Iterator[tuple[str, Any]]:
        if self._is_array is None:
            self._is_array = chunk.lstrip().startswith(b"[")
        return self._elements(chunk) if self._is_array else super().feed(chunk)

    def _elements(self, chunk: bytes) -> Iterator[tuple[str, Any]]:
        self._rest += chunk
        if b"}" not in chunk:
            return
        text, end = self._rest.decode("utf-8", "surrogateescape"), 0
        with suppress(ValueError, RecursionError):
            while True:
                element, end = json.JSONDecoder().raw_decode(text, text.index("{", end))
                yield _ELEMENT, snapshot(element)
        self._rest = bytearray(text[end:].encode("utf-8", "surrogateescape"))

    @staticmethod
    def encode(events: Iterable[ServerEvent]) -> Iterator[bytes]:
        listed = list(events)
        if not listed or listed[0]["type"] != _ELEMENT:
            return ServerSentEvents.encode(listed)
        texts = (("," if n else "[") + as_text(one["data"]) for n, one in enumerate(listed))
        return (text.encode("utf-8", "replace") for text in chain(texts, "]"))


class _Chunks(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._candidates: dict[int, Json] = {}
        self._parts: dict[int, list[Json]] = {}

    def add(self, event: Json) -> None:
        super().add(event)
        for candidate in mappings(event.get("candidates")):
            index = count(candidate.get("index")) or 0
            self._candidates.setdefault(index, {}).update(candidate)
            for part in mappings(mapping(candidate.get("content")).get("parts")):
                _extend(self._parts.setdefault(index, []), part)

    def body(self) -> Json:
        candidates = [
            {**fields, "content": {"role": "model", "parts": joined(self._parts.get(index, []))}}
            for index, fields in sorted(self._candidates.items())
        ]
        return {**self.fields, "candidates": candidates}


def _extend(parts: list[Json], part: Json) -> None:
    last = parts[-1] if parts else {}
    call, begun = mapping(part.get("functionCall")), mapping(last.get("functionCall"))
    is_text = "text" in last and isinstance(part.get("text"), str)
    if is_text and last.get("thought") == part.get("thought") and "thoughtSignature" not in last:
        grow(last, "text", part.pop("text"))
        last.update(part)
    elif "functionCall" in part and begun.pop("willContinue", None):
        begun.update(call)
        _take_partial_arguments(begun)
    elif part != {"text": ""}:
        parts.append(part)
        _take_partial_arguments(call)


def _take_partial_arguments(call: Json) -> None:
    """Vertex can stream a call's arguments as values at paths such as ``$.files[0].name``."""
    for piece in mappings(call.pop("partialArgs", None)):
        found = _STEP.findall(str(piece.get("jsonPath")))[:DEEPEST_NESTING]
        steps = [int(index) if index else name or quoted for name, index, quoted in found]
        owner: Any = call
        key: str | int = "args"
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            for step in steps:
                owner, key = _slot(owner, key, [] if isinstance(step, int) else {}), step
            if "stringValue" in piece:
                owner[key] = _slot(owner, key, "") + piece["stringValue"]
            else:
                _slot(owner, key, piece.get("numberValue", piece.get("boolValue")))


def _slot(owner: Any, key: str | int, default: object) -> Any:
    if not isinstance(owner, list):
        return owner.setdefault(key, default)
    if key == len(owner):
        owner.append(default)
    return owner[int(key)]


def _field(owner: Json, name: str) -> Any:
    """The API takes both spellings of a name, and the SDK's objects have the second."""
    return owner.get(name) or owner.get(_SNAKE[name])


_NAMES = ("functionCall", "functionResponse", "inlineData", "fileData", "mimeType", "fileUri")
_SNAKE = {name: re.sub("([A-Z])", r"_\1", name).lower() for name in (*_NAMES, "systemInstruction")}


class Gemini(_ModelInUrl):
    api = "gemini"
    provider = "google"
    operation = "generate_content"
    methods: tuple[str, ...] = (":generateContent", ":streamGenerateContent")
    body_keys: tuple[str, ...] = ("contents",)
    framing = _EventsOrArray
    assembly = _Chunks
    growing_keys = ("text", "stringValue")
    base_url = "https://generativelanguage.googleapis.com"
    base_url_variable = "GOOGLE_GEMINI_BASE_URL"
    key_variable = "GEMINI_API_KEY"

    def is_sender(self, headers: Mapping[str, str]) -> bool:
        return "google-genai-sdk" in headers.get("user-agent", "")

    def asks_for_stream(self, path: str, body: Json) -> bool:
        return ":stream" in path

    def is_last(self, data: Any) -> bool:
        return self.finish_reason(mapping(data)) is not None

    def finish_reason(self, body: Json) -> str | None:
        for candidate in mappings(body.get("candidates"))[:1]:
            reason = word(candidate.get("finishReason"))
            parts = mappings(mapping(candidate.get("content")).get("parts"))
            if reason == "STOP" and any("functionCall" in part for part in parts):
                return "tool_calls"
            return _REASONS.get((reason or "").removeprefix("IMAGE_"), reason)
        return "content_filter" if mapping(body.get("promptFeedback")).get("blockReason") else None

    def usage(self, body: Json) -> Any:
        return body.get("usageMetadata")

    def tokens(self, usage: Json) -> Tokens:
        """A count of 0 is left out."""
        if count(usage.get("promptTokenCount")) is None:
            return Tokens()

        def total(*names: str) -> int:
            return sum(count(usage.get(f"{name}TokenCount")) or 0 for name in names)

        return Tokens(
            total("prompt", "toolUsePrompt"),
            total("candidates", "thoughts"),
            total("cachedContent"),
        )

    def identity(self, body: Json) -> tuple[str | None, str | None]:
        return word(body.get("responseId")), word(body.get("modelVersion"))

    def bill(self, body: Json) -> Bill:
        bill, usage = super().bill(body), mapping(self.usage(body))
        tier = str(usage.get("serviceTier") or usage.get("trafficType")).rpartition("_")[2].lower()
        grounds = (
            mapping(one.get("groundingMetadata")) for one in mappings(body.get("candidates"))
        )
        queries = (one.get("webSearchQueries") for one in grounds)
        searches = sum(len(listed) for listed in queries if isinstance(listed, list))
        if str(body.get("modelVersion")).startswith("gemini-2"):  # paid by the prompt
            searches = min(searches, 1)
        charge = bill.charges[0]._replace(units={"web_searches": searches})
        return bill._replace(charges=[charge], context={"service_tier": tier})

    def instructions(self, request: Json) -> Any:
        given = _field(request, "systemInstruction")
        return mapping(given).get("parts", given)

    def choices(self, reply: Json) -> list[Any] | None:
        if isinstance(reply.get("candidates"), list) or "promptFeedback" in reply:
            contents = (one.get("content") for one in mappings(reply.get("candidates")))
            return [{"role": "model", **mapping(content)} for content in contents]
        return None

    def read_block(self, block: Json) -> Part | None:
        if isinstance(text := block.get("text"), str):
            is_ours = all(key in _TEXT_KEYS or value is None for key, value in block.items())
            return (
                (ThinkingPart(text) if block.get("thought") else plain_part(text))
                if is_ours
                else None
            )
        if call := mapping(_field(block, "functionCall")):
            return tool_call(call.get("id"), call.get("name"), call.get("args") or {})
        if answer := mapping(_field(block, "functionResponse")):
            given = answer.get("response")
            is_error = bool(mapping(given).get("error"))
            if list(mapping(given)) in (["output"], ["error"]):  # The API takes only an object.
                (given,) = mapping(given).values()
            result = tool_result(answer.get("id"), given, is_error=is_error)
            media = filter(None, map(self.read_block, mappings(answer.get("parts"))))
            return replace(result, parts=(*result.parts, *media), name=word(answer.get("name")))
        if medium := mapping(_field(block, "inlineData") or _field(block, "fileData")):
            media_type = word(_field(medium, "mimeType"))
            kind = (media_type or "").partition("/")[0]
            kind = kind if kind in ("image", "audio", "video") else "file"
            # The SDK sends the URL-safe alphabet, which a data URL does not take.
            data = (word(medium.get("data")) or "").replace("-", "+").replace("_", "/")
            return MediaPart(kind, media_type, data or None, word(_field(medium, "fileUri")) or "")
        return None

    def fit(self, body: Json) -> Fit:
        return Fit.CERTAIN if self.is_request(body, False) else Fit.NO

    def endpoint(self, base_path: str, model: str) -> str:
        version = "" if re.search(r"/v1\w*(/|$)", base_path) else "/v1beta"
        return f"{base_path}{version}/models/{model}{self.methods[0]}"

    def key_headers(self, key: str) -> dict[str, str]:
        is_access_token = key.startswith("ya29.")  # as Vertex takes
        return super().key_headers(key) if is_access_token else {"x-goog-api-key": key}


class GeminiEmbeddings(Gemini):
    api = "gemini-embeddings"
    operation = "embeddings"
    methods = (":batchEmbedContents", ":embedContent")
    body_keys = ("requests", "content", "instances")

    def is_at(self, path: str) -> bool:
        return super().is_at(path) or (path.endswith(":predict") and "embedding" in path)

    def usage(self, body: Json) -> Any:
        facts = (
            mapping(one.get("embeddings")).get("statistics")
            for one in mappings(body.get("predictions"))
        )
        counted = sum(count(mapping(one).get("token_count")) or 0 for one in facts)
        return {"promptTokenCount": counted} if counted else super().usage(body)

    def turns(self, request: Json) -> Any:
        listed = mappings(request.get("requests")) or mappings(request.get("instances"))
        contents = [one.get("content") for one in listed or [request]]
        if not all("parts" in mapping(one) or (listed and word(one)) for one in contents):
            return None
        return [{"role": "user", "parts": mapping(one).get("parts", one)} for one in contents]

    def choices(self, reply: Json) -> list[Any] | None:
        predicted = [one.get("embeddings") for one in mappings(reply.get("predictions"))]
        found = mappings(reply.get("embeddings") or predicted or [reply.get("embedding")])
        vectors = [one["values"] for one in found if "values" in one]
        return vectors_note(vectors) if vectors else None

    def with_model(self, url: str, body: Json, model: str) -> tuple[str, Json]:
        named = {"model": f"models/{model.removeprefix('models/')}"}
        if requests := mappings(body.get("requests")):
            body = {**body, "requests": [{**one, **named} for one in requests]}
        return super().with_model(url, body | named if "model" in body else body, model)

    def fit(self, body: Json) -> Fit:
        return Fit.NO if self.turns(body) is None else Fit.CERTAIN


class MessagesOnVertex(_ModelInUrl, Messages):
    api = "vertex-messages"
    price_flavor = "anthropic"
    methods = (":rawPredict", ":streamRawPredict")
    base_url = "https://aiplatform.googleapis.com/v1"
    base_url_variable = "ANTHROPIC_VERTEX_BASE_URL"
    key_variable = "CLOUDSDK_AUTH_ACCESS_TOKEN"

    def is_at(self, path: str) -> bool:
        return super().is_at(path) and "/count-tokens:" not in path

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return "anthropic_version" in body

    def fit(self, body: Json) -> Fit:
        return Fit.CERTAIN if "vertex" in str(body.get("anthropic_version")) else Fit.NO

    def endpoint(self, base_path: str, model: str) -> str:
        return f"{base_path}/publishers/anthropic/models/{model}:rawPredict"
