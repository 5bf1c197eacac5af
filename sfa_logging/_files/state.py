"""The work folder at one point of a run: a commit's files, and what differed from them.

A look is one inspection of the work folder during a run, and the manifest lists what each found.
"""

from __future__ import annotations

from functools import cached_property

from sfa_logging._files.contents import ContentReader
from sfa_logging._files.entries import (
    Differences,
    FileEntry,
    Omission,
    covering_entry,
    folders_holding,
)
from sfa_logging._files.errors import GitError, MissingCommitError
from sfa_logging._files.manifest import Look, Manifest
from sfa_logging._files.repository import GitState, committed_files


class BaseCommit:
    """The commit that was checked out when a run began. Git is asked only when it must be."""

    def __init__(self, manifest: Manifest, repository: str) -> None:
        self._start = manifest.start
        self._repository = repository
        self.id: str | None = None
        if manifest.start.git:
            self.id = manifest.start.git.head

    @cached_property
    def entries(self) -> dict[str, FileEntry]:
        """The commit's files in the work folder, by path. Raises `MissingCommitError`."""
        if self.id is None:
            return {}
        try:
            files = committed_files(self._repository, self.id, self._start.subfolder)
        except GitError as error:
            raise MissingCommitError(
                f"the run began at the commit {self.id[:12]}, which is not in a repository at"
                f" {self._repository}; it may have been rebased away, or not fetched yet ({error})"
            ) from None
        return {path: file.entry(self._start.umask) for path, file in files.items()}


class FolderState:
    """The folder after the first `look_count` looks of a manifest."""

    def __init__(
        self, manifest: Manifest, look_count: int, base: BaseCommit, contents: ContentReader
    ) -> None:
        self.manifest = manifest
        self.base = base
        self.contents = contents
        self.git: GitState | None = manifest.start.git
        self.commit_objects: list[str] = []  # of the commits that the run has made so far
        self._differences: Differences = dict(manifest.start.files)
        self._later_looks = manifest.looks[look_count:]
        for look in manifest.looks[:look_count]:
            self.git = look.git or self.git
            self.commit_objects += look.commit_objects
            for path, (_, after) in look.changes.items():
                self._differences[path] = after
        self._own_output = _own_output(manifest)

    @cached_property
    def _before_later_changes(self) -> Differences:
        """What the paths that change later hold now. This spares asking git for them."""
        return _first_entries(self._later_looks)

    def entry(self, path: str) -> FileEntry | None:
        """Return what a path holds, or the entry of the unseen folder that it lies in."""
        own = self._own_output.get(path) or covering_entry(self._own_output, path)
        if own:
            return own
        later = self._before_later_changes
        if path in self._differences:
            entry = self._differences[path]
        elif path in later and not _hides_a_secret(later[path]):
            entry = later[path]
        else:
            entry = self.base.entries.get(path)
        return entry or covering_entry(self._differences, path)

    @cached_property
    def entries(self) -> dict[str, FileEntry]:
        """Every file and link, and each folder that is empty or was not entered."""
        merged = {**self.base.entries, **self._differences}
        entries = dict(self._own_output)
        own_folders = tuple(path for path in self._own_output if path.endswith("/"))
        for path, entry in merged.items():
            if entry and path not in self._own_output and not path.startswith(own_folders):
                entries[path] = entry
        return entries

    @property
    def empty_folders(self) -> list[str]:
        empty = FileEntry(omission=Omission.EMPTY_FOLDER)
        return [path for path, entry in self._differences.items() if entry == empty]

    @cached_property
    def made_later(self) -> set[str]:
        """The paths that are absent now, and that the run goes on to make, ignored ones too."""
        paths = set()
        for path, before in self._before_later_changes.items():
            if before is None and not self.entry(path):
                paths.add(path)
        # A folder has an entry only while it is empty or ignored. So one that holds a file now
        # looks absent, and must not count as made later.
        present = [path for path in self._before_later_changes if self.entry(path)]
        return paths - folders_holding(present)


def _hides_a_secret(entry: FileEntry | None) -> bool:
    """Tell whether a file was masked or withheld. The base commit may have its true contents."""
    if entry is None:
        return False
    return entry.is_masked or entry.omission in (Omission.SECRET, Omission.CREDENTIAL)


def _first_entries(looks: list[Look]) -> Differences:
    """Return what each path that some looks changed held before the first of those changes."""
    entries: Differences = {}
    for look in looks:
        for path, (before, _) in look.changes.items():
            entries.setdefault(path, before)
    return entries


def _own_output(manifest: Manifest) -> dict[str, FileEntry]:
    """Return the paths of our own logs and layouts, whichever look recognised them.

    They belong to no state, even if an earlier look saw them before they were set up.
    """
    seen = list(manifest.start.files.items())
    for look in manifest.looks:
        seen += [(path, after) for path, (_, after) in look.changes.items()]
    own = {}
    for path, entry in seen:
        if entry and entry.omission is Omission.OWN_OUTPUT:
            own[path] = entry
    return own
