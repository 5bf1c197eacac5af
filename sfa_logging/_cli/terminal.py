"""Printing for people and for programs. Text from a log is only ever shown as text."""

from __future__ import annotations

import json
import re
import select
import shutil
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
ROWS_AT_ONCE = 500
_WIDEST_PADDING = 48
_NARROWEST_CROP = 10
_LONGEST_SHORT_TEXT = 20  # such as the name of a model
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


def print_table_that_fits(
    headers: Sequence[str],
    rows: Sequence[Row],
    *,
    numeric: Sequence[str],
    cropped: Sequence[str],
    optional: Sequence[str],
) -> None:
    """Like `print_table`, but a narrow terminal loses columns before short texts are cropped.

    `optional` names the columns that may go, the least important first.
    """
    left_out = []
    if is_terminal():
        left_out = _columns_without_room(headers, rows, cropped, optional)
    kept = [index for index, header in enumerate(headers) if header not in left_out]
    kept_rows = []
    for row in rows:
        kept_rows.append([row[index] for index in kept])
    print_table([headers[index] for index in kept], kept_rows, numeric=numeric, cropped=cropped)
    if left_out:
        print(f"A wider terminal also shows {', '.join(left_out)}.")


def _columns_without_room(
    headers: Sequence[str], rows: Sequence[Row], cropped: Sequence[str], optional: Sequence[str]
) -> list[str]:
    """Return as many of the `optional` columns as have to go for the others to fit."""
    widths = {}
    for index, header in enumerate(headers):
        width = max((len(_text_of(row[index])) for row in rows), default=0)
        if header in cropped:
            width = min(width, _LONGEST_SHORT_TEXT)
        widths[header] = max(width, len(header))
    screen_width = shutil.get_terminal_size().columns
    for header in optional:
        if sum(widths.values()) + _GAP * (len(widths) - 1) > screen_width:
            widths.pop(header, None)
    return [header for header in headers if header not in widths]


def in_batches(rows: Iterable[_Each]) -> Iterator[list[_Each]]:
    """Yield rows in batches. Each batch is lined up and printed alone, so memory stays flat."""
    rest = iter(rows)
    while batch := list(islice(rest, ROWS_AT_ONCE)):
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
        self._widen([widths.get(header, 0) for header in self._headers])

    def print(self, rows: Sequence[Row]) -> None:
        """Print the next rows, below the header if they are the first."""
        if is_terminal():
            self._print_rich(rows)
        else:
            self._print_plain(rows)
        self._is_first = False

    def _widen(self, widths: list[int]) -> None:
        self._widths = list(map(max, self._widths, widths))

    def _print_plain(self, rows: Sequence[Row]) -> None:
        lines: list[Sequence[str]] = []
        if self._is_first:
            lines.append(self._headers)
        for row in rows:
            texts = [_text_of(cell) for cell in row]
            self._widen([min(len(text), _WIDEST_PADDING) for text in texts])
            lines.append(texts)
        sys.stdout.write("".join(self._padded(line) for line in lines))

    def _padded(self, texts: Sequence[str]) -> str:
        """Return one line of the plain table."""
        padded = []
        for text, header, width in zip(texts, self._headers, self._widths, strict=True):
            if header in self._numeric:
                padded.append(text.rjust(width))
            else:
                padded.append(text.ljust(width))
        return (" " * _GAP).join(padded).rstrip() + "\n"

    def _print_rich(self, rows: Sequence[Row]) -> None:
        # Slow to import, and only a terminal needs it.
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        styled_rows = []
        for row in rows:
            texts = [Text(_text_of(cell), _style_of(cell)) for cell in row]
            self._widen([text.cell_len for text in texts])
            styled_rows.append(texts)
        screen = Console(markup=False, emoji=False, highlight=False)
        columns = []
        for header, width in zip(self._headers, self._fit(screen.width), strict=True):
            if self._cropped:
                column = Column(header, min_width=width, max_width=width, no_wrap=True)
            else:
                column = Column(header, overflow="fold")
            if header in self._numeric:
                column.justify = "right"
            columns.append(column)
        table = Table(*columns, box=None, pad_edge=False, show_header=self._is_first)
        for texts in styled_rows:
            table.add_row(*texts)
        screen.print(table)

    def _fit(self, screen_width: int) -> list[int]:
        """Return widths that fit the screen. Ids and figures are the last to be cut."""
        widths = [min(width, screen_width) for width in self._widths]
        room = screen_width - _GAP * (len(widths) - 1)
        free_texts = self._cropped[-2:]  # such as a run's input and output
        _narrow(widths, room, self._cropped, _NARROWEST_CROP)
        _narrow(widths, room, free_texts, 1)
        _narrow(widths, room, range(len(widths)), 1)
        return widths


def _narrow(widths: list[int], room: int, columns: Sequence[int], least: int) -> None:
    """Narrow the widest of `columns`, but not below `least`, until all `widths` fit in `room`."""
    while columns and sum(widths) > room:
        widest = max(columns, key=lambda column: widths[column])
        if widths[widest] <= least:
            return
        widths[widest] -= 1


def _text_of(cell: Cell) -> str:
    if isinstance(cell, str):
        return printable(cell)
    return printable(cell[0])


def _style_of(cell: Cell) -> str:
    if isinstance(cell, str):
        return ""
    return cell[1]


def tree_guides(levels: Sequence[int]) -> Iterator[str]:
    """Yield the lines drawn before each row's name. A root has level 0, and parents come first."""
    if sys.stdout.encoding.lower().startswith("utf"):
        fork, end, through = "├─ ", "└─ ", "│  "
    else:
        fork, end, through = "|- ", "`- ", "|  "
    indents: list[str] = []  # what each ancestor, the root first, draws in the rows below it
    for level, is_last in zip(levels, _last_children(levels), strict=True):
        del indents[level:]
        lead = "".join(indents[1:_DEEPEST_GUIDE])
        if level == 0:
            yield ""
        elif level > _DEEPEST_GUIDE:
            yield f"{lead}[level {level}] "
        elif is_last:
            yield lead + end
        else:
            yield lead + fork
        indents.append("   " if is_last else through)


def _last_children(levels: Sequence[int]) -> list[bool]:
    """Tell for each row whether it is its parent's last child."""
    backwards = []
    with_later_sibling: list[int] = []  # levels, the deepest last
    for level in reversed(levels):
        while with_later_sibling and with_later_sibling[-1] > level:
            with_later_sibling.pop()
        is_last = not with_later_sibling or with_later_sibling[-1] != level
        if is_last:
            with_later_sibling.append(level)
        backwards.append(is_last)
    return backwards[::-1]
