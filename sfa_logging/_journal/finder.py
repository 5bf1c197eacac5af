"""Finding runs and sessions, in a log and among the journals beside it.

A run's line, an `Entry`, is the record that it adds to the execution log when it ends. Its journal
is the file of its events, and its head is what the first of those says. A worker is a child process
that has a journal and never a line.
"""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

from sfa_logging._base.errors import NotFoundError
from sfa_logging._base.runtime import milliseconds_between
from sfa_logging._base.text import format_timestamp
from sfa_logging._journal.events import Event
from sfa_logging._journal.file import (
    Journal,
    JournalError,
    journal_folder,
    list_journals,
)
from sfa_logging._journal.fold import JournalCursor, JournalFold, agree_with_line, first_event
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.skimming import skim
from sfa_logging._journal.workers import may_be_worker
from sfa_logging._log.entry import LONGEST_CHAIN, Entry, SkippedLines
from sfa_logging._log.query import Query
from sfa_logging._log.search import search
from sfa_logging._masking.values import summarize

# File times come from a coarser clock than events do.
CLOCK_SLACK_SECONDS = 2
# A session of up to this many lines is found and read in one pass over the log.
_MOST_KEPT = 2000


class RunHead(NamedTuple):
    """What a journal's first event says. `written` is the time of its last write."""

    run_id: str
    session_id: str
    parent_run_id: str | None
    depth: int
    start_time: float
    written: float
    is_worker: bool = False


