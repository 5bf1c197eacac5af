"""A client's short time-out that strikes only where a test wants it, however slow the machine."""

import socket
import ssl
from contextlib import contextmanager

import pytest
from aiohttp.client_proto import ResponseHandler

_WAITING_METHODS = (
    (socket.socket, "recv"),
    (socket.socket, "recv_into"),
    (ssl.SSLSocket, "do_handshake"),
    (ssl.SSLSocket, "read"),
)


@contextmanager
def timeouts_only_once(is_due):
    """Within the block, a wait for data times out only if `is_due()` held when it began."""
    with pytest.MonkeyPatch.context() as patch:
        for owner, name in _WAITING_METHODS:
            patch.setattr(owner, name, _waiting_on(getattr(owner, name), is_due))
        patch.setattr(ResponseHandler, "_on_read_timeout", _aiohttp_waiting_on(is_due))
        yield


def _waiting_on(wait, is_due):
    def wait_on(*arguments, **options):
        while True:
            was_due = is_due()
            try:
                return wait(*arguments, **options)
            except TimeoutError:
                if was_due:
                    raise

    return wait_on


def _aiohttp_waiting_on(is_due):
    time_out = ResponseHandler._on_read_timeout
    was_due = False

    def on_timer(protocol):
        nonlocal was_due
        if was_due:
            time_out(protocol)
        else:
            was_due = is_due()
            protocol._reschedule_timeout()

    return on_timer
