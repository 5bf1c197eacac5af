"""Reading the log backwards in blocks, and parsing only the lines that can match."""

from __future__ import annotations

import os

from sfa_logging._log.files import archives_before, open_each, open_if_there, real_file
from sfa_logging._log.parsing import (
    LONGEST_LINE,
    TOO_LONG,
    Skipped,
    parse_flawless,
    parse_line,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Iterator
    from io import BufferedReader

    from sfa_logging._log.entry import Entry
    from sfa_logging._log.query import Query

# Small enough for the allocator to reuse; larger blocks are mapped and zeroed each time.
BLOCK = 112 * 1024


def search(log_path: str, query: Query, skipped: Skipped) -> Generator[Entry]:
    """Yield the matching entries of the log and its archives, the one written last first."""
    if (path := real_file(log_path)) is None:
        return
    # Opened before the archives are listed, so that no rotation can hide a file from both.
    live = open_if_there(path)
    if live is None:
        archives = archives_before(None, path)
    else:
        with live:
            archives = archives_before(live, path)
            yield from search_file(live, query, skipped)
    for archive in open_each(archives[::-1]):
        yield from search_file(archive, query, skipped)


def search_file(
    file: BufferedReader, query: Query, skipped: Skipped, end: int | None = None
) -> Iterator[Entry]:
    """Yield the matching entries of one file, or of its part before `end`, backwards."""
    size = os.fstat(file.fileno()).st_size if end is None else end
    sieves, matches = query.sieves(), query.matches
    for block in _blocks_backwards(file, size, skipped):
        unended = b"" if block.endswith(b"\n") else block[block.rfind(b"\n") + 1 :]
        lines = sieves[0].lines(block) if sieves else block.split(b"\n")
        for sieve in sieves[1:]:
            lines = sieve.lines(b"\n".join(lines))
        if (entries := parse_flawless(lines)) is not None:
            yield from filter(matches, reversed(entries))
            continue
        for line in reversed(lines):
            try:
                entry = parse_line(line)
            except ValueError as error:
                is_being_written = line == unended and os.fstat(file.fileno()).st_size > size
                if not is_being_written:
                    skipped.add(file.name, str(error))
            else:
                if entry and matches(entry):
                    yield entry


def _blocks_backwards(file: BufferedReader, end: int, skipped: Skipped) -> Iterator[bytes]:
    while end > 0:
        cut = max(0, end - BLOCK)
        file.seek(cut)
        start = cut + len(file.readline(BLOCK)) if cut else 0
        if start >= end:  # One line fills the whole block.
            start = line_start(file, cut)
        if end - start > LONGEST_LINE + len(b"\n"):
            skipped.add(file.name, TOO_LONG)
        else:
            yield _read(file, start, end)
        end = start


def line_start(file: BufferedReader, position: int) -> int:
    """Return where the line that holds a position begins."""
    while position > 0:
        start = max(0, position - BLOCK)
        if (found := _read(file, start, position).rfind(b"\n")) >= 0:
            return start + found + 1
        position = start
    return 0


def _read(file: BufferedReader, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)
