"""The link between a recorded run and one of its layouts."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from sfa_logging._base.diagnostics import report
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import LayoutNote, RecordedRun
from sfa_logging._log.line import LOGGER_NAME
from sfa_logging._run.registry import Output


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
class Attachment:
    """A pinned one stays, whichever handlers are set up later."""

    handler: Output
    layout: Layout
    is_pinned: bool

    def hand_over(self, event: Event) -> None:
        self.attempt(lambda: self.handler.handle(EventRecord(event, self.layout)))

    def attempt(self, action: Callable[[], object]) -> None:
        """One failing layout gives one warning and costs no other output."""
        try:
            action()
        except Exception as error:
            report(f"write to {self.handler.real_path}", error)
