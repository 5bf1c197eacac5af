"""The one place where journal events become a run model, whether live or read back.

To fold is to apply the events one by one to a `RecordedRun`. A span is one timed piece of a run,
such as an LLM call. A run's line is its record in the execution log.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from sfa_logging._journal.encoding import VALUE
from sfa_logging._journal.events import Event
from sfa_logging._journal.file import Journal, JournalError
from sfa_logging._journal.model import (
    Artifact,
    Failure,
    LayoutNote,
    RecordedEdge,
    RecordedRun,
    RecordedSpan,
    ReportedFigures,
    SpanContainer,
)
from sfa_logging._journal.usage import NO_USAGE, Usage

if TYPE_CHECKING:
    from sfa_logging._log.entry import Entry

_CANCELLED = (129, 130, 143, 0xC000013A)  # SIGHUP, SIGINT, SIGTERM; Ctrl-C on Windows
_LARGEST_FIGURE = 10**13
# With `totals_only`, so many ended spans are kept, since a parent or child may still arrive.
_REMEMBERED_SPANS = 1000
_start_time = attrgetter("start_time")


class JournalCursor:
    """Keeps `run` up with a journal that is being written, reading each line once.

    Raises `JournalError` if the journal has no start, or is from a newer release.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._position = 0
        position, start = first_event(self._unread_events(), journal.path)
        self._fold = JournalFold(journal, position, start)
        self.run = self._fold.run

    def advance(self) -> bool:
        """Take in the lines that have become whole. Tell whether `run` has changed."""
        old_position = self._position
        old_status = self.run.status
        # Asked first: a run that ends while we read would otherwise look killed.
        was_alive = self._journal.has_writer()
        self._fold.extend(self._unread_events())
        if self.run.status == "running" and not was_alive and not self._journal.has_writer():
            # A worker never records its end, and is not at fault if its pool stops it.
            status = "completed" if self.run.is_worker else "killed"
            self._fold.close(status, self._fold.latest_time)
        has_just_ended = old_status == "running" and self.run.status != "running"
        if has_just_ended and self._journal.size() > self._position:
            self._journal.skipped_lines += 1  # Its half-written last line will stay so.
        return self._position != old_position or self.run.status != old_status

    def _unread_events(self) -> Iterator[tuple[int, Event]]:
        for position, line, event in self._journal.lines(self._position):
            self._position = position + len(line)
            if event and event["type"] != VALUE:
                yield position, event
            elif not event and line.strip():
                self._journal.skipped_lines += 1


def agree_with_line(run: RecordedRun, entry: Entry) -> None:
    """Fill in a run's totals and outcome from its line, as its journal has lost events.

    That happens under a limit on the size of files, for example.
    """
    run.has_gap = True
    run.usage = Usage.of_line(entry)
    if run.exit_code is not None:
        return
    run.exit_code = entry.exit_code
    run.meta = dict(entry.meta)
    run.status = status_of(entry.exit_code)
    run.end_time = entry.end_time
    if entry.exit_code:
        run.error = Failure(entry.output_summary or f"exit status {entry.exit_code}")


def first_event(events: Iterator[tuple[int, Event]], path: str) -> tuple[int, Event]:
    """Return the `run.start` event and its position. Raises `JournalError` if it is not first."""
    first = next(events, None)
    if first is None or first[1]["type"] != "run.start":
        raise JournalError(f"{path} does not begin with the start of a run")
    return first


