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
from typing import NamedTuple

from sfa_logging._base.files import (
    LONGEST_WAIT_SECONDS,
    OwnedDescriptor,
    open_private,
    open_to_keep,
    write_all,
)

_LOCK_NAME = re.compile(r"\.writer-[0-9a-f]{16}\.lock")


class _Marker(NamedTuple):
    """What a journal's marker says of its writer. See `_identify_process` for `fingerprint`."""

    lock_path: str
    pid: int
    fingerprint: str


def _marker_path(journal_path: str) -> str:
    return journal_path + ".lock"


class Presence:
    """Shows that this process's runs in one folder are alive."""

    def __init__(self, folder: str) -> None:
        self.journals: set[str] = set()
        self._lock_path = os.path.join(folder, f".writer-{os.urandom(8).hex()}.lock")
        self._lock: OwnedDescriptor | None = None
        self._marker_text = b""

    def show(self, journal_path: str) -> None:
        """Write the marker beside a journal."""
        if not self._marker_text:
            pid, fingerprint = _identify_process("self")
            facts = {"lock": os.path.basename(self._lock_path), "pid": pid, "process": fingerprint}
            self._marker_text = json.dumps(facts).encode()
        self.journals.add(journal_path)
        descriptor = open_private(_marker_path(journal_path), os.O_WRONLY)
        try:
            write_all(descriptor, self._marker_text)
            os.ftruncate(descriptor, len(self._marker_text))
        finally:
            os.close(descriptor)

    def hold(self) -> None:
        """Take the lock, or take it again if the program has closed or deleted it."""
        from sfa_logging._base import locks

        if not (self._lock and self._lock.is_ours and os.path.exists(self._lock_path)):
            self.let_go()
            self._lock = open_to_keep(self._lock_path, os.O_RDWR)
            locks.acquire(self._lock.fileno(), LONGEST_WAIT_SECONDS)

    def withdraw(self, journal_path: str) -> None:
        """Remove a journal's marker, and with the last one the lock.

        The lock goes first. Only a marker leads to it, so if the process were killed between the
        two steps in the other order, as a pool kills its workers, nobody could clear the lock away.
        """
        is_shown = journal_path in self.journals
        self.journals.discard(journal_path)
        if not self.journals:
            self.let_go()
            _unlink(self._lock_path)
        if is_shown:
            _unlink(_marker_path(journal_path))

    def let_go(self) -> None:
        """Release the lock, and leave its file."""
        if self._lock:
            self._lock.close()


def has_marker(journal_path: str) -> bool:
    return os.path.isfile(_marker_path(journal_path))


def has_writer(journal_path: str) -> bool:
    """Tell whether the process that writes a journal is alive, and has not finished with it."""
    marker = _read_marker(journal_path)
    if marker is None:
        return False
    from sfa_logging._base import locks  # slow to import, and most runs have ended

    if locks.is_held(marker.lock_path):
        return True
    # A program that closes all descriptors is without the lock until its next event.
    is_same_process = _identify_process(str(marker.pid)) == (marker.pid, marker.fingerprint)
    return bool(marker.fingerprint) and is_same_process


def remove_marker(journal_path: str) -> None:
    """Delete the marker that a killed writer left, and its lock file unless that is held."""
    from sfa_logging._base import locks

    if not has_marker(journal_path):
        return
    marker = _read_marker(journal_path)
    if marker and not locks.is_held(marker.lock_path):
        _unlink(marker.lock_path)
    _unlink(_marker_path(journal_path))


def _read_marker(journal_path: str) -> _Marker | None:
    if not has_marker(journal_path):  # Opening a pipe of that name would wait for ever.
        return None
    with suppress(OSError, ValueError), open(_marker_path(journal_path), "rb") as file:
        match json.loads(file.read(500)):
            case {"lock": str(name), "pid": int(pid), "process": str(fingerprint)}:
                if _LOCK_NAME.fullmatch(name):
                    lock_path = os.path.join(os.path.dirname(journal_path), name)
                    return _Marker(lock_path, pid, fingerprint)
    return None


def _identify_process(name: str) -> tuple[int, str]:
    """Return a living process's id, and a fingerprint that no later one with that id has.

    `name` is its folder in /proc. For a dead process, and except on Linux, this is ``(0, "")``.
    """
    if sys.platform != "linux":  # Wine shows a /proc, in which `self` is its own server.
        return 0, ""
    with suppress(OSError, ValueError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
        status = file.read()
        pid = int(status.split()[0])
        fields = status.rpartition(b")")[2].decode().split()  # those after the program's name
        is_dead = fields[0] in ("Z", "X")
        start_time = fields[19]
        stack_address = fields[25]  # which `exec` changes
        if not is_dead:
            return pid, sha256(f"{start_time} {stack_address}".encode()).hexdigest()
    return 0, ""


def _unlink(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
