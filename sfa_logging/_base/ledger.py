"""A temporary file in which the processes of one tree of agents tell each other what they did.

A replay has one, and so has a budget. An environment variable gives subagents its folder.
"""

from __future__ import annotations

import atexit
import json
import os
import shutil
import sys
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
_LOCK_TIMEOUT_SECONDS = 60


class Ledger:
    """Gives each note, whichever process wrote it, once to `listener`.

    Without a `folder` it makes one, which lasts until this process ends or is reset. Once the
    folder is gone, each process keeps its notes to itself. If it `stays_for_children`, it is left
    behind when this process ends before a child of its own.
    """

    def __init__(
        self, folder: str, listener: Callable[[Note], None], *, stays_for_children: bool = False
    ) -> None:
        self.folder = folder  # empty if it could not be made
        self._stays_for_children = stays_for_children
        self._listener = listener
        self._position = 0  # how much of the file has been read
        self._lock = threading.RLock()
        self._holds_file_lock = False
        self._owner_pid: int | None = None
        if not folder:
            self._make_folder()
        self._path = os.path.join(self.folder, "notes.jsonl")

    def _make_folder(self) -> None:
        self._owner_pid = os.getpid()
        with ErrorBoundary("share a replay or a budget with subagents"):
            self.folder = tempfile.mkdtemp(prefix="sfa-ledger-")
        atexit.register(self._at_exit)
        Patches().on_undo(self._remove)

    @property
    def is_first(self) -> bool:
        """Whether this process made the folder."""
        return self._owner_pid == os.getpid()

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._holds_file_lock = False

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Catch up, and keep every other thread and process from writing meanwhile."""
        with self._lock:
            if self._holds_file_lock or not os.path.isdir(self.folder):
                yield
                return
            # Set first, so that a signal handler that comes here meanwhile cannot deadlock.
            self._holds_file_lock = True
            try:
                with locks.holding(self._path + ".lock", _LOCK_TIMEOUT_SECONDS):
                    self._read_new_notes()
                    yield
            finally:
                self._holds_file_lock = False

    def catch_up(self) -> None:
        """Give the listener the notes that other processes have written since it last heard."""
        with self.alone():
            pass

    def write(self, **note: Any) -> None:
        """Add a note. Raises `OSError`, and then nobody has heard it."""
        with self.alone():
            if self._holds_file_lock:
                self._append(json.dumps(note).encode() + b"\n")
            self._listener(note)

    def _append(self, line: bytes) -> None:
        try:
            with open(self._path, "ab", opener=open_private) as file:
                file.write(line)
        except OSError:
            with suppress(OSError):  # A full disk may have taken half of the line.
                os.truncate(self._path, self._position)
            raise
        self._position += len(line)

    def _read_new_notes(self) -> None:
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._position)
            for line in file:
                self._position += len(line)
                self._listener(json.loads(line))

    def _at_exit(self) -> None:
        if not (self._stays_for_children and _may_have_children()):
            self._remove()

    def _remove(self) -> None:
        atexit.unregister(self._at_exit)
        if not self.is_first:
            return
        with suppress(OSError):
            self.catch_up()  # The run's line is still to be written, with the final counts.
        shutil.rmtree(self.folder, ignore_errors=True)


def _may_have_children() -> bool:
    """Tell whether this process has a child that it has not waited for, or cannot find out."""
    if sys.platform != "linux":
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
