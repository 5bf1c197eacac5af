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
from sfa_logging._journal.call_usage import usage_by_call
from sfa_logging._journal.finder import was_killed
from sfa_logging._journal.model import KILLED, Failure, RecordedRun, RecordedSpan
from sfa_logging._log.entry import encodable
from sfa_logging._masking.text import mask
from sfa_logging._views.otel import content
from sfa_logging._views.otel.attributes import Attributes, describe_run, describe_span
from sfa_logging._views.otel.runs import PlacedRun, span_id_of, trace_id_of

_SCOPE = InstrumentationScope("sfa-logging", sfa_logging.__version__)
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_LARGEST_INTEGER = 2**63 - 1


class _SpanProblem(NamedTuple):
    """Why a span failed. `failure` may quote content; the other two never do."""

    type: str
    summary: str
    failure: Failure | None


class _SpanDraft(NamedTuple):
    """A span in our own terms, before the SDK's types and limits apply."""

    name: str
    attributes: Attributes
    span_id: int
    parent_id: int | None
    start: float
    end: float
    problem: _SpanProblem | None
    kind: SpanKind = SpanKind.INTERNAL


class OtelSpanMaker:
    """Turns runs into the SDK's spans."""

    def __init__(self, *, include_content: bool) -> None:
        self._include_content = include_content
        self._longest_value = SpanLimits().max_span_attribute_length
        self._configured = OTELResourceDetector().detect().attributes
        # Making a resource costs more than making a span.
        self._resource = lru_cache(maxsize=256)(self._make_resource)

    def spans(self, run: PlacedRun) -> Iterator[ReadableSpan]:
        """Yield the run's own span, and then those that it recorded."""
        entry = run.entry
        trace_id = trace_id_of(entry.session_id or str(run.span_id))
        host = ""
        if run.recorded:
            host = str(run.recorded.process.get("host") or "")
        resource = self._resource(entry.agent, entry.version, host)
        yield self._finish(self._draft_of_run(run), trace_id, resource)
        if run.recorded:
            for draft in self._drafts_inside(run.recorded, run):
                yield self._finish(draft, trace_id, resource)

    def _draft_of_run(self, run: PlacedRun) -> _SpanDraft:
        name, attributes = describe_run(run)
        if self._include_content:
            attributes.update(content.of_run(run))
        start = run.entry.start_time
        end = run.entry.end_time
        if run.recorded and run.recorded.end_time:
            start = run.recorded.start_time
            # The line's duration is rounded, which must not leave a span outside its run.
            ends = [span.end_time or start for span in run.recorded.spans.values()]
            end = max(run.recorded.end_time, start, *ends)
        problem = _run_problem(run)
        return _SpanDraft(name, attributes, run.span_id, run.parent_id, start, end, problem)

    def _drafts_inside(self, recorded: RecordedRun, run: PlacedRun) -> Iterator[_SpanDraft]:
        usage = usage_by_call(recorded)
        for span in recorded.spans.values():
            name, attributes = describe_span(span, usage)
            if self._include_content:
                attributes.update(content.of_span(span, is_call=span in usage))
            parent_id = run.span_id
            if span.parent:
                parent_id = span_id_of(recorded.session_id, recorded.run_id, span.parent.id)
            kind = SpanKind.INTERNAL
            if span in usage:
                kind = SpanKind.CLIENT
            yield _SpanDraft(
                name=name,
                attributes=attributes,
                span_id=span_id_of(recorded.session_id, recorded.run_id, span.id),
                parent_id=parent_id,
                start=span.start_time,
                end=span.end_time or run.entry.end_time,
                problem=_span_problem(span),
                kind=kind,
            )

    def _finish(self, draft: _SpanDraft, trace_id: int, resource: Resource) -> ReadableSpan:
        """Turn a draft into a span of OpenTelemetry's SDK, with the status of its problem."""
        end = _nanoseconds(max(draft.start, draft.end))
        status = Status()
        events = []
        problem = draft.problem
        if problem:
            draft.attributes["error.type"] = problem.type
            status = Status(StatusCode.ERROR, encodable(problem.summary))
            if self._include_content and problem.failure:
                status = Status(StatusCode.ERROR, encodable(problem.failure.message))
                details = self._sendable(content.of_failure(problem.failure))
                events.append(Event("exception", details, end))
        parent = None
        if draft.parent_id:
            parent = SpanContext(trace_id, draft.parent_id, False, _SAMPLED)
        return ReadableSpan(
            name=encodable(draft.name),
            context=SpanContext(trace_id, draft.span_id, False, _SAMPLED),
            parent=parent,
            resource=resource,
            attributes=self._sendable(draft.attributes),
            events=events,
            kind=draft.kind,
            status=status,
            start_time=_nanoseconds(draft.start),
            end_time=end,
            instrumentation_scope=_SCOPE,
        )

    def _sendable(self, attributes: Attributes) -> dict[str, Any]:
        """Drop the values that OTLP cannot carry, and cut texts to the configured limit."""
        sendable: dict[str, Any] = {}
        for name, value in attributes.items():
            if value is None or (type(value) is int and abs(value) > _LARGEST_INTEGER):
                continue
            if isinstance(value, content.JsonValue):
                sendable |= value.as_attributes(name, self._longest_value)
            elif type(value) is str:
                sendable[name] = encodable(value[: self._longest_value])
            else:
                sendable[name] = value
        return sendable

    def _make_resource(self, agent: str, version: str, host: str) -> Resource:
        """Return the OpenTelemetry resource of an agent on a host.

        The `OTEL_*` variables win over what the run says of itself.
        """
        own = {}
        if host:
            own["host.name"] = host
        if "service.name" not in self._configured:
            own |= {"service.name": agent, "service.version": version}
        return Resource({**own, **self._configured})


def _run_problem(run: PlacedRun) -> _SpanProblem | None:
    if was_killed(run.entry):
        return _SpanProblem("killed", KILLED, None)
    code = run.entry.exit_code
    if not code:
        return None
    failure = None
    if run.recorded and run.recorded.error:
        failure = run.recorded.error
    elif run.entry.output_summary:
        failure = Failure(mask(run.entry.output_summary))
    error_type = str(code)
    if failure and failure.type:
        error_type = failure.type
    return _SpanProblem(error_type, f"exit status {code}", failure)


def _span_problem(span: RecordedSpan) -> _SpanProblem | None:
    if span.problem is None:
        return None
    http_status = span.attributes.get("statusCode")
    if span.error and span.error.type:
        error_type = span.error.type
    elif isinstance(http_status, int) and http_status >= 400:
        error_type = str(http_status)
    else:
        error_type = span.status
    return _SpanProblem(error_type, error_type, span.error)


def _nanoseconds(unix_time: float) -> int:
    return min(max(round(unix_time * 1_000_000) * 1000, 0), _LARGEST_INTEGER)
