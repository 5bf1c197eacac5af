"""Choosing and running a command. Only the chosen one is imported.

A command is a module in `commands` with `EXAMPLES`, ``add_arguments(parser)`` and ``run(args)``,
which returns the exit status. One that starts the user's program returns a function that does so,
and whatever that raises is the program's own affair.
"""

from __future__ import annotations

import argparse
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import sfa_logging
from sfa_logging._base import settings
from sfa_logging._base.errors import CommandError, NotFoundError
from sfa_logging._base.printable import printable
from sfa_logging._base.runtime import WarningState, show_traceback
from sfa_logging._cli.terminal import note

# The commands by the user's job, the everyday ones first, as the help lists them.
COMMANDS_BY_JOB = {
    "See what ran": {
        "list": "recent runs, newest first (the default)",
        "show": "one recorded run in depth",
        "view": "the history, a session or two runs, live in the browser",
        "tail": "the latest runs, oldest first; -f follows the log",
        "tree": "who called whom in a session",
        "stats": "failures, time, tokens and cost, by agent, model, day and more",
    },
    "Log a program without changing it": {
        "run": "log any program as one run",
        "python": "run an unchanged Python program with the handler in place",
    },
    "Find out why": {
        "grep": "which recorded runs said something, and at which call",
        "cost": "where a run's money went, and what would save most",
        "files": "what a run changed in its work folder, by call and tool",
        "diff": "where two recorded runs part",
        "bisect": "find the call after which a command began to fail",
        "requests": "captured LLM calls, or one with its conversation",
    },
    "Run it again": {
        "replay": "run a recorded run again, offline or from where it stopped",
        "trial": "run past runs again with today's program, and see which get worse",
        "restore": "the work folder as a run had it, or its changes brought home",
        "resend": "send a captured LLM request again",
    },
    "Hand it on": {
        "report": "a session or the history as one HTML file",
        "bundle": "one Markdown file about a run, to hand to an LLM",
        "pack": "a run and its subagents as one text file",
        "export": "send runs to an OpenTelemetry backend",
    },
    "Keep and tidy up": {
        "label": "mark a recorded run, to choose it by and to keep it",
        "du": "disk use of recorded runs",
        "prune": "delete recorded runs by age, size or cost",
        "render": "complete the files of a killed run",
        "path": "where the log is",
    },
}
COMMANDS = dict(chain.from_iterable(commands.items() for commands in COMMANDS_BY_JOB.values()))
_LAUNCHERS = ("run", "python", "replay")
# The options of the bare command whose value could be mistaken for a command's name.
_TAKE_A_VALUE = ("--file", "--agent", "--session", "--since", "--until", "--grep", "--label", "-n")
_EXAMPLES = """\
examples:
  sfa-log                          the last 20 runs
  sfa-log --failed --since 2h      what went wrong lately
  sfa-log tree last                who called whom in the latest session
  sfa-log stats --since 7d         how each agent did this week
  sfa-log run -- ./backup.sh       log a program in any language
  sfa-log python agent.py          log a Python program without changing it

`sfa-log COMMAND --help` has each command's options and examples."""

CommandResult = int | Callable[[], int]


def main(argv: Sequence[str] | None = None) -> int:
    """Run `sfa-log` with these arguments, by default the process's, and return its status."""
    is_whole_process = argv is None
    if argv is None:
        argv = sys.argv[1:]
    name, arguments = _take_command(list(argv))
    command: Any = sfa_logging._import_module(f"sfa_logging._cli.commands.{name or 'list'}")
    if is_whole_process and name not in _LAUNCHERS:
        # What was imported is no garbage. Searching it, above all at exit, takes some 15 ms.
        gc.freeze()
    if name:
        parser = _command_parser(name, command.EXAMPLES)
    else:
        parser = _bare_parser()
    command.add_arguments(parser)
    args = parser.parse_args(arguments)
    if name not in _LAUNCHERS:
        if sys.stdout is None:
            parser.exit(1, "sfa-log: standard output is closed\n")
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
    WarningState.get().show_tracebacks = settings.get("debug")
    result = _run_reporting_errors(command.run, args, getattr(command, "ERROR_STATUS", 1))
    if callable(result):
        return result()
    return result


def _take_command(arguments: list[str]) -> tuple[str | None, list[str]]:
    """Return the first word that is neither an option nor its value, and the other arguments."""
    is_value = False
    for index, word in enumerate(arguments):
        if not is_value and not word.startswith("-"):
            if word not in COMMANDS:
                _refuse_unknown_command(word)
            return word, arguments[:index] + arguments[index + 1 :]
        is_value = not is_value and word in _TAKE_A_VALUE
    return None, arguments


def _refuse_unknown_command(word: str) -> None:
    """Exit with a usage error, which suggests a command with a similar name."""
    from difflib import get_close_matches

    message = f"{word!r} is not a command; "
    for similar in get_close_matches(word, COMMANDS, 1):
        message += f"did you mean {similar!r}? "
    _bare_parser().error(message + "--help lists them")


def _bare_parser() -> argparse.ArgumentParser:
    """Return the parser of `sfa-log` without a command, whose help lists the commands."""
    parser = _new_parser("sfa-log", _overview(), _EXAMPLES, has_json=True)
    parser.usage = "%(prog)s [COMMAND] [options]"
    return parser


def _command_parser(name: str, examples: str) -> argparse.ArgumentParser:
    return _new_parser(f"sfa-log {name}", COMMANDS[name], examples, has_json=name not in _LAUNCHERS)


def _new_parser(
    program: str, description: str, examples: str, *, has_json: bool
) -> argparse.ArgumentParser:
    """Return a parser with the options that all commands have."""
    parser = argparse.ArgumentParser(
        prog=program,
        description=description,
        epilog=examples,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"sfa-log {sfa_logging.__version__}")
    parser.add_argument("--file", dest="sfa_file", metavar="LOG", help="use another execution log")
    if has_json:
        parser.add_argument("--json", action="store_true", help="print JSON, for programs")
    parser.set_defaults(finders=[])
    return parser


def _overview() -> str:
    """Return the start of the help, which lists the commands."""
    lines = ["Ask what ran, what failed and who called whom."]
    for job, commands in COMMANDS_BY_JOB.items():
        lines += ["", f"{job}:"]
        lines += [f"  {name:<10}{purpose}" for name, purpose in commands.items()]
    return "\n".join(lines)


def _run_reporting_errors(
    run: Callable[[argparse.Namespace], CommandResult], args: argparse.Namespace, error_status: int
) -> CommandResult:
    """Run a command, and turn each error that a user can cause into a message and a status."""
    try:
        try:
            return run(args)
        finally:
            if sys.stdout:
                sys.stdout.flush()
            for finder in args.finders:
                for notice in finder.notices():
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
