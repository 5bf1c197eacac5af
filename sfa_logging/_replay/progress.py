"""How far one process has come in the record, and keeping its files in step with that point.

To mend a file is to give it the bytes that the recorded run wrote, where the replay wrote others,
such as `***` for a secret. To catch up is to do so for all the files that the run had changed.
"""

from __future__ import annotations

import filecmp
import os
import sys
from bisect import bisect_right
from contextlib import suppress
from functools import cached_property

from sfa_logging._base import settings
from sfa_logging._base.runtime import ErrorBoundary
from sfa_logging._base.scratch_place import is_inside
from sfa_logging._files.location import find_work_folder
from sfa_logging._files.reading import files_of
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._replay.config import ReplayConfig
from sfa_logging._replay.locations import RecordedLocation
from sfa_logging._replay.recorded_bytes import RecordedBytes, UnrecordedChanges
from sfa_logging._replay.tally import ReplayTally


class ReplayProgress:
    """The furthest recorded call that one run of this process has been given."""

    def __init__(self) -> None:
        self.run: RecordedRun | None = None  # the recorded run that has that call
        self.number = 0
        self.has_spared_a_tool = False  # whether a tool has got its recorded result since
        self.is_forked = False  # whether `--live-from` has sent a call
        self._captured_numbers: list[int] = []

    def advance_to(self, call: RecordedSpan, run: RecordedRun) -> None:
        if run is not self.run:
            self.run = run
            self.number = 0
            captured = [one for one in run.calls if "api" in one.attributes]
            self._captured_numbers = [one.call_number or 0 for one in captured]
        self.number = max(self.number, call.call_number or 0)
        self.has_spared_a_tool = False

    @property
    def next_number(self) -> int:
        """The number of the record's next request, passing over calls that were logged by hand."""
        position = bisect_right(self._captured_numbers, self.number)
        if position < len(self._captured_numbers):
            return self._captured_numbers[position]
        return self.number + 1


