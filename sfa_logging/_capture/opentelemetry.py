"""Agents and tools from the spans of OpenTelemetry's GenAI conventions.

We only listen. No provider is set and no span is added, so the app's traces, its exporters and the
headers of its requests are what they would be without us.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from sfa_logging._base.runtime import ErrorBoundary, Patches
from sfa_logging._capture.structure import start_agent, start_tool
from sfa_logging._llm.framing import parse_body
from sfa_logging._run.spans import Span

_LISTENING = ErrorBoundary("record a framework's span")
_ARGUMENTS = "gen_ai.tool.call.arguments"
_RESULT = "gen_ai.tool.call.result"
_START_SPAN_PARAMETERS = ("name", "context", "kind", "attributes")


def patch_sdk(sdk: ModuleType, patches: Patches) -> None:
    """Follow the spans that the app's own provider records, with whatever content they have."""
    open_spans: dict[int, Span] = {}  # ours, by the `id` of OpenTelemetry's

    def start_span(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        otel_span = original(*args, **options)
        with _LISTENING:
            if otel_span.is_recording():
                ours = _start(otel_span.name, otel_span.attributes)
                if ours:
                    open_spans[id(otel_span)] = ours
        return otel_span

    def end(original: Callable[..., Any], otel_span: Any, *args: Any, **options: Any) -> Any:
        ours = open_spans.pop(id(otel_span), None)
        if ours:
            with _LISTENING:
                _finish(ours, otel_span.attributes, _error_message(otel_span.status))
        return original(otel_span, *args, **options)

    patches.wrap(sdk.Tracer, "start_span", start_span)
    patches.wrap(sdk.Span, "end", end)


def patch_api(trace: ModuleType, patches: Patches) -> None:
    """Follow the spans that go nowhere, since the app has no provider."""
    listening_class: Any = type("ListeningSpan", (_ListeningSpan, trace.NonRecordingSpan), {})

    def start_span(original: Callable[..., Any], tracer: Any, *args: Any, **options: Any) -> Any:
        span = original(tracer, *args, **options)
        with _LISTENING:
            given = dict(zip(_START_SPAN_PARAMETERS, args, strict=False))
            given.update(options)
            attributes = given.get("attributes") or {}
            ours = _start(given["name"], attributes)
            if ours:
                return listening_class(span.get_span_context(), ours, attributes)
        if isinstance(span, listening_class):
            # The no-op tracer has returned the current span, which the caller must not end.
            return trace.NonRecordingSpan(span.get_span_context())
        return span

    patches.wrap(trace.NoOpTracer, "start_span", start_span)


def patch_pydantic_ai(library: ModuleType, patches: Patches) -> None:
    """Give pydantic-ai a tracer that exports nothing, since by default it makes no spans."""
    trace = sys.modules["opentelemetry.trace"]
    metrics = sys.modules["opentelemetry.metrics"]

    class PrivateTracer(trace.NoOpTracer):  # type: ignore[misc, name-defined]
        """A tracer, and its own provider. `patch_api` hears its spans."""

        def get_tracer(self, *args: Any, **options: Any) -> PrivateTracer:
            return self

        @contextmanager
        def start_as_current_span(self, name: str, **options: Any) -> Iterator[Any]:
            attributes = options.get("attributes")
            empty_context = trace.set_span_in_context(trace.INVALID_SPAN)
            span = self.start_span(name, empty_context, attributes=attributes)
            if span.is_recording():
                # An agent or a tool: the app's own span stays current, for its code to write to.
                with span:
                    yield span
            else:
                # A model's request: hide the app's span, or the library would add messages to it.
                with trace.use_span(self.start_span(name)):
                    yield span

    if library.Agent._instrument_default is False:
        settings = library.InstrumentationSettings(
            tracer_provider=PrivateTracer(), meter_provider=metrics.NoOpMeterProvider()
        )
        patches.set_attribute(library.Agent, "_instrument_default", settings)


class _ListeningSpan:
    """A span that goes to no exporter, and keeps what it is told until it ends."""

    def __init__(self, context: object, ours: Span, attributes: Mapping[str, Any]) -> None:
        super().__init__(context)  # type: ignore[call-arg]
        self._ours: Span | None = ours
        self._attributes = dict(attributes)
        self._error: BaseException | None = None
        self._problem: str | None = None

    def is_recording(self) -> bool:
        return self._ours is not None

    def set_attribute(self, key: str, value: object) -> None:
        self._attributes[key] = value

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self._attributes.update(attributes)

    def record_exception(self, exception: BaseException, *args: Any, **options: Any) -> None:
        self._error = exception

    def set_status(self, status: Any, description: str | None = None) -> None:
        self._problem = _error_message(status, description)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._error = self._error or error
        self.end()

    def end(self, end_time: int | None = None) -> None:
        ours = self._ours
        if ours is None:
            return
        self._ours = None
        failure = None
        if self._problem:  # An exception without an error status was handled.
            failure = self._error or self._problem
        with _LISTENING:
            _finish(ours, self._attributes, failure)


def _start(name: str, attributes: Mapping[str, Any]) -> Span | None:
    """Open a span of ours if OpenTelemetry's is that of an agent or a tool."""
    # Some frameworks set attributes later, but the conventions also fix a span's name.
    operation, _, subject = str(name).partition(" ")
    match attributes.get("gen_ai.operation.name", operation):
        case "invoke_agent" | "invoke_workflow":
            return start_agent(attributes.get("gen_ai.agent.name") or subject or "agent")
        case "execute_tool":
            tool = attributes.get("gen_ai.tool.name") or subject
            call_id = attributes.get("gen_ai.tool.call.id")
            return start_tool(tool, _parsed(attributes.get(_ARGUMENTS)), call_id)
    return None


def _finish(span: Span, attributes: Mapping[str, Any], error: BaseException | str | None) -> None:
    if _RESULT in attributes:
        span.set_output(_parsed(attributes[_RESULT]))
    if _ARGUMENTS in attributes:  # They may have been set after the start.
        span.finish(error, input=_parsed(attributes[_ARGUMENTS]))
    else:
        span.finish(error)


def _error_message(status: Any, description: str | None = None) -> str | None:
    """Return the message of a `Status` or a bare `StatusCode`, if it is an error."""
    status_code = getattr(status, "status_code", status)
    if status_code.name != "ERROR":
        return None
    return description or getattr(status, "description", None) or "error"


def _parsed(value: object) -> object:
    if isinstance(value, str):
        return parse_body(value)
    return value
