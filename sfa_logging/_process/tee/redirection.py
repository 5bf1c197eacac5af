"""Pointing a standard stream somewhere else, and back."""

from __future__ import annotations

import io
import os
import sys
from contextlib import suppress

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
