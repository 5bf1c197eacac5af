"""Starting a program as a replay, waiting for it, and collecting what the replay did.

Nothing here prints, or changes this process, so several replays can run at once in threads.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from sfa_logging._base import settings
from sfa_logging._base.ledger import Ledger
from sfa_logging._replay.aftermath import ScratchOutcome, wind_up_scratch
from sfa_logging._replay.config import ReplayConfig, without_replay_variables
from sfa_logging._replay.recorded_input import RecordedInput
from sfa_logging._replay.resuming import check_is_whole
from sfa_logging._replay.source import ReplaySource
from sfa_logging._replay.tally import ReplayTally
from sfa_logging._replay.workspace import StartingPoint, Workspace, WorkspaceRequest
from sfa_logging._scratch.folder import CommandRunner


@dataclass(frozen=True, slots=True)
class ReplayJob:
    """What to replay, and with which program."""

    source: ReplaySource
    config: ReplayConfig
    command: list[str]  # starts the program under `sfa-log python` or `sfa-log run`
    program: list[str]  # the program's own command line, by which its code is found
    cwd: str
    log_path: str
    start: StartingPoint | None = None
    in_place: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)  # on top of our environment


@dataclass(frozen=True, slots=True)
class ReplayResult:
    """How a replay went."""

    status: int  # the program's exit status, or -N after signal N
    tally: ReplayTally
    scratch: ScratchOutcome

    @property
    def new_run_id(self) -> str | None:
        """The id of the run that the replay recorded; None if the program never began."""
        return self.tally.opening.get("newRunId")


class PreparedReplay:
    """A replay whose folder is ready. Use it in a `with` block, which throws a scratch copy away.

    Building it raises `CommandError` or `NotFoundError` if the replay cannot be run safely.
    """

    def __init__(self, job: ReplayJob) -> None:
        self._job = job
        check_is_whole(job.source, job.config, job.log_path)
        self.input = RecordedInput.of(job.source.top, job.config)
        request = WorkspaceRequest(
            source=job.source,
            cwd=job.cwd,
            program=job.program,
            log_path=job.log_path,
            start=job.start,
            in_place=job.in_place,
            may_mount=job.config.namespace,
            may_send=job.config.may_send,
            allowed_hosts=job.config.allowed_hosts,
        )
        self.workspace = Workspace(request)

    def __enter__(self) -> PreparedReplay:
        return self

    def __exit__(self, *exception: object) -> None:
        self.workspace.close()

    def run(self, runner: CommandRunner) -> ReplayResult:
        """Run the replay to its end. Raises `OSError` if its command cannot be started."""
        job = self._job
        tally = ReplayTally()
        with ExitStack() as stack:
            ledger_folder = self._make_ledger_folder(stack)
            config = replace(
                job.config,
                reference=self._reference(),
                ledger_folder=ledger_folder,
                scratch=self.workspace.setup(),
            )
            variables = self.workspace.environment(self._given_variables())
            variables |= self.input.variables(ledger_folder)
            variables |= self._placeholder_keys()
            status = self._run(runner, job.command, job.cwd, variables | config.to_environment())
            Ledger(ledger_folder, tally.add).catch_up()
        if not tally.opening:
            answers = job.source.answers(is_resumed=config.may_send)
            tally.add({"opening": {"runId": job.source.top.run_id, "recorded": len(answers)}})
        return ReplayResult(status, tally, wind_up_scratch(self.workspace, tally, job.log_path))

    def run_in_folder(self, command: list[str], runner: CommandRunner, cwd: str = "") -> int:
        """Run another command, such as a check, in the same folder but outside the replay.

        `cwd` is its working folder among the real ones, by default the program's.
        """
        variables = self._given_variables()
        if self.workspace.scratch:
            variables = self.workspace.scratch.environment(variables)
        return self._run(runner, command, cwd or self._job.cwd, variables)

    def _given_variables(self) -> dict[str, str]:
        variables = without_replay_variables(os.environ)
        return variables | settings.path_variables() | dict(self._job.variables)

    def _placeholder_keys(self) -> dict[str, str]:
        """Return the keys that let an offline replay run for a user who has none."""
        source = self._job.source
        # Such a program may be signed in without a key, and would take one for another account.
        is_own_proxied_run = source.is_local and "wrapped" in source.top.process
        if self._job.config.may_send or is_own_proxied_run:
            return {}
        return source.placeholder_keys()

    def _make_ledger_folder(self, stack: ExitStack) -> str:
        """Make the folder of the replay's ledger, beside the scratch copy if there is one.

        The usual temporary folder may lie in the work folder, which the copy can hide.
        """
        parent = None
        if self.workspace.scratch:
            parent = self.workspace.scratch.root
        folder = tempfile.TemporaryDirectory(
            prefix="sfa-ledger-", dir=parent, ignore_cleanup_errors=True
        )
        return stack.enter_context(folder)

    def _reference(self) -> str:
        """Name the record for the program. A pack may lie in the real folder only."""
        source = self._job.source
        if source.is_local or self.workspace.scratch is None:
            return source.reference
        return self.workspace.scratch.place.real_place(source.reference)

    def _run(
        self, runner: CommandRunner, command: list[str], cwd: str, variables: dict[str, str]
    ) -> int:
        if self.workspace.scratch:
            return self.workspace.scratch.run(runner, command, cwd, variables)
        if cwd != os.getcwd():
            variables["PWD"] = cwd
        return runner.run(command, cwd, variables)


def launch(job: ReplayJob, runner: CommandRunner) -> ReplayResult:
    """Prepare a replay's folder, run it, and throw a scratch copy away."""
    with PreparedReplay(job) as replay:
        return replay.run(runner)
