"""Recording one run: each event goes to its journal, into its model, and on to its layouts."""

from __future__ import annotations

import itertools
import logging
import os
import socket
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from sfa_logging._base import settings
from sfa_logging._base.clock import now
from sfa_logging._base.diagnostics import Boundary, report, warn
from sfa_logging._base.masking import mask
from sfa_logging._base.values import clean, clean_text, describe_error
from sfa_logging._recording.registry import Output
from sfa_logging._recording.signals import postponed
from sfa_logging._recording.spans import name_of, open_span
from sfa_logging._recording.state import RunState, new_run_id
from sfa_logging._storage.events import VERSION, Event
from sfa_logging._storage.execution_record import LOGGER_NAME
from sfa_logging._storage.fold import Fold
from sfa_logging._storage.journal import JournalWriter, journal_path
from sfa_logging._storage.model import LayoutNote, RecordedRun

_RECORDING = Boundary("record an event")
_LONGEST_ERROR = 2000
_LONGEST_TRACEBACK = 64 * 1024


class Layout(Protocol):
    """What a recorder asks of one run's files in one layout."""

    note: LayoutNote
    run: RecordedRun

    def start(self) -> None: ...
    def write(self, event: Event) -> None: ...
    def stop(self) -> None: ...
    def render(self) -> None: ...
    def remove(self) -> None: ...


class EventRecord(logging.LogRecord):
    """A journal event on its way through a layout's handler, whose filters can see `event`."""

    def __init__(self, event: Event, layout: Layout) -> None:
        name, level = event.get("logger", LOGGER_NAME), event.get("levelNumber", logging.INFO)
        super().__init__(name, level, "", 0, event.get("message", event["type"]), None, None)
        self.event = event
        self.layout = layout


@dataclass
class _Attached:
    handler: Output
    layout: Layout
    is_pinned: bool = False


class Recorder:
    """The boundary of recording: `record` cleans users' values, and nothing here raises."""

    def __init__(self, state: RunState, log_path: str) -> None:
        self.level = logging.INFO  # of the messages that are recorded
        # Work that has to be recorded before the run's end, such as a stream still being read.
        self.before_end: set[Callable[[], None]] = set()
        self._state = state
        self._span_numbers = itertools.count(1)
        self._lock = threading.RLock()
        self._waiting: deque[Event] = deque()
        self._is_busy = self._is_closed = False
        self._attached: dict[tuple[str, str], _Attached] = {}
        self._journal = _create_journal(state, log_path)
        start = _start_event(state)
        self._fold = Fold(self._journal, self._journal.append(start), start, totals_only=True)
        if state.spec is not None:
            self.record("run.spec", spec=state.spec)
        if state.output is not None:
            self.record("run.output", output=state.output)

    @property
    def run(self) -> RecordedRun:
        return self._fold.run

    def new_span_id(self) -> str:
        return str(next(self._span_numbers))

    def record(self, kind: str, fields: dict[str, Any] | None = None, **values: object) -> None:
        """Add an event. `fields` must be plain and masked already; `values` are cleaned here."""
        with _RECORDING:
            event = {"v": VERSION, "type": kind, "time": now(), **(fields or {})}
            for key, value in values.items():
                event[key] = clean(value)
            with postponed, self._lock:
                self._waiting.append(event)
                self._exclusively()

    def record_edge(self, source: object, target: object, outcome: object) -> None:
        result = None if outcome is None else name_of(outcome)
        self.record("edge", {"from": name_of(source), "to": name_of(target), "outcome": result})

    def record_artifact(self, path: str | os.PathLike[str], description: object) -> None:
        with Boundary("record an artifact"):
            self.record("artifact", path=settings.as_path(path), description=str(description))

    def record_message(self, record: logging.LogRecord, text: str, context: dict[str, Any]) -> None:
        span, error = open_span(self._state), record.exc_info and record.exc_info[1]
        fields = {
            "level": record.levelname,
            "levelNumber": record.levelno,
            "span": span.id if span else None,
            "traceback": self.describe_failure(error)["traceback"] if error else None,
        }
        self.record("log", fields, logger=str(record.name), message=text, context=context)

    @staticmethod
    def describe_failure(error: BaseException | str) -> dict[str, str]:
        """Return the masked `error` field of an event."""
        if isinstance(error, str):
            return {"message": clean_text(error, _LONGEST_ERROR)}
        return {
            "message": clean_text(describe_error(error), _LONGEST_ERROR),
            "type": type(error).__name__,
            "traceback": mask("".join(traceback.format_exception(error)))[-_LONGEST_TRACEBACK:],
        }

    def _exclusively(self, action: Callable[[], None] | None = None) -> None:
        """Act, then deliver the waiting events. The caller holds the lock.

        A filter, finaliser or signal handler that logs meanwhile only adds to the queue.
        """
        if self._is_busy:
            return
        self._is_busy = True
        try:
            if action:
                action()
            while self._waiting:
                event = self._waiting.popleft()
                if not self._is_closed:
                    self._deliver(event)
        finally:
            self._is_busy = False

    def _deliver(self, event: Event) -> None:
        self._fold.apply(self._journal.append(event), event)
        if self._fold.totals_only:
            self._journal.forget_unwritten()
        for attached in self._attached.values():
            _hand_over(attached, event)

    def follow(self, handlers: Iterable[Output], log_path: str) -> None:
        """Bring the run in line with the handlers that are set up now."""
        wanted = {(handler.kind, handler.real_path): handler for handler in handlers}

        def adjust() -> None:
            with Boundary("move the journal"):
                self._move_journal(log_path)
            for key in self._attached.keys() - wanted.keys():
                if not self._attached[key].is_pinned:
                    self._detach(self._attached.pop(key))
            for key, handler in wanted.items():
                if key in self._attached:
                    self._attached[key].handler = handler
                else:
                    with Boundary(f"write to {handler.real_path}"):
                        self._attach(key, handler)

        with postponed, self._lock:
            self._exclusively(adjust)

    def pin(self, handler: Output) -> None:
        """Give this run alone the layout of a handler that is not registered, for good."""
        key = handler.kind, str(id(handler))
        with Boundary(f"write to {handler.real_path}"), postponed, self._lock:
            self._exclusively(lambda: self._attach(key, handler, is_pinned=True))

    def _move_journal(self, log_path: str) -> None:
        """Follow a log whose handler was set up after the first layout's."""
        old, run_id = self._journal, self._state.run_id
        if journal_path(log_path, run_id) == old.path:
            return
        new = JournalWriter(log_path, run_id)
        if new.create():
            for _, event in old.events():
                new.append(event)
            old.discard()
            self._journal = new
            self._fold_again(self._fold.totals_only)

    def _fold_again(self, totals_only: bool, audience: _Attached | None = None) -> None:
        events = self._journal.events()
        position, start = next(events)
        self._fold = Fold(self._journal, position, start, totals_only=totals_only)
        for attached in self._attached.values():
            attached.layout.run = self.run
        if audience:
            _hand_over(audience, start)
        for position, event in events:
            self._fold.apply(position, event)
            if audience:
                _hand_over(audience, event)

    def _attach(self, key: tuple[str, str], handler: Output, *, is_pinned: bool = False) -> None:
        layout = handler.open_layout(self.run)
        note = layout.note
        # Noted before its files exist, so that `render` and `prune` find them after a kill.
        self._deliver(_layout_event("layout.add", note, options=note.options))
        attached = self._attached[key] = _Attached(handler, layout, is_pinned)
        _attempt(attached, layout.start)
        self._fold_again(totals_only=False, audience=attached)

    def _detach(self, attached: _Attached) -> None:
        _attempt(attached, attached.layout.stop)
        _attempt(attached, attached.layout.remove)
        self._deliver(_layout_event("layout.drop", attached.layout.note))

    def wind_up(self) -> None:
        """Record what is still pending, so that the totals are final."""
        while self.before_end:
            with Boundary("record unfinished work"):
                self.before_end.pop()()
        if self._state.identity()["version"] != self.run.version:
            self.record("run.agent", self._state.identity())

    def end(self, fields: dict[str, Any]) -> None:
        """Record the end and complete the layouts. The lock stays until their files are whole."""
        self._stop_layouts()
        with postponed, self._lock:
            self.record("run.end", fields)
            self._is_closed = True
        for attached in self._attached.values():
            _attempt(attached, attached.layout.render)
        self._journal.close()

    def discard(self) -> None:
        """Stop, and remove the files that are this run's alone."""
        with postponed, self._lock:
            self._is_closed = True
        self._stop_layouts()
        for attached in self._attached.values():
            _attempt(attached, attached.layout.remove)
        with Boundary(f"remove {self._journal.path}"):
            self._journal.discard()

    def _stop_layouts(self) -> None:
        # Last in, first out, as two that redirect the same stream must unwind.
        for attached in reversed(list(self._attached.values())):
            _attempt(attached, attached.layout.stop)

    def abandon(self) -> None:
        """In a forked child: leave the journal, and its lock, to the parent."""
        self._lock, self._is_closed = threading.RLock(), True
        self._journal.close()


