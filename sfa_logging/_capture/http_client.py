"""The adapter for `http.client`, through which urllib, urllib3, requests and botocore send.

It works on the bytes of a connection, since each of them writes and reads those in its own way.
"""

from __future__ import annotations

import builtins
import io
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._base.process_wide import Patches
from sfa_logging._capture.adapting import as_sent, failing, take
from sfa_logging._capture.exchange import CLOSED, EXHAUSTED, Exchange
from sfa_logging._journal.model import Failure
from sfa_logging._llm.answer import LARGEST_BODY
from sfa_logging._llm.formats import wire_at
from sfa_logging._llm.request import HttpRequest

_ATTEMPT = "_sfa_attempt"  # on a connection, from the start of a request until its answer
_POOL_REQUEST: ContextVar[Callable[[], HttpRequest] | None] = ContextVar("request", default=None)
# Errors that the clients raise while they wait for an answer, and not while they send.
_WHILE_WAITING = ("TimeoutError", "RemoteDisconnected", "ConnectionResetError")


def patch(client: Any, patches: Patches) -> None:
    # Within a cassette of vcrpy, the name leads to a stub that sends through the real class.
    kind = getattr(client.HTTPConnection, "_baseclass", client.HTTPConnection)
    patches.wrap(kind, "endheaders", _end_headers)
    patches.wrap(kind, "send", _send)
    patches.wrap(kind, "getresponse", _get_response)
    patches.wrap(kind, "close", _close)


def patch_pools(pools: Any, patches: Patches) -> None:
    """For HTTPS, urllib3 connects before it sends, so a request is taken before that."""
    kind = pools.HTTPSConnectionPool

    def urlopen(_: object, pool: Any, *args: Any, **options: Any) -> Any:
        token = _POOL_REQUEST.set(partial(_pool_request, pool, *args, **options))
        try:
            # Looked up each time, since tracing libraries patch the base class as they please.
            return super(kind, pool).urlopen(*args, **options)
        finally:
            _POOL_REQUEST.reset(token)

    patches.wrap(kind, "urlopen", urlopen)
    patches.wrap(kind, "_prepare_proxy", _connect)
    patches.wrap(kind, "_validate_conn", _connect)


class _Attempt:
    """One request. If it may be an LLM call, it is held back until its body is whole."""

    def __init__(self) -> None:
        self.exchange: Exchange | None = None
        self.is_decided = False
        self._request: HttpRequest | None = None
        self._held = bytearray()
        self._head_size = self._size = 0

    def hold(self, connection: Any, data: Any) -> bytearray | None:
        """Take the next bytes, and return all of them once it is known where they are to go."""
        self._held += data
        if not self._request:
            head, is_whole, _ = self._held.partition(b"\r\n\r\n")
            if not is_whole:
                return None
            self._request, self._head_size = _parse_head(connection, head), len(head) + 4
            self._size = _size_to_await(self._request)
        if len(self._held) < self._head_size + self._size:
            return None
        return self.release(connection)

    def release(self, connection: Any) -> bytearray:
        if head := self._request:
            body = bytes(self._held[self._head_size :])
            is_whole = len(body) == self._size > 0
            self.decide(connection, replace(head, body=body) if is_whole else head)
        held, self._held = self._held, bytearray()
        return held

    def _set_header(self, name: str, value: str) -> None:
        self._held = self._held.replace(b"\r\n", f"\r\n{name}: {value}\r\n".encode(), 1)

    def decide(self, connection: Any, request: HttpRequest) -> None:
        self.is_decided = True
        self.exchange, playback = take(request, self._set_header)
        if playback:
            if connection.sock:
                connection.sock.close()
            error = _error(playback.failure, connection) if playback.failure else None
            is_early = playback.status is None and type(error).__name__ not in _WHILE_WAITING
            connection.sock = _PlayedSocket(as_sent(playback), error, is_early)


def _parse_head(connection: Any, head: bytearray) -> HttpRequest:
    first, *lines = head.decode("latin-1").split("\r\n")
    method, _, target = first.rpartition(" ")[0].partition(" ")
    fields = (line.partition(":") for line in lines)
    headers = {name.lower(): value.strip() for name, _, value in fields}
    host, port = connection.host, connection.port
    if connection._tunnel_host:
        host, port = connection._tunnel_host, connection._tunnel_port
    scheme = "https" if connection.default_port == 443 else "http"
    return HttpRequest(method, _url(scheme, host, port, target), headers, None)