class RunFinder:
    """Finds runs in a log, and in the journals beside it. It creates nothing.

    Files that are not readable journals are passed over, except by `load`.

    A reference is a run id, a session id, a unique prefix of either, or `last`. The kind that is
    asked for is tried first. `naming` adds paths.
    """

    def __init__(self, log_path: str, *, except_run: str = "") -> None:
        self.log_path = log_path
        self._except_run = except_run
        self.skipped = SkippedLines()
        self.damage: dict[str, str] = {}  # what is wrong with the journals that were loaded
        self._cursors: dict[str, JournalCursor] | None = None

    def following(self) -> RunFinder:
        """Return a finder that keeps the runs it loads, and from then on reads only what is new."""
        import copy  # Only the viewer needs it, and every command would pay for it.

        finder = copy.copy(self)
        finder._cursors = {}
        return finder

    @classmethod
    def beside(cls, journal: Journal) -> RunFinder:
        """Return a finder of the runs in a journal's folder, which has no log to search."""
        return cls(os.path.dirname(journal.path) + ".none")  # Any name beside it leads there.

    def search(self, query: Query) -> Iterator[Entry]:
        """Yield the lines that match, newest first. `skipped` counts those that were broken."""
        self.skipped = SkippedLines()
        return search(self.log_path, query, self.skipped)

    def notices(self) -> list[str]:
        """Say what was broken in the files that have been read."""
        notices = [self.skipped.untold(), *self.damage.values()]
        return [notice for notice in notices if notice]

    def run(self, reference: str) -> RecordedRun:
        """Load a run; for a session, its top run. Raises `NotFoundError`."""
        matches = self.matching(reference)
        if len(matches) != 1 and reference:
            heads = [head for head in self.heads() if head.session_id.startswith(reference)]
            sessions = {head.session_id for head in heads}
            if reference in sessions or (sessions and not matches):
                session = only_match("session", reference, sessions)
                members = [head for head in heads if head.session_id == session]
                return self.load(_top_run_id(members))
        if not matches and not self.ids():
            raise NotFoundError("no run has been recorded; switch it on with SFA_LOGGING_RECORD=1")
        return self.load(only_match("recorded run", reference, matches))

    def session(self, reference: str) -> tuple[str, Iterable[Entry]]:
        """Return a session's id and its lines, newest first. Raises `NotFoundError`."""
        if reference == "last":
            session = self._last_session()
            return session, self.search(Query(session=session))
        if not reference:
            raise NotFoundError("the session id is empty")
        found = self.search(Query(session_prefix=reference))
        kept = list(islice(found, _MOST_KEPT))
        ids = {entry.session_id for entry in kept}
        if reference not in ids:  # An older line may yet have exactly this id, or another one.
            for entry in found:
                if entry.session_id == reference or len(ids) < _MOST_KEPT:
                    ids.add(entry.session_id)
        is_ambiguous = len(ids) > 1 and reference not in ids
        if not ids or (is_ambiguous and self.has(reference)):
            return self._session_by_runs(reference)
        session = only_match("session", reference, ids)
        if len(kept) == _MOST_KEPT:
            return session, self.search(Query(session=session))
        return session, [entry for entry in kept if entry.session_id == session]

    def _last_session(self) -> str:
        """Return the session of the last line, or of a run without a line that began later."""
        entry = next((entry for entry in self.search(Query()) if entry.session_id), None)
        ended = entry.end_time if entry else 0
        later = (run for run in self.unended(ended) if run.start_time > ended)
        last = max(later, key=lambda run: run.start_time, default=entry)
        if last:
            return last.session_id
        advice = "`sfa-log` alone says how to start"
        raise NotFoundError(f"there is no run in {self.log_path} yet; {advice}")

    def _session_by_runs(self, reference: str) -> tuple[str, list[Entry]]:
        """Find a session by its journals, or by the id of one of its runs."""
        heads = list(self.heads())
        ids = {head.session_id for head in heads if head.session_id.startswith(reference)}
        if not ids or (reference not in ids and self.has(reference)):
            ids = self._sessions_of_runs(reference, heads)
        session = only_match("session", reference, ids)
        entries = list(self.search(Query(session=session)))
        # A run's journal can outlive its line.
        logged = {entry.run_id for entry in entries}
        members = [head for head in heads if head.session_id == session]
        for run in self._loaded(head for head in members if head.run_id not in logged):
            if run.exit_code is not None:
                entries.append(entry_for(run))
        return session, entries

    def _sessions_of_runs(self, prefix: str, heads: list[RunHead]) -> set[str]:
        """Return the session of the run with this id, or else of all whose ids begin with it."""
        sessions = {}
        for head in heads:
            if head.run_id.startswith(prefix):
                sessions[head.run_id] = head.session_id
        if prefix not in sessions:  # A run's line can outlive its journal.
            for entry in islice(self.search(Query(run_prefix=prefix)), _MOST_KEPT):
                sessions[entry.run_id or ""] = entry.session_id
        if prefix in sessions:
            return {sessions[prefix]}
        return set(sessions.values())

    def behind(self, entry: Entry) -> RecordedRun | None:
        """Load the recorded run behind a line; None if there is none, or none any more."""
        run_id = entry.run_id
        if not (run_id and is_file_name(run_id)):
            return None
        has_ended = entry.record["exitCode"] is not None  # If not, `entry_for` has made it up.
        with self.passing_over(run_id):
            run = self.load(run_id, entry if has_ended else None)
            # An id that the user chose can be used again once its journal is pruned.
            if run.session_id == entry.session_id:
                return run
        return None

    def skim_behind(self, entry: Entry, *, with_tools: bool) -> RecordedRun | None:
        """Like `behind`, but quicker: the run may have nothing but its calls and their figures."""
        if entry.run_id and is_file_name(entry.run_id):
            with suppress(OSError, JournalError):
                run = skim(self.journal(entry.run_id), with_tools=with_tools)
                if run and run.session_id == entry.session_id:
                    return run
        return self.behind(entry)

    def process_behind(self, entry: Entry) -> dict[str, Any] | None:
        """Return the `process` of the recorded run behind a line. It reads only the first event."""
        if entry.run_id and is_file_name(entry.run_id):
            with suppress(OSError, JournalError):
                journal = self.journal(entry.run_id)
                _, start = first_event(journal.events(), journal.path)
                if start["sessionId"] == entry.session_id:
                    return dict(start["process"])
        return None

    def ids(self, since: float = 0) -> list[str]:
        """Return the run ids, the one written last first."""
        return [run_id for _, run_id in self._by_time(since)]

    def matching(self, reference: str) -> list[str]:
        """Return the ids that a whole run id, a prefix or `last` may stand for."""
        if self.has(reference):
            return [reference]
        if reference == "last":
            runs = (head.run_id for head in self.heads() if not head.is_worker)
            return list(islice(runs, 1))
        return [run_id for run_id in self.run_ids() if reference and run_id.startswith(reference)]

    def load(self, run_id: str, entry: Entry | None = None) -> RecordedRun:
        """Load a run whose id came from `ids`, `matching` or `heads`.

        `entry` is its line, which makes up for what a damaged journal has lost. Without one, the
        line is looked up if it is needed.
        """
        cursors = {} if self._cursors is None else self._cursors
        if run_id not in cursors:
            journal = self.journal(run_id)
            try:
                cursors[run_id] = JournalCursor(journal)
            except JournalError as error:
                if not any(journal.events()):
                    raise
                self.damage[journal.path] = f"{error}; the rest is read"
                return without_start(journal, run_id, entry or self._line_of(run_id))
        run = cursors[run_id].run
        if run.status == "running":
            cursors[run_id].advance()
        if run.status == "killed" or run.has_gap:
            # A journal that only seems killed, because its end was cut off, has a line.
            if not entry and (run.has_gap or run.journal.was_let_go()):
                entry = self._line_of(run_id)
            if entry and entry.session_id == run.session_id:
                agree_with_line(run, entry)
        self._note_damage(run)
        return run

    def _note_damage(self, run: RecordedRun) -> None:
        path = run.journal.path
        if run.has_gap:
            self.damage[path] = f"{path} has lost events; totals are the line's"
        elif run.journal.skipped_lines == 1:
            self.damage[path] = f"skipped 1 broken line in {path}"
        elif run.journal.skipped_lines:
            self.damage[path] = f"skipped {run.journal.skipped_lines:,} broken lines in {path}"

    def _line_of(self, run_id: str) -> Entry | None:
        # This is no query of the caller's, so its broken lines are not counted in `skipped`.
        lines = search(self.log_path, Query(run_prefix=run_id), SkippedLines())
        return next((entry for entry in lines if entry.run_id == run_id), None)

    def heads(self, since: float = 0) -> Iterator[RunHead]:
        """Yield the runs written to since a Unix time, the one written last first."""
        for written, run_id in self._by_time(since):
            head = self._head(run_id, written)
            if head:
                yield head

    def _head(self, run_id: str, written: float) -> RunHead | None:
        """Read a journal's first event; None if that fails, or if it is another run's."""
        with suppress(OSError, JournalError):
            journal = self.journal(run_id)
            _, start = first_event(journal.events(), journal.path)
            if start["runId"] == run_id:  # A copy under another name is the user's own.
                return head_of(start, written)
        return None

    def runs(self, since: float = 0) -> Iterator[RecordedRun]:
        """Load the runs one by one, the one written last first."""
        return self._loaded(self.heads(since))

    def unended(self, since: float = 0) -> Iterator[RecordedRun]:
        """Load the runs that have no line, because they are running or were killed."""
        runs = (head for head in self.heads(since) if not head.is_worker)
        heads = (head for head in runs if not self.journal(head.run_id).has_ended())
        return (run for run in self._loaded(heads) if run.exit_code is None)

    def worker_heads(self) -> Iterator[RunHead]:
        """Yield the heads of all workers. Their `written` is not looked up, and is 0."""
        for run_id in filter(may_be_worker, self.run_ids()):
            head = self._head(run_id, written=0)
            if head and head.is_worker:
                yield head

    def workers(self, session_id: str | None = None) -> Iterator[RecordedRun]:
        """Load the workers of a session, or of all."""
        heads = self.worker_heads()
        return self._loaded(head for head in heads if session_id in (None, head.session_id))

    def with_killed(self, lines: Iterable[Entry], query: Query) -> Iterator[Entry]:
        """Yield the lines, newest first, and among them a made-up one for each killed run.

        Only killed runs that match `query` are added. No journal is read before its turn.
        """
        since = query.earliest_time
        # The journals whose line has not come by, with the one that was written last at the end.
        waiting = {run_id: written for written, run_id in reversed(self._by_time(since))}

        def killed_after(moment: float) -> Iterator[Entry]:
            while waiting and next(reversed(waiting.values())) > moment:
                run_id, _ = waiting.popitem()
                entry = self._entry_if_killed(run_id)
                if entry and query.matches(entry):
                    yield entry

        for line in lines:
            if waiting:
                waiting.pop(line.run_id or "", None)
                yield from killed_after(line.end_time)
            yield line
        yield from killed_after(0)

    def _entry_if_killed(self, run_id: str) -> Entry | None:
        with suppress(OSError, JournalError):
            if not self.journal(run_id).has_ended() and not self._is_worker(run_id):
                run = self.load(run_id)
                if run.status == "killed" and run.run_id == run_id:
                    return entry_for(run)
        return None

    def _is_worker(self, run_id: str) -> bool:
        head = self._head(run_id, written=0)
        return head is not None and head.is_worker

    def started_by(self, run: RecordedRun) -> list[RecordedRun]:
        """Load the subagents and invocations below a run, each before those that it started."""
        return list(self._loaded(heads_below(run.run_id, self.heads(run.start_time))))

    def _loaded(self, heads: Iterable[RunHead]) -> Iterator[RecordedRun]:
        for head in heads:
            with self.passing_over(head.run_id):
                yield self.load(head.run_id)

    @contextmanager
    def passing_over(self, run_id: str) -> Iterator[None]:
        """Go on after a journal that cannot be read, and note it in `damage`."""
        try:
            yield
        except OSError:
            pass  # It may have been pruned meanwhile.
        except JournalError as error:
            self.damage[run_id] = f"{error}; {run_id} is read no further"

    def has(self, run_id: str) -> bool:
        """Tell whether there is a journal of this name."""
        return run_id in self.run_ids()

    def run_ids(self) -> Collection[str]:
        return list_journals(self.log_path).keys() - {self._except_run}

    def journal(self, run_id: str) -> Journal:
        return Journal(self._path_of(run_id))

    def _path_of(self, run_id: str) -> str:
        return f"{self._folder}{os.sep}{run_id}.jsonl"

    @cached_property
    def _folder(self) -> str:
        return journal_folder(self.log_path)

    def _by_time(self, since: float) -> list[tuple[float, str]]:
        """Return when each journal was last written to, and its run id, the latest first."""
        found = []
        earliest = since - CLOCK_SLACK_SECONDS
        for run_id, path in list_journals(self.log_path).items():
            try:
                written = os.stat(path).st_mtime
            except OSError:
                continue  # It may have been pruned meanwhile.
            if written >= earliest and run_id != self._except_run:
                found.append((written, run_id))
        return sorted(found, reverse=True)


