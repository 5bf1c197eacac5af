"""The last check in a replay or under a budget: the requests of clients that we do not know.

It looks at what Python's sockets are given to send, before any encryption.

A judge is a function that returns a refusal's message for a request, or None to let it be sent. A
channel is a socket, or a TLS object that stands for one.
"""

from __future__ import annotations

import _socket
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from sfa_logging._base.on_import import when_imported
from sfa_logging._base.runtime import Patches, warn
from sfa_logging._capture.adapting import FORWARDING, parse_headers
from sfa_logging._capture.interception import has_clearance, judge_unread
from sfa_logging._capture.side_exchanges import WatchedHosts
from sfa_logging._capture.state import CaptureState
from sfa_logging._llm.request import HttpRequest

# HTTP/2 begins with `PRI *`, and hides its requests from us.
_REQUEST_LINE = re.compile(rb"(GET|POST|PUT|PATCH|DELETE|PRI) (\S+) HTTP/[12]")
_LONGEST_HEAD = 16_384
# These send from compiled code, and not through Python's sockets.
_NATIVE_CLIENTS = ("grpc", "pycurl", "curl_cffi", "pyreqwest", "awscrt.http")
# The module, the class and the sending methods of each kind of socket beside `socket.socket`.
_OTHER_SOCKETS = (
    ("ssl", "SSLSocket", ("send", "write")),
    ("ssl", "SSLObject", ("write",)),
    ("gevent.socket", "socket", ("send", "sendall")),
    ("gevent.ssl", "SSLSocket", ("send", "write")),
    ("eventlet.greenio", "GreenSocket", ("send", "sendall")),
    ("eventlet.green.ssl", "SSLSocket", ("send", "write")),
)
# The check that has let through the request which this thread is sending.
_passing: ContextVar[object] = ContextVar("sfa_passing", default=None)


def guard(patches: Patches) -> None:
    """Make sockets raise `PermissionError` for a request that a replay or the budget refuses."""
    _SocketCheck(_judge_unless_cleared).install(patches)
    when_imported("smtplib", _guard_mail, patches)
    for name in _NATIVE_CLIENTS:
        when_imported(name, _warn_of_native_client, patches)


def check_requests(patches: Patches, judge: Callable[[HttpRequest], str | None]) -> None:
    """Make sockets raise `PermissionError` for each request that `judge` gives a refusal for."""
    _SocketCheck(lambda request, channel: judge(request)).install(patches)


class _SocketCheck:
    """Puts each request to a judge, which returns a refusal's message if it must not be sent."""

    def __init__(self, judge: Callable[[HttpRequest, Any], str | None]) -> None:
        self._judge = judge

    def install(self, patches: Patches) -> None:
        self._wrap_class("socket", ("send", "sendall"), socket, patches)
        if hasattr(socket.socket, "sendmsg"):
            patches.wrap(socket.socket, "sendmsg", self._send_buffers)
        for module, class_name, methods in _OTHER_SOCKETS:
            when_imported(module, partial(self._wrap_class, class_name, methods), patches)

    def _wrap_class(
        self, class_name: str, methods: tuple[str, ...], module: Any, patches: Patches
    ) -> None:
        for method in methods:
            patches.wrap(getattr(module, class_name), method, self._send)

    def _send(
        self, original: Callable[..., Any], channel: Any, data: Any, *args: Any, **more: Any
    ) -> Any:
        with self._checked(channel, data):
            return original(channel, data, *args, **more)

    def _send_buffers(
        self, original: Callable[..., Any], channel: Any, buffers: Any, *args: Any
    ) -> Any:
        buffers = list(buffers)
        with self._checked(channel, next(iter(buffers), b"")):
            return original(channel, buffers, *args)

    def _checked(self, channel: Any, data: Any) -> AbstractContextManager[None]:
        """Return a context to send in. Raise if the data begins a request that is refused."""
        request = _request_in(data, channel)
        if request is None or _passing.get() is self:
            return nullcontext()
        refusal = self._judge(request, channel)
        if refusal:
            _end_reading(channel)
            raise PermissionError(refusal)
        return self._passing_on()

    @contextmanager
    def _passing_on(self) -> Iterator[None]:
        """Skip this check within the block, since one wrapped method may send by another."""
        token = _passing.set(self)
        try:
            yield
        finally:
            _passing.reset(token)


