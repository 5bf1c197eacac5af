"""A temporary file in which the processes of one tree of agents tell each other what they did.

Its folder is named by `SFA_REPLAY_CLAIMS` or `SFA_BUDGET`.
"""

from __future__ import annotations

import atexit
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sfa_logging._base import locks
from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._base.files import open_private
from sfa_logging._base.process_wide import Patches

Note = dict[str, Any]
_PATIENCE_SECONDS = 60


class Ledger:
    """Gives each note, whoever wrote it, once to `listener`.

    Without a `folder` it makes one, which lasts until this process ends or is reset. After
    that, each process keeps its notes to itself.
    """

    def __init__(self, folder: str, listener: Callable[[Note], None]) -> None:
        self._owner = None if folder else os.getpid()
        self.folder = folder
        with ErrorBoundary("share a replay or a budget with subagents"):
            self.folder = folder or tempfile.mkdtemp(prefix="sfa-ledger-")
        self._path = os.path.join(self.folder, "notes.jsonl")
        self._listener = listener
        self._position = 0
        self.after_fork()
        if self.is_first:
            atexit.register(self._remove)
            Patches().on_undo(self._remove)

    @property
    def is_first(self) -> bool:
        return self._owner == os.getpid()

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._is_held = False

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Catch up, and keep every other thread and process from writing meanwhile."""
        with self._lock:
            if self._is_held or not os.path.isdir(self.folder):
                yield
                return
            self._is_held = True  # First, since a signal's handler may come here meanwhile.
            try:
                with locks.holding(self._path + ".lock", _PATIENCE_SECONDS):
                    self._catch_up()
                    yield
            finally:
                self._is_held = False

    def write(self, **note: Any) -> None:
        with self.alone():
            if self._is_held:
                with open(self._path, "ab", opener=open_private) as file:
                    file.write(json.dumps(note).encode() + b"\n")
                    self._position = file.tell()
            self._listener(note)

    def _catch_up(self) -> None:
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._position)
            for line in file:
                self._position += len(line)
                self._listener(json.loads(line))

    def _remove(self) -> None:
        atexit.unregister(self._remove)
        if self.is_first:
            with suppress(OSError), self.alone():
                pass  # The run's line is still to be written, with the last of the counts.
            shutil.rmtree(self.folder, ignore_errors=True)
