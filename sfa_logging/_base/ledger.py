"""A temporary file in which the processes of one tree of agents tell each other what they did.

A replay has one, and so has a budget. An environment variable gives subagents its folder.
"""

from __future__ import annotations

import atexit
import glob
import json
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sfa_logging._base import locks
from sfa_logging._base.files import open_private
from sfa_logging._base.runtime import ErrorBoundary, Patches, now

Note = dict[str, Any]
_LOCK_TIMEOUT_SECONDS = 60
_PREFIX = "sfa-ledger-"
_NOTES = "notes.jsonl"
_ABANDONED_AFTER_SECONDS = 7 * 86_400
# multiprocessing starts these, and they live until their parent has ended. They call no model.
_POOL_HELPERS = (b"from multiprocessing.resource_tracker ", b"from multiprocessing.forkserver ")


class Ledger:
    """Gives each note, whichever process wrote it, once to `listener`.

    Without a `folder` it makes one, which lasts until this process ends or is reset. Once the
    folder is gone, each process keeps its notes to itself. If it `stays_for_children`, it is left
    behind when this process ends before a child of its own. A folder that was left behind, in this
    way or by a kill, is cleared away by a later ledger once it has not been written to for a week.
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
        self._path = os.path.join(self.folder, _NOTES)

    def _make_folder(self) -> None:
        self._owner_pid = os.getpid()
        with ErrorBoundary("share a replay or a budget with subagents"):
            self.folder = tempfile.mkdtemp(prefix=f"{_PREFIX}{self._owner_pid}-")
            _remove_abandoned(os.path.dirname(self.folder))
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
        """Lock the ledger for a block, and first give the listener the notes that are new."""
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
        """Read the last notes and delete the folder, if this process made it."""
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
    return _has_working_child("self")


def _has_working_child(pid: str) -> bool:
    """On Linux, tell whether a process may have a child other than multiprocessing's helpers."""
    listings = glob.glob(f"/proc/{pid}/task/*/children")
    if not listings:  # Not every kernel has these files.
        return True
    try:
        for listing in listings:
            for child in Path(listing).read_text("ascii").split():
                command = Path(f"/proc/{child}/cmdline").read_bytes()
                is_helper = any(helper in command for helper in _POOL_HELPERS)
                if not is_helper or _has_working_child(child):
                    return True
    except OSError:
        return True
    return False


def has_died(pid: int) -> bool:
    """Tell whether a process is known to be gone."""
    if sys.platform != "win32":  # There, any signal ends the process.
        with suppress(PermissionError):
            try:
                os.kill(pid, 0)
            except ProcessLookupError:
                return True
    return False


def _remove_abandoned(parent: str) -> None:
    for name in glob.glob(f"{_PREFIX}*-*", root_dir=parent):
        folder = os.path.join(parent, name)
        with suppress(OSError, ValueError, OverflowError):
            if _is_abandoned(folder):
                shutil.rmtree(folder)  # It refuses a link.


def _is_abandoned(folder: str) -> bool:
    """Tell whether a ledger of this user has long been unused, and its first process has ended."""
    owner_pid = int(os.path.basename(folder).removeprefix(_PREFIX).partition("-")[0])
    status = os.lstat(folder)
    if sys.platform != "win32" and (status.st_uid != os.getuid() or not has_died(owner_pid)):
        return False
    with suppress(FileNotFoundError):
        status = os.lstat(os.path.join(folder, _NOTES))
    return now() - status.st_mtime > _ABANDONED_AFTER_SECONDS
