"""The spans of agents and tools that a framework announces. Model calls come from HTTP alone."""

from __future__ import annotations

from typing import Any

from sfa_logging._base.clock import now
from sfa_logging._capture.inferred_tools import InferredTools
from sfa_logging._capture.interception import CaptureState
from sfa_logging._run.program import current_state
from sfa_logging._run.recorder import Recorder
from sfa_logging._run.spans import Span, open_span


def start_agent(name: str) -> Span | None:
    if not _recorder_for("node", name):
        return None
    return _opened(_Agent(None, "node", name, attributes={"type": "agent"}), _here())


def start_tool(name: str, arguments: object = None, call_id: object = None) -> Span | None:
    """What the framework keeps to itself is taken from the reply that asked for the tool."""
    if not (recorder := _recorder_for("tool", name)):
        return None
    asked = recorder.companion(InferredTools).awaited(name, call_id)
    asked_id, asked_arguments, thought = asked or (None, None, "")
    given = asked_arguments if arguments is None else arguments
    span, parent = _Tool(None, "tool", name, given, {"callId": call_id or asked_id}), _here()
    if isinstance(parent, _Agent):
        span.agent, parent = parent, parent.step(recorder, thought)
    return _opened(span, parent)


def _here() -> Span | None:
    return open_span(current_state())


def _recorder_for(kind: str, name: str) -> Recorder | None:
    """Return None if nothing is captured, or another source has just announced the same."""
    is_repeated = (here := _here()) and (here.kind, here.name) == (kind, name)
    return current_state().recorder if CaptureState.get().capture and not is_repeated else None


def _opened(span: Span, parent: Span | None) -> Span:
    span.start(parent)
    span.activate()
    return span


class _Agent(Span):
    """The tools that it runs between two calls to a model form one step."""

    _step: Span | None = None
    _calls_before_step = 0
    last_tool_ended = 0.0

    def step(self, recorder: Recorder, thought: str) -> Span:
        calls = recorder.run.usage.calls
        if self._step is None or (self.last_tool_ended and calls != self._calls_before_step):
            self._end_step()
            self._step, self._calls_before_step = Span(self.state, "step", thought, thought), calls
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
