"""Recognising an LLM request among a program's HTTP traffic.

A wire format is one API's way of asking and answering, such as Anthropic's Messages.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from sfa_logging._base.runtime import warn
from sfa_logging._llm.answer import LARGEST_BODY, NOT_STORED, TOO_LARGE
from sfa_logging._llm.bodies import Bodies
from sfa_logging._llm.compression import BodyDecoder, MissingDecompressorError
from sfa_logging._llm.formats import WIRES, wires_at
from sfa_logging._llm.formats.wire import WireFormat
from sfa_logging._llm.json_values import mapping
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
    is_proxied: bool = False  # whether it goes through the proxy of `sfa-log run`

    @property
    def path(self) -> str:
        return unquote(urlsplit(self.url).path)

    @property
    def has_body(self) -> bool:
        """Whether the headers announce a body."""
        return self.headers.get("content-length", "0") != "0" or "transfer-encoding" in self.headers

    @property
    def storable_size(self) -> int | None:
        """The size that the headers give the body, unless they give none or it is too large."""
        length = self.headers.get("content-length", "")
        if length.isdecimal() and int(length) <= LARGEST_BODY:
            return int(length)
        return None


@dataclass(frozen=True, slots=True)
class LlmRequest:
    """A request that a wire format knows. Neither `url` nor `headers` has credentials."""

    wire: WireFormat
    url: str
    headers: dict[str, str]
    body: Any  # a note, if it cannot be stored
    model: str
    is_stream: bool
    attempt: int


def recognise(request: HttpRequest) -> LlmRequest | None:
    """Describe a request if it is an LLM call. Its API key is masked from then on."""
    if request.method != "POST" or not wires_at(request.path):
        return None
    body = _parsed_body(request)
    # A copy, since a client's own mapping may decode every header for each look-up.
    headers = dict(request.headers.items())
    wire = _format_of(request, headers, body)
    if wire is None:
        return None
    return describe_call(replace(request, headers=headers), wire, body)


def describe_call(request: HttpRequest, wire: WireFormat, body: Any) -> LlmRequest:
    """Describe a request of a known format, given its parsed body. Its API key gets masked.

    The key is remembered as a secret of this process, since an error may repeat it.
    """
    path = request.path
    headers = dict(request.headers.items())
    learn_keys("header", headers)
    learn_keys("parameter", dict(parse_qsl(urlsplit(request.url).query)))
    return LlmRequest(
        wire=wire,
        url=_without_credentials(request.url),
        headers={name: headers[name] for name in wire.kept_headers if name in headers},
        body=body,
        model=wire.model(path, mapping(body)) or "unknown",
        is_stream=wire.asks_for_stream(path, mapping(body)),
        attempt=_attempt_number(headers),
    )


def sender_of(request: HttpRequest) -> WireFormat | None:
    """Return a format of the provider whose SDK sent a request."""
    for wire in WIRES.values():
        if wire.is_sender(request.headers):
            return wire
    return None


def is_for_a_model(request: HttpRequest) -> bool:
    """Tell without the body whether a request is for a model: by its SDK, or by its path."""
    if sender_of(request):
        return True
    if request.method != "POST":
        return False
    return any(not wire.has_common_path for wire in wires_at(request.path))


def _format_of(request: HttpRequest, headers: dict[str, str], body: Any) -> WireFormat | None:
    for wire in wires_at(request.path):
        if isinstance(body, dict):
            if wire.is_request(body, wire.is_sender(headers)):
                return wire
        elif is_for_a_model(request):
            return wire
    return None


def _parsed_body(request: HttpRequest) -> Any:
    """Return the body's JSON object, or a note on why there is none."""
    content = request.body
    if not content:
        return _UNREADABLE
    decoder = BodyDecoder(request.headers.get("content-encoding", ""), LARGEST_BODY)
    try:
        content = decoder.decode(content)
    except MissingDecompressorError as error:
        warn(f"an LLM call's request is not stored: {error}", topic="encoding")
        return f"{NOT_STORED}{error}]"
    if len(content) > LARGEST_BODY:
        return TOO_LARGE
    body = Bodies.get().parse(content.decode("utf-8-sig", "replace"))
    if not isinstance(body, dict):
        return _UNREADABLE
    return body


def _without_credentials(url: str) -> str:
    """Drop a URL's user and password, and each parameter that is not known to be harmless."""
    parts = urlsplit(url)
    parameters = dict(parse_qsl(parts.query))
    kept = [f"{name}={parameters[name]}" for name in _KEPT_PARAMETERS if name in parameters]
    host = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=host, query="&".join(kept), fragment="").geturl()


def _attempt_number(headers: dict[str, str]) -> int:
    retries = headers.get("x-stainless-retry-count", "")
    if retries.isdecimal():
        return int(retries) + 1
    return 1
