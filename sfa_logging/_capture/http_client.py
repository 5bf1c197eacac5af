"""The adapter for `http.client`, through which urllib, urllib3, requests and botocore send.

It works on the bytes of a connection, since each of them writes and reads those in its own way.
It does not parse them with h11, which rejects heads and chunks that these clients accept.

To intercept a request is to decide whether it is recorded, rewritten or not sent. An exchange
records its answer, and a playback is a recorded answer or a refusal in place of the server's.
"""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from sfa_logging._base.runtime import ErrorBoundary, Patches
from sfa_logging._capture.adapting import failing, needs_body, parse_headers, request_target, take
from sfa_logging._capture.exchange import CLOSED, Exchange
from sfa_logging._capture.http_client_playback import PlayedSocket
from sfa_logging._capture.http_client_tap import tap_response
from sfa_logging._capture.rewriting import BODY_HEADERS
from sfa_logging._llm.answer import LARGEST_BODY
from sfa_logging._llm.formats import wire_at
from sfa_logging._llm.request import HttpRequest

_OUTGOING = "_sfa_outgoing"  # an attribute of a connection, from a request's start to its answer
_END_OF_HEAD = b"\r\n\r\n"
_DEFAULT_PORTS = {"http": 80, "https": 443}
# While an HTTPS pool of urllib3 sends a request: a function that describes it.
_pool_request: ContextVar[Callable[[], HttpRequest] | None] = ContextVar("request", default=None)


def patch(client: Any, patches: Patches) -> None:
    """Wrap the methods through which a connection sends a request and reads its answer."""
    # Within a cassette of vcrpy, the name leads to a stub that sends through the real class.
    connection_class = getattr(client.HTTPConnection, "_baseclass", client.HTTPConnection)
    patches.wrap(connection_class, "endheaders", _end_headers)
    patches.wrap(connection_class, "send", _send)
    patches.wrap(connection_class, "getresponse", _get_response)
    patches.wrap(connection_class, "close", _close)


def patch_pools(pools: Any, patches: Patches) -> None:
    """Wrap urllib3's HTTPS pools.

    For HTTPS, urllib3 connects before it sends, so a request is intercepted before that.
    """
    pool_class = pools.HTTPSConnectionPool

    def urlopen(_: object, pool: Any, *args: Any, **options: Any) -> Any:
        token = _pool_request.set(partial(_describe_pool_request, pool, *args, **options))
        try:
            # Looked up each time, since tracing libraries may patch the base class after us.
            return super(pool_class, pool).urlopen(*args, **options)
        finally:
            _pool_request.reset(token)

    patches.wrap(pool_class, "urlopen", urlopen)
    patches.wrap(pool_class, "_prepare_proxy", _connect)
    patches.wrap(pool_class, "_validate_conn", _connect)


class _OutgoingRequest:
    """One request on a connection. If it may be kept, it is held back until it is whole."""

    def __init__(self) -> None:
        self.exchange: Exchange | None = None
        self.is_holding = True
        self._is_intercepted = False
        self._rewritten: HttpRequest | None = None
        self._is_replaced = False  # The rewritten request has gone in its place.
        self._held = bytearray()
        self._head: HttpRequest | None = None
        self._body_start = 0
        self._awaited_size = 0  # of the body

    def hold(self, connection: Any, data: bytes | bytearray | memoryview) -> bytes:
        """Take the next bytes. Return all of them once the request is intercepted, else none."""
        if self._is_replaced:
            return b""
        self._held += data
        if self._head is None:
            head_size = self._held.find(_END_OF_HEAD)
            if head_size < 0:
                return b""
            self._head = _parse_head(connection, self._held[:head_size])
            self._body_start = head_size + len(_END_OF_HEAD)
            self._awaited_size = _size_to_await(self._head)
        if len(self._held) < self._body_start + self._awaited_size:
            return b""
        return self.release(connection)

    def release(self, connection: Any) -> bytes:
        """Intercept the request as far as it has come, and return the bytes that were held."""
        request = self._head
        if request and not self._is_intercepted:
            body = bytes(self._held[self._body_start :])
            if body and len(body) == self._awaited_size:
                request = replace(request, body=body)
            self.intercept(connection, request)
        held = bytes(self._held)
        self._held.clear()
        if held and self._rewritten:
            self._is_replaced = True
            return _rewritten_message(held[: self._body_start], self._rewritten)
        return held

    def intercept(self, connection: Any, request: HttpRequest) -> None:
        """Decide about the request. For a playback, the connection gets a stand-in socket."""
        self._is_intercepted = True
        interception = take(request, self._add_header)
        self._rewritten = interception.rewritten
        self.is_holding = interception.rewritten is not None
        self.exchange = interception.exchange
        if interception.playback:
            if connection.sock:
                connection.sock.close()
            connection.sock = PlayedSocket(interception.playback, connection)

    def _add_header(self, name: str, value: str) -> None:
        """Insert a header after the request line, in the bytes that are held back."""
        header = f"{name}: {value}\r\n".encode()
        self._held = self._held.replace(b"\r\n", b"\r\n" + header, 1)
        self._body_start += len(header)


