"""Finding runs and sessions, in a log and among the journals beside it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from sfa_logging._base.errors import NotFoundError
from sfa_logging._journal.file import Journal, JournalError, journal_path, list_journals
from sfa_logging._journal.fold import first_event, load_run
from sfa_logging._journal.model import RecordedRun
from sfa_logging._log.entry import Entry, Skipped
from sfa_logging._log.query import Query
from sfa_logging._log.search import search

# File times come from a coarser clock than events do.
CLOCK_SLACK_SECONDS = 2
# A session of up to this many lines is found and read in one pass over the log.
_MOST_KEPT = 2000
NOTHING_RECORDED = "no run has been recorded; switch it on with SFA_LOGGING_RECORD=1"


@dataclass(frozen=True, slots=True)
class RunHead:
    """What a journal's first event says. `written` is the time of its last write."""

    run_id: str
    session_id: str
    parent_run_id: str | None
    start_time: float
    written: float
    path: str


class RunFinder:
    """Files that are not readable journals are passed over, except by `load`. Creates nothing."""

    def __init__(self, log_path: str) -> None:
        self.log_path = log_path
        self.skipped = Skipped()

    def search(self, query: Query) -> Iterator[Entry]:
        """Yield the lines that match, newest first. `skipped` counts those that were broken."""
        self.skipped = Skipped()
        return search(self.log_path, query, self.skipped)

    def run(self, reference: str) -> RecordedRun:
        """Load a run by its id, a unique prefix of it, or `last`. Raises `NotFoundError`."""
        matches = self.matching(reference)
        if not matches and not self.ids():
            raise NotFoundError(NOTHING_RECORDED)
        if not matches:
            advice = "a run id is the agent's name and a number; `sfa-log tree` takes a session's"
            raise NotFoundError(f"no recorded run matches {reference!r} ({advice})")
        return self.load(only_match("recorded run", reference, matches))

    def session(self, reference: str) -> tuple[str, Iterable[Entry]]:
        """Return the id for a whole id, a unique prefix or `last`, and its lines, newest first."""
        if reference == "last":
            session = self._last_session()
            return session, self.search(Query(session=session))
        if not reference:
            raise NotFoundError("the session id is empty")
        found = self.search(Query(session_prefix=reference))
        kept = list(islice(found, _MOST_KEPT))
        ids = {entry.session_id for entry in kept}
        for entry in () if reference in ids else found:
            if entry.session_id == reference or len(ids) < _MOST_KEPT:
                ids.add(entry.session_id)
        if not ids:
            ids = {run.session_id for run in self.unended() if run.session_id.startswith(reference)}
        session = reference if reference in ids else only_match("session", reference, ids)
        if len(kept) == _MOST_KEPT:
            return session, self.search(Query(session=session))
        return session, [entry for entry in kept if entry.session_id == session]

    def _last_session(self) -> str:
        entry = next((entry for entry in self.search(Query()) if entry.session_id), None)
        ended = entry.end_time if entry else 0
        later = (run for run in self.unended(ended) if run.start_time > ended)
        if last := max(later, key=lambda run: run.start_time, default=entry):
            return last.session_id
        advice = "`sfa-log` alone says how to start"
        raise NotFoundError(f"there is no run in {self.log_path} yet; {advice}")

    def behind(self, entry: Entry) -> RecordedRun | None:
        """Load the recorded run behind a line; None if there is none, or none any more."""
        run_id = entry.run_id
        if run_id and os.path.basename(run_id) == run_id and run_id.isprintable():
            with suppress(OSError, JournalError):
                # An id that the user chose can be used again once its journal is pruned.
                if (run := self.load(run_id)).session_id == entry.session_id:
                    return run
        return None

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

    def runs(self, since: float = 0) -> Iterator[RecordedRun]:
        """Load the runs one by one, the one written last first."""
        return _loaded(self.heads(since))

    def unended(self, since: float = 0) -> Iterator[RecordedRun]:
        """Load the runs that have no line, because they are running or were killed."""
        heads = (head for head in self.heads(since) if not Journal(head.path).has_ended())
        return (run for run in _loaded(heads) if run.exit_code is None)

    def started_by(self, run: RecordedRun) -> list[RecordedRun]:
        """Load the subagents and invocations below a run, each before those that it started."""
        by_parent: dict[str | None, list[RunHead]] = {}
        for head in sorted(self.heads(run.start_time), key=lambda head: -head.start_time):
            if head.run_id != run.run_id:
                by_parent.setdefault(head.parent_run_id, []).append(head)
        found, pending = [], by_parent.pop(run.run_id, [])
        while pending:
            found.append(pending.pop())
            pending += by_parent.pop(found[-1].run_id, [])
        return list(_loaded(found))

    def _by_time(self, since: float) -> list[tuple[float, str, str]]:
        found = []
        for run_id, path in list_journals(self.log_path).items():
            with suppress(OSError):
                if (written := os.path.getmtime(path)) >= since - CLOCK_SLACK_SECONDS:
                    found.append((written, run_id, path))
        return sorted(found, reverse=True)


def _loaded(heads: Iterable[RunHead]) -> Iterator[RecordedRun]:
    for head in heads:
        with suppress(OSError, JournalError):  # It may have been pruned meanwhile.
            yield load_run(head.path)


def only_match(what: str, prefix: str, matches: Collection[str]) -> str:
    """Return the one id that begins with `prefix`, or say why there is none."""
    if not matches:
        raise NotFoundError(f"no {what} matches {prefix!r}")
    if len(matches) > 1:
        some = ", ".join(sorted(matches)[:3]) + (", ..." if len(matches) > 3 else "")
        raise NotFoundError(f"{prefix!r} matches more than one {what}: {some}")
    return next(iter(matches))
