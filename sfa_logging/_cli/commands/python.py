"""`sfa-log python`."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial

from sfa_logging._base.errors import CommandError
from sfa_logging._cli import share_log
from sfa_logging._cli.launch import replaying
from sfa_logging._cli.launch.interpreter import run_as_main
from sfa_logging._handlers import configuration
from sfa_logging._process.lineage import program_name
from sfa_logging._run.program import main_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sfa_logging._replay.source import ReplaySource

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
    replaying.add_arguments(parser)
    configuration.add_arguments(parser)


def run(args: argparse.Namespace) -> Callable[[], int]:
    # argparse ends an option's remainder at `--`, and gives the rest to the positional.
    if args.module is not None:
        flag, words = "-m", args.module + args.script
    elif args.code is not None:
        flag, words = "-c", args.code + args.script
    else:
        flag, words = None, args.script[1:] if args.script[:1] == ["--"] else args.script
    if not words:
        raise CommandError("name a program to run, as in: sfa-log python agent.py")
    source = replaying.prepare(args)
    share_log(args)
    return partial(run_as_main, flag, words[0], words[1:], partial(_set_up, args, source))


def _set_up(args: argparse.Namespace, source: ReplaySource | None) -> None:
    # Closed, so that a handler which the program builds itself takes its place.
    configuration.configure(args, agent=args.agent or program_name()).close()
    main_state().is_named_by_flag = bool(args.agent)
    if source:
        replaying.Report(source)
