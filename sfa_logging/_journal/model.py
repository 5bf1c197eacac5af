"""A recorded run as a tree of spans. Times are Unix seconds.

Inputs and outputs stay in the journal and are read each time that they are asked for, so the
model is small however much the run recorded. Every recorded process loads it, so it has no
dataclass: those would take a quarter of the time that recording adds to a start. What only readers
need is imported on use.

A run's line is the record that it adds to the execution log when it ends.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

from sfa_logging._base import WRAPPED_KEY
from sfa_logging._base.errors import NotFoundError
from sfa_logging._base.runtime import milliseconds_between
from sfa_logging._base.text import format_duration
from sfa_logging._journal.encoding import missing_from
from sfa_logging._journal.events import Event
from sfa_logging._journal.file import Journal
from sfa_logging._journal.usage import NO_USAGE, Usage

KILLED = "the process died without recording its end"
_UNEXPLAINED = {
    "unfinished": "still in progress when the run ended",
    "killed": KILLED,
}


class Failure(NamedTuple):
    """Why a span or run failed. `message` is one short text, such as ``KeyError: 'x'``."""

    message: str
    type: str | None = None
    traceback: str | None = None


class RecordedEdge(NamedTuple):
    """The run went from the node `source` to the node `target`, for the reason `outcome`."""

    source: str
    target: str
    outcome: str | None
    time: float


class Artifact(NamedTuple):
    """A file that the run said it made."""

    path: str
    description: str
    time: float


class LayoutNote(NamedTuple):
    """Where one layout of the run is, and all that it needs to be rendered again."""

    kind: str
    directory: str
    options: dict[str, Any]


class ReportedFigures(NamedTuple):
    """What the end of one `llm` span stated, without the figures of any span inside it."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None


_NOTHING_REPORTED = ReportedFigures()


class SpanContainer:
    """What a run and a span have in common. The positions are those of events in the journal."""

    def __init__(self, journal: Journal, start_time: float, input_position: int) -> None:
        self.journal = journal
        self.start_time = start_time
        self.end_time: float | None = None
        self.status = "running"
        self.error: Failure | None = None
        self.children: list[RecordedSpan] = []
        self.usage: Usage = NO_USAGE
        self.steps = 0
        self.input_position: int | None = input_position
        self.output_position: int | None = None

    @property
    def input(self) -> Any:
        return self._read(self.input_position).get("input")

    @property
    def output(self) -> Any:
        return self._read(self.output_position).get("output")

    @property
    def shared_input(self) -> Any:
        """The input, not to be changed: a value that it shares with others is the same object.

        For going through many requests, at the cost of reading each message once.
        """
        return self._read(self.input_position, shared=True).get("input")

    def start_of_input(self, most_items: int) -> Any:
        """Return `shared_input` with long lists perhaps cut, as in ``call.start_of_input(10)``.

        The time that it takes does not grow with the length of a conversation.
        """
        return self._read(self.input_position, shared=True, most_items=most_items).get("input")

    @property
    def shared_output(self) -> Any:
        return self._read(self.output_position, shared=True).get("output")

    @property
    def duration_ms(self) -> int | None:
        if self.end_time is None:
            return None
        return milliseconds_between(self.start_time, self.end_time)

    @property
    def duration_is_lower_bound(self) -> bool:
        """Whether nobody saw its end, so that it may have lasted longer than `duration_ms`."""
        return self.status in ("killed", "unfinished")

    @property
    def duration_text(self) -> str:
        """Such as ``1.2s``, or ``>1.2s`` for a lower bound; empty while it is running."""
        if self.duration_ms is None:
            return ""
        return format_duration(self.duration_ms, is_lower_bound=self.duration_is_lower_bound)

    def duration_as_json(self) -> dict[str, Any]:
        """Return `durationMs` for a command's JSON, and `durationIsLowerBound` if it is one."""
        if self.duration_is_lower_bound:
            return {"durationMs": self.duration_ms, "durationIsLowerBound": True}
        return {"durationMs": self.duration_ms}

    @property
    def problem(self) -> str | None:
        """One line on what went wrong, also where no error was recorded; None if nothing did."""
        if self.status in ("running", "ok", "completed"):
            return None
        if self.error:
            return self.error.message
        return _UNEXPLAINED.get(self.status, self.status)

    @property
    def cost(self) -> float | None:
        """US dollars for the LLM calls in it, without those of subagents; None if unknown."""
        return self.usage.cost

    @property
    def input_tokens(self) -> int | None:
        return self.usage.input_tokens

    @property
    def output_tokens(self) -> int | None:
        return self.usage.output_tokens

    def walk(self, kind: str | None = None) -> Iterator[RecordedSpan]:
        """Yield the spans below, or those of one kind, each before its children.

        For example, ``[tool.name for tool in run.walk("tool")]``.
        """
        stack = self.children[::-1]
        while stack:
            span = stack.pop()
            if kind in (None, span.kind):
                yield span
            stack.extend(reversed(span.children))

    def _read(
        self, position: int | None, *, shared: bool = False, most_items: int | None = None
    ) -> Event:
        """Return the whole event at a position; an empty one if it is not there."""
        if position is None:
            return {}
        event = self.journal.event_at(position, shared=shared, most_items=most_items)
        if event.get("span") != getattr(self, "id", None):
            return {}  # The file was cut meanwhile, and another event has come to this place.
        return event


