"""The `sfa-log` command, and the log that all its commands use."""

import argparse
import os

from sfa_logging._base import settings
from sfa_logging._base.errors import CommandError


def log_path(args: argparse.Namespace) -> str:
    """Return the log that `--file` names, or else the one that agents write to."""
    if args.sfa_file:
        return settings.as_path(args.sfa_file)
    return settings.log_path()


def refuse_to_replace_a_log(args: argparse.Namespace) -> None:
    """Raise `CommandError` if ``-o`` names the log, or a file that may be a journal or a pack."""
    path = os.path.realpath(settings.as_path(args.output))
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or device holds nothing to lose.
        return
    if path.endswith(".jsonl") or path == os.path.realpath(log_path(args)):
        raise CommandError(f"{args.output} is named like a log, which the output would replace")


def share_log(args: argparse.Namespace) -> None:
    """Have the program that is about to start, and its subagents, use the log of `--file`."""
    if args.sfa_file:
        os.environ["SFA_LOG_FILE"] = log_path(args)
