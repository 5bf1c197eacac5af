"""Handing out each recorded answer once, among all the processes of a replay."""

from __future__ import annotations

import atexit
import hashlib
import os
import shutil
import tempfile

from sfa_logging._base.files import open_private

_VARIABLE = "SFA_REPLAY_CLAIMS"


class Claims:
    """A temporary folder with an empty file for each answer that has been given.

    The first process names the folder, passes it on to its subagents, and removes it at its end.
    """

    def __init__(self) -> None:
        self._folder = os.environ.get(_VARIABLE, "")
        self._owner: int | None = None

    def open(self) -> None:
        if not self._folder:
            self._folder = os.environ[_VARIABLE] = tempfile.mkdtemp(prefix="sfa-replay-")
            self._owner = os.getpid()
            atexit.register(self.close)

    def take(self, name: str) -> bool:
        """Return whether the caller is the first to ask for this name."""
        self.open()
        path = os.path.join(self._folder, hashlib.sha256(name.encode()).hexdigest())
        try:
            os.close(open_private(path, os.O_WRONLY | os.O_EXCL))
        except FileExistsError:
            return False
        return True

    def close(self) -> None:
        if self._owner == os.getpid():
            self._owner = None
            os.environ.pop(_VARIABLE, None)
            shutil.rmtree(self._folder, ignore_errors=True)
