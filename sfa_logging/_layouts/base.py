"""What all layouts share: a handler that is configured, and one `Layout` for each run."""

from __future__ import annotations

import logging
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import report
from sfa_logging._base.documents import is_draft
from sfa_logging._base.files import unmake_folders
from sfa_logging._handlers import OutputHandler, prepare_process
from sfa_logging._handlers import recording as activation
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import LayoutNote, RecordedRun
from sfa_logging._log.line import LOGGER_NAME
from sfa_logging._run.program import Program, main_state


class Layout:
    """One run's files in one layout.

    While the run lives it gets `start`, then `write` for every event from the first, then `stop`
    and `render`. Commands build it from the journal's note, with no handler, and use only
    `render`, `files` and `remove`.
    """

    def __init__(
        self, note: LayoutNote, run: RecordedRun, handler: logging.Handler | None = None
    ) -> None:
        self.note = note
        self.run = run  # live, it already includes the event being written
        self.handler = handler

    @property
    def place(self) -> str:
        """The folder in which a person should look."""
        raise NotImplementedError

    def start(self) -> None:
        """Write what exists from the start."""

    def write(self, event: Event) -> None:
        """Append to the files that are written as things happen."""

    def stop(self) -> None:
        """End whatever `start` set going, before the run's end is recorded."""

    def render(self) -> None:
        """Write or complete the documents. It may be called again, and after a kill."""

    def own_files(self) -> Iterable[tuple[str, str]]:
        """Name each file that is this run's alone, as a configured root and a path below it."""
        return ()

    def files(self) -> Iterator[str]:
        """Yield the run's own files that exist and are not reached through a symbolic link."""
        for root, relative in self.own_files():
            path = os.path.join(root, relative)
            is_direct = os.path.realpath(path) == os.path.join(os.path.realpath(root), relative)
            with suppress(OSError):
                if is_direct and stat.S_ISREG(os.lstat(path).st_mode):
                    yield path

    def remove(self) -> None:
        """Delete the run's own files, and the folders that this leaves empty."""
        own = list(self.own_files())
        for path in list(self.files()):
            with suppress(FileNotFoundError):
                os.unlink(path)
        for root, relative in own:
            self._remove_empty_folders(root, os.path.dirname(relative))

    @classmethod
    def remove_together(cls, layouts: Sequence[Layout]) -> None:
        """Remove many runs, which a layout with shared files can do in one pass."""
        for layout in layouts:
            layout.remove()

    def _remove_empty_folders(self, root: str, relative: str) -> None:
        """Folders that other runs may be about to use stay, unless this process created them."""
        folder = os.path.join(root, relative) if relative else root
        if os.path.realpath(folder) != os.path.normpath(
            os.path.join(os.path.realpath(root), relative)
        ):
            return
        while (folder + os.sep).startswith(self.place + os.sep):
            with suppress(OSError):
                os.rmdir(folder)
            folder = os.path.dirname(folder)
        unmake_folders(folder)

    def drafts(self, relative_folder: str) -> Iterator[tuple[str, str]]:
        """Name the temporary files that a kill left in the middle of replacing a document."""
        root = self.note.directory
        with suppress(OSError):
            for name in os.listdir(os.path.join(root, relative_folder)):
                if is_draft(name):
                    yield root, os.path.join(relative_folder, name)


class EventRecord(logging.LogRecord):
    """A journal event on its way through a layout's handler, whose filters can see `event`."""

    def __init__(self, event: Event, layout: Layout) -> None:
        name, level = event.get("logger", LOGGER_NAME), event.get("levelNumber", logging.INFO)
        super().__init__(name, level, "", 0, event.get("message", event["type"]), None, None)
        self.event = event
        self.layout = layout


class LayoutHandler(OutputHandler):
    """Building one switches recording on, and gives every run from then on this layout.

    A subclass sets its own attributes first and calls this constructor last.
    """

    kind: str
    layout_class: ClassVar[type[Layout]]

    def __init__(self, directory: str | os.PathLike[str] | None = None) -> None:
        key = activation.LAYOUTS[self.kind][0]
        chosen: str | None = settings.get(key, directory)
        if chosen is None:
            raise ValueError(f"{type(self).__name__} needs a directory, or the setting {key}")
        super().__init__()
        self.directory = chosen
        self.real_path = os.path.realpath(chosen)
        Program.get().add_layout_output(self)
        if not Program.get().is_set_up:
            prepare_process()
        activation.start_recording()

    def claim(self, run: RecordedRun) -> dict[str, Any]:
        """Reserve the run's place, and return the plain options that the journal notes for it."""
        raise NotImplementedError

    def open_layout(self, run: RecordedRun) -> Layout:
        return self.layout_class(LayoutNote(self.kind, self.directory, self.claim(run)), run, self)

    def deliver(self, layout: Layout, event: Event) -> None:
        self.handle(EventRecord(event, layout))

    def setLevel(self, level: int | str) -> None:
        """A level below the setting `level` lowers it, or no such message would be recorded."""
        super().setLevel(level)
        if 0 < self.level < settings.get("level"):
            settings.Given.get().keywords["level"] = self.level
            if recorder := main_state().recorder:
                recorder.level = settings.get("level")

    def handle(self, record: logging.LogRecord) -> bool:
        if isinstance(record, EventRecord):
            is_held_back = record.event["type"] == "log" and record.levelno < self.level
            return not is_held_back and super().handle(record)
        # Messages arrive as events too, so a record from a logger is not needed.
        self.keep_last_resort(record)
        return False

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if isinstance(record, EventRecord):
                record.layout.write(record.event)
        except Exception:
            self.handleError(record)

    def handleError(self, record: logging.LogRecord) -> None:
        if error := sys.exc_info()[1]:
            report(f"write to {self.real_path}", error)


def layouts_of(run: RecordedRun) -> list[Layout]:
    """Return the layouts that a run's journal notes."""
    return [
        activation.layout_handler_class(note.kind).layout_class(note, run)
        for note in run.layouts
        if note.kind in activation.LAYOUTS
    ]
