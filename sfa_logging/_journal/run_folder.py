"""Finding recorded runs among the journals beside a log, without reading them whole."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from sfa_logging._journal.file import Journal, JournalError, journal_path, list_journals
from sfa_logging._journal.fold import first_event, load_run
from sfa_logging._journal.model import RecordedRun

# File times come from a coarser clock than events do.
_CLOCK_SLACK_SECONDS = 2


@dataclass(frozen=True, slots=True)
class RunHead:
    """What a journal's first event says. `written` is the time of its last write."""

    run_id: str
    session_id: str
    parent_run_id: str | None
    start_time: float
    written: float
    path: str


class RunFolder:
    """Files that are not readable journals are passed over, except by `load`. Creates nothing."""

    def __init__(self, log_path: str) -> None:
        self.log_path = log_path

    def ids(self, since: float = 0) -> list[str]:
        """Return the run ids, the one written last first."""
        return [run_id for _, run_id, _ in self._by_time(since)]

    def matching(self, reference: str) -> list[str]:
        """Return the ids that a whole id, a prefix or `last` may stand for."""
        journals = list_journals(self.log_path)
        if reference in journals:
            return [reference]
        if reference == "last":
            return [head.run_id for head in islice(self.heads(), 1)]
        return [run_id for run_id in journals if reference and run_id.startswith(reference)]

    def load(self, run_id: str) -> RecordedRun:
        """Load a run whose id came from `ids`, `matching` or `heads`."""
        return load_run(journal_path(self.log_path, run_id))

    def heads(self, since: float = 0) -> Iterator[RunHead]:
        """Yield the runs written to since a Unix time, the one written last first."""
        for written, run_id, path in self._by_time(since):
            with suppress(OSError, JournalError):
                _, start = first_event(Journal(path).events(), path)
                parent = start.get("parentRunId")
                if start["runId"] == run_id:  # A copy under another name is the user's own.
                    yield RunHead(run_id, start["sessionId"], parent, start["time"], written, path)

    def runs(self, *, session_id: str | None = None, since: float = 0) -> Iterator[RecordedRun]:
        """Load the runs one by one, the one written last first."""
        return _loaded(head for head in self.heads(since) if session_id in (None, head.session_id))

    def without_end(self, since: float = 0) -> Iterator[RecordedRun]:
        """Load the runs that have no line, because they are running or were killed."""
        heads = (head for head in self.heads(since) if not Journal(head.path).has_ended())
        return (run for run in _loaded(heads) if run.exit_code is None)

    def descendants(self, run: RecordedRun) -> dict[str, list[RecordedRun]]:
        """Return the recorded subagents and invocations below a run, by their parent's id."""
        by_parent: dict[str | None, list[RunHead]] = {}
        for head in sorted(self.heads(run.start_time), key=lambda head: head.start_time):
            by_parent.setdefault(head.parent_run_id, []).append(head)
        found, parents = {}, [run.run_id]
        while parents:
            parent = parents.pop()
            if heads := by_parent.pop(parent, None):
                found[parent] = list(_loaded(head for head in heads if head.run_id != run.run_id))
                parents += [child.run_id for child in found[parent]]
        return found

    def _by_time(self, since: float) -> list[tuple[float, str, str]]:
        found = []
        for run_id, path in list_journals(self.log_path).items():
            with suppress(OSError):
                if (written := os.path.getmtime(path)) >= since - _CLOCK_SLACK_SECONDS:
                    found.append((written, run_id, path))
        return sorted(found, reverse=True)


def _loaded(heads: Iterator[RunHead]) -> Iterator[RecordedRun]:
    for head in heads:
        with suppress(OSError, JournalError):  # It may have been pruned meanwhile.
            yield load_run(head.path)