def _judge_unless_cleared(request: HttpRequest, channel: Any) -> str | None:
    """Judge a request, unless our patch of its HTTP client or our proxy has allowed it."""
    is_from_our_proxy = FORWARDING.get() is not None
    if is_from_our_proxy or has_clearance(request, channel):
        return None
    refusal = judge_unread(request) or _hold_back(request)
    if refusal:
        warn(refusal, topic="refused")  # Many clients report the error as a lost connection.
    return refusal


def _hold_back(request: HttpRequest) -> str | None:
    """Return a refusal's message if a replay does not send a request that is not for a model."""
    replay = CaptureState.get().replay
    if replay is None or WatchedHosts.get().is_for_a_model(request):
        return None
    if replay.is_for_a_model(request):
        return None
    playback = replay.take(request, None, admit=lambda: None)
    if playback is None:
        return None
    return playback.refusal or "SFA_REPLAY: telemetry is not sent"


def _end_reading(channel: Any) -> None:
    """Shut down a socket's reading side, so that no client waits for an answer for ever.

    httpcore passes over an error in sending, and goes on to read.
    """
    # eventlet's and gevent's sockets hold the real one. The method of a TLS socket ends its TLS.
    real = getattr(channel, "fd", None) or getattr(channel, "_sock", channel)
    with suppress(OSError, TypeError):
        _socket.socket.shutdown(real, socket.SHUT_RD)


def _guard_mail(smtplib: Any, patches: Patches) -> None:
    patches.wrap(smtplib.SMTP, "mail", _begin_mail)


def _begin_mail(original: Callable[..., Any], client: Any, *args: Any, **more: Any) -> Any:
    """Judge an email as a request that may change something at its server."""
    from sfa_logging._replay.side_effects import MAIL

    host = client._host or _peer_of(client.sock)
    if host.count(":") > 1 and "[" not in host:  # IPv6
        host = f"[{host}]"
    refusal = _hold_back(HttpRequest(MAIL, f"smtp://{host}/", headers={}, body=None))
    if refusal:
        raise PermissionError(refusal)
    return original(client, *args, **more)


def _warn_of_native_client(module: Any, patches: Patches) -> None:
    warn(f"neither a replay nor a budget can stop what is sent through {module.__name__}")


def _request_in(data: Any, channel: Any) -> HttpRequest | None:
    """Return the request that the data begins, without its body."""
    try:
        request_line = _REQUEST_LINE.match(data)
    except TypeError:  # It is not bytes, which the socket will complain of.
        return None
    if request_line is None:
        return None

    head, _, _ = bytes(data[:_LONGEST_HEAD]).partition(b"\r\n\r\n")
    headers = parse_headers(head)
    method = request_line[1].decode()
    target = request_line[2].decode("latin-1")
    is_whole_url = "://" in target.partition("?")[0]  # as a forward proxy is told it
    if is_whole_url:
        return HttpRequest(method, target, headers, body=None)
    if target == "*":
        target = "/"
    host = headers.get("host") or _peer_of(channel)
    return HttpRequest(method, f"http://{host}{target}", headers, body=None)


def _peer_of(channel: Any) -> str:
    """Return the host, and perhaps the port, that a socket is connected to."""
    tls_name = getattr(channel, "server_hostname", None)
    if tls_name:
        return str(tls_name)
    try:
        address = channel.getpeername()
    except (AttributeError, OSError):
        return "unknown"
    if not isinstance(address, tuple):  # A Unix socket has a path, or no name at all.
        return "unknown"
    host, port = address[:2]
    if ":" in host:
        return f"[{host}]:{port}"
    return f"{host}:{port}"
