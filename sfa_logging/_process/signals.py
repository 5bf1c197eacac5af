"""Logging a run that SIGTERM or SIGHUP ends, and then ending just as it would have."""

from __future__ import annotations

import os
import sys
import threading
import time
from threading import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from types import FrameType
    from typing import Any
else:
    # The same functions without the enums, which take longer to build than a run takes to log.
    import _signal as signal

_FATAL = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_GRACE_SECONDS = 5


class _Postponement:
    """``with postponed:`` keeps our handler from running in the middle of our own work."""

    def __init__(self) -> None:
        self.threads: list[int] = []  # once for each block that a thread is in
        self.pending: int | None = None
        self.deadline = 0.0

    def __enter__(self) -> None:
        self.threads.append(get_ident())

    def __exit__(self, *details: object) -> None:
        self.threads.remove(get_ident())
        if self.pending and in_main_thread() and get_ident() not in self.threads:
            _die(self.pending)


postponed = _Postponement()
_listener: Callable[[int, bool], None] | None = None
_masks_before_fork: dict[int, Any] = {}
_has_fork_hooks = False


def in_main_thread() -> bool:
    return get_ident() == threading.main_thread().ident


def install(listener: Callable[[int, bool], None]) -> None:
    """Call ``listener(signal, is_last_chance)`` for the signals that the app leaves at default."""
    global _listener, _has_fork_hooks
    # The first process of a container is not ended by a signal at its default.
    if not in_main_thread() or os.getpid() == 1:
        return
    _listener = listener
    for number in _FATAL:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _handle)
    if sys.platform != "win32" and not _has_fork_hooks:
        _has_fork_hooks = True
        os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_reset_child)


def uninstall() -> None:
    global _listener
    _listener = None
    for number in _FATAL:
        if in_main_thread() and signal.getsignal(number) is _handle:
            signal.signal(number, signal.SIG_DFL)


def _handle(number: int, frame: FrameType | None) -> None:
    if signal.getsignal(number) is not _handle:
        return  # The app has taken the signal over, and calls the handler that it found there.
    if get_ident() not in postponed.threads:
        _die(number)
    elif postponed.pending is None:
        postponed.pending, postponed.deadline = number, time.monotonic() + _GRACE_SECONDS
        if _listener:
            _listener(number, False)
    elif time.monotonic() > postponed.deadline:
        _end_by(number)  # Our own work is stuck, and the sender insists.


def _die(number: int) -> None:
    postponed.pending, postponed.deadline = number, time.monotonic() + _GRACE_SECONDS
    postponed.__enter__()
    try:
        if _listener:
            _listener(number, True)
    finally:
        _end_by(number)


def _end_by(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)


class Undisturbed:
    """Holds back Ctrl-C and the app's own signal handlers, whose exceptions would cost the line."""

    def __enter__(self) -> None:
        self._received: list[int] = []
        self._handlers: dict[int, Any] = {}
        for number in (signal.SIGINT, *_FATAL) if _listener and in_main_thread() else ():
            handler = signal.getsignal(number)
            if callable(handler) and handler is not _handle:
                self._handlers[number] = signal.signal(number, self._hold)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self._received.append(number)
        signal.signal(number, self._handlers[number])  # A second one gets through.

    def __exit__(self, *details: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        for number in self._received:
            # This late, Python would only print a KeyboardInterrupt and ignore it.
            if self._handlers[number] is not signal.default_int_handler:
                signal.raise_signal(number)


if sys.platform != "win32":
    # A forked child must die of these at once, even inside a C call: `Pool.terminate()` relies on
    # it. They are blocked across the fork, as Python drops those that reach a child too early.

    def _block() -> None:
        if _listener:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FATAL)
            _masks_before_fork[get_ident()] = mask

    def _unblock() -> None:
        mask = _masks_before_fork.pop(get_ident(), None)
        if mask is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _reset_child() -> None:
        postponed.pending = None
        uninstall()
        _unblock()
