"""Reading a log backwards in blocks, while other processes append to it and rotate it."""

from __future__ import annotations

import errno
import importlib
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO

from sfa_logging._base.files import regular_file_behind
from sfa_logging._log.archives import readable_archives
from sfa_logging._log.entry import LONGEST_LINE, TOO_LONG, Entry, SkippedLines, parse_line
from sfa_logging._log.query import Query, Sieve

# Small enough for the allocator to reuse; larger blocks are mapped and zeroed each time.
BLOCK = 112 * 1024
_HEAD = 4096
# The modules for compressed files, by a file's first bytes, since its name may say otherwise.
# Some builds of Python lack these modules, so each is imported when a file needs it.
_COMPRESSION_MODULES = {b"\x1f\x8b\x08": "gzip", b"BZh": "bz2", b"\xfd7z": "lzma"}


def search(log_path: str, query: Query, skipped: SkippedLines) -> Generator[Entry]:
    """Yield the matching entries of the log and its archives, the one written last first."""
    path = real_file(log_path)
    if path is None:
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
    with decompressed(file, skipped) as plain:
        yield from _search_plain(plain, file.name, end, query, skipped)


def _search_plain(
    file: IO[bytes], name: str, end: int | None, query: Query, skipped: SkippedLines
) -> Iterator[Entry]:
    if end is None:
        end = os.fstat(file.fileno()).st_size
    sieves = query.sieves()
    for block in _blocks_backwards(file, name, end, skipped):
        unended = block[block.rfind(b"\n") + 1 :]
        for line in reversed(_lines_that_pass(block, sieves)):
            try:
                entry = parse_line(line)
            except ValueError as error:
                is_being_written = line == unended and os.fstat(file.fileno()).st_size > end
                if not is_being_written:
                    skipped.add(name, str(error))
            else:
                if entry and query.matches(entry):
                    yield entry


def _lines_that_pass(block: bytes, sieves: list[Sieve]) -> list[bytes]:
    if not sieves:
        return block.split(b"\n")
    lines = [block]
    for sieve in sieves:
        lines = sieve.lines(b"\n".join(lines))
    return lines


def _blocks_backwards(
    file: IO[bytes], name: str, end: int, skipped: SkippedLines
) -> Iterator[bytes]:
    """Yield the part of a file before `end` in blocks of whole lines, the last block first."""
    while end > 0:
        cut = max(0, end - BLOCK)
        start = 0
        if cut:
            file.seek(cut)
            start = cut + len(file.readline(BLOCK))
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
        line_break = _read(file, start, position).rfind(b"\n")
        if line_break >= 0:
            return start + line_break + 1
        position = start
    return 0


def _read(file: IO[bytes], start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def real_file(log_path: str) -> str | None:
    """Return the path that writers rotate; None for a pipe or device, which keeps no history."""
    if os.path.isdir(log_path):
        raise IsADirectoryError(errno.EISDIR, "the log is a folder, not a file", log_path)
    return regular_file_behind(log_path)


def open_if_there(path: str) -> IO[bytes] | None:
    try:
        return open(path, "rb")
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_same_file(file: IO[bytes], path: str) -> bool:
    """Tell whether a path still leads to an open file."""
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
        if archives and _is_being_compressed(live, archives[-1]):
            return archives[:-1]
        return archives
    # The live file has been rotated since it was opened, so look for it among the archives.
    for file in open_each(archives):
        if is_same_file(live, file.name) or (is_compressed(file) and _begins_alike(live, file)):
            return archives[: archives.index(file.name)]
    if os.fstat(live.fileno()).st_nlink == 0:
        return []  # Retention has deleted it, and so all that were older.
    return archives


def open_each(paths: list[str]) -> Iterator[IO[bytes]]:
    """Open files one at a time, passing over those that retention has deleted meanwhile."""
    for path in paths:
        file = open_if_there(path)
        if file:
            with file:
                yield file


def _is_being_compressed(live: IO[bytes], archive: str) -> bool:
    """Tell whether an archive is a compressed copy of the log that a rotator is still making."""
    file = open_if_there(archive)
    if file is None:
        return False
    with file:
        is_later = os.fstat(file.fileno()).st_mtime >= os.fstat(live.fileno()).st_mtime
        is_begun = is_compressed(file) or not _read(file, 0, 1)
        return is_later and is_begun and head(live).startswith(head(file))


def _begins_alike(live: IO[bytes], archive: IO[bytes]) -> bool:
    return head(live) == head(archive) != b""


def is_compressed(file: IO[bytes]) -> bool:
    return _read(file, 0, 3) in _COMPRESSION_MODULES


def head(file: IO[bytes]) -> bytes:
    """Return the first bytes of a file's lines, by which it is known even renamed or compressed."""
    if not is_compressed(file):
        return _read(file, 0, _HEAD)
    return bytes(islice(chain.from_iterable(_decompress(file, SkippedLines())), _HEAD))


@contextmanager
def decompressed(file: IO[bytes], skipped: SkippedLines) -> Iterator[IO[bytes]]:
    """Yield a plain file as it is, and a compressed one as a nameless copy, to seek in."""
    if not is_compressed(file):
        yield file
        return
    import tempfile  # It is slow to load, and few logs need a copy.

    with tempfile.TemporaryFile() as copy:
        copy.writelines(_decompress(file, skipped))
        copy.flush()
        yield copy


def _decompress(file: IO[bytes], skipped: SkippedLines) -> Iterator[bytes]:
    """Yield a compressed file's contents in blocks. Damage is noted in `skipped`."""
    module_name = _COMPRESSION_MODULES[_read(file, 0, 3)]
    file.seek(0)
    try:
        with importlib.import_module(module_name).open(file) as source:
            while block := source.read1(BLOCK):
                yield block
    except Exception as error:  # Each module has errors of its own for a damaged file.
        skipped.add(file.name, f"the rest cannot be unpacked: {error}")
