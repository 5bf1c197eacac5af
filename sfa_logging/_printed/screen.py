"""What a terminal would show of printed bytes: a progress bar once, as it was last drawn."""

from __future__ import annotations

import os
import re

from sfa_logging._base.printable import without_colour
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import shorten

LEFT_OUT = "[... output left out ...]"
_READ_START, _READ_END = 2 * MEGABYTE, 10 * MEGABYTE
_LONGEST_REDRAWN = 2000
_STYLE = re.compile(r"\x1b\[[\d;:]*m")
_MOVE = re.compile(r"(\r|\x08|\x1b\[\d{0,4}[A-GJK])")
_SAME_MOVES = {"\r": "\x1b[G", "\b": "\x1b[D"}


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
    text = _STYLE.sub("", data.decode("utf-8", "replace")).replace("\r\n", "\n")
    first, *rest = _MOVE.split(text) if any(sign in text for sign in "\r\b\x1b") else [text]
    if not rest:
        return without_colour(first)
    screen = _Screen()
    screen.write(first)
    for move, piece in zip(rest[::2], rest[1::2], strict=True):
        screen.move(_SAME_MOVES.get(move, move))
        screen.write(piece)
    return screen.text()


class _Screen:
    """As wide and high as it needs to be. What scrolls away or is cleared as a whole stays."""

    def __init__(self) -> None:
        self._lines = [""]
        self._row = self._column = 0

    def text(self) -> str:
        return "\n".join(line.rstrip(" ") for line in self._lines)

    def write(self, text: str) -> None:
        lines = self._lines
        pieces = (without_colour(text) if "\x1b" in text else text).split("\n")
        for number, piece in enumerate(pieces):
            if number:
                self._row, self._column = self._row + 1, 0
            if self._row == len(lines):
                lines += pieces[number:]
                self._row, self._column = len(lines) - 1, len(lines[-1])
                return
            if piece:
                line, after = lines[self._row], self._column + len(piece)
                lines[self._row] = line[: self._column].ljust(self._column) + piece + line[after:]
                self._column = after

    def move(self, code: str) -> None:
        lines, action, number = self._lines, code[-1], int(code[2:-1] or 0)
        if len(lines[self._row]) > _LONGEST_REDRAWN:  # It has wrapped, out of the cursor's reach.
            self._row, self._column = len(lines), 0
            lines.append("")
        row, column, steps = self._row, self._column, number or 1
        if action in "ABEF":
            row += -steps if action in "AF" else steps
            column = column if action in "AB" else 0
        elif action in "CDG":
            column = steps - 1 if action == "G" else column + (steps if action == "C" else -steps)
        elif action == "K":
            kept = lines[row][column + 1 :] if number == 1 else ""
            lines[row] = kept.rjust(len(lines[row])) if number else lines[row][:column]
        elif not number:
            lines[row:] = [lines[row][:column]]
        self._row = min(max(row, 0), len(lines) - 1)
        self._column = min(max(column, 0), _LONGEST_REDRAWN)
