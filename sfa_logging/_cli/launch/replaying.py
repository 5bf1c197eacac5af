"""Running a replay on the user's terminal, and printing its result."""

from __future__ import annotations

import argparse
import os
import sys
from dataclasses import replace

from sfa_logging._cli import log_path
from sfa_logging._cli.launch import child, flags
from sfa_logging._cli.launch.interpreter import interpreter_command
from sfa_logging._cli.launch.leftovers import advice_on_leftovers
from sfa_logging._cli.terminal import note
from sfa_logging._replay.config import ReplayConfig
from sfa_logging._replay.launcher import ReplayJob, launch
from sfa_logging._replay.source import ReplaySource


def find_record(args: argparse.Namespace) -> tuple[ReplaySource, ReplayConfig]:
    """Load the run that is to be replayed. Flags win over variables.

    Raises `NotFoundError` for a replay that would be futile, so that the program is not started.
    """
    config = replace(ReplayConfig.from_environment(), **flags.config_fields(args))
    if args.replay is not None:
        config = replace(config, reference=args.replay)
    source = ReplaySource.find(log_path(args), config.reference)
    source.check(config)
    return source, config


def replay_own_command(args: argparse.Namespace) -> int:
    """For `python` and `run`: start this very command line again, as a supervised child."""
    source, config = find_record(args)
    python = [sys.executable, *interpreter_command()[1:]]
    command = [*python, "-m", "sfa_logging", flags.SUPERVISED, *sys.argv[1:]]
    return replay_in_foreground(args, ReplayJob(source, config, command, os.getcwd()))


def replay_in_foreground(args: argparse.Namespace, job: ReplayJob) -> int:
    """Run the replay, say what it did, and end as its program did."""
    advice = None
    if job.source.is_local and job.config.match != "order":
        advice = advice_on_leftovers(job.source.top, job.folder, log_path(args))
    if advice and job.config.may_send:  # At the end, the calls would have been paid for.
        note(f"sfa-log: {advice}")
    result = launch(job, child.Supervisor())
    summary, *details = result.tally.report()
    if result.tally.total["refused"] and not job.config.may_send:
        if advice and result.tally.unused:
            details.append(f"  {advice}")
        details.append("  to ask the model for what the record lacks, add --live")
    note(f"sfa-log: {summary}")
    for line in details:
        note(line)
    return child.pass_on(result.status)
