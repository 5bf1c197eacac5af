"""The adapter for httpx and httpx2, through which most SDKs send."""

from __future__ import annotations

import datetime
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._base.process_wide import Patches
from sfa_logging._capture.adapting import failing, take
from sfa_logging._capture.exchange import CLOSED, EXHAUSTED, Exchange
from sfa_logging._capture.proxy.routes import TAKEN_HEADER
from sfa_logging._llm.request import HttpRequest
from sfa_logging._replay.playback import Playback


def patch(http: Any, patches: Patches) -> None:
    """Wrap the method that sends one attempt; it sees retries, redirects and timeouts."""
    # The library checks the class of a stream, and is imported only by the program.
    sync_tap = type("SyncTap", (_SyncTap, http.SyncByteStream), {})
    async_tap = type("AsyncTap", (_AsyncTap, http.AsyncByteStream), {})
    played = type("Played", (_Played, http.SyncByteStream, http.AsyncByteStream), {})

    def send(original: Callable[..., Any], client: Any, request: Any) -> Any:
        with _attempt(http, request) as (exchange, playback):
            if playback:
                return _tapped(_response(http, played, request, playback), exchange, sync_tap)
            return _tapped(original(client, request), exchange, sync_tap)

    async def send_async(original: Callable[..., Any], client: Any, request: Any) -> Any:
        with _attempt(http, request) as (exchange, playback):
            if playback:
                return _tapped(_response(http, played, request, playback), exchange, async_tap)
            return _tapped(await original(client, request), exchange, async_tap)

    patches.wrap(http.Client, "_send_single_request", send)
    patches.wrap(http.AsyncClient, "_send_single_request", send_async)


@contextmanager
def _attempt(http: Any, request: Any) -> Iterator[tuple[Exchange | None, Playback | None]]:
    exchange, playback = take(_neutral(http, request), request.headers.__setitem__)
    try:
        with failing(exchange):
            yield exchange, playback
    finally:
        if exchange:  # A redirect would take the header to another host.
            request.headers.pop(TAKEN_HEADER, None)


def _neutral(http: Any, request: Any) -> HttpRequest:
    # `request.content` raises after a redirect, although the bytes are at hand.
    body = b"".join(request.stream) if isinstance(request.stream, http.ByteStream) else None
    return HttpRequest(request.method, str(request.url), request.headers, body)


def _tapped(response: Any, exchange: Exchange | None, tap: type) -> Any:
    if exchange:
        with ErrorBoundary("capture an LLM call"):
            exchange.take_head(
                response.status_code, response.headers, is_decoded=response.is_closed
            )
            if response.is_closed:  # A mock transport's, which is read already.
                exchange.take_chunk(response.content)
                exchange.end(EXHAUSTED)
            else:
                response.stream = tap(response.stream, exchange)
    return response


def _response(http: Any, played: type, request: Any, playback: Playback) -> Any:
    error = None
    if failure := playback.failure:
        known = getattr(http, failure.type or "", None)
        is_known = isinstance(known, type) and issubclass(known, http.RequestError)
        kind: Any = known if is_known else http.TransportError
        error = kind(failure.message, request=request)
        if playback.status is None:
            raise error
    body = played(playback.chunks, error)
    response = http.Response(
        playback.status, headers=playback.headers, stream=body, request=request
    )
    response.elapsed = datetime.timedelta()
    return response


class _Played:
    def __init__(self, chunks: list[bytes], failure: Exception | None) -> None:
        self.chunks, self.failure = chunks, failure

    def __iter__(self) -> Iterator[bytes]:
        yield from self.chunks
        if self.failure:
            raise self.failure

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


class _Tap:
    """Hands each chunk of a response on at once, and gives the exchange a copy."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._tapped = stream
        self._exchange = exchange

    def __getattr__(self, name: str) -> Any:
        if name == "_tapped":  # asked of a copy that is not yet filled in
            raise AttributeError(name)
        return getattr(self._tapped, name)  # such as `elapsed`

    def _untie(self) -> None:
        """Break httpx's cycle between a response and its closed stream, which holds the request.

        Our objects make the collector come more rarely, so the requests would pile up.
        """
        if hasattr(self._tapped, "_response"):
            self._tapped._response = SimpleNamespace()  # Closing again sets `elapsed` on it.


class _SyncTap(_Tap):
    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._tapped:
                self._exchange.take_chunk(chunk)
                yield chunk
        except BaseException as error:
            self._exchange.fail(error)
            raise
        self._exchange.end(EXHAUSTED)

    def close(self) -> None:
        try:
            self._tapped.close()
        finally:
            self._untie()
            self._exchange.end(CLOSED)


class _AsyncTap(_Tap):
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
            self._untie()
            self._exchange.end(CLOSED)
