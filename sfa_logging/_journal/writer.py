"""Writing a journal, whatever the program or anyone else does to its file meanwhile.

A journal that is deleted or moved while it is kept open is written again, whole. One that is cut,
or was not open, goes on after a `gap` event. Each gives one warning. If the program closes our
descriptors, then except on Linux the run reads as killed until its next event.
"""

from __future__ import annotations

import errno
import io
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, BinaryIO

from sfa_logging._base import locks  # noqa: F401 - while a descriptor is sure to be free
from sfa_logging._base.documents import replacing
from sfa_logging._base.files import (
    OwnedDescriptor,
    open_private,
    open_to_keep,
    unmake_folders,
    with_spare_descriptor,
)
from sfa_logging._base.runtime import ProcessWide, report, warn
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._journal import file as journal_file
from sfa_logging._journal.encoding import Packer
from sfa_logging._journal.events import VERSION, Event
from sfa_logging._journal.file import BUFFER_FOR_ALL_LINES, Journal, journal_path
from sfa_logging._journal.presence import Presence
from sfa_logging._writing import SharedFile

_MOST_KEPT_OPEN = 4  # Further journals are opened for each event.
_LONGEST_BACKLOG = 16 * MEGABYTE
_IS_WINDOWS = os.name == "nt"  # where nobody can replace an open file
_APPEND = os.O_RDWR | os.O_APPEND


