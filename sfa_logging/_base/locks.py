"""Locks between processes. Importing portalocker is slow, so import this module on need."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sfa_logging._base.files import open_private

try:
    import portalocker
except RuntimeError:
    # portalocker imports redis if it is installed, and that cannot be imported at exit.
    sys.modules["redis"] = None  # type: ignore[assignment]
    try:
        import portalocker
    finally:
        del sys.modules["redis"]

_POLL_SECONDS = 0.0005
_EXCLUSIVE = portalocker.LOCK_EX | portalocker.LOCK_NB
# Two readers that probe at once must not mistake each other for a writer.
# Windows has shared locks only with pywin32.
_PROBE = _EXCLUSIVE if sys.platform == "win32" else portalocker.LOCK_SH | portalocker.LOCK_NB


def acquire(descriptor: int, timeout: float) -> None:
    """Lock an open file, or raise ``OSError`` (``TimeoutError`` if it stays taken)."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            portalocker.lock(descriptor, _EXCLUSIVE)
        except portalocker.AlreadyLocked:
            if time.monotonic() >= deadline:
                raise TimeoutError("another process holds the lock") from None
            time.sleep(_POLL_SECONDS)
        except portalocker.LockException as error:
            raise OSError(f"locking failed: {error.strerror}") from error
        else:
            return


def release(descriptor: int) -> None:
    """Unlock and close. Closing alone would leave the lock with a child forked meanwhile."""
    with suppress(portalocker.LockException):
        portalocker.unlock(descriptor)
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
        portalocker.lock(descriptor, _PROBE)
    except portalocker.LockException:
        return True  # Also where locks do not work: a run must not be taken for dead on a guess.
    else:
        return False
    finally:
        release(descriptor)
