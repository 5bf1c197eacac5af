"""`sfa-log run`: any program, run as a child process and logged as one run."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from sfa_logging._adapter import current_run
from sfa_logging._base.errors import CommandError, status_of_failed_start
from sfa_logging._cli import share_log
from sfa_logging._cli.launch import child, flags, proxying, streams
from sfa_logging._cli.terminal import note
from sfa_logging._handlers.configuration import configure
from sfa_logging._masking.values import join_arguments
from sfa_logging._process import Ending, command_name
from sfa_logging._program import Program

if TYPE_CHECKING:
    from sfa_logging._capture.proxy.server import Proxy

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
- While the run is recorded, the program's output and piped input pass through us.
- SIGPIPE is at its default, even if sfa-log was started with it ignored.
- Except on Linux, in the C locale the program gets the LC_CTYPE of Python.
- On macOS, SIGINT, SIGQUIT and SIGTSTP are not passed on in the foreground of a
  terminal, as they cannot be told from keys. Windows has only console events.

If the program logs a line of its own too, the two count as one run. The wrapper
is sfa-log:NAME in SFA_CALL_CHAIN and is not counted in SFA_DEPTH, so it trips
no check for loops or depth."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    parser.add_argument("--agent", metavar="NAME", help="the name to log; by default the program's")
    parser.add_argument("--no-log", action="store_true", help="leave no record of this run")
    proxying.add_arguments(parser)
    flags.add_arguments(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the program and its arguments")


def run(args: argparse.Namespace) -> int | Callable[[], int]:
    command = args.command
    if command[:1] == ["--"]:
        command = command[1:]
    if not command or not command[0]:
        raise CommandError("name a program to run, as in: sfa-log run -- ./backup.sh")
    if flags.begins_a_replay(args):
        from sfa_logging._cli.launch.replaying import replay_own_command

        return replay_own_command(args, command)
    streams.take_recorded_input()
    proxy = proxying.open_proxy(args)
    if flags.budget_flags(args) and not proxy:
        note("sfa-log: without --proxy, the budget binds only Pythons that have sfa-logging")
    return partial(_run_logged, args, command, proxy)


def _run_logged(args: argparse.Namespace, command: list[str], proxy: Proxy | None) -> int:
    """Run the command, log how it ended, and end likewise: with its status or by its signal."""
    supervisor = child.Supervisor()  # first, so that no signal is lost during set-up
    _set_up(args, command, proxy)
    streams.record_streams(is_own_process=False)
    last_call = proxying.LastCallWatcher()
    try:
        with proxying.serving(proxy, command) as filled_in:
            status = supervisor.run(filled_in)
    except OSError as error:
        return _fail_to_start(command, error)
    if status < 0:
        ending = Ending.by_signal(-status)
    elif status > 0:
        ending = Ending(status, last_call.failure)
    else:
        ending = Ending(0)
    Program.get().end(ending)
    return child.pass_on(status)


def _set_up(args: argparse.Namespace, command: list[str], proxy: Proxy | None) -> None:
    """Make this process's run stand for the command."""
    sys.argv = list(command)
    share_log(args)
    main = Program.get().main
    main.lineage.is_wrapper = True
    main.proxy_flags = proxying.given_flags(args)
    options = {}
    if proxy:
        options = {"record": True, "capture": True}
    name = args.agent or command_name(command)
    configure(args, agent=name, version="unknown", signals=False, exit_hooks=False, **options)
    if args.agent:  # The program's own name would be recorded nowhere else.
        current_run().set_input(join_arguments(command))


def _fail_to_start(command: list[str], error: OSError) -> int:
    cause = f"cannot run {command[0]}: {error.strerror}"
    status = status_of_failed_start(error)
    note(f"sfa-log: {cause}")
    Program.get().end(Ending(status, cause))
    return status
