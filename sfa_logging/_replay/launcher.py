"""Starting a program as a replay, waiting for it, and collecting what the replay did.

Nothing here prints, or changes this process, so several replays can run at once in threads.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from sfa_logging._base import settings
from sfa_logging._base.ledger import Ledger
from sfa_logging._replay.config import ReplayConfig, without_replay_variables
from sfa_logging._replay.source import ReplaySource
from sfa_logging._replay.tally import ReplayTally


class CommandRunner(Protocol):
    """A way to run a command to its end: on our terminal, or in the background."""

    def run(self, command: list[str], folder: str, environment: Mapping[str, str]) -> int: ...


@dataclass(frozen=True, slots=True)
class ReplayJob:
    """What to replay, and with which program."""

    source: ReplaySource
    config: ReplayConfig
    command: list[str]  # starts the program under `sfa-log python` or `sfa-log run`
    folder: str  # the program's working folder
    variables: Mapping[str, str] = field(default_factory=dict)  # on top of our environment


@dataclass(frozen=True, slots=True)
class ReplayResult:
    """How a replay went."""

    status: int  # the program's exit status, or -N after signal N
    tally: ReplayTally

    @property
    def new_run_id(self) -> str | None:
        """The id of the run that the replay recorded; None if the program never began."""
        return self.tally.opening.get("newRunId")


def launch(job: ReplayJob, runner: CommandRunner) -> ReplayResult:
    """Run a replay to its end. Raises `OSError` if its command cannot be started."""
    tally = ReplayTally()
    with tempfile.TemporaryDirectory(prefix="sfa-ledger-", ignore_cleanup_errors=True) as folder:
        config = replace(job.config, reference=job.source.reference, ledger_folder=folder)
        status = runner.run(job.command, job.folder, _environment(job, config))
        Ledger(folder, tally.add).catch_up()
    if not tally.opening:
        answers = job.source.answers(is_resumed=config.may_send)
        tally.add({"opening": {"runId": job.source.top.run_id, "recorded": len(answers)}})
    return ReplayResult(status, tally)


def _environment(job: ReplayJob, config: ReplayConfig) -> dict[str, str]:
    environment = without_replay_variables(os.environ)
    environment.update(settings.path_variables())
    environment.update(job.variables)
    environment.update(config.to_environment())
    if job.folder != os.getcwd():
        environment["PWD"] = job.folder
    return environment
