"""The last check in a replay or under a budget: requests to a model by clients we do not know.

It looks at what Python's sockets are given to send, before any encryption.
"""

from __future__ import annotations

import re
import socket
import sys
from collections.abc import Callable
from typing import Any

from sfa_logging._base.diagnostics import warn
from sfa_logging._base.process_wide import Patches
from sfa_logging._capture.adapting import FORWARDING, parse_headers
from sfa_logging._capture.interception import has_clearance, judge_unread
from sfa_logging._llm.request import HttpRequest
from sfa_logging._process.on_import import when_imported

# HTTP/2 begins with `PRI *`, and hides its requests from us.
_REQUEST_LINE = re.compile(rb"(GET|POST|PUT|PATCH|DELETE|PRI) (\S+) HTTP/[12]")
_LONGEST_HEAD = 16_384
# These send from compiled code, and not through Python's sockets.
_NATIVE_CLIENTS = ("grpc", "pycurl", "curl_cffi", "pyreqwest", "awscrt.http")


def guard(patches: Patches) -> None:
    """Make sockets raise `PermissionError` for a request that a replay or the budget refuses."""
    patches.wrap(socket.socket, "send", _send)
    patches.wrap(socket.socket, "sendall", _send)
    if sys.platform != "win32":
        patches.wrap(socket.socket, "sendmsg", _send_buffers)
    when_imported("ssl", _guard_tls, patches)
    for name in _NATIVE_CLIENTS:
        when_imported(name, _warn_of_native_client, patches)


def _guard_tls(ssl: Any, patches: Patches) -> None:
    patches.wrap(ssl.SSLSocket, "send", _send)
    patches.wrap(ssl.SSLSocket, "write", _send)
    patches.wrap(ssl.SSLObject, "write", _send)


def _warn_of_native_client(module: Any, patches: Patches) -> None:
    warn(f"neither a replay nor a budget can stop what is sent through {module.__name__}")


def _send(original: Callable[..., Any], channel: Any, data: Any, *args: Any, **more: Any) -> Any:
    _check(channel, data)
    return original(channel, data, *args, **more)


def _send_buffers(original: Callable[..., Any], channel: Any, buffers: Any, *args: Any) -> Any:
    buffers = list(buffers)
    if buffers:
        _check(channel, buffers[0])
    return original(channel, buffers, *args)


def _check(channel: Any, data: Any) -> None:
    """Raise if the data begins a request that must not be sent."""
    request = _request_in(data, channel)
    if request is None:
        return
    is_from_our_proxy = FORWARDING.get() is not None
    if is_from_our_proxy or has_clearance(request, channel):
        return
    refusal = judge_unread(request)
    if refusal:
        warn(refusal, topic="refused")  # Many clients report the error as a lost connection.
        raise PermissionError(refusal)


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
        return HttpRequest(method, target, headers, None)
    if target == "*":
        target = "/"
    host = headers.get("host") or _peer_of(channel)
    return HttpRequest(method, f"http://{host}{target}", headers, None)


def _peer_of(channel: Any) -> str:
    """Return the host, and perhaps the port, that a socket is connected to."""
    tls_name = getattr(channel, "server_hostname", None)
    if tls_name:
        return str(tls_name)
    try:
        host, port = channel.getpeername()[:2]
    except (AttributeError, OSError, IndexError):
        return "unknown"
    if ":" in host:
        return f"[{host}]:{port}"
    return f"{host}:{port}"
