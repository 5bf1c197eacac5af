"""Recording one run: each event goes to its journal, into its model, and on to its layouts."""

from __future__ import annotations

import itertools
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import Boundary, warn
from sfa_logging._journal.events import Event
from sfa_logging._journal.file import JournalWriter, journal_path
from sfa_logging._journal.fold import Fold
from sfa_logging._journal.model import RecordedRun
from sfa_logging._masking.values import clean
from sfa_logging._process.signals import postponed
from sfa_logging._run.attachments import Attachment
from sfa_logging._run.descriptions import (
    layout_event,
    masked_again,
    name_of,
    new_event,
    start_event,
)
from sfa_logging._run.registry import Output
from sfa_logging._run.state import RunState, new_run_id

_RECORDING = Boundary("record an event")


class Recorder:
    """The boundary of recording: `record` cleans users' values, and only `add` raises."""

    def __init__(self, state: RunState, log_path: str) -> None:
        self.level = logging.INFO  # of the messages that are recorded
        # Work that has to be recorded before the run's end, such as a stream still being read.
        self.before_end: set[Callable[[], None]] = set()
        self._state = state
        self._span_numbers = itertools.count(1)
        self._lock = threading.RLock()
        self._waiting: deque[Event] = deque()
        self._is_busy = self._is_closed = False
        self._attached: dict[tuple[str, str], Attachment] = {}
        self._journal = _create_journal(state, log_path)
        start = start_event(state)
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
            event = {**new_event(kind), **(fields or {})}
            for key, value in values.items():
                event[key] = clean(value)
            self.add(event)

    def add(self, event: Event) -> None:
        """Add an event that is whole, plain and masked. Unlike `record`, this may raise."""
        self._waiting.append(event)
        self._exclusively()

    def record_edge(self, source: object, target: object, outcome: object) -> None:
        result = None if outcome is None else name_of(outcome)
        self.record("edge", {"from": name_of(source), "to": name_of(target), "outcome": result})

    def record_artifact(self, path: str | os.PathLike[str], description: object) -> None:
        with Boundary("record an artifact"):
            self.record("artifact", path=settings.as_path(path), description=str(description))

    def _exclusively(self, action: Callable[[], None] | None = None) -> None:
        """Act, then deliver the waiting events.

        A filter, finaliser or signal handler that logs meanwhile only adds to the queue.
        """
        with postponed, self._lock:
            if self._is_busy:
                return
            self._is_busy = True
            try:
                if action:
                    action()
                while self._waiting:
                    self._deliver(self._waiting.popleft())
            finally:
                self._is_busy = False

    def _deliver(self, event: Event) -> None:
        if self._is_closed:
            return
        position = self._journal.append(event)
        self._fold.apply(position, event)
        self._is_closed = event["type"] == "run.end"
        if position < 0 and self._fold.totals_only:
            self._journal.forget_unwritten()
        for attachment in self._attached.values():
            attachment.hand_over(event)

    def follow(self, handlers: Iterable[Output], log_path: str, *, mask_again: bool) -> None:
        """Bring the run in line with the handlers that are set up now, and their secrets."""
        wanted = {(handler.kind, handler.real_path): handler for handler in handlers}

        def adjust() -> None:
            with Boundary("rewrite the journal"):
                self._rewrite_journal(log_path, mask_again)
            self._detach(self._attached.keys() - wanted.keys())
            for key, handler in wanted.items():
                if key in self._attached:
                    self._attached[key].handler = handler
                else:
                    self._attach(key, handler, is_pinned=False)

        self._exclusively(adjust)

    def pin(self, handler: Output) -> None:
        """Give this run alone the layout of a handler that is not registered, for good."""
        key = handler.kind, str(id(handler))
        self._exclusively(lambda: self._attach(key, handler, is_pinned=True))

    def _rewrite_journal(self, log_path: str, mask_again: bool) -> None:
        """Recording can begin before the log, the run id and all secrets are known."""
        old, state = self._journal, self._state
        has_secrets = mask_again and any(masked_again(event) != event for _, event in old.events())
        if has_secrets or state.run_id != self.run.run_id:
            self._detach(list(self._attached))
        elif journal_path(log_path, state.run_id) == old.path:
            return
        events = [masked_again(event) if has_secrets else event for _, event in old.events()]
        old.discard()
        self._journal = _create_journal(state, log_path)
        events[0] = {**events[0], "runId": state.run_id}
        for event in events:
            self._journal.append(event)
        self._fold_again(self._fold.totals_only)

    def _fold_again(self, totals_only: bool, audience: Attachment | None = None) -> None:
        events = self._journal.events()
        position, start = next(events)
        self._fold = Fold(self._journal, position, start, totals_only=totals_only)
        for attachment in self._attached.values():
            attachment.layout.run = self.run
        if audience:
            audience.hand_over(start)
        for position, event in events:
            self._fold.apply(position, event)
            if audience:
                audience.hand_over(event)

    def _attach(self, key: tuple[str, str], handler: Output, *, is_pinned: bool) -> None:
        with Boundary(f"write to {handler.real_path}"):
            layout = handler.open_layout(self.run)
            # Noted before its files exist, so that `render` and `prune` find them after a kill.
            self._deliver(layout_event("layout.add", layout.note, options=layout.note.options))
            attachment = self._attached[key] = Attachment(handler, layout, is_pinned)
            attachment.attempt(layout.start)
            self._fold_again(totals_only=False, audience=attachment)

    def _detach(self, keys: Iterable[tuple[str, str]]) -> None:
        for key in keys:
            if not self._attached[key].is_pinned:
                attachment = self._attached.pop(key)
                attachment.attempt(attachment.layout.stop)
                attachment.attempt(attachment.layout.remove)
                self._deliver(layout_event("layout.drop", attachment.layout.note))

    def wind_up(self) -> None:
        """Record what is still pending, so that the totals are final."""
        while self.before_end:
            with Boundary("record unfinished work"):
                self.before_end.pop()()
        if self._state.version != self.run.version:
            self.record("run.agent", self._state.identity())

    def end(self, fields: dict[str, Any]) -> None:
        """Record the end and complete the layouts. The lock stays until their files are whole."""
        self._stop_layouts()
        self.record("run.end", fields)
        for attachment in self._attached.values():
            attachment.attempt(attachment.layout.render)
        self._journal.close()

    def discard(self) -> None:
        """Stop, and remove the files that are this run's alone."""
        with postponed, self._lock:
            self._is_closed = True
        self._stop_layouts()
        for attachment in self._attached.values():
            attachment.attempt(attachment.layout.remove)
        with Boundary(f"remove {self._journal.path}"):
            self._journal.discard()

    def _stop_layouts(self) -> None:
        # Last in, first out, as two that redirect the same stream must unwind.
        for attachment in reversed(list(self._attached.values())):
            attachment.attempt(attachment.layout.stop)

    def abandon(self) -> None:
        """In a forked child: leave the journal, and its lock, to the parent."""
        self._lock, self._is_closed = threading.RLock(), True
        self._journal.close()


def _create_journal(state: RunState, log_path: str) -> JournalWriter:
    while not (journal := JournalWriter(log_path, state.run_id)).create():
        stem, _, number = state.run_id.rpartition("-")
        if number.isdigit() and len(number) >= 19:  # Another run began in the same nanosecond.
            state.run_id = f"{stem}-{int(number) + 1}"
        else:
            warn(f"the run id {state.run_id} is taken; adding the time to it")
            state.run_id = new_run_id(state.run_id)
    return journal
