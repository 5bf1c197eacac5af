"""The lock beside a shared file."""

from __future__ import annotations

import os
import stat
import sys
import time
from types import TracebackType

from sfa_logging._base.diagnostics import report
from sfa_logging._base.files import PATIENCE_SECONDS, open_private

_IMPATIENT_SECONDS = 30.0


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
        self._impatient_until = 0.0
        self._pid = os.getpid()

    def __enter__(self) -> bool:
        if self._pid != os.getpid():  # A forked child does not hold what its parent held.
            self._pid, self._depth = os.getpid(), 0
        if not self._depth:
            self._descriptor = self._take()
        self._depth += 1
        return self._descriptor is not None

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._depth -= 1
        if not self._depth and self._descriptor is not None:
            from sfa_logging._base import locks

            descriptor, self._descriptor = self._descriptor, None
            locks.release(descriptor)

    def _take(self) -> int | None:
        # A server must not wait for a stuck lock on every call.
        timeout = PATIENCE_SECONDS if time.monotonic() >= self._impatient_until else 0
        try:
            from sfa_logging._base import locks

            if self._is_new and not os.path.exists(self.path) and os.path.exists(self._file_path):
                create_like(self.path, os.stat(self._file_path))
            self._is_new = False
            return locks.take(self.path, timeout)
        except Exception as error:
            if timeout:
                self._impatient_until = time.monotonic() + _IMPATIENT_SECONDS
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
