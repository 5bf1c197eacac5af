"""Following a file or pipe on standard input from the outside, whoever reads it. POSIX only.

Each class is an `InputSource`. Its `take_read` returns what the program has read since the last
time, and `is_exhausted` tells whether it has read all that there will ever be.
"""

from __future__ import annotations

import io
import os
import select
import sys
import threading
import time
from contextlib import suppress

from sfa_logging._base.files import write_all
from sfa_logging._printed.tee.descriptors import duplicate_high
from sfa_logging._recording.piped_input import LARGEST_INPUT, STDIN, ReadBytes

assert sys.platform != "win32"

import fcntl  # noqa: E402
import termios  # noqa: E402

_SPLICE_F_NONBLOCK = 2
_PAGE = 4096
_POLL_SECONDS = 0.002


class FileInput:
    """A file, whose position is shared by every process that reads it."""

    is_pipe = False

    def __init__(self) -> None:
        self._file = duplicate_high(STDIN)
        self._taken_until = self._position()

    def _position(self) -> int:
        return os.lseek(self._file.fileno(), 0, os.SEEK_CUR)

    def take_read(self) -> bytes:
        if not self._file.is_ours:
            return b""
        size = min(self._position() - self._taken_until, LARGEST_INPUT + 1)
        data = os.pread(self._file.fileno(), max(size, 0), self._taken_until)
        self._taken_until += len(data)
        return data

    def is_exhausted(self) -> bool:
        return self._file.is_ours and self._position() >= os.fstat(self._file.fileno()).st_size


class FinishedPipeInput:
    """A pipe whose writer has gone, as after ``echo task |``. Linux only.

    Its content is copied without being read. What is missing from it later has been read.
    """

    is_pipe = True

    def __init__(self) -> None:
        self._pipe = duplicate_high(STDIN)
        self._content = _peek_at_all(STDIN)
        self._taken_until = 0

    def take_read(self) -> bytes:
        if not self._pipe.is_ours:
            return b""
        start = self._taken_until
        self._taken_until = len(self._content) - _unread_size(self._pipe.fileno())
        return self._content[start : self._taken_until]

    def is_exhausted(self) -> bool:
        return self._pipe.is_ours and not _unread_size(self._pipe.fileno())


class RelayedPipeInput:
    """A pipe that is still being written, for a program that we start. Linux only.

    The program gets a pipe of ours with room for one piece. A thread copies each piece there
    without reading it, and takes it out of the real pipe only once the program has read it.
    """

    is_pipe = True

    def __init__(self) -> None:
        self._read = ReadBytes()
        self._lock = threading.Lock()
        self._offered = 0  # bytes that are in both pipes, or that the program has read since
        self._is_at_end = False
        self._real = os.dup(STDIN)
        self._outlet, self._inlet = os.pipe()
        if sys.platform == "linux":
            fcntl.fcntl(self._inlet, fcntl.F_SETPIPE_SZ, _PAGE)
        threading.Thread(target=self._relay, daemon=True).start()
        os.dup2(self._outlet, STDIN)

    def _relay(self) -> None:
        try:
            while self._offer_next_piece():
                self._wait_until_it_is_read()
        finally:
            os.close(self._inlet)

    def _offer_next_piece(self) -> bool:
        """Wait for a piece, and copy it to the program's pipe. Return False at the input's end."""
        _wait_for(self._real, select.POLLIN)
        with self._lock, suppress(BlockingIOError):  # Another reader may have been quicker.
            self._offered = _copy_without_reading(self._real, self._inlet, LARGEST_INPUT)
            self._is_at_end = self._offered == 0
        return not self._is_at_end

    def _wait_until_it_is_read(self) -> None:
        _wait_for(self._inlet, select.POLLOUT)
        self._use_up_what_was_read()
        while self._offered:  # The program has enlarged its pipe, so there is room at any time.
            time.sleep(_POLL_SECONDS)
            self._use_up_what_was_read()

    def _use_up_what_was_read(self) -> None:
        """Leave in the real pipe exactly what the program has not read."""
        with self._lock:
            count = self._offered - _unread_size(self._outlet)
            self._offered -= count
            count = min(count, _unread_size(self._real))
            if count > 0:
                self._read.add(os.read(self._real, count))

    def take_read(self) -> bytes:
        self._use_up_what_was_read()
        return self._read.take()

    def is_exhausted(self) -> bool:
        self._use_up_what_was_read()
        return is_used_up(self._real)


def pipe_holding(data: bytes) -> int | None:
    """Return the reading end of a finished pipe with these bytes; None if they do not fit."""
    outlet, inlet = os.pipe()
    try:
        _make_room(inlet, len(data))
        os.set_blocking(inlet, False)
        write_all(inlet, data)
    except OSError:
        os.close(outlet)
        return None
    finally:
        os.close(inlet)
    return outlet


def _make_room(pipe: int, size: int) -> None:
    if sys.platform == "linux":
        if size > fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, size)


def _peek_at_all(pipe: int) -> bytes:
    """Return all that a pipe holds, and leave it there. Linux only."""
    size = _unread_size(pipe)
    if size == 0:
        return b""
    outlet, inlet = os.pipe()
    with io.FileIO(outlet) as reader:
        with io.FileIO(inlet, "w"):
            if sys.platform == "linux":
                _make_room(inlet, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))
            _copy_without_reading(pipe, inlet, size)
        return reader.readall()


def _copy_without_reading(source: int, target: int, size: int) -> int:
    """Call Linux's `tee`, which Python does not offer. Return how many bytes it has copied."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    count: int = libc.tee(source, target, ctypes.c_size_t(size), _SPLICE_F_NONBLOCK)
    if count < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return count


def _unread_size(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def is_used_up(pipe: int) -> bool:
    """Tell whether a pipe is empty, and will stay so."""
    return has_no_writer(pipe) and not _unread_size(pipe)


def has_no_writer(pipe: int) -> bool:
    return bool(_wait_for(pipe, select.POLLIN, milliseconds=0) & select.POLLHUP)


def _wait_for(descriptor: int, event: int, milliseconds: int | None = None) -> int:
    """Return the events of `poll` that have come."""
    poll = select.poll()
    poll.register(descriptor, event)
    return sum(events for _, events in poll.poll(milliseconds))
