"""`sfa-log replay`: a recorded run's own command again, answered from its record."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from functools import partial

from sfa_logging._base import settings
from sfa_logging._base.errors import CommandError
from sfa_logging._cli import log_path, options
from sfa_logging._cli.commands.run import name_of
from sfa_logging._cli.launch import replaying
from sfa_logging._cli.terminal import note
from sfa_logging._journal.model import RecordedRun
from sfa_logging._masking.text import MASK

EXAMPLES = """\
examples:
  sfa-log replay last                          offline, and for free
  sfa-log replay last --live                   resume a killed run, or fork a changed one
  sfa-log replay last --live --max-cost 2
  sfa-log replay last --recorded-tool send_email"""
_NAME_IT = "name the program yourself: sfa-log python --replay RUN SCRIPT..."
_NAME_THE_COMMAND = "name the program yourself: sfa-log run --proxy --replay RUN -- COMMAND..."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("replay", metavar="RUN", help=options.RUN_HELP)
    replaying.add_arguments(parser, has_run=True)


def run(args: argparse.Namespace) -> Callable[[], int]:
    source = replaying.prepare(args)
    assert source
    recorded, folder = source.top, source.top.process.get("cwd")
    is_wrapped = "wrapped" in recorded.process
    name_it = _NAME_THE_COMMAND if is_wrapped else _NAME_IT
    if not source.is_local:
        raise CommandError(f"a command in a file from elsewhere is never run; {name_it}")
    if recorded.process.get("invocation"):
        parent = recorded.parent_run_id
        raise CommandError(f"that is one invocation in the process {parent}; replay that one")
    if not isinstance(folder, str) or not os.path.isdir(folder):
        raise CommandError(f"the run's folder, {folder}, is gone; {name_it}")
    flags = ["--file", log_path(args)] if args.sfa_file else []
    flags += [f"--replay={source.reference}", *replaying.budget_flags(args)]
    named = [f"--agent={recorded.agent}"]
    if is_wrapped:
        python, program = [sys.executable], list(recorded.process["argv"])
        flags += named if recorded.agent != name_of(program) else []  # It changes the input.
        launcher = ["run", *flags, *recorded.process["wrapped"]["proxy"], "--"]
    else:
        python, program = _python_command(recorded, folder)
        launcher = ["python", *flags, *named]
    if any(MASK in word for word in program):
        shown = shlex.join(program)
        note(f"sfa-log: the program is given a masked value in its arguments: {shown}")
    os.environ.update(settings.path_variables(), PWD=folder)
    os.chdir(folder)
    return partial(_become, [*python, "-m", "sfa_logging", *launcher, *program])


def _python_command(recorded: RecordedRun, folder: str) -> tuple[list[str], list[str]]:
    """Return the interpreter with its options, and what it is to run."""
    process = recorded.process
    # Format 1 has only the program's own view of its arguments.
    words = list(process.get("command") or ["python", *process.get("argv", ())])[1:]
    interpreter = process.get("executable")
    python = [interpreter if interpreter and os.path.exists(interpreter) else sys.executable]
    while words and re.fullmatch(r"-[a-bd-ln-zA-Z]+|-[WX].+|--.+", words[0]):
        count = 2 if re.fullmatch(r"-[a-zA-Z]*[WX]|--check.*", words[0]) else 1
        python, words = python + words[:count], words[count:]
    if words and (joined := re.fullmatch(r"(?s)-([a-bd-ln-zA-VYZ]*)([cm])(.*)", words[0])):
        python += [f"-{joined[1]}"] if joined[1] else []
        if "command" not in process:
            raise CommandError(f"the record does not say what python -{joined[2]} ran; {_NAME_IT}")
        return python, [f"-{joined[2]}", *filter(None, [joined[3]]), *words[1:]]
    if not words or not os.path.exists(os.path.join(folder, words[0])) or words[0] in ("", "-"):
        raise CommandError(f"the run's script is not in {folder}; {_NAME_IT}")
    if "command" not in process and not _is_python_source(os.path.join(folder, words[0])):
        raise CommandError(f"the record does not say how {words[0]} was started; {_NAME_IT}")
    return python, words


def _is_python_source(path: str) -> bool:
    if path.endswith(".py") or os.path.isdir(path):
        return True
    with open(path, "rb") as file:
        return b"python" in file.readline(256)


def _become(command: list[str]) -> int:
    """The program gets our process, and with it the terminal and every signal."""
    if sys.platform == "win32":
        return subprocess.call(command)
    return os.execv(command[0], command)
