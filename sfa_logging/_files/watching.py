"""A look: turning what a scan found into entries, and handing over the contents that are new.

A look is one inspection of the work folder during a run, such as before an LLM call.
"""

from __future__ import annotations

import os
import stat
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator
from typing import cast

from sfa_logging._base.runtime import time_ns
from sfa_logging._files import limits
from sfa_logging._files.entries import (
    Differences,
    FileEntry,
    FileSignature,
    Omission,
    covering_entry,
    object_id,
    read_contents,
)
from sfa_logging._files.location import find_work_tree, with_folder_moved
from sfa_logging._files.manifest import is_safe_path
from sfa_logging._files.privacy import is_credential_path
from sfa_logging._files.repository import CommittedFile, GitStatus, Repository, committed_files
from sfa_logging._files.scanning import Deadline, FolderScanner, PathStatus, files_below

Changes = dict[str, tuple[FileEntry | None, FileEntry | None]]  # before and after, by path
# Stores contents under an id, or returns the reason why it does not.
KeepContents = Callable[[str, bytes], Omission | None]

_SECOND_NS = 10**9
_CLOCK_TICK_NS = 20_000_000


def repository_of(folder: str) -> Repository | None:
    """Return the repository that tracks a folder; None if there is none, or it ignores it."""
    work_tree = find_work_tree(folder)
    if work_tree is None:
        return None
    repository = Repository(work_tree, folder)
    if repository.prefix and repository.ignored_among([""]):
        return None
    return repository


