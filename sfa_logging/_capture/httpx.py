"""The adapter for httpx and httpx2, through which most SDKs send.

Only the program imports the library, so each function is given it as `httpx`.

An exchange records the answer to one request. A playback is a recorded answer or a refusal that the
program gets in place of the server's.
"""

from __future__ import annotations

import datetime
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from sfa_logging._base.runtime import ErrorBoundary, Patches
from sfa_logging._capture.adapting import failing, needs_body, sending, take
from sfa_logging._capture.children.scope import uses_a_socket
from sfa_logging._capture.exchange import CLOSED, EXHAUSTED, Exchange
from sfa_logging._capture.interception import Interception
from sfa_logging._capture.proxy.routes import TAKEN_HEADER
from sfa_logging._capture.rewriting import BODY_HEADERS
from sfa_logging._capture.state import CaptureState
from sfa_logging._journal.model import Failure
from sfa_logging._llm.formats import wire_at
from sfa_logging._llm.request import HttpRequest
from sfa_logging._replay.playback import Playback


def patch(httpx: Any, patches: Patches) -> None:
    """Wrap the method that sends one attempt; it sees retries, redirects and timeouts."""
    # The library checks that a stream is an instance of its own classes.
    sync_tap = type("SyncTap", (_SyncTap, httpx.SyncByteStream), {})
    async_tap = type("AsyncTap", (_AsyncTap, httpx.AsyncByteStream), {})
    played_stream = type("Played", (_PlayedStream, httpx.SyncByteStream, httpx.AsyncByteStream), {})

    def send(original: Callable[..., Any], client: Any, request: Any) -> Any:
        if _is_left_to_a_mock(httpx, client, request):
            return original(client, request)
        if _is_worth_reading(httpx, request, httpx.SyncByteStream):
            request.read()
        with _intercepted(httpx, request) as interception:
            if interception.playback:
                response = _played_response(httpx, played_stream, request, interception.playback)
            else:
                response = original(client, _to_send(httpx, request, interception))
            _tap(response, interception.exchange, sync_tap)
            return response

    async def send_async(original: Callable[..., Any], client: Any, request: Any) -> Any:
        if _is_left_to_a_mock(httpx, client, request):
            return await original(client, request)
        if _is_worth_reading(httpx, request, httpx.AsyncByteStream):
            await request.aread()
        with _intercepted(httpx, request) as interception:
            if interception.playback:
                response = _played_response(httpx, played_stream, request, interception.playback)
            else:
                response = await original(client, _to_send(httpx, request, interception))
            _tap(response, interception.exchange, async_tap)
            return response

    patches.wrap(httpx.Client, "_send_single_request", send)
    patches.wrap(httpx.AsyncClient, "_send_single_request", send_async)


def _is_left_to_a_mock(httpx: Any, client: Any, request: Any) -> bool:
    """Tell whether a request goes to a transport that may be a mock, and is to be left alone.

    A child process that has not set up sfa-logging itself may be a project's own tests. And a
    replay need not hold back what goes to a mock; if it reaches a socket after all, the check on
    sockets can still refuse it.
    """
    state = CaptureState.get()
    if state.child_scope is None and state.replay is None:
        return False
    if uses_a_socket(httpx, client._transport_for_url(request.url)):
        return False
    if state.child_scope:
        return True
    head = _describe(httpx, request)
    # What the record may have an answer for is still intercepted: an LLM call, a request to a host
    # whose exchanges are kept, or a GET, which may fetch the reply to a background call.
    is_llm_call = wire_at(head.path) is not None
    may_be_recorded = is_llm_call or needs_body(head) or head.method == "GET"
    return not may_be_recorded


def _is_worth_reading(httpx: Any, request: Any, stream_class: type) -> bool:
    """Tell whether a body that httpx would stream, such as an upload, is to be read first."""
    if isinstance(request.stream, httpx.ByteStream) or not isinstance(request.stream, stream_class):
        return False
    head = _describe(httpx, request)
    has_known_small_size = head.storable_size is not None
    return has_known_small_size and needs_body(head)


@contextmanager
def _intercepted(httpx: Any, request: Any) -> Iterator[Interception]:
    """Decide whether a request is recorded, answered from a record or rewritten.

    The block then sends it, and its failure is recorded. Meanwhile another client that carries the
    request leaves it alone, and so does our proxy, which `TAKEN_HEADER` tells that it is recorded.
    """
    described = _describe(httpx, request)
    interception = take(described, request.headers.__setitem__)
    try:
        with failing(interception.exchange), sending(interception.rewritten or described):
            yield interception
    finally:
        if interception.exchange:  # A redirect would take the header to another host.
            request.headers.pop(TAKEN_HEADER, None)


