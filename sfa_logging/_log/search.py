"""Reading a log backwards in blocks, while other processes append to it and rotate it."""

from __future__ import annotations

import errno
import importlib
import os
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO

from sfa_logging._log.archives import readable_archives
from sfa_logging._log.entry import LONGEST_LINE, TOO_LONG, Entry, SkippedLines, parse_line
from sfa_logging._log.query import Query
from sfa_logging._log.writing import SharedFile

# Small enough for the allocator to reuse; larger blocks are mapped and zeroed each time.
BLOCK = 112 * 1024
_HEAD = 4096
# By their first bytes, since a namer and a rotator need not agree on what a file is.
# Some builds of Python lack these modules, so each is imported when a file needs it.
_PACKERS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bz2", b"\xfd7z": "lzma"}


def search(log_path: str, query: Query, skipped: SkippedLines) -> Generator[Entry]:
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
    file: IO[bytes], query: Query, skipped: SkippedLines, end: int | None = None
) -> Iterator[Entry]:
    """Yield the matching entries of one file, or of its part before `end`, backwards."""
    with unpacked(file, skipped) as plain:
        yield from _search_plain(plain, file.name, end, query, skipped)


def _search_plain(
    file: IO[bytes], name: str, end: int | None, query: Query, skipped: SkippedLines
) -> Iterator[Entry]:
    size = os.fstat(file.fileno()).st_size if end is None else end
    sieves, matches = query.sieves(), query.matches
    for block in _blocks_backwards(file, name, size, skipped):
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
                    skipped.add(name, str(error))
            else:
                if entry and matches(entry):
                    yield entry


def _blocks_backwards(
    file: IO[bytes], name: str, end: int, skipped: SkippedLines
) -> Iterator[bytes]:
    while end > 0:
        cut = max(0, end - BLOCK)
        file.seek(cut)
        start = cut + len(file.readline(BLOCK)) if cut else 0
        if start >= end:  # One line fills the whole block.
            start = line_start(file, cut)
        if end - start > LONGEST_LINE + len(b"\n"):
            skipped.add(name, TOO_LONG)
        else:
            yield _read(file, start, end)
        end = start


def line_start(file: IO[bytes], position: int) -> int:
    """Return where the line that holds a position begins."""
    while position > 0:
        start = max(0, position - BLOCK)
        if (found := _read(file, start, position).rfind(b"\n")) >= 0:
            return start + found + 1
        position = start
    return 0


def _read(file: IO[bytes], start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def real_file(log_path: str) -> str | None:
    """Return the path that writers rotate; None for a pipe or device, which keeps no history."""
    if os.path.isdir(log_path):
        raise IsADirectoryError(errno.EISDIR, "the log is a folder, not a file", log_path)
    log = SharedFile(log_path)
    return None if log.size() is None else log.path


def open_if_there(path: str) -> IO[bytes] | None:
    try:
        return open(path, "rb")
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_same_file(file: IO[bytes], path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except FileNotFoundError:
        return False


def archives_before(live: IO[bytes] | None, path: str) -> list[str]:
    """Return the archives that are older than the open live file, oldest first."""
    archives = readable_archives(path)
    if live is None:
        return archives
    if is_same_file(live, path):
        return archives[:-1] if archives and _is_being_packed(live, archives[-1]) else archives
    # It has been rotated since it was opened. If it is gone, so are all that were older.
    places = (
        archives.index(file.name)
        for file in open_each(archives)
        if is_same_file(live, file.name) or (is_packed(file) and _begins_alike(live, file))
    )
    place = next(places, None)
    if place is None:
        return archives if os.fstat(live.fileno()).st_nlink else []
    return archives[:place]


def open_each(paths: list[str]) -> Iterator[IO[bytes]]:
    """Open files one at a time, passing over those that retention has deleted meanwhile."""
    for path in paths:
        if file := open_if_there(path):
            with file:
                yield file


def _is_being_packed(live: IO[bytes], archive: str) -> bool:
    """A rotator that compresses deletes the log only once the copy is whole."""
    for file in open_each([archive]):
        is_later = os.fstat(file.fileno()).st_mtime >= os.fstat(live.fileno()).st_mtime
        is_begun = is_packed(file) or not _read(file, 0, 1)
        return is_later and is_begun and head(live).startswith(head(file))
    return False


def _begins_alike(live: IO[bytes], archive: IO[bytes]) -> bool:
    return head(live) == head(archive) != b""


def is_packed(file: IO[bytes]) -> bool:
    return _read(file, 0, 3) in _PACKERS


def head(file: IO[bytes]) -> bytes:
    """Return the first bytes of a file's lines, by which it is known under any name or packing."""
    if not is_packed(file):
        return _read(file, 0, _HEAD)
    return bytes(islice(chain.from_iterable(_unpack(file, SkippedLines())), _HEAD))


@contextmanager
def unpacked(file: IO[bytes], skipped: SkippedLines) -> Iterator[IO[bytes]]:
    """Yield a plain file as it is, and a compressed one as a nameless copy, to seek in."""
    if not is_packed(file):
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        copy.writelines(_unpack(file, skipped))
        copy.flush()
        yield copy


def _unpack(file: IO[bytes], skipped: SkippedLines) -> Iterator[bytes]:
    packer = _PACKERS[_read(file, 0, 3)]
    file.seek(0)
    try:
        with importlib.import_module(packer).open(file) as source:
            while block := source.read1(BLOCK):
                yield block
    except Exception as error:  # Each module has errors of its own for a damaged file.
        skipped.add(file.name, f"the rest cannot be unpacked: {error}")
