"""Scripts that come before curl, wget and gh on a replay's PATH, to hold back their writes.

Each asks the replay about its arguments, and then becomes the real program. Its path is that of the
real program below a folder of ours, so that taking the folder out of a text gives the real path.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress

from sfa_logging._replay.config import replay_variables
from sfa_logging._replay.http_commands import HTTP_PROGRAMS, requests_in_script
from sfa_logging._replay.side_effects import may_change_something

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_JUDGE_SCRIPT = os.path.join(_PACKAGE, "_cli", "launch", "entry", "judge_command.py")


def wrappers_folder(ledger_folder: str) -> str:
    return os.path.join(ledger_folder, "wrappers")


def install_wrappers(ledger_folder: str) -> str | None:
    """Write a wrapper for each program that is installed. Return the new PATH, if there is one."""
    if sys.platform == "win32" or not ledger_folder or "PATH" not in os.environ:
        return None
    if not os.path.isfile(_JUDGE_SCRIPT):  # A frozen program has neither that nor a Python.
        return None
    folders = []
    for program in HTTP_PROGRAMS:
        real_path = shutil.which(program)
        if real_path and os.path.isabs(real_path):
            path = wrappers_folder(ledger_folder) + real_path
            _write_script(path, _wrapper_script(program, real_path))
            folders.append(os.path.dirname(path))
    return os.pathsep.join([*dict.fromkeys(folders), os.environ["PATH"]])


def _wrapper_script(program: str, real_path: str) -> str:
    """Return a shell script that asks the replay, and runs the program if that is allowed.

    The script sets the variables that it needs, since a tool may drop or change them.
    """
    variables = replay_variables(os.environ)
    variables["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    assignments = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    judge = " ".join([*assignments, shlex.join([sys.executable, _JUDGE_SCRIPT, program])])
    return f'#!/bin/sh\n{judge} "$@" < /dev/null || exit\nexec {shlex.quote(real_path)} "$@"\n'


def _write_script(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(os.fsencode(text))
    os.chmod(path, 0o700)


def without_wrappers(folder: str, text: str) -> str:
    """Return what ``echo $PATH`` or ``which curl`` printed as it would be without our `folder`."""
    return re.sub(re.escape(folder) + r"(?:[^:\s]*:)?", "", text)


def notice_of_writing_commands(scripts: Iterable[str]) -> str | None:
    """Return a notice of the wrappers' limits, if a recorded command may write to a server."""
    programs = set()
    for script in scripts:
        for request in requests_in_script(script):
            with suppress(ValueError):  # It is no URL.
                if may_change_something(request):
                    programs.add(request.headers["user-agent"])
    if not programs:
        return None
    fact = f"the run's commands may write to a server with {' and '.join(sorted(programs))}."
    if sys.platform == "win32":
        return f"{fact} On Windows that is not held back, and so happens again"
    return (
        f"{fact} That is held back, unless a command has the program's full path, or runs in a"
        " login shell that resets PATH"
    )
