"""`sfa-log python`: an unchanged Python program, run in this process with logging set up for it."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial

from sfa_logging._base.errors import CommandError
from sfa_logging._cli import share_log
from sfa_logging._cli.launch import flags, streams
from sfa_logging._cli.launch.interpreter import run_as_main
from sfa_logging._handlers import configuration
from sfa_logging._process import program_name
from sfa_logging._program import main_state

EXAMPLES = """\
examples:
  sfa-log python agent.py --task review
  sfa-log python -m pytest -q
  sfa-log python --checkpoint-dir checkpoints agent.py
  sfa-log python --replay last agent.py
  sfa-log python --max-cost 5 agent.py

Options after the program are the program's. It gets the sys.argv, sys.path[0],
__main__, traceback and exit status that python would give it, but can see a few
of our frames on the stack. It cannot be - or a .pyc file. To choose another
interpreter, or its options:
  .venv/bin/python -u -m sfa_logging python agent.py"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT...]"
    parser.add_argument("--agent", metavar="NAME", help="the name to log; by default the script's")
    rest = argparse.REMAINDER
    parser.add_argument("-m", dest="module", nargs=rest, help="run a module, as python -m does")
    parser.add_argument("-c", dest="code", nargs=rest, help="run a string, as python -c does")
    parser.add_argument("script", nargs=rest, metavar="SCRIPT", help="a file, folder or zip file")
    flags.add_arguments(parser)
    configuration.add_arguments(parser)


def run(args: argparse.Namespace) -> int | Callable[[], int]:
    flag, words = _program(args)
    if not words:
        raise CommandError("name a program to run, as in: sfa-log python agent.py")
    if flags.begins_a_replay(args):
        from sfa_logging._cli.launch.replaying import replay_own_command

        program = ["python", *words]
        if flag:
            program.insert(1, flag)
        return replay_own_command(args, program)
    streams.take_recorded_input()
    share_log(args)
    return partial(run_as_main, flag, words[0], words[1:], partial(_set_up, args))


def _program(args: argparse.Namespace) -> tuple[str | None, list[str]]:
    """Return ``-m``, ``-c`` or None, and the words that follow."""
    # argparse ends an option's remainder at `--`, and gives the rest to the positional.
    if args.module is not None:
        return "-m", args.module + args.script
    if args.code is not None:
        return "-c", args.code + args.script
    if args.script[:1] == ["--"]:
        return None, args.script[1:]
    return None, args.script


def _set_up(args: argparse.Namespace) -> None:
    """Set up logging for the program, and the recording of its standard streams."""
    handler = configuration.configure(args, agent=args.agent or program_name())
    handler.close()  # so that a handler which the program builds itself takes its place
    main_state().is_named_by_flag = bool(args.agent)
    streams.record_streams(is_own_process=True)