def _describe(httpx: Any, request: Any) -> HttpRequest:
    body = None
    # `request.content` raises after a redirect, although the bytes are at hand.
    if isinstance(request.stream, httpx.ByteStream):
        body = b"".join(request.stream)
    return HttpRequest(request.method, str(request.url), request.headers, body)


def _to_send(httpx: Any, request: Any, interception: Interception) -> Any:
    """Return the program's request, or a rewritten copy of it."""
    rewritten = interception.rewritten
    if rewritten is None:
        return request
    headers = request.headers.copy()
    for name in BODY_HEADERS:
        headers.pop(name, None)
    return httpx.Request(
        request.method,
        rewritten.url,
        headers=headers,
        content=rewritten.body,
        extensions=request.extensions,
    )


def _tap(response: Any, exchange: Exchange | None, tap_class: type) -> None:
    """Have the exchange follow the response as the program reads it."""
    if exchange is None:
        return
    with ErrorBoundary("capture an LLM call"):
        is_read_already = response.is_closed  # as a mock transport's is
        exchange.take_head(response.status_code, response.headers, is_decoded=is_read_already)
        if is_read_already:
            exchange.take_chunk(response.content)
            exchange.end(EXHAUSTED)
        else:
            response.stream = tap_class(response.stream, exchange)


def _played_response(httpx: Any, stream_class: type, request: Any, playback: Playback) -> Any:
    """Return the playback as a response, or raise its error if the recorded call got none."""
    error = None
    if playback.failure:
        error = _recreate_error(httpx, request, playback.failure)
        if playback.status is None:
            raise error
    stream = stream_class(playback.chunks, error)
    response = httpx.Response(
        playback.status, headers=playback.headers, stream=stream, request=request
    )
    response.elapsed = datetime.timedelta()
    return response


def _recreate_error(httpx: Any, request: Any, failure: Failure) -> Any:
    error_class: Any = getattr(httpx, failure.type or "", None)
    if not isinstance(error_class, type) or not issubclass(error_class, httpx.RequestError):
        error_class = httpx.TransportError
    return error_class(failure.message, request=request)


class _PlayedStream:
    """A response's body that gives recorded chunks, and then raises the error if there is one."""

    def __init__(self, chunks: list[bytes], error: Exception | None) -> None:
        self._chunks = chunks
        self._error = error

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks
        if self._error:
            raise self._error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


class _StreamTap:
    """Hands each chunk of a response on at once, and gives the exchange a copy."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._tapped = stream
        self._exchange = exchange

    def __getattr__(self, name: str) -> Any:
        if name == "_tapped":  # `copy` and `pickle` ask an object whose attributes are not yet set.
            raise AttributeError(name)
        return getattr(self._tapped, name)  # such as `elapsed`

    def __del__(self) -> None:
        # httpx does not close a response that the program drops, and the call must be charged.
        if "_exchange" in vars(self) and not sys.is_finalizing():
            self._exchange.end(CLOSED)

    def _after_close(self) -> None:
        # The response and its stream refer to each other, so only the garbage collector would
        # free the request. It runs too rarely for large requests, which would pile up.
        if hasattr(self._tapped, "_response"):
            self._tapped._response = SimpleNamespace()  # Closing again sets `elapsed` on it.
        self._exchange.end(CLOSED)


class _SyncTap(_StreamTap):
    """The tap for a response of `Client`."""

    def __iter__(self) -> Iterator[bytes]:
        with failing(self._exchange):
            for chunk in self._tapped:
                self._exchange.take_chunk(chunk)
                yield chunk
        self._exchange.end(EXHAUSTED)

    def close(self) -> None:
        try:
            self._tapped.close()
        finally:
            self._after_close()


class _AsyncTap(_StreamTap):
    """The tap for a response of `AsyncClient`."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._tapped)
        try:
            async for chunk in chunks:
                self._exchange.take_chunk(chunk)
                yield chunk
        except BaseException as error:
            self._exchange.fail(error)
            if isinstance(error, GeneratorExit) and hasattr(chunks, "aclose"):
                await chunks.aclose()
            raise
        self._exchange.end(EXHAUSTED)

    async def aclose(self) -> None:
        try:
            await self._tapped.aclose()
        finally:
            self._after_close()
