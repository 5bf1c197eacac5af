"""Running the user's command on a work folder as a recorded run had it, and judging its status."""

from __future__ import annotations

import glob
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum

from sfa_logging._base import settings
from sfa_logging._base.errors import CANNOT_EXECUTE, NOT_FOUND
from sfa_logging._base.scratch_place import is_inside
from sfa_logging._base.text import format_duration
from sfa_logging._files.state import FolderState
from sfa_logging._journal.file import journal_folder
from sfa_logging._replay.config import ReplayConfig, without_replay_variables
from sfa_logging._replay.launcher import PreparedReplay
from sfa_logging._scratch.folder import scratch_folder_at
from sfa_logging._trials.runner import BackgroundRunner, CommandStoppedError

_CANNOT_TELL = 125  # as for `git bisect run`


class CheckOutcome(Enum):
    """What a command's status says about a folder. The values are those of `bisect --json`."""

    PASSED = "passed"
    FAILED = "failed"
    CANNOT_TELL = "cannot tell"


@dataclass(frozen=True, slots=True)
class CheckResult:
    """How one run of the command ended."""

    status: int
    last_output: str
    exceeded_seconds: float | None = None  # the time limit, if it was ended for that

    @property
    def outcome(self) -> CheckOutcome:
        """A command that hangs has failed, since an endless loop is a way to break it."""
        if self.exceeded_seconds is not None:
            return CheckOutcome.FAILED
        if self.status == 0:
            return CheckOutcome.PASSED
        if self.status == _CANNOT_TELL:
            return CheckOutcome.CANNOT_TELL
        return CheckOutcome.FAILED

    @property
    def could_not_start(self) -> bool:
        return self.status in (CANNOT_EXECUTE, NOT_FOUND)

    def __str__(self) -> str:
        if self.exceeded_seconds is not None:
            return (
                f"failed (timed out after {format_duration(round(self.exceeded_seconds * 1000))})"
            )
        if self.status == 0:
            return "passed"
        if self.status < 0:
            return f"failed (signal {-self.status})"
        return f"{self.outcome.value} (exit {self.status})"


@dataclass(frozen=True, slots=True)
class FolderCheck:
    """A command that tells whether a work folder is in order. It may run in several threads."""

    command: list[str]
    timeout_seconds: float
    log_path: str
    stop: threading.Event
    variables: Mapping[str, str] = field(default_factory=dict)  # on top of our environment

    def run_at(self, state: FolderState, work_folder: str) -> CheckResult:
        """Run it in a scratch copy of the work folder, as that was at a point of a run."""
        journals = os.path.realpath(journal_folder(self.log_path))
        may_mount = ReplayConfig.from_environment().namespace
        given = without_replay_variables(os.environ) | settings.path_variables()
        given.update(self.variables)
        cwd = _working_folder(work_folder)
        with scratch_folder_at(
            state, work_folder, left_empty=[journals], may_mount=may_mount
        ) as scratch:
            _remove_bytecode_of_changed_files(state, scratch.work_copy)
            variables = scratch.environment(given)
            return self._run(lambda runner: scratch.run(runner, self.command, cwd, variables))

    def run_after(self, replay: PreparedReplay) -> CheckResult:
        """Run it in the folder that a replay has ended with."""
        cwd = _working_folder(replay.workspace.folder)
        return self._run(lambda runner: replay.run_in_folder(self.command, runner, cwd))

    def _run(self, run_with: Callable[[BackgroundRunner], int]) -> CheckResult:
        runner = BackgroundRunner(self.timeout_seconds, self.stop)
        status = run_with(runner)
        if self.stop.is_set():
            raise CommandStoppedError
        if runner.has_timed_out:
            return CheckResult(status, runner.last_output, self.timeout_seconds)
        return CheckResult(status, runner.last_output)


def _remove_bytecode_of_changed_files(state: FolderState, copy: str) -> None:
    """Keep Python from running today's bytecode in place of a past source file.

    Python trusts bytecode whose source has the same size and was written in the same second.
    """
    changed: set[str] = set()
    for look in state.manifest.looks:
        changed.update(path for path in look.changes if path.endswith(".py"))
    for path in changed:
        folder, name = os.path.split(os.path.join(copy, path.removesuffix(".py")))
        cache = os.path.realpath(os.path.join(folder, "__pycache__"))
        if is_inside(cache, os.path.realpath(copy)):
            for compiled in glob.glob(glob.escape(os.path.join(cache, name)) + ".*.pyc"):
                os.unlink(compiled)


def _working_folder(work_folder: str) -> str:
    """Return the current folder if it is inside the work folder, or else the work folder.

    The user wrote the command for the current folder, but outside the copy it would test nothing.
    """
    current = os.path.realpath(os.getcwd())
    if is_inside(current, work_folder):
        return current
    return work_folder
