"""What the adapters of the HTTP clients have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from http import HTTPStatus

from sfa_logging._capture.exchange import Exchange
from sfa_logging._capture.interception import intercept
from sfa_logging._capture.proxy.routes import TAKEN_HEADER, behind_proxy
from sfa_logging._capture.unseen import SeenCalls
from sfa_logging._llm.request import HttpRequest
from sfa_logging._replay.playback import Playback

# While the proxy forwards a request: the headers with which the program sent it.
FORWARDING: ContextVar[Mapping[str, str] | None] = ContextVar("forwarding", default=None)


def take(
    request: HttpRequest, set_header: Callable[[str, str], object]
) -> tuple[Exchange | None, Playback | None]:
    """Intercept a request under its true URL, and keep a proxy of ours from counting it again."""
    direct, exchange, playback = behind_proxy(request.url), None, None
    is_taken = TAKEN_HEADER in (FORWARDING.get() or ())
    if not is_taken:
        exchange, playback = intercept(replace(request, url=direct) if direct else request)
    if exchange:
        SeenCalls.get().has_seen_a_call = True
    if direct and (exchange or is_taken):
        set_header(TAKEN_HEADER, "1")
    return exchange, playback


@contextmanager
def failing(exchange: Exchange | None) -> Iterator[None]:
    """Tell the exchange of whatever the block raises."""
    try:
        yield
    except BaseException as error:
        if exchange:
            exchange.fail(error)
        raise


def as_sent(playback: Playback) -> bytes:
    """Return what a server would send, for a client to parse. A failed answer lacks its end."""
    if playback.status is None:
        return b""
    headers = {**playback.headers, "connection": "close"}
    if len(playback.chunks) > 1 or playback.failure:
        headers["transfer-encoding"] = "chunked"
        body = [b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in playback.chunks if chunk]
        body.append(b"" if playback.failure else b"0\r\n\r\n")
    else:
        body = playback.chunks
        headers["content-length"] = str(sum(map(len, body)))
    reason = next((known.phrase for known in HTTPStatus if known == playback.status), "")
    lines = [f"HTTP/1.1 {playback.status} {reason}", *map(": ".join, headers.items()), "", ""]
    return b"".join(["\r\n".join(lines).encode("latin-1", "replace"), *body])
