"""Appending whole lines to a file that other processes append to as well."""

from __future__ import annotations

import os
import stat
import sys

from sfa_logging._base.files import open_private, write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from sfa_logging._log.side_lock import SideLock

_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


class SharedFile:
    """A file of lines, or a pipe or device in its place. Nothing stays open between writes."""

    def __init__(self, path: str, *, lock_writes: bool = False) -> None:
        self._stream = _stream_behind(path)
        self.path = path if self._stream is not None else os.path.realpath(path)
        self._lock: SideLock | None = None
        self.lock_writes = lock_writes or sys.platform == "win32"
        self._is_known_file = False

    @property
    def lock(self) -> SideLock:
        if self._lock is None:
            from sfa_logging._log.side_lock import SideLock

            self._lock = SideLock(self.path)
        return self._lock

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
            from sfa_logging._log.pipes import send

            before_write()
            send(self.path if self._stream is None else self._stream, data)
        elif self.lock_writes:
            with self.lock:
                self._append(data, before_write)
        else:
            self._append(data, before_write)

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
