"""Choosing and running a command. Only the chosen one is imported."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

import sfa_logging
from sfa_logging._base.text import printable
from sfa_logging._reading.errors import CommandError, NotFoundError

COMMANDS = {
    "list": "recent runs, newest first (the default)",
    "tail": "the latest runs, oldest first; -f follows the log",
    "tree": "who called whom in a session",
    "stats": "count, failures, durations, tokens and cost per agent",
    "path": "where the log is",
    "run": "log any program as one run",
    "python": "run an unchanged Python program with the handler in place",
    "show": "one recorded run in depth",
    "render": "complete the files of a killed run",
    "du": "disk use of recorded runs",
    "prune": "delete recorded runs by age, size or cost",
    "requests": "captured LLM calls",
    "resend": "send a captured LLM request again",
    "bundle": "one Markdown file about a run, to hand to an LLM",
    "report": "an HTML page of a session or of the recent history",
    "export": "send runs to an OpenTelemetry backend",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    name = next((argument for argument in arguments if argument in COMMANDS), "list")
    if name in arguments:
        arguments.remove(name)
    command = importlib.import_module(f"sfa_logging._reading.cli.commands.{name}")
    parser = argparse.ArgumentParser(
        prog=f"sfa-log {name}",
        description=COMMANDS[name],
        epilog=command.EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=sfa_logging.__version__)
    parser.add_argument("--file", dest="sfa_file", metavar="LOG", help="use another execution log")
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")
    command.add_arguments(parser)
    try:
        status: int = command.run(parser.parse_args(arguments))
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (CommandError, NotFoundError, OSError, ValueError) as error:
        print(f"sfa-log: {printable(str(error))}", file=sys.stderr)
        return 1
    return status
