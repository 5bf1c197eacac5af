"""Keeping the relay out of `os.wait` in a process that adopts orphans. POSIX only.

The relay is the process that copies the program's output. It is an orphan so that the program
cannot wait for it. But the first process of a container, and a subreaper, get it back as a child,
and would wait for ever for their last child to end.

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

from sfa_logging._base.runtime import Patches, ProcessWide

assert sys.platform != "win32"

# For each function, the first argument with which it waits for any child. Two always do.
_WAITS = {"wait": None, "wait3": None, "waitpid": -1, "wait4": -1, "waitid": os.P_ALL}


class _AdoptedRelays(ProcessWide):
    """The relays that have become our children, and the patches that hide them."""

    def __init__(self) -> None:
        self.pids: set[int] = set()
        self.patches = Patches()

    def after_fork(self) -> None:
        self.pids = set()
        self.patches.undo()

    def forget_ended(self) -> None:
        self.pids = {pid for pid in self.pids if _is_living_child(pid)}

    def wait(
        self, any_child: int | None, original: Callable[..., Any], *args: Any, **more: Any
    ) -> Any:
        """Stand in for one of the functions in `_WAITS`, as if the relays were not there."""
        is_for_any_child = any_child is None or args[:1] == (any_child,)
        if not is_for_any_child:
            return original(*args, **more)
        while True:
            self.forget_ended()
            if self.pids and _count_children() == len(self.pids):
                raise ChildProcessError(errno.ECHILD, os.strerror(errno.ECHILD))
            result = original(*args, **more)
            if not result or result[0] not in self.pids:
                return result


def hide_if_adopted(relay_pid: int) -> None:
    """If a relay has become our child, keep `os.wait` and its relatives from waiting for it."""
    if not _is_living_child(relay_pid):
        return
    adopted = _AdoptedRelays.get()
    adopted.forget_ended()
    adopted.pids.add(relay_pid)
    if adopted.patches:
        return
    for name, any_child in _WAITS.items():
        if hasattr(os, name):
            adopted.patches.wrap(os, name, partial(adopted.wait, any_child))


def _is_living_child(pid: int) -> bool:
    """Tell whether a process is our child and still runs. One that has ended is reaped."""
    try:
        ended_pid, _ = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:
        return False
    return ended_pid == 0


def _count_children() -> int:
    """Count this process's children in /proc.

    Ids there may be those of an outer namespace, so they are compared only to each other.
    """
    count = 0
    for path in glob.glob("/proc/[0-9]*/stat"):
        with suppress(OSError, IndexError), open(path, "rb") as file:
            after_name = file.read().rpartition(b")")[2]
            parent_pid = after_name.split()[1]
            if parent_pid == os.readlink(b"/proc/self"):
                count += 1
    return count
