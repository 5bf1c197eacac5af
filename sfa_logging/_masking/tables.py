"""Finding the secrets in a table's column whose header names them.

A table is CSV, has tabs or bars between its cells, or is aligned with spaces. A ruler is a line
such as ``---+---``, and a `Span` is a start and an end in the text.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sfa_logging._masking.likeness import Likeness, is_secret_field, likeness_of
from sfa_logging._masking.names import NameKind, judge_name
from sfa_logging._masking.shapes import Span
from sfa_logging._masking.words import compiled, word_set, words_of

_ALIGNED = "  "
DELIMITERS = ("|", "│", "┃", "║", "\t", ",", ";", _ALIGNED)
_LONGEST_HEADER = 1000
_LINE_NUMBER = r"(?: *\d{1,7}[→\t])?"
_HEADER = _LINE_NUMBER + r"\ufeff?[\w \t,;|│┃║\"./#*%()-]+\r?"
_COLUMN_NAME = r"(?:#|[*%]{0,2}[^\W\d][\w ./#*%-]{0,40}(?: \([\w %]{1,20}\))?)?"
_RULER = _LINE_NUMBER + r"[ +|:]*[-=\u2500-\u257f][-=+|: \t\u2500-\u257f]{2,}\r?"
_YES_OR_NO = word_set("""
    allowed always available changed default failed needed never passed supported valid weak
""")


class SecretTable(NamedTuple):
    """A table with a column of secrets."""

    header: Span  # with its ruler
    end: int
    secrets: list[Span]


def find_tables(text: str, name_starts: Iterable[int]) -> Iterator[SecretTable]:
    """Yield the tables whose header has a secret's name at one of these positions, in order."""
    done = -1
    for position in name_starts:
        if position < done:
            continue
        end = text.find("\n", position, position + _LONGEST_HEADER)
        if end < 0:
            done = position + _LONGEST_HEADER // 2
            continue
        done = end
        start = _line_start(text, position)
        if compiled(_HEADER).fullmatch(text, start, end):
            table = _read_table(text, (start, end))
            if table:
                yield table
                done = table.end


def masked_rows(header: list[Any], rows: list[Any], mask: str) -> list[Any]:
    """Return rows that are lists, with the cells masked that are under a secret's name."""
    if not all(type(name) is str and compiled(_COLUMN_NAME).fullmatch(name) for name in header):
        return rows
    columns = _secret_columns(header)
    masked = []
    for row in rows:
        if columns and type(row) is list and len(row) == len(header):
            row = list(row)
            for index, kind in columns.items():
                if type(row[index]) is str and _is_secret_cell(
                    row[index], kind, is_sure_of_header=index > 0
                ):
                    row[index] = mask
        masked.append(row)
    return masked


def _read_table(text: str, header: Span) -> SecretTable | None:
    """Read the table under a line; None unless that is a header with a column of secrets."""
    delimiter = _delimiter_of(text, header)
    if not delimiter:
        return None
    header_cells = _cells(text, header, delimiter)
    names = [text[start:end] for start, end in header_cells]
    if len(names) < 2 or not all(compiled(_COLUMN_NAME).fullmatch(name) for name in names):
        return None
    columns = _secret_columns(names)
    if not columns or _follows_a_row(text, header[0], delimiter):
        return None

    header_end = end = header[1]
    secrets = []
    for line in _lines_after(text, header[1]):
        if _is_ruler(text, line):
            if end == header[1]:
                header_end = line[1]
            end = line[1]
            continue
        cells = _row_cells(text, line, delimiter, header_cells, header[0])
        if not cells:
            break
        end = line[1]
        for index, kind in columns.items():
            # Code and settings are aligned too, and a first column may be one of names.
            is_aligned_text = delimiter == _ALIGNED and names[index].islower()
            has_ruler = header_end > header[1]
            is_sure = has_ruler or (index > 0 and not is_aligned_text)
            value = text[cells[index][0] : cells[index][1]]
            if (delimiter == "," or " " not in value) and _is_secret_cell(value, kind, is_sure):
                secrets.append(cells[index])
    return SecretTable((header[0], header_end), end, secrets)


