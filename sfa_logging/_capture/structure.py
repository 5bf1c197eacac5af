"""The spans of agents and tools that a framework announces. Model calls come from HTTP alone."""

from __future__ import annotations

from typing import Any

from sfa_logging._base.clock import now
from sfa_logging._capture.exchange import Switches
from sfa_logging._run.program import current_state
from sfa_logging._run.recorder import Recorder
from sfa_logging._run.spans import Span, open_span


def start_agent(name: str) -> Span | None:
    return _start(_Agent(None, "node", name, attributes={"type": "agent"}))


def start_tool(name: str, arguments: object = None, call_id: object = None) -> Span | None:
    return _start(_Tool(None, "tool", name, arguments, {"callId": call_id}))


def _start(span: Span) -> Span | None:
    """Open a span for the calling code, unless another source has just announced the same."""
    state = current_state()
    parent = open_span(state)
    is_repeated = parent and (parent.kind, parent.name) == (span.kind, span.name)
    if is_repeated or not (state.recorder and Switches.get().capture):
        return None
    if isinstance(span, _Tool) and isinstance(parent, _Agent):
        span.agent, parent = parent, parent.step(state.recorder)
    span.start(parent)
    span.activate()
    return span


class _Agent(Span):
    """The tools that it runs between two calls to a model form one step."""

    _step: Span | None = None
    _calls_before_step = 0
    last_tool_ended = 0.0

    def step(self, recorder: Recorder) -> Span:
        calls = recorder.run.usage.calls
        if self._step is None or (self.last_tool_ended and calls != self._calls_before_step):
            self._end_step()
            self._step, self._calls_before_step = Span(self.state, "step", ""), calls
            self._step.start(self)
        return self._step

    def _end_step(self) -> None:
        if self._step:
            self._step.finish(time=self.last_tool_ended or now())
        self.last_tool_ended = 0.0

    def finish(self, error: BaseException | str | None = None, **more: Any) -> None:
        self._end_step()
        super().finish(error, **more)


class _Tool(Span):
    agent: _Agent | None = None

    def finish(self, error: BaseException | str | None = None, **more: Any) -> None:
        super().finish(error, **more)
        if self.agent:
            self.agent.last_tool_ended = now()
