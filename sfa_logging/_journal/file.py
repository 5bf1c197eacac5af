"""A recorded run's journal: one writer, one event per line, in `runs/` beside the log."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from typing import BinaryIO

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import report
from sfa_logging._base.files import PATIENCE_SECONDS, open_private, unmake_folders, write_all
from sfa_logging._journal.encoding import VALUE, Packer, Unpacker, packed_fields
from sfa_logging._journal.events import VERSION, Event, fields_of, is_well_formed
from sfa_logging._log.shared_file import SharedFile
from sfa_logging._masking.values import to_json

LARGEST_EVENT = 256 * settings.MEGABYTE
_SUFFIX = ".jsonl"
_VALUE_LINE = re.compile(rb'{"v":\d+,"type":"value","id":(\d{1,18}),')
_decode = json.JSONDecoder(parse_constant=lambda name: None).decode  # NaN comes from an editor


class JournalError(ValueError):
    """The file is not a journal that this release can read."""


def journal_folder(log_path: str) -> str:
    log = SharedFile(log_path)
    if log.size() is None:  # A pipe or device has no folder to speak of.
        log = SharedFile(settings.as_path(settings.DEFAULT_LOG))
    return os.path.join(os.path.dirname(log.path), "runs")


def journal_path(log_path: str, run_id: str) -> str:
    return os.path.join(journal_folder(log_path), run_id + _SUFFIX)


def list_journals(log_path: str) -> dict[str, str]:
    """Return the path of each journal beside a log, by run id."""
    try:
        with os.scandir(journal_folder(log_path)) as entries:
            return {
                entry.name.removesuffix(_SUFFIX): entry.path
                for entry in entries
                if entry.name.endswith(_SUFFIX) and entry.is_file(follow_symlinks=False)
            }
    except (FileNotFoundError, NotADirectoryError):
        return {}


class Journal:
    """Reads a journal, also while it is written. A position is an offset in the file."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.skipped_lines = 0
        self._forget_values()

    def _forget_values(self) -> None:
        self._value_positions: dict[int, int] = {}
        self._searched_to = 0
        self._identity = object()  # in the cache that all journals share

    @property
    def lock_path(self) -> str:
        # A Windows lock keeps readers out as well.
        return self.path + ".lock" if sys.platform == "win32" else self.path

    @property
    def printed_path(self) -> str:
        """Holds what the run prints until its end, when that goes into the journal."""
        return self.path.removesuffix(_SUFFIX) + ".out"

    def has_writer(self) -> bool:
        from sfa_logging._base import locks

        return locks.is_held(self.lock_path)

    def size(self) -> int:
        return os.path.getsize(self.path)

    def lines(self, position: int = 0) -> Iterator[tuple[int, bytes, Event | None]]:
        """Yield each line's position, bytes and content, or None. A half-written line waits."""
        with self._open() as file:
            file.seek(position)
            while line := file.readline(LARGEST_EVENT):
                content = self._parse(line)
                if not (content or line.endswith(b"\n") or len(line) == LARGEST_EVENT):
                    return
                if content and content["type"] == VALUE:
                    self._value_positions[content["id"]] = position
                if position == self._searched_to:
                    self._searched_to += len(line)
                yield position, line, content
                position += len(line)

    def events(self) -> Iterator[tuple[int, Event]]:
        """Yield each readable event with its position. `whole` fills in its payloads."""
        for position, _, content in self.lines():
            if content and content["type"] != VALUE:
                yield position, content

    def stored_lines(self) -> Iterator[bytes]:
        """Yield every line as it is, and ended, for a copy."""
        with self._open() as file:
            yield from (line if line.endswith(b"\n") else line + b"\n" for line in file)

    def has_ended(self) -> bool:
        """Look for the end event near the file's end. A no is not final; a yes is."""
        with suppress(OSError), self._open() as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
            last_line = file.read().rstrip().rpartition(b"\n")[2]
            return (self._parse(last_line) or {}).get("type") == "run.end"
        return False

    def event_at(self, position: int, *, shared: bool = False) -> Event:
        with self._open() as file:
            event = self._parse(self._line_at(file, position))
        return self.whole(event, shared=shared) if event else {}

    def whole(self, event: Event, *, shared: bool = False) -> Event:
        """Return an event with its values in place of the references to them.

        With `shared`, a value that comes again is the same object, which nobody may change.
        """
        return self._unpacked(event, packed_fields(event), shared=shared)

    def _unpacked(self, event: Event, names: list[str], *, shared: bool = False) -> Event:
        if not names:
            return event
        with ExitStack() as stack:
            file = cache(lambda: stack.enter_context(self._open()))
            unpacker = Unpacker(
                lambda number: self._value(file(), number),
                LARGEST_EVENT,
                self._identity if shared else None,
            )
            return event | {name: unpacker.field(event, name) for name in names}

    def _value(self, file: BinaryIO, number: int) -> tuple[Event, int]:
        while number not in self._value_positions and self._search_on(file):
            pass
        if (position := self._value_positions.get(number)) is None:
            return {}, 0
        line = self._line_at(file, position)
        content = self._parse(line) or {}
        return content if content.get("id") == number else {}, len(line)

    def _search_on(self, file: BinaryIO) -> bool:
        """Note where the next value is, if `lines` has not come by there yet."""
        line = self._line_at(file, self._searched_to)
        if not line.endswith(b"\n"):
            return False
        if found := _VALUE_LINE.match(line):
            self._value_positions[int(found[1])] = self._searched_to
        self._searched_to += len(line)
        return True

    def _open(self) -> BinaryIO:
        return open(self.path, "rb")

    def _line_at(self, file: BinaryIO, position: int) -> bytes:
        file.seek(position)
        return file.readline(LARGEST_EVENT)

    def _parse(self, line: bytes) -> Event | None:
        try:
            event = _decode(line.decode("utf-8", "surrogatepass").removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            return None
        if not isinstance(event, dict) or type(event.get("v")) is not int:
            return None
        if event["v"] > VERSION:
            raise JournalError(f"{self.path} is from a newer sfa-logging (format {event['v']})")
        if event.get("type") == VALUE:
            return event if type(event.get("id")) is int else None
        if not is_well_formed(event):  # A long text, such as a message, is a reference.
            texts = [name for name in packed_fields(event) if name in fields_of(event)]
            event = self._unpacked(event, texts)
            return event if texts and is_well_formed(event) else None
        return event

    def remove(self) -> None:
        for path in {self.path, self.lock_path, self.printed_path}:
            with suppress(FileNotFoundError):
                os.unlink(path)


class JournalWriter(Journal):
    """Holds the journal's lock from `create` to `close`, which shows that the run is alive.

    Once the disk refuses, events stay in memory at negative positions, so that layouts on other
    disks are still complete.
    """

    def __init__(self, log_path: str, run_id: str) -> None:
        super().__init__(journal_path(log_path, run_id))
        self._log_path = log_path
        self._descriptor: int | None = None
        self._lock_descriptor: int | None = None
        self._size = 0
        self._packer = Packer(LARGEST_EVENT)
        self._unwritten: list[Event] = []

    def create(self) -> bool:
        """Create the file. Return False if the name is taken; other trouble only warns."""
        try:
            from sfa_logging._base import locks

            if os.path.lexists(self.path):
                return False
            self._descriptor = open_private(self.path, os.O_RDWR | os.O_APPEND | os.O_EXCL)
            self._status = os.fstat(self._descriptor)
            if self.lock_path == self.path:
                locks.acquire(self._descriptor, PATIENCE_SECONDS)
            else:
                self._lock_descriptor = locks.take(self.lock_path, PATIENCE_SECONDS)
        except OSError as error:
            if self._descriptor is None and os.path.lexists(self.path):
                return False
            self._report(error)
        return True

    def append(self, event: Event) -> int:
        """Add an event, and return its position."""
        if self._descriptor is not None and not self._unwritten:
            lines = self._packer.lines(event)
            data = b"".join(lines)
            try:
                if os.lseek(self._descriptor, 0, os.SEEK_CUR) != self._size:
                    self._size = self._checked_size(self._descriptor)
                write_all(self._descriptor, data)
            except OSError as error:
                self._report(error)
            else:
                self._size += len(data)
                return self._size - len(lines[-1])
        self._unwritten.append(event)
        return -len(self._unwritten)

    def _checked_size(self, descriptor: int) -> int:
        """A write was interrupted, or the program has closed the descriptor and used it again."""
        self._descriptor = None
        status = os.fstat(descriptor)
        if not os.path.samestat(status, self._status):
            raise OSError("the program has closed it")
        self._descriptor = descriptor
        return status.st_size

    def _open(self) -> BinaryIO:
        if self._descriptor is None or os.path.exists(self.path):
            return super()._open()
        # It was deleted in the middle of the run, and the layouts still need it.
        self._checked_size(self._descriptor)
        os.lseek(self._descriptor, 0, os.SEEK_SET)
        return open(self._descriptor, "rb", closefd=False)

    def events(self) -> Iterator[tuple[int, Event]]:
        if self._size:
            yield from super().events()
        for count, event in enumerate(self._unwritten, 1):
            yield -count, event

    def event_at(self, position: int, *, shared: bool = False) -> Event:
        if position < 0:
            return self._unwritten[-position - 1]
        return super().event_at(position, shared=shared)

    def stored_lines(self) -> Iterator[bytes]:
        yield from super().stored_lines() if self._size else ()
        for event in self._unwritten:
            yield to_json(event).encode() + b"\n"

    def forget_unwritten(self) -> None:
        """Free the events that the disk refused, when no layout is waiting for them."""
        del self._unwritten[1:]

    def close(self) -> None:
        """Let go of the file. The lock ends when no process has it open any more."""
        for descriptor in (self._descriptor, self._lock_descriptor):
            if descriptor is not None:
                with suppress(OSError):
                    os.close(descriptor)
        self._descriptor = self._lock_descriptor = None

    def discard(self) -> None:
        self.close()
        if self._size:
            self.remove()
        unmake_folders(os.path.dirname(self.path))

    def _report(self, error: OSError) -> None:
        # It shares the log's topic: one unwritable folder is one warning.
        report(f"write {self.path}", error, topic=SharedFile(self._log_path).path)