def _rewritten_message(old_head: bytes, rewritten: HttpRequest) -> bytes:
    """Return the bytes of a rewritten request, with the other headers as the client wrote them."""
    request_line, *header_lines = (
        old_head.removesuffix(_END_OF_HEAD).decode("latin-1").split("\r\n")
    )
    method, old_target, version = request_line.split(" ")
    target = rewritten.url  # as a forward proxy is told it
    if old_target.startswith("/"):
        target = request_target(rewritten.url)

    body = rewritten.body or b""
    lines = [f"{method} {target} {version}"]
    for line in header_lines:
        name, _, _ = line.partition(":")
        if name.lower() not in BODY_HEADERS:
            lines.append(line)
    lines.append(f"Content-Length: {len(body)}")
    return "\r\n".join(lines).encode("latin-1") + _END_OF_HEAD + body


def _parse_head(connection: Any, head: bytearray) -> HttpRequest:
    request_line = head.partition(b"\r\n")[0].decode("latin-1")
    method_and_target, _, _ = request_line.rpartition(" ")
    method, _, target = method_and_target.partition(" ")
    scheme = "https" if connection.default_port == 443 else "http"
    if connection._tunnel_host:
        url = _url(scheme, connection._tunnel_host, connection._tunnel_port, target)
    else:
        url = _url(scheme, connection.host, connection.port, target)
    return HttpRequest(method, url, parse_headers(head), body=None)


def _url(scheme: str, host: str, port: int | None, target: str) -> str:
    if not target.startswith("/"):  # A forward proxy is told the whole URL.
        return target
    if ":" in host:  # IPv6
        host = f"[{host.strip('[]')}]"
    if port is None or port == _DEFAULT_PORTS[scheme]:
        return f"{scheme}://{host}{target}"
    return f"{scheme}://{host}:{port}{target}"


def _size_to_await(request: HttpRequest) -> int:
    """Return how many bytes of body to wait for before the request is intercepted."""
    size = request.storable_size
    # With `Expect`, the body follows only once the server has seen the head.
    if size and "expect" not in request.headers and _may_be_kept(request):
        return size
    return 0


def _may_be_kept(request: HttpRequest) -> bool:
    """Tell by its head whether a request may be one that is recorded.

    On a host that we do not know, only its body tells an LLM call from other traffic.
    """
    is_form = request.headers.get("content-type", "").startswith("multipart/")  # such as mail
    if request.method == "POST" and not is_form and wire_at(request.path):
        return True
    return needs_body(request)


def _describe_pool_request(
    pool: Any, method: str, url: str, body: Any = None, headers: Any = None, *_: Any, **__: Any
) -> HttpRequest:
    """Describe a request by the arguments of urllib3's `urlopen`."""
    if headers is None:
        headers = pool.headers
    headers = {_as_text(name).lower(): _as_text(value) for name, value in headers.items()}
    request = HttpRequest(method, _url("https", pool.host, pool.port, url), headers, body=None)
    if body is None or not _may_be_kept(request):
        return request
    content = _peek_at(body)
    if content is None:  # urllib3 will add this header, or a length.
        return replace(request, headers={**headers, "transfer-encoding": "chunked"})
    return replace(request, body=content)


