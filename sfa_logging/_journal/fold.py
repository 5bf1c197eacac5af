"""The one place where journal events become a run model, whether live or read back."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from operator import attrgetter
from typing import Any

from sfa_logging._journal.encoding import VALUE
from sfa_logging._journal.events import Event
from sfa_logging._journal.file import Journal, JournalError
from sfa_logging._journal.model import (
    Artifact,
    Edge,
    Failure,
    LayoutNote,
    RecordedRun,
    RecordedSpan,
    SpanContainer,
)
from sfa_logging._journal.usage import NO_USAGE, Usage
from sfa_logging._log.entry import Entry

_CANCELLED = (129, 130, 143, 0xC000013A)  # SIGHUP, SIGINT, SIGTERM; Ctrl-C on Windows
_LARGEST_FIGURE = 10**13
_REMEMBERED_SPANS = 1000  # with `totals_only`: a relative may still come for one that has ended
_start_time = attrgetter("start_time")


class JournalCursor:
    """Keeps `run` up with a journal that is being written, reading each line once.

    Raises `JournalError` if the journal has no start, or is from a newer release.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._fold = JournalFold(journal, *first_event(self._read_on(0), journal.path))
        self.run = self._fold.run

    def advance(self) -> bool:
        """Take in the lines that have become whole. Tell whether `run` has changed."""
        journal, run = self._journal, self.run
        before = self._position, run.status
        # Asked first: a run that ends while we read would otherwise look killed.
        is_alive = journal.has_writer()
        self._fold.extend(self._read_on(self._position))
        if run.status == "running" and not is_alive and not journal.has_writer():
            self._fold.close("killed", self._fold.latest_time)
        if before[1] == "running" != run.status:  # A half-written line will stay so.
            journal.skipped_lines += journal.size() > self._position
        return before != (self._position, run.status)

    def _read_on(self, start: int) -> Iterator[tuple[int, Event]]:
        self._position = start
        for position, line, event in self._journal.lines(start):
            self._position = position + len(line)
            if not event:
                self._journal.skipped_lines += bool(line.strip())
            elif event["type"] != VALUE:
                yield position, event


def agree_with_line(run: RecordedRun, entry: Entry) -> None:
    """Take from a run's line what its journal has lost, as it does to a limit on file size."""
    run.has_gap, run.usage = True, Usage.of_line(entry)
    if run.exit_code is None:
        run.exit_code, run.meta = entry.exit_code, dict(entry.meta)
        run.status, run.end_time = status_of(entry.exit_code), entry.end_time
        if entry.exit_code:
            run.error = Failure(entry.output_summary or f"exit status {entry.exit_code}")


def first_event(events: Iterator[tuple[int, Event]], path: str) -> tuple[int, Event]:
    first = next(events, None)
    if first is None or first[1]["type"] != "run.start":
        raise JournalError(f"{path} does not begin with the start of a run")
    return first


def status_of(exit_code: int) -> str:
    if exit_code in _CANCELLED:
        return "cancelled"
    return "failed" if exit_code else "completed"


