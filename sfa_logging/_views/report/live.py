"""Keeping the pages' data up with the log and the journals, by reading only what they gain."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from sfa_logging._history.groups import ConversationFinder
from sfa_logging._history.timeline import timeline
from sfa_logging._history.tree import build_tree
from sfa_logging._journal.file import JournalError
from sfa_logging._journal.finder import RunFinder, entry_for
from sfa_logging._journal.fold import first_event
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.naming import FileFinder
from sfa_logging._log.entry import Entry
from sfa_logging._log.follow import Follower
from sfa_logging._log.query import Query
from sfa_logging._log.search import real_file
from sfa_logging._views.report.details import RowDetails
from sfa_logging._views.report.log_messages import SpanLogReader
from sfa_logging._views.report.overview import MOST_RUNS, HistoryPage
from sfa_logging._views.report.pool import ValuePool
from sfa_logging._views.report.session import SessionPage


class _LogWatcher:
    """Watches a log and its journals. `lines` has the latest that match a query, oldest first."""

    def __init__(self, finder: RunFinder, query: Query, limit: int | None) -> None:
        self._finder = finder
        self._limit = limit
        self._seen_run_ids: set[str] = set()
        self._follower: Follower | None = None
        path = real_file(finder.log_path)
        if path and not isinstance(finder, FileFinder):
            self._follower = Follower(path, query, finder.skipped)
            self.lines = self._follower.start(limit)
        else:  # A pack, a pipe or a device gains nothing that could be read.
            self.lines = list(islice(finder.search(query), limit))[::-1]

    def read_new_lines(self) -> bool:
        """Add the log's new lines to `lines`, and tell whether there were any."""
        if self._follower is None:
            return False
        new_lines = list(self._follower.poll())
        self.lines += new_lines
        if self._limit:
            del self.lines[: -self._limit]
        return bool(new_lines)

    def new_journals(self) -> Iterator[tuple[str, str]]:
        """Yield each new journal's run id and session id, once its first line is there."""
        for run_id in set(self._finder.run_ids()) - self._seen_run_ids:
            with suppress(OSError, JournalError):
                journal = self._finder.journal(run_id)
                _, start = first_event(journal.events(), journal.path)
                self._seen_run_ids.add(run_id)
                if start["runId"] == run_id:  # Otherwise it is the user's copy of another.
                    yield run_id, start["sessionId"]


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
        self._logs = SpanLogReader()
        self._conversations = ConversationFinder()
        self._page: SessionPage | None = None

    def advance(self) -> SessionPage | None:
        """Return the session as it is now; None if nothing tells of it."""
        has_new_lines = self._watcher.read_new_lines()
        journals = self._watcher.new_journals()
        new_run_ids = [run_id for run_id, session_id in journals if session_id == self._id]
        self._run_ids += new_run_ids
        if has_new_lines or new_run_ids or self._may_change_by_itself():
            self._page = self._read_page()
            self.version = time.time_ns()
        return self._page

    def _may_change_by_itself(self) -> bool:
        return self._page is None or any(row.status == "running" for row in self._page.rows)

    def _read_page(self) -> SessionPage | None:
        lines = self._watcher.lines
        logged = {line.run_id for line in lines}
        unlogged = [run_id for run_id in self._run_ids if run_id not in logged]
        runs = [_load_if_there(self._finder, run_id) for run_id in unlogged]
        rows = timeline(self._finder, build_tree(lines, [run for run in runs if run]))
        if not rows:
            return None
        return SessionPage(self._id, rows, self._conversations)

    def details(self, keys: list[str]) -> dict[str, Any]:
        """Return the details of some rows as they were last shown, or without `keys` of all."""
        page = self._page or self.advance()
        if page is None:
            return {"rows": {}, "pool": []}
        rows = page.rows
        if keys:
            rows = [page.by_key[key] for key in keys if key in page.by_key]
        pool = ValuePool(is_limited=False)
        details = RowDetails(pool, self._logs)
        by_key = {page.keys[row]: details.of(row) for row in rows}
        return {"rows": by_key, "pool": pool.entries}


class LiveHistory:
    """The runs that match a query: those that have ended or were killed, and those that go on."""

    def __init__(self, finder: RunFinder, query: Query) -> None:
        self.version = 0
        self._finder = finder
        self._query = query
        self._watcher = _LogWatcher(finder, query, limit=MOST_RUNS + 1)
        self._page = HistoryPage(finder)
        # Each running agent has a finder of its own, so that its spans are let go when it ends.
        self._running: dict[str, RunFinder] = {}
        self._killed: list[Entry] = []
        self._oldest_first: list[Entry] = []

    def advance(self) -> None:
        """Take in what has happened since the last call."""
        for run_id, _ in self._watcher.new_journals():
            if not self._finder.journal(run_id).has_ended():
                self._running[run_id] = self._finder.following()
        was_any_running = bool(self._running)
        running = self._read_running()
        # Lines are read last, so that a run which has just ended is not missed in both places.
        has_new_lines = self._watcher.read_new_lines()
        if has_new_lines or was_any_running or not self.version:
            lines = self._watcher.lines
            logged = {line.run_id for line in lines}
            unlogged = [entry for entry in running + self._killed if entry.run_id not in logged]
            self._oldest_first = sorted(lines + unlogged, key=lambda entry: entry.timestamp)
            self.version = time.time_ns()

    def _read_running(self) -> list[Entry]:
        """Return the matching runs that still go on, and note those that have been killed."""
        running = []
        for run_id, finder in list(self._running.items()):
            run = _load_if_there(finder, run_id)
            if run is None or run.status != "running":
                del self._running[run_id]
            if run is None or run.exit_code is not None:
                continue
            entry = entry_for(run)
            if not self._query.matches(entry):
                continue
            if run.status == "running":
                running.append(entry)
            else:
                self._killed.append(entry)
        return running

    def data(self) -> dict[str, Any]:
        return self._page.data(reversed(self._oldest_first))
