"""Listing all that is in a folder, up to a limit, without following any link."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import NamedTuple

from sfa_logging._base.settings import MEGABYTE
from sfa_logging._files.errors import FilesError

_WINDOWS_JUNCTION = 0xA0000003


class FolderSize(NamedTuple):
    """A number of files and folders, and their bytes."""

    paths: int
    bytes: int


UNLIMITED = FolderSize(2**62, 2**62)


class TooLargeError(FilesError):
    """A folder has more paths or bytes than a limit allows."""


@dataclass
class FolderListing:
    """The paths in a folder, relative and with `/`. A folder comes before what it holds."""

    root: str
    folders: dict[str, os.stat_result] = field(default_factory=dict)
    files: dict[str, os.stat_result] = field(default_factory=dict)
    links: dict[str, os.stat_result] = field(default_factory=dict)
    work_trees: list[str] = field(default_factory=list)  # the folders that have a `.git`
    bytes: int = 0

    @property
    def path_count(self) -> int:
        return len(self.folders) + len(self.files) + len(self.links)

    def full_path(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.root, path))

    def only(self, is_wanted: Callable[[str], bool]) -> FolderListing:
        """Return a listing of some of the files and links, chosen by their paths."""
        return FolderListing(
            self.root,
            files={path: status for path, status in self.files.items() if is_wanted(path)},
            links={path: status for path, status in self.links.items() if is_wanted(path)},
        )


def list_folder(
    root: str, *, not_entered: Container[str] = (), limit: FolderSize = UNLIMITED
) -> FolderListing:
    """List a folder, or raise `TooLargeError` as soon as it proves to be past the limit.

    The folders `not_entered` are listed as if they were empty. Sockets, pipes and devices are
    left out, and so is every `.git`.
    """
    listing = FolderListing(root)
    waiting = [""]
    while waiting:
        subfolders = _add_contents(listing, waiting.pop())
        waiting += [path for path in subfolders if path not in not_entered]
        if listing.path_count > limit.paths:
            raise TooLargeError(f"it has more than {limit.paths:,} files")
        if listing.bytes > limit.bytes:
            raise TooLargeError(f"it has more than {limit.bytes // MEGABYTE:,} MB")
    return listing


def _add_contents(listing: FolderListing, folder: str) -> list[str]:
    """Add what is directly in a folder, and return its subfolders."""
    try:
        with os.scandir(listing.full_path(folder)) as scan:
            entries = list(scan)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    prefix = f"{folder}/" if folder else ""
    subfolders = []
    for entry in entries:
        if entry.name == ".git":
            listing.work_trees.append(folder)
            continue
        try:
            status = entry.stat(follow_symlinks=False)
        except (FileNotFoundError, PermissionError):
            continue
        path = prefix + entry.name
        if stat.S_ISREG(status.st_mode):
            listing.files[path] = status
            listing.bytes += status.st_size
        elif _is_link(status):
            listing.links[path] = status
        elif stat.S_ISDIR(status.st_mode):
            listing.folders[path] = status
            subfolders.append(path)
    return subfolders


def _is_link(status: os.stat_result) -> bool:
    is_junction = getattr(status, "st_reparse_tag", 0) == _WINDOWS_JUNCTION
    return is_junction or stat.S_ISLNK(status.st_mode)


def is_larger_than(folder: str, limit: FolderSize) -> bool:
    try:
        list_folder(folder, limit=limit)
    except TooLargeError:
        return True
    return False


def changed_paths(before: FolderListing, after: FolderListing) -> list[str]:
    """Return the files and links that were added, written or removed between two listings."""
    old = _signatures(before)
    new = _signatures(after)
    return sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))


def _signatures(listing: FolderListing) -> dict[str, tuple[int, int, int, int]]:
    signatures = {}
    for path, status in (listing.files | listing.links).items():
        signatures[path] = status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns
    return signatures