class RecordedSpan(SpanContainer):
    """A `node`, `step`, `llm` call or `tool` call.

    Its status is `running`, `ok`, `error`, `cancelled`, or `unfinished` if the run ended first;
    then it ends when the run does.
    """

    def __init__(
        self,
        *,
        journal: Journal,
        start_time: float,
        input_position: int,
        id: str,
        kind: str,
        name: str,
        attributes: dict[str, Any],
        known_enclosing: dict[tuple[RecordedSpan, str], RecordedSpan | None],
    ) -> None:
        super().__init__(journal, start_time, input_position)
        self.id = id
        self.kind = kind
        self.name = name
        self.attributes = attributes
        self.parent: RecordedSpan | None = None
        self.parent_id: str | None = None  # also of a parent that the journal does not have
        self.iteration: int | None = None  # of a step, within its node or run
        self.call_number: int | None = None  # see `RecordedRun.number_calls`
        self.inner_usage: Usage = NO_USAGE
        self.reported = _NOTHING_REPORTED
        self.reported_cached_tokens: int | None = None
        # The answers of `enclosing`, shared by a run's spans, so that deep nesting is walked once.
        self.known_enclosing = known_enclosing

    @property
    def end_event(self) -> Event:
        """The whole `span.end` event, with any further payloads; empty while there is none."""
        from sfa_logging._llm.streams import with_events

        return with_events(self._read(self.output_position))

    @property
    def missing_output(self) -> str | None:
        """Why some part of the end's payloads cannot be given, if one cannot."""
        return missing_from(self._read(self.output_position, shared=True))

    def enclosing(self, kind: str) -> RecordedSpan | None:
        """Return the nearest span of a kind around this one, as in ``call.enclosing("node")``."""
        passed = [self]
        span = self.parent
        while span and span.kind != kind:
            if (span, kind) in self.known_enclosing:
                span = self.known_enclosing[span, kind]
                break
            passed.append(span)
            span = span.parent
        for inner in passed:
            self.known_enclosing[inner, kind] = span
        return span

    def __repr__(self) -> str:
        return f"<Span {self.kind} {self.name!r} {self.status}>"


