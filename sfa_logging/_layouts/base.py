"""What all layouts share: a `LayoutDirectory` for each directory, and a `Layout` for each run.

A layout is a set of files that presents a recorded run: a result folder, a session folder or a
checkpoint. A `LayoutNote` in the run's journal says where it is.
"""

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
from sfa_logging._base.runtime import ProcessWide
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import LayoutNote, RecordedRun
from sfa_logging._masking.late import LateSecrets

MapFunction = Callable[[Callable[[Any], None], Iterable[Any]], Iterable[None]]  # or a pool's `map`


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

    def mask_again(self, late: LateSecrets, *, journal_has_changed: bool) -> None:
        """Take secrets out of the files of a run that has ended. Its journal has none by now."""
        raise NotImplementedError

    def own_files(self) -> Iterable[tuple[str, str]]:
        """Name each file that is this run's alone, as a configured root and a path below it."""
        return ()

    def files(self) -> dict[str, int]:
        """Return the size of each own file that exists and is not behind a symbolic link."""
        return _sizes_of(self.own_files(), _DirectFolders())

    def remove(self) -> None:
        """Delete the run's own files, and the folders that this leaves empty."""
        folders = _DirectFolders()  # `_sizes_of` notes in it the folders that hold the files.
        for path in _sizes_of(list(self.own_files()), folders):
            with suppress(FileNotFoundError):
                os.unlink(path)
        own_prefix = self.place + os.sep
        for folder in folders.innermost_first():
            if (folder + os.sep).startswith(own_prefix):
                with suppress(OSError):
                    os.rmdir(folder)
            else:  # Other runs may be about to use it, so it goes only if this process made it.
                unmake_folders(folder)

    @classmethod
    def remove_together(cls, layouts: Sequence[Layout], map_function: MapFunction = map) -> None:
        """Remove many runs, which a layout with shared files can do in one pass."""
        list(map_function(cls.remove, layouts))

    def drafts(self, relative_folder: str) -> Iterator[tuple[str, str]]:
        """Name the temporary files that a kill left in the middle of replacing a document."""
        root = self.note.directory
        with suppress(OSError, ValueError):
            for name in os.listdir(os.path.join(root, relative_folder)):
                if name.startswith(".") and is_draft(name):
                    yield root, os.path.join(relative_folder, name)


class _DirectFolders:
    """Checks that the way from a root to a folder below it has no link and no ``..``.

    The answers are cached, since a run may have thousands of files in a few folders.
    """

    def __init__(self) -> None:
        self._answers: dict[tuple[str, str], bool] = {}

    def is_direct(self, root: str, relative: str) -> bool:
        if (root, relative) not in self._answers:
            self._answers[root, relative] = self._check(root, relative)
        return self._answers[root, relative]

    def _check(self, root: str, relative: str) -> bool:
        if not relative:
            return True
        above, _, name = relative.rpartition(os.sep)
        if name in ("", ".", "..") or relative.startswith(os.sep):
            return False
        return self.is_direct(root, above) and not os.path.islink(root + os.sep + relative)

    def innermost_first(self) -> Iterator[str]:
        """Yield the path of each folder that was found to be direct, before those above it."""
        direct = [folder for folder, is_direct in self._answers.items() if is_direct]
        for root, relative in sorted(direct, key=lambda folder: -len(folder[1])):
            if relative:
                yield os.path.join(root, relative)
            else:
                yield root


def _sizes_of(files: Iterable[tuple[str, str]], folders: _DirectFolders) -> dict[str, int]:
    """Return the size of each regular file that is reached directly, by its path."""
    sizes = {}
    for root, relative in files:
        folder = relative.rpartition(os.sep)[0]
        if not folders.is_direct(root, folder):
            continue
        path = os.path.join(root, "") + relative
        try:
            status = os.lstat(path)
        except (OSError, ValueError):
            continue
        if stat.S_ISREG(status.st_mode):
            sizes[path] = status.st_size
    return sizes


class _LayoutLocks(ProcessWide):
    """A lock for each kind of layout."""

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
        """The lock of this kind of layout, which all threads of the process share.

        A server's runs share files, and take turns here instead of polling the files' locks.
        """
        return _LayoutLocks.get().locks.setdefault(self.kind, threading.RLock())

    def claim(self, run: RecordedRun) -> dict[str, Any]:
        """Reserve the run's place, and return the plain options that the journal notes for it."""
        raise NotImplementedError

    def open_layout(self, run: RecordedRun) -> Layout:
        """Reserve a place for a run, and return its layout there."""
        with self.lock:
            note = LayoutNote(self.kind, self.directory, self.claim(run))
            layout = self.layout_class(note, run)
        layout.output = self
        return layout

    def deliver(self, layout: Layout, event: Event) -> None:
        """Have a layout write an event."""
        with self.lock:
            layout.output = self  # A later set-up may have put us in the first one's place.
            layout.write(event)
