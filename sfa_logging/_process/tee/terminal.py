"""A pseudo-terminal that stands in for the real one. POSIX only."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

assert sys.platform != "win32"

import fcntl  # noqa: E402
import termios  # noqa: E402

_OUTPUT_FLAGS = 1


def open_stand_in(real: int) -> tuple[int, int]:
    """Return the reading and writing ends of a pseudo-terminal with the real one's settings."""
    reading, writing = os.openpty()
    modes = termios.tcgetattr(real)
    modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # The real terminal will translate the line ends.
    termios.tcsetattr(writing, termios.TCSANOW, modes)
    _copy_size(real, writing)
    return reading, writing


def _copy_size(source: int, target: int) -> None:
    fcntl.ioctl(target, termios.TIOCSWINSZ, fcntl.ioctl(source, termios.TIOCGWINSZ, bytes(8)))


class Mirror:
    """Passes the window size inward, and outward the modes that curses sets through stdout."""

    def __init__(self, stand_in: int, real: int) -> None:
        self._stand_in, self._real = stand_in, real
        self._modes = termios.tcgetattr(stand_in)
        self._translation = termios.tcgetattr(real)[_OUTPUT_FLAGS] & termios.OPOST

    def update(self) -> None:
        with suppress(OSError, termios.error):
            _copy_size(self._real, self._stand_in)
            if (modes := termios.tcgetattr(self._stand_in)) != self._modes:
                self._modes = list(modes)
                modes[_OUTPUT_FLAGS] |= self._translation
                termios.tcsetattr(self._real, termios.TCSANOW, modes)
