"""The handler of session folders."""

from __future__ import annotations

import logging
import os
from typing import Any

from sfa_logging._base import settings
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.base import EventRecord, LayoutHandler
from sfa_logging._layouts.sessions.folder import join_session
from sfa_logging._layouts.sessions.layout import SessionLayout


class SFASessionHandler(LayoutHandler):
    """Writes a folder for each session with its LLM requests, their answers and its messages.

    :param directory: Gets the folders and two indexes. By default the setting ``sessionDir``.
    :param capture_requests: Write each request's and answer's body; on by default.
    :param capture_events: At the level TRACE, also write the raw events of each stream.
    :param format: ``"text"`` or ``"json"``, for the logs, unless the handler has a formatter.
    """

    kind = "sessions"
    layout_class = SessionLayout

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        capture_requests: bool | None = None,
        capture_events: bool | None = None,
        format: str | None = None,
    ) -> None:
        self._options = {
            "captureRequests": settings.get("captureRequests", capture_requests),
            "captureEvents": settings.get("captureEvents", capture_events),
            "format": settings.get("format", format),
            "level": settings.get("level"),
        }
        super().__init__(directory)

    def setLevel(self, level: int | str) -> None:
        super().setLevel(level)
        self._options["level"] = settings.get("level", self.level or None)

    def claim(self, run: RecordedRun) -> dict[str, Any]:
        name, is_first = join_session(self.directory, run)
        return {"name": name, "isFirst": is_first, **self._options}

    def emit(self, record: logging.LogRecord) -> None:
        if isinstance(record, EventRecord) and isinstance(record.layout, SessionLayout):
            # This handler may have taken over from the one that opened the layout.
            record.layout.handler = self
            record.layout.options.update(self._options)
        super().emit(record)
