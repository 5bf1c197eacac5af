"""Keeping the pages' data up with the log and the journals, by reading only what they gain."""

from __future__ import annotations

import time
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from sfa_logging._base.errors import NotFoundError
from sfa_logging._history.timeline import timeline
from sfa_logging._history.tree import build_tree
from sfa_logging._journal.file import JournalError
from sfa_logging._journal.finder import RunFinder, entry_for
from sfa_logging._journal.fold import first_event
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.naming import FileFinder
from sfa_logging._log.entry import Entry, SkippedLines
from sfa_logging._log.follow import Follower
from sfa_logging._log.query import Query
from sfa_logging._log.search import real_file
from sfa_logging._views.report.details import details_data
from sfa_logging._views.report.overview import MOST_RUNS, HistoryPage
from sfa_logging._views.report.pool import ValuePool
from sfa_logging._views.report.sent_rows import SentRows
from sfa_logging._views.report.session import SessionPage, SessionReaders


class _JournalNews(NamedTuple):
    """The run ids of the journals that have appeared, with their sessions' ids, and have gone."""

    new: dict[str, str]
    deleted: set[str]


class _LogWatcher:
    """Watches a log and its journals. `lines` has the latest that match a query, oldest first."""

    def __init__(self, finder: RunFinder, query: Query, limit: int | None) -> None:
        self._finder = finder
        self._limit = limit
        self._seen_run_ids: set[str] = set()
        self._follower: Follower | None = None
        path = real_file(finder.log_path)
        if path and not isinstance(finder, FileFinder):
            finder.skipped = SkippedLines()  # Each broken line is about to be met again.
            self._follower = Follower(path, query, finder.skipped)
            self.lines = self._follower.start(limit)
        else:  # A pack, a pipe or a device gains nothing that could be read.
            self.lines = list(islice(finder.search(query), limit))[::-1]

    def read_new_lines(self) -> bool:
        """Add the log's new lines to `lines`, and tell whether there were any, if only broken."""
        if self._follower is None:
            return False
        skipped_before = self._finder.skipped.count
        new_lines = list(self._follower.poll())
        self.lines += new_lines
        if self._limit:
            del self.lines[: -self._limit]
        return bool(new_lines) or self._finder.skipped.count > skipped_before

    def look_at_journals(self) -> _JournalNews:
        """Tell what has changed since the last look. A journal counts once it has a first line."""
        present = set(self._finder.run_ids())
        news = _JournalNews(new={}, deleted=self._seen_run_ids - present)
        self._seen_run_ids -= news.deleted
        for run_id in present - self._seen_run_ids:
            with suppress(OSError, JournalError):
                journal = self._finder.journal(run_id)
                _, start = first_event(journal.events(), journal.path)
                self._seen_run_ids.add(run_id)
                if start["runId"] == run_id:  # Otherwise it is the user's copy of another.
                    news.new[run_id] = start["sessionId"]
        return news


def _version_after(version: int) -> int:
    """Take the time, so that a session which is read anew repeats no version that a tab has."""
    return max(version + 1, time.time_ns())


def _load_if_there(finder: RunFinder, run_id: str) -> RecordedRun | None:
    """Return None for a run that has been pruned or suppressed meanwhile."""
    with suppress(OSError, JournalError):
        return finder.load(run_id)
    return None


