"""What a terminal would show of printed bytes: a progress bar once, as it was last drawn."""

from __future__ import annotations

import os
import re

from sfa_logging._base.printable import without_colour
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import shorten

LEFT_OUT = "[... output left out ...]"
# Of a longer file, only this much of the start and of the end is read.
_READ_START = 2 * MEGABYTE
_READ_END = 10 * MEGABYTE
_LONGEST_REDRAWN = 2000
_STYLE = re.compile(r"\x1b\[[\d;:]*m")
_MOVE = re.compile(r"(\r|\x08|\x1b\[\d{0,4}[A-GJK])")
_AS_ESCAPE_CODE = {"\r": "\x1b[G", "\b": "\x1b[D"}


def read_shown(path: str, most: int = MEGABYTE, gap: str = LEFT_OUT) -> str:
    """Return what a file shows, without its middle if it is long; "" if there is no such file."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= _READ_START + _READ_END:
                return shorten(as_shown(file.read(size)), most, gap)
            first = as_shown(file.read(_READ_START))
            file.seek(size - _READ_END)
            last = as_shown(file.read(_READ_END))
            return shorten(f"{first}\n{gap}\n{last}", most, gap)
    except (FileNotFoundError, NotADirectoryError):
        return ""


def as_shown(data: bytes) -> str:
    """Return the text that is left once colours are dropped and cursor movements are applied."""
    text = _STYLE.sub("", data.decode("utf-8", "replace")).replace("\r\n", "\n")
    may_move = any(character in text for character in "\r\b\x1b")  # quicker than the pattern
    if not (may_move and _MOVE.search(text)):
        return without_colour(text)
    first, *rest = _MOVE.split(text)
    screen = _Screen()
    screen.write(first)
    for move, piece in zip(rest[::2], rest[1::2], strict=True):
        screen.apply(_AS_ESCAPE_CODE.get(move, move))
        screen.write(piece)
    return screen.text()


class _Screen:
    """A terminal as wide and high as it needs to be. Clearing the whole screen has no effect."""

    def __init__(self) -> None:
        self._lines = [""]
        self._row = 0
        self._column = 0

    def text(self) -> str:
        return "\n".join(line.rstrip(" ") for line in self._lines)

    def write(self, text: str) -> None:
        """Put text at the cursor, over whatever is there."""
        if "\x1b" in text:
            text = without_colour(text)
        pieces = text.split("\n")
        for number, piece in enumerate(pieces):
            if number > 0:
                self._row += 1
                self._column = 0
            if self._row == len(self._lines):  # All the rest is below the last line.
                self._lines += pieces[number:]
                self._row = len(self._lines) - 1
                self._column = len(self._lines[-1])
                return
            if piece:
                self._overwrite(piece)

    def _overwrite(self, piece: str) -> None:
        line = self._lines[self._row]
        end = self._column + len(piece)
        self._lines[self._row] = line[: self._column].ljust(self._column) + piece + line[end:]
        self._column = end

    def apply(self, code: str) -> None:
        """Obey an escape code that moves the cursor or erases, such as ``ESC [ 2 A``."""
        action = code[-1]
        number = int(code[2:-1] or 0)
        # So long a line has wrapped, and its start is out of the cursor's reach.
        if len(self._lines[self._row]) > _LONGEST_REDRAWN:
            self._row = len(self._lines)
            self._column = 0
            self._lines.append("")
        if action == "K":
            self._erase_in_line(number)
        elif action == "J":
            self._erase_in_display(number)
        else:
            self._move_cursor(action, number or 1)
        self._row = min(max(self._row, 0), len(self._lines) - 1)
        self._column = min(max(self._column, 0), _LONGEST_REDRAWN)

    def _move_cursor(self, action: str, steps: int) -> None:
        match action:
            case "A":  # up
                self._row -= steps
            case "B":  # down
                self._row += steps
            case "C":  # right
                self._column += steps
            case "D":  # left
                self._column -= steps
            case "E":  # down, to the start of the line
                self._row += steps
                self._column = 0
            case "F":  # up, to the start of the line
                self._row -= steps
                self._column = 0
            case "G":  # to a column, counted from 1
                self._column = steps - 1

    def _erase_in_line(self, mode: int) -> None:
        line = self._lines[self._row]
        if mode == 0:  # from the cursor on
            line = line[: self._column]
        elif mode == 1:  # up to and with the cursor
            line = line[self._column + 1 :].rjust(len(line))
        else:
            line = " " * len(line)
        self._lines[self._row] = line

    def _erase_in_display(self, mode: int) -> None:
        if mode == 0:  # from the cursor on
            self._erase_in_line(0)
            del self._lines[self._row + 1 :]
