"""Starting and stopping a tee, and keeping it told of the secrets that the process learns."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from sfa_logging._base.diagnostics import Boundary
from sfa_logging._base.documents import replacing
from sfa_logging._masking import known_patterns, known_secrets
from sfa_logging._masking.streams import StreamMask
from sfa_logging._process.signals import Signals
from sfa_logging._process.tee.redirection import flush_streams
from sfa_logging._run.program import main_state

Rules = tuple[dict[str, str], list[str]]


class _Tee(Protocol):
    def tell(self, secrets: Iterable[str], patterns: Iterable[str]) -> None: ...
    def log_unsent(self) -> None: ...
    def stop(self) -> None: ...
    def abandon(self) -> None: ...


def masking_rules() -> Rules:
    """Return the secrets and patterns known now, to be compared with those known later."""
    return known_secrets(), known_patterns()


class Capture:
    """Appends what the process and its children print to a file, until `stop`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._rules: Rules = ({}, [])
        self._has_older_text = False
        self._telling = threading.RLock()
        self._tee = _open_tee(path)
        _add(self)
        self.share_secrets()
        self._has_older_text = False

    def share_secrets(self) -> None:
        with Boundary("mask the copied output"), self._telling:
            secrets, patterns = rules = masking_rules()
            if self in _captures and rules != self._rules:
                self._tee.tell(secrets.keys() - self._rules[0].keys(), patterns)
                self._rules = rules
                self._has_older_text = True

    def stop(self) -> None:
        if self not in _captures:
            return
        self.share_secrets()
        with self._telling:
            _remove(self)
        try:
            if Signals.get().pending:
                self._tee.log_unsent()
            elif not _is_cut_short():
                flush_streams()
        finally:
            self._tee.stop()
        if self._has_older_text:
            self._mask_again()

    def _mask_again(self) -> None:
        """A secret may have been printed before it was known to be one."""
        size, trial = os.path.getsize(self._path), StreamMask()
        with open(self._path, "rb") as log:
            trial.copy(log, len, size)
        if trial.has_masked:
            with replacing(self._path, "wb") as masked, open(self._path, "rb") as log:
                StreamMask().copy(log, masked.write, size)


def _is_cut_short() -> bool:
    """Tell whether `os._exit` is ending the run: it would not have flushed the streams."""
    return main_state().finished and threading.main_thread().is_alive()


def _open_tee(path: str) -> _Tee:
    is_python = os.path.basename(sys.executable or "").lower().startswith(("python", "pypy"))
    if sys.platform != "win32" and is_python and not getattr(sys, "frozen", False):
        from sfa_logging._process.tee.relayed import RelayedTee

        return RelayedTee(path)
    from sfa_logging._process.tee.in_process import InProcessTee

    return InProcessTee(path)


_captures: list[Capture] = []
_Environment: Any = type(os.environ)
_unwatched: list[Callable[..., None]] = []  # the real `__setitem__`, while ours is in its place


def _add(capture: Capture) -> None:
    """While there is a tee, a variable that is set reaches it before the value can be printed."""
    _captures.append(capture)
    if _unwatched or _Environment is dict:
        return
    real = _Environment.__setitem__

    @functools.wraps(real)
    def set_variable(*arguments: object) -> None:
        real(*arguments)
        for each in list(_captures):
            each.share_secrets()

    _unwatched.append(real)
    _Environment.__setitem__ = set_variable


def _remove(capture: Capture) -> None:
    _captures.remove(capture)
    if _unwatched and not _captures:
        _Environment.__setitem__ = _unwatched.pop()


def _leave_to_parent() -> None:
    for capture in list(_captures):
        _remove(capture)
        capture._telling = threading.RLock()
        capture._tee.abandon()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_to_parent)