class FolderWatcher:
    """Knows each path of a folder.

    A look is `scan`, then `read_start` the first time and `read_changes` later, then `accept`.
    """

    def __init__(
        self, folder: str, keep: KeepContents, own_paths: Callable[[], Iterable[str]] = tuple
    ) -> None:
        self.folder = folder
        self.repository = repository_of(folder)
        self.scanner = FolderScanner(folder, self.repository, own_paths)
        self.entries: dict[str, FileEntry] = {}
        self.umask = 0o022
        self.id_length = 40
        self.ids_in_git: set[str] = set()  # These contents are referred to, and not stored.
        self.largest_file = limits.LARGEST_FILE
        self.real_folder = folder  # Files are recorded with this in place of a scratch copy's path.
        self._keep = keep
        self._deadline = Deadline()
        self._scan_time_ns = 0
        self._scanned: dict[str, PathStatus] = {}
        self._racy: dict[str, PathStatus] = {}  # to be read again at the next look
        self._found: Differences = {}

    def scan(self, deadline: Deadline) -> bool:
        """Find the paths that need reading, and tell whether there are any."""
        self._deadline = deadline
        self._scan_time_ns = time_ns()
        self._scanned = {**self._racy, **self.scanner.scan(deadline)}
        self._found = {}
        return bool(self._scanned)

    def accept(self) -> None:
        """Take what was read as recorded. Without this, the next look finds it again."""
        for path, entry in self._found.items():
            if entry:
                self.entries[path] = entry
            else:
                self.entries.pop(path, None)
        self._racy = {}
        for path, seen in self._scanned.items():
            if isinstance(seen, FileSignature) and self._is_racy(seen):
                self._racy[path] = seen
        self.scanner.accept()

    def read_start(self) -> Differences:
        """Return how the folder differs from the commit that is checked out."""
        self.umask = _usual_umask(self._scanned.values())
        committed, doubtful = self._ask_git(self.scanner.status)
        deleted = committed.keys() - self._scanned.keys()
        differences: Differences = dict.fromkeys(deleted, None)  # None stands for an absent file.
        for path, seen in self._scanned.items():
            in_commit = committed.get(path)
            committed_entry = None
            if in_commit:
                committed_entry = in_commit.entry(self.umask)
            if in_commit and path not in doubtful and self._is_unchanged(seen, in_commit):
                assert isinstance(seen, FileSignature)
                entry: FileEntry | None = FileEntry(seen.entry_mode, in_commit.content_id)
            else:
                entry = self._entry_for(path, seen)
            self._found[path] = entry
            if entry != committed_entry:
                differences[path] = entry
        return differences

    def _ask_git(self, status: GitStatus | None) -> tuple[dict[str, CommittedFile], set[str]]:
        """Return the files of HEAD, and the paths that may not be as HEAD has them."""
        if self.repository is None or status is None or status.head is None:
            return {}, set()
        timeout = self._deadline.seconds_left()
        committed = committed_files(
            self.folder, status.head, self.repository.prefix, with_sizes=True, timeout=timeout
        )
        self.id_length = len(status.head)
        self.ids_in_git = {file.content_id for file in committed.values()}
        return committed, status.changed | self.repository.paths_that_status_may_miss(timeout)

    def _is_unchanged(self, seen: PathStatus, in_commit: CommittedFile) -> bool:
        """Confirm git's word that a file is clean. Converted line endings show in the size."""
        if not isinstance(seen, FileSignature):
            return False
        return seen.size == in_commit.size and not self._is_racy(seen)

    def _is_racy(self, signature: FileSignature) -> bool:
        """Tell whether a file is so new that a further write might leave its signature as it is."""
        has_whole_seconds = signature.ctime_ns % _SECOND_NS == 0
        tick = _CLOCK_TICK_NS
        if has_whole_seconds:
            tick = 2 * _SECOND_NS
        return signature.ctime_ns > self._scan_time_ns - tick

    def read_changes(self) -> Changes:
        """Return what has changed since the last look."""
        self._found = {path: self._entry_for(path, seen) for path, seen in self._scanned.items()}
        updated = ChainMap(self._found, cast(Differences, self.entries))
        changes = {}
        for path in sorted(self._found):
            # A file in a folder that has become ignored is not deleted, only out of sight.
            before = self.entries.get(path) or covering_entry(self.entries, path)
            after = updated[path] or covering_entry(updated, path)
            if before != after:
                changes[path] = before, after
        return changes

    def ignored_files(self) -> Iterator[tuple[str, FileSignature]]:
        """Yield every file that is ignored, also inside ignored folders."""
        ignored = [path for path, one in self.entries.items() if one.omission is Omission.IGNORED]
        for path in ignored:
            for found in files_below(self.folder, path):
                self._deadline.check()
                yield found

    def _entry_for(self, path: str, seen: PathStatus) -> FileEntry | None:
        if seen is None or not is_safe_path(path):
            return None
        if isinstance(seen, Omission):
            return FileEntry(omission=seen)
        return self.read_file(path, seen)

    def read_file(self, path: str, signature: FileSignature) -> FileEntry | None:
        """Return a file's entry, having kept its contents if need be; None if it has gone."""
        self._deadline.check()
        if signature.size > self.largest_file:
            return signature.omitted(Omission.TOO_LARGE)
        full_path = os.path.join(self.folder, path)
        try:
            data = read_contents(full_path, signature.mode, self.largest_file)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        except OSError:
            return signature.omitted(Omission.UNREADABLE)
        data = with_folder_moved(data, self.folder, self.real_folder)
        content_id = object_id(data, self.id_length)
        if content_id in self.ids_in_git:
            return FileEntry(signature.entry_mode, content_id)
        if is_credential_path(path):
            return signature.omitted(Omission.CREDENTIAL)
        omission = self._keep(content_id, data)
        if omission:
            return signature.omitted(omission)
        return FileEntry(signature.entry_mode, content_id)


def _usual_umask(scanned: Iterable[PathStatus]) -> int:
    """Return the umask that explains the permissions of most files."""
    modes = Counter(seen.mode for seen in scanned if isinstance(seen, FileSignature))
    for mode, _ in modes.most_common():
        if stat.S_ISREG(mode):
            read_and_write = mode & 0o666
            execute = (mode & 0o444) >> 2  # Whoever may read would also be allowed to execute.
            return 0o777 & ~(read_and_write | execute)
    return 0o022


def survey(folder: str) -> dict[str, FileEntry]:
    """Return the entry of each path in a folder as it is now, and store nothing."""
    watcher = FolderWatcher(folder, keep=lambda content_id, data: None)
    watcher.scan(Deadline())
    watcher.read_start()
    watcher.accept()
    return watcher.entries
