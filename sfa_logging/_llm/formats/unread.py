"""Calls to models whose formats we do not read. They are kept, and count as unpriced."""

from __future__ import annotations

from sfa_logging._llm.bills import Tokens
from sfa_logging._llm.formats.chat_completions import OpenAiFormat
from sfa_logging._llm.json_values import Json, count

_PATHS = (
    "/images/generations",
    "/images/edits",
    "/images/variations",
    "/rerank",
    "/v1/ocr",
    "/v1/decisions",
    "/audio/speech",
    "/audio/transcriptions",
    "/audio/translations",
    "/v1/videos",
    "/v1/chat",
    "/v2/chat",
    "/v1/embed",
    "/v2/embed",
    "/v1/complete",
    ":predict",
    ":predictLongRunning",
    ":rawPredict",
    ":streamRawPredict",
)


class UnreadFormat(OpenAiFormat):
    """Images, audio, reranking and the like, on any host; and all that is new on a model's host."""

    api = provider = operation = "other"
    seller = None
    path = ""
    has_common_path = True
    body_keys = ()

    def is_at(self, path: str) -> bool:
        return path.endswith(_PATHS)

    def is_sender(self, headers: object) -> bool:
        return False

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return bool(body.keys() & {"model", "instances"})

    def model(self, path: str, body: Json) -> str | None:
        in_path = path.partition("/models/")[2].partition(":")[0]
        return super().model(path, body) or in_path

    def is_last(self, data: object) -> bool:
        return True  # We cannot tell.

    def tokens(self, usage: Json) -> Tokens:
        return Tokens(count(usage.get("input_tokens")), count(usage.get("output_tokens")))
