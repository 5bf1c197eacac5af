"""The temporary folder that holds one scratch copy, and clearing away those that a kill left."""

from __future__ import annotations

import os
import re
import sys
import tempfile
import time
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen  # By name, since a program's tests may mock them.

from sfa_logging._base import locks
from sfa_logging._base.scratch_place import is_inside
from sfa_logging._files.errors import FilesError
from sfa_logging._scratch import clear_away
from sfa_logging._scratch.clear_away import remove_tree

PREFIX = "sfa-scratch-"
_ABANDONED_AFTER_SECONDS = 3600
_NEEDS_NO_QUOTES = re.compile(r"[\w/\\:.~-]+")


class ScratchRoot:
    """A private temporary folder outside of some others. A lock shows that it is in use."""

    def __init__(self, *folders: str) -> None:
        parent = _temporary_folder_outside(*folders)
        _remove_abandoned(parent)
        self.path = tempfile.mkdtemp(prefix=PREFIX, dir=parent)
        self._lock: int | None = None
        with suppress(OSError):  # Where locks do not work, nothing is taken for abandoned.
            self._lock = locks.take(os.path.join(self.path, "lock"), 0)
        self._watchdog = _start_watchdog(self.path)

    def __enter__(self) -> ScratchRoot:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def remove(self) -> None:
        if self._lock is not None:
            locks.release(self._lock)
            self._lock = None
        remove_tree(self.path)
        if self._watchdog:
            with self._watchdog:
                self._watchdog.kill()
            self._watchdog = None


def root_above(path: str) -> str | None:
    """Return the root of the scratch folder that a path leads into, if it does."""
    found = re.match(rf".*/{PREFIX}\w+(?=/)", path.replace(os.sep, "/"))
    if found is None:
        return None
    return found[0]


def _start_watchdog(root: str) -> Popen[bytes] | None:
    """Start a process that clears a folder away if this one ends without having done so.

    Only on Linux does the program end with us. Elsewhere it may still need the folder.
    """
    if sys.platform != "linux":
        return None
    command = [sys.executable, "-I", "-S", clear_away.__file__, root]
    with suppress(OSError):
        return Popen(
            command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, cwd="/", start_new_session=True
        )
    return None


def _temporary_folder_outside(*folders: str) -> str:
    """Return a place for temporary files that no copy of these folders can hide."""
    usable = []
    for candidate in (tempfile.gettempdir(), "/tmp", "/var/tmp"):
        path = os.path.realpath(candidate)
        is_hidden = any(is_inside(path, folder) for folder in folders)
        if os.path.isdir(path) and os.access(path, os.W_OK) and not is_hidden:
            usable.append(path)
    if not usable:
        listed = ", ".join(dict.fromkeys(folders))
        raise FilesError(f"there is no temporary folder outside {listed}; name one with TMPDIR")
    # A recorded shell command has no quotes around a path that needed none.
    plain = [path for path in usable if _NEEDS_NO_QUOTES.fullmatch(path)]
    return (plain or usable)[0]


def _remove_abandoned(parent: str) -> None:
    with suppress(OSError), os.scandir(parent) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.name.startswith(PREFIX) and _is_abandoned(entry):
                    remove_tree(entry.path)


def _is_abandoned(entry: os.DirEntry[str]) -> bool:
    if not entry.is_dir(follow_symlinks=False):
        return False
    if sys.platform != "win32" and entry.stat().st_uid != os.getuid():
        return False
    lock = os.path.join(entry.path, "lock")
    made = entry.stat().st_mtime
    with suppress(FileNotFoundError):  # A kill may have come while it was made or removed.
        made = os.stat(lock).st_mtime
    is_old = time.time() - made > _ABANDONED_AFTER_SECONDS
    return is_old and not locks.is_held(lock)
