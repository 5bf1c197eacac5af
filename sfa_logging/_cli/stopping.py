"""Letting a command clean up when it is asked to end."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = 130  # the exit status of a command that was stopped


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """Within the block, Ctrl-C, SIGTERM and SIGHUP only set an event.

    An exception at just any point could leave a process or a scratch folder behind.
    """
    stop = threading.Event()
    earlier_handlers = {}
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:
            earlier_handlers[number] = signal.signal(number, lambda number, frame: stop.set())
    try:
        yield stop
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