class _OpenJournals(ProcessWide):
    """What the journal writers of one process share."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # so that all threads together open one file at a time
        self.kept: set[OwnedDescriptor] = set()
        self.presences: dict[str, Presence] = {}
        self.overdue: deque[JournalWriter] = deque(maxlen=100)  # closed, but out of descriptors

    def after_fork(self) -> None:
        for descriptor in self.kept:
            descriptor.close()
        for presence in self.presences.values():
            presence.let_go()
        self.__init__()  # type: ignore[misc]


class JournalWriter(Journal):
    """Shows that the run is alive from `create` to `close`.

    What the disk refuses waits in a backlog, which is tried again with each event. Reading takes
    it for the rest of the file, so that layouts on other disks are still complete.
    """

    def __init__(self, log_path: str, run_id: str) -> None:
        super().__init__(journal_path(log_path, run_id))
        self._log_path = log_path
        self._folder = os.path.dirname(self.path)
        self._writers = _OpenJournals.get()
        self._packer = Packer(journal_file.LARGEST_EVENT)
        self._kept: OwnedDescriptor | None = None
        self._first_line = b""
        self._written = 0  # bytes that are in the file
        self._backlog = bytearray()
        self._is_shown = False  # Its marker is in place, so readers see that the run is alive.
        self._is_closed = False
        self._has_gap = False  # Events were lost, and no `gap` event says so yet.

    def create(self) -> bool:
        """Claim the name. Return False if it is taken; other trouble comes up with the events."""
        with self._writers.lock:
            if os.path.lexists(self.path):
                return False
            try:
                self._kept = open_to_keep(self.path, _APPEND | os.O_EXCL)
            except OSError:
                return not os.path.lexists(self.path)
            self._writers.kept.add(self._kept)
            if len(self._writers.kept) > _MOST_KEPT_OPEN:
                self._drop_descriptor()
        return True

    def append(self, event: Event, *, is_needed: bool = True) -> int:
        """Add an event, and return its position.

        Unless it `is_needed`, it is dropped while the backlog is too long.
        """
        # For a routine event, one system call shows that the open file is as we left it.
        descriptor = None
        if self._kept and self._is_shown and not is_needed:
            descriptor = self._kept.number_if_unchanged(self._written)
        if descriptor is None:
            self._attempt(self._recover_if_file_changed)
        if len(self._backlog) > _LONGEST_BACKLOG and not is_needed:
            warn(f"events are missing from {self.path}, which cannot be written", topic="backlog")
            self._has_gap = True
            position = self.size()
        else:
            lines = self._lines_of(event)
            self._backlog += b"".join(lines)
            position = self.size() - len(lines[-1])
        if descriptor is None:
            self._attempt(self._flush)
        else:
            self._attempt(lambda: self._write_to(descriptor))
        return position

    def replace_events(self, events: Iterable[Event]) -> list[int]:
        """Put a file with these events in place of the old one, and return their positions.

        If this fails, or the process dies meanwhile, the old file is still whole.
        """
        packer = Packer(journal_file.LARGEST_EVENT)
        positions = []
        first_line = b""
        with self._writers.lock:
            with replacing(self.path, "wb") as file:
                for event in events:
                    *values, line = packer.lines(event)
                    file.writelines(values)
                    positions.append(file.tell())
                    file.write(line)
                    first_line = first_line or line
                size = file.tell()
                was_kept = self._kept is not None
                self._drop_descriptor()  # Windows cannot replace an open file.
            self._packer = packer
            self._first_line = first_line
            self._written = size
            self._backlog.clear()
            self._forget_values()
            if was_kept:
                with suppress(OSError):  # It is then opened for each event.
                    self._kept = open_to_keep(self.path, _APPEND)
                    self._writers.kept.add(self._kept)
        return positions

    def _lines_of(self, event: Event) -> list[bytes]:
        """Return the lines for an event, the event's own last, after a `gap` if one is due."""
        try:
            lines = self._packer.lines(event)
        except BaseException:  # such as Ctrl-C
            self._packer.forget()
            raise
        self._first_line = self._first_line or lines[-1]
        if self._has_gap:
            self._has_gap = False
            return self._packer.lines({"v": VERSION, "type": "gap", "time": event["time"]}) + lines
        return lines

    def _attempt(self, action: Callable[[], None]) -> None:
        """Call `action` and warn of its `OSError`, except a lack of descriptors, which passes."""
        try:
            action()
        except OSError as error:
            if error.errno != errno.EMFILE:
                # The topic is the log's, so that one unwritable folder gives one warning.
                report(f"write {self.path}", error, topic=SharedFile(self._log_path).path)

    def _recover_if_file_changed(self) -> None:
        """Find out whether the file is still as we left it, and make up for it if not."""
        if self._kept and not self._kept.is_ours:
            self._drop_descriptor()
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            status = None
        size = status.st_size if status else 0
        if self._kept and not (status and (_IS_WINDOWS or self._kept.is_same_file(status))):
            warn(f"{self.path} was deleted or replaced during its run; writing it again")
            self._start_over_from(self._kept)
        elif size >= self._written:
            del self._backlog[: size - self._written]  # An interrupted write got this far.
            self._written = size
        else:
            warn(f"{self.path} was cut or deleted during its run, and has lost events")
            self._go_on_from(size)

    def _start_over_from(self, old_file: OwnedDescriptor) -> None:
        """Put all that the old file has into the backlog, to be written to a new one."""
        with open(old_file.fileno(), "rb", closefd=False) as old:
            old.seek(0)
            self._backlog[:0] = old.read(self._written)
        self._written = 0
        self._drop_descriptor()
        self._is_shown = False
        with suppress(FileNotFoundError):
            os.unlink(self.path)

    def _go_on_from(self, size: int) -> None:
        """Continue a file that was cut to a size, so that it still begins with the run's start."""
        if 0 < size < len(self._first_line):
            os.truncate(self.path, 0)
            size = 0
        if size:
            self._backlog[:0] = b"\n"  # The cut may have gone through a line.
        else:
            self._backlog[:0] = self._first_line
        self._written = size
        self._has_gap = True
        self._is_shown = False
        self._packer.forget()
        self._forget_values()

    def _flush(self) -> None:
        """Write the backlog, having first shown that the run is alive if that is needed."""
        if self._kept and self._is_shown:
            self._write_to(self._kept.fileno())
            return
        with self._writers.lock:
            if not self._is_closed:
                self._attempt(self._show)
            self._open_and_write()

    def _show(self) -> None:
        """Show readers that the run is alive."""
        presences = self._writers.presences
        if self._folder not in presences:
            presences[self._folder] = Presence(self._folder)
        presence = presences[self._folder]
        if not self._is_shown:
            with_spare_descriptor(presence.show)(self.path)
        presence.hold()
        self._is_shown = True

    @with_spare_descriptor
    def _open_and_write(self) -> None:
        descriptor = open_private(self.path, _APPEND)
        try:
            self._write_to(descriptor)
        finally:
            os.close(descriptor)

    def _write_to(self, descriptor: int) -> None:
        while self._backlog:  # The rest of a short write is retried, which shows its cause.
            count = os.write(descriptor, self._backlog)
            del self._backlog[:count]
            self._written += count

    def _drop_descriptor(self) -> None:
        kept = self._kept
        self._kept = None
        if kept:
            self._writers.kept.discard(kept)
            kept.close()

    def size(self) -> int:
        return self._written + len(self._backlog)

    def _open(self, buffer_size: int = BUFFER_FOR_ALL_LINES) -> BinaryIO:
        if not self._backlog:
            return super()._open(buffer_size)
        return io.BufferedReader(_FileWithBacklog(self.path, self._written, self._backlog))

    def close(self) -> None:
        """Show readers that the run is over, and all of its files are whole."""
        writers = self._writers
        with writers.lock:
            self._is_closed = True
            self._drop_descriptor()
            presence = writers.presences.get(self._folder)
            if presence:
                presence.withdraw(self.path)
                if not presence.journals:
                    del writers.presences[self._folder]
            if self._backlog:
                writers.overdue.append(self)
            for _ in range(len(writers.overdue)):
                writers.overdue.popleft()._catch_up()

    def _catch_up(self) -> None:
        """Write a closed journal's backlog, or queue it again if no descriptor is free."""
        try:
            self._open_and_write()
        except OSError as error:
            if error.errno == errno.EMFILE:
                self._writers.overdue.append(self)

    def discard(self) -> None:
        """Close and delete the journal, and the folders that were made for it."""
        self._backlog.clear()
        self.close()
        with suppress(NotADirectoryError):
            self.remove()
        unmake_folders(self._folder)


class _FileWithBacklog(io.RawIOBase):
    """Reads the first `written` bytes of a file, and then what could not be added to it."""

    def __init__(self, path: str, written: int, backlog: bytearray) -> None:
        self._path = path
        self._written = written
        self._backlog = backlog
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        size = self._written + len(self._backlog)
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._written:
            start = self._position - self._written
            data = bytes(self._backlog[start : start + len(buffer)])
        else:
            with open(self._path, "rb") as file:
                file.seek(self._position)
                data = file.read(min(self._written - self._position, len(buffer)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
