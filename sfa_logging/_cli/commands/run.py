"""`sfa-log run`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from sfa_logging._base.errors import CommandError
from sfa_logging._cli import share_log
from sfa_logging._cli.launch import child, proxying, replaying
from sfa_logging._cli.terminal import note
from sfa_logging._handlers.configuration import configure
from sfa_logging._masking.values import join_arguments
from sfa_logging._process.ending import Ending
from sfa_logging._run.program import Program
from sfa_logging._run.run import current_run

if TYPE_CHECKING:
    from sfa_logging._capture.proxy.server import Proxy
    from sfa_logging._replay.source import ReplaySource

EXAMPLES = """\
examples:
  sfa-log run -- ./backup.sh /srv
  sfa-log run --agent reviewer -- node review.js src/
  sfa-log run --proxy -- node review.js src/
  sfa-log run --proxy --replay last -- node review.js src/

The input that is logged is the arguments; with --agent, the whole command.
A program that is not found gives 127, and one that cannot be executed 126.

The program keeps its streams, open files, terminal and job control. Signals are
passed on, and sfa-log ends as the program did. The exceptions:
- A signal to the whole process group, other than by a key, arrives twice.
- kill -9 of sfa-log itself leaves no line. On Linux it also kills the program.
- SIGPIPE is at its default, even if sfa-log was started with it ignored.
- Except on Linux, in the C locale the program gets the LC_CTYPE of Python.
- On macOS, SIGINT, SIGQUIT and SIGTSTP are not passed on in the foreground of a
  terminal, as they cannot be told from keys. Windows has only console events.

A program that logs itself as well appears twice, as its own child. The wrapper
is sfa-log:NAME in SFA_CALL_CHAIN and is not counted in SFA_DEPTH, so it trips
no check for loops or depth."""
# As a shell reports them.
_CANNOT_EXECUTE, _NOT_FOUND = 126, 127


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    parser.add_argument("--agent", metavar="NAME", help="the name to log; by default the program's")
    parser.add_argument("--no-log", action="store_true", help="leave no record of this run")
    proxying.add_arguments(parser)
    replaying.add_arguments(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the program and its arguments")


def run(args: argparse.Namespace) -> Callable[[], int]:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or not command[0]:
        raise CommandError("name a program to run, as in: sfa-log run -- ./backup.sh")
    source, proxy = replaying.prepare(args), proxying.open_proxy(args)
    if replaying.budget_flags(args) and not proxy:
        note("sfa-log: without --proxy, the budget binds only Python programs that have a handler")
    return partial(_launch, args, command, proxy, source)


def name_of(command: list[str]) -> str:
    return os.path.splitext(os.path.basename(command[0]))[0]


def _launch(
    args: argparse.Namespace, command: list[str], proxy: Proxy | None, source: ReplaySource | None
) -> int:
    sys.argv = list(command)
    share_log(args)
    supervisor = child.Supervisor()  # first, so that no signal is lost during set-up
    name = args.agent or name_of(command)
    Program.get().main.lineage.is_wrapper = True
    chosen = [f"--proxy-var={choice}" for choice in args.proxy_var]
    Program.get().main.proxy_flags = chosen or ["--proxy"] * args.proxy
    recorded = {"record": True, "capture": True} if proxy else {}
    configure(args, agent=name, version="unknown", signals=False, exit_hooks=False, **recorded)
    if source:
        replaying.Report(source)
    if args.agent:  # The program's own name would be recorded nowhere else.
        current_run().set_input(join_arguments(command))
    last_call = proxying.LastCall()
    try:
        with proxying.serving(proxy, command[0]):
            status = supervisor.run(command)
    except OSError as error:
        cause = f"cannot run {command[0]}: {error.strerror}"
        status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE
        note(f"sfa-log: {cause}")
        Program.get().end(Ending(status, cause))
        return status
    failure = last_call.failure if status else None
    Program.get().end(Ending.by_signal(-status) if status < 0 else Ending(status, failure))
    return child.pass_on(status)
