"""What a person's name for a run leads to: the local log, or a file from anywhere.

Such a file is data. Its runs are loaded without the notes on their layouts, so that no path
in it is ever read, written or deleted.

A pack is one file with the journals of a run and its subagents, and with their lines from the
execution log. A checkpoint is a folder with a copy of a run's journal.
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
    run_id = _local_run_at(local, path)
    if run_id:
        return local, run_id
    try:
        finder = FileFinder(os.path.abspath(path))
    except NotFoundError:
        # An id or a prefix may happen to be the name of some file too.
        if not is_path and _is_local_prefix(local, name):
            return local, name
        raise
    return finder, finder.top


def _is_local_prefix(local: RunFinder, name: str) -> bool:
    """Tell whether the id of one of the log's runs or sessions begins so."""
    if local.matching(name) or any(local.search(Query(session_prefix=name))):
        return True
    return any(head.session_id.startswith(name) for head in local.heads())  # It has no line yet.


def _local_run_at(local: RunFinder, path: str) -> str | None:
    """Return the id, if this is the journal or the checkpoint of one of the log's own runs."""
    real = os.path.realpath(path)
    run_id = os.path.basename(real).removesuffix(".jsonl")
    if local.has(run_id):
        with suppress(OSError, ValueError):  # The journal is damaged, or a path in it is.
            run = local.load(run_id)
            own_paths = [run.journal.path]
            for note in run.layouts:
                if note.kind == checkpoint.KIND:
                    own_paths.append(checkpoint.CheckpointFolder(note, run).path)
            if real in map(os.path.realpath, own_paths):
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
            self._pack = _checkpoint_as_pack(os.path.realpath(path))
        elif os.path.isfile(path) and is_pack(path):
            self._pack = read_pack(path)
        else:
            self._pack = _journal_as_pack(path)
        self.skipped = self._pack.skipped
        self.top, *below = self._pack.journals
        for run_id in below:
            if not self._head(run_id, written=0):
                self.damage[run_id] = f"{run_id} in {path} is left out: its first line is damaged"

    def search(self, query: Query) -> Iterator[Entry]:
        return filter(query.matches, reversed(self._entries))

    @cached_property
    def _entries(self) -> list[Entry]:
        """The lines, oldest first, with one made up for each ended run that has none."""
        logged = {entry.run_id for entry in self._pack.entries}
        unlogged = self._loaded(head for head in self.heads() if head.run_id not in logged)
        ended = [entry_for(run) for run in unlogged if run.exit_code is not None]
        return sorted([*self._pack.entries, *ended], key=lambda entry: entry.timestamp)

    def load(self, run_id: str, entry: Entry | None = None) -> RecordedRun:
        """Load a run without the layouts that its journal notes.

        A run that is read from a checkpoint gets that very folder as its one layout.
        """
        run = super().load(run_id, entry)
        run.layouts = []
        folder = os.path.dirname(run.journal.path)
        file_name = os.path.basename(run.journal.path)
        is_checkpoint = self._is_checkpoint and file_name == checkpoint.JOURNAL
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
        """Return every run as if just written, since a copied file's time says nothing of it."""
        return [(math.inf, run_id) for run_id in self._pack.journals]


def _journal_as_pack(path: str) -> Pack:
    """Gather a journal, and those of its subagents from the same folder."""
    first = _first_event(path)
    if first is None:
        raise NotFoundError(f"{path} is neither a pack nor a journal")
    return _gather(_run_id_of(first, path), path, _paths_in(os.path.dirname(path)))


def _checkpoint_as_pack(folder: str) -> Pack:
    """Gather a checkpoint's journal, and those of its subagents from in it and from beside it."""
    path = os.path.join(folder, checkpoint.JOURNAL)
    first = None
    if not os.path.islink(path):
        first = _first_event(path)
    if first is None:
        raise NotFoundError(f"{folder} has no {checkpoint.JOURNAL}")
    candidates = []
    copies = os.path.join(folder, checkpoint.SUBAGENTS)
    if not os.path.islink(copies):
        candidates += _paths_in(copies)
    # These come later and so win, as a subagent's own checkpoint has more than its journal's copy.
    for neighbour in _paths_in(os.path.dirname(folder)):
        candidates.append(os.path.join(neighbour, checkpoint.JOURNAL))
    return _gather(_run_id_of(first, folder), path, candidates)


def _run_id_of(first: Event, path: str) -> str:
    """Return the id in a journal's start, or if that is lost, the name that it goes by."""
    if first["type"] == "run.start":
        return str(first["runId"])
    return os.path.basename(path).removesuffix(".jsonl")


def _gather(top_id: str, top_path: str, candidates: list[str]) -> Pack:
    """Return a pack of one run, and of those among some files that are journals below it."""
    heads = {}
    paths = {}
    for path in candidates:
        if not path.endswith(".jsonl") or os.path.islink(path):
            continue
        with suppress(OSError, JournalError):
            first = _first_event(path)
            if first and first["type"] == "run.start":
                heads[first["runId"]] = head_of(first, written=0)
                paths[first["runId"]] = path
    journals = {top_id: Journal(top_path)}
    for head in heads_below(top_id, heads.values()):
        journals[head.run_id] = Journal(paths[head.run_id])
    return Pack(journals)


def _paths_in(folder: str) -> list[str]:
    """List a folder without its links; nothing if it cannot be read."""
    try:
        with os.scandir(folder) as entries:
            return [entry.path for entry in entries if not entry.is_symlink()]
    except OSError:
        return []


def _first_event(path: str) -> Event | None:
    """Return a journal's first readable event; None if the file is no journal."""
    if not os.path.isfile(path):  # A pipe or a device could keep us waiting for ever.
        return None
    with open(path, "rb") as file:
        if b'"v"' not in file.read(4096):  # Every event has it. Other files may be huge.
            return None
    if is_pack(path):
        return None
    return next((event for _, event in Journal(path).events()), None)


def _has_no_link(folder: str) -> bool:
    """Tell whether the files that views read are the folder's own, and no pipe or device."""
    paths = [
        os.path.join(folder, checkpoint.ARTIFACTS, checkpoint.OUTPUT_LOG),
        os.path.join(folder, checkpoint.SYSTEM_INFO),
        os.path.join(folder, checkpoint.ARCHIVE),
    ]
    for path in paths:
        is_special = os.path.exists(path) and not os.path.isfile(path)
        if is_special or os.path.realpath(path) != path:
            return False
    return True
