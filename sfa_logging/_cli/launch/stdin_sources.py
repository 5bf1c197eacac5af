"""Learning what a program reads of its standard input, without using up what it does not read.

In ``while read f; do sfa-log ...; done`` the rest of the input belongs to the shell.
"""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sfa_logging._base.runtime import Patches
from sfa_logging._recording.piped_input import STDIN, InputSource, ReadBytes

if sys.platform != "win32":
    from sfa_logging._cli.launch import posix_stdin


def source_for(*, is_own_process: bool) -> InputSource | None:
    """Choose a source. None for a terminal or device, and where the input cannot be followed."""
    if sys.__stdin__ is None:  # Its number may belong to any file by now.
        return None
    mode = os.fstat(STDIN).st_mode
    if stat.S_ISCHR(mode):
        return None
    if sys.platform != "win32":
        if stat.S_ISREG(mode):
            return posix_stdin.FileInput()
        can_peek = sys.platform == "linux" and stat.S_ISFIFO(mode)
        if can_peek and posix_stdin.has_no_writer(STDIN):
            return posix_stdin.FinishedPipeInput()
        if can_peek and not is_own_process:
            return posix_stdin.RelayedPipeInput()
    if is_own_process:
        return TappedInput(is_pipe=not stat.S_ISREG(mode))
    return None


class TappedInput:
    """Copies what this process reads through `sys.stdin`."""

    def __init__(self, *, is_pipe: bool) -> None:
        self.is_pipe = is_pipe
        self._read = ReadBytes()
        self._has_seen_the_end = False
        stream: Any = sys.__stdin__
        raw = stream.buffer.raw
        patches = Patches()
        patches.wrap(raw, "readinto", self._read_into)
        patches.wrap(raw, "readall", self._read_all)

    def _read_into(self, original: Callable[..., int | None], buffer: Any) -> int | None:
        count = original(buffer)
        if count:
            self._read.add(memoryview(buffer).cast("B")[:count])
        elif count == 0 and len(buffer):
            self._has_seen_the_end = True
        return count

    def _read_all(self, original: Callable[[], bytes | None]) -> bytes | None:
        data = original()
        if data is not None:
            self._read.add(data)
            self._has_seen_the_end = True
        return data

    def take_read(self) -> bytes:
        return self._read.take()

    def is_exhausted(self) -> bool:
        if self._has_seen_the_end:
            return True
        if sys.platform != "win32":
            with suppress(OSError):
                return posix_stdin.is_used_up(STDIN)
        return False
