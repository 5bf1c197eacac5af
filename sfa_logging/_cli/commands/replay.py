"""`sfa-log replay`: a recorded run's own command again, answered from its record."""

from __future__ import annotations

import argparse
import shlex

from sfa_logging._cli import log_path, options
from sfa_logging._cli.launch import flags, replaying
from sfa_logging._cli.terminal import note
from sfa_logging._replay.command import RecordedCommand
from sfa_logging._replay.launcher import ReplayJob

EXAMPLES = """\
examples:
  sfa-log replay last                          offline, and for free
  sfa-log replay last --live                   resume a killed run, or fork a changed one
  sfa-log replay last --live --max-cost 2
  sfa-log replay last --from today             after a change to a prompt file or to data
  sfa-log replay last --recorded-tool send_email

The program runs in a scratch copy of its folder, and the real one stays as it is."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("replay", metavar="RUN", help=options.RUN_HELP)
    flags.add_arguments(parser, with_replay_flag=False)


def run(args: argparse.Namespace) -> int:
    source, config = replaying.find_record(args)
    command = RecordedCommand.of(source)
    if command.has_masked_argument:
        shown = shlex.join(command.program)
        note(f"sfa-log: the program is given a masked value in its arguments: {shown}")
    launcher_flags = flags.budget_flags(args)
    if args.sfa_file:
        launcher_flags.append(f"--file={log_path(args)}")
    words = command.words(launcher_flags)
    job = ReplayJob(source, config, words, command.own_words, command.folder, log_path(args))
    return replaying.replay_in_foreground(args, job)
