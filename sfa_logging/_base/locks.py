"""Locks between processes. Importing portalocker is slow, so import this module on need."""

from __future__ import annotations

import io
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sfa_logging._base.clock import monotonic
from sfa_logging._base.files import RealFiles, open_private

try:
    import portalocker
except RuntimeError:
    # portalocker imports redis if it is installed, and that cannot be imported at exit.
    sys.modules["redis"] = None  # type: ignore[assignment]
    try:
        import portalocker
    finally:
        del sys.modules["redis"]

RealFiles.get().ensure()

_POLL_SECONDS = 0.0005
_EXCLUSIVE = portalocker.LOCK_EX | portalocker.LOCK_NB


class _DescriptorFile(io.RawIOBase):
    """A descriptor as the file object that portalocker 2 needs. It never closes the descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def fileno(self) -> int:
        return self._descriptor

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return os.lseek(self._descriptor, offset, whence)


def _try_lock(descriptor: int, flags: portalocker.LockFlags) -> bool:
    """Return False if another holds the lock. Raise ``OSError`` where locks do not work."""
    try:
        portalocker.lock(_DescriptorFile(descriptor), flags)
    except portalocker.AlreadyLocked:
        return False
    except Exception as error:  # Before portalocker 4, pywin32's own errors come through.
        if any(isinstance(cause, BlockingIOError) for cause in error.args):  # 2.7 on POSIX
            return False
        reason: object = error
        if error.args:
            reason = error.args[-1]
        raise OSError(f"locking failed: {reason}") from error
    return True


def acquire(descriptor: int, timeout: float) -> None:
    """Lock an open file, or raise ``OSError`` (``TimeoutError`` if it stays taken)."""
    deadline = monotonic() + timeout
    while not _try_lock(descriptor, _EXCLUSIVE):
        if monotonic() >= deadline:
            raise TimeoutError("another process holds the lock")
        time.sleep(_POLL_SECONDS)


def release(descriptor: int) -> None:
    """Unlock and close. Closing alone would leave the lock with a child forked meanwhile."""
    with suppress(Exception):  # Its type differs by platform and by release of portalocker.
        portalocker.unlock(_DescriptorFile(descriptor))
    os.close(descriptor)


def take(path: str, timeout: float) -> int:
    """Lock a side file and return the descriptor to `release`. Never delete that file."""
    descriptor = open_private(path, os.O_RDWR)
    try:
        acquire(descriptor, timeout)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


@contextmanager
def holding(path: str, timeout: float) -> Iterator[None]:
    """Hold the lock on a side file for the length of a block."""
    descriptor = take(path, timeout)
    try:
        yield
    finally:
        release(descriptor)


def is_held(path: str) -> bool:
    """Tell whether a process has locked the file. Creates nothing."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        return not _is_free(descriptor)
    except OSError:
        return True  # Also where locks do not work: a run must not be taken for dead on a guess.
    finally:
        release(descriptor)


def _is_free(descriptor: int) -> bool:
    """Try the lock in a way that another reader, trying too, cannot mistake for a writer."""
    if sys.platform == "win32":
        import msvcrt

        # Shared locks need pywin32. A writer locks the first 64 KiB, so each reader tries one byte.
        os.lseek(descriptor, threading.get_native_id() % 2**16, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
        return True
    return _try_lock(descriptor, portalocker.LOCK_SH | portalocker.LOCK_NB)
