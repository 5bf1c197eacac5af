"""The messages that runs logged, sorted by the span in which each was logged."""

from __future__ import annotations

from collections import defaultdict

from sfa_logging._base.text import as_text, format_timestamp
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import RecordedRun, RecordedSpan

_OUTSIDE_ANY_SPAN = ""


class SpanLogReader:
    """Reads each journal's log messages once. For a running agent, it reads only what is new."""

    def __init__(self) -> None:
        self._read_up_to: dict[RecordedRun, int] = {}
        self._lines_by_span: dict[tuple[RecordedRun, str], list[str]] = defaultdict(list)
        self._read_to_the_end: set[RecordedRun] = set()

    def text_of(self, run: RecordedRun, span: RecordedSpan | None) -> str:
        """Return what was logged directly in a span, or with None, outside any span."""
        if run not in self._read_to_the_end:
            self._read_on(run)
        span_id = _OUTSIDE_ANY_SPAN
        if span:
            span_id = span.id
        return "\n".join(self._lines_by_span.get((run, span_id), ()))

    def _read_on(self, run: RecordedRun) -> None:
        start = self._read_up_to.get(run, 0)
        for position, line, stored in run.journal.lines(start, containing=b'"log"'):
            self._read_up_to[run] = position + len(line)
            if stored and stored["type"] == "log":
                self._add(run, run.journal.whole(stored))
        if run.status != "running":
            self._read_to_the_end.add(run)

    def _add(self, run: RecordedRun, event: Event) -> None:
        _, _, time_of_day = format_timestamp(event["time"]).removesuffix("Z").partition("T")
        lines = self._lines_by_span[run, as_text(event.get("span") or _OUTSIDE_ANY_SPAN)]
        lines.append(f"{time_of_day} {event['level']} {event['message']}")
        if event.get("traceback"):
            lines.append(event["traceback"])