class FileMender:
    """Decides when this process's files get the recorded run's exact bytes."""

    def __init__(self, top: RecordedRun, config: ReplayConfig, tally: ReplayTally) -> None:
        self._top = top
        self._config = config
        self._tally = tally
        self._bytes_by_run: dict[RecordedRun, RecordedBytes | None] = {}
        self._masked_answers_seen = 0
        self._unmasked_until = 0  # a call's number

    def before_answer(self, run: RecordedRun, number: int) -> None:
        """Mend the files before the answer to a recorded call is handed over."""
        self.unmask(run, number)
        recorded_bytes = self._bytes_to_catch_up_with(run)
        if recorded_bytes and self.is_last_known_call(run, number):
            # What its tools did was never seen, so the files cannot be set right any later.
            recorded_bytes.catch_up(number)
        if number == len(run.calls):
            self._undo_repeated_changes(run, number)

    def before_live_call(self, progress: ReplayProgress) -> None:
        """Before the replay's first live call, set the files as the record has them there."""
        run = progress.run
        if run is None or self._tally.total["live"]:
            return
        number = progress.number + 1
        recorded_bytes = self._bytes_to_catch_up_with(run)
        has_run_tools = True
        if recorded_bytes and not progress.has_spared_a_tool:
            has_run_tools = recorded_bytes.has_run_tools_of(progress.number)
        if not has_run_tools:  # A changed program may ask something new first, and run them later.
            number = progress.number
        self.unmask(run, number)
        if recorded_bytes:
            recorded_bytes.catch_up(number)
        self._undo_repeated_changes(run, number)

    def _undo_repeated_changes(self, run: RecordedRun, number: int) -> None:
        """If the run recorded no files, take back the changes that the replay has made again."""
        may_go_live = self._config.may_send and not self._tally.total["live"]
        if may_go_live and run is self._top and self._unrecorded_changes:
            self._unrecorded_changes.catch_up(number)

    @cached_property
    def _unrecorded_changes(self) -> UnrecordedChanges | None:
        scratch = self._config.scratch
        if scratch is None or self._bytes_of(self._top):
            return None
        folder = scratch.work_folder
        return UnrecordedChanges(self._top, folder, settings.real_place(folder))

    def is_last_known_call(self, run: RecordedRun, number: int) -> bool:
        """Tell whether files were recorded up to a call, but not after its tools had run."""
        recorded_bytes = self._bytes_of(run)
        if recorded_bytes is None:
            return False
        return recorded_bytes.is_known_at(number) and not recorded_bytes.is_known_at(number + 1)

    def unmask(self, run: RecordedRun, number: int) -> None:
        """If a masked answer has been given since the last time, mend what the tools wrote."""
        masked_count = len(self._tally.masked)
        if masked_count > self._masked_answers_seen:
            with ErrorBoundary("put the recorded bytes in the place of a masked value"):
                recorded_bytes = self._bytes_of(run)
                if recorded_bytes and self._is_as_recorded():
                    mends_all = self._is_to_catch_up()
                    recorded_bytes.unmask(self._unmasked_until, number, mends_all=mends_all)
                elif recorded_bytes:
                    recorded_bytes.unmask_lines(self._unmasked_until, number)
        self._masked_answers_seen = masked_count
        self._unmasked_until = number

    def _is_as_recorded(self) -> bool:
        """Tell whether we are in a scratch copy that began as the recorded run found its folder.

        Any other folder has today's work in it, which the recorded files must not replace.
        """
        scratch = self._config.scratch
        return scratch is not None and scratch.is_as_recorded

    def _is_to_catch_up(self) -> bool:
        """Tell whether a first live call may still come, which must find the recorded files."""
        return self._is_as_recorded() and self._config.may_send and not self._tally.total["live"]

    def _bytes_to_catch_up_with(self, run: RecordedRun) -> RecordedBytes | None:
        if not self._is_to_catch_up():
            return None
        return self._bytes_of(run)

    def _bytes_of(self, run: RecordedRun) -> RecordedBytes | None:
        if run not in self._bytes_by_run:
            self._bytes_by_run[run] = None
            with ErrorBoundary(f"read the files of {run.run_id}"):
                self._bytes_by_run[run] = self._load(run)
        return self._bytes_by_run[run]

    def _load(self, run: RecordedRun) -> RecordedBytes | None:
        own_folder = RecordedLocation.of(run).real_work_folder
        if own_folder != RecordedLocation.of(self._top).real_work_folder:
            return None
        scratch = self._config.scratch
        folder = scratch.work_folder if scratch else find_work_folder()
        files = files_of(run, folder)
        if files is None:
            return None
        # A resume runs the last tool to its end. The record may have only half of that work.
        ignores_end = self._config.may_send and self._was_cut_short(run)
        if scratch is None:
            return RecordedBytes(files, folder, None, spared=(), ignores_end=ignores_end)
        real_folder = settings.real_place(folder)
        return RecordedBytes(files, folder, real_folder, scratch.own_code, ignores_end=ignores_end)

    def _was_cut_short(self, run: RecordedRun) -> bool:
        """Tell whether a signal or an exception ended a run, and the top run made no later call."""
        has_crashed = run.error is not None and run.error.type is not None
        if run.status != "cancelled" and not has_crashed:
            return False
        return all(call.start_time <= (run.end_time or 0) for call in self._top.calls)

    def outdated_modules(self) -> list[str]:
        """Name the modules that this process ran as recorded, though they have changed since.

        The launcher finds a program's code by reading it, and so can miss a computed import.
        """
        scratch = self._config.scratch
        if scratch is None or not scratch.is_as_recorded:
            return []
        differing = []
        for module in list(sys.modules.values()):
            path = getattr(module, "__dict__", {}).get("__file__") or ""
            if is_inside(str(path), scratch.work_folder) and "-packages" not in path:
                with suppress(OSError):
                    if not filecmp.cmp(path, settings.real_place(path)):
                        differing.append(os.path.relpath(path, scratch.work_folder))
        if not differing:
            return []
        files = files_of(self._top, scratch.work_folder)
        if files is None:
            return []
        edited = {os.path.normpath(path) for path in files.changed_paths()}
        return sorted(set(differing) - edited)