def status_of(exit_code: int) -> str:
    """Return `completed`, `failed` or `cancelled`."""
    if exit_code in _CANCELLED:
        return "cancelled"
    if exit_code:
        return "failed"
    return "completed"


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
        # The spans whose parent has not come, by the parent's id and then by their own.
        self._orphans: dict[str, dict[str, RecordedSpan]] = {}
        # The `span.end` events that came before their `span.start`.
        self._early_ends: dict[str, tuple[int, Event]] = {}
        # The spans whose usage has changed, and is yet to be passed on to their parents.
        self._unsummed: list[RecordedSpan] = []
        self._known_enclosing: dict[tuple[RecordedSpan, str], RecordedSpan | None] = {}
        # Only with `totals_only`: the latest ended spans, and the open ones that no total needs.
        self._ended: deque[RecordedSpan] = deque()
        self._ignored_ids: set[str] = set()
        self.run = RecordedRun(journal, position, start)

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
            _number_step(step, step.enclosing("node") or self.run)

    def extend(self, events: Iterable[tuple[int, Event]]) -> None:
        """Take many events, in a time that does not depend on how deeply their spans nest."""
        has_changed = False
        for position, event in events:
            self._take(position, event)
            has_changed = True
        if has_changed:
            self._sum_up()
            self._put_in_order()

    def close(self, status: str, time: float) -> None:
        """End the run, and with it every span that is still open."""
        self.run.status = status
        self.run.end_time = time
        for span in (*self.run.spans.values(), *self.run.exchanges.values()):
            if span.status == "running":
                span.status = "unfinished"
                span.end_time = time

    def _take(self, position: int, event: Event) -> None:
        if event["time"] > self.latest_time:
            self.latest_time = event["time"]
        handler = _EVENT_HANDLERS.get(event["type"])
        if handler:
            handler(self, position, event)

    # Events of the run as a whole

    def _name_agent(self, position: int, event: Event) -> None:
        self.run.agent = event["agent"]
        self.run.version = event["version"]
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
        self.run.exit_code = event["exitCode"]
        self.run.meta = event["meta"]
        self.run.error = _failure_in(event)
        milliseconds = usable_figure(event, "durationMs") or 0
        self.close(status_of(event["exitCode"]), self.run.start_time + milliseconds / 1000)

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
            edge = RecordedEdge(event["from"], event["to"], event.get("outcome"), event["time"])
            self.run.edges.append(edge)

    def _add_artifact(self, position: int, event: Event) -> None:
        if not self.totals_only:
            self.run.artifacts.append(Artifact(event["path"], event["description"], event["time"]))

    def _start_exchange(self, position: int, event: Event) -> None:
        if self.totals_only:
            return
        self.run.exchanges[event["span"]] = RecordedSpan(
            journal=self.run.journal,
            start_time=event["time"],
            input_position=position,
            id=event["span"],
            kind="exchange",
            name=event["name"],
            attributes=dict(event["attributes"]),
            known_enclosing=self._known_enclosing,
        )

    def _end_exchange(self, position: int, event: Event) -> None:
        exchange = self.run.exchanges.get(event["span"])
        if exchange is None:
            return
        exchange.status = event["status"]
        exchange.end_time = event["time"]
        exchange.error = _failure_in(event)
        exchange.output_position = position
        exchange.attributes.update(event.get("attributes") or ())

    # Events of spans

    def _start_span(self, position: int, event: Event) -> None:
        span_id = event["span"]
        if span_id in self.run.spans:
            return
        early_end = self._early_ends.pop(span_id, None)
        if self.totals_only and self._is_outside_any_call(event):
            if not early_end:
                self._ignored_ids.add(span_id)
            return
        span = RecordedSpan(
            journal=self.run.journal,
            start_time=event["time"],
            input_position=position,
            id=span_id,
            kind=event["kind"],
            name=event["name"],
            attributes=dict(event.get("attributes") or ()),
            known_enclosing=self._known_enclosing,
        )
        self.run.spans[span_id] = span
        for child in list(self._orphans.get(span_id, {}).values()):
            self._move(child, span_id)
        self._place(span, event.get("parent"))
        if span.kind == "llm":
            self._unsummed.append(span)
        if early_end:
            self._end_span(*early_end)

    def _is_outside_any_call(self, start: Event) -> bool:
        """Tell whether a span is known to be no LLM call and in none, so no total needs it."""
        parent_id = start.get("parent")
        return start["kind"] != "llm" and (parent_id is None or parent_id in self._ignored_ids)

    def _end_span(self, position: int, event: Event) -> None:
        span_id = event["span"]
        if span_id in self._ignored_ids:
            self._ignored_ids.remove(span_id)
            return
        span = self.run.spans.get(span_id)
        if span is None:
            self._early_ends[span_id] = position, event
            return
        if span.status != "running":
            return
        span.status = event["status"]
        span.end_time = event["time"]
        span.error = _failure_in(event)
        span.output_position = position
        span.attributes.update(event.get("attributes") or ())
        if "input" in event:  # Some frameworks tell a tool's arguments only after its start.
            span.input_position = position
        if span.error and not span.error.traceback:
            span.error = _inner_failure(span, span.error)
        if span.kind == "llm":
            self._end_call(span, event)
        if self.totals_only:
            self._ended.append(span)
            if len(self._ended) > _REMEMBERED_SPANS:
                self._forget(self._ended.popleft())

    def _end_call(self, call: RecordedSpan, end: Event) -> None:
        call.reported = ReportedFigures(
            usable_figure(end, "inputTokens"),
            usable_figure(end, "outputTokens"),
            usable_figure(end, "costUsd"),
        )
        call.reported_cached_tokens = usable_figure(end, "cachedTokens")
        self._unsummed.append(call)
        late_children = [child for child in call.children if _began_after_call(child, call)]
        for child in late_children:
            self._move(child, call.id)  # Now that the call has an end, this puts it beside it.

    def _drop_span(self, position: int, event: Event) -> None:
        """Remove an inferred tool call that a real span replaces, if it is open and childless."""
        self._ignored_ids.discard(event["span"])
        span = self.run.spans.get(event["span"])
        if span and span.status == "running" and span.kind == "tool" and not span.children:
            self._forget(span)

    # The tree of spans

    def _place(self, span: RecordedSpan, parent_id: str | None) -> None:
        """Add a span to the tree, and its usage to its parent's."""
        parent = self.run.spans.get(parent_id or "")
        while parent and _began_after_call(span, parent):
            parent_id = parent.parent_id
            parent = parent.parent
        if parent and (parent is span or (span.children and _is_below(parent, span))):
            parent = parent_id = None  # A damaged file has made a circle.
        span.parent = parent
        span.parent_id = parent_id
        insort((parent or self.run).children, span, key=_start_time)
        if parent_id and not parent:
            self._orphans.setdefault(parent_id, {})[span.id] = span
        if span.usage.calls:
            self._add_usage(parent, span.usage)

    def _move(self, span: RecordedSpan, parent_id: str) -> None:
        """Take a span and its usage out of the tree, and place it anew."""
        self._unlink(span)
        self._add_usage(span.parent, NO_USAGE - span.usage)
        span.parent = None
        self._known_enclosing.clear()
        self._place(span, parent_id)

    def _forget(self, span: RecordedSpan) -> None:
        """Remove a span. Its usage stays in the totals."""
        del self.run.spans[span.id]
        self._unlink(span)

    def _unlink(self, span: RecordedSpan) -> None:
        siblings = (span.parent or self.run).children
        first_candidate = bisect_left(siblings, span.start_time, key=_start_time)
        del siblings[siblings.index(span, first_candidate)]
        if span.parent_id and not span.parent:
            del self._orphans[span.parent_id][span.id]
            if not self._orphans[span.parent_id]:
                del self._orphans[span.parent_id]

    def _add_usage(self, parent: RecordedSpan | None, change: Usage) -> None:
        """Add to what is inside a span, or with None to the run."""
        if parent:
            parent.inner_usage += change
            self._unsummed.append(parent)
        else:
            self.run.usage += change

    def _sum_up(self) -> None:
        """Pass changed figures on to everything that encloses them, visiting each span once."""
        if not self._unsummed:
            return
        outermost_first: dict[RecordedSpan, None] = {}  # an ordered set
        for changed in self._unsummed:
            not_yet_listed = []
            for span in _upward_from(changed):
                if span in outermost_first:
                    break
                not_yet_listed.append(span)
            outermost_first.update(dict.fromkeys(reversed(not_yet_listed)))
        for span in reversed(outermost_first):
            old_usage = span.usage
            span.usage = _usage_of(span)
            self._add_usage(span.parent, span.usage - old_usage)
        self._unsummed.clear()

    def _put_in_order(self) -> None:
        """List the spans, and number the steps and the calls, by when they began."""
        run = self.run
        run.steps = 0
        # For each span, the node or run in which the steps at its place are counted.
        counted_in: dict[RecordedSpan, SpanContainer] = {}
        for span in run.walk():
            span.steps = 0
            span.iteration = None
            if span.kind == "node":
                counted_in[span] = span
            elif span.parent:
                counted_in[span] = counted_in[span.parent]
            else:
                counted_in[span] = run
        run.spans = {span.id: span for span in sorted(counted_in, key=_start_time)}
        for span in run.spans.values():
            if span.kind == "step":
                _number_step(span, counted_in[span])
        run.number_calls()


