"""A recorded run's journal: one writer, one event per line, in `runs/` beside the log."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from typing import BinaryIO

from sfa_logging._base import settings
from sfa_logging._base.files import regular_file_behind
from sfa_logging._journal.encoding import VALUE, Unpacker, packed_fields
from sfa_logging._journal.events import VERSION, Event, fields_of, is_well_formed
from sfa_logging._journal.presence import has_marker, has_writer, remove_marker
from sfa_logging._masking.parsing import parse_json

LARGEST_EVENT = 256 * settings.MEGABYTE
_SUFFIX = ".jsonl"
BUFFER_FOR_ALL_LINES = 32 * 1024  # With less, most lines would take a system call of their own.
_BUFFER_FOR_ONE_LINE = 4096
_VALUE_LINE = re.compile(rb'{"v":\d+,"type":"value","id":(\d{1,18}),')


class JournalError(ValueError):
    """The file is not a journal that this release can read."""


def journal_folder(log_path: str) -> str:
    """Return the folder of the journals that belong to a log."""
    path = regular_file_behind(log_path)
    if path is None:  # A pipe or device has no folder to speak of.
        default_log = settings.as_path(settings.DEFAULT_LOG)
        path = regular_file_behind(default_log) or default_log
    return os.path.join(os.path.dirname(path), "runs")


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
        self._version = 0  # of the line that was read last
        self._run_id: str | None = None
        self._forget_values()

    def _forget_values(self) -> None:
        self._value_positions: dict[int, int] = {}
        self._searched_to = 0  # Every value before this position is in `_value_positions`.
        self._identity = object()  # stands for this journal in `SharedValues`

    @property
    def printed_path(self) -> str:
        """The file that holds what the run prints, until that goes into the journal at its end."""
        return self.path.removesuffix(_SUFFIX) + ".out"

    @property
    def roster_path(self) -> str:
        """The file that lists the run's worker processes, until the run's end."""
        return self.path.removesuffix(_SUFFIX) + ".workers"

    def has_writer(self) -> bool:
        return has_writer(self.path)

    def was_let_go(self) -> bool:
        """Tell whether its writer closed it. If it then has no end, it was cut, not killed.

        A writer that closes a journal removes the marker file beside it. Version 1 had no markers.
        """
        return self._version > 1 and not has_marker(self.path)

    def size(self) -> int:
        return os.path.getsize(self.path)

    def lines(
        self, position: int = 0, *, containing: bytes = b""
    ) -> Iterator[tuple[int, bytes, Event | None]]:
        """Yield each line's position, bytes and parsed content, which is None for a broken line.

        A last line that is only half written is not yielded. A line that lacks the bytes
        `containing` is not parsed, and has None for its content too.
        """
        with self._open() as file:
            file.seek(position)
            while line := self._next_line(file):
                is_wanted = containing in line
                content = self.parse(line) if is_wanted else None
                is_whole = line.endswith(b"\n") or len(line) == LARGEST_EVENT
                if not content and not is_whole:
                    return
                if content and content["type"] == VALUE:
                    self._value_positions[content["id"]] = position
                elif content and content["type"] == "run.start":
                    self._run_id = self._run_id or content["runId"]
                    if content["runId"] != self._run_id:  # Their spans' and values' ids clash.
                        raise JournalError(f"{self.path} has the journals of two runs joined")
                if is_wanted and position == self._searched_to:
                    self._searched_to += len(line)
                yield position, line, content
                position += len(line)

    def may_have(self, event_types: Collection[str]) -> bool:
        """Tell whether any line names one of these types, which is far quicker than parsing."""
        names = "|".join(map(re.escape, event_types))
        quoted_name = re.compile(f'"(?:{names})"'.encode())
        with self._open() as file:
            while line := self._next_line(file):
                if not _VALUE_LINE.match(line) and quoted_name.search(line):
                    return True
        return False

    def events(self) -> Iterator[tuple[int, Event]]:
        """Yield each readable event with its position. `whole` fills in its payloads."""
        for position, _, content in self.lines():
            if content and content["type"] != VALUE:
                yield position, content

    def stored_lines(self) -> Iterator[bytes]:
        """Yield every line as it is, and ended, for a copy."""
        with self._open() as file:
            for line in file:
                yield line.removesuffix(b"\n") + b"\n"

    def has_ended(self) -> bool:
        """Look for the end event near the file's end. A no is not final; a yes is."""
        with suppress(OSError), self._open() as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - 4096))
            last_line = file.read().rstrip().rpartition(b"\n")[2]
            event = self.parse(last_line)
            return event is not None and event["type"] == "run.end"
        return False

    def event_at(
        self, position: int, *, shared: bool = False, most_items: int | None = None
    ) -> Event:
        """Return the whole event at a position; an empty one if its line is broken.

        With `most_items`, its lists may be cut to that length, which spares reading their rest.
        """
        with self._open(_BUFFER_FOR_ONE_LINE) as file:
            event = self.parse(self._line_at(file, position))
        if event is None:
            return {}
        return self._unpacked(event, packed_fields(event), shared=shared, most_items=most_items)

    def whole(self, event: Event, *, shared: bool = False) -> Event:
        """Return an event with its values in place of the references to them.

        With `shared`, a value that comes again is the same object, which nobody may change.
        """
        return self._unpacked(event, packed_fields(event), shared=shared)

    def _unpacked(
        self, event: Event, names: list[str], *, shared: bool = False, most_items: int | None = None
    ) -> Event:
        if not names:
            return event
        with ExitStack() as stack:
            # Most events refer to no value, or to one in the cache, so open the file on demand.
            open_once = cache(lambda: stack.enter_context(self._open(_BUFFER_FOR_ONE_LINE)))

            def read_value(value_id: int) -> tuple[Event, int]:
                return self._value_line(open_once(), value_id)

            identity = self._identity if shared else None
            unpacker = Unpacker(read_value, LARGEST_EVENT, self.size, identity, most_items)
            return event | {name: unpacker.field(event, name) for name in names}

    def _value_line(self, file: BinaryIO, value_id: int) -> tuple[Event, int]:
        """Return the content of a value's line, empty if that is lost, and the line's length."""
        while value_id not in self._value_positions:
            if not self._index_next_line(file):
                return {}, 0
        line = self._line_at(file, self._value_positions[value_id])
        content = self._decode(line)
        if content is None or content.get("id") != value_id:
            return {}, len(line)
        return content, len(line)

    def _index_next_line(self, file: BinaryIO) -> bool:
        """Read the first line not yet searched, and note where it is if it holds a value.

        Return False if there is no further whole line.
        """
        line = self._line_at(file, self._searched_to)
        if not line.endswith(b"\n"):
            return False
        found = _VALUE_LINE.match(line)
        if found:
            self._value_positions[int(found[1])] = self._searched_to
        self._searched_to += len(line)
        return True

    def _open(self, buffer_size: int = BUFFER_FOR_ALL_LINES) -> BinaryIO:
        return open(self.path, "rb", buffering=buffer_size)

    def _line_at(self, file: BinaryIO, position: int) -> bytes:
        file.seek(position)
        return self._next_line(file)

    def _next_line(self, file: BinaryIO) -> bytes:
        try:
            return file.readline(LARGEST_EVENT)
        except MemoryError:
            raise self._too_long_for_memory() from None

    def _too_long_for_memory(self) -> JournalError:
        return JournalError(f"{self.path} has a line that is too long for the memory at hand")

    def _decode(self, line: bytes) -> Event | None:
        """Return a line's object, if it is one with a version that we know."""
        try:
            event = parse_json(line.decode("utf-8", "surrogatepass").removeprefix("\ufeff"))
        except ValueError:
            return None
        except MemoryError:
            raise self._too_long_for_memory() from None
        if not isinstance(event, dict) or type(event.get("v")) is not int:
            return None
        if event["v"] > VERSION:
            raise JournalError(f"{self.path} is from a newer sfa-logging (format {event['v']})")
        self._version = event["v"]
        return event

    def parse(self, line: bytes) -> Event | None:
        """Return a line's value or well-formed event; None if it is neither."""
        event = self._decode(line)
        if event is None:
            return None
        if event.get("type") == VALUE:
            return event if type(event.get("id")) is int else None
        if is_well_formed(event):
            return event
        # A field that must be text, such as a long message, may be stored as a reference.
        text_fields = [name for name in packed_fields(event) if name in fields_of(event)]
        event = self._unpacked(event, text_fields)
        if is_well_formed(event):
            return event
        return None

    def remove(self) -> None:
        """Delete the journal and the files beside it."""
        remove_marker(self.path)
        for path in {self.path, self.printed_path, self.roster_path}:
            with suppress(FileNotFoundError):
                os.unlink(path)
