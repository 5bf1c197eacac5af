"""Putting the recorded run's exact bytes into the files that a replay has written.

The record's answers are masked, so a replayed tool may write `***` where the model had written a
password. The file store is exact, and has what the tool wrote then.
"""

from __future__ import annotations

import shutil
import stat

from sfa_logging._files.entries import FileEntry, Omission
from sfa_logging._files.reading import RunFiles
from sfa_logging._files.scratch import catch_up, state_at_call_or_end
from sfa_logging._files.state import FolderState
from sfa_logging._files.writing import TargetFolder
from sfa_logging._masking.text import MASK
from sfa_logging._scratch.listing import list_folder

_IN_TODAYS_FOLDER = (Omission.IGNORED, Omission.CREDENTIAL, Omission.SECRET, Omission.TOO_LARGE)


class RecordedBytes:
    """Mends the files of `folder` from a run's record. It never touches the paths `spared`.

    `todays_folder` is the real folder behind a scratch copy, which has the files that are not
    stored.
    """

    def __init__(
        self, files: RunFiles, folder: str, todays_folder: str | None, spared: tuple[str, ...]
    ) -> None:
        self._files = files
        self._target = TargetFolder(folder)
        self._todays_folder = todays_folder
        self._spared = spared

    def is_known_at(self, call: int) -> bool:
        """Tell whether the folder was looked at when a call was sent; past the last, at the end."""
        manifest = self._files.manifest
        run = self._files.run
        if call > len(run.calls):
            return manifest.end_time is not None and manifest.stop_reason is None
        return manifest.stop_time is None or run.call(call).start_time <= manifest.stop_time

    def _paths_changed(self, first_call: int, next_call: int) -> list[str]:
        changes = self._files.changes
        paths = {change.path for change in changes if first_call <= change.call < next_call}
        return sorted(paths.difference(self._spared))

    def unmask(self, first_call: int, next_call: int, *, mends_all: bool) -> None:
        """Mend the files that some calls have changed, if they now hold a masked value.

        With `mends_all`, mend the others too: a shell may have expanded the stars, for example.
        """
        if not self.is_known_at(next_call):
            return
        state = state_at_call_or_end(self._files, next_call)
        masked = []
        for path in self._paths_changed(first_call, next_call):
            has_mask = MASK.encode() in (self._target.read(path) or b"")
            if state.entry(path) and (has_mask or mends_all):
                masked.append(path)
        catch_up(self._files, next_call, self._target.root, masked)
        for path in masked:
            self._take_from_today_if_unstored(path, state)

    def catch_up(self, next_call: int) -> None:
        """Make every file that the run had changed as it was when it sent a call."""
        if not self.is_known_at(next_call):
            return
        catch_up(self._files, next_call, self._target.root, self._paths_changed(0, next_call))
        state = state_at_call_or_end(self._files, next_call)
        for path in self._last_written_before(next_call):
            self._take_from_today_if_unstored(path, state)

    def _last_written_before(self, call: int) -> list[str]:
        """Return today's files that were last written during the run, before it sent a call.

        They are still as they were then. That matters for an ignored one, which was not stored: the
        copy began with today's, and the replay has appended to it or migrated it a second time.
        """
        if self._todays_folder is None:
            return []
        run = self._files.run
        until = self._files.manifest.end_time or 0
        if call <= len(run.calls):
            until = run.call(call).start_time
        paths = []
        for path, status in list_folder(self._todays_folder).files.items():
            if run.start_time <= status.st_mtime < until and "__pycache__" not in path:
                paths.append(path)
        return paths

    def has_run_tools_of(self, call: int) -> bool:
        """Tell whether the replay has begun on the changes that a call's reply asked for."""
        paths = self._paths_changed(call, call + 1)
        if not paths or not self.is_known_at(call):
            return True
        before = self._files.at_call(call)
        return not all(self._target.matches(path, [before.entry(path)]) for path in paths)

    def _take_from_today_if_unstored(self, path: str, state: FolderState) -> None:
        entry = state.entry(path)
        if self._todays_folder is None or entry is None or entry.omission not in _IN_TODAYS_FOLDER:
            return
        today = TargetFolder(self._todays_folder)
        signature = today.signature(path)
        if signature is None or not stat.S_ISREG(signature.mode):
            return
        self._target.rewrite(path, FileEntry(signature.entry_mode), b"")
        shutil.copy2(today.full_path(path), self._target.full_path(path))
