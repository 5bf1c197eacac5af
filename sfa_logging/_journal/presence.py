"""Showing readers which runs are alive, with one descriptor however many runs are open.

A process locks one file in the folder of journals. Beside the journal of each run that it has
open, a marker names that file and the process.
"""

from __future__ import annotations

import json
import os
import re
import sys
from contextlib import suppress
from hashlib import sha256

from sfa_logging._base.files import (
    PATIENCE_SECONDS,
    OwnedDescriptor,
    open_private,
    open_to_keep,
    write_all,
)

_LOCK_NAME = re.compile(r"\.writer-[0-9a-f]{16}\.lock")


def _marker(journal_path: str) -> str:
    return journal_path + ".lock"


class Presence:
    """This process's runs in one folder."""

    def __init__(self, folder: str) -> None:
        self.journals: set[str] = set()
        self._path = os.path.join(folder, f".writer-{os.urandom(8).hex()}.lock")
        self._lock: OwnedDescriptor | None = None
        self._text = b""

    def show(self, journal_path: str) -> None:
        if not self._text:
            pid, process = _process("self")
            facts = {"lock": os.path.basename(self._path), "pid": pid, "process": process}
            self._text = json.dumps(facts).encode()
        self.journals.add(journal_path)
        descriptor = open_private(_marker(journal_path), os.O_WRONLY)
        try:
            write_all(descriptor, self._text)
            os.ftruncate(descriptor, len(self._text))
        finally:
            os.close(descriptor)

    def hold(self) -> None:
        """Take the lock, or take it again if the program has closed or deleted it."""
        from sfa_logging._base import locks

        if not (self._lock and self._lock.is_ours and os.path.exists(self._path)):
            self.let_go()
            self._lock = open_to_keep(self._path, os.O_RDWR)
            locks.acquire(self._lock.fileno(), PATIENCE_SECONDS)

    def withdraw(self, journal_path: str) -> None:
        if journal_path in self.journals:
            self.journals.remove(journal_path)
            _unlink(_marker(journal_path))
        if not self.journals:
            self.let_go()
            _unlink(self._path)

    def let_go(self) -> None:
        if self._lock:
            self._lock.close()


def has_marker(journal_path: str) -> bool:
    return os.path.isfile(_marker(journal_path))


def has_writer(journal_path: str) -> bool:
    from sfa_logging._base import locks

    if not has_marker(journal_path):
        # Version 1 locked the journal itself, except on Windows, where that keeps readers out.
        return sys.platform != "win32" and locks.is_held(journal_path)
    if not (found := _read_marker(journal_path)):
        return locks.is_held(_marker(journal_path))
    lock, pid, process = found
    # A program that closes all descriptors is without the lock until its next event.
    return locks.is_held(lock) or bool(process and _process(str(pid)) == (pid, process))


def remove_marker(journal_path: str) -> None:
    """Clear away what a killed writer left."""
    from sfa_logging._base import locks

    if not has_marker(journal_path):
        return
    if (found := _read_marker(journal_path)) and not locks.is_held(found[0]):
        _unlink(found[0])
    _unlink(_marker(journal_path))


def _read_marker(journal_path: str) -> tuple[str, int, str] | None:
    with suppress(OSError, ValueError), open(_marker(journal_path), "rb") as file:
        match json.loads(file.read(500)):
            case {"lock": str(name), "pid": int(pid), "process": str(process)}:
                if _LOCK_NAME.fullmatch(name):
                    return os.path.join(os.path.dirname(journal_path), name), pid, process
    return None


def _process(name: str) -> tuple[int, str]:
    """Return a living process's id, and what no other with that id has. Only Linux tells."""
    if sys.platform != "linux":  # Wine shows a /proc, in which `self` is its own server.
        return 0, ""
    with suppress(OSError, ValueError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
        status = file.read()
        fields = status.rpartition(b")")[2].decode().split()
        if fields[0] not in "ZX":
            # Its start time, and its stack, which `exec` moves.
            return int(status.split()[0]), sha256(f"{fields[19]} {fields[25]}".encode()).hexdigest()
    return 0, ""


def _unlink(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
