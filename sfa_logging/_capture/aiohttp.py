"""The adapter for aiohttp's client. It stays below `_request`, which mocks and tracers replace."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._base.process_wide import Patches
from sfa_logging._capture.adapting import FORWARDING, as_sent, failing, take
from sfa_logging._capture.exchange import CLOSED, EXHAUSTED, Exchange, Stop
from sfa_logging._journal.model import Failure
from sfa_logging._llm.request import HttpRequest

_ATTEMPT = "_sfa_attempt"  # handed from a request to its response


def patch(http: Any, patches: Patches) -> None:
    """Each attempt asks for a connection, sends on it, and starts to read the response."""

    async def connect(
        original: Callable[..., Any], connector: Any, req: Any, *args: Any, **options: Any
    ) -> Any:
        exchange, playback = take(_neutral(http, req), req.headers.__setitem__)
        if not exchange and not playback:
            return await original(connector, req, *args, **options)
        error = _error(http, req, playback.failure) if playback and playback.failure else None
        vars(req)[_ATTEMPT] = exchange, playback, error
        with failing(exchange):
            if playback:
                return _played_connection(http, connector, req)
            return await original(connector, req, *args, **options)

    async def send(original: Callable[..., Any], request: Any, conn: Any) -> Any:
        if not (attempt := vars(request).pop(_ATTEMPT, None)):
            return await original(request, conn)
        with failing(attempt[0]):
            response = await original(request, conn)
        vars(response)[_ATTEMPT] = attempt
        return response

    async def start(original: Callable[..., Any], response: Any, connection: Any) -> Any:
        if not (attempt := vars(response).pop(_ATTEMPT, None)):
            return await original(response, connection)
        exchange, playback, error = attempt
        session = response._session  # It is gone once the body has come.
        with failing(exchange):
            if error and playback.status is None:
                raise error
            if playback:
                connection.protocol.data_received(as_sent(playback))
            result = await original(response, connection)
        if error:
            _fail_once_read(response.content, error)
        if exchange:
            with ErrorBoundary("capture an LLM call"):
                _tap(http, response, exchange, session.auto_decompress)
        return result

    patches.wrap(http.BaseConnector, "connect", connect)
    patches.wrap(http.ClientRequest, "send", send)
    patches.wrap(http.ClientResponse, "start", start)


def _neutral(http: Any, request: Any) -> HttpRequest:
    body = request.body._value if isinstance(request.body, http.BytesPayload) else None
    headers = {name.lower(): value for name, value in request.headers.items()}
    content = body if isinstance(body, bytes | bytearray) else None
    return HttpRequest(request.method, str(request.url), headers, content)  # type: ignore[arg-type]


def _override(reader: Any, **methods: Callable[..., Any]) -> None:
    """The parser and the program both hold this very reader, and its slots take no attribute."""
    kind = type(reader)
    reader.__class__ = type(kind.__name__, (kind,), {"__slots__": (), **methods})


def _tap(http: Any, response: Any, exchange: Exchange, may_decode: bool) -> None:
    reader, kind = response.content, type(response.content)
    end: Callable[[Stop], object] = exchange.end
    if FORWARDING.get() is not None:
        # Two turns of the loop: the proxy writes the last chunk, and has not read the next request.
        soon = response._loop.call_soon
        end = partial(soon, soon, exchange.end)

    def feed_data(reader: Any, data: bytes, *args: Any) -> Any:
        exchange.take_chunk(data)
        return kind.feed_data(reader, data, *args)

    def set_exception(reader: Any, error: BaseException, *args: Any) -> None:
        if type(error) is http.ClientConnectionError:  # what closing the response leaves behind
            end(CLOSED)
        else:
            exchange.fail(error)
        kind.set_exception(reader, error, *args)

    def feed_eof(reader: Any) -> None:
        end(EXHAUSTED)
        kind.feed_eof(reader)

    async def wait(reader: Any, name: str) -> None:
        try:
            await kind._wait(reader, name)
        except Exception as error:  # A cancelled read is not the end: `wait_for` may try again.
            exchange.fail(error)
            raise

    # Before aiohttp 3.13 the reader does not tell.
    is_decoded = getattr(reader, "total_compressed_bytes", may_decode or None) is not None
    exchange.take_head(response.status, response.headers, is_decoded=is_decoded)
    for chunk in getattr(reader, "_buffer", ()):  # These came with the head.
        exchange.take_chunk(chunk)
    if reader.is_eof():
        end(EXHAUSTED)
    elif error := reader.exception():
        exchange.fail(error)
    else:
        _override(
            reader, feed_data=feed_data, set_exception=set_exception, feed_eof=feed_eof, _wait=wait
        )
        response.connection.add_callback(partial(end, CLOSED))


class _Nowhere:
    """A transport that takes any request."""

    def is_closing(self) -> bool:
        return False

    def get_extra_info(self, name: str, default: object = None) -> object:
        return default

    def write(self, *args: object) -> None:
        pass

    writelines = close = abort = pause_reading = resume_reading = write


def _played_connection(http: Any, connector: Any, request: Any) -> Any:
    protocol = http.client_proto.ResponseHandler(request.loop)
    protocol.connection_made(_Nowhere())
    return http.connector.Connection(connector, request.connection_key, protocol, request.loop)


def _fail_once_read(reader: Any, error: Exception) -> None:
    """A reader that has an exception withholds the chunks that came before it."""

    async def wait(reader: Any, name: str) -> None:
        reader.set_exception(error)
        raise error

    _override(reader, _wait=wait)


def _error(http: Any, request: Any, failure: Failure) -> Any:
    name, message = failure.type or "", failure.message
    kind = getattr(http, name, None)
    if not isinstance(kind, type) or not issubclass(kind, http.ClientError):
        if name == "TimeoutError":
            return sys.modules["asyncio"].TimeoutError()
        kind = http.ServerTimeoutError if "Timeout" in name else http.ClientOSError
    if issubclass(kind, http.ClientConnectorError):
        return kind(request.connection_key, OSError(None, message))
    return (
        http.ClientOSError(message) if issubclass(kind, http.ClientResponseError) else kind(message)
    )
