"""What the adapters of the HTTP clients have in common.

An adapter patches one client. An exchange records the answer to one request, and a playback is a
recorded answer or a refusal that the client gets in place of the server's. A request's true URL is
the one to which the proxy of `sfa-log run --proxy` forwards it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from http import HTTPStatus
from urllib.parse import urlsplit

from sfa_logging._capture.exchange import Exchange
from sfa_logging._capture.interception import Interception, intercept
from sfa_logging._capture.proxy.routes import TAKEN_HEADER, behind_proxy
from sfa_logging._capture.side_exchanges import SideExchange, WatchedHosts
from sfa_logging._capture.unseen import SeenCalls
from sfa_logging._llm.request import HttpRequest
from sfa_logging._replay.playback import Playback

# While the proxy forwards a request: the headers with which the program sent it.
FORWARDING: ContextVar[Mapping[str, str] | None] = ContextVar("forwarding", default=None)


@dataclass(slots=True)
class _OuterRequest:
    """A request that one client has intercepted, and may send through another."""

    request: HttpRequest
    is_in_flight: bool = True  # A task that was started meanwhile keeps seeing this object.

    def is_carried_by(self, inner: HttpRequest) -> bool:
        """Tell whether `inner` is this same request, and not another such as one for a token."""
        outer = self.request
        if not self.is_in_flight or inner.method != outer.method:
            return False
        if inner.body and outer.body and inner.body == outer.body:
            return True
        is_same_host = urlsplit(inner.url).hostname == urlsplit(outer.url).hostname
        return is_same_host and inner.path == outer.path


_outer_request: ContextVar[_OuterRequest | None] = ContextVar("sfa_outer_request", default=None)


@contextmanager
def sending(request: HttpRequest) -> Iterator[None]:
    """Within the block, leave an intercepted request alone if it comes to an adapter again.

    httpx's transport can be any other client: LiteLLM's is aiohttp.
    """
    outer = _OuterRequest(request)
    token = _outer_request.set(outer)
    try:
        yield
    finally:
        outer.is_in_flight = False
        with suppress(ValueError):  # A coroutine that is collected is closed in another context.
            _outer_request.reset(token)


def take(request: HttpRequest, set_header: Callable[[str, str], object]) -> Interception:
    """Intercept a request once, under its true URL, however many clients and proxies carry it.

    The result tells the adapter whether to record, answer or rewrite it. `set_header` is used to
    mark a request that is recorded here, so that our proxy only forwards it.
    """
    outer = _outer_request.get()
    if outer and outer.is_carried_by(request):
        return Interception()

    true_url = behind_proxy(request.url)
    forwarded_headers = FORWARDING.get() or {}
    if TAKEN_HEADER in forwarded_headers:  # The program that sent it has intercepted it.
        if true_url:
            set_header(TAKEN_HEADER, "1")
        return Interception()

    interception = intercept(_under_true_url(request))
    if interception.exchange and true_url:
        set_header(TAKEN_HEADER, "1")
    if interception.exchange and not isinstance(interception.exchange, SideExchange):
        SeenCalls.get().has_seen_a_call = True
    if interception.rewritten and true_url:
        proxy_url = request.url.removesuffix(request_target(true_url))
        url = proxy_url + request_target(interception.rewritten.url)
        return replace(interception, rewritten=replace(interception.rewritten, url=url))
    return interception


def needs_body(request: HttpRequest) -> bool:
    """Tell by its head whether a request is kept, so that its body is worth reading into memory."""
    request = _under_true_url(request)
    watched = WatchedHosts.get()
    return watched.is_for_a_model(request) or watched.entry_for(request) is not None


def _under_true_url(request: HttpRequest) -> HttpRequest:
    """Return a request as its server will get it, if it passes through a proxy of ours."""
    true_url = behind_proxy(request.url)
    if true_url or FORWARDING.get() is not None:
        return replace(request, url=true_url or request.url, is_proxied=True)
    return request


def request_target(url: str) -> str:
    """Return what follows the host in a URL: its path and query."""
    return urlsplit(url)._replace(scheme="", netloc="").geturl()


@contextmanager
def failing(exchange: Exchange | None) -> Iterator[None]:
    """Tell the exchange of whatever the block raises."""
    try:
        yield
    except BaseException as error:
        if exchange:
            exchange.fail(error)
        raise


def parse_headers(head: bytes | bytearray) -> dict[str, str]:
    """Return the headers that follow a request line, with their names in lower case."""
    headers = {}
    for line in head.decode("latin-1").split("\r\n")[1:]:
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    return headers


def as_sent(playback: Playback) -> bytes:
    """Return what a server would send, for a client to parse. A failed answer lacks its end."""
    if playback.status is None:
        return b""
    headers = {**playback.headers, "connection": "close"}
    if len(playback.chunks) > 1 or playback.failure:
        headers["transfer-encoding"] = "chunked"
        body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in playback.chunks if chunk)
        if not playback.failure:
            body += b"0\r\n\r\n"
    else:
        body = b"".join(playback.chunks)
        headers["content-length"] = str(len(body))

    head = f"HTTP/1.1 {playback.status} {_reason_phrase(playback.status)}\r\n"
    for name, value in headers.items():
        head += f"{name}: {value}\r\n"
    return head.encode("latin-1", "replace") + b"\r\n" + body


def _reason_phrase(status: int) -> str:
    try:
        return HTTPStatus(status).phrase
    except ValueError:  # such as Anthropic's 529
        return ""
