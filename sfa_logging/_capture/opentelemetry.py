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

from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._base.process_wide import Patches
from sfa_logging._capture.structure import start_agent, start_tool
from sfa_logging._llm.framing import parse_body
from sfa_logging._run.spans import Span

_LISTENING = ErrorBoundary("record a framework's span")
_ARGUMENTS, _RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"


def patch_sdk(sdk: ModuleType, patches: Patches) -> None:
    """Follow the spans that the app's own provider records, with whatever content they have."""

    def start_span(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        theirs = original(*args, **options)
        with _LISTENING:
            if theirs.is_recording() and (ours := _start(theirs.name, theirs.attributes)):
                open_spans[id(theirs)] = ours
        return theirs

    def end(original: Callable[..., Any], theirs: Any, *args: Any, **options: Any) -> Any:
        if ours := open_spans.pop(id(theirs), None):
            with _LISTENING:
                _finish(ours, theirs.attributes, _problem(theirs.status))
        return original(theirs, *args, **options)

    open_spans: dict[int, Span] = {}
    patches.wrap(sdk.Tracer, "start_span", start_span)
    patches.wrap(sdk.Span, "end", end)


def patch_api(trace: ModuleType, patches: Patches) -> None:
    """Follow the spans that go nowhere, since the app has no provider."""
    heard: Any = type("HeardSpan", (_Heard, trace.NonRecordingSpan), {})

    def start_span(original: Callable[..., Any], tracer: Any, *args: Any, **options: Any) -> Any:
        span = original(tracer, *args, **options)
        with _LISTENING:
            given = {**dict(zip(("name", "", "", "attributes"), args, strict=False)), **options}
            attributes = given.get("attributes") or {}
            if ours := _start(given["name"], attributes):
                return heard(span.get_span_context(), ours, attributes)
        # This tracer hands out the current span again, and the caller will end it.
        return trace.NonRecordingSpan(span.get_span_context()) if isinstance(span, heard) else span

    patches.wrap(trace.NoOpTracer, "start_span", start_span)


def patch_pydantic_ai(library: ModuleType, patches: Patches) -> None:
    """It makes no spans until it is asked to. These go to a tracer that only we hear."""
    trace, metrics = sys.modules["opentelemetry.trace"], sys.modules["opentelemetry.metrics"]

    class Aside(trace.NoOpTracer):  # type: ignore[misc, name-defined]
        def get_tracer(self, *args: Any, **options: Any) -> Aside:
            return self

        @contextmanager
        def start_as_current_span(self, name: str, **options: Any) -> Iterator[Any]:
            attributes = options.get("attributes")
            alone = trace.set_span_in_context(trace.INVALID_SPAN)
            span = self.start_span(name, alone, attributes=attributes)
            # In an agent or tool the app's own span stays current, for the app's code to write to.
            # In a model's request it must not, or the library would write messages to it.
            with span if span.is_recording() else trace.use_span(self.start_span(name)):
                yield span

    if library.Agent._instrument_default is False:
        settings = library.InstrumentationSettings(
            tracer_provider=Aside(), meter_provider=metrics.NoOpMeterProvider()
        )
        patches.set_attribute(library.Agent, "_instrument_default", settings)


class _Heard:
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
        self._problem = _problem(status, description)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._error = self._error or error
        self.end()

    def end(self, end_time: int | None = None) -> None:
        ours, self._ours = self._ours, None
        if ours:
            with _LISTENING:
                _finish(ours, self._attributes, self._problem and (self._error or self._problem))


def _start(name: str, attributes: Mapping[str, Any]) -> Span | None:
    """Some frameworks set attributes later, but the conventions also fix a span's name."""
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
    late: Any = {"input": _parsed(attributes[_ARGUMENTS])} if _ARGUMENTS in attributes else {}
    span.finish(error, **late)


def _problem(status: Any, description: str | None = None) -> str | None:
    """Read a `Status` or a bare `StatusCode`."""
    has_failed = getattr(status, "status_code", status).name == "ERROR"
    return (description or getattr(status, "description", None) or "error") if has_failed else None


def _parsed(value: object) -> object:
    return parse_body(value) if isinstance(value, str) else value
