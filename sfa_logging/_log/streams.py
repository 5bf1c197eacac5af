"""Writing lines to a pipe, a device or a standard stream that stands in the place of a file."""

from __future__ import annotations

import os
import select
import sys
from contextlib import suppress

from sfa_logging._base.files import OwnedDescriptor, RealFiles, write_all
from sfa_logging._base.locks import LockBackoff
from sfa_logging._base.runtime import monotonic

RealFiles.get().ensure()


class LineStream:
    """A place for lines that is no regular file. Writing to it never blocks the program's exit.

    `descriptor` is given for a path such as /dev/stderr. Any other path is opened for each line.
    """

    def __init__(self, path: str, descriptor: int | None = None) -> None:
        self._path = path
        self._descriptor = descriptor
        self._at_set_up: OwnedDescriptor | None = None  # to notice if the app closes the stream
        if descriptor is not None:
            with suppress(OSError):  # It is not open, which the first write will report.
                self._at_set_up = OwnedDescriptor(descriptor)

    def send(self, data: bytes) -> None:
        """Write the data, or raise `OSError`. It does not wait again for a place that timed out."""
        LockBackoff.get().wait_for(self._path, lambda seconds: self._send_within(seconds, data))

    def _send_within(self, seconds: float, data: bytes) -> None:
        if self._descriptor is None:
            descriptor = os.open(self._path, os.O_WRONLY | getattr(os, "O_NONBLOCK", 0))
            try:
                _write_within(seconds, descriptor, data)
            finally:
                os.close(descriptor)
            return
        is_same_file = self._at_set_up and self._at_set_up.is_ours
        # If another file has the number now, the app has either redirected the stream with `dup2`,
        # which makes it inheritable, or closed it and opened a file of its own, which does not.
        if not (is_same_file or os.get_inheritable(self._descriptor)):
            raise OSError("the program has closed it")
        _write_within(seconds, self._descriptor, data)


def _write_within(seconds: float, descriptor: int, data: bytes) -> None:
    """Write to a pipe, or raise `TimeoutError` if it stays full."""
    if sys.platform == "win32":
        write_all(descriptor, data)
        return
    deadline = monotonic() + seconds
    while data:
        seconds_left = max(0, deadline - monotonic())
        if not _becomes_writable(descriptor, seconds_left):
            raise TimeoutError("nothing is reading from it")
        written = os.write(descriptor, data[: select.PIPE_BUF])
        data = data[written:]


def _becomes_writable(descriptor: int, seconds: float) -> bool:
    """Wait for room in a pipe. `select.select` alone would fail for a descriptor from 1024 on."""
    if sys.platform == "win32" or not hasattr(select, "poll"):  # eventlet takes it away.
        _, writable, _ = select.select([], [descriptor], [], seconds)
        return bool(writable)
    poller = select.poll()
    poller.register(descriptor, select.POLLOUT)
    return bool(poller.poll(seconds * 1000))