class RecordedRun(SpanContainer):
    """One run of an agent, as its journal tells it.

    Its status is `running`, `completed`, `failed`, `cancelled` or `killed`.

    A killed run ends at its last event.
    """

    def __init__(self, journal: Journal, position: int, start: Event) -> None:
        """`start` is the journal's first event, and `position` is where that stands."""
        super().__init__(journal, start["time"], position)
        self.run_id: str = start["runId"]
        self.session_id: str = start["sessionId"]
        self.agent: str = start["agent"]
        self.version: str = start["version"]
        self.depth: int = start["depth"]
        self.call_chain = [str(name) for name in start["callChain"]]
        self.parent_run_id: str | None = start.get("parentRunId")
        self.parent_span_id: str | None = start.get("parentSpanId")
        self.process: dict[str, Any] = start["process"]
        self.exit_code: int | None = None
        self.has_gap = False  # The journal has lost events, so its totals are the line's.
        self.printed_position: int | None = None
        self.meta: dict[str, Any] = {}
        self.spec: dict[str, Any] = {}
        self.edges: list[RecordedEdge] = []
        self.artifacts: list[Artifact] = []
        self.layouts: list[LayoutNote] = []
        self.spans: dict[str, RecordedSpan] = {}
        # HTTP exchanges that are no LLM calls, by their ids. They stand outside the tree of spans.
        self.exchanges: dict[str, RecordedSpan] = {}
        self._numbered_calls: list[RecordedSpan] = []
        self._call_ends: list[tuple[float, int]] = []  # with numbers, in order

    @property
    def nodes(self) -> list[RecordedSpan]:
        return [span for span in self.spans.values() if span.kind == "node"]

    @property
    def tool_calls(self) -> list[RecordedSpan]:
        return [span for span in self.spans.values() if span.kind == "tool"]

    @property
    def calls(self) -> list[RecordedSpan]:
        """Each LLM call once, in order. A span that only wraps captured calls is left out."""
        return [
            span
            for span in self.spans.values()
            if span.kind == "llm" and not span.inner_usage.calls
        ]

    def number_calls(self) -> None:
        """Give each LLM call its `call_number`, the one number for a point in a run.

        Calls count from 1 in the order in which they began. Each attempt counts, also a retry
        and one that failed or was refused. The fold does this after reading, and at a live
        run's end.
        """
        for call in self._numbered_calls:
            call.call_number = None
        self._numbered_calls = self.calls
        self._call_ends = []
        for number, call in enumerate(self._numbered_calls, 1):
            call.call_number = number
            if call.end_time is not None and call.status != "unfinished":
                self._call_ends.append((call.end_time, number))
        self._call_ends.sort()

    def call(self, number: int) -> RecordedSpan:
        """Return the LLM call with a number, such as ``run.call(1)``. Raises `LookupError`."""
        count = len(self._numbered_calls)
        if not 1 <= number <= count:
            raise NotFoundError(f"{self.run_id} has no call {number}: it made {count}")
        return self._numbered_calls[number - 1]

    def calls_sent_by(self, time: float) -> int:
        """Return the number of the last call that had begun at a time; 0 before the first."""
        return bisect_right(self._numbered_calls, time, key=lambda call: call.start_time)

    def call_number_of(self, span: RecordedSpan) -> int:
        """Return the number under which any span is listed; 0 before the first call.

        A tool stands under the call whose reply asked for it.
        """
        if span.call_number:
            return span.call_number
        asking_call = self.spans.get(str(span.attributes.get("askedBy")))
        if asking_call and asking_call.call_number:
            return asking_call.call_number
        # In older journals an inferred tool begins at its call's end, which tells the call too.
        if span.attributes.get("inferred"):
            ended = bisect_right(self._call_ends, (span.start_time, math.inf))
            if ended:
                _, number = self._call_ends[ended - 1]
                return number
        return self.calls_sent_by(span.start_time)

    def needed_no_result_of(self, span: RecordedSpan) -> bool:
        """Tell whether a tool has no result only because the run completed without one.

        An agent may finish with a tool such as `submit`. A tool is inferred from a reply that asks
        for it, and its result from the next request, which then never comes.
        """
        is_unanswered = span.status == "unfinished" and span.attributes.get("inferred")
        return bool(is_unanswered) and self.status == "completed"

    @property
    def is_worker(self) -> bool:
        """Whether it is a worker or a child with no handler, which has no line and no exit code."""
        return self.process.get("worker") is True

    @property
    def has_content(self) -> bool:
        """False if ``recordContent`` was off, so that the run has only names and figures."""
        return self.process.get("recordContent") is not False

    @property
    def is_replay(self) -> bool:
        """Whether the run only replayed another. One that went on to call a model is real."""
        from sfa_logging._log.entry import is_replay

        return is_replay(self.meta_so_far())

    def meta_so_far(self) -> dict[str, Any]:
        """Return the `meta` of the run's line, or what it would be if the run ended now."""
        if self.exit_code is None and self.process.get("replay"):
            captured = [call for call in self.calls if "api" in call.attributes]
            live = [call for call in captured if not call.attributes.get("replayed")]
            return {"replay": {"live": len(live)}, **self.line_meta()}
        return self.meta | self.line_meta()

    def line_meta(self) -> dict[str, Any]:
        """Return the keys that recording adds to the `meta` of the run's line."""
        meta: dict[str, Any] = {"runId": self.run_id}
        if self.parent_run_id:
            meta["parentRunId"] = self.parent_run_id
        if self.process.get(WRAPPED_KEY):
            meta[WRAPPED_KEY] = True
        return {**meta, **self.usage.as_meta()}

    def events(self, *types: str, shared: bool = False) -> Iterator[Event]:
        """Read the journal's events again, or those of some types: ``run.events("log")``.

        With `shared` they must not be changed, and a value that comes again is read once.
        """
        if types and not self.journal.may_have(types):
            return
        from sfa_logging._llm.streams import with_events

        for _, event in self.journal.events():
            if not types or event["type"] in types:
                yield with_events(self.journal.whole(event, shared=shared))

    def __repr__(self) -> str:
        return f"<RecordedRun {self.run_id} {self.status}>"
