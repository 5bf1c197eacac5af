"""Redirecting the descriptors of stdout and stderr, and putting them back."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from sfa_logging._base.files import OwnedDescriptor
from sfa_logging._printed.tee.streams import STDERR, STDOUT, python_stream

DESCRIPTORS_CLOSED = "the program has closed our descriptors, so its later output is not kept"
_HIGH_NUMBER = 512


def descriptor_groups(*, stdout_only: bool) -> list[list[int]]:
    """Return those of stdout and stderr that are open, grouped by where they lead.

    Two that lead to one place share a pipe, which keeps their order. So they are not parted even
    for `stdout_only`.
    """
    # A number that was closed at start-up may belong to any file by now.
    at_start = {STDOUT: sys.__stdout__, STDERR: sys.__stderr__}
    numbers = [number for number, stream in at_start.items() if stream and _status_of(number)]
    if len(numbers) == 2 and _lead_to_one_place(STDOUT, STDERR):
        return [numbers]
    return [[number] for number in numbers if number == STDOUT or not stdout_only]


def _lead_to_one_place(first: int, second: int) -> bool:
    if sys.platform == "win32" and not os.fstat(first).st_ino:  # All pipes look alike there.
        import ctypes
        import msvcrt

        handles = [ctypes.c_void_p(msvcrt.get_osfhandle(number)) for number in (first, second)]
        return bool(ctypes.WinDLL("kernelbase").CompareObjectHandles(*handles))
    return os.path.sameopenfile(first, second)


def _status_of(descriptor: int) -> os.stat_result | None:
    """Return the status of a descriptor's file; None if the descriptor is closed."""
    try:
        return os.fstat(descriptor)
    except OSError:
        return None


def duplicate_high(descriptor: int) -> OwnedDescriptor:
    """Return a duplicate to keep, above the numbers that a daemon commonly closes and reuses."""
    with suppress(OSError):  # The process may not have that many descriptors.
        if sys.platform == "win32":
            number = _HIGH_NUMBER
            while _status_of(number):
                number += 1
            os.dup2(descriptor, number, inheritable=False)
        else:
            import fcntl

            number = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _HIGH_NUMBER)
        return OwnedDescriptor(number)
    return OwnedDescriptor(os.dup(descriptor))


class Redirection:
    """Makes the descriptor `number` lead where `target` does, until `undo`.

    The program may close our duplicate of the original, and open the same file (such as the null
    device) under that number. So the duplicate counts as ours only while `witness` does, which is
    a pipe of our own with a number as high.
    """

    def __init__(self, number: int, target: int, witness: OwnedDescriptor) -> None:
        self._number = number
        self._witness = witness
        self._target_status = os.fstat(target)
        self._original = duplicate_high(number)
        self._buffer_attributes: dict[str, object] = {}
        with suppress(OSError):
            self._freeze_position()
        os.dup2(target, number)

    def _freeze_position(self) -> None:
        """Make `tell` on Python's stream return its present position from now on.

        A stream that began on a file calls `tell` in `reconfigure`, which fails on a pipe.
        """
        stream = python_stream(self._number)
        if stream and stream.seekable() and "tell" not in vars(stream.buffer):
            position = os.lseek(self._number, 0, os.SEEK_CUR)
            self._buffer_attributes = vars(stream.buffer)
            self._buffer_attributes["tell"] = lambda: position

    def undo(self) -> None:
        """Put the original back, unless the program has redirected the stream itself since."""
        current = _status_of(self._number)
        has_original = self._witness.is_ours and self._original.is_ours
        if has_original and current and os.path.samestat(current, self._target_status):
            os.dup2(self._original.fileno(), self._number)
            self._buffer_attributes.pop("tell", None)
        self.abandon()

    def abandon(self) -> None:
        """Close our duplicate of the original, and leave the descriptor as it is."""
        if self._witness.is_ours:
            self._original.close()
