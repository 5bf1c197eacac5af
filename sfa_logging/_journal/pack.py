"""A pack: a run, its subagents and their lines in one text file.

Marks of our own divide it. After the first come the lines of the execution log, after each further
one a journal as it was stored, the runs' labels or their files. The last shows that nothing is
missing. No mark holds a length, so a pack survives git's line endings and an editor.
"""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from sfa_logging._journal.events import Event
from sfa_logging._journal.file import BUFFER_FOR_ALL_LINES, Journal, JournalError
from sfa_logging._log.entry import LONGEST_LINE, Entry, SkippedLines, parse_line

VERSION = 1
# A mark's line, also with a byte-order mark, with spaces, or with its keys sorted by a tool.
_MARK = re.compile(rb'(?m)^(?:\xef\xbb\xbf)? *{(?:\s*"(?:part|runId)"\s*:\s*"[^"]*",)*\s*"sfaPack"')
_LONGEST_START = LONGEST_LINE + len(b"\r\n")
_PARTS_READ_LATER = ("files", "contents", "labels")


class PackPart(NamedTuple):
    """The lines between two marks."""

    path: str
    start: int
    end: int

    def open(self) -> BinaryIO:
        return io.BufferedReader(_FileSlice(io.FileIO(self.path), self.start, self.end))


class Pack:
    """What a pack holds: journals by run id, lines of the execution log, and further parts.

    The run that it is about comes first among `journals`. `entries` are oldest first.
    """

    def __init__(self, journals: dict[str, Journal] | None = None) -> None:
        self.journals = journals or {}
        self.entries: list[Entry] = []
        self.parts: dict[tuple[str, str], PackPart] = {}  # by kind and run id
        self.skipped = SkippedLines()


def is_pack(path: str) -> bool:
    """Tell by its first bytes whether a file is a pack."""
    with open(path, "rb") as file:
        return bool(_MARK.search(file.read(4096)))


def read_pack(path: str) -> Pack:
    """Find the parts, leaving the journals where they are. Raises `JournalError`."""
    pack = Pack()
    mark: dict[str, Any] = {}  # the one that opened the current part
    part_start = 0
    position = 0
    with open(path, "rb") as file:
        for line, length in _starts_of_lines(file):
            part = mark.get("part")
            if _MARK.match(line):
                run_id = str(mark.get("runId", ""))
                lines = PackPart(path, part_start, position)
                if part == "journal":
                    _add_journal(pack, run_id, PackedJournal(pack, lines))
                elif part in _PARTS_READ_LATER:
                    pack.parts[part, run_id] = lines
                elif part == "end":
                    raise JournalError(f"{path} is several packs joined; keep one to a file")
                mark = _read_mark(path, line)
                part_start = position + length
            elif part == "log":
                _add_log_line(pack, path, line)
            elif mark and part not in ("journal", "end", *_PARTS_READ_LATER):
                pack.skipped.add(path, "it is in a part of an unknown kind")
            position += length
    if mark.get("part") != "end":
        raise JournalError(f"{path} is a damaged pack: its end is missing")
    if not pack.journals:
        raise JournalError(f"{path} is a damaged pack: it holds no journal")
    return pack


def _starts_of_lines(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield each line and its length. Of one that is too long for the log, only its start."""
    while True:
        start = file.readline(_LONGEST_START)
        if not start:
            return
        length = len(start)
        rest = start
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(_LONGEST_START)
            length += len(rest)
        yield start, length


def _add_log_line(pack: Pack, path: str, line: bytes) -> None:
    try:
        entry = parse_line(line.rstrip(b"\n"))
    except ValueError as error:
        pack.skipped.add(path, str(error))
        return
    if entry:
        pack.entries.append(entry)


def _add_journal(pack: Pack, run_id: str, journal: Journal) -> None:
    _, first = next(journal.events(), (0, Event()))
    if run_id in pack.journals or first.get("runId", run_id) != run_id:
        raise JournalError(f"{journal.path} is a damaged pack: the part for {run_id} is misplaced")
    pack.journals[run_id] = journal


def _read_mark(path: str, line: bytes) -> dict[str, Any]:
    try:
        mark: dict[str, Any] = json.loads(line)
    except (ValueError, RecursionError):
        raise JournalError(f"{path} is a damaged pack: a line between its parts is cut") from None
    if mark["sfaPack"] not in (VERSION, str(VERSION)):
        raise JournalError(f"{path} is from a newer sfa-logging (pack format {mark['sfaPack']})")
    return mark


class PackedJournal(Journal):
    """A journal that is a part of a pack."""

    def __init__(self, pack: Pack, part: PackPart) -> None:
        super().__init__(part.path)
        self.pack = pack
        self._part = part

    def has_writer(self) -> bool:
        return False

    def size(self) -> int:
        return self._part.end - self._part.start

    def _open(self, buffer_size: int = BUFFER_FOR_ALL_LINES) -> BinaryIO:
        return self._part.open()


class _FileSlice(io.RawIOBase):
    """A part of a file, as if it were the whole. Closing it closes the file."""

    def __init__(self, file: io.FileIO, start: int, end: int) -> None:
        self._file = file
        self._start = start
        self._end = end
        file.seek(start)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        bytes_left = max(0, self._end - self._file.tell())
        return self._file.readinto(memoryview(buffer)[:bytes_left])

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: self._start, io.SEEK_CUR: self._file.tell(), io.SEEK_END: self._end}
        return self._file.seek(origins[whence] + offset) - self._start

    def close(self) -> None:
        self._file.close()
