"""Printing for people and for programs. Text from a log is only ever shown as text."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from sfa_logging._base.text import printable
from sfa_logging._base.values import to_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text


def print_json(value: object) -> None:
    sys.stdout.buffer.write(to_json(value).encode() + b"\n")


def console() -> Console:
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def print_table(
    headers: Sequence[str], rows: Sequence[Sequence[str | Text]], *, numeric: Sequence[str] = ()
) -> None:
    """Print a table. The columns named in `numeric` are aligned to the right."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(header, justify="right" if header in numeric else "left")
    for row in rows:
        table.add_row(*(printable(cell) if isinstance(cell, str) else cell for cell in row))
    console().print(table)