def _url(scheme: str, host: str, port: int | None, target: str) -> str:
    if not target.startswith("/"):  # A proxy is told the whole URL.
        return target
    host = f"[{host.strip('[]')}]" if ":" in host else host
    is_usual = port in (None, 443 if scheme == "https" else 80)
    return f"{scheme}://{host}{'' if is_usual else f':{port}'}{target}"


def _size_to_await(request: HttpRequest) -> int:
    length = request.headers.get("content-length", "")
    # With `Expect`, the body follows only once the server has seen the head.
    if request.method != "POST" or not length.isdecimal() or "expect" in request.headers:
        return 0
    if request.headers.get("content-type", "").startswith("multipart/"):  # such as mail
        return 0
    return int(length) if int(length) <= LARGEST_BODY and wire_at(request.path) else 0


def _pool_request(
    pool: Any, method: str, url: str, body: Any = None, headers: Any = None, *_: Any, **__: Any
) -> HttpRequest:
    def text(value: Any) -> str:
        return value.decode("latin-1") if isinstance(value, bytes) else str(value)

    url = _url("https", pool.host, pool.port, url)
    given = (pool.headers if headers is None else headers).items()
    request = HttpRequest(method, url, {text(name).lower(): text(one) for name, one in given}, None)
    if isinstance(body, str | bytes | bytearray) and wire_at(request.path):
        content = body.encode("utf-8", "replace") if isinstance(body, str) else bytes(body)
        return replace(request, body=content)
    return request


def _connect(original: Callable[..., Any], pool: Any, conn: Any) -> Any:
    # A stub in the place of the connection never comes to our `send`.
    is_real = hasattr(conn, "endheaders") and conn.endheaders.__module__ == "http.client"
    if not is_real or not (request := _POOL_REQUEST.get()):
        return original(pool, conn)
    if not (attempt := vars(conn).pop(_ATTEMPT, None)):
        attempt = _Attempt()
        attempt.decide(conn, request())
    if not isinstance(conn.sock, _PlayedSocket):
        with failing(attempt.exchange):
            original(pool, conn)
    vars(conn)[_ATTEMPT] = attempt
    return None


def _end_headers(original: Callable[..., Any], connection: Any, *args: Any, **options: Any) -> Any:
    vars(connection).setdefault(_ATTEMPT, _Attempt())
    return original(connection, *args, **options)


def _send(original: Callable[..., Any], connection: Any, data: Any) -> Any:
    # Off the connection meanwhile, which may open a tunnel through this very method.
    if not (attempt := vars(connection).pop(_ATTEMPT, None)):
        return original(connection, data)
    try:
        if attempt.is_decided:
            pieces = [data]
        elif isinstance(data, bytes | bytearray | memoryview):
            pieces = [bytes(held)] if (held := attempt.hold(connection, data)) else []
        else:  # a file or an iterator
            pieces = [bytes(attempt.release(connection)), data]
        for piece in pieces:
            original(connection, piece)
    except BaseException as error:
        # A server may answer and hang up before it has read all, and urllib3 reads that answer.
        if attempt.exchange and not isinstance(error, BrokenPipeError | ConnectionResetError):
            attempt.exchange.fail(error)
        raise
    finally:
        vars(connection)[_ATTEMPT] = attempt
    return None


def _get_response(original: Callable[..., Any], connection: Any) -> Any:
    if (attempt := vars(connection).get(_ATTEMPT)) and not attempt.is_decided:
        connection.send(bytes(attempt.release(connection)))  # less than the head announced
    vars(connection).pop(_ATTEMPT, None)
    if not attempt or not (exchange := attempt.exchange):
        return original(connection)
    with failing(exchange):
        response = original(connection)
    with ErrorBoundary("capture an LLM call"):
        headers = {name.lower(): value for name, value in response.getheaders()}
        exchange.take_head(response.status, headers)
        if response.length == 0:
            exchange.end(EXHAUSTED)
        else:
            response.fp = _Tap(response.fp, _Body(exchange, response.chunked, response.length))
    return response


def _close(original: Callable[..., Any], connection: Any) -> Any:
    if (attempt := vars(connection).pop(_ATTEMPT, None)) and attempt.exchange:
        if error := sys.exc_info()[1]:  # The clients close a connection as they handle its error.
            attempt.exchange.fail(error)
        attempt.exchange.end(CLOSED)
    return original(connection)


