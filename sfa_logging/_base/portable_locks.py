"""Locking through portalocker, which the shared log uses everywhere and all else on Windows.

Importing it takes as long as starting Python, so import this module on need.
"""

from __future__ import annotations

import io
import os
import sys
from contextlib import suppress

from sfa_logging._base.files import RealFiles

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


class _DescriptorFile(io.RawIOBase):
    """A descriptor as the file object that portalocker 2 needs. It never closes the descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def fileno(self) -> int:
        return self._descriptor

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return os.lseek(self._descriptor, offset, whence)


def try_lock(descriptor: int) -> bool:
    """Return False if another holds the lock. Raise ``OSError`` where locks do not work."""
    try:
        portalocker.lock(_DescriptorFile(descriptor), portalocker.LOCK_EX | portalocker.LOCK_NB)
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


def unlock(descriptor: int) -> None:
    with suppress(Exception):  # Its type differs by platform and by release of portalocker.
        portalocker.unlock(_DescriptorFile(descriptor))
