"""The part of a run that a `RunCheckpoint` covers, which may start late and end early."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from sfa_logging._base.runtime import milliseconds_between
from sfa_logging._journal.events import Event
from sfa_logging._journal.file import Journal
from sfa_logging._journal.fold import JournalFold
from sfa_logging._journal.model import LayoutNote, RecordedRun

END_EVENT = "checkpoint.end"


def covered_part(run: RecordedRun, note: LayoutNote) -> RecordedRun:
    """Return what a `RunCheckpoint` covers as a run of its own. Others cover the whole run."""
    if "fromStart" not in note.options:  # Only a `RunCheckpoint` notes it, as true or false.
        return run
    excerpt = _JournalExcerpt(run.journal, note)
    events = excerpt.events()
    position, start = next(events)
    fold = JournalFold(excerpt, position, start)
    fold.run.agent = run.agent
    fold.run.version = run.version
    fold.extend(events)
    if fold.run.status == "running" and run.status == "killed":
        fold.close(run.status, fold.latest_time)
    return fold.run


def missing_end(run: RecordedRun, covered: RecordedRun) -> Event | None:
    """Return an end event for the journal's copy, if the checkpoint has ended before its run.

    Without one, the copy would read as a run that was killed.
    """
    if run.exit_code is not None or covered.exit_code is None:
        return None
    end = covered.end_time or run.start_time
    return {
        "type": "run.end",
        "time": end,
        "exitCode": covered.exit_code,
        "durationMs": milliseconds_between(run.start_time, end),
        "meta": covered.meta,
        "error": covered.error and covered.error._asdict(),
    }


class _JournalExcerpt(Journal):
    """The run's start event, then the events from a checkpoint's start to its end."""

    def __init__(self, whole: Journal, note: LayoutNote) -> None:
        super().__init__(whole.path)
        self._whole = whole
        self._note = note

    def event_at(
        self, position: int, *, shared: bool = False, most_items: int | None = None
    ) -> Event:
        return self._whole.event_at(position, shared=shared, most_items=most_items)

    def whole(self, event: Event, *, shared: bool = False) -> Event:
        return self._whole.whole(event, shared=shared)

    def may_have(self, event_types: Collection[str]) -> bool:
        return "run.end" in event_types or self._whole.may_have(event_types)

    def events(self) -> Iterator[tuple[int, Event]]:
        events = self._whole.events()
        position, start = next(events)
        if not self._note.options.get("fromStart"):
            for _, event in events:  # This skips the events before the checkpoint's start.
                if self._is_own_start(event):
                    start = {**start, "time": event["time"]}
                    break
        yield position, start
        for position, event in events:
            if event["type"] == "run.end" or self._is_own_end(event):
                duration = max(0, round((event["time"] - start["time"]) * 1000))
                yield position, {**self.whole(event), "type": "run.end", "durationMs": duration}
                return
            yield position, event

    def _is_own_start(self, event: Event) -> bool:
        if event["type"] != "layout.add":
            return False
        return self._is_own(event.get("directory"), event["options"].get("name"))

    def _is_own_end(self, event: Event) -> bool:
        if event["type"] != END_EVENT:
            return False
        event = self.whole(event)
        return self._is_own(event.get("directory"), event.get("name"))

    def _is_own(self, directory: object, name: object) -> bool:
        return directory == self._note.directory and name == self._note.options.get("name")