class JournalFold:
    """Applies events to `run`, those of spans in any order.

    A span whose parent has not come is at the top. With `totals_only`, the fold forgets what
    ended long ago, and stays small.
    """

    def __init__(
        self, journal: Journal, position: int, start: Event, *, totals_only: bool = False
    ) -> None:
        self.totals_only = totals_only
        self.latest_time: float = start["time"]
        self._orphans: dict[
            str, dict[str, RecordedSpan]
        ] = {}  # by their parent's id, then their own
        self._early_ends: dict[str, tuple[int, Event]] = {}
        self._ended: deque[RecordedSpan] = deque()
        self._outside_calls: set[str] = set()  # with `totals_only`: open spans that no total needs
        self._unsummed: list[RecordedSpan] = []
        self._known_enclosing: dict[tuple[RecordedSpan, str], RecordedSpan | None] = {}
        self.run = RecordedRun(
            journal=journal,
            start_time=start["time"],
            input_position=position,
            run_id=start["runId"],
            session_id=start["sessionId"],
            agent=start["agent"],
            version=start["version"],
            depth=start["depth"],
            call_chain=list(map(str, start["callChain"])),
            parent_run_id=start.get("parentRunId"),
            parent_span_id=start.get("parentSpanId"),
            process=start["process"],
        )

    def apply(self, position: int, event: Event) -> None:
        """Take one event of a live run. Steps are numbered as they come, until the run ends."""
        self._take(position, event)
        self._sum_up()
        if self.totals_only:
            return
        if event["type"] == "run.end":
            self._put_in_order()
        elif event["type"] == "span.start" and event["kind"] == "step":
            step = self.run.spans[event["span"]]
            _number(step, step.enclosing("node") or self.run)

    def extend(self, events: Iterable[tuple[int, Event]]) -> None:
        """Take many events, in a time that does not depend on how deeply their spans nest."""
        event = None
        for position, event in events:
            self._take(position, event)
        if event:
            self._sum_up()
            self._put_in_order()

    def _take(self, position: int, event: Event) -> None:
        if event["time"] > self.latest_time:
            self.latest_time = event["time"]
        if step := _STEPS.get(event["type"]):
            step(self, position, event)

    def close(self, status: str, time: float) -> None:
        self.run.status, self.run.end_time = status, time
        for span in self.run.spans.values():
            if span.status == "running":
                span.status, span.end_time = "unfinished", time

    def _name_agent(self, position: int, event: Event) -> None:
        self.run.agent, self.run.version = event["agent"], event["version"]
        self.run.call_chain = list(map(str, event["callChain"]))

    def _set_input(self, position: int, event: Event) -> None:
        self.run.input_position = position

    def _set_output(self, position: int, event: Event) -> None:
        self.run.output_position = position

    def _set_printed(self, position: int, event: Event) -> None:
        self.run.printed_position = position

    def _set_spec(self, position: int, event: Event) -> None:
        self.run.spec = event["spec"]

    def _end_run(self, position: int, event: Event) -> None:
        run = self.run
        run.exit_code, run.meta, run.error = event["exitCode"], event["meta"], _failure(event)
        milliseconds = _figure(event, "durationMs") or 0
        self.close(status_of(event["exitCode"]), run.start_time + milliseconds / 1000)

    def _note_gap(self, position: int, event: Event) -> None:
        self.run.has_gap = True

    def _add_layout(self, position: int, event: Event) -> None:
        self.run.layouts.append(LayoutNote(event["layout"], event["directory"], event["options"]))

    def _drop_layout(self, position: int, event: Event) -> None:
        dropped = event["layout"], event["directory"]
        self.run.layouts = [
            note for note in self.run.layouts if (note.kind, note.directory) != dropped
        ]

    def _add_edge(self, position: int, event: Event) -> None:
        if not self.totals_only:
            edge = Edge(event["from"], event["to"], event.get("outcome"), event["time"])
            self.run.edges.append(edge)

    def _add_artifact(self, position: int, event: Event) -> None:
        if not self.totals_only:
            self.run.artifacts.append(Artifact(event["path"], event["description"], event["time"]))

    def _start_span(self, position: int, event: Event) -> None:
        run = self.run
        if event["span"] in run.spans:
            return
        is_outside = (parent := event.get("parent")) is None or parent in self._outside_calls
        if self.totals_only and is_outside and event["kind"] != "llm":
            if not self._early_ends.pop(event["span"], None):
                self._outside_calls.add(event["span"])
            return
        span = run.spans[event["span"]] = RecordedSpan(
            journal=run.journal,
            start_time=event["time"],
            input_position=position,
            id=event["span"],
            kind=event["kind"],
            name=event["name"],
            attributes=dict(event.get("attributes") or ()),
            known_enclosing=self._known_enclosing,
        )
        for child in list(self._orphans.get(span.id, {}).values()):
            self._take_out(child)
            self._place(child, span.id)
        self._place(span, parent)
        if span.kind == "llm":
            self._unsummed.append(span)
        if span.id in self._early_ends:
            self._end_span(*self._early_ends.pop(span.id))

    def _end_span(self, position: int, event: Event) -> None:
        if event["span"] in self._outside_calls:
            self._outside_calls.remove(event["span"])
            return
        span = self.run.spans.get(event["span"])
        if span is None:
            self._early_ends[event["span"]] = position, event
        if span is None or span.status != "running":
            return
        span.status, span.end_time, span.error = event["status"], event["time"], _failure(event)
        span.output_position = position
        if "input" in event:  # Some frameworks tell a tool's arguments only after its start.
            span.input_position = position
        if span.error and not span.error.traceback:
            span.error = _inner_failure(span, span.error)
        span.attributes.update(event.get("attributes") or ())
        if span.kind == "llm":
            span.reported = (
                _figure(event, "inputTokens"),
                _figure(event, "outputTokens"),
                _figure(event, "costUsd"),
            )
            self._unsummed.append(span)
            for child in [child for child in span.children if _is_too_late(child, span)]:
                self._take_out(child)
                self._place(child, span.id)
        if self.totals_only:
            self._ended.append(span)
            if len(self._ended) > _REMEMBERED_SPANS:
                self._unlink(self.run.spans.pop(self._ended.popleft().id))

    def _drop_span(self, position: int, event: Event) -> None:
        self._outside_calls.discard(event["span"])
        span = self.run.spans.get(event["span"])
        if span and span.status == "running" and span.kind == "tool" and not span.children:
            self._unlink(self.run.spans.pop(span.id))

    def _place(self, span: RecordedSpan, parent_id: str | None) -> None:
        parent = self.run.spans.get(parent_id or "")
        while parent and _is_too_late(span, parent):
            parent_id, parent = parent.parent_id, parent.parent
        if parent and (parent is span or (span.children and _is_below(parent, span))):
            parent = parent_id = None  # A damaged file has made a circle.
        span.parent, span.parent_id = parent, parent_id
        insort((parent or self.run).children, span, key=_start_time)
        if parent_id and not parent:
            self._orphans.setdefault(parent_id, {})[span.id] = span
        if span.usage.calls:
            self._count(parent, span.usage)

    def _take_out(self, span: RecordedSpan) -> None:
        self._unlink(span)
        self._count(span.parent, NO_USAGE - span.usage)
        span.parent = None
        self._known_enclosing.clear()

    def _unlink(self, span: RecordedSpan) -> None:
        siblings = (span.parent or self.run).children
        del siblings[siblings.index(span, bisect_left(siblings, span.start_time, key=_start_time))]
        if span.parent_id and not span.parent:
            del self._orphans[span.parent_id][span.id]
            if not self._orphans[span.parent_id]:
                del self._orphans[span.parent_id]

    def _count(self, parent: RecordedSpan | None, change: Usage) -> None:
        if parent:
            parent.inner_usage += change
            self._unsummed.append(parent)
        else:
            self.run.usage += change

    def _sum_up(self) -> None:
        """Pass changed figures on to everything that encloses them, visiting each span once."""
        if not self._unsummed:
            return
        outermost_first: dict[RecordedSpan, None] = {}
        for changed in self._unsummed:
            unseen = takewhile(lambda span: span not in outermost_first, _upward(changed))
            outermost_first.update(dict.fromkeys(reversed(list(unseen))))
        for span in reversed(outermost_first):
            before, span.usage = span.usage, _usage_of(span)
            self._count(span.parent, span.usage - before)
        self._unsummed.clear()

    def _put_in_order(self) -> None:
        """List the spans, and number the steps, by when they began."""
        run = self.run
        owners: dict[RecordedSpan | None, SpanContainer] = {
            None: run
        }  # of the steps inside each span
        for span in run.walk():
            owners[span] = span if span.kind == "node" else owners[span.parent]
            span.steps, span.iteration = 0, None
        run.steps = 0
        run.spans = {span.id: span for span in sorted(filter(None, owners), key=_start_time)}
        for span in run.spans.values():
            if span.kind == "step":
                _number(span, owners[span])
        run.number_calls()


