"""Agents, handoffs and tools of the OpenAI Agents SDK.

Its trace processors hear nothing once tracing is switched off, as it is by most who use another
provider, and an app may replace them all. Its spans begin and end either way, so we follow those.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from sfa_logging._base.runtime import ErrorBoundary, Patches
from sfa_logging._base.text import as_text
from sfa_logging._capture.structure import start_agent, start_tool
from sfa_logging._llm.framing import parse_body
from sfa_logging._masking.values import snapshot
from sfa_logging._program import current_state
from sfa_logging._run.spans import Span

_LISTENING = ErrorBoundary("record a span of the OpenAI Agents SDK")


def patch(spans: ModuleType, patches: Patches) -> None:
    follower = _SdkSpanFollower()
    for span_class in (spans.SpanImpl, spans.NoOpSpan):
        patches.wrap(span_class, "start", _before(follower.start))
        patches.wrap(span_class, "set_error", _before(follower.set_error))
        patches.wrap(span_class, "finish", _before(follower.finish))


def _before(action: Callable[..., None]) -> Callable[..., Any]:
    """Return a wrapper that gives a method's arguments to the action first."""

    def wrapper(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        with _LISTENING:
            action(*args, **options)
        return original(*args, **options)

    return wrapper


class _SdkSpanFollower:
    """Keeps a span of ours open for each of the SDK's spans of an agent or a function."""

    def __init__(self) -> None:
        # Both are by the `id` of the SDK's span.
        self._open_spans: dict[int, Span] = {}
        self._errors: dict[int, str] = {}

    def start(self, sdk_span: Any, *args: Any, **options: Any) -> None:
        data = sdk_span.span_data
        span = None
        if data.type == "agent":
            span = start_agent(data.name)
        elif data.type == "function":
            span = start_tool(data.name)
        if span:
            self._open_spans[id(sdk_span)] = span

    def set_error(self, sdk_span: Any, error: Any) -> None:
        if id(sdk_span) not in self._open_spans:
            return
        parts = [error["message"]]
        details = error.get("data")
        if details:
            parts.append(as_text(snapshot(details.get("error") or details)))
        self._errors[id(sdk_span)] = ": ".join(part for part in parts if part)

    def finish(self, sdk_span: Any, *args: Any, **options: Any) -> None:
        data = sdk_span.span_data
        recorder = current_state().recorder
        if recorder and data.type == "handoff" and data.to_agent:
            recorder.note_edge(data.from_agent, data.to_agent, "handoff")

        span = self._open_spans.pop(id(sdk_span), None)
        if span is None:
            return
        error = self._errors.pop(id(sdk_span), None)
        if data.type == "function" and data.input is not None:  # It is filled in after the start.
            span.set_output(data.output)
            span.finish(error, input=parse_body(data.input))
        else:
            span.finish(error)
