"""A response's HTTP headers: which are kept, and what they say about tokens and cost."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from sfa_logging._llm.bills import Tokens

_KEPT_NAMES = (
    "content-type",
    "request-id",
    "x-request-id",
    "retry-after",
    "retry-after-ms",
    "x-should-retry",
    "x-amzn-requestid",
    "x-amzn-errortype",
    "openai-model",
    "openai-processing-ms",
)
# Programs read these to pace themselves and to keep their own accounts.
_KEPT_PREFIXES = (
    "x-ratelimit-",
    "ratelimit",
    "anthropic-ratelimit-",
    "x-amzn-bedrock-",
    "x-litellm-response-cost",
)
# In an opaque exchange, these may tell the program where to go on.
_KEPT_IF_OPAQUE = (
    "content-disposition",
    "content-range",
    "etag",
    "last-modified",
    "link",
    "location",
    "x-goog-upload-status",
    "x-goog-upload-url",
)


def kept_response_headers(headers: Mapping[str, str], *, is_opaque: bool = False) -> dict[str, str]:
    """Return the headers that are stored and replayed. Names are in lower case."""
    kept = {}
    for name, value in headers.items():
        name = name.lower()
        if name in _KEPT_NAMES or name.startswith(_KEPT_PREFIXES):
            kept[name] = value
        if is_opaque and name in _KEPT_IF_OPAQUE:
            kept[name] = value
    return kept


def cost_in(headers: Mapping[str, str], *, is_stream: bool) -> float | None:
    """Return the US dollars that a LiteLLM gateway says it charged."""
    with suppress(ValueError):
        cost = float(headers.get("x-litellm-response-cost", ""))
        if is_stream and cost == 0:
            return None  # A stream's headers are sent before its cost is known.
        if 0 <= cost < 10**9:
            return cost
    return None


def tokens_in(headers: Mapping[str, str]) -> Tokens:
    """Return the counts that Bedrock's InvokeModel states for any model."""
    uncached = _bedrock_count(headers, "input")
    if uncached is None:
        return Tokens()
    read = _bedrock_count(headers, "cache-read-input") or 0
    written = _bedrock_count(headers, "cache-write-input") or 0
    output = _bedrock_count(headers, "output") or 0  # Embeddings have none.
    return Tokens(uncached + read + written, output, read, written)


def _bedrock_count(headers: Mapping[str, str], kind: str) -> int | None:
    text = headers.get(f"x-amzn-bedrock-{kind}-token-count", "")
    if text.isdecimal() and len(text) < 16:
        return int(text)
    return None