def _number(step: RecordedSpan, owner: SpanContainer) -> None:
    if step.iteration is None:
        step.iteration = owner.steps = owner.steps + 1


def _upward(span: RecordedSpan | None) -> Iterator[RecordedSpan]:
    while span:
        yield span
        span = span.parent


def _is_below(inner: RecordedSpan, outer: RecordedSpan) -> bool:
    # The way up is no longer than `outer` has spans, so the shorter walk ends the search.
    return any(span is outer for span, _ in zip(_upward(inner.parent), outer.walk(), strict=False))


def _is_too_late(span: RecordedSpan, parent: RecordedSpan) -> bool:
    """What a task begins after the call that made the task has ended is no part of that call."""
    return parent.kind == "llm" and (parent.end_time or span.start_time) < span.start_time


def _usage_of(span: RecordedSpan) -> Usage:
    if span.kind != "llm":
        return span.inner_usage
    return Usage.of_call(*span.reported, failed=span.status == "error", inner=span.inner_usage)


def _inner_failure(span: RecordedSpan, failure: Failure) -> Failure:
    """An exception's traceback is stored once, with the innermost span that it ended."""
    inner = (child.error for child in reversed(span.children) if child.error)
    return next((error for error in inner if error.message == failure.message), failure)


def _figure(event: Event, key: str) -> Any:
    """Return an amount, or None for one that no sum could use, such as NaN."""
    amount = event.get(key)
    return amount if amount is not None and 0 <= amount < _LARGEST_FIGURE else None


def _failure(event: Event) -> Failure | None:
    if not (error := event.get("error")):
        return None
    kind, traceback = (str(error[key]) if error.get(key) else None for key in ("type", "traceback"))
    return Failure(str(error.get("message", "")), kind, traceback)


_STEPS: dict[str, Callable[[JournalFold, int, Event], None]] = {
    "run.agent": JournalFold._name_agent,
    "run.input": JournalFold._set_input,
    "run.output": JournalFold._set_output,
    "run.printed": JournalFold._set_printed,
    "run.spec": JournalFold._set_spec,
    "run.end": JournalFold._end_run,
    "layout.add": JournalFold._add_layout,
    "layout.drop": JournalFold._drop_layout,
    "gap": JournalFold._note_gap,
    "edge": JournalFold._add_edge,
    "artifact": JournalFold._add_artifact,
    "span.start": JournalFold._start_span,
    "span.end": JournalFold._end_span,
    "span.drop": JournalFold._drop_span,
}
