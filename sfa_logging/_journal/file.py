"""A recorded run's journal: one writer, one event per line, in `runs/` beside the log."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from typing import BinaryIO

from sfa_logging._base import settings
from sfa_logging._journal.encoding import VALUE, Unpacker, packed_fields
from sfa_logging._journal.events import VERSION, Event, fields_of, is_well_formed
from sfa_logging._journal.presence import has_marker, has_writer, remove_marker
from sfa_logging._log.writing import SharedFile
from sfa_logging._masking.parsing import parse_json

LARGEST_EVENT = 256 * settings.MEGABYTE
_SUFFIX = ".jsonl"
_VALUE_LINE = re.compile(rb'{"v":\d+,"type":"value","id":(\d{1,18}),')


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
        self.skipped_lines = self._version = 0
        self._run_id: str | None = None
        self._forget_values()

    def _forget_values(self) -> None:
        self._value_positions: dict[int, int] = {}
        self._searched_to = 0
        self._identity = object()  # in the cache that all journals share

    @property
    def printed_path(self) -> str:
        """Holds what the run prints until its end, when that goes into the journal."""
        return self.path.removesuffix(_SUFFIX) + ".out"

    def has_writer(self) -> bool:
        return has_writer(self.path)

    def was_let_go(self) -> bool:
        """Tell a journal without an end that was cut from one whose writer was killed."""
        return self._version > 1 and not has_marker(self.path)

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
                elif content and content["type"] == "run.start":
                    self._run_id = self._run_id or content["runId"]
                    if content["runId"] != self._run_id:  # Their spans' and values' ids clash.
                        raise JournalError(f"{self.path} has the journals of two runs joined")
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
        content = self._decode(line) or {}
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

    def _decode(self, line: bytes) -> Event | None:
        try:
            event = parse_json(line.decode("utf-8", "surrogatepass").removeprefix("\ufeff"))
        except ValueError:
            return None
        if not isinstance(event, dict) or type(event.get("v")) is not int:
            return None
        if event["v"] > VERSION:
            raise JournalError(f"{self.path} is from a newer sfa-logging (format {event['v']})")
        self._version = event["v"]
        return event

    def _parse(self, line: bytes) -> Event | None:
        if not (event := self._decode(line)):
            return None
        if event.get("type") == VALUE:
            return event if type(event.get("id")) is int else None
        if not is_well_formed(event):  # A long text, such as a message, is a reference.
            texts = [name for name in packed_fields(event) if name in fields_of(event)]
            event = self._unpacked(event, texts)
            return event if texts and is_well_formed(event) else None
        return event

    def remove(self) -> None:
        remove_marker(self.path)
        for path in {self.path, self.printed_path}:
            with suppress(FileNotFoundError):
                os.unlink(path)
