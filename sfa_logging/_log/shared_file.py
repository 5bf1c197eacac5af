"""Appending whole lines to a file that other processes append to as well."""

from __future__ import annotations

import os
import select
import stat
import sys

from sfa_logging._base.clock import monotonic
from sfa_logging._base.diagnostics import report
from sfa_logging._base.files import (
    OwnedDescriptor,
    Patience,
    open_private,
    with_spare_descriptor,
    write_all,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


class SharedFile:
    """A file of lines, or a pipe or device in its place. Nothing stays open between writes."""

    def __init__(self, path: str, *, lock_writes: bool = False) -> None:
        self._stream = _stream_behind(path)
        self.path = path if self._stream is not None else os.path.realpath(path)
        self._owned = _owned(self._stream)
        self.lock = SideLock(self.path)
        self.lock_writes = lock_writes or sys.platform == "win32"
        self._is_known_file = False

    def size(self) -> int | None:
        """Return the size in bytes, 0 if there is no file yet, or None for a pipe or device."""
        if self._stream is not None:
            return None
        try:
            status = os.stat(self.path)
        except OSError:
            return 0
        self._is_known_file = stat.S_ISREG(status.st_mode)
        return status.st_size if self._is_known_file else None

    def append(self, line: str, before_write: Callable[[], object] = tuple) -> None:
        """Add a line. `before_write` lets a caller that is interrupted know if it got that far."""
        data = (line + "\n").encode("utf-8", "replace")
        if not self._is_known_file and self.size() is None:
            before_write()
            Patience.get().wait_for(self.path, lambda seconds: self._send(data, seconds))
        elif self.lock_writes:
            with self.lock:
                self._append(data, before_write)
        else:
            self._append(data, before_write)

    @with_spare_descriptor
    def _append(self, data: bytes, before_write: Callable[[], object]) -> None:
        try:
            descriptor, readable = open_private(self.path, os.O_RDWR | os.O_APPEND), True
        except PermissionError:  # A log that many users share may be write-only.
            descriptor, readable = open_private(self.path, os.O_WRONLY | os.O_APPEND), False
        try:
            if readable and _ends_mid_line(descriptor):
                with self.lock:  # so that only one writer ends the broken line
                    start = b"\n" if _ends_mid_line(descriptor) else b""
                    before_write()
                    write_all(descriptor, start + data)
            else:
                before_write()
                write_all(descriptor, data)
        finally:
            os.close(descriptor)

    def _send(self, data: bytes, seconds: float) -> None:
        """Write to a pipe or device, without ever blocking exit."""
        if self._stream is None:
            descriptor = os.open(self.path, os.O_WRONLY | getattr(os, "O_NONBLOCK", 0))
            try:
                _write_within(seconds, descriptor, data)
            finally:
                os.close(descriptor)
        # What `dup2` puts in a stream's place is inheritable, and a file that Python opens is not.
        elif (self._owned and self._owned.is_ours) or os.get_inheritable(self._stream):
            _write_within(seconds, self._stream, data)
        else:
            raise OSError("the program has closed it")


def _owned(stream: int | None) -> OwnedDescriptor | None:
    try:
        return None if stream is None else OwnedDescriptor(stream)
    except OSError:  # It is not open, which the first write will report.
        return None


def _stream_behind(path: str) -> int | None:
    """Return the descriptor that a path like /dev/stderr, or a link to one, stands for.

    Opening such a path again fails for a socket, and for a redirected stream it would lead us to
    rotate the user's own file.
    """
    for _ in range(8):
        folder, name = os.path.split(path)
        if folder in ("/dev/fd", "/proc/self/fd") and name.isdigit():
            return int(name)
        if path in _STREAMS or not os.path.islink(path):
            break
        path = os.path.normpath(os.path.join(folder, os.readlink(path)))
    return _STREAMS.get(path)


def _ends_mid_line(descriptor: int) -> bool:
    try:
        size = os.lseek(descriptor, -1, os.SEEK_END) + 1
    except OSError:  # It is empty.
        return False
    if os.read(descriptor, 1) == b"\n":
        return False
    if sys.platform == "linux":
        # Linux shows a healthy write page by page. Touching the file waits for it to finish.
        os.utime(descriptor)
    return os.lseek(descriptor, 0, os.SEEK_END) == size


def _write_within(seconds: float, descriptor: int, data: bytes) -> None:
    if sys.platform == "win32":
        write_all(descriptor, data)
        return
    deadline = monotonic() + seconds
    while data:
        if not select.select([], [descriptor], [], max(0, deadline - monotonic()))[1]:
            raise TimeoutError("nothing is reading from it")
        data = data[os.write(descriptor, data[: select.PIPE_BUF]) :]


class SideLock:
    """``with lock as held:`` never raises or waits for long.

    It may be entered again while held. The owner keeps its threads apart.
    """

    def __init__(self, file_path: str) -> None:
        self.path = file_path + ".lock"
        self._file_path = file_path
        self._descriptor: int | None = None
        self._depth = 0
        self._is_new = True
        self._pid = os.getpid()

    def __enter__(self) -> bool:
        if self._pid != os.getpid():  # A forked child does not hold what its parent held.
            self._pid, self._depth = os.getpid(), 0
        if not self._depth:
            self._descriptor = self._take()
        self._depth += 1
        return self._descriptor is not None

    def __exit__(self, *details: object) -> None:
        self._depth -= 1
        if not self._depth and self._descriptor is not None:
            from sfa_logging._base import locks

            descriptor, self._descriptor = self._descriptor, None
            locks.release(descriptor)

    def _take(self) -> int | None:
        try:
            from sfa_logging._base import locks

            if self._is_new and not os.path.exists(self.path) and os.path.exists(self._file_path):
                create_like(self.path, os.stat(self._file_path))
            self._is_new = False
            return Patience.get().wait_for(
                self.path, lambda seconds: locks.take(self.path, seconds)
            )
        except Exception as error:
            report(f"lock {self.path}", error, topic=self._file_path)
            return None


def create_like(path: str, model: os.stat_result) -> None:
    """Create a file with the mode and, where allowed, the owner of another."""
    os.close(open_private(path, os.O_WRONLY | os.O_APPEND))
    try:
        os.chmod(path, stat.S_IMODE(model.st_mode))
        if sys.platform != "win32":
            os.chown(path, model.st_uid if os.geteuid() == 0 else -1, model.st_gid)
    except PermissionError:
        pass  # Another user's process was quicker to create it.
