"""Gemini, by its own API or on Vertex AI, and Anthropic's models there. The URL names the model."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from sfa_logging._llm.bills import Bill, Tokens
from sfa_logging._llm.formats.anthropic import AnthropicMessages
from sfa_logging._llm.formats.assembly import StreamAssembly
from sfa_logging._llm.formats.gemini_streams import (
    CodeAssistAssembly,
    GeminiAssembly,
    GeminiFraming,
)
from sfa_logging._llm.formats.wire import FormatMatch, WireFormat, vectors_note
from sfa_logging._llm.json_values import Json, count, mapping, mappings, word
from sfa_logging._llm.parts import (
    MediaPart,
    Part,
    ThinkingPart,
    ToolResult,
    plain_part,
    tool_call,
    tool_result,
)
from sfa_logging._llm.provider_tools import ProviderToolRun, tool_note

_MODEL = re.compile(r"(?<=/)[^/:]+(?=:\w+/?(?:\?|$))")  # as in /models/NAME:generateContent
_REASONS = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "SAFETY": "content_filter",
    "RECITATION": "content_filter",
    "BLOCKLIST": "content_filter",
    "PROHIBITED_CONTENT": "content_filter",
    "SPII": "content_filter",
    "MODEL_ARMOR": "content_filter",
}
_TEXT_KEYS = {"text", "thought", "thoughtSignature", "thought_signature"}
_PROVIDERS_PARTS = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")
_SNAKE_CASE = {
    "fileData": "file_data",
    "fileUri": "file_uri",
    "functionCall": "function_call",
    "functionResponse": "function_response",
    "inlineData": "inline_data",
    "mimeType": "mime_type",
    "systemInstruction": "system_instruction",
}


class _GoogleFormat(WireFormat):
    """What Google's endpoints share: a path that ends in ``<model>:<method>``."""

    seller: str | None = "google"
    has_common_path = False
    methods: tuple[str, ...]

    def is_at(self, path: str) -> bool:
        return path.endswith(self.methods)

    def model(self, path: str, body: Json) -> str | None:
        found = _MODEL.search(path)
        if not found:
            return None
        return found[0]

    def served_by(self, url: str) -> str:
        if "/publishers/" in url:
            return "gcp.vertex_ai"
        return "gcp.gemini"

    def with_model(self, url: str, body: Json, model: str) -> tuple[str, Json]:
        return _MODEL.sub(lambda _: model.removeprefix("models/"), url), body


def _field(owner: Json, name: str) -> Any:
    """Return a field by its name in camel case or in snake case. The API takes both."""
    return owner.get(name) or owner.get(_SNAKE_CASE[name])


