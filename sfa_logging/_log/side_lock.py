"""The lock that the writers of a shared file take to rotate it, or to mend half a line."""

from __future__ import annotations

import os
import stat
import sys

from sfa_logging._base.files import RealFiles, open_private
from sfa_logging._base.runtime import report

RealFiles.get().ensure()


class SideLock:
    """The lock between a file's writers, in a ``.lock`` file beside it.

    ``with lock as is_held:`` never raises or waits for long. It may be entered again while held.
    It does not keep threads apart; its owner must.
    """

    def __init__(self, file_path: str) -> None:
        self.path = file_path + ".lock"
        self._file_path = file_path
        self._descriptor: int | None = None
        self._depth = 0
        self._is_first_use = True
        self._pid = os.getpid()

    def __enter__(self) -> bool:
        if self._pid != os.getpid():  # A forked child does not hold what its parent held.
            self._pid = os.getpid()
            self._depth = 0
        if self._depth == 0:
            self._descriptor = self._take()
        self._depth += 1
        return self._descriptor is not None

    def __exit__(self, *details: object) -> None:
        self._depth -= 1
        descriptor = self._descriptor
        if self._depth == 0 and descriptor is not None:
            from sfa_logging._base import locks

            self._descriptor = None
            locks.release(descriptor)

    def _take(self) -> int | None:
        """Return the descriptor of the lock, or warn and return None."""
        try:
            from sfa_logging._base import locks, portable_locks

            if self._is_first_use:
                self._create_like_the_file()
                self._is_first_use = False
            return locks.LockBackoff.get().wait_for(
                self.path, lambda seconds: locks.take(self.path, seconds, portable_locks.try_lock)
            )
        except Exception as error:
            report(f"lock {self.path}", error, topic=self._file_path)
            return None

    def _create_like_the_file(self) -> None:
        """Create the lock file with the file's permissions, so that all its writers can lock it."""
        if os.path.exists(self._file_path) and not os.path.exists(self.path):
            create_like(self.path, os.stat(self._file_path))


def create_like(path: str, model: os.stat_result) -> None:
    """Create a file with the mode and, where allowed, the owner of another."""
    os.close(open_private(path, os.O_WRONLY | os.O_APPEND))
    try:
        os.chmod(path, stat.S_IMODE(model.st_mode))
        if sys.platform != "win32":
            owner = -1  # Only root can give a file away.
            if os.geteuid() == 0:
                owner = model.st_uid
            os.chown(path, owner, model.st_gid)
    except PermissionError:
        pass  # Another user's process was quicker to create it.
