"""What is known of one path in the work folder.

Paths are relative to that folder and have forward slashes. A folder's path ends in a slash.
"""

from __future__ import annotations

import enum
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

LINK_MODE = 0o120000


class Omission(enum.Enum):
    """Why a path has no contents in the store."""

    IGNORED = "ignored"
    CREDENTIAL = "credential"
    SECRET = "secret"
    TOO_LARGE = "large"
    UNREADABLE = "unreadable"
    OWN_OUTPUT = "log"
    EMPTY_FOLDER = "empty"

    @property
    def explanation(self) -> str:
        """The reason in words, to follow "not stored:"."""
        return _EXPLANATIONS[self]

    @property
    def plural_explanation(self) -> str:
        """The same for several paths."""
        return _PLURAL_EXPLANATIONS[self]


_EXPLANATIONS = {
    Omission.IGNORED: "it is ignored",
    Omission.CREDENTIAL: "it has a credential's name",
    Omission.SECRET: "it holds a secret",
    Omission.TOO_LARGE: "it is too large",
    Omission.UNREADABLE: "it cannot be read",
    Omission.OWN_OUTPUT: "sfa-logging writes it",
    Omission.EMPTY_FOLDER: "it is an empty folder",
}
_PLURAL_EXPLANATIONS = {
    Omission.IGNORED: "they are ignored",
    Omission.CREDENTIAL: "they have the names of credentials",
    Omission.SECRET: "they hold secrets",
    Omission.TOO_LARGE: "they are too large",
    Omission.UNREADABLE: "they cannot be read",
    Omission.OWN_OUTPUT: "sfa-logging writes them",
    Omission.EMPTY_FOLDER: "they are empty folders",
}


class FileEntry(NamedTuple):
    """A file or link with its contents' id, or a path with the reason why it has none."""

    mode: int = 0
    content_id: str | None = None
    omission: Omission | None = None
    stamp: str | None = None  # the size and time of a file that is watched but not stored
    is_masked: bool = False  # A pack has these contents with their secrets masked.

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def is_watched(self) -> bool:
        """Whether a change to the file would be seen. One to an ignored file would not."""
        return bool(self.content_id or self.stamp)

    @property
    def git_mode(self) -> int:
        """The mode as git has it, which keeps only the owner's execute permission."""
        if self.is_link:
            return LINK_MODE
        if self.mode & stat.S_IXUSR:
            return 0o100755
        return 0o100644


# Paths that differ from a commit. None stands for one that is absent.
Differences = dict[str, FileEntry | None]


class FileSignature(NamedTuple):
    """What `lstat` says of a file. No program can change a file and keep its `ctime_ns`."""

    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> FileSignature:
        return cls(
            status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        )

    @property
    def entry_mode(self) -> int:
        if stat.S_ISLNK(self.mode):
            return LINK_MODE
        return stat.S_IFREG | (self.mode & 0o777)

    @property
    def stamp(self) -> str:
        """The part of the signature that a faithful copy of the file shares."""
        return f"{self.size}:{self.mtime_ns}"

    def omitted(self, reason: Omission) -> FileEntry:
        """Return the entry for this file if its contents are not stored."""
        return FileEntry(self.entry_mode, omission=reason, stamp=self.stamp)


def object_id(data: bytes, id_length: int = 40, kind: str = "blob") -> str:
    """Return the id that git gives to some contents: SHA-1, or SHA-256 if it has 64 digits."""
    algorithm = "sha256" if id_length == 64 else "sha1"
    digest = hashlib.new(algorithm, object_header(kind, data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


def object_header(kind: str, data: bytes) -> bytes:
    return f"{kind} {len(data)}\0".encode()


def read_contents(path: str, mode: int, most_bytes: int = -1) -> bytes:
    """Return a file's bytes or a link's target, without following a link or waiting on a pipe."""
    if stat.S_ISLNK(mode):
        return os.fsencode(os.readlink(path))
    extra_flags = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | extra_flags)) as file:
        size = os.fstat(file.fileno()).st_size
        if most_bytes >= 0:
            size = min(size, most_bytes)
        return file.read(size)


def last_name(path: str) -> str:
    """Return ``c`` for ``a/b/c``, and ``b/`` for ``a/b/``."""
    return path[path.rfind("/", 0, -1) + 1 :]


def folders_above(path: str) -> Iterator[str]:
    """Yield ``a/`` and ``a/b/`` for ``a/b/c``."""
    end = path.find("/")
    while 0 <= end < len(path) - 1:
        yield path[: end + 1]
        end = path.find("/", end + 1)


def folders_holding(paths: Iterable[str]) -> set[str]:
    """Return every folder above any of these paths."""
    folders: set[str] = set()
    for path in paths:
        if path.removesuffix(last_name(path)) not in folders:
            folders.update(folders_above(path))
    return folders


def covering_entry(entries: Mapping[str, FileEntry | None], path: str) -> FileEntry | None:
    """Return the entry of the ignored or otherwise unseen folder that holds a path, if any."""
    if not entries:
        return None
    for folder in folders_above(path):
        entry = entries.get(folder)
        if entry and entry.omission is not Omission.EMPTY_FOLDER:
            return entry
    return None
