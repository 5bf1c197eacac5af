"""The recording of one run, from its start to its last file: a recorder and its layouts.

The recorder writes the journal, the file of the run's events. Layouts are the folders that present
the run, each in the directory of an output. The line is the run's record in the execution log.
Workers are child processes that have a journal and no line.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Protocol

from sfa_logging._base import settings
from sfa_logging._base.runtime import ErrorBoundary, ProcessWide
from sfa_logging._journal.file import Journal, JournalError
from sfa_logging._journal.fold import JournalCursor
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.presence import remove_marker
from sfa_logging._journal.usage import NO_USAGE
from sfa_logging._journal.workers import USAGE_KEY, take_roster
from sfa_logging._masking.late import KnownAtOneTime
from sfa_logging._masking.text import secrets_version
from sfa_logging._printed.run_output import PrintedOutput
from sfa_logging._process import Ending
from sfa_logging._recording.attachments import LayoutAttachments, LayoutOutput
from sfa_logging._recording.content import without_content
from sfa_logging._recording.events import RunDescription, error_field, masked_again
from sfa_logging._recording.recorder import NextStep, Recorder
from sfa_logging._recording.work_folder import WorkFolderRecording


class Retention(Protocol):
    """What a recording needs from automatic pruning, which `_layouts.auto_prune` implements."""

    def after_run(self, log_path: str, run_id: str, is_invocation: bool) -> None:
        """Delete recorded runs that are past the limits, but not the one that has just ended."""


class RetentionInForce(ProcessWide):
    """The limits on recorded runs that the settings ask for, if any."""

    def __init__(self) -> None:
        self.retention: Retention | None = None


class SecretSweep(Protocol):
    """What takes secrets out of stored files, which `_layouts.late_secrets` implements."""

    def after_run(self, log_path: str, run: RecordedRun, known_at_start: KnownAtOneTime) -> None:
        """Mask, in a run's complete files, the secrets that were learnt since its start."""


class SecretSweepInForce(ProcessWide):
    """The sweep that switching recording on has set up."""

    def __init__(self) -> None:
        self.sweep: SecretSweep | None = None


class Recording:
    """Ties together the journal, the printed output and the layouts of a run that is recorded."""

    def __init__(self, description: RunDescription, log_path: str) -> None:
        self._known_at_start = KnownAtOneTime.now()  # Events may hold any secret learnt later.
        self._secrets_version = self._known_at_start.version
        self.recorder = Recorder(description, log_path)
        self.printing = PrintedOutput(self.recorder)
        self._layouts = LayoutAttachments(self.recorder)
        self.work_folder = WorkFolderRecording(self.recorder, self._layouts.paths_within)
        self._has_run_last_hooks = False
        self._worker_ids: list[str] = []

    def catch_up(self, log_path: str, run_id: str) -> None:
        """Apply a later set-up, which may bring another log, another run id or more secrets."""
        self.printing.share_secrets()
        with ErrorBoundary("rewrite the journal"):
            self.recorder.exclusively(lambda: self._rewrite_if_outdated(log_path, run_id))

    def _rewrite_if_outdated(self, log_path: str, run_id: str) -> None:
        """Write the journal anew if its content, secrets, run id or folder are out of date."""
        recorder = self.recorder
        if recorder.run.has_content and not settings.get("recordContent"):
            self.printing.discard()
            self._layouts.detach_all()
            recorder.rewrite(log_path, run_id, without_content)
        if self._check_for_new_secrets() or run_id != recorder.run.run_id:
            self._layouts.detach_all()  # `follow` writes them again, from the new journal.
            recorder.rewrite(log_path, run_id, masked_again)
        elif not recorder.is_at(log_path):
            recorder.rewrite(log_path, run_id, masked_again)

    def _check_for_new_secrets(self) -> bool:
        """Tell whether an event has a secret that was learnt since this was last asked."""
        version = secrets_version()
        if version == self._secrets_version:
            return False
        self._secrets_version = version
        events = self.recorder.run.events(shared=True)
        return any(masked_again(event) != event for event in events)

    def follow(self, outputs: Iterable[LayoutOutput]) -> None:
        """Give the run a layout in each of these outputs, and remove those in any other."""
        self.recorder.exclusively(lambda: self._layouts.follow(outputs))

    def pin(self, output: LayoutOutput) -> None:
        """Give this run alone a layout, which stays whatever is set up later."""
        self.recorder.exclusively(lambda: self._layouts.pin(output))

    def wind_up(self, identity: dict[str, Any]) -> dict[str, Any]:
        """Record what is still pending, and return the keys that recording adds to the line."""
        recorder = self.recorder
        while recorder.before_end:
            with ErrorBoundary("record unfinished work"):
                finish_work = recorder.before_end.pop()
                finish_work()
        self.printing.wind_up()
        if identity["version"] != recorder.run.version:
            recorder.note("run.agent", identity)
        meta = recorder.run.line_meta()
        with ErrorBoundary("add up the calls of workers"):
            meta.update(self._usage_of_workers())
        return meta

    def _workers(self) -> list[Journal]:
        """Return the journals of the workers that have made a call so far."""
        own = self.recorder.run.journal
        self._worker_ids += take_roster(own)
        folder = os.path.dirname(own.path)
        return [Journal(os.path.join(folder, f"{name}.jsonl")) for name in self._worker_ids]

    def _usage_of_workers(self) -> dict[str, Any]:
        """Return what the workers have spent, for this run's line, since they have none.

        It also deletes the markers, which show a journal to be alive, of those that have ended.
        """
        workers = self._workers()
        if not workers:
            return {}
        usage = NO_USAGE
        running = 0
        for journal in workers:
            with suppress(OSError, JournalError):  # It may have been killed before its first event.
                cursor = JournalCursor(journal)
                cursor.advance()
                run = cursor.run
                usage += run.usage
                if run.status == "running":
                    running += 1
                else:
                    remove_marker(journal.path)
        totals = {"workers": len(workers), **usage.as_meta()}
        if running:
            totals["stillRunning"] = running
        return {USAGE_KEY: totals}

    def end(self, line: logging.LogRecord, ending: Ending, last_error: str | None) -> None:
        """Record the end and complete the layouts."""
        if not self._has_run_last_hooks:  # After Ctrl-C, this method is called again.
            self._has_run_last_hooks = True
            self.recorder.run_hooks_before(NextStep.RUN_END)
        self._layouts.stop()
        outcome = {key: line.__dict__[key] for key in ("exitCode", "durationMs", "meta")}
        self.recorder.note("run.end", {**outcome, **error_field(ending, last_error)})
        self._layouts.render()
        self.close()

    def close(self) -> None:
        """Let go of the journal, and take the secrets that were learnt late out of the files."""
        self.recorder.close()
        sweep = SecretSweepInForce.get().sweep
        if sweep:
            with ErrorBoundary("take out a secret that was learnt late"):
                sweep.after_run(settings.own_log(), self.recorder.run, self._known_at_start)
        self.printing.linger()

    def prune_older_runs(self, is_invocation: bool) -> None:
        """After `end`, make room as the settings ask."""
        retention = RetentionInForce.get().retention
        if retention:
            retention.after_run(settings.own_log(), self.recorder.run.run_id, is_invocation)

    def discard(self) -> None:
        """Stop, and remove the files that are this run's alone."""
        self.recorder.stop()
        self._layouts.stop()
        self._layouts.remove()
        self.printing.discard()
        self.work_folder.discard()
        with ErrorBoundary("remove the journals of workers"):
            for journal in self._workers():
                journal.remove()
        self.recorder.discard()
