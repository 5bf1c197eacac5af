"""Giving a playback to `http.client`, through a socket that leads nowhere.

A playback is a recorded answer or a refusal that the program gets in place of the server's.
"""

from __future__ import annotations

import io
import sys
from typing import Any

from sfa_logging._capture.adapting import as_sent
from sfa_logging._journal.model import Failure
from sfa_logging._replay.playback import Playback

# Errors that the clients raise while they wait for an answer, and not while they send.
_WHILE_WAITING = ("TimeoutError", "RemoteDisconnected", "ConnectionResetError")
_MODULES_WITH_ERRORS = ("builtins", "http.client", "socket", "ssl")


class PlayedSocket:
    """Takes any request, and answers with a playback."""

    def __init__(self, playback: Playback, connection: Any) -> None:
        error = None
        if playback.failure:
            error = _recreate_error(playback.failure, connection)
        self._file = io.BufferedReader(_PlayedFile(as_sent(playback), error))
        self._error_on_sending = None
        if playback.status is None and type(error).__name__ not in _WHILE_WAITING:
            self._error_on_sending = error

    def sendall(self, data: object) -> None:
        if self._error_on_sending:
            raise self._error_on_sending

    def makefile(self, *args: object) -> io.BufferedReader[_PlayedFile]:
        return self._file

    def _ignore(self, *args: object) -> None:
        pass

    close = settimeout = setsockopt = shutdown = _ignore


class _PlayedFile(io.RawIOBase):
    """Gives the bytes of an answer, and then raises the error if there is one."""

    def __init__(self, answer: bytes, error: Exception | None) -> None:
        self._answer = io.BytesIO(answer)
        self._error = error

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._answer.readinto(buffer)
        if count == 0 and self._error:
            raise self._error
        return count


def _recreate_error(failure: Failure, connection: Any) -> Any:
    """Return the exception for a recorded failure.

    It is None for an answer that was cut, for which each client raises an error of its own.
    """
    name = failure.type or ""
    if name == "IncompleteRead":
        return None

    urllib3_errors = sys.modules.get("urllib3.exceptions")
    if urllib3_errors and name in ("NewConnectionError", "NameResolutionError"):
        _, _, cause = failure.message.partition("): ")  # It follows the connection's repr.
        return urllib3_errors.NewConnectionError(connection, cause)
    if urllib3_errors and name == "ConnectTimeoutError":
        return urllib3_errors.ConnectTimeoutError(failure.message)

    for module_name in _MODULES_WITH_ERRORS:
        error_class = getattr(sys.modules.get(module_name), name, None)
        if isinstance(error_class, type) and issubclass(error_class, OSError):
            return error_class(failure.message)
    if "Timeout" in name:
        return TimeoutError(failure.message)
    return ConnectionError(failure.message)
