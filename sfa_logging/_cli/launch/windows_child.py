"""Running a program on our console on Windows, and ending as it did."""

from __future__ import annotations

import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping

assert sys.platform == "win32"


class WindowsSupervisor:
    """Runs a program, and lets the console's Ctrl-C and Ctrl-Break be the program's affair."""

    def __init__(self) -> None:
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, lambda number, frame: None)

    def run(
        self,
        command: list[str],
        folder: str | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> int:
        """Return the exit status. Raises `OSError` if the program cannot start."""
        # Windows itself looks only for an .exe, and npm installs a command as a .cmd.
        program = shutil.which(command[0]) or ""
        line: str | list[str] = command
        if program.lower().endswith((".cmd", ".bat")):
            line = " ".join(_quote_for_batch(word) for word in [program, *command[1:]])
        return subprocess.call(line, cwd=folder, env=environment, close_fds=False)


def _quote_for_batch(word: str) -> str:
    """Quote an argument of a batch file, since cmd.exe would obey a bare ``&`` or ``>``."""
    if re.fullmatch(r"[\w./\\:@+-]+", word):
        return word
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word) + '"'


def pass_on(status: int) -> int:
    """Return the status as the signed number that `sys.exit` needs here."""
    if status >= 2**31:
        return status - 2**32
    return status