def is_file_name(run_id: str) -> bool:
    """Tell whether an id from a line, which anyone may have written, can name a journal."""
    return os.path.basename(run_id) == run_id and run_id.isprintable()


def head_of(start: Event, written: float) -> RunHead:
    """Read a `run.start` event."""
    return RunHead(
        run_id=start["runId"],
        session_id=start["sessionId"],
        parent_run_id=start.get("parentRunId"),
        depth=start["depth"],
        start_time=start["time"],
        written=written,
        is_worker=start["process"].get("worker") is True,
    )


def heads_below(run_id: str, heads: Iterable[RunHead]) -> list[RunHead]:
    """Return a run's descendants in order of their start, each before those that it started."""
    latest_first_by_parent: dict[str | None, list[RunHead]] = {}
    for head in sorted(heads, key=lambda head: head.start_time, reverse=True):
        if head.run_id != run_id:
            latest_first_by_parent.setdefault(head.parent_run_id, []).append(head)
    found = []
    stack = latest_first_by_parent.pop(run_id, [])
    while stack:
        head = stack.pop()
        found.append(head)
        stack += latest_first_by_parent.pop(head.run_id, [])
    return found


def _top_run_id(session: list[RunHead]) -> str:
    """Return the run that began a session. Runs below an unrecorded subagent are deeper."""
    ids = {head.run_id for head in session}
    least_depth = min(head.depth for head in session)
    shallowest = [head for head in session if head.depth == least_depth]
    tops = [head.run_id for head in shallowest if head.parent_run_id not in ids]
    return only_match("top run", session[0].session_id, tops)