class GeminiGenerateContent(_GoogleFormat):
    """``POST /models/<model>:generateContent``, and its stream."""

    api = "gemini"
    provider = "google"
    operation = "generate_content"
    methods: tuple[str, ...] = (":generateContent", ":streamGenerateContent")
    body_keys: tuple[str, ...] = ("contents",)
    framing = GeminiFraming
    assembly: type[StreamAssembly] = GeminiAssembly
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

    def stream_error(self, event: Json) -> str | None:
        message = self.error(event)
        code = count(mapping(event.get("error")).get("code"))
        if message and code:
            return f"HTTP {code}: {message}"
        return message

    def finish_reason(self, body: Json) -> str | None:
        candidates = mappings(body.get("candidates"))
        if not candidates:
            if mapping(body.get("promptFeedback")).get("blockReason"):
                return "content_filter"
            return None
        reason = word(candidates[0].get("finishReason"))
        parts = mappings(mapping(candidates[0].get("content")).get("parts"))
        if reason == "STOP" and any("functionCall" in part for part in parts):
            return "tool_calls"
        return _REASONS.get((reason or "").removeprefix("IMAGE_"), reason)

    def usage(self, body: Json) -> Any:
        return body.get("usageMetadata")

    def tokens(self, usage: Json) -> Tokens:
        if count(usage.get("promptTokenCount")) is None:
            return Tokens()

        def counted(kind: str) -> int:
            return count(usage.get(f"{kind}TokenCount")) or 0  # Google leaves out a count of 0.

        return Tokens(
            input=counted("prompt") + counted("toolUsePrompt"),
            output=counted("candidates") + counted("thoughts"),
            cache_read=counted("cachedContent"),
            reasoning=counted("thoughts"),
        )

    def identity(self, body: Json) -> tuple[str | None, str | None]:
        return word(body.get("responseId")), word(body.get("modelVersion"))

    def bill(self, body: Json) -> Bill:
        bill = super().bill(body)
        usage = mapping(self.usage(body))
        tier = str(usage.get("serviceTier") or usage.get("trafficType")).rpartition("_")[2].lower()
        distinct_queries: set[str] = set()
        for candidate in mappings(body.get("candidates")):
            distinct_queries.update(_search_queries(candidate))
        searches = billed_searches(str(body.get("modelVersion")), len(distinct_queries))
        charge = bill.charges[0]._replace(units={"web_searches": searches})
        return bill._replace(charges=[charge], context={"service_tier": tier})

    def provider_tools(self, body: Json) -> list[ProviderToolRun]:
        runs = []
        for candidate in mappings(body.get("candidates")):
            parts = mappings(mapping(candidate.get("content")).get("parts"))
            runs += _tools_in_parts(parts)
            if not any("toolCall" in part for part in parts):  # which would tell of the same
                runs += _tools_in_metadata(candidate)
        return runs

    def instructions(self, request: Json) -> Any:
        given = _field(request, "systemInstruction")
        return mapping(given).get("parts", given)

    def choices(self, reply: Json) -> list[Any] | None:
        if isinstance(reply.get("candidates"), list) or "promptFeedback" in reply:
            contents = (one.get("content") for one in mappings(reply.get("candidates")))
            return [{"role": "model", **mapping(content)} for content in contents]
        return None

    def read_block(self, block: Json) -> Part | None:
        text = block.get("text")
        if isinstance(text, str):
            if any(key not in _TEXT_KEYS and value is not None for key, value in block.items()):
                return None  # It is another format's.
            if block.get("thought"):
                return ThinkingPart(text)
            return plain_part(text)
        call = mapping(_field(block, "functionCall"))
        if call:
            return tool_call(call.get("id"), call.get("name"), call.get("args") or {})
        response = mapping(_field(block, "functionResponse"))
        if response:
            return self._read_result(response)
        medium = mapping(_field(block, "inlineData") or _field(block, "fileData"))
        if medium:
            return _read_medium(medium)
        for key in _PROVIDERS_PARTS:
            if isinstance(block.get(key), dict):
                return tool_note(key, block[key])
        return None

    def _read_result(self, response: Json) -> ToolResult:
        content = response.get("response")
        is_error = bool(mapping(content).get("error"))
        # The API takes only an object, so SDKs wrap a plain value in one.
        if list(mapping(content)) in (["output"], ["error"]):
            (content,) = mapping(content).values()
        result = tool_result(response.get("id"), content, is_error=is_error)
        attached = [self.read_block(block) for block in mappings(response.get("parts"))]
        parts = result.parts + tuple(part for part in attached if part)
        return ToolResult(result.call_id, parts, is_error, name=word(response.get("name")))

    def match_body(self, body: Json) -> FormatMatch:
        if self.is_request(body, is_from_sdk=False):
            return FormatMatch.CERTAIN
        return FormatMatch.NO

    def endpoint(self, base_path: str, model: str) -> str:
        return f"{with_api_version(base_path)}/models/{model}{self.methods[0]}"

    def key_headers(self, key: str) -> dict[str, str]:
        if key.startswith("ya29."):  # an access token, as Vertex takes
            return super().key_headers(key)
        return {"x-goog-api-key": key}


class GeminiCodeAssist(GeminiGenerateContent):
    """``POST /v1internal:generateContent``, which Gemini CLI calls after a Google sign-in.

    It wraps Gemini's request in `request`, and its reply in `response`.
    """

    api = "gemini-code-assist"
    methods = ("/v1internal:generateContent", "/v1internal:streamGenerateContent")
    assembly = CodeAssistAssembly
    base_url = "https://cloudcode-pa.googleapis.com"
    base_url_variable = "CODE_ASSIST_ENDPOINT"
    key_variable = "GOOGLE_CLOUD_ACCESS_TOKEN"

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return "contents" in mapping(body.get("request"))

    def model(self, path: str, body: Json) -> str | None:
        return word(body.get("model"))

    def turns(self, request: Json) -> Any:
        return mapping(request.get("request")).get("contents")

    def instructions(self, request: Json) -> Any:
        return super().instructions(mapping(request.get("request")))

    def finish_reason(self, body: Json) -> str | None:
        return super().finish_reason(_unwrapped(body))

    def usage(self, body: Json) -> Any:
        return super().usage(_unwrapped(body))

    def identity(self, body: Json) -> tuple[str | None, str | None]:
        return super().identity(_unwrapped(body))

    def bill(self, body: Json) -> Bill:
        return super().bill(_unwrapped(body))

    def provider_tools(self, body: Json) -> list[ProviderToolRun]:
        return super().provider_tools(_unwrapped(body))

    def choices(self, reply: Json) -> list[Any] | None:
        return super().choices(mapping(reply.get("response")))

    def endpoint(self, base_path: str, model: str) -> str:
        return base_path + self.methods[0]

    def with_model(self, url: str, body: Json, model: str) -> tuple[str, Json]:
        return url, {**body, "model": model}


def _unwrapped(reply: Json) -> Json:
    return mapping(reply.get("response")) or reply


def with_api_version(base_path: str) -> str:
    """Return a base URL's path, with Google's default API version if it names none."""
    if re.search(r"/v1\w*(/|$)", base_path):
        return base_path
    return base_path + "/v1beta"


def billed_searches(model: str, distinct_queries: int) -> int:
    """Return how many searches are paid for: with Gemini 2 at most one, later one per query."""
    if model.removeprefix("models/").startswith("gemini-2"):
        return min(distinct_queries, 1)
    return distinct_queries


