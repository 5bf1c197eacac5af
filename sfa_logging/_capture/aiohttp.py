"""The adapter for aiohttp's client. It stays below `_request`, which mocks and tracers replace.

Only the program imports the library, so each function is given it as `aiohttp`.

An exchange records the answer to one request. A playback is a recorded answer or a refusal that the
program gets in place of the server's.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from sfa_logging._base.runtime import ErrorBoundary, Patches
from sfa_logging._capture.adapting import FORWARDING, as_sent, failing, needs_body, take
from sfa_logging._capture.exchange import CLOSED, EXHAUSTED, Exchange, Stop
from sfa_logging._capture.interception import Interception
from sfa_logging._capture.rewriting import BODY_HEADERS
from sfa_logging._journal.model import Failure
from sfa_logging._llm.request import HttpRequest

_INTERCEPTION = "_sfa_interception"  # an attribute of a request, and then of its response


def patch(aiohttp: Any, patches: Patches) -> None:
    """Wrap the three methods that make up one attempt at a request.

    Each attempt asks for a connection, sends on it, and starts to read the response.
    """
    patches.wrap(aiohttp.BaseConnector, "connect", partial(_connect, aiohttp))
    patches.wrap(aiohttp.ClientRequest, "send", _send)
    patches.wrap(aiohttp.ClientResponse, "start", partial(_start_response, aiohttp))


async def _connect(
    aiohttp: Any, original: Callable[..., Any], connector: Any, req: Any, *args: Any, **options: Any
) -> Any:
    """Intercept the request. One that has a playback gets a connection that leads nowhere."""
    interception = take(await _describe(aiohttp, req), req.headers.__setitem__)
    if interception.exchange or interception.playback:
        vars(req)[_INTERCEPTION] = interception
    with failing(interception.exchange):
        if interception.playback:
            return _played_connection(aiohttp, connector, req)
        if interception.rewritten:
            _rewrite(req, interception.rewritten)
        return await original(connector, req, *args, **options)


async def _send(original: Callable[..., Any], request: Any, conn: Any) -> Any:
    """Pass the interception on from the request to its response."""
    interception: Interception | None = vars(request).pop(_INTERCEPTION, None)
    if interception is None:
        return await original(request, conn)
    with failing(interception.exchange):
        response = await original(request, conn)
    vars(response)[_INTERCEPTION] = interception
    return response


async def _start_response(
    aiohttp: Any, original: Callable[..., Any], response: Any, connection: Any
) -> Any:
    """Read the response's head, from the playback if there is one, and tap its body."""
    interception: Interception | None = vars(response).pop(_INTERCEPTION, None)
    if interception is None:
        return await original(response, connection)

    session = response._session  # The response forgets it once the body has come.
    playback = interception.playback
    error = None
    with failing(interception.exchange):
        if playback and playback.failure:
            error = _recreate_error(aiohttp, connection, playback.failure)
            if playback.status is None:
                raise error
        if playback:
            # Let the task that writes the request start. An answer cancels it, and aiohttp 3.10.0
            # passes the `CancelledError` of a task that never ran on to the program.
            await sys.modules["asyncio"].sleep(0)
            connection.protocol.data_received(as_sent(playback))
        result = await original(response, connection)

    if error:
        _fail_once_read(response.content, error)
    if interception.exchange:
        with ErrorBoundary("capture an LLM call"):
            _tap(aiohttp, response, interception.exchange, session.auto_decompress)
    return result


async def _describe(aiohttp: Any, request: Any) -> HttpRequest:
    """Return aiohttp's request as ours. A form or a file is read only if it is to be recorded."""
    headers = {name.lower(): value for name, value in request.headers.items()}
    if request.compress:  # aiohttp compresses the body only as it sends it.
        headers.pop("content-encoding", None)
    head = HttpRequest(request.method, str(request.url), headers, body=None)
    if isinstance(request.body, aiohttp.BytesPayload):
        return replace(head, body=bytes(request.body._value))
    if head.storable_size and needs_body(head):
        return replace(head, body=await _read_payload(aiohttp, request))
    return head


async def _read_payload(aiohttp: Any, request: Any) -> bytes:
    """Return a body such as a form or a file, and leave the request ready to be sent."""
    if hasattr(request.body, "as_bytes"):  # from aiohttp 3.12
        return bytes(await request.body.as_bytes())
    chunks: list[bytes] = []

    async def write(chunk: bytes) -> None:
        chunks.append(chunk)

    await request.body.write(SimpleNamespace(write=write))
    content = b"".join(chunks)
    request.body = aiohttp.BytesPayload(content)
    return content


