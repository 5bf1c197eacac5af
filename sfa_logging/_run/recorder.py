"""Taking a run's events, in order, into its journal, its model and on to listeners.

A recorder knows nothing of this process: the run may be another program's, and each event brings
its own ids and time.
"""

from __future__ import annotations

import enum
import itertools
import logging
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from sfa_logging._base import settings
from sfa_logging._base.clock import time_ns
from sfa_logging._base.diagnostics import ErrorBoundary, warn
from sfa_logging._base.files import RealFiles
from sfa_logging._base.repeat_delay import RepeatDelay
from sfa_logging._journal.events import Event
from sfa_logging._journal.file import journal_path
from sfa_logging._journal.fold import JournalFold
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.writer import JournalWriter
from sfa_logging._masking.repeats import clean_sparingly
from sfa_logging._masking.values import clean_name
from sfa_logging._process.ending import Signals
from sfa_logging._run.events import RunDescription, new_event

_T = TypeVar("_T")
Listener = Callable[[Event], None]

_RECORDING = ErrorBoundary("record an event")


class NextStep(enum.Enum):
    """What a run is about to do when its hooks between steps are called."""

    LLM_CALL = enum.auto()
    RUN_END = enum.auto()


class Recorder:
    """The boundary of recording: `note` cleans users' values, and only `add` raises.

    If the description's run id is taken, `run.run_id` is another.
    """

    def __init__(self, description: RunDescription, log_path: str) -> None:
        self.level = logging.INFO  # of the messages that are recorded
        # Work that has to be recorded before the run's end, such as a stream still being read.
        self.before_end: set[Callable[[], None]] = set()
        # Called before each LLM call is recorded and sent, and once before the run's end. They
        # run outside the lock, so they may be slow and may record events. Threads that call a
        # model at the same time also call the hooks at the same time.
        self.between_steps: list[Callable[[NextStep], None]] = []
        self.listeners: list[Listener] = []
        self._companions: dict[object, Any] = {}
        self._span_numbers = itertools.count(1)
        self._lock = threading.RLock()
        self._waiting: deque[Event] = deque()
        self._echoes: RepeatDelay[Event] = RepeatDelay()
        self._is_busy = self._is_closed = False
        self._begin(description.start_event(), log_path, totals_only=True)

    def _begin(self, start: Event, log_path: str, *, totals_only: bool) -> None:
        run_id = start["runId"]
        while not (journal := JournalWriter(log_path, run_id)).create():
            run_id = _another_id(run_id)
        start = {**start, "runId": run_id}
        self._journal = journal
        self._fold = JournalFold(journal, journal.append(start), start, totals_only=totals_only)

    @property
    def run(self) -> RecordedRun:
        return self._fold.run

    def companion(self, kind: Callable[[Recorder], _T]) -> _T:
        """Return this run's one object of a class that follows it, built on first use."""
        found: _T = self._companions.get(kind) or self._companions.setdefault(kind, kind(self))
        return found

    def run_hooks_before(self, step: NextStep) -> None:
        """Call each hook in `between_steps`. One that fails gives a warning and costs no other."""
        for hook in list(self.between_steps):
            with ErrorBoundary("record what happened between two steps"):
                hook(step)

    def new_span_id(self) -> str:
        return str(next(self._span_numbers))

    def note(self, kind: str, fields: dict[str, Any] | None = None, **values: object) -> None:
        """Add an event. `fields` must be plain and masked already; `values` are cleaned here."""
        with _RECORDING:
            event = {**new_event(kind), **(fields or {})}
            for key, value in values.items():
                event[key] = clean_sparingly(value)
            self.add(event)

    def note_edge(self, source: object, target: object, outcome: object) -> None:
        result = None if outcome is None else clean_name(outcome)
        self.note("edge", {"from": clean_name(source), "to": clean_name(target), "outcome": result})

    def note_artifact(self, path: str | os.PathLike[str], description: object) -> None:
        with ErrorBoundary("record an artifact"):
            self.note("artifact", path=settings.as_path(path), description=str(description))

    def add(self, event: Event) -> None:
        """Add an event that is whole, plain and masked. Unlike `note`, this may raise."""
        self._waiting.append(event)
        self.exclusively()

    def exclusively(self, action: Callable[[], None] | None = None) -> None:
        """Act, then deliver the waiting events. `deliver`, `retell` and `rewrite` need this.

        A filter, finaliser or signal handler that logs meanwhile only adds to the queue.
        """
        with Signals.get(), self._lock:
            if self._is_busy:
                return
            self._is_busy = True
            try:
                RealFiles.get().ensure()
                if action:
                    action()
                while self._waiting:
                    self.deliver(self._waiting.popleft())
            finally:
                self._is_busy = False

    def deliver(self, event: Event) -> None:
        for due in self._echoes.due(event, [event["message"]] if event["type"] == "log" else ()):
            self._write(due)

    def _write(self, event: Event) -> None:
        if self._is_closed:
            return
        is_last = event["type"] == "run.end"
        position = self._journal.append(event, is_needed=is_last or not self._fold.totals_only)
        self._fold.apply(position, event)
        self._is_closed = is_last
        for listener in self.listeners:
            listener(event)

    def retell(self, listener: Listener) -> None:
        """Tell a latecomer every event so far. From here on, `run` has all of its spans."""
        events = self._journal.events()
        position, start = next(events)
        self._fold = JournalFold(self._journal, position, start)
        listener(start)
        for position, event in events:
            self._fold.apply(position, event)
            listener(self._journal.whole(event, shared=True))

    def is_at(self, log_path: str) -> bool:
        return journal_path(log_path, self.run.run_id) == self._journal.path

    def rewrite(self, log_path: str, run_id: str, treat: Callable[[Event], Event]) -> None:
        """Put the events so far, treated, into a new journal that replaces the old one."""
        journal = self._journal  # There a stream is packed, so a secret in it is not in pieces.
        start, *later = (treat(journal.whole(event, shared=True)) for _, event in journal.events())
        self._journal.discard()
        self._begin({**start, "runId": run_id}, log_path, totals_only=self._fold.totals_only)
        for event in later:
            self._fold.apply(self._journal.append(event), event)

    def stop(self) -> None:
        """Take no further event."""
        with Signals.get(), self._lock:
            self._is_closed = True

    def close(self) -> None:
        """Let go of the journal, which shows readers that all of the run's files are whole."""
        self._journal.close()

    def discard(self) -> None:
        with ErrorBoundary(f"remove {self._journal.path}"):
            self._journal.discard()

    def abandon(self) -> None:
        """In a forked child: leave the journal, and its lock, to the parent."""
        self._lock, self._is_closed = threading.RLock(), True


def _another_id(taken: str) -> str:
    stem, _, number = taken.rpartition("-")
    if number.isdigit() and len(number) >= 19:  # Another run began in the same nanosecond.
        return f"{stem}-{int(number) + 1}"
    warn(f"the run id {taken} is taken; adding the time to it")
    return f"{taken}-{time_ns()}"
