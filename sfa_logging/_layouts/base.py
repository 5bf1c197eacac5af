"""What all layouts share: an `LayoutDirectory` for each directory, and a `Layout` for each run."""

from __future__ import annotations

import logging
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from sfa_logging._base.documents import is_draft
from sfa_logging._base.files import unmake_folders
from sfa_logging._base.process_wide import ProcessWide
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import LayoutNote, RecordedRun

Spread = Callable[[Callable[[Any], None], Iterable[Any]], Iterable[None]]  # `map`, or a pool's


class Layout:
    """One run's files in one layout.

    While the run lives it gets `start`, then `write` for every event from the first, then `stop`
    and `render`. Commands build it from the journal's note, and use only `render`,
    `files` and `remove`.
    """

    kind: ClassVar[str]
    damage: Sequence[str] = ()  # what `render` found edited or broken, and passed over
    output: LayoutDirectory | None = None  # only in the run's own process

    def __init__(self, note: LayoutNote, run: RecordedRun) -> None:
        self.note = note
        self.run = run  # live, it already includes the event being written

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

    def files(self) -> dict[str, int]:
        """Return the size of each own file that exists and is not behind a symbolic link."""
        return self._sizes(self.own_files(), _Folders())

    def remove(self) -> None:
        """Delete the run's own files, and the folders that this leaves empty."""
        own, folders = list(self.own_files()), _Folders()
        for path in self._sizes(own, folders):
            with suppress(FileNotFoundError):
                os.unlink(path)
        inner_first = sorted(filter(folders.get, folders), key=lambda folder: -len(folder[1]))
        place = self.place + os.sep
        for folder in (os.path.join(root, inner) if inner else root for root, inner in inner_first):
            if (folder + os.sep).startswith(place):
                with suppress(OSError):
                    os.rmdir(folder)
            else:  # Other runs may be about to use it, unless this process created it.
                unmake_folders(folder)

    @staticmethod
    def _sizes(own: Iterable[tuple[str, str]], folders: _Folders) -> dict[str, int]:
        sizes = {}
        for root, relative in own:
            if folders[root, relative.rpartition(os.sep)[0]]:
                try:
                    status = os.lstat(path := os.path.join(root, "") + relative)
                except (OSError, ValueError):
                    continue
                if stat.S_ISREG(status.st_mode):
                    sizes[path] = status.st_size
        return sizes

    @classmethod
    def remove_together(cls, layouts: Sequence[Layout], spread: Spread = map) -> None:
        """Remove many runs, which a layout with shared files can do in one pass."""
        list(spread(cls.remove, layouts))

    def drafts(self, relative_folder: str) -> Iterator[tuple[str, str]]:
        """Name the temporary files that a kill left in the middle of replacing a document."""
        root = self.note.directory
        with suppress(OSError, ValueError):
            for name in os.listdir(os.path.join(root, relative_folder)):
                if name[0] == "." and is_draft(name):
                    yield root, os.path.join(relative_folder, name)


class _Folders(dict[tuple[str, str], bool]):
    """Whether the way from a root to a folder below it is direct: no link, and no ``..``."""

    def __missing__(self, folder: tuple[str, str]) -> bool:
        root, relative = folder
        above, _, name = relative.rpartition(os.sep)
        is_direct = self[folder] = not relative or (
            name not in ("", ".", "..")
            and not relative.startswith(os.sep)
            and self[root, above]
            and not os.path.islink(root + os.sep + relative)
        )
        return is_direct


class _Turns(ProcessWide):
    def __init__(self) -> None:
        self.locks: dict[str, threading.RLock] = {}

    def after_fork(self) -> None:
        self.locks = {}


class LayoutDirectory:
    """Gives each run a layout below one directory, and brings it the run's events."""

    layout_class: ClassVar[type[Layout]]
    setting: ClassVar[str]  # names the directory
    is_replaceable = True  # by a handler that the program builds itself
    formatter: logging.Formatter | None = None  # of such a handler

    def __init__(self, directory: str) -> None:
        self.kind = self.layout_class.kind
        self.directory = directory
        self.real_path = os.path.realpath(directory)

    @property
    def lock(self) -> threading.RLock:
        """A server's runs share files, and take turns here instead of polling the files' locks."""
        return _Turns.get().locks.setdefault(self.kind, threading.RLock())

    def claim(self, run: RecordedRun) -> dict[str, Any]:
        """Reserve the run's place, and return the plain options that the journal notes for it."""
        raise NotImplementedError

    def open_layout(self, run: RecordedRun) -> Layout:
        with self.lock:
            layout = self.layout_class(LayoutNote(self.kind, self.directory, self.claim(run)), run)
        layout.output = self
        return layout

    def deliver(self, layout: Layout, event: Event) -> None:
        with self.lock:
            layout.output = self  # It may have taken over from the one that opened the layout.
            layout.write(event)