def _rewrite(request: Any, rewritten: HttpRequest) -> None:
    """Give aiohttp's request the URL and the body of the rewritten one, in place."""
    url_class = type(request.url)
    request.url = url_class(rewritten.url, encoded=True)
    for name in BODY_HEADERS:
        request.headers.popall(name, None)
    request.chunked = None
    request.compress = None
    request._continue = None  # It would wait for the answer to an `Expect`.
    request.update_body_from_data(rewritten.body)


def _tap(aiohttp: Any, response: Any, exchange: Exchange, session_decompresses: bool) -> None:
    """Have the exchange follow the response as the parser feeds it to the program's reader."""
    reader = response.content
    reader_class = type(reader)
    end: Callable[[Stop], object] = exchange.end
    if FORWARDING.get() is not None:
        # Wait two turns of the loop. By then the proxy has written the last chunk, so recording
        # does not delay it, and has not yet read the program's next request.
        call_soon = response._loop.call_soon
        end = partial(call_soon, call_soon, exchange.end)

    def feed_data(reader: Any, data: bytes, *args: Any) -> Any:
        exchange.take_chunk(data)
        return reader_class.feed_data(reader, data, *args)

    def set_exception(reader: Any, error: BaseException, *args: Any) -> None:
        if type(error) is aiohttp.ClientConnectionError:  # Closing the response sets this one.
            end(CLOSED)
        else:
            exchange.fail(error)
        reader_class.set_exception(reader, error, *args)

    def feed_eof(reader: Any) -> None:
        end(EXHAUSTED)
        reader_class.feed_eof(reader)

    async def wait(reader: Any, name: str) -> None:
        try:
            await reader_class._wait(reader, name)
        except Exception as error:  # A cancelled read is not the end: `wait_for` may try again.
            exchange.fail(error)
            raise

    is_decoded = session_decompresses
    if hasattr(reader, "total_compressed_bytes"):  # From aiohttp 3.13, the reader itself tells.
        is_decoded = reader.total_compressed_bytes is not None
    exchange.take_head(response.status, response.headers, is_decoded=is_decoded)
    for chunk in getattr(reader, "_buffer", ()):  # These came with the head.
        exchange.take_chunk(chunk)

    if reader.is_eof():
        end(EXHAUSTED)
    elif reader.exception():
        exchange.fail(reader.exception())
    else:
        _override_methods(
            reader, feed_data=feed_data, set_exception=set_exception, feed_eof=feed_eof, _wait=wait
        )
        response.connection.add_callback(partial(end, CLOSED))


def _override_methods(reader: Any, **methods: Callable[..., Any]) -> None:
    """Give one reader a subclass with these methods.

    It cannot be replaced, since the parser holds it too, and its slots take no new attribute.
    """
    reader_class = type(reader)
    reader.__class__ = type(reader_class.__name__, (reader_class,), {"__slots__": (), **methods})


class _NullTransport:
    """An asyncio transport that discards whatever it is given."""

    def is_closing(self) -> bool:
        return False

    def get_extra_info(self, name: str, default: object = None) -> object:
        return default

    def _ignore(self, *args: object) -> None:
        pass

    write = writelines = close = abort = pause_reading = resume_reading = _ignore


def _played_connection(aiohttp: Any, connector: Any, request: Any) -> Any:
    protocol = aiohttp.client_proto.ResponseHandler(request.loop)
    protocol.connection_made(_NullTransport())
    return aiohttp.connector.Connection(connector, request.connection_key, protocol, request.loop)


def _fail_once_read(reader: Any, error: Exception) -> None:
    """Raise the error after the last chunk. Setting it now would withhold the chunks."""

    async def wait(reader: Any, name: str) -> None:
        reader.set_exception(error)
        raise error

    _override_methods(reader, _wait=wait)


def _recreate_error(aiohttp: Any, connection: Any, failure: Failure) -> Any:
    """Return the exception that aiohttp raises for a recorded failure."""
    name = failure.type or ""
    if name == "TimeoutError":
        return sys.modules["asyncio"].TimeoutError()

    error_class: Any = getattr(aiohttp, name, None)
    if not isinstance(error_class, type) or not issubclass(error_class, aiohttp.ClientError):
        # Another client made the recorded call.
        if "Timeout" in name:
            return aiohttp.ServerTimeoutError(failure.message)
        return aiohttp.ClientOSError(failure.message)
    if issubclass(error_class, aiohttp.ClientConnectorError):
        return error_class(connection._key, OSError(None, failure.message))
    if issubclass(error_class, aiohttp.ClientResponseError):  # It cannot be built from a message.
        return aiohttp.ClientOSError(failure.message)
    return error_class(failure.message)