def only_match(what: str, prefix: str, matches: Collection[str]) -> str:
    """Return the id that is `prefix`, or the only one that begins with it, or say why not."""
    if prefix in matches:
        return prefix
    if not matches:
        raise NotFoundError(f"no {what} matches {prefix!r}")
    if len(matches) > 1:
        some = ", ".join(sorted(matches)[:3])
        if len(matches) > 3:
            some += ", ..."
        raise NotFoundError(f"{prefix!r} matches more than one {what}: {some}")
    return next(iter(matches))


def entry_for(run: RecordedRun) -> Entry:
    """Return what a journal knows of its run in the shape of a line.

    If the run has not ended, that has a `status` and a null `exitCode`. A killed run counts as
    failed, and ends at its last event; a running one ends now.
    """
    end_time = run.end_time
    if end_time is None:
        end_time = time.time()
    output = run.output
    if run.exit_code is None:
        exit_code = 1 if run.status == "killed" else 0
    else:
        exit_code = run.exit_code
        if output is None:
            output = run.problem
    record = {
        "timestamp": format_timestamp(end_time),
        "agent": run.agent,
        "version": run.version,
        "exitCode": _clamped(exit_code),
        "durationMs": milliseconds_between(run.start_time, end_time),
        "depth": _clamped(run.depth),
        "callChain": run.call_chain[-LONGEST_CHAIN:],
        "inputSummary": summarize(run.input),
        "outputSummary": summarize(output),
        "sessionId": run.session_id,
        "meta": run.meta_so_far(),
    }
    entry = Entry(record)
    if run.exit_code is None:
        entry.record.update(exitCode=None, status=run.status)
    if run.is_worker:
        entry.record["isWorker"] = True
    if run.duration_is_lower_bound:
        entry.record["durationIsLowerBound"] = True
    return entry


