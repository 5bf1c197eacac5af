"""Choosing and running a command. Only the chosen one is imported.

A command is a module in `commands` with `EXAMPLES`, ``add_arguments(parser)`` and ``run(args)``,
which returns the exit status. One that starts the user's program returns a function that does so,
and whatever that raises is the program's own affair.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence
from difflib import get_close_matches

import sfa_logging
from sfa_logging._base import settings
from sfa_logging._base.diagnostics import WarningState, show_traceback
from sfa_logging._base.errors import CommandError, NotFoundError
from sfa_logging._base.printable import printable
from sfa_logging._cli.terminal import note

COMMANDS = {
    "list": "recent runs, newest first (the default)",
    "tail": "the latest runs, oldest first; -f follows the log",
    "tree": "who called whom in a session",
    "stats": "count, failures, durations, tokens and cost per agent",
    "path": "where the log is",
    "run": "log any program as one run",
    "python": "run an unchanged Python program with the handler in place",
    "replay": "run a recorded run again, offline or from where it stopped",
    "show": "one recorded run in depth",
    "pack": "a run and its subagents as one text file",
    "diff": "where two recorded runs part",
    "render": "complete the files of a killed run",
    "du": "disk use of recorded runs",
    "prune": "delete recorded runs by age, size or cost",
    "requests": "captured LLM calls",
    "resend": "send a captured LLM request again",
    "bundle": "one Markdown file about a run, to hand to an LLM",
    "report": "an HTML page of a session or of the recent history",
    "view": "the same pages, live, from a local server",
    "export": "send runs to an OpenTelemetry backend",
}
_LAUNCHERS = ("run", "python", "replay")
# The options of the bare command whose value could be mistaken for a command's name.
_TAKE_A_VALUE = ("--file", "--agent", "--session", "--since", "--until", "--grep", "-n")
_EXAMPLES = """\
examples:
  sfa-log                          the last 20 runs
  sfa-log --failed --since 2h      what went wrong lately
  sfa-log tree last                who called whom in the latest session
  sfa-log stats --since 7d         how each agent did this week
  sfa-log run -- ./backup.sh       log a program in any language
  sfa-log python agent.py          log a Python program without changing it

`sfa-log COMMAND --help` has each command's options and examples."""

Outcome = int | Callable[[], int]


def main(argv: Sequence[str] | None = None) -> int:
    name, arguments = _take_command(list(sys.argv[1:] if argv is None else argv))
    command = importlib.import_module(f"sfa_logging._cli.commands.{name or 'list'}")
    parser = _parser(name, command.EXAMPLES if name else "")
    command.add_arguments(parser)
    args = parser.parse_args(arguments)
    if name not in _LAUNCHERS:
        if sys.stdout is None:
            parser.exit(1, "sfa-log: standard output is closed\n")
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
    WarningState.get().show_tracebacks = settings.get("debug")
    outcome = _explaining_errors(command.run, args, getattr(command, "ERROR_STATUS", 1))
    return outcome() if callable(outcome) else outcome


def _take_command(arguments: list[str]) -> tuple[str | None, list[str]]:
    """Return the first word that is neither an option nor its value, and the other arguments."""
    is_value = False
    for index, word in enumerate(arguments):
        if not is_value and not word.startswith("-"):
            if word not in COMMANDS:
                _refuse(word)
            return word, arguments[:index] + arguments[index + 1 :]
        is_value = not is_value and word in _TAKE_A_VALUE
    return None, arguments


def _refuse(word: str) -> None:
    advice = "".join(f"did you mean {near!r}? " for near in get_close_matches(word, COMMANDS, 1))
    _parser(None, "").error(f"{word!r} is not a command; {advice}--help lists them")


def _parser(name: str | None, examples: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"sfa-log {name}" if name else "sfa-log",
        usage=None if name else "%(prog)s [COMMAND] [options]",
        description=COMMANDS[name] if name else _overview(),
        epilog=examples if name else _EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"sfa-log {sfa_logging.__version__}")
    parser.add_argument("--file", dest="sfa_file", metavar="LOG", help="use another execution log")
    if name not in _LAUNCHERS:
        parser.add_argument("--json", action="store_true", help="print JSON, for programs")
    parser.set_defaults(finder=None)
    return parser


def _overview() -> str:
    rows = "".join(f"\n  {name:<10}{purpose}" for name, purpose in COMMANDS.items())
    return f"Ask what ran, what failed and who called whom.\n\ncommands:{rows}"


def _explaining_errors(
    run: Callable[[argparse.Namespace], Outcome], args: argparse.Namespace, error_status: int
) -> Outcome:
    try:
        try:
            return run(args)
        finally:
            if sys.stdout:
                sys.stdout.flush()
            for notice in args.finder.notices() if args.finder else ():
                note(f"sfa-log: {notice}")
    except BrokenPipeError:
        _drop_output()
        return 0
    except KeyboardInterrupt:
        return 130
    except (CommandError, NotFoundError, OSError, ValueError) as error:
        print(f"sfa-log: {printable(str(error))}", file=sys.stderr)
        show_traceback(error)
        if isinstance(error, OSError):
            _drop_output()
        return error_status


def _drop_output() -> None:
    """Keep the interpreter from failing once more, at exit, on what it cannot write."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
