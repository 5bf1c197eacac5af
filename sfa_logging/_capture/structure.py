"""The spans of agents and tools that a framework announces. Model calls come from HTTP alone."""

from __future__ import annotations

from typing import Any

from sfa_logging._base.runtime import now
from sfa_logging._capture.inferred_tools import InferredTools
from sfa_logging._capture.state import CaptureState
from sfa_logging._program import current_state
from sfa_logging._recording.recorder import Recorder
from sfa_logging._run.spans import Span, open_span


def start_agent(name: str) -> Span | None:
    """Open the span of an agent, unless it is not to be recorded."""
    if not _recorder_for("node", name):
        return None
    span = _AgentSpan(state=None, kind="node", name=name, attributes={"type": "agent"})
    span.start(_current_span())
    span.activate()
    return span


def start_tool(name: str, arguments: object = None, call_id: object = None) -> Span | None:
    """Open the span of a tool, unless it is not to be recorded.

    What the framework does not tell is taken from the reply that asked for the tool.
    """
    recorder = _recorder_for("tool", name)
    if recorder is None:
        return None
    thought = ""
    awaited = recorder.companion(InferredTools).awaited(name, call_id)
    if awaited:
        awaited_id, awaited_arguments, thought = awaited
        call_id = call_id or awaited_id
        if arguments is None:
            arguments = awaited_arguments

    attributes = {"callId": call_id or None}
    span = _AgentToolSpan(
        state=None, kind="tool", name=name, input=arguments, attributes=attributes
    )
    parent = _current_span()
    if isinstance(parent, _AgentSpan):
        span.agent = parent
        parent = parent.current_step(recorder, thought)
    span.start(parent)
    span.activate()
    return span


def _current_span() -> Span | None:
    return open_span(current_state())


def _recorder_for(kind: str, name: str) -> Recorder | None:
    """Return the current recorder; None if capture is off or the same span is already open.

    Two integrations may both announce one agent or tool.
    """
    if not CaptureState.get().capture:
        return None
    current = _current_span()
    if current and current.kind == kind and current.name == name:
        return None
    return current_state().recorder


class _AgentSpan(Span):
    """An agent of a framework. The tools that it runs between two LLM calls form one step."""

    _step: Span | None = None
    _calls_before_step = 0
    last_tool_ended: float | None = None  # the time, if a tool of the current step has ended

    def current_step(self, recorder: Recorder, thought: str) -> Span:
        """Return the step for a tool that starts now: a new one if the model has spoken since."""
        calls = recorder.run.usage.calls
        has_moved_on = self.last_tool_ended is not None and calls != self._calls_before_step
        if self._step is None or has_moved_on:
            self._end_step()
            self._calls_before_step = calls
            self._step = Span(self.state, "step", thought, thought)
            self._step.start(self)
        return self._step

    def _end_step(self) -> None:
        if self._step:
            self._step.finish(time=self.last_tool_ended or now())
        self.last_tool_ended = None

    def finish(self, error: BaseException | str | None = None, **more: Any) -> None:
        self._end_step()
        super().finish(error, **more)


class _AgentToolSpan(Span):
    """A tool of a framework, which tells its agent when it ends."""

    agent: _AgentSpan | None = None

    def finish(self, error: BaseException | str | None = None, **more: Any) -> None:
        super().finish(error, **more)
        if self.agent:
            self.agent.last_tool_ended = now()