def _number_step(step: RecordedSpan, owner: SpanContainer) -> None:
    if step.iteration is None:
        owner.steps += 1
        step.iteration = owner.steps


def _upward_from(span: RecordedSpan | None) -> Iterator[RecordedSpan]:
    """Yield a span, its parent, and so on."""
    while span:
        yield span
        span = span.parent


def _is_below(inner: RecordedSpan, outer: RecordedSpan) -> bool:
    """Tell whether `outer` is an ancestor of `inner`."""
    # The way up cannot be longer than `outer` has spans below it, so stop after that many steps.
    for ancestor, _ in zip(_upward_from(inner.parent), outer.walk(), strict=False):
        if ancestor is outer:
            return True
    return False


def _began_after_call(span: RecordedSpan, parent: RecordedSpan) -> bool:
    """Tell whether a span began after the end of the LLM call that it names as its parent.

    That happens in a task that was created during the call. The span is no part of the call.
    """
    if parent.kind != "llm" or not parent.end_time:
        return False
    return parent.end_time < span.start_time


def _usage_of(span: RecordedSpan) -> Usage:
    if span.kind != "llm":
        return span.inner_usage
    return Usage.of_call(
        *span.reported,
        cached_tokens=span.reported_cached_tokens,
        is_estimated=bool(span.attributes.get("estimated")),
        failed=span.status == "error",
        inner=span.inner_usage,
    )


def _inner_failure(span: RecordedSpan, failure: Failure) -> Failure:
    """Return a child's failure with the same message, if there is one, or else `failure`.

    Only the innermost span that an exception passed through stores its traceback.
    """
    for child in reversed(span.children):
        if child.error and child.error.message == failure.message:
            return child.error
    return failure


def usable_figure(event: Event, key: str) -> Any:
    """Return an amount in an event, or None for one that no sum could use, such as NaN."""
    amount = event.get(key)
    if amount is not None and 0 <= amount < _LARGEST_FIGURE:
        return amount
    return None


def _failure_in(event: Event) -> Failure | None:
    error = event.get("error")
    if not error:
        return None
    return Failure(
        message=str(error.get("message", "")),
        type=str(error.get("type") or "") or None,
        traceback=str(error.get("traceback") or "") or None,
    )


_EVENT_HANDLERS: dict[str, Callable[[JournalFold, int, Event], None]] = {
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
    "exchange.start": JournalFold._start_exchange,
    "exchange.end": JournalFold._end_exchange,
}