def _search_queries(candidate: Json) -> list[str]:
    queries = mapping(candidate.get("groundingMetadata")).get("webSearchQueries")
    if not isinstance(queries, list):
        return []
    return [query for query in queries if word(query)]


def _tools_in_parts(parts: list[Json]) -> list[ProviderToolRun]:
    """Return the tools that have a part for their call, which a part for the result follows."""
    runs = []
    for part in parts:
        call = mapping(part.get("toolCall"))
        if call:
            name = str(call.get("toolType", "tool")).lower()
            runs.append(ProviderToolRun(name, call.get("args"), call_id=word(call.get("id"))))
        elif "executableCode" in part:
            runs.append(ProviderToolRun("code_execution", part["executableCode"]))
        elif runs and "codeExecutionResult" in part:
            result = mapping(part["codeExecutionResult"])
            is_error = result.get("outcome", "OUTCOME_OK") != "OUTCOME_OK"
            runs[-1] = runs[-1]._replace(result=result.get("output"), is_error=is_error)
        elif "toolResponse" in part:
            response = mapping(part["toolResponse"])
            for index, run in enumerate(runs):
                if run.call_id == response.get("id") and run.result is None:
                    runs[index] = run._replace(result=response.get("response"))
                    break
    return runs


def _tools_in_metadata(candidate: Json) -> list[ProviderToolRun]:
    """Return the tools of which only a candidate's metadata tells."""
    runs = []
    sources = mapping(candidate.get("groundingMetadata")).get("groundingChunks")
    queries = _search_queries(candidate)
    if queries:
        runs.append(ProviderToolRun("google_search", {"queries": queries}, sources))
    elif any("retrievedContext" in source for source in mappings(sources)):
        runs.append(ProviderToolRun("file_search", {}, sources))
    for page in mappings(mapping(candidate.get("urlContextMetadata")).get("urlMetadata")):
        status = str(page.get("urlRetrievalStatus"))
        arguments = {"url": page.get("retrievedUrl")}
        is_error = not status.endswith("SUCCESS")
        runs.append(ProviderToolRun("url_context", arguments, status, is_error=is_error))
    return runs


def _read_medium(medium: Json) -> MediaPart:
    media_type = word(_field(medium, "mimeType"))
    kind = (media_type or "").partition("/")[0]
    if kind not in ("image", "audio", "video"):
        kind = "file"
    # The SDK sends base64's URL-safe alphabet, which a data URL does not take.
    data = (word(medium.get("data")) or "").replace("-", "+").replace("_", "/")
    return MediaPart(kind, media_type, data or None, word(_field(medium, "fileUri")) or "")


class GeminiEmbeddings(GeminiGenerateContent):
    """Embeddings, by Gemini's own methods or by Vertex's ``:predict``."""

    api = "gemini-embeddings"
    operation = "embeddings"
    methods = (":batchEmbedContents", ":embedContent")
    body_keys = ("requests", "content", "instances")

    def is_at(self, path: str) -> bool:
        return super().is_at(path) or (path.endswith(":predict") and "embedding" in path)

    def usage(self, body: Json) -> Any:
        tokens = 0
        for prediction in mappings(body.get("predictions")):
            statistics = mapping(mapping(prediction.get("embeddings")).get("statistics"))
            tokens += count(statistics.get("token_count")) or 0
        if tokens:
            return {"promptTokenCount": tokens}
        return super().usage(body)

    def turns(self, request: Json) -> Any:
        batch = mappings(request.get("requests")) or mappings(request.get("instances"))
        turns = []
        for item in batch or [request]:
            content = item.get("content")
            if "parts" in mapping(content):
                turns.append({"role": "user", "parts": item["content"]["parts"]})
            elif batch and word(content):
                turns.append({"role": "user", "parts": content})
            else:
                return None
        return turns

    def choices(self, reply: Json) -> list[Any] | None:
        predicted = [one.get("embeddings") for one in mappings(reply.get("predictions"))]
        embeddings = mappings(reply.get("embeddings") or predicted or [reply.get("embedding")])
        vectors = [embedding["values"] for embedding in embeddings if "values" in embedding]
        if not vectors:
            return None
        return vectors_note(vectors)

    def with_model(self, url: str, body: Json, model: str) -> tuple[str, Json]:
        named = {"model": f"models/{model.removeprefix('models/')}"}
        requests = mappings(body.get("requests"))
        if requests:
            body = {**body, "requests": [request | named for request in requests]}
        if "model" in body:
            body = body | named
        return super().with_model(url, body, model)

    def match_body(self, body: Json) -> FormatMatch:
        if self.turns(body) is None:
            return FormatMatch.NO
        return FormatMatch.CERTAIN


class MessagesOnVertex(_GoogleFormat, AnthropicMessages):
    """Anthropic's Messages API on Vertex AI."""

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

    def match_body(self, body: Json) -> FormatMatch:
        if "vertex" in str(body.get("anthropic_version")):
            return FormatMatch.CERTAIN
        return FormatMatch.NO

    def endpoint(self, base_path: str, model: str) -> str:
        return f"{base_path}/publishers/anthropic/models/{model}:rawPredict"
