"""Recognising an LLM request among a program's HTTP traffic."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from sfa_logging._llm.answer import LARGEST_BODY, NOT_STORED, TOO_LARGE
from sfa_logging._llm.bodies import Bodies
from sfa_logging._llm.formats import WIRES, wires_at
from sfa_logging._llm.formats.wire import WireFormat, mapping
from sfa_logging._masking.text import learn_keys

_KEPT_PARAMETERS = ("api-version", "beta", "alt")
_UNREADABLE = f"{NOT_STORED}not a JSON object that can be read without consuming it]"


@dataclass(frozen=True, slots=True)
class HttpRequest:
    """Any request, from any client. The names of the headers are in lower case."""

    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes | None  # None if reading it would use it up

    @property
    def path(self) -> str:
        return unquote(urlsplit(self.url).path)


@dataclass(frozen=True, slots=True)
class LlmRequest:
    """`body` is a note if it cannot be stored. Neither `url` nor `headers` has credentials."""

    wire: WireFormat
    url: str
    headers: dict[str, str]
    body: Any
    model: str
    is_stream: bool
    attempt: int


def recognise(request: HttpRequest) -> LlmRequest | None:
    """Describe a request if it is an LLM call, and learn its key."""
    if request.method != "POST" or not (wires := wires_at(path := request.path)):
        return None
    # A client's own mapping may decode every header for each look-up.
    body, headers, url = _parsed(request.body), dict(request.headers.items()), urlsplit(request.url)
    if isinstance(body, dict):
        wire = next((one for one in wires if one.is_request(body, one.is_sender(headers))), None)
    else:
        wire = wires[0] if is_for_a_model(request) else None
    if wire is None:
        return None
    parameters = dict(parse_qsl(url.query))
    learn_keys("header", headers)
    learn_keys("parameter", parameters)
    query = "&".join(
        f"{name}={parameters[name]}" for name in _KEPT_PARAMETERS if name in parameters
    )
    retries = headers.get("x-stainless-retry-count", "")
    return LlmRequest(
        wire,
        url._replace(netloc=url.netloc.rpartition("@")[2], query=query, fragment="").geturl(),
        {name: headers[name] for name in wire.kept_headers if name in headers},
        body,
        wire.model(path, mapping(body)) or "unknown",
        wire.asks_for_stream(path, mapping(body)),
        int(retries) + 1 if retries.isdecimal() else 1,
    )


def sender_of(request: HttpRequest) -> WireFormat | None:
    """Return a format of the provider whose SDK sent a request."""
    return next((wire for wire in WIRES.values() if wire.is_sender(request.headers)), None)


def is_for_a_model(request: HttpRequest) -> bool:
    """Judge without the body: by the SDK that sends a request, or by where it goes."""
    wires = wires_at(request.path) if request.method == "POST" else []
    return bool(sender_of(request)) or any(not wire.has_common_path for wire in wires)


def _parsed(content: bytes | None) -> Any:
    if content and len(content) > LARGEST_BODY:
        return TOO_LARGE
    body = content and Bodies.get().parse(content.decode("utf-8-sig", "replace"))
    return body if isinstance(body, dict) else _UNREADABLE
