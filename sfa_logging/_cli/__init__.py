"""The `sfa-log` command, and the log that all its commands use."""

import argparse
import os

from sfa_logging._base import settings


def log_path(args: argparse.Namespace) -> str:
    """Return the log that `--file` names, or else the one that agents write to."""
    if args.sfa_file:
        return settings.as_path(args.sfa_file)
    return settings.log_path()


def share_log(args: argparse.Namespace) -> None:
    """Have the program that is about to start, and its subagents, use the log of `--file`."""
    if args.sfa_file:
        os.environ["SFA_LOG_FILE"] = log_path(args)
