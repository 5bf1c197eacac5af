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
from sfa_logging._base.files import RealFiles
from sfa_logging._base.repeat_delay import RepeatDelay
from sfa_logging._base.runtime import ErrorBoundary, time_ns, warn
from sfa_logging._journal.events import Event
from sfa_logging._journal.file import journal_path
from sfa_logging._journal.fold import JournalFold
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.writer import JournalWriter
from sfa_logging._masking.repeats import clean_sparingly
from sfa_logging._masking.values import clean_name
from sfa_logging._process import Signals
from sfa_logging._recording.content import is_only_content, without_content
from sfa_logging._recording.events import RunDescription, new_event

_T = TypeVar("_T")
Listener = Callable[[Event], None]

_RECORDING = ErrorBoundary("record an event")


class NextStep(enum.Enum):
    """What a run is about to do when its hooks between steps are called."""

    LLM_CALL = enum.auto()
    RUN_END = enum.auto()


class Recorder:
    """Writes one run's events in order, from any thread.

    This is the error boundary of recording: `note` cleans users' values and never raises, and
    only `add` may raise. If the description's run id is taken, `run.run_id` is another.
    """

    def __init__(self, description: RunDescription, log_path: str) -> None:
        self.level = logging.INFO  # of the messages that are recorded
        # Work that has to be recorded before the run's end, such as a stream still being read.
        self.before_end: set[Callable[[], None]] = set()
        # Called before each LLM call is recorded and sent, and once before the run's end. They
        # run outside the lock, so they may be slow and may record events. Threads that call a
        # model at the same time also call the hooks at the same time.
        self.between_steps: list[Callable[[NextStep], None]] = []
        # Called with each event once it is in the journal, while the lock is held.
        self.listeners: list[Listener] = []
        self._companions: dict[object, Any] = {}
        self._span_numbers = itertools.count(1)
        self._lock = threading.RLock()
        self._queue: deque[Event] = deque()
        self._repeat_delay: RepeatDelay[Event] = RepeatDelay()
        self._is_busy = False
        self._is_closed = False
        start = description.start_event()
        if not settings.get("recordContent"):
            start = without_content(start)
        self._create_journal(start, log_path, totals_only=True)

    def _create_journal(self, start: Event, log_path: str, *, totals_only: bool) -> None:
        """Begin a journal with the start event, under another run id if that one is taken."""
        run_id = start["runId"]
        journal = JournalWriter(log_path, run_id)
        while not journal.create():
            run_id = _another_id(run_id)
            journal = JournalWriter(log_path, run_id)
        start = {**start, "runId": run_id}
        self._journal = journal
        position = journal.append(start)
        self._fold = JournalFold(journal, position, start, totals_only=totals_only)

    @property
    def run(self) -> RecordedRun:
        """The run so far. Until `retell` is called, it keeps totals and not every span."""
        return self._fold.run

    def companion(self, kind: Callable[[Recorder], _T]) -> _T:
        """Return this run's one instance of a class, which is built on first use."""
        if kind not in self._companions:
            self._companions.setdefault(kind, kind(self))  # Another thread may have been first.
        instance: _T = self._companions[kind]
        return instance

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
            event = new_event(kind)
            if fields:
                event.update(fields)
            for key, value in values.items():
                event[key] = clean_sparingly(value)
            self.add(event)

    def note_edge(self, source: object, target: object, outcome: object) -> None:
        """Record that the agent went from one node to another."""
        fields: Event = {"from": clean_name(source), "to": clean_name(target), "outcome": None}
        if outcome is not None:
            fields["outcome"] = clean_name(outcome)
        self.note("edge", fields)

    def note_artifact(self, path: str | os.PathLike[str], description: object) -> None:
        """Record that the run has produced a file or folder."""
        with ErrorBoundary("record an artifact"):
            self.note("artifact", path=settings.as_path(path), description=str(description))

    def add(self, event: Event) -> None:
        """Add an event that is whole, plain and masked. Unlike `note`, this may raise."""
        self._queue.append(event)
        self.exclusively()  # With no action, it only delivers the queue.

    def exclusively(self, action: Callable[[], None] | None = None) -> None:
        """Take the lock, call `action`, and then deliver the queued events.

        A logging filter, finaliser or signal handler may record an event in the middle of this, on
        the same thread. That inner call returns at once, and the outer one delivers its event.
        """
        with Signals.get(), self._lock:
            if self._is_busy:
                return
            self._is_busy = True
            try:
                RealFiles.get().ensure()
                if action:
                    action()
                while self._queue:
                    self.deliver(self._queue.popleft())
            finally:
                self._is_busy = False

    def deliver(self, event: Event) -> None:
        """Write an event ahead of the queued ones. Call it inside `exclusively`."""
        messages = []
        if event["type"] == "log":
            messages.append(event["message"])
        # A message that only repeats recent ones waits, as it may report our own last write.
        for due in self._repeat_delay.due(event, messages):
            self._write(due)

    def _write(self, event: Event) -> None:
        if self._is_closed:
            return
        if not self.run.has_content:
            if is_only_content(event):
                return
            event = without_content(event)
        is_last = event["type"] == "run.end"
        is_read_back = not self._fold.totals_only  # Layouts read payloads from the journal.
        position = self._journal.append(event, is_needed=is_last or is_read_back)
        self._fold.apply(position, event)
        self._is_closed = is_last
        for listener in self.listeners:
            listener(event)

    def retell(self, listener: Listener) -> None:
        """Give a new listener every event so far. Call it inside `exclusively`.

        `run` is built again along with it, and from here on has all of its spans.
        """
        events = self._journal.events()
        position, start = next(events)
        self._fold = JournalFold(self._journal, position, start)
        listener(start)
        for position, event in events:
            self._fold.apply(position, event)
            listener(self._journal.whole(event, shared=True))

    def is_at(self, log_path: str) -> bool:
        """Tell whether the journal is in the folder that belongs to this execution log."""
        return journal_path(log_path, self.run.run_id) == self._journal.path

    def rewrite(self, log_path: str, run_id: str, change: Callable[[Event], Event]) -> None:
        """Replace the journal by one with the changed events. Call it inside `exclusively`.

        The old journal goes only when the new one is whole.
        """
        old = self._journal
        totals_only = self._fold.totals_only
        # Streams stay packed, since a secret may be split over two of their raw events.
        start, *later = [change(old.whole(event, shared=True)) for _, event in old.events()]
        if start["process"].get("recordContent") is False:
            later = [event for event in later if not is_only_content(event)]
        if run_id == self.run.run_id and self.is_at(log_path):
            start_position, *positions = old.replace_events([start, *later])
            self._fold = JournalFold(old, start_position, start, totals_only=totals_only)
        else:
            self._create_journal({**start, "runId": run_id}, log_path, totals_only=totals_only)
            positions = [self._journal.append(event) for event in later]
            old.discard()
        self._fold.extend(zip(positions, later, strict=True))

    def stop(self) -> None:
        """Take no further event."""
        with Signals.get(), self._lock:
            self._is_closed = True

    def close(self) -> None:
        """Let go of the journal, which shows readers that all of the run's files are whole."""
        self._journal.close()

    def discard(self) -> None:
        """Delete the journal."""
        with ErrorBoundary(f"remove {self._journal.path}"):
            self._journal.discard()

    def abandon(self) -> None:
        """In a forked child: leave the journal, and its lock, to the parent."""
        self._lock = threading.RLock()  # A thread that the child does not have may hold it.
        self._is_closed = True


def _another_id(taken: str) -> str:
    """Return the run id to try after one that is taken."""
    stem, _, number = taken.rpartition("-")
    if number.isdigit() and len(number) >= 19:  # Another run began in the same nanosecond.
        return f"{stem}-{int(number) + 1}"
    warn(f"the run id {taken} is taken; adding the time to it")
    return f"{taken}-{time_ns()}"
