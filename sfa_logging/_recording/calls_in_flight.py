"""Letting an invocation last until its LLM calls have ended.

A web handler often returns a stream, which is read only after its ``invocation()`` block is left.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

from sfa_logging._recording.recorder import Recorder


class CallsInFlight:
    """One run's LLM calls whose replies are still arriving."""

    def __init__(self, recorder: Recorder) -> None:  # `Recorder.companion` passes the recorder.
        self._lock = threading.RLock()  # The garbage collector may end a call at any point.
        self._calls: set[object] = set()
        self._after_the_last: Callable[[], None] | None = None

    def add(self, call: object) -> None:
        with self._lock:
            self._calls.add(call)

    def remove(self, call: object) -> None:
        """Take note that a call has ended, and do what was waiting for the last one."""
        with self._lock:
            self._calls.discard(call)
            if self._calls:
                return
            action = self._after_the_last
            self._after_the_last = None
        if action:
            action()

    def when_none_is_left(self, action: Callable[[], None]) -> None:
        """Act now if no call is in flight, and otherwise when the last one has ended."""
        with self._lock:
            self._after_the_last = action
        self.remove(None)  # None is no call, so this only acts if the set is empty already.
