"""Writing files into a folder, so that no path and no link can lead anywhere else."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress

from sfa_logging._files.contents import ContentReader
from sfa_logging._files.entries import (
    FileEntry,
    FileSignature,
    folders_above,
    folders_holding,
    object_id,
    read_contents,
)
from sfa_logging._files.errors import DamagedStoreError, FilesError
from sfa_logging._files.location import with_folder_moved
from sfa_logging._files.manifest import is_safe_path

_WINDOWS_JUNCTION = 0xA0000003  # a link to a folder that `lstat` calls a folder


def create_file(path: str, entry: FileEntry, data: bytes) -> None:
    """Make a file or link where there is nothing yet."""
    if entry.is_link:
        if b"\0" in data:
            raise DamagedStoreError("the stored target of a link is damaged")
        os.symlink(os.fsdecode(data), path)
        return
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
    os.chmod(path, entry.mode & 0o777)


class TargetFolder:
    """A folder that files are read from and written to by their relative paths.

    If it is a copy of the folder `original`, a file may name the one in place of the other.
    """

    def __init__(self, root: str, original: str = "") -> None:
        self.root = root
        self.original = original or root

    def full_path(self, path: str) -> str:
        if not is_safe_path(path):
            raise FilesError(f"{path!r} is no plain file of the work folder, and is not written")
        return os.path.join(self.root, path.removesuffix("/"))

    def obstacle_above(self, path: str) -> str | None:
        """Return the file or link that stands where a path needs a folder, if one does."""
        for folder in folders_above(path):
            try:
                status = os.lstat(self.full_path(folder))
            except FileNotFoundError:
                return None
            is_junction = getattr(status, "st_reparse_tag", 0) == _WINDOWS_JUNCTION
            if is_junction or not stat.S_ISDIR(status.st_mode):
                return folder.removesuffix("/")
        return None

    def signature(self, path: str) -> FileSignature | None:
        """Return what `lstat` says of a path; None if it is absent, or a link is on the way."""
        if self.obstacle_above(path):
            return None
        try:
            return FileSignature.of(os.lstat(self.full_path(path)))
        except FileNotFoundError:
            return None

    def is_folder(self, path: str) -> bool:
        signature = self.signature(path)
        return signature is not None and stat.S_ISDIR(signature.mode)

    def read(self, path: str) -> bytes | None:
        """Return a file's bytes or a link's target; None for anything else."""
        signature = self.signature(path)
        if signature and (stat.S_ISREG(signature.mode) or stat.S_ISLNK(signature.mode)):
            return read_contents(self.full_path(path), signature.mode)
        return None

    def matches(self, path: str, versions: Iterable[FileEntry | None]) -> bool:
        """Tell whether a path is now as one of some entries has it. None stands for absent."""
        signature = self.signature(path)
        if signature is None or stat.S_ISDIR(signature.mode):
            return None in versions
        git_mode = FileEntry(signature.entry_mode).git_mode
        ids = set()
        for version in versions:
            if version and version.stamp == signature.stamp:
                return True
            if version and version.content_id and _is_same_kind(version.git_mode, git_mode):
                ids.add(version.content_id)
        if not ids:
            return False
        data = self.read(path)
        if data is None:
            return False
        for form in {data, self.as_in_original(data)}:
            if any(object_id(form, length) in ids for length in set(map(len, ids))):
                return True
        return False

    def as_in_original(self, data: bytes) -> bytes:
        """Return a file's contents with the original folder's path in place of this one's."""
        return with_folder_moved(data, self.root, self.original)

    def as_in_copy(self, data: bytes) -> bytes:
        """Return a file's contents with this folder's path in place of the original's."""
        return with_folder_moved(data, self.original, self.root)

    def make_folders_above(self, path: str) -> None:
        """Create the folders that a path needs. Raises `FilesError` if something is in the way."""
        obstacle = self.obstacle_above(path)
        if obstacle:
            raise FilesError(f"{path} is not written, since {obstacle} is a link or a file")
        for folder in folders_above(path):
            with suppress(FileExistsError):
                os.mkdir(self.full_path(folder))

    def make_folder(self, folder: str) -> None:
        self.make_folders_above(folder)
        with suppress(FileExistsError):
            os.mkdir(self.full_path(folder))

    def remove(self, path: str) -> None:
        """Delete a file, a link or a whole folder. Only for folders that are not the user's."""
        if self.is_folder(path):
            shutil.rmtree(self.full_path(path))
        elif self.signature(path):
            os.unlink(self.full_path(path))

    def remove_if_empty(self, folder: str) -> None:
        if self.is_folder(folder):
            with suppress(OSError):
                os.rmdir(self.full_path(folder))

    def write(self, path: str, entry: FileEntry, data: bytes) -> None:
        """Put a new file in the place of whatever is there, so that no hard link is changed."""
        self.make_folders_above(path)
        self.remove(path)
        create_file(self.full_path(path), entry, data)

    def rewrite(self, path: str, entry: FileEntry, data: bytes) -> None:
        """Like `write`, but keep the file itself if possible, since a program may have it open."""
        signature = self.signature(path)
        full_path = self.full_path(path)
        is_plain = signature is not None and stat.S_ISREG(signature.mode) and not entry.is_link
        if not is_plain or os.stat(full_path).st_nlink > 1 or not os.access(full_path, os.W_OK):
            self.write(path, entry, data)
            return
        with open(full_path, "wb") as file:
            file.write(data)
        os.chmod(full_path, entry.mode & 0o777)

    def write_all(self, entries: Mapping[str, FileEntry], contents: ContentReader) -> None:
        """Write each entry that has contents."""
        ids = {path: entry.content_id for path, entry in entries.items() if entry.content_id}
        for folder in folders_holding(ids):
            name = folder.removesuffix("/")
            if name in ids:
                raise FilesError(f"nothing is written: {name} is a link or a file, and has files")
        for path, data in contents.read_all(ids):
            self.write(path, entries[path], data)


def _is_same_kind(mode: int, other_mode: int) -> bool:
    if os.name == "nt":  # It has no execute permission.
        return stat.S_IFMT(mode) == stat.S_IFMT(other_mode)
    return mode == other_mode
