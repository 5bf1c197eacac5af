"""The one place where journal events become a run model, whether live or read back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from sfa_logging._journal.events import Event
from sfa_logging._journal.file import Journal, JournalError
from sfa_logging._journal.model import Artifact, Edge, Failure, LayoutNote, RecordedRun, Span
from sfa_logging._journal.usage import Usage

_CANCELLED = (129, 130, 143)  # SIGHUP, SIGINT, SIGTERM
_LARGEST_FIGURE = 10**13


def load_run(path: str) -> RecordedRun:
    """Read a journal. Raises `JournalError` if it has no start, or is from a newer release."""
    journal = Journal(path)
    # Asked first: a run that ends while we read would otherwise look killed.
    is_alive = journal.has_writer()
    events = journal.events()
    fold = Fold(journal, *first_event(events, path))
    for position, event in events:
        fold.apply(position, event)
    if fold.run.status == "running" and not is_alive and not journal.has_writer():
        fold.close("killed", fold.latest_time)
    return fold.run


def first_event(events: Iterator[tuple[int, Event]], path: str) -> tuple[int, Event]:
    first = next(events, None)
    if first is None or first[1]["type"] != "run.start":
        raise JournalError(f"{path} does not begin with the start of a run")
    return first


def status_of(exit_code: int) -> str:
    if exit_code in _CANCELLED:
        return "cancelled"
    return "failed" if exit_code else "completed"


class Fold:
    """Applies events to `run`. With `totals_only`, it forgets what has ended, and stays small."""

    def __init__(
        self, journal: Journal, position: int, start: Event, *, totals_only: bool = False
    ) -> None:
        self.totals_only = totals_only
        self.latest_time: float = start["time"]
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

    def _set_spec(self, position: int, event: Event) -> None:
        self.run.spec = event["spec"]

    def _end_run(self, position: int, event: Event) -> None:
        run = self.run
        run.exit_code, run.meta, run.error = event["exitCode"], event["meta"], _failure(event)
        milliseconds = _figure(event, "durationMs") or 0
        self.close(status_of(event["exitCode"]), run.start_time + milliseconds / 1000)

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
        parent = run.spans.get(event.get("parent") or "")
        if self.totals_only and event["kind"] != "llm" and parent is None:
            return  # Only a call, and what lies inside one, bears on the totals.
        span = run.spans[event["span"]] = Span(
            journal=run.journal,
            start_time=event["time"],
            input_position=position,
            id=event["span"],
            kind=event["kind"],
            name=event["name"],
            parent=parent,
            attributes=dict(event.get("attributes") or ()),
        )
        if not self.totals_only:
            (parent or run).children.append(span)
        if span.kind == "step":
            owner = span.enclosing("node") or run
            span.iteration = owner.steps = owner.steps + 1
        elif span.kind == "llm":
            self._count_upward(span)

    def _end_span(self, position: int, event: Event) -> None:
        span = self.run.spans.get(event["span"])
        if span is None or span.status != "running":
            return
        span.status, span.end_time, span.error = event["status"], event["time"], _failure(event)
        span.output_position = position
        if span.error and not span.error.traceback:
            span.error = _inner_failure(span, span.error)
        span.attributes.update(event.get("attributes") or ())
        if span.kind == "llm":
            span.reported = (
                _figure(event, "inputTokens"),
                _figure(event, "outputTokens"),
                _figure(event, "costUsd"),
            )
            self._count_upward(span)
        if self.totals_only:
            del self.run.spans[span.id]

    def _count_upward(self, call: Span) -> None:
        """Pass the change in a call's figures on to everything that encloses it."""
        span = call
        while True:
            before, span.usage = span.usage, _usage_of(span)
            change = span.usage - before
            if span.parent is None:
                self.run.usage += change
                return
            span = span.parent
            span.inner_usage += change


def _usage_of(span: Span) -> Usage:
    if span.kind != "llm":
        return span.inner_usage
    return Usage.of_call(*span.reported, failed=span.status == "error", inner=span.inner_usage)


def _inner_failure(span: Span, failure: Failure) -> Failure:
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


_STEPS: dict[str, Callable[[Fold, int, Event], None]] = {
    "run.agent": Fold._name_agent,
    "run.input": Fold._set_input,
    "run.output": Fold._set_output,
    "run.spec": Fold._set_spec,
    "run.end": Fold._end_run,
    "layout.add": Fold._add_layout,
    "layout.drop": Fold._drop_layout,
    "edge": Fold._add_edge,
    "artifact": Fold._add_artifact,
    "span.start": Fold._start_span,
    "span.end": Fold._end_span,
}
