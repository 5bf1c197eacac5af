"""A run as OpenTelemetry spans, at the times at which it happened."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanLimits
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

import sfa_logging
from sfa_logging._journal.model import KILLED, Failure, RecordedRun, RecordedSpan
from sfa_logging._log.entry import encodable
from sfa_logging._masking.text import mask
from sfa_logging._views.otel import content
from sfa_logging._views.otel.attributes import (
    Attributes,
    describe_run,
    describe_span,
    usage_by_call,
)
from sfa_logging._views.otel.runs import PlacedRun, span_id_of, trace_id_of

_SCOPE = InstrumentationScope("sfa-logging", sfa_logging.__version__)
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_LARGEST_INTEGER = 2**63 - 1


class _Problem(NamedTuple):
    """`failure` may quote content; the other two never do."""

    type: str
    summary: str
    failure: Failure | None


class _Draft(NamedTuple):
    name: str
    attributes: Attributes
    span_id: int
    parent_id: int | None
    start: float
    end: float
    problem: _Problem | None
    kind: SpanKind = SpanKind.INTERNAL


class SpanMaker:
    def __init__(self, *, include_content: bool) -> None:
        self._include_content = include_content
        self._longest_value = SpanLimits().max_span_attribute_length
        self._configured = OTELResourceDetector().detect().attributes
        # Making a resource costs more than making a span.
        self._resource = lru_cache(maxsize=256)(self._make_resource)

    def spans(self, run: PlacedRun) -> Iterator[ReadableSpan]:
        """Yield the run's own span, and then those that it recorded."""
        entry, recorded = run.entry, run.recorded
        trace_id = trace_id_of(entry.session_id or str(run.span_id))
        host = recorded and recorded.process.get("host")
        resource = self._resource(entry.agent, entry.version, str(host or ""))
        yield self._finish(self._of_run(run), trace_id, resource)
        for draft in self._inside(recorded, run) if recorded else ():
            yield self._finish(draft, trace_id, resource)

    def _of_run(self, run: PlacedRun) -> _Draft:
        name, attributes = describe_run(run)
        if self._include_content:
            attributes.update(content.of_run(run))
        start, end = run.entry.start_time, run.entry.end_time
        if run.recorded and run.recorded.end_time:
            start = run.recorded.start_time
            # The line's duration is rounded, which must not leave a span outside its run.
            ends = (span.end_time or start for span in run.recorded.spans.values())
            end = max(run.recorded.end_time, *ends, start)
        return _Draft(name, attributes, run.span_id, run.parent_id, start, end, _run_problem(run))

    def _inside(self, recorded: RecordedRun, run: PlacedRun) -> Iterator[_Draft]:
        usage, names = usage_by_call(recorded), (recorded.session_id, recorded.run_id)
        for span in recorded.spans.values():
            name, attributes = describe_span(span, usage)
            if self._include_content:
                attributes.update(content.of_span(span, is_call=span in usage))
            yield _Draft(
                name,
                attributes,
                span_id_of(*names, span.id),
                span_id_of(*names, span.parent.id) if span.parent else run.span_id,
                span.start_time,
                span.end_time or run.entry.end_time,
                _span_problem(span),
                SpanKind.CLIENT if span in usage else SpanKind.INTERNAL,
            )

    def _finish(self, draft: _Draft, trace_id: int, resource: Resource) -> ReadableSpan:
        start, end = _nanoseconds(draft.start), _nanoseconds(max(draft.start, draft.end))
        status, events = Status(), []
        if problem := draft.problem:
            draft.attributes["error.type"] = problem.type
            status = Status(StatusCode.ERROR, encodable(problem.summary))
            if self._include_content and problem.failure:
                status = Status(StatusCode.ERROR, encodable(problem.failure.message))
                details = self._sendable(content.of_failure(problem.failure))
                events.append(Event("exception", details, end))
        parent = draft.parent_id
        return ReadableSpan(
            encodable(draft.name),
            SpanContext(trace_id, draft.span_id, False, _SAMPLED),
            SpanContext(trace_id, parent, False, _SAMPLED) if parent else None,
            resource,
            self._sendable(draft.attributes),
            events,
            kind=draft.kind,
            status=status,
            start_time=start,
            end_time=end,
            instrumentation_scope=_SCOPE,
        )

    def _sendable(self, attributes: Attributes) -> dict[str, Any]:
        return {
            name: encodable(value[: self._longest_value]) if type(value) is str else value
            for name, value in attributes.items()
            if value is not None and not (type(value) is int and abs(value) > _LARGEST_INTEGER)
        }

    def _make_resource(self, agent: str, version: str, host: str) -> Resource:
        """The `OTEL_*` variables win over what the run says of itself."""
        own = {"host.name": host} if host else {}
        if "service.name" not in self._configured:
            own |= {"service.name": agent, "service.version": version}
        return Resource({**own, **self._configured})


def _run_problem(run: PlacedRun) -> _Problem | None:
    if run.is_killed:
        return _Problem("killed", KILLED, None)
    if not (code := run.entry.exit_code):
        return None
    cause = run.entry.output_summary
    failure = (run.recorded and run.recorded.error) or (Failure(mask(cause)) if cause else None)
    return _Problem((failure and failure.type) or str(code), f"exit status {code}", failure)


def _span_problem(span: RecordedSpan) -> _Problem | None:
    if span.problem is None:
        return None
    code = span.attributes.get("statusCode")
    refusal = str(code) if isinstance(code, int) and code >= 400 else None
    kind = (span.error and span.error.type) or refusal or span.status
    return _Problem(kind, kind, span.error)


def _nanoseconds(unix_time: float) -> int:
    return min(max(round(unix_time * 1_000_000) * 1000, 0), _LARGEST_INTEGER)