def _delimiter_of(text: str, header: Span) -> str | None:
    """Return what separates the header's cells; None if nothing does, or it looks like code."""
    line = text[_after_line_number(text, header) : header[1]]
    for delimiter in DELIMITERS:
        if delimiter in line.strip():
            is_code = delimiter in ",;" and (line.startswith(" ") or f"{delimiter} " in line)
            if is_code:
                return None
            return delimiter
    return None


def _secret_columns(names: list[str]) -> dict[int, NameKind]:
    """Return the index of each column of secrets, and what its name says of them."""
    columns = {}
    for index, name in enumerate(names):
        kind = judge_name(name.partition(" (")[0])
        if kind and len(words_of(name)) <= 4:
            columns[index] = kind
    return columns


def _is_secret_cell(value: str, kind: NameKind, is_sure_of_header: bool) -> bool:
    """Judge a cell. If the header may be something else, a mere word is no secret."""
    if len(value) < 4 or value.lower() in _YES_OR_NO or not is_secret_field(value, kind):
        return False
    return is_sure_of_header or likeness_of(value, is_password=True) >= Likeness.ODD


def _follows_a_row(text: str, start: int, delimiter: str) -> bool:
    """Tell whether a line is within a table, so that it is no header."""
    line = text[start : text.find("\n", start)]
    above = text[max(0, start - 2 * _LONGEST_HEADER) : start].split("\n")[-3:-1]
    if above and compiled(_RULER).fullmatch(above[-1]):
        above.pop()
    if not above or above[-1].startswith("$ ") or above[-1].rstrip().endswith(":"):
        return False
    if delimiter == _ALIGNED:
        return _ALIGNED in above[-1].strip()
    return above[-1].count(delimiter) == line.count(delimiter)


def _cells(text: str, line: Span, delimiter: str) -> list[Span]:
    """Return where a line's cells are, without the quotes and spaces around them."""
    start = _after_line_number(text, line)
    if delimiter == _ALIGNED:
        return [found.span() for found in compiled(r"\S+(?: \S+)*").finditer(text, start, line[1])]
    mark = re.escape(delimiter)
    cell = compiled(rf' *(?:"((?:[^"]|""){{0,4096}})"(?= *(?:{mark}|\r?$))|([^{mark}]*))[ \r]*')
    cells = []
    while start <= line[1]:
        found = cell.match(text, start, line[1])
        assert found  # The pattern also matches an empty cell.
        group = found.lastindex or 0
        cells.append((found.start(group), found.start(group) + len(found[group].rstrip())))
        start = found.end() + 1
    return cells


def _row_cells(
    text: str, line: Span, delimiter: str, header_cells: list[Span], header_start: int
) -> list[Span] | None:
    """Return the cell under each of the header's, or None if the line is not of the table."""
    if delimiter == "┃":  # Only the header's bars are bold.
        delimiter = "│"
    if delimiter != _ALIGNED:
        cells = _cells(text, line, delimiter)
        if len(cells) != len(header_cells):
            return None
        return cells
    words = [found.span() for found in compiled(r"\S+").finditer(text, *line)]
    if len(words) < 2:
        return None
    by_start = {word[0]: word for word in words}
    by_end = {word[1]: word for word in words}
    shift = line[0] - header_start
    empty = (line[0], line[0])
    cells = []
    for start, end in header_cells:  # A column is aligned left or right.
        cells.append(by_start.get(start + shift) or by_end.get(end + shift) or empty)
    if len(cells) - cells.count(empty) < 2:
        return None
    return cells


def _lines_after(text: str, line_end: int) -> Iterator[Span]:
    while line_end + 1 < len(text):
        start = line_end + 1
        line_end = text.find("\n", start)
        if line_end < 0:
            line_end = len(text)
        yield start, line_end


def _line_start(text: str, position: int) -> int:
    earliest = max(0, position - _LONGEST_HEADER)
    return max(earliest, text.rfind("\n", earliest, position) + 1)


def _after_line_number(text: str, line: Span) -> int:
    """Skip the number that `cat -n` or an agent's tool puts before a line, and a BOM."""
    number = compiled(r"(?: +\d{1,7}\t| *\d{1,7}→)?\ufeff?").match(text, *line)
    assert number  # The pattern also matches nothing.
    return number.end()


def _is_ruler(text: str, line: Span) -> bool:
    return compiled(_RULER).fullmatch(text, *line) is not None
