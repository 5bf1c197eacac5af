"""Agents, handoffs and tools of the OpenAI Agents SDK.

Its trace processors hear nothing once tracing is switched off, as it is by most who use another
provider, and an app may replace them all. Its spans begin and end either way, so we follow those.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._base.process_wide import Patches
from sfa_logging._base.text import as_text
from sfa_logging._capture.structure import start_agent, start_tool
from sfa_logging._llm.framing import parse_body
from sfa_logging._masking.values import snapshot
from sfa_logging._run.program import current_state
from sfa_logging._run.spans import Span

_LISTENING = ErrorBoundary("record a span of the OpenAI Agents SDK")


def patch(spans: ModuleType, patches: Patches) -> None:
    follower = _Follower()
    for kind in (spans.SpanImpl, spans.NoOpSpan):
        for name in ("start", "set_error", "finish"):
            patches.wrap(kind, name, _before(getattr(follower, name)))


def _before(action: Callable[..., None]) -> Callable[..., Any]:
    def wrapper(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        with _LISTENING:
            action(*args, **options)
        return original(*args, **options)

    return wrapper


class _Follower:
    def __init__(self) -> None:
        self._open: dict[int, Span] = {}
        self._errors: dict[int, str] = {}

    def start(self, theirs: Any, *args: Any, **options: Any) -> None:
        data = theirs.span_data
        start = {"agent": start_agent, "function": start_tool}.get(data.type)
        if start and (ours := start(data.name)):
            self._open[id(theirs)] = ours

    def set_error(self, theirs: Any, error: Any) -> None:
        if id(theirs) in self._open:
            details = error.get("data") or {}
            cause = as_text(snapshot(details.get("error") or details)) if details else None
            self._errors[id(theirs)] = ": ".join(filter(None, (error["message"], cause)))

    def finish(self, theirs: Any, *args: Any, **options: Any) -> None:
        data, ours = theirs.span_data, self._open.pop(id(theirs), None)
        if data.type == "handoff" and data.to_agent and (recorder := current_state().recorder):
            recorder.note_edge(data.from_agent, data.to_agent, "handoff")
        if ours is None:
            return
        late = {}
        if data.type == "function" and data.input is not None:  # It is filled in after the start.
            late["input"] = parse_body(data.input)
            ours.set_output(data.output)
        ours.finish(self._errors.pop(id(theirs), None), **late)
