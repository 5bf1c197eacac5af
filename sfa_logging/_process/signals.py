"""Logging a run that SIGTERM or SIGHUP ends, and then ending just as it would have."""

from __future__ import annotations

import os
import sys
import threading
import time
from threading import get_ident

from sfa_logging._base.process_wide import ProcessWide
from sfa_logging._process import Patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from types import FrameType
    from typing import Any
else:
    # The same functions without the enums, which take longer to build than a run takes to log.
    import _signal as signal

_FATAL = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))
_GRACE_SECONDS = 5


def in_main_thread() -> bool:
    return get_ident() == threading.main_thread().ident


class Signals(ProcessWide):
    """``with Signals.get():`` keeps our handler from running in the middle of our own work."""

    def __init__(self) -> None:
        self.patches = Patches()
        self.pending: int | None = None
        self._listener: Callable[[int, bool], None] = lambda number, is_last_chance: None
        self._deadline = 0.0
        self._busy_threads: list[int] = []  # once for each block that a thread is in
        self._masks_before_fork: dict[int, Any] = {}

    def __enter__(self) -> None:
        self._busy_threads.append(get_ident())

    def __exit__(self, *details: object) -> None:
        self._busy_threads.remove(get_ident())
        if self.pending and in_main_thread() and get_ident() not in self._busy_threads:
            self._die(self.pending)

    def watch(self, listener: Callable[[int, bool], None]) -> None:
        """Call ``listener(signal, is_last_chance)`` for the signals that are at their default."""
        # The first process of a container is not ended by a signal at its default.
        if not in_main_thread() or os.getpid() == 1:
            return
        self._listener = listener
        for number in _FATAL:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, self._handle)
        self.patches.on_undo(self._restore_defaults)

    def _restore_defaults(self) -> None:
        for number in _FATAL:
            if in_main_thread() and self.is_ours(number):
                signal.signal(number, signal.SIG_DFL)

    def is_ours(self, number: int) -> bool:
        return signal.getsignal(number) == self._handle

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not self.is_ours(number):
            return  # The app has taken the signal over, and calls the handler that it found there.
        if get_ident() not in self._busy_threads:
            self._die(number)
        elif self.pending is None:
            self.pending, self._deadline = number, time.monotonic() + _GRACE_SECONDS
            self._listener(number, False)
        elif time.monotonic() > self._deadline:
            _end_by(number)  # Our own work is stuck, and the sender insists.

    def _die(self, number: int) -> None:
        self.pending, self._deadline = number, time.monotonic() + _GRACE_SECONDS
        self.__enter__()
        try:
            self._listener(number, True)
        finally:
            _end_by(number)

    if sys.platform != "win32":
        # A forked child must die of these at once, even inside a C call: `Pool.terminate()` relies
        # on it. They are blocked across the fork, as Python drops those that come too early.

        def block(self) -> None:
            if self.patches:
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FATAL)
                self._masks_before_fork[get_ident()] = mask

        def unblock(self) -> None:
            mask = self._masks_before_fork.pop(get_ident(), None)
            if mask is not None:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        def after_fork(self) -> None:
            self.pending = None
            self.patches.undo()
            self.unblock()


def _end_by(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)


class Undisturbed:
    """Holds back Ctrl-C and the app's own signal handlers, whose exceptions would cost the line."""

    def __enter__(self) -> None:
        signals = Signals.get()
        self._received: list[int] = []
        self._handlers: dict[int, Any] = {}
        for number in (signal.SIGINT, *_FATAL) if signals.patches and in_main_thread() else ():
            if callable(signal.getsignal(number)) and not signals.is_ours(number):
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
    os.register_at_fork(
        before=lambda: Signals.get().block(), after_in_parent=lambda: Signals.get().unblock()
    )
