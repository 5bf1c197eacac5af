"""Ending the processes that a program left in a scratch folder, and deleting the folder.

As a script, ``python -I -S clear_away.py ROOT`` does both once its standard input is closed. That
happens when the process that made the folder is killed. It imports nothing of ours.
"""

from __future__ import annotations

import os
import shutil
import signal
import stat
import sys
import time
from contextlib import suppress

PROGRAM_VARIABLE = "SFA_SCRATCH_ROOT"  # Whatever a program in the folder starts inherits it.
_SECONDS_TO_END = 2


def end_processes(root: str) -> list[str]:
    """Ask the processes that were started in a scratch folder to end, and return their names.

    A server that stayed would go on working on a folder that is gone. Only Linux can tell them.
    """
    asked: dict[int, str] = {}
    deadline = time.monotonic() + _SECONDS_TO_END
    while True:  # One of them may start another meanwhile.
        running = processes_with(PROGRAM_VARIABLE, root)
        for pid in running.keys() - asked.keys():
            asked[pid] = running[pid]
            with suppress(OSError):
                os.kill(pid, signal.SIGTERM)
        if not running or time.monotonic() >= deadline:
            return sorted(set(asked.values()))
        time.sleep(0.02)


def processes_with(variable: str, value: str) -> dict[int, str]:
    """Return the id and name of each process that was started with a variable, on Linux."""
    if sys.platform != "linux" or not os.path.isdir("/proc"):
        return {}
    mark = os.fsencode(f"{variable}={value}")
    names = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
            if mark in environment.read().split(b"\0"):
                with open(f"/proc/{pid}/comm", "rb") as name:
                    names[int(pid)] = os.fsdecode(name.read().strip())
    return names


def remove_tree(folder: str) -> None:
    """Delete a folder of ours, also where the program has made parts of it read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if not os.path.lexists(folder):
        return
    if os.path.isdir(folder) and not os.path.islink(folder):
        with suppress(OSError):
            os.chmod(folder, stat.S_IRWXU)
    for parent, subfolders, files in os.walk(folder):
        for name in subfolders + files:
            path = os.path.join(parent, name)
            # Only on Windows does a file's own permission matter, and elsewhere it may be the
            # user's by a hard link.
            needs_permission = name in subfolders or sys.platform == "win32"
            if needs_permission and not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    end_processes(sys.argv[1])
    remove_tree(sys.argv[1])