def _create_journal(state: RunState, log_path: str) -> JournalWriter:
    wanted = state.run_id
    while not (journal := JournalWriter(log_path, state.run_id)).create():
        stem, _, number = wanted.rpartition("-")
        if number.isdigit() and len(number) >= 19:  # Another run began in the same nanosecond.
            state.run_id = wanted = f"{stem}-{int(number) + 1}"
        else:
            warn(f"the run id {wanted} is taken; adding the time to it")
            state.run_id = wanted = new_run_id(wanted)
    return journal


def _start_event(state: RunState) -> Event:
    lineage = state.lineage
    try:
        folder = os.getcwd()
    except OSError:
        folder = None
    process = {
        "invocation": state.process is not None,
        "argv": sys.argv,
        "cwd": folder,
        "pid": os.getpid(),
        "host": socket.gethostname(),
        "python": sys.version.split()[0],
    }
    return {
        "v": VERSION,
        "type": "run.start",
        "time": round(state.start_time, 6),
        "runId": state.run_id,
        "sessionId": lineage.session_id,
        "parentRunId": lineage.parent_run_id,
        "parentSpanId": lineage.parent_span_id,
        "depth": lineage.depth,
        **state.identity(),
        "process": clean(process),
        "input": clean(state.input),
    }


def _layout_event(kind: str, note: LayoutNote, **more: object) -> Event:
    place = {"layout": note.kind, "directory": note.directory}
    return {"v": VERSION, "type": kind, "time": now(), **place, **more}


def _hand_over(attached: _Attached, event: Event) -> None:
    _attempt(attached, lambda: attached.handler.handle(EventRecord(event, attached.layout)))


def _attempt(attached: _Attached, action: Callable[[], object]) -> None:
    """One failing layout gives one warning and costs no other output."""
    try:
        action()
    except Exception as error:
        report(f"write to {attached.handler.real_path}", error)
