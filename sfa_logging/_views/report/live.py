"""Keeping the pages' data up with the log and the journals, by reading what they gain."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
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
from sfa_logging._views.report.details import Details, Logs
from sfa_logging._views.report.overview import MOST_RUNS, Overview
from sfa_logging._views.report.pool import Pool
from sfa_logging._views.report.session import Session


class _Watch:
    """The lines that match a query, oldest first, and the journals that have turned up."""

    def __init__(self, finder: RunFinder, query: Query, limit: int | None) -> None:
        self._finder, self._limit = finder, limit
        self._seen: set[str] = set()
        path = None if isinstance(finder, FileFinder) else real_file(finder.log_path)
        self._follower = Follower(path, query, finder.skipped) if path else None
        self.lines = (
            self._follower.start(limit)
            if self._follower
            else list(islice(finder.search(query), limit))[::-1]
        )

    def has_new_lines(self) -> bool:
        new = list(self._follower.poll()) if self._follower else []
        self.lines = (self.lines + new)[-(self._limit or 0) :]
        return bool(new)

    def new_journals(self) -> Iterator[tuple[str, str]]:
        """Yield each one's run id and session id, once its first line is there."""
        for run_id in set(self._finder.run_ids()) - self._seen:
            with suppress(OSError, JournalError):
                journal = self._finder.journal(run_id)
                _, start = first_event(journal.events(), journal.path)
                self._seen.add(run_id)
                if start["runId"] == run_id:
                    yield run_id, start["sessionId"]


def _loaded(finder: RunFinder, run_ids: Iterable[str]) -> Iterator[RecordedRun]:
    for run_id in run_ids:
        with suppress(OSError, JournalError):  # It has been pruned or suppressed.
            yield finder.load(run_id)


class LiveSession:
    """`version` tells one state from another. While a run goes on, so does its clock."""

    def __init__(self, finder: RunFinder, session_id: str) -> None:
        self._finder, self._id = finder.following(), session_id
        self._watch = _Watch(self._finder, Query(session=session_id), None)
        self._run_ids: list[str] = []
        self._logs = Logs()
        self._session: Session | None = None
        self._conversations = ConversationFinder()
        self.version = 0

    def advance(self) -> Session | None:
        """Return the session as it is now; None if nothing tells of it."""
        has_new_lines = self._watch.has_new_lines()
        new = [run_id for run_id, session in self._watch.new_journals() if session == self._id]
        self._run_ids += new
        rows = self._session.rows if self._session else []
        if has_new_lines or new or not rows or any(row.status == "running" for row in rows):
            lines = self._watch.lines
            logged = {line.run_id for line in lines}
            runs = _loaded(self._finder, (each for each in self._run_ids if each not in logged))
            rows = timeline(self._finder, build_tree(lines, runs))
            self._session = Session(self._id, rows, self._conversations) if rows else None
            self.version = time.time_ns()
        return self._session

    def details(self, keys: list[str]) -> dict[str, Any]:
        """Return those of some rows as they were last shown, or without `keys` of all."""
        if not (session := self._session or self.advance()):
            return {"rows": {}, "pool": []}
        pool = Pool(is_limited=False)
        details = Details(pool, self._logs)
        rows = filter(None, map(session.by_key.get, keys)) if keys else session.rows
        return session.packed({row: details.of(row) for row in rows}, pool)


class LiveHistory:
    """The runs that match a query: those that have ended or were killed, and those that go on."""

    def __init__(self, finder: RunFinder, query: Query) -> None:
        self._finder, self._query = finder, query
        self._watch = _Watch(finder, query, MOST_RUNS + 1)
        self._overview = Overview(finder)
        self._running: dict[str, RunFinder] = {}  # A finder each, to let go of an ended run.
        self._killed: list[Entry] = []
        self._entries: list[Entry] = []
        self.version = 0

    def advance(self) -> None:
        for run_id, _ in self._watch.new_journals():
            if not self._finder.journal(run_id).has_ended():
                self._running[run_id] = self._finder.following()
        was_busy = bool(self._running)
        running: list[Entry] = []
        for run_id, finder in list(self._running.items()):
            run = next(_loaded(finder, [run_id]), None)
            if run and run.exit_code is None:
                found = running if run.status == "running" else self._killed
                found.extend(filter(self._query.matches, [entry_for(run)]))
            if not (run and run.status == "running"):
                del self._running[run_id]
        if self._watch.has_new_lines() or was_busy or not self.version:
            logged = {line.run_id for line in self._watch.lines}
            unlogged = (each for each in running + self._killed if each.run_id not in logged)
            self._entries = sorted([*self._watch.lines, *unlogged], key=lambda e: e.timestamp)
            self.version = time.time_ns()

    def page(self) -> dict[str, Any]:
        return self._overview.page(reversed(self._entries))
