"""Putting the recorded run's exact bytes into the files that a replay has written.

The record's answers are masked, so a replayed tool may write `***` where the model had written a
password. The file store is exact, and has what the tool wrote then.
"""

from __future__ import annotations

import os
import shutil
import stat

from sfa_logging._files.entries import FileEntry, Omission
from sfa_logging._files.masking import masked_contents
from sfa_logging._files.reading import RunFiles
from sfa_logging._files.scratch import catch_up, is_masked_form, state_at_call_or_end
from sfa_logging._files.state import FolderState
from sfa_logging._files.writing import TargetFolder
from sfa_logging._journal.model import RecordedRun
from sfa_logging._masking.text import MASK
from sfa_logging._scratch.listing import list_folder

_IN_TODAYS_FOLDER = (Omission.IGNORED, Omission.CREDENTIAL, Omission.SECRET, Omission.TOO_LARGE)


class RecordedBytes:
    """Mends the files of `folder` from a run's record. It never touches the paths `spared`.

    `todays_folder` is the real folder behind a scratch copy, which has the files that are not
    stored. With `ignores_end`, the folder that the run ended with counts as unknown.
    """

    def __init__(
        self,
        files: RunFiles,
        folder: str,
        todays_folder: str | None,
        spared: tuple[str, ...],
        *,
        ignores_end: bool,
    ) -> None:
        self._files = files
        self._target = TargetFolder(folder, files.folder)
        self._todays_folder = todays_folder
        self._spared = spared
        self._ignores_end = ignores_end

    def is_known_at(self, call: int) -> bool:
        """Tell whether the record has the files as of a call; past the last call, as of the end."""
        manifest = self._files.manifest
        run = self._files.run
        if call > len(run.calls):
            has_last_look = manifest.end_time is not None and manifest.stop_reason is None
            return has_last_look and not self._ignores_end
        return manifest.stop_time is None or run.call(call).start_time <= manifest.stop_time

    def _paths_changed(self, first_call: int, next_call: int) -> list[str]:
        changes = self._files.changes
        paths = {change.path for change in changes if first_call <= change.call < next_call}
        return sorted(paths.difference(self._spared))

    def unmask_lines(self, first_call: int, next_call: int) -> None:
        """Like `unmask`, but change only the masked lines, since a file may have today's work."""
        if not self.is_known_at(next_call):
            return
        state = state_at_call_or_end(self._files, next_call)
        for path in self._paths_changed(first_call, next_call):
            entry = state.entry(path)
            data = self._target.read(path)
            if entry is None or data is None or MASK.encode() not in data:
                continue
            recorded = self._exact_contents(path, entry, state)
            if recorded is None:
                continue
            mended = _with_recorded_lines(path, data, self._target.as_in_copy(recorded))
            if mended != data:
                self._target.rewrite(path, entry, mended)

    def _exact_contents(self, path: str, entry: FileEntry, state: FolderState) -> bytes | None:
        if self._todays_folder and self._is_in_todays_folder(path, entry, state):
            return TargetFolder(self._todays_folder).read(path)
        if entry.content_id is None or entry.is_masked:
            return None
        return self._files.contents.get(entry.content_id)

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
        if self._todays_folder and entry and self._is_in_todays_folder(path, entry, state):
            _copy_file(path, TargetFolder(self._todays_folder), self._target)

    def _is_in_todays_folder(self, path: str, entry: FileEntry, state: FolderState) -> bool:
        """Tell whether only the real folder has a file exactly. A pack may have it masked."""
        assert self._todays_folder
        today = TargetFolder(self._todays_folder, self._files.folder)
        return entry.omission in _IN_TODAYS_FOLDER or is_masked_form(today, path, entry, state)


class UnrecordedChanges:
    """Keeps a resume from doing twice what a run that recorded no files has done to its folder.

    The copy `folder` began as `todays_folder`, which has all of that run's changes already.
    """

    def __init__(self, run: RecordedRun, folder: str, todays_folder: str) -> None:
        self._run = run
        self._copy = TargetFolder(folder)
        self._today = TargetFolder(todays_folder)
        self._caught_up_until = run.start_time

    def catch_up(self, next_call: int) -> None:
        """Put back each file that is, in today's folder, still as it was when a call was sent."""
        run = self._run
        if next_call <= len(run.calls):
            until = run.call(next_call).start_time
        else:
            until = run.end_time or os.stat(run.journal.path).st_mtime
        copied = list_folder(self._copy.root).files
        for path, status in list_folder(self._today.root).files.items():
            if path not in copied or copied[path].st_mtime_ns == status.st_mtime_ns:
                continue
            is_as_then = self._caught_up_until <= status.st_mtime < until
            if is_as_then or (status.st_mtime >= until and self._is_appended_again(path)):
                _copy_file(path, self._today, self._copy)
        self._caught_up_until = until

    def _is_appended_again(self, path: str) -> bool:
        """Tell whether the copy's file is today's, followed by at most a repeat of its end.

        A run that was killed inside a tool wrote its last file after its last event.
        """
        today = self._today.read(path) or b""
        now = self._copy.read(path) or b""
        return now.startswith(today) and today.endswith(now[len(today) :])


def _copy_file(path: str, source: TargetFolder, target: TargetFolder) -> None:
    signature = source.signature(path)
    if signature is None or not stat.S_ISREG(signature.mode):
        return
    target.rewrite(path, FileEntry(signature.entry_mode), b"")
    shutil.copy2(source.full_path(path), target.full_path(path))


def _with_recorded_lines(path: str, data: bytes, recorded: bytes) -> bytes:
    """Replace each line that has a mask by the one recorded line that fits it."""
    if masked_contents(path, recorded) == data:  # A key may have several lines.
        return recorded
    recorded_lines = set(recorded.split(b"\n"))
    lines = []
    for line in data.split(b"\n"):
        has_context = bool(line.replace(MASK.encode(), b"").strip())
        if MASK.encode() in line and has_context and line not in recorded_lines:
            fitting = [candidate for candidate in recorded_lines if _fits(candidate, line)]
            if len(fitting) == 1:
                line = fitting[0]
        lines.append(line)
    return b"\n".join(lines)


def _fits(line: bytes, masked_line: bytes) -> bool:
    """Tell whether a line has all the text around the masks of another, in order."""
    first, *middle, last = masked_line.split(MASK.encode())
    if not (line.startswith(first) and line.endswith(last)):
        return False
    rest = line[len(first) : len(line) - len(last)]
    for part in filter(None, middle):
        _, found, rest = rest.partition(part)
        if not found:
            return False
    return bool(rest)
