"""A run's file changes as the commands show them. Damaged files cost a notice, never the view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sfa_logging._files.entries import FileEntry
from sfa_logging._files.errors import FilesError
from sfa_logging._files.patches import FileDiff, diffs_of
from sfa_logging._files.reading import FileChange, RunFiles, files_of
from sfa_logging._journal.model import RecordedRun, SpanContainer
from sfa_logging._masking.text import mask_certain


class RunChanges:
    """The changes of one run; none if it recorded no files. `notice` says what is missing."""

    def __init__(self, run: RecordedRun) -> None:
        self.files: RunFiles | None = None
        self.changes: list[FileChange] = []
        self.notice: str | None = None
        self._by_scope: dict[SpanContainer, list[FileChange]] = {}
        try:
            self.files = files_of(run)
        except (FilesError, OSError) as error:
            self.notice = str(error)
        if self.files:
            self.changes = self.files.changes
            self.notice = self.files.stop_notice()
        for change in self.changes:
            self._by_scope.setdefault(scope_of(change, run), []).append(change)

    def beside(self, scope: SpanContainer) -> list[FileChange]:
        """Return the changes that are shown under a tool, a call or the run itself."""
        return self._by_scope.get(scope, [])

    def of_call(self, number: int) -> list[FileChange]:
        return [change for change in self.changes if change.call == number]

    def diffs(self, changes: Sequence[FileChange]) -> list[FileDiff]:
        if self.files is None:
            return []
        return list(diffs_of(self.files, changes))


def scope_of(change: FileChange, run: RecordedRun) -> SpanContainer:
    """Return the tool, or else the call or the run, beside which a change is shown."""
    if change.tools:
        return change.tools[-1]
    if change.call:
        return run.call(change.call)
    return run


def change_as_json(change: FileChange) -> dict[str, Any]:
    path = mask_certain(change.path)
    return {"call": change.call, "tool": change.tool, "path": path, "change": change.change}


def ended_differently(a: RunChanges, b: RunChanges) -> list[str] | None:
    """Return the files that either run changed, and that the two left unlike; None if unknown."""
    if not (a.files and b.files):
        return None
    paths = sorted({*a.files.changed_paths(), *b.files.changed_paths()})
    try:
        end_of_a = a.files.at_end()
        end_of_b = b.files.at_end()
        differing = [one for one in paths if _differ(end_of_a.entry(one), end_of_b.entry(one))]
    except FilesError:
        return None
    return [mask_certain(path) for path in differing]


def _differ(a: FileEntry | None, b: FileEntry | None) -> bool:
    """Tell whether two files are known to differ. None stands for a file that is not there.

    Contents that were not stored, or that only one side has masked, cannot be compared.
    """
    if a is None or b is None:
        other = a or b
        return other is not None and other.is_watched
    if a.omission or b.omission or a.is_masked != b.is_masked:
        return False
    return (a.content_id, a.git_mode) != (b.content_id, b.git_mode)