def _peek_at(body: Any) -> bytes | None:
    """Return the bytes of a body that urllib3 was given, unless that would use them up."""
    if isinstance(body, str):
        return body.encode("utf-8", "replace")
    if isinstance(body, bytes | bytearray):
        return bytes(body)
    if isinstance(body, io.BufferedIOBase) and body.seekable():
        position = body.tell()
        content = body.read(LARGEST_BODY + 1)
        body.seek(position)
        return content
    return None


def _as_text(header_part: object) -> str:
    if isinstance(header_part, bytes):
        return header_part.decode("latin-1")
    return str(header_part)


def _connect(original: Callable[..., Any], pool: Any, conn: Any) -> Any:
    """Intercept an HTTPS pool's request, and connect only if it is to be sent."""
    describe_request = _pool_request.get()
    # A stub in the place of the connection never comes to our `send`.
    is_real = hasattr(conn, "endheaders") and conn.endheaders.__module__ == "http.client"
    if not is_real or describe_request is None:
        return original(pool, conn)

    outgoing = _detach_outgoing(conn)
    if outgoing is None:
        outgoing = _OutgoingRequest()
        outgoing.intercept(conn, describe_request())
    if not isinstance(conn.sock, PlayedSocket):
        with failing(outgoing.exchange):
            original(pool, conn)
    vars(conn)[_OUTGOING] = outgoing
    return None


def _detach_outgoing(connection: Any) -> _OutgoingRequest | None:
    outgoing: _OutgoingRequest | None = vars(connection).pop(_OUTGOING, None)
    return outgoing


def _end_headers(original: Callable[..., Any], connection: Any, *args: Any, **options: Any) -> Any:
    """Begin to follow a request, just before its head is sent."""
    vars(connection).setdefault(_OUTGOING, _OutgoingRequest())
    return original(connection, *args, **options)


def _send(original: Callable[..., Any], connection: Any, data: Any) -> Any:
    """Send some bytes of a request, or hold them back until it has been intercepted."""
    # It is detached meanwhile, since the connection may open a tunnel through this very method.
    outgoing = _detach_outgoing(connection)
    if outgoing is None:
        return original(connection, data)
    try:
        if not outgoing.is_holding:
            original(connection, data)
        elif isinstance(data, bytes | bytearray | memoryview):
            released = outgoing.hold(connection, data)
            if released:
                original(connection, released)
        else:  # a file or an iterator, which reading would use up
            original(connection, outgoing.release(connection))
            original(connection, data)
    except (BrokenPipeError, ConnectionResetError):
        # A server may answer and hang up before it has read all, and urllib3 reads that answer.
        raise
    except BaseException as error:
        if outgoing.exchange:
            outgoing.exchange.fail(error)
        raise
    finally:
        vars(connection)[_OUTGOING] = outgoing
    return None


def _get_response(original: Callable[..., Any], connection: Any) -> Any:
    """Send what is still held back, get the response, and have the exchange follow it."""
    outgoing = vars(connection).get(_OUTGOING)
    if outgoing and outgoing.is_holding:  # The body was shorter than its head announced.
        connection.send(outgoing.release(connection))
    _detach_outgoing(connection)
    if outgoing is None or outgoing.exchange is None:
        return original(connection)

    with failing(outgoing.exchange):
        response = original(connection)
    with ErrorBoundary("capture an LLM call"):
        tap_response(response, outgoing.exchange)
    return response


def _close(original: Callable[..., Any], connection: Any) -> Any:
    outgoing = _detach_outgoing(connection)
    if outgoing and outgoing.exchange:
        error = sys.exc_info()[1]  # The clients close a connection as they handle its error.
        if error:
            outgoing.exchange.fail(error)
        else:
            outgoing.exchange.end(CLOSED)
    return original(connection)
