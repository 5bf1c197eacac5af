"""Recognising an LLM request among a program's HTTP traffic."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sfa_logging import _masking as masking
from sfa_logging._llm.answer import LARGEST_BODY, NOT_STORED, TOO_LARGE
from sfa_logging._llm.formats import wire_at
from sfa_logging._llm.formats.common import Wire, mapping, word
from sfa_logging._llm.sse import parse_body
from sfa_logging._masking import is_secret_key

KEPT_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
_KEPT_PARAMETERS = ("api-version", "beta")
_UNREADABLE = f"{NOT_STORED}not a JSON object that can be read without consuming it]"
# Endpoints of models whose calls are not captured, and which a replay must not reach either.
_OTHER_ENDPOINTS = (
    *("/completions", "/embeddings", "/api/chat", "/api/generate", "/converse", "/converse-stream"),
    *("generatecontent", "rawpredict"),
)


@dataclass(frozen=True, slots=True)
class LlmRequest:
    """`body` is a note if it cannot be stored. Neither `url` nor `headers` has credentials."""

    wire: Wire
    url: str
    headers: dict[str, str]
    body: Any
    attempt: int

    @property
    def model(self) -> str:
        return word(mapping(self.body).get("model")) or "unknown"


def recognise(http: Any, request: Any) -> LlmRequest | None:
    """Describe a request of the library `http` if it is an LLM call, and learn its key."""
    url = request.url
    if request.method != "POST" or not (wire := wire_at(url.path)):
        return None
    body = _body(http, request)
    if not (wire.is_request(body) if isinstance(body, dict) else is_for_a_model(request)):
        return None
    headers = dict(request.headers.items())
    _learn_keys("header", headers)
    _learn_keys("parameter", dict(url.params))
    kept = [f"{name}={url.params[name]}" for name in _KEPT_PARAMETERS if name in url.params]
    address = f"{url.scheme}://{url.netloc.decode()}{url.raw_path.decode().partition('?')[0]}"
    retries = headers.get("x-stainless-retry-count", "")
    return LlmRequest(
        wire,
        f"{address}?{'&'.join(kept)}" if kept else address,
        {name: headers[name] for name in KEPT_HEADERS if name in headers},
        body,
        int(retries) + 1 if retries.isdecimal() else 1,
    )


def is_for_a_model(request: Any) -> bool:
    """Judge without the body: by the SDK that sends a request, or by where it goes."""
    headers = request.headers
    sender = headers.get("user-agent", "").lower()
    if "openai" in sender or "anthropic" in sender or "anthropic-version" in headers:
        return True
    path: str = request.url.path.rstrip("/").lower()
    return str(request.method) == "POST" and path.endswith(_OTHER_ENDPOINTS)


def _body(http: Any, request: Any) -> Any:
    # `request.content` raises after a redirect, although the bytes are at hand.
    if not isinstance(request.stream, http.ByteStream):
        return _UNREADABLE
    content = b"".join(request.stream)
    if len(content) > LARGEST_BODY:
        return TOO_LARGE
    body = parse_body(content.decode("utf-8-sig", "replace"))
    return body if isinstance(body, dict) else _UNREADABLE


def _learn_keys(place: str, values: dict[str, str]) -> None:
    """A key given in code is unknown to the mask, and a server's error may repeat it."""
    for name, value in values.items():
        if name == "key" or (name != "cookie" and is_secret_key(name)):
            key = value.rpartition(" ")[2]
            # A local server's key is often a word, such as `placeholder`, that code and text have.
            is_word = key.isalpha() and key.islower() and len(key) < 16
            if len(key) >= masking.SHORTEST_SECRET and not is_word:
                masking.add_secret(key, f"{place} {name}")
