"""Logging a run that SIGTERM or SIGHUP ends, and then ending just as it would have."""

from __future__ import annotations

import os
import sys
from threading import get_ident

from sfa_logging._base.clock import monotonic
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
_ALARM = getattr(signal, "SIGALRM", None)
_GRACE_SECONDS = 5
_set_handler = signal.signal  # never our own wrapper


def can_handle_signals() -> bool:
    """Tell whether this is the main interpreter's main thread, whatever `threading` is made of."""
    try:
        _set_handler(signal.SIGINT, "no handler")  # type: ignore[arg-type]
    except ValueError:
        return False
    except TypeError:
        pass
    return True


class Signals(ProcessWide):
    """``with Signals.get():`` keeps our handler from running in the middle of our own work.

    So too the app's handler of SIGALRM. Its `TimeoutError` is an `OSError`, which work on files
    would take for its own, and even `os.path.exists` would swallow.
    """

    def __init__(self) -> None:
        self.patches = Patches()
        self.pending: int | None = None
        self._listener: Callable[[int, bool], bool] = lambda number, is_last_chance: True
        self._deadline = 0.0
        self._busy_threads: list[int] = []  # once for each block that a thread is in
        self._held_alarm: Undisturbed | None = None
        self._masks_before_fork: dict[int, Any] = {}

    def __enter__(self) -> None:
        if _ALARM and callable(signal.getsignal(_ALARM)) and self._is_outside_work():
            self._held_alarm = Undisturbed(_ALARM).__enter__()
        self._busy_threads.append(get_ident())

    def __exit__(self, *details: object) -> None:
        self._busy_threads.remove(get_ident())
        if self.pending and self._is_outside_work():
            self._die(self.pending)
        if (alarm := self._held_alarm) and self._is_outside_work():
            self._held_alarm = None
            alarm.__exit__()

    def _is_outside_work(self) -> bool:
        """Tell whether this is the main thread, and in none of our blocks."""
        return get_ident() not in self._busy_threads and can_handle_signals()

    def watch(self, listener: Callable[[int, bool], bool]) -> None:
        """Call ``listener(signal, is_last_chance)`` for the signals that are at their default.

        During our work it is asked first whether the signal is still in time to end the process.
        """
        # The first process of a container is not ended by a signal at its default.
        if not can_handle_signals() or os.getpid() == 1:
            return
        self._listener = listener
        for number in _FATAL:
            if signal.getsignal(number) == signal.SIG_DFL:
                _set_handler(number, self._handle)
        if not self.patches:
            self.patches.on_undo(self._restore_defaults)
            self.patches.wrap(signal, "signal", self._step_back_in)

    def _step_back_in(self, set_handler: Callable[..., Any], number: int, handler: Any, /) -> Any:
        """An app that removes its own handler, as a closing event loop does, knows none of ours."""
        previous = set_handler(number, handler)
        is_removal = handler == signal.SIG_DFL and callable(previous) and previous != self._handle
        if is_removal and number in _FATAL:
            set_handler(number, self._handle)
        return previous

    def _restore_defaults(self) -> None:
        for number in _FATAL:
            if can_handle_signals() and self.is_ours(number):
                _set_handler(number, signal.SIG_DFL)

    def is_ours(self, number: int) -> bool:
        return signal.getsignal(number) == self._handle

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not self.is_ours(number):
            return  # The app has taken the signal over, and calls the handler that it found there.
        gevent = sys.modules.get("gevent")
        if gevent and isinstance(gevent.getcurrent(), gevent.hub.Hub):
            gevent.spawn(self._handle, number, None)  # Its event loop cannot wait for anything.
        elif get_ident() not in self._busy_threads:
            self._die(number)
        elif self.pending is None:
            if self._listener(number, False):
                self.pending, self._deadline = number, monotonic() + _GRACE_SECONDS
            else:
                _end_later_by(number)
        elif monotonic() > self._deadline:
            _end_by(number)  # Our own work is stuck, and the sender insists.

    def _die(self, number: int) -> None:
        self.pending, self._deadline = number, monotonic() + _GRACE_SECONDS
        self.__enter__()
        try:
            self._listener(number, True)
        finally:
            _end_by(number)

    if sys.platform != "win32":
        # A forked child must die of these at once, even inside a C call: `Pool.terminate()` relies
        # on it. They are blocked across the fork, as Python drops those that come too early.

        def before_fork(self) -> None:
            if self.patches:
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FATAL)
                self._masks_before_fork[get_ident()] = mask

        def after_fork_in_parent(self) -> None:
            mask = self._masks_before_fork.pop(get_ident(), None)
            if mask is not None:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        def after_fork(self) -> None:
            self.pending = None
            self.patches.undo()
            self.after_fork_in_parent()


def _end_by(number: int) -> None:
    _set_handler(number, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)


def _end_later_by(number: int) -> None:
    """The process is exiting, and would be gone by now but for us. See to it that it does go."""
    if sys.platform != "win32" and signal.getsignal(signal.SIGALRM) == signal.SIG_DFL:
        _set_handler(signal.SIGALRM, lambda *details: _end_by(number))
        signal.alarm(_GRACE_SECONDS)


class Undisturbed:
    """Holds back the app's handlers, by default those whose exceptions would cost the line."""

    def __init__(self, *numbers: int) -> None:
        self._numbers = numbers or (signal.SIGINT, *_FATAL)
        self._received: list[int] = []
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Undisturbed:
        signals = Signals.get()
        for number in self._numbers if signals.patches and can_handle_signals() else ():
            if callable(handler := signal.getsignal(number)) and not signals.is_ours(number):
                self._handlers[number] = handler  # first, as the signal may come at once
                _set_handler(number, self._hold)
        return self

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self._received.append(number)
        _set_handler(number, self._handlers[number])  # A second one gets through.

    def __exit__(self, *details: object) -> None:
        for number, handler in self._handlers.items():
            _set_handler(number, handler)
        for number in self._received:
            # This late, Python would only print a KeyboardInterrupt and ignore it.
            if self._handlers[number] is not signal.default_int_handler:
                signal.raise_signal(number)
