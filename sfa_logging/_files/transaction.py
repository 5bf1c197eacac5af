"""Changing files in the user's own folder, all or nothing.

Everything is first written to a staging folder, and then moved into place by renames. An error or
Ctrl-C takes the renames back. After a kill, each file is whole and is either the old or the new
one, so the same restore can simply be run again.
"""

from __future__ import annotations

import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from sfa_logging._base import locks
from sfa_logging._base.runtime import describe_error
from sfa_logging._files.contents import ContentReader
from sfa_logging._files.entries import Differences, FileSignature, folders_above, folders_holding
from sfa_logging._files.errors import FilesError
from sfa_logging._files.writing import TargetFolder, create_file

STAGING_FOLDER = ".sfa-restore"
_LOCK = "lock"


class FileTransaction:
    """One set of changes to a folder. Get it from `transaction`."""

    def __init__(self, target: TargetFolder, staging: str, was_interrupted: bool) -> None:
        self.target = target
        self.was_interrupted = was_interrupted  # An earlier one was killed, or was left half done.
        self.is_half_done = False  # It failed, and could not be taken back.
        self._staging = staging
        self._file_count = 0
        # An undo action is added before its step, since Ctrl-C may come between any two lines.
        self._undo: list[Callable[[], object]] = []

    def commit(
        self,
        changes: Differences,
        expected: dict[str, FileSignature | None],
        contents: ContentReader,
        kept_folders: Iterable[str],
    ) -> None:
        """Write and delete files, each of which must still have its `expected` signature.

        `expected` also has the paths that need no change.
        """
        drafts = self._write_drafts(changes, contents)
        for path in changes:
            if self.target.signature(path) != expected[path]:
                raise FilesError(f"{path} was changed just now, so nothing is restored")
        removals = [path for path in changes if path not in drafts]
        gone = list(removals)
        if self.was_interrupted:  # The earlier restore may have left the folders that it emptied.
            gone += [path for path in expected if expected[path] is None]
        try:
            for path in removals:
                self._move_away(path)
            self._remove_emptied_folders(gone, set(kept_folders))
            for path, draft in drafts.items():
                self._move_in(path, draft)
        except BaseException as error:
            self._take_back()
            self._check_taken_back(changes, expected, error)
            raise

    def _take_back(self) -> None:
        while self._undo:
            with suppress(OSError):  # The step may not have happened.
                self._undo.pop()()

    def _check_taken_back(
        self, paths: Iterable[str], expected: dict[str, FileSignature | None], cause: BaseException
    ) -> None:
        """If a file could not be put back, keep the backups and raise an error that says so."""
        for path in paths:
            if _stamp_of_file(self.target.signature(path)) != _stamp_of_file(expected[path]):
                self.is_half_done = True
                raise FilesError(
                    f"the restore failed ({describe_error(cause)}), and {path} could not be put"
                    f" back. What was replaced is in {self._staging}, until you restore again"
                ) from cause

    def _new_name(self) -> str:
        self._file_count += 1
        return os.path.join(self._staging, str(self._file_count))

    def _write_drafts(self, changes: Differences, contents: ContentReader) -> dict[str, str]:
        """Write each new file into the staging folder, and return where, by its path."""
        entries = {path: entry for path, entry in changes.items() if entry}
        ids = {path: entry.content_id for path, entry in entries.items() if entry.content_id}
        drafts = {}
        for path, data in contents.read_all(ids):
            drafts[path] = self._new_name()
            create_file(drafts[path], entries[path], data)
        return drafts

    def _move_away(self, path: str) -> None:
        full_path = self.target.full_path(path)
        backup = self._new_name()
        self._undo.append(partial(os.replace, backup, full_path))
        os.replace(full_path, backup)

    def _remove_emptied_folders(self, removals: list[str], kept: set[str]) -> None:
        for folder in sorted(folders_holding(removals) - kept, reverse=True):
            self._remove_if_empty(folder)

    def _remove_if_empty(self, folder: str) -> None:
        signature = self.target.signature(folder)
        if signature:
            self._undo.append(
                partial(_remake_folder, self.target.full_path(folder), signature.mode)
            )
            self.target.remove_if_empty(folder)

    def _move_in(self, path: str, draft: str) -> None:
        """Put a draft at its path, in the place of the file or the empty folders that are there."""
        full_path = self.target.full_path(path)
        for folder in folders_above(path):
            if not self.target.is_folder(folder):
                self._undo.append(partial(os.rmdir, self.target.full_path(folder)))
        self.target.make_folders_above(path)
        if self.target.is_folder(path):
            for inner, _, _ in os.walk(full_path, topdown=False):
                self._remove_if_empty(os.path.relpath(inner, self.target.root).replace(os.sep, "/"))
        if self.target.signature(path):
            backup = self._new_name()
            _duplicate(full_path, backup)
            self._undo.append(partial(os.replace, backup, full_path))
        else:
            self._undo.append(partial(os.unlink, full_path))
        os.replace(draft, full_path)


