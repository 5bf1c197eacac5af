"""Putting the recorded run's exact bytes into the files that a replay has written.

The record's answers are masked, so a replayed tool may write `***` where the model had written a
password. The file store is exact, and has what the tool wrote then.
"""

from __future__ import annotations

from sfa_logging._files.reading import RunFiles
from sfa_logging._files.scratch import catch_up, state_at_call_or_end
from sfa_logging._files.state import FolderState
from sfa_logging._files.writing import TargetFolder
from sfa_logging._masking.text import MASK


class RecordedBytes:
    """Mends the files of `folder` from a run's record. It never touches the paths `spared`.

    `todays_folder` is the real folder behind a scratch copy, which has the files that are not
    stored because they hold a secret.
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

    def unmask(self, first_call: int, next_call: int) -> None:
        """Mend the files that some calls have changed, if they now hold a masked value."""
        if not self.is_known_at(next_call):
            return
        state = state_at_call_or_end(self._files, next_call)
        masked = []
        for path in self._paths_changed(first_call, next_call):
            if MASK.encode() in (self._target.read(path) or b"") and state.entry(path):
                masked.append(path)
        catch_up(self._files, next_call, self._target.root, masked)
        for path in masked:
            self._take_from_today_if_unstored(path, state)

    def catch_up(self, next_call: int) -> None:
        """Make every file that the run had changed as it was when it sent a call."""
        if self.is_known_at(next_call):
            catch_up(self._files, next_call, self._target.root, self._paths_changed(0, next_call))

    def has_run_tools_of(self, call: int) -> bool:
        """Tell whether the replay has begun on the changes that a call's reply asked for."""
        paths = self._paths_changed(call, call + 1)
        if not paths or not self.is_known_at(call):
            return True
        before = self._files.at_call(call)
        return not all(self._target.matches(path, [before.entry(path)]) for path in paths)

    def _take_from_today_if_unstored(self, path: str, state: FolderState) -> None:
        entry = state.entry(path)
        if self._todays_folder is None or entry is None or entry.content_id:
            return
        data = TargetFolder(self._todays_folder).read(path)
        if data is not None and not entry.is_link:
            self._target.write(path, entry, data)