class LiveSession:
    """One session as it goes on. `version` changes with it, and while a run's clock is going."""

    def __init__(self, finder: RunFinder, session_id: str) -> None:
        self.version = 0
        self._id = session_id
        self._finder = finder.following()
        self._watcher = _LogWatcher(self._finder, Query(session=session_id), limit=None)
        self._run_ids: list[str] = []
        self._readers = SessionReaders()
        self._page: SessionPage | None = None
        self._sent = SentRows(id_name="key")

    def advance(self) -> SessionPage | None:
        """Return the session as it is now; None if nothing tells of it."""
        has_new_lines = self._watcher.read_new_lines()
        journals = self._watcher.look_at_journals()
        run_ids = [run_id for run_id in self._run_ids if run_id not in journals.deleted]
        was_pruned = run_ids != self._run_ids
        if was_pruned:  # Forget all that was read of the journals.
            self._finder = self._finder.following()
            self._readers = SessionReaders()
        new_run_ids = [run_id for run_id, session in journals.new.items() if session == self._id]
        self._run_ids = run_ids + new_run_ids
        may_have_changed = self._page is None or self._page.is_going_on
        if has_new_lines or new_run_ids or was_pruned or may_have_changed:
            self._page = self._read_page()
            self.version = _version_after(self.version)
        return self._page

    def now(self) -> SessionPage:
        """Like `advance`, but raise `NotFoundError` if nothing tells of the session."""
        page = self.advance()
        if page is None:
            raise NotFoundError("There is no such session, or all of its runs have been pruned.")
        return page

    def _read_page(self) -> SessionPage | None:
        lines = self._watcher.lines
        logged = {line.run_id for line in lines}
        unlogged = [run_id for run_id in self._run_ids if run_id not in logged]
        runs = [_load_if_there(self._finder, run_id) for run_id in unlogged]
        roots = build_tree(lines, [run for run in runs if run])
        rows = timeline(self._finder, roots, with_exchanges=True)
        if not rows:
            return None
        return SessionPage(self._id, rows, self._readers)

    def data(self, known_version: str | None) -> dict[str, Any]:
        """Return the page as of the last `advance`, without the rows of a version that is known."""
        page = self._page or self.now()
        return self._sent.without_known_rows(page.data(page.rows), self.version, known_version)

    def details(self, keys: list[str]) -> dict[str, Any]:
        """Return the details of some rows as they were last shown, or without `keys` of all."""
        page = self._page or self.now()
        rows = page.rows
        if keys:
            rows = [page.by_key[key] for key in keys if key in page.by_key]
        return details_data(page, rows, ValuePool(is_limited=False))


class LiveHistory:
    """The runs that match a query: those that have ended or were killed, and those that go on."""

    def __init__(self, finder: RunFinder, query: Query) -> None:
        self.version = 0
        self._finder = finder
        self._query = query
        self._watcher = _LogWatcher(finder, query, limit=MOST_RUNS + 1)
        self._page = HistoryPage(finder, query)
        # Each running agent has a finder of its own, so that its spans are let go when it ends.
        self._running: dict[str, RunFinder] = {}
        self._killed: list[Entry] = []
        self._labels: dict[str, Any] = {}
        self._data: dict[str, Any] = {}
        self._sent = SentRows(id_name="id")

    def advance(self) -> None:
        """Take in what has happened since the last call."""
        journals = self._watcher.look_at_journals()
        self._killed = [entry for entry in self._killed if entry.run_id not in journals.deleted]
        for run_id in journals.deleted:
            self._running.pop(run_id, None)
        for run_id in journals.new:
            if not self._finder.journal(run_id).has_ended():
                self._running[run_id] = self._finder.following()
        was_any_running = bool(self._running)
        running = self._read_running()
        # Lines are read last, so that a run which has just ended is not missed in both places.
        has_new_lines = self._watcher.read_new_lines()
        has_new_labels = self._read_labels()
        if has_new_lines or has_new_labels or was_any_running or any(journals) or not self.version:
            lines = self._watcher.lines
            logged = {line.run_id for line in lines}
            unlogged = [entry for entry in running + self._killed if entry.run_id not in logged]
            oldest_first = sorted(lines + unlogged, key=lambda entry: entry.timestamp)
            self._data = self._page.data(reversed(oldest_first))
            self.version = _version_after(self.version)

    def _read_labels(self) -> bool:
        """Tell whether any run's labels have changed since the last call."""
        earlier = self._labels
        self._labels = self._page.labels().as_document()
        return self._labels != earlier

    def _read_running(self) -> list[Entry]:
        """Return the matching runs that still go on, and note those that have been killed."""
        running = []
        for run_id, finder in list(self._running.items()):
            run = _load_if_there(finder, run_id)
            if run is None or run.status != "running":
                del self._running[run_id]
            if run is None or run.exit_code is not None or run.is_worker:
                continue
            entry = entry_for(run)
            if not self._query.matches(entry):
                continue
            if run.status == "running":
                running.append(entry)
            else:
                self._killed.append(entry)
        return running

    def data(self, known_version: str | None) -> dict[str, Any]:
        """Return the page as of the last `advance`, without the rows of a version that is known."""
        return self._sent.without_known_rows(self._data, self.version, known_version)