class _Body:
    """Finds the content, and its end, in the bytes that follow the head of an answer."""

    def __init__(self, exchange: Exchange, is_chunked: bool, length: int | None) -> None:
        self.exchange, self._is_chunked = exchange, is_chunked
        self._left = 0 if is_chunked else length  # None if it lasts as long as the connection
        self._line = b""

    def take(self, data: bytes, *, is_last: bool) -> None:
        while data:
            if self._left is None:
                self.exchange.take_chunk(data)
                break
            if self._left:
                content, data = data[: self._left], data[self._left :]
                self._left -= len(content)
                self.exchange.take_chunk(content)
                if not self._left and not self._is_chunked:
                    self.exchange.end(EXHAUSTED)
            else:
                piece, has_ended, data = data.partition(b"\n")
                self._line += piece
                if has_ended:
                    self._take_size()
        if is_last and self._left is None:
            self.exchange.end(EXHAUSTED)
        elif is_last:
            self._cut()

    def _take_size(self) -> None:
        size, self._line = self._line.partition(b";")[0].strip(), b""
        if size:
            try:
                self._left = abs(int(size, 16))
            except ValueError:
                self._cut()
            if not self._left:
                self.exchange.end(EXHAUSTED)

    def _cut(self) -> None:
        self.exchange.fail(sys.modules["http.client"].IncompleteRead(b""))


class _Tap:
    """Stands for the file of a response, and copies what the client reads from it."""

    def __init__(self, file: Any, body: _Body) -> None:
        self._file, self._body = file, body

    def __getattr__(self, name: str) -> Any:
        if name == "_file":  # asked of a copy that is not yet filled in
            raise AttributeError(name)
        return getattr(self._file, name)

    def _call(self, method: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return method(argument)
        except BaseException as error:
            self._body.exchange.fail(error)
            raise

    def read(self, size: int | None = -1) -> Any:
        data = self._call(self._file.read, size)
        self._body.take(data, is_last=size is None or size < 0 or len(data) < size)
        return data

    def read1(self, size: int = -1) -> Any:
        data = self._call(self._file.read1, size)
        self._body.take(data, is_last=not data and size != 0)
        return data

    def readline(self, size: int | None = -1) -> Any:
        data = self._call(self._file.readline, size)
        self._body.take(data, is_last=not data.endswith(b"\n") and len(data) != size)
        return data

    def readinto(self, buffer: Any) -> Any:
        count, view = self._call(self._file.readinto, buffer), memoryview(buffer).cast("B")
        self._body.take(bytes(view[:count]), is_last=count < len(view))
        return count

    def peek(self, size: int = 0) -> Any:
        return self._call(self._file.peek, size)

    def close(self) -> None:
        try:
            self._file.close()
        finally:
            self._body.exchange.end(CLOSED)


class _PlayedSocket:
    """Takes any request, and answers with a playback."""

    def __init__(self, answer: bytes, error: Exception | None, is_early: bool) -> None:
        self._file = io.BufferedReader(_PlayedFile(answer, error))
        self._early_error = error if is_early else None

    def sendall(self, data: object) -> None:
        if self._early_error:
            raise self._early_error

    def makefile(self, *args: object) -> io.BufferedReader[_PlayedFile]:
        return self._file

    def close(self, *args: object) -> None:
        pass

    settimeout = setsockopt = shutdown = close


class _PlayedFile(io.RawIOBase):
    def __init__(self, answer: bytes, error: Exception | None) -> None:
        self._answer, self._error = io.BytesIO(answer), error

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self._answer.readinto(buffer)) and self._error:
            raise self._error
        return count


def _error(failure: Failure, connection: Any) -> Exception | None:
    """Make a recorded error again. None for a cut answer, which each client words itself."""
    name, message = failure.type or "", failure.message
    if name == "IncompleteRead":
        return None
    if errors := sys.modules.get("urllib3.exceptions"):
        if name in ("NewConnectionError", "NameResolutionError"):
            return errors.NewConnectionError(connection, message.partition("): ")[2])  # type: ignore[no-any-return]
        if name == "ConnectTimeoutError":
            return errors.ConnectTimeoutError(message)  # type: ignore[no-any-return]
    for home in (builtins, *map(sys.modules.get, ("http.client", "socket", "ssl"))):
        if isinstance(kind := getattr(home, name, None), type) and issubclass(kind, OSError):
            return kind(message)
    return TimeoutError(message) if "Timeout" in name else ConnectionError(message)
