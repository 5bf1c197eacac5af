"""Running a replay on the user's terminal, and printing its result."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from dataclasses import replace

from sfa_logging._cli import log_path
from sfa_logging._cli.launch import child, flags
from sfa_logging._cli.launch.interpreter import interpreter_command
from sfa_logging._cli.terminal import note
from sfa_logging._files.restore import name_some
from sfa_logging._replay.aftermath import ScratchOutcome
from sfa_logging._replay.command import SFA_LOG_SCRIPT
from sfa_logging._replay.config import ReplayConfig
from sfa_logging._replay.launcher import PreparedReplay, ReplayJob, ReplayResult
from sfa_logging._replay.other_model import check_model, model_to_ask
from sfa_logging._replay.playback import NO_WEBSOCKETS
from sfa_logging._replay.source import ReplaySource
from sfa_logging._replay.workspace import StartingPoint, Workspace


def find_record(args: argparse.Namespace) -> tuple[ReplaySource, ReplayConfig]:
    """Load the run that is to be replayed. Flags win over variables.

    Raises `NotFoundError` for a replay that would be futile, so that the program is not started.
    """
    config = replace(ReplayConfig.from_environment(), **flags.config_fields(args))
    if args.replay is None:  # The variable leaves the input alone, with or without a launcher.
        config = replace(config, own_stdin=True)
    else:
        config = replace(config, reference=args.replay)
    source = ReplaySource.find(log_path(args), config.reference)
    source.check(config)
    if config.model:
        doubt = check_model(source, config.model)
        if doubt:
            note(f"sfa-log: {doubt}")
    elif model_to_ask(source, config):
        note(f"sfa-log: as in the recorded run, every request asks {model_to_ask(source, config)}")
    return source, config


def replay_own_command(args: argparse.Namespace, program: list[str]) -> int:
    """For `python` and `run`: start this very command line again, as a supervised child."""
    source, config = find_record(args)
    python = [sys.executable, *interpreter_command()[1:]]
    command = [*python, SFA_LOG_SCRIPT, flags.SUPERVISED, *sys.argv[1:]]
    cwd = os.path.realpath(os.getcwd())
    job = ReplayJob(source, config, command, program, cwd, log_path(args))
    return replay_in_foreground(args, job)


def replay_in_foreground(args: argparse.Namespace, job: ReplayJob) -> int:
    """Run the replay in the folder that the flags ask for, and end as its program did."""
    job = replace(job, in_place=bool(args.in_place))
    if args.start:
        job = replace(job, start=StartingPoint(args.start))
    with PreparedReplay(job) as replay:
        workspace = replay.workspace
        note(f"sfa-log: replaying {workspace.description}")
        for notice in workspace.notices:
            note(f"sfa-log: {notice}")
        if replay.input.notice:
            note(f"sfa-log: {replay.input.notice}")
        advice = _advice_on_leftovers(workspace, job.config)
        if advice and job.config.may_send:  # At the end, the calls would have been paid for.
            note(f"sfa-log: {advice}")
        result = replay.run(child.Supervisor())
    _print_tally(result, job.config, advice)
    _print_what_to_bring_home(result, args)
    _print_real_changes(result.scratch, workspace.folder)
    has_failed = result.scratch.has_reached_real_folder or result.tally.has_failed
    if has_failed and result.status == 0:
        return 1
    return child.pass_on(result.status)


def _advice_on_leftovers(workspace: Workspace, config: ReplayConfig) -> str | None:
    """Return a warning that the folder still has what the recorded run changed, if it matters."""
    if not workspace.leftovers or config.match == "order":
        return None
    return (
        f"the recorded run changed {name_some(workspace.leftovers)}. It recorded no files, so if"
        " the agent reads its folder, first put that back as it was, or add --match order"
    )


def _print_tally(result: ReplayResult, config: ReplayConfig, advice: str | None) -> None:
    summary, *details = result.tally.report()
    # After a held-back request or a WebSocket, --live would stop at the same place.
    lacks_an_answer = result.tally.total["refused"] and not result.tally.position.held
    needs_a_websocket = result.tally.first_causes.get("refused") == NO_WEBSOCKETS
    if lacks_an_answer and not needs_a_websocket and not config.may_send:
        if advice and result.tally.unused:
            details.append(f"  {advice}")
        details.append("  to ask the model for what the record lacks, add --live")
    note(f"sfa-log: {summary}")
    for line in details:
        note(line)


def _print_what_to_bring_home(result: ReplayResult, args: argparse.Namespace) -> None:
    """Say how the user gets the replay's changes from the scratch folder into the real one."""
    outcome = result.scratch
    for notice in outcome.notices:
        note(f"sfa-log: {notice}")
    if outcome.kept_folder:
        note(
            "sfa-log: what restore cannot bring home is kept in"
            f" {outcome.kept_folder}: {name_some(outcome.kept_paths)}"
        )
    if outcome.can_be_restored and result.new_run_id:
        command = ["sfa-log", "restore", result.new_run_id]
        if args.sfa_file:
            command += ["--file", log_path(args)]
        note(f"sfa-log: to bring its changes into the real folder: {shlex.join(command)}")


def _print_real_changes(outcome: ScratchOutcome, folder: str) -> None:
    """Warn if the program tried to reach the real folder, or if that changed meanwhile."""
    if outcome.refused_paths:
        note(
            "sfa-log: the program reached for the real folder, and was refused:"
            f" {name_some(outcome.refused_paths)}"
        )
    if not outcome.real_changes:
        return
    changed = f"{name_some(outcome.real_changes)} changed in the real folder {folder} meanwhile"
    if outcome.was_hidden:
        note(f"sfa-log: {changed}. The program could do that only through a server such as Docker")
    else:
        note(f"sfa-log: {changed}. Unless somebody else did that, the program has reached it")
