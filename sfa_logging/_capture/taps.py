"""Streams that hand each chunk of a response on at once, and give the exchange a copy."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Iterator
from typing import Any

from sfa_logging._capture.exchange import CLOSED, EXHAUSTED, Exchange


class _Tap:
    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._tapped = stream
        self._exchange = exchange

    def __getattr__(self, name: str) -> Any:
        if name == "_tapped":  # asked of a copy that is not yet filled in
            raise AttributeError(name)
        return getattr(self._tapped, name)  # such as `elapsed`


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
            self._exchange.end(CLOSED)


def tap(http: Any, response: Any, exchange: Exchange, *, is_async: bool) -> None:
    """Let an exchange follow a response of the library `http`."""
    exchange.take_head(response)
    if not response.is_closed:
        bases = (_AsyncTap, http.AsyncByteStream) if is_async else (_SyncTap, http.SyncByteStream)
        response.stream = stream_class(*bases)(response.stream, exchange)


@functools.cache
def stream_class(ours: type, *theirs: type) -> type:
    """The library checks the class of a stream, and is imported only by the program."""
    return type(ours.__name__, (ours, *theirs), {})
