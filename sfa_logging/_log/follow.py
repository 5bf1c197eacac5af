"""Following the log as it grows, across rotations."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from typing import IO

from sfa_logging._log.entry import LONGEST_LINE, Entry, SkippedLines, parse_line
from sfa_logging._log.query import Query
from sfa_logging._log.search import (
    archives_before,
    decompressed,
    head,
    is_compressed,
    is_same_file,
    line_start,
    open_each,
    open_if_there,
    search_file,
)

# A writer that opened the log just before a rotation appends to the archive.
_GRACE_SECONDS = 30


class _FileCursor:
    """How far one file has been read.

    The file is known by its first bytes as well as by its inode, since the inode of a deleted
    archive is soon given to a new log.
    """

    def __init__(self, file: IO[bytes], position: int = 0) -> None:
        self.position = position
        self.is_in_long_line = False
        self.status = os.fstat(file.fileno())
        self.head = head(file)
        self.archived_at: float | None = None

    def belongs_to(self, file: IO[bytes]) -> bool:
        """Tell whether this is the cursor's file, perhaps renamed, or a compressed copy."""
        status = os.fstat(file.fileno())
        is_same = os.path.samestat(status, self.status) and status.st_size >= self.position
        is_copy = bool(self.head) and is_compressed(file)
        return (is_same or is_copy) and head(file).startswith(self.head)

    def new_entries(self, file: IO[bytes], skipped: SkippedLines) -> Iterator[Entry]:
        self.head = head(file)
        with decompressed(file, skipped) as plain:
            yield from self._read_on(plain, file.name, skipped)

    def _read_on(self, file: IO[bytes], name: str, skipped: SkippedLines) -> Iterator[Entry]:
        """Yield the entries of the whole lines after the cursor, and move it past them."""
        file.seek(self.position)
        while line := file.readline(LONGEST_LINE + 1):
            is_ended = line.endswith(b"\n")
            if not is_ended and len(line) <= LONGEST_LINE:
                return  # The rest of it is yet to come.
            self.position += len(line)
            was_in_long_line = self.is_in_long_line
            self.is_in_long_line = not is_ended
            if was_in_long_line:
                continue  # Its first piece was counted as a broken line.
            try:
                entry = parse_line(line.removesuffix(b"\n"))
            except ValueError as error:
                skipped.add(name, str(error))
                continue
            if entry:
                yield entry


class Follower:
    """Gives each entry of a log once. No file stays open: on Windows it could not be rotated.

    `path` is the real path of the log, which need not exist yet.
    """

    def __init__(self, path: str, query: Query, skipped: SkippedLines) -> None:
        self._path = path
        self._query = query
        self._skipped = skipped
        self._live: _FileCursor | None = None
        # The archives that have been seen, with a cursor for those that may still grow.
        self._archives: dict[str, _FileCursor | None] = {}

    def start(self, limit: int | None) -> list[Entry]:
        """Return the latest entries, oldest first. `poll` goes on from exactly there."""
        with ExitStack() as stack:
            live = open_if_there(self._path)
            older = archives_before(live, self._path)
            self._archives = dict.fromkeys(older)  # Only the latest may grow, and gets a cursor.
            ends = {}  # of the files that may still grow
            for file in open_each(older[-1:]):
                if not is_compressed(file):
                    cursor = _cursor_at_end(file)
                    cursor.archived_at = time.monotonic()
                    self._archives[file.name] = cursor
                    ends[file.name] = cursor.position
            newest_first = open_each(older[::-1])
            if live:
                stack.enter_context(live)
                self._live = _cursor_at_end(live)
                ends[live.name] = self._live.position
                newest_first = chain([live], newest_first)
            latest = list(islice(self._search(newest_first, ends), limit))
            return latest[::-1]

    def _search(self, files: Iterator[IO[bytes]], ends: dict[str, int]) -> Iterator[Entry]:
        for file in files:
            yield from search_file(file, self._query, self._skipped, ends.get(file.name))

    def poll(self) -> Iterator[Entry]:
        """Yield the matching entries that have been written since the last call."""
        return filter(self._query.matches, self._new_entries())

    def _new_entries(self) -> Iterator[Entry]:
        with ExitStack() as stack:
            live = open_if_there(self._path)
            if live:
                stack.enter_context(live)
            archives = archives_before(live, self._path)
            if live and not is_same_file(live, self._path):
                return  # It was rotated while they were listed. The next call finds it among them.
            yield from self._read_archives(archives)
            if live:
                if not (self._live and self._live.belongs_to(live)):
                    self._live = _FileCursor(live)
                yield from self._live.new_entries(live, self._skipped)

    def _read_archives(self, archives: list[str]) -> Iterator[Entry]:
        """Read on in the archives that are new, or were rotated so lately that they may grow."""
        known = self._archives
        now = time.monotonic()
        self._archives = dict.fromkeys(archives)  # Those that may grow get a cursor below.
        wanted = [path for path in archives if path not in known or known[path]]
        for file in open_each(wanted):
            cursor = known.get(file.name)
            if self._live and self._live.belongs_to(file):
                cursor = self._live
                self._live = None
            elif not (cursor and cursor.belongs_to(file)):
                cursor = _FileCursor(file)
            cursor.archived_at = cursor.archived_at or now
            yield from cursor.new_entries(file, self._skipped)
            if now - cursor.archived_at < _GRACE_SECONDS and not is_compressed(file):
                self._archives[file.name] = cursor


def _cursor_at_end(file: IO[bytes]) -> _FileCursor:
    """Return a cursor at a file's end, or before its last line if that is not yet whole."""
    size = os.fstat(file.fileno()).st_size
    start = line_start(file, size)
    file.seek(start)
    try:
        parse_line(file.read(min(size - start, LONGEST_LINE + 1)))  # It raises for half a line.
    except ValueError:
        return _FileCursor(file, start)
    return _FileCursor(file, size)
