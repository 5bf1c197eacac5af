"""Printing for people and for programs. Text from a log is only ever shown as text."""

from __future__ import annotations

import json
import re
import select
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TypeVar

from sfa_logging._base.printable import printable
from sfa_logging._base.text import to_json

Cell = str | tuple[str, str]  # A pair is text and its style.
Row = Sequence[Cell]
_Each = TypeVar("_Each")

_GAP = 2
_ROWS_AT_ONCE = 500
_WIDEST_PADDING = 48
_NARROWEST_CROP = 10
_DEEPEST_GUIDE = 32


def print_json(value: object) -> None:
    try:
        text = to_json(value)
    except ValueError:  # An edited file can hold NaN, which JSON cannot.
        text = to_json(json.loads(json.dumps(value), parse_constant=lambda _: None))
    if not text.isprintable():  # JSON allows these controls raw, and a terminal would obey them.
        text = re.sub("[\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", text)
    sys.stdout.buffer.write(text.encode() + b"\n")


def note(message: str) -> None:
    """Tell the user something that is not part of the result."""
    if sys.stdout:
        sys.stdout.flush()
    print(printable(message), file=sys.stderr)


def is_terminal() -> bool:
    return sys.stdout.isatty()


def is_reader_gone() -> bool:
    """Tell, without writing to it, whether the other end of our pipe has been closed."""
    if sys.platform != "linux":
        return False  # The next write will tell.
    poll = select.poll()
    poll.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return bool(poll.poll(0))


def print_table(
    headers: Sequence[str],
    rows: Iterable[Row],
    *,
    numeric: Sequence[str] = (),
    cropped: Sequence[str] = (),
) -> None:
    """Print a rich table on a terminal, and plain uncropped text anywhere else.

    The columns named in `numeric` are aligned to the right. On a narrow terminal, those in
    `cropped` are cut so that each row stays one line; without any, long cells wrap.
    """
    table = TablePrinter(headers, numeric=numeric, cropped=cropped)
    for batch in in_batches(rows):
        table.print(batch)


def in_batches(rows: Iterable[_Each]) -> Iterator[list[_Each]]:
    """Cut rows into as many as are lined up together, so that memory stays flat."""
    rest = iter(rows)
    while batch := list(islice(rest, _ROWS_AT_ONCE)):
        yield batch


class TablePrinter:
    """Prints a table in batches of rows, as they come. Columns widen when they have to."""

    def __init__(
        self, headers: Sequence[str], *, numeric: Sequence[str] = (), cropped: Sequence[str] = ()
    ) -> None:
        self._headers = headers
        self._numeric = numeric
        self._cropped = [index for index, header in enumerate(headers) if header in cropped]
        self._widths = [len(header) for header in headers]
        self._is_first = True

    def reserve(self, widths: Mapping[str, int]) -> None:
        """Make room in some columns now, so that rows which come later stay in line."""
        self._widen([[widths.get(header, 0) for header in self._headers]])

    def print(self, rows: Sequence[Row]) -> None:
        if is_terminal():
            self._print_rich(rows)
        else:
            self._print_plain(rows)
        self._is_first = False

    def _widen(self, widths: Iterable[Iterable[int]]) -> None:
        self._widths = [max(column) for column in zip(self._widths, *widths, strict=True)]

    def _print_plain(self, rows: Sequence[Row]) -> None:
        texts = [[_plain(cell) for cell in row] for row in rows]
        self._widen([min(len(text), _WIDEST_PADDING) for text in row] for row in texts)
        pattern = (" " * _GAP).join(
            f"{{:{'>' if header in self._numeric else '<'}{width or ''}}}"
            for header, width in zip(self._headers, self._widths, strict=True)
        )
        lines = [self._headers, *texts] if self._is_first else texts
        sys.stdout.write("".join(pattern.format(*line).rstrip() + "\n" for line in lines))

    def _print_rich(self, rows: Sequence[Row]) -> None:
        # Slow to import, and only a terminal needs it.
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        screen = Console(markup=False, emoji=False, highlight=False)
        texts = [
            [Text(_plain(cell), "" if isinstance(cell, str) else cell[1]) for cell in row]
            for row in rows
        ]
        self._widen([text.cell_len for text in row] for row in texts)
        table = Table(box=None, pad_edge=False, show_header=self._is_first)
        for header, width in zip(self._headers, self._fit(screen.width), strict=True):
            table.add_column(
                header,
                justify="right" if header in self._numeric else "left",
                max_width=width if self._cropped else None,
                min_width=width if self._cropped else None,
                no_wrap=bool(self._cropped),
                overflow="ellipsis" if self._cropped else "fold",
            )
        for row in texts:
            table.add_row(*row)
        screen.print(table)

    def _fit(self, screen_width: int) -> list[int]:
        """Take what is too much from the cropped columns; ids and figures are the last to go."""
        widths = [min(width, screen_width) for width in self._widths]
        room = screen_width - _GAP * (len(widths) - 1)
        texts, every = self._cropped[-2:], range(len(widths))
        for columns, least in ((self._cropped, _NARROWEST_CROP), (texts, 1), (every, 1)):
            while columns and sum(widths) > room:
                widest = max(columns, key=widths.__getitem__)
                if widths[widest] <= least:
                    break
                widths[widest] -= 1
        return widths


def _plain(cell: Cell) -> str:
    return printable(cell[0] if isinstance(cell, tuple) else cell)


def tree_guides(levels: Sequence[int]) -> Iterator[str]:
    """Yield what leads to each row's name. Rows come before their children; roots have level 0."""
    is_unicode = sys.stdout.encoding.lower().startswith("utf")
    fork, end, through = ("├─ ", "└─ ", "│  ") if is_unicode else ("|- ", "`- ", "|  ")
    above: list[str] = []
    for level, is_last in zip(levels, _last_children(levels), strict=True):
        above[level:] = ["   " if is_last else through]
        lead = "".join(above[1 : min(level, _DEEPEST_GUIDE)])
        if level > _DEEPEST_GUIDE:
            yield f"{lead}[level {level}] "
        else:
            yield lead + (end if is_last else fork) if level else ""


def _last_children(levels: Sequence[int]) -> list[bool]:
    marks = []
    followers: list[int] = []  # the levels at which a later sibling is still to come
    for level in reversed(levels):
        while followers and followers[-1] > level:
            followers.pop()
        marks.append(followers[-1:] != [level])
        if marks[-1]:
            followers.append(level)
    return marks[::-1]
