"""Locks between processes. On POSIX they are `flock`, as portalocker's are, without its import."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sfa_logging._base.files import LONGEST_WAIT_SECONDS, RealFiles, open_private
from sfa_logging._base.runtime import ProcessWide, monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    _Result = TypeVar("_Result")

_POLL_SECONDS = 0.0005

if sys.platform == "win32":
    from sfa_logging._base.portable_locks import try_lock, unlock
else:
    import fcntl

    def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
        """Return False if another holds the lock. Raise ``OSError`` where locks do not work."""
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        except OSError as error:
            raise OSError(f"locking failed: {error}") from error
        return True

    def unlock(descriptor: int) -> None:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)


RealFiles.get().ensure()


class LockBackoff(ProcessWide):
    """A server must not wait on every call for a lock that is stuck or a pipe that is full."""

    def __init__(self) -> None:
        self._stuck: set[object] = set()

    def wait_for(self, place: object, attempt: Callable[[float], _Result]) -> _Result:
        """Return ``attempt(seconds)``, where `seconds` is how long the attempt may wait.

        That is 0 if the last attempt for this `place`, a lock or a pipe, raised `TimeoutError`.
        """
        seconds = LONGEST_WAIT_SECONDS
        if place in self._stuck:
            seconds = 0
        try:
            result = attempt(seconds)
        except TimeoutError:
            self._stuck.add(place)
            raise
        self._stuck.discard(place)
        return result


def acquire(descriptor: int, timeout: float, try_lock: Callable[[int], bool] = try_lock) -> None:
    """Lock an open file, or raise ``OSError`` (``TimeoutError`` if it stays taken)."""
    deadline = monotonic() + timeout
    while not try_lock(descriptor):
        if monotonic() >= deadline:
            raise TimeoutError("another process holds the lock")
        time.sleep(_POLL_SECONDS)


def release(descriptor: int) -> None:
    """Unlock and close. Closing alone would leave the lock with a child forked meanwhile."""
    unlock(descriptor)
    os.close(descriptor)


def take(path: str, timeout: float, try_lock: Callable[[int], bool] = try_lock) -> int:
    """Lock a side file and return the descriptor to `release`. Never delete that file."""
    descriptor = open_private(path, os.O_RDWR)
    try:
        acquire(descriptor, timeout, try_lock)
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
        is_free = True
    else:
        is_free = try_lock(descriptor, fcntl.LOCK_SH)
    return is_free
