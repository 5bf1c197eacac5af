"""Keeping the relay out of `os.wait` in a process that adopts orphans. POSIX only.

The relay is an orphan so that the program cannot wait for it. But the first process of a container,
and a subreaper, get it back as a child, and would wait for ever for their last child to end.

C code that waits for any child still waits for the relay, as does a `wait` that was imported from
`os` before set-up.
"""

from __future__ import annotations

import errno
import glob
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from sfa_logging._base.process_wide import Patches, ProcessWide

assert sys.platform != "win32"

# Each function, and the first argument with which it means any child. Two always do.
_WAITS = {"wait": None, "wait3": None, "waitpid": -1, "wait4": -1, "waitid": os.P_ALL}


class _Adopted(ProcessWide):
    def __init__(self) -> None:
        self.relays: set[int] = set()
        self.patches = Patches()

    def after_fork(self) -> None:
        self.relays = set()
        self.patches.undo()

    def wait(
        self, any_child: int | None, original: Callable[..., Any], *args: Any, **more: Any
    ) -> Any:
        while any_child is None or args[:1] == (any_child,):
            self.relays = set(filter(_is_living_child, self.relays))
            if self.relays and _count_children() == len(self.relays):
                raise ChildProcessError(errno.ECHILD, os.strerror(errno.ECHILD))
            result = original(*args, **more)
            if not result or result[0] not in self.relays:
                return result
        return original(*args, **more)


def hide_if_adopted(relay: int) -> None:
    if _is_living_child(relay):
        adopted = _Adopted.get()
        adopted.relays = {relay, *filter(_is_living_child, adopted.relays)}
        for name in () if adopted.patches else _WAITS.keys() & dir(os):
            adopted.patches.wrap(os, name, partial(adopted.wait, _WAITS[name]))


def _is_living_child(pid: int) -> bool:
    with suppress(ChildProcessError):
        return not os.waitpid(pid, os.WNOHANG)[0]
    return False


def _count_children() -> int:
    """Ids in /proc may be those of an outer namespace, so they are compared only to each other."""
    count = 0
    for path in glob.glob("/proc/[0-9]*/stat"):
        with suppress(OSError, IndexError), open(path, "rb") as file:
            count += file.read().rpartition(b")")[2].split()[1] == os.readlink(b"/proc/self")
    return count
