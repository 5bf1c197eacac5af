"""What a person's name for a run leads to: the local log, or a file from anywhere.

Such a file is data. Its runs are loaded without the notes on their layouts, so that no path
in it is ever read, written or deleted.
"""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property

from sfa_logging._base.errors import NotFoundError
from sfa_logging._journal import checkpoint
from sfa_logging._journal.events import Event
from sfa_logging._journal.file import Journal, JournalError
from sfa_logging._journal.finder import RunFinder, entry_for, head_of, heads_below
from sfa_logging._journal.model import LayoutNote, RecordedRun
from sfa_logging._journal.pack import Pack, is_pack, read_pack
from sfa_logging._log.entry import Entry
from sfa_logging._log.query import Query

Reference = str | os.PathLike[str]


def locate(local: RunFinder, reference: Reference) -> tuple[RunFinder, str]:
    """Return the finder that has a run, and the reference to give to its `run` or `session`.

    Raises `NotFoundError` for a file that holds no run, and `JournalError` for a damaged pack.
    """
    name = os.fspath(reference)
    path = os.path.expanduser(name)
    is_path = not isinstance(reference, str)
    if not is_path and (name == "last" or not os.path.exists(path) or local.has(name)):
        return local, name
    if run_id := _local_run_at(local, path):
        return local, run_id
    try:
        finder = FileFinder(os.path.abspath(path))
    except NotFoundError:
        # An id or a prefix may happen to be the name of some file too.
        if is_path or not (local.matching(name) or any(local.search(Query(session_prefix=name)))):
            raise
        return local, name
    return finder, finder.top


def _local_run_at(local: RunFinder, path: str) -> str | None:
    """Return the id, if this is the journal or the checkpoint of one of the log's own runs."""
    real = os.path.realpath(path)
    run_id = os.path.basename(real).removesuffix(".jsonl")
    if local.has(run_id):
        with suppress(OSError, ValueError):  # The journal is damaged, or a path in it is.
            run = local.load(run_id)
            notes = (note for note in run.layouts if note.kind == checkpoint.KIND)
            folders = (checkpoint.CheckpointFolder(note, run).path for note in notes)
            if real in map(os.path.realpath, (run.journal.path, *folders)):
                return run_id
    return None


class FileFinder(RunFinder):
    """The runs of a pack; or of a journal or checkpoint, with the subagents that lie beside it."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._is_checkpoint = os.path.isdir(path)
        if not os.path.exists(path):
            raise NotFoundError(f"there is no file {path}")
        if self._is_checkpoint:
            self._pack = _with_neighbours(os.path.realpath(path), checkpoint.JOURNAL)
        elif os.path.isfile(path) and is_pack(path):
            self._pack = read_pack(path)
        else:
            self._pack = _with_neighbours(path)
        self.skipped = self._pack.skipped
        self.top, *below = self._pack.journals
        for run_id in below:
            if not self._head(run_id, 0):
                self.damage[run_id] = f"{run_id} in {path} is left out: its first line is damaged"

    def search(self, query: Query) -> Iterator[Entry]:
        return filter(query.matches, reversed(self._entries))

    @cached_property
    def _entries(self) -> list[Entry]:
        logged = {entry.run_id for entry in self._pack.entries}
        unlogged = self._loaded(head for head in self.heads() if head.run_id not in logged)
        ended = [entry_for(run) for run in unlogged if run.exit_code is not None]
        return sorted([*self._pack.entries, *ended], key=lambda entry: entry.timestamp)

    def load(self, run_id: str, entry: Entry | None = None) -> RecordedRun:
        run = super().load(run_id, entry)
        run.layouts = []
        folder = os.path.dirname(run.journal.path)
        is_checkpoint = self._is_checkpoint and run.journal.path.endswith(
            os.sep + checkpoint.JOURNAL
        )
        if is_checkpoint and _has_no_link(folder):
            parent, name = os.path.split(folder)
            run.layouts = [LayoutNote(checkpoint.KIND, parent, {"name": name})]
        elif is_checkpoint:
            self.damage[folder] = f"only the journal of {folder} is read, as it has links"
        return run

    def _line_of(self, run_id: str) -> Entry | None:
        return next((entry for entry in self._pack.entries if entry.run_id == run_id), None)

    def started_by(self, run: RecordedRun) -> list[RecordedRun]:
        if run.run_id != self.top:
            return super().started_by(run)
        # Also those that only an unrecorded subagent links to it.
        heads = (head for head in self.heads() if head.run_id != self.top)
        return list(self._loaded(sorted(heads, key=lambda head: head.start_time)))

    def run_ids(self) -> Collection[str]:
        return self._pack.journals

    def journal(self, run_id: str) -> Journal:
        if run_id not in self._pack.journals:
            raise FileNotFoundError(f"{self.log_path} holds no run {run_id}")
        journal = self._pack.journals[run_id]
        journal.skipped_lines = 0
        return journal

    def _by_time(self, since: float) -> list[tuple[float, str]]:
        return [(math.inf, run_id) for run_id in self._pack.journals]


def _with_neighbours(path: str, *inside: str) -> Pack:
    """`inside` leads from `path`, and from each of its neighbours, to a journal."""
    own = os.path.join(path, *inside)
    first = None if inside and os.path.islink(own) else _first_event(own)
    if first is None:
        lack = f"has no {checkpoint.JOURNAL}" if inside else "is neither a pack nor a journal"
        raise NotFoundError(f"{path} {lack}")
    is_start = first["type"] == "run.start"
    top = first["runId"] if is_start else os.path.basename(path).removesuffix(".jsonl")
    folder, copies = os.path.dirname(path), os.path.join(path, checkpoint.SUBAGENTS)
    others: list[str] = []
    with suppress(OSError):
        others += _entries_of(copies) if inside and not os.path.islink(copies) else ()
    with suppress(OSError):  # A subagent's own checkpoint has more than the copy of its journal.
        others += (os.path.join(neighbour, *inside) for neighbour in _entries_of(folder))
    heads, paths = {}, {}
    for other in others:
        with suppress(OSError, JournalError):
            is_candidate = other.endswith(".jsonl") and not os.path.islink(other)
            if is_candidate and (theirs := _first_event(other)) and theirs["type"] == "run.start":
                heads[theirs["runId"]], paths[theirs["runId"]] = head_of(theirs, 0), other
    below = {head.run_id: Journal(paths[head.run_id]) for head in heads_below(top, heads.values())}
    return Pack({top: Journal(own), **below})


def _entries_of(folder: str) -> list[str]:
    with os.scandir(folder) as entries:
        return [entry.path for entry in entries if not entry.is_symlink()]


def _first_event(path: str) -> Event | None:
    if not os.path.isfile(path):  # A pipe or a device could keep us waiting for ever.
        return None
    with open(path, "rb") as file:
        if b'"v"' not in file.read(4096):  # Every event has it. Other files may be huge.
            return None
    return None if is_pack(path) else next((event for _, event in Journal(path).events()), None)


def _has_no_link(folder: str) -> bool:
    """Tell whether the files that views read are the folder's own, and no pipe or device."""
    names = (checkpoint.SYSTEM_INFO, checkpoint.ARCHIVE)
    output = os.path.join(folder, checkpoint.ARTIFACTS, checkpoint.OUTPUT_LOG)
    return all(
        os.path.realpath(path) == path and (os.path.isfile(path) or not os.path.exists(path))
        for path in (output, *(os.path.join(folder, name) for name in names))
    )
