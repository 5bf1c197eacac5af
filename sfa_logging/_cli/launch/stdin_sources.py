"""Learning what a program reads of its standard input, without using up what it does not read.

In ``while read f; do sfa-log ...; done`` the rest of the input belongs to the shell.
"""

from __future__ import annotations

import io
import os
import select
import stat
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sfa_logging._base.files import write_all
from sfa_logging._base.process_wide import Patches
from sfa_logging._printed.tee.descriptors import duplicate_high
from sfa_logging._run.piped_input import LARGEST_INPUT, InputSource

STDIN = 0
_SPLICE_F_NONBLOCK = 2
_PAGE = 4096
_POLL_SECONDS = 0.002


def source_for(*, is_own_process: bool) -> InputSource | None:
    """Choose a source. None for a terminal or device, and where the input cannot be followed."""
    if sys.__stdin__ is None:  # Its number may belong to any file by now.
        return None
    mode = os.fstat(STDIN).st_mode
    if stat.S_ISREG(mode) and sys.platform != "win32":
        return FileInput()
    if stat.S_ISCHR(mode):
        return None
    can_peek = sys.platform == "linux" and stat.S_ISFIFO(mode)
    if can_peek and _has_no_writer(STDIN):
        return FinishedPipeInput()
    if is_own_process:
        return TappedInput(is_pipe=not stat.S_ISREG(mode))
    if can_peek:
        return RelayedPipeInput()
    return None


class _ReadBytes:
    """What has been read and not yet recorded. It stops growing once it is too large to record."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._total = 0

    def add(self, data: bytes | memoryview) -> None:
        if self._total <= LARGEST_INPUT:
            self._pieces.append(bytes(data[: LARGEST_INPUT + 1]))
            self._total += len(data)

    def take(self) -> bytes:
        count = len(self._pieces)  # Another thread may add more meanwhile.
        data = b"".join(self._pieces[:count])
        del self._pieces[:count]
        return data


class TappedInput:
    """Copies what this process reads through `sys.stdin`."""

    def __init__(self, *, is_pipe: bool) -> None:
        self.is_pipe = is_pipe
        self._read = _ReadBytes()
        self._has_seen_the_end = False
        stream: Any = sys.__stdin__
        raw = stream.buffer.raw
        patches = Patches()
        patches.wrap(raw, "readinto", self._read_into)
        patches.wrap(raw, "readall", self._read_all)

    def _read_into(self, original: Callable[..., int | None], buffer: Any) -> int | None:
        count = original(buffer)
        if count:
            self._read.add(memoryview(buffer).cast("B")[:count])
        elif count == 0 and len(buffer):
            self._has_seen_the_end = True
        return count

    def _read_all(self, original: Callable[[], bytes | None]) -> bytes | None:
        data = original()
        if data is not None:
            self._read.add(data)
            self._has_seen_the_end = True
        return data

    def take_read(self) -> bytes:
        return self._read.take()

    def is_exhausted(self) -> bool:
        if self._has_seen_the_end:
            return True
        with suppress(OSError):
            return sys.platform != "win32" and _has_no_writer(STDIN) and not _unread_size(STDIN)
        return False


class FileInput:
    """A file, whose position is shared by every process that reads it."""

    is_pipe = False

    def __init__(self) -> None:
        self._file = duplicate_high(STDIN)
        self._taken_until = self._position()

    def _position(self) -> int:
        return os.lseek(self._file.fileno(), 0, os.SEEK_CUR)

    def take_read(self) -> bytes:
        assert sys.platform != "win32"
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
        assert sys.platform == "linux"
        import fcntl

        self._read = _ReadBytes()
        self._lock = threading.Lock()
        self._offered = 0  # bytes that are in both pipes, or that the program has read since
        self._is_at_end = False
        self._real = os.dup(STDIN)
        self._outlet, self._inlet = os.pipe()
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
        assert sys.platform == "linux"
        _wait_for(self._real, select.POLLIN)
        with self._lock, suppress(BlockingIOError):  # Another reader may have been quicker.
            self._offered = _copy_without_reading(self._real, self._inlet, LARGEST_INPUT)
            self._is_at_end = self._offered == 0
        return not self._is_at_end

    def _wait_until_it_is_read(self) -> None:
        assert sys.platform == "linux"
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
        return _has_no_writer(self._real) and not _unread_size(self._real)


def pipe_holding(data: bytes) -> int | None:
    """Return the reading end of a finished pipe with these bytes; None if they do not fit."""
    if sys.platform == "win32":
        return None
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
        import fcntl

        if size > fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, size)


def _peek_at_all(pipe: int) -> bytes:
    assert sys.platform == "linux"
    import fcntl

    size = _unread_size(pipe)
    if size == 0:
        return b""
    outlet, inlet = os.pipe()
    with io.FileIO(outlet) as reader:
        with io.FileIO(inlet, "w"):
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
    assert sys.platform != "win32"
    import fcntl
    import termios

    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def _has_no_writer(pipe: int) -> bool:
    assert sys.platform != "win32"
    return bool(_wait_for(pipe, select.POLLIN, milliseconds=0) & select.POLLHUP)


def _wait_for(descriptor: int, event: int, milliseconds: int | None = None) -> int:
    """Return the events of `poll` that have come."""
    assert sys.platform != "win32"
    poll = select.poll()
    poll.register(descriptor, event)
    return sum(events for _, events in poll.poll(milliseconds))