def is_worker(entry: Entry) -> bool:
    """Tell whether `entry_for` made an entry for a worker, which is no run of its own."""
    return "isWorker" in entry.record


def was_killed(entry: Entry) -> bool:
    """Tell whether `entry_for` made an entry for a killed run, whose time is a lower bound."""
    return entry.record["exitCode"] is None and entry.record.get("status") == "killed"


def _clamped(number: int) -> int:
    """Bring a number from a damaged journal into the range that `Entry` accepts."""
    return max(-(2**32), min(number, 2**32))


def without_start(journal: Journal, run_id: str, entry: Entry | None = None) -> RecordedRun:
    """Read a journal whose first line is lost. Its name and its run's line tell who ran."""
    events = journal.events()
    position, first = next(events)
    agent = run_id.rpartition("-")[0] or run_id
    start: Event = {
        "time": first["time"],
        "runId": run_id,
        "sessionId": run_id,
        "agent": agent,
        "version": "unknown",
        "depth": 0,
        "callChain": [agent],
        "process": {},
    }
    if entry:
        start.update(
            time=entry.start_time,
            sessionId=entry.session_id,
            parentRunId=entry.parent_run_id,
            agent=entry.agent,
            version=entry.version,
            depth=entry.depth,
            callChain=entry.call_chain,
        )
    fold = JournalFold(journal, 0, start)
    fold.run.input_position = None
    fold.extend(chain([(position, first)], events))
    if fold.run.status == "running" and not journal.has_writer():
        fold.close("killed", fold.latest_time)
    return fold.run
