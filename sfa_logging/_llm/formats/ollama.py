"""Ollama's own API."""

from __future__ import annotations

from typing import Any

from sfa_logging._base.text import as_text
from sfa_logging._llm.bills import Tokens
from sfa_logging._llm.formats.assembly import StreamAssembly, grow
from sfa_logging._llm.formats.wire import FormatMatch, WireFormat, vectors_note
from sfa_logging._llm.framing import JsonLines
from sfa_logging._llm.json_values import Json, count, mapping, word
from sfa_logging._llm.parts import MediaPart, Part, ThinkingPart, ToolResult

_COUNTS = ("prompt_eval_count", "eval_count")


class _OllamaAssembly(StreamAssembly):
    """Joins the lines of a streamed reply."""

    def add(self, event: Json) -> None:
        _merge_delta(self.fields, event)


def _merge_delta(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if key in ("content", "thinking", "response") and isinstance(value, str):
            grow(whole, key, value)
        elif key == "message":
            _merge_delta(whole.setdefault(key, {}), mapping(value))
        elif isinstance(value, list) and type(whole.get(key)) is list:
            whole[key].extend(value)
        else:
            whole[key] = value


class _OllamaFormat(WireFormat):
    """What Ollama's endpoints share."""

    provider = "ollama"
    seller = None  # A model's name says nothing of what it costs here.
    framing = JsonLines
    assembly = _OllamaAssembly
    growing_keys = ("message", "response", "thinking")
    changing_keys = ("created_at",)
    base_url = "http://127.0.0.1:11434"
    base_url_variable = "OLLAMA_HOST"
    key_variable = "OLLAMA_API_KEY"

    def is_sender(self, headers: object) -> bool:
        return False  # Its other endpoints, such as the list of models, cost nothing.

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return "model" in body and super().is_request(body, is_from_sdk)

    def asks_for_stream(self, path: str, body: Json) -> bool:
        return body.get("stream") is not False

    def refusal(self, message: str) -> tuple[str, str]:
        return "application/json", as_text({"error": message})

    def is_last(self, data: Any) -> bool:
        return mapping(data).get("done") is True

    def finish_reason(self, body: Json) -> str | None:
        reason = word(body.get("done_reason"))
        if reason is None and self.is_last(body):
            reason = "stop"
        if reason == "stop" and mapping(body.get("message")).get("tool_calls"):
            return "tool_calls"
        return reason

    def usage(self, body: Json) -> Any:
        return {key: body[key] for key in _COUNTS if key in body} or None

    def tokens(self, usage: Json) -> Tokens:
        return Tokens(count(usage.get("prompt_eval_count")), count(usage.get("eval_count")))

    def match_body(self, body: Json) -> FormatMatch:
        if not self.is_request(body, is_from_sdk=False):
            return FormatMatch.NO
        if body.keys() & {"options", "keep_alive", "think"}:
            return FormatMatch.CERTAIN
        return FormatMatch.POSSIBLE

    def complete_base_url(self, address: str) -> str:
        """Return the URL that its clients make of an address such as `gpu-box` or `:8000`."""
        if "://" in address:
            return address
        host, slash, path = address.partition("/")
        if host.startswith(":"):
            host = "127.0.0.1" + host
        has_port = ":" in host.rpartition("]")[2]
        if not has_port:
            host += ":11434"
        return f"http://{host}{slash}{path}"

    def endpoint(self, base_path: str, model: str) -> str:
        return base_path.removesuffix("/api") + self.path


class OllamaChat(_OllamaFormat):
    """``POST /api/chat``."""

    api = "ollama-chat"
    path = "/api/chat"

    def read_turn(self, turn: Json, parts: list[Part]) -> list[Part]:
        images = turn.get("images")
        if isinstance(images, list):
            parts = parts + [MediaPart("image", data=image) for image in images if word(image)]
        if turn.get("role") == "tool" and not any(isinstance(part, ToolResult) for part in parts):
            name = word(turn.get("tool_name") or turn.get("name"))
            return [ToolResult(call_id=None, parts=tuple(parts), name=name)]
        if word(turn.get("thinking")):
            return [ThinkingPart(turn["thinking"]), *parts]
        return parts


class OllamaGenerate(_OllamaFormat):
    """``POST /api/generate``."""

    api = "ollama-generate"
    operation = "text_completion"
    path = "/api/generate"
    body_keys = ("prompt",)

    def choices(self, reply: Json) -> list[Any] | None:
        match reply:
            case {"response": str(text), "done": _}:
                return [{"role": "assistant", "content": text, "thinking": reply.get("thinking")}]
        return None


class OllamaEmbeddings(_OllamaFormat):
    """``POST /api/embed``, and the older ``/api/embeddings``."""

    api = "ollama-embeddings"
    operation = "embeddings"
    path = "/api/embed"
    body_keys = ("input", "prompt")

    def is_at(self, path: str) -> bool:
        return path.endswith((self.path, "/api/embeddings"))

    def asks_for_stream(self, path: str, body: Json) -> bool:
        return False

    def tokens(self, usage: Json) -> Tokens:
        if not usage:
            return Tokens()
        return super().tokens(usage)._replace(output=0)

    def choices(self, reply: Json) -> list[Any] | None:
        match reply:
            case {"embeddings": [list(), *_] as vectors}:
                return vectors_note(list(vectors))
            case {"embedding": list(vector)}:
                return vectors_note([vector])
        return None
