"""Copying the body of an `http.client` response to an exchange, as the program reads it.

urllib3 reads chunks straight from the response's file, so that file is what we tap.

An exchange records the answer to one request.
"""

from __future__ import annotations

import sys
from typing import Any

from sfa_logging._capture.adapting import failing
from sfa_logging._capture.exchange import CLOSED, EXHAUSTED, Exchange


def tap_response(response: Any, exchange: Exchange) -> None:
    """Tell the exchange of a response's head, and of its body as that is read."""
    headers = {name.lower(): value for name, value in response.getheaders()}
    exchange.take_head(response.status, headers)
    if response.length == 0:
        exchange.end(EXHAUSTED)
        return

    body: _UnsizedBody
    if response.chunked:
        body = _ChunkedBody(exchange)
    elif response.length is not None:
        body = _SizedBody(exchange, response.length)
    else:
        body = _UnsizedBody(exchange)
    response.fp = _FileTap(response.fp, body)


class _UnsizedBody:
    """A body that lasts as long as its connection. Subclasses are bodies that state their end."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange

    def feed(self, data: bytes) -> None:
        """Take the next bytes from the connection."""
        if data:
            self.exchange.take_chunk(data)

    def feed_eof(self) -> None:
        """Take note that the connection has ended."""
        self.exchange.end(EXHAUSTED)


class _SizedBody(_UnsizedBody):
    """A body with a Content-Length."""

    def __init__(self, exchange: Exchange, size: int) -> None:
        super().__init__(exchange)
        self._remaining = size

    def feed(self, data: bytes) -> None:
        content = data[: self._remaining]
        self._remaining -= len(content)
        super().feed(content)
        if self._remaining == 0:
            self.exchange.end(EXHAUSTED)

    def feed_eof(self) -> None:
        _fail_as_incomplete(self.exchange)


class _ChunkedBody(_UnsizedBody):
    """A body in chunks, each after a line with its size in hex. The size 0 ends it."""

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._remaining = 0  # of the current chunk
        self._size_line = b""

    def feed(self, data: bytes) -> None:
        while data:
            if self._remaining:
                content = data[: self._remaining]
                data = data[self._remaining :]
                self._remaining -= len(content)
                super().feed(content)
            else:
                piece, line_feed, data = data.partition(b"\n")
                self._size_line += piece
                if line_feed:
                    self._start_chunk()

    def feed_eof(self) -> None:
        _fail_as_incomplete(self.exchange)

    def _start_chunk(self) -> None:
        size = self._size_line.partition(b";")[0].strip()
        self._size_line = b""
        if not size:  # This is the line break after a chunk's content.
            return
        try:
            self._remaining = abs(int(size, 16))
        except ValueError:
            _fail_as_incomplete(self.exchange)
        if self._remaining == 0:
            self.exchange.end(EXHAUSTED)


def _fail_as_incomplete(exchange: Exchange) -> None:
    exchange.fail(sys.modules["http.client"].IncompleteRead(b""))


class _FileTap:
    """Stands in for the file of a response, and copies what the client reads from it."""

    def __init__(self, file: Any, body: _UnsizedBody) -> None:
        self._file = file
        self._body = body

    def __getattr__(self, name: str) -> Any:
        if name == "_file":  # `copy` and `pickle` ask an object whose attributes are not yet set.
            raise AttributeError(name)
        return getattr(self._file, name)

    def read(self, size: int | None = -1) -> Any:
        with failing(self._body.exchange):
            data = self._file.read(size)
        self._copy(data, is_eof=size is None or size < 0 or len(data) < size)
        return data

    def read1(self, size: int = -1) -> Any:
        with failing(self._body.exchange):
            data = self._file.read1(size)
        self._copy(data, is_eof=not data and size != 0)
        return data

    def readline(self, size: int | None = -1) -> Any:
        with failing(self._body.exchange):
            data = self._file.readline(size)
        self._copy(data, is_eof=not data.endswith(b"\n") and len(data) != size)
        return data

    def readinto(self, buffer: Any) -> Any:
        with failing(self._body.exchange):
            count = self._file.readinto(buffer)
        view = memoryview(buffer).cast("B")
        self._copy(bytes(view[:count]), is_eof=count < len(view))
        return count

    def peek(self, size: int = 0) -> Any:
        with failing(self._body.exchange):
            return self._file.peek(size)

    def close(self) -> None:
        try:
            self._file.close()
        finally:
            self._body.exchange.end(CLOSED)

    def _copy(self, data: bytes, *, is_eof: bool) -> None:
        self._body.feed(data)
        if is_eof:
            self._body.feed_eof()
