"""Reading a log backwards in blocks, while other processes append to it and rotate it."""

from __future__ import annotations

import errno
import os
from collections.abc import Generator, Iterator
from io import BufferedReader

from sfa_logging._log.archives import list_archives
from sfa_logging._log.entry import LONGEST_LINE, TOO_LONG, Entry, Skipped, parse_line
from sfa_logging._log.query import Query
from sfa_logging._log.shared_file import SharedFile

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


def real_file(log_path: str) -> str | None:
    """Return the path that writers rotate; None for a pipe or device, which keeps no history."""
    if os.path.isdir(log_path):
        raise IsADirectoryError(errno.EISDIR, "the log is a folder, not a file", log_path)
    log = SharedFile(log_path)
    return None if log.size() is None else log.path


def open_if_there(path: str) -> BufferedReader | None:
    try:
        return open(path, "rb")
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_same_file(file: BufferedReader, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except FileNotFoundError:
        return False


def archives_before(live: BufferedReader | None, path: str) -> list[str]:
    """Return the archives that are older than the open live file, oldest first."""
    archives = list_archives(path)
    if live is None or is_same_file(live, path):
        return archives
    # It has been rotated since it was opened. If it is gone, so are all that were older.
    places = (index for index, archive in enumerate(archives) if is_same_file(live, archive))
    place = next(places, None)
    if place is None:
        return archives if os.fstat(live.fileno()).st_nlink else []
    return archives[:place]


def open_each(paths: list[str]) -> Iterator[BufferedReader]:
    """Open files one at a time, passing over those that retention has deleted meanwhile."""
    for path in paths:
        if file := open_if_there(path):
            with file:
                yield file