def _stamp_of_file(signature: FileSignature | None) -> str | None:
    """Return a file's size and time, which its backup shares. None for a folder or no file."""
    if signature is None or stat.S_ISDIR(signature.mode):
        return None
    return signature.stamp


def _remake_folder(path: str, mode: int) -> None:
    os.mkdir(path)
    os.chmod(path, stat.S_IMODE(mode))  # `mkdir` would take the umask off it.


def _duplicate(path: str, backup: str) -> None:
    """Make a backup of a file, as a hard link if possible.

    The file stays where it is, so that at no moment it is missing.
    """
    if sys.platform != "win32":  # There, a link to a file that is open cannot be deleted again.
        with suppress(OSError, NotImplementedError):
            os.link(path, backup, follow_symlinks=False)
            return
    shutil.copy2(path, backup, follow_symlinks=False)


@contextmanager
def transaction(folder: str) -> Iterator[FileTransaction]:
    """Hold a folder against other restores, and clear the staging folder away afterwards."""
    staging = os.path.join(folder, STAGING_FOLDER)
    if os.path.islink(staging):
        raise FilesError(f"{staging} is a link; remove it")
    work = FileTransaction(TargetFolder(folder), staging, was_interrupted=os.path.isdir(staging))
    with _locked(staging):
        try:
            _delete_staged_files(staging)
            with open(os.path.join(staging, ".gitignore"), "x", encoding="ascii") as file:
                file.write("*\n")
            yield work
        finally:
            if not work.is_half_done:
                with suppress(OSError):
                    _delete_staged_files(staging)


@contextmanager
def _locked(staging: str) -> Iterator[None]:
    """Hold the lock in the staging folder. Then delete it, and the folder if that is empty."""
    path = os.path.join(staging, _LOCK)
    busy = FilesError(f"another restore is at work in {os.path.dirname(staging)}")
    try:
        lock = locks.take(path, 0)
    except TimeoutError:
        raise busy from None
    if os.fstat(lock).st_nlink == 0:  # Its holder deleted it after we had opened it.
        locks.release(lock)
        raise busy
    try:
        yield
    finally:
        if sys.platform != "win32":
            with suppress(OSError):
                os.unlink(path)  # while it is held, so that it is nobody else's lock by now
        locks.release(lock)
        with suppress(OSError):
            if sys.platform == "win32":
                os.unlink(path)  # This fails there while anybody has it open.
            os.rmdir(staging)


def _delete_staged_files(staging: str) -> None:
    for name in os.listdir(staging):
        if name == _LOCK:
            continue
        path = os.path.join(staging, name)
        if sys.platform == "win32" and not os.path.islink(path):
            os.chmod(path, stat.S_IWRITE)  # Windows refuses to delete a read-only file.
        os.unlink(path)
