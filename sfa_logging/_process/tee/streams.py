"""What both tees need: pointing a standard stream elsewhere and back, and the log."""

from __future__ import annotations

import io
import os
import sys
import threading
from collections import defaultdict
from contextlib import suppress

from sfa_logging._base.files import open_private, write_all
from sfa_logging._masking.streams import StreamMask

STDOUT, STDERR = 1, 2


def stream_groups() -> list[list[int]]:
    """Return the open streams. Two that lead to one place form one group, to keep their order."""
    # A number that was closed at start-up may belong to any file by now.
    at_start = {STDOUT: sys.__stdout__, STDERR: sys.__stderr__}
    streams = [number for number, stream in at_start.items() if stream and _stat(number)]
    if len(streams) == 2 and os.path.sameopenfile(*streams):
        return [streams]
    return [[number] for number in streams]


def python_stream(number: int) -> io.TextIOWrapper | None:
    """Return the interpreter's own stream, if it can still be used."""
    stream = sys.__stdout__ if number == STDOUT else sys.__stderr__
    with suppress(ValueError):  # The program has detached its buffer.
        return stream if isinstance(stream, io.TextIOWrapper) and not stream.closed else None
    return None


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):  # The program's own next write or flush will meet the error.
            stream.flush()  # type: ignore[union-attr]


def _stat(descriptor: int) -> os.stat_result | None:
    try:
        return os.fstat(descriptor)
    except OSError:
        return None


class Redirection:
    """Makes the stream `number` lead where `descriptor` does."""

    def __init__(self, number: int, descriptor: int) -> None:
        self._number = number
        self._ours = os.fstat(descriptor)
        self._original = os.dup(number)
        self._overrides: dict[str, object] = {}
        stream = python_stream(number)
        with suppress(OSError):
            # A stream that began on a file would ask our pipe for its position in `reconfigure`.
            if stream and stream.seekable() and "tell" not in vars(stream.buffer):
                position = os.lseek(number, 0, os.SEEK_CUR)
                self._overrides = vars(stream.buffer)
                self._overrides["tell"] = lambda: position
        os.dup2(descriptor, number)

    def undo(self) -> None:
        """Put the original back, unless the program has redirected the stream itself since."""
        current = _stat(self._number)
        if current and os.path.samestat(current, self._ours):
            os.dup2(self._original, self._number)
            self._overrides.pop("tell", None)
        self.abandon()

    def abandon(self) -> None:
        with suppress(OSError):
            os.close(self._original)


class OutputLog:
    """Masks each stream by itself, so that one cannot split a secret of the other.

    Nothing here raises once it is open: the first error ends the log, and is kept in `error`.
    """

    def __init__(self, path: str) -> None:
        self.lock = threading.RLock()
        self.error: Exception | None = None
        self._descriptor: int | None = open_private(path, os.O_WRONLY | os.O_APPEND)
        self._masks: defaultdict[int, StreamMask] = defaultdict(StreamMask)

    def add(self, stream: int, data: bytes) -> None:
        """Append what a stream printed. No bytes at all means that the stream has ended."""
        with self.lock:
            if self._descriptor is None or self.error:
                return
            try:
                masking = self._masks[stream]
                write_all(self._descriptor, masking.feed(data) if data else masking.finish())
            except Exception as error:
                self.error = error

    def close(self) -> None:
        with self.lock:
            for stream in self._masks:
                self.add(stream, b"")
            descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
