"""The last check in a replay or under a budget: requests to a model by clients we do not know.

It looks at what Python's sockets are given to send, before any encryption.
"""

from __future__ import annotations

import re
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sfa_logging._base.diagnostics import warn
from sfa_logging._base.process_wide import Patches
from sfa_logging._capture.adapting import FORWARDING
from sfa_logging._capture.interception import has_passed, judge_unread
from sfa_logging._llm.request import HttpRequest
from sfa_logging._process.on_import import when_imported

_REQUEST_LINE = re.compile(rb"(GET|POST|PUT|PATCH|DELETE|PRI) (\S+) HTTP/[12]")
_LONGEST_HEAD = 16_384
# They have sockets of their own.
_NATIVE_CLIENTS = ("grpc", "pycurl", "curl_cffi", "pyreqwest", "awscrt.http")


def guard(patches: Patches) -> None:
    for name in ("send", "sendall"):
        patches.wrap(socket.socket, name, _send)
    if sys.platform != "win32":
        patches.wrap(socket.socket, "sendmsg", _send_buffers)
    when_imported("ssl", _guard_tls, patches)
    for name in _NATIVE_CLIENTS:
        when_imported(name, _tell_of, patches)


def _guard_tls(ssl: Any, patches: Patches) -> None:
    for kind, name in ((ssl.SSLSocket, "send"), (ssl.SSLSocket, "write"), (ssl.SSLObject, "write")):
        patches.wrap(kind, name, _send)


def _tell_of(module: Any, patches: Patches) -> None:
    warn(f"neither a replay nor a budget can stop what is sent through {module.__name__}")


def _send(original: Callable[..., Any], channel: Any, data: Any, *args: Any, **more: Any) -> Any:
    _check(channel, data)
    return original(channel, data, *args, **more)


def _send_buffers(original: Callable[..., Any], channel: Any, buffers: Any, *args: Any) -> Any:
    for first in (buffers := list(buffers))[:1]:
        _check(channel, first)
    return original(channel, buffers, *args)


def _check(channel: Any, data: Any) -> None:
    try:
        line = _REQUEST_LINE.match(data)
    except TypeError:  # The socket will say what is wrong with it.
        return
    if line and FORWARDING.get() is None:  # The proxy's client is one that we know.
        head = bytes(data[:_LONGEST_HEAD]).partition(b"\r\n\r\n")[0].decode("latin-1")
        fields = (field.partition(":") for field in head.splitlines()[1:])
        headers = {name.lower(): value.strip() for name, _, value in fields}
        method, target = line[1].decode(), line[2].decode("latin-1")
        if "://" not in target.partition("?")[0]:  # HTTP/2 begins with `PRI *`, and hides the rest.
            target = f"http://{headers.get('host') or _peer_of(channel)}{target.replace('*', '/')}"
        request = HttpRequest(method, target, headers, None)
        if not has_passed(request, channel) and (refusal := judge_unread(request)):
            warn(refusal, topic="refused")  # Many clients would call it a lost connection.
            raise PermissionError(refusal)


def _peer_of(channel: Any) -> str:
    if name := getattr(channel, "server_hostname", None):
        return str(name)
    with suppress(AttributeError, OSError, IndexError):
        host, port = channel.getpeername()[:2]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return "unknown"
