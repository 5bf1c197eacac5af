"""The part of a run that one `RunCheckpoint` covers, as a run of its own."""

from __future__ import annotations

from collections.abc import Iterator

from sfa_logging._journal.events import Event
from sfa_logging._journal.file import Journal
from sfa_logging._journal.fold import Fold
from sfa_logging._journal.model import LayoutNote, RecordedRun

END_EVENT = "checkpoint.end"


class _Excerpt(Journal):
    """The start event, then the events from a checkpoint's start to its end."""

    def __init__(self, whole: Journal, note: LayoutNote) -> None:
        super().__init__(whole.path)
        self._whole, self._note = whole, note

    def event_at(self, position: int) -> Event:
        return self._whole.event_at(position)

    def events(self) -> Iterator[tuple[int, Event]]:
        events = self._whole.events()
        position, start = next(events)
        if not self._note.options.get("fromStart"):
            began = (event["time"] for _, event in events if self._is_start(event))
            start = {**start, "time": next(began, start["time"])}
        yield position, start
        for position, event in events:
            is_own_end = event["type"] == END_EVENT and self._is_own(event)
            if is_own_end or event["type"] == "run.end":
                duration = max(0, round((event["time"] - start["time"]) * 1000))
                ending = {"exitCode": 0, "meta": {}, **event, "durationMs": duration}
                yield position, {**ending, "type": "run.end"}
                return
            yield position, event

    def _is_start(self, event: Event) -> bool:
        return event["type"] == "layout.add" and self._is_own({**event, **event["options"]})

    def _is_own(self, event: Event) -> bool:
        own = self._note.directory, self._note.options.get("name")
        return (event.get("directory"), event.get("name")) == own


def covered_part(run: RecordedRun, note: LayoutNote) -> RecordedRun:
    """A handler's checkpoint covers the whole run."""
    if "fromStart" not in note.options:
        return run
    excerpt = _Excerpt(run.journal, note)
    events = excerpt.events()
    fold = Fold(excerpt, *next(events))
    fold.run.agent, fold.run.version = run.agent, run.version
    for position, event in events:
        fold.apply(position, event)
    if fold.run.status == "running" and run.status == "killed":
        fold.close(run.status, fold.latest_time)
    return fold.run
