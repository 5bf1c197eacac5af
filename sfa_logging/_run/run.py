"""`Run`, through which an agent says what it did."""

from __future__ import annotations

import logging
import os

from sfa_logging._base import TRACE
from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._base.files import with_spare_descriptor
from sfa_logging._log.writing import LOGGER_NAME, OWN_EXTRA, concerns_the_line
from sfa_logging._masking.values import snapshot, summarize
from sfa_logging._run.program import RunState, current_state, main_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, MutableMapping
    from typing import Any

    from sfa_logging._run.spans import LlmSpan, Span

    _Adapter = logging.LoggerAdapter[logging.Logger]
else:
    _Adapter = logging.LoggerAdapter

_logger = logging.getLogger(LOGGER_NAME)


class Run(_Adapter):
    """The context of one run. Get it from `current_run()` or `invocation()`.

    It logs like any adapter, through the logger ``sfa``, and gives each record the attributes
    ``agent``, ``runId`` and ``sessionId``. Without a handler it all works and writes nothing.
    """

    def __init__(self, invocation: RunState | None = None) -> None:
        super().__init__(_logger, {})
        self._invocation = invocation

    @property
    def _state(self) -> RunState:
        return self._invocation or main_state()

    @property
    def _current_state(self) -> RunState:
        """Where events belong: a `run` kept in a global also serves the code of an invocation."""
        return self._invocation or current_state()

    @property
    def run_id(self) -> str:
        """``<agent>-<Unix time in nanoseconds>``, which is safe as a file name."""
        return self._state.run_id

    @property
    def session_id(self) -> str:
        """The id that all runs stemming from one user action share."""
        return self._state.lineage.session_id

    @property
    def depth(self) -> int:
        """0 for an agent that a user started, 1 for its subagents, and so on."""
        return self._state.lineage.depth

    @property
    def call_chain(self) -> list[str]:
        """The names of the agents that led to this run, and last its own."""
        return self._state.call_chain

    @property
    def meta(self) -> dict[str, Any]:
        """The agent's own keys for the run's line.

        A value is logged as it was when assigned or, once it has been read back, as it is at the
        end.
        """
        return self._state.meta

    @meta.setter
    def meta(self, values: Mapping[str, Any]) -> None:
        if values is not self.meta:
            self.meta.clear()
            self.meta.update(values)

    def set_agent(self, name: str, version: str | None = None) -> None:
        """Name the agent. Do it before starting subagents, which inherit the name."""
        self._state.set_agent(name, version)

    def set_input(self, value: object) -> None:
        """Say what the run was asked. The value is copied at once."""
        self._state.set_input(value)

    def set_output(self, value: object) -> None:
        """Say what the run answered. The value is copied at once."""
        self._state.set_output(value)

    def set_spec(self, spec: Mapping[str, Any]) -> None:
        """Describe the agent's plan: its ``goal``, ``nodes`` and ``routes``."""
        state, copy = self._state, snapshot(spec)
        state.spec = copy if isinstance(copy, dict) else {"goal": copy}
        if state.recorder:
            state.recorder.note("run.spec", spec=state.spec)

    def fail(self, cause: object) -> None:
        """Mark an invocation as failed without raising, as when a server answers with an error."""
        if self._invocation is None:
            raise RuntimeError("only an invocation can fail(); a process fails by its exit status")
        self._invocation.failure = cause if isinstance(cause, BaseException) else summarize(cause)

    def suppress(self) -> None:
        """Write nothing for this run, and remove what it has written so far."""
        self._state.suppress()

    @with_spare_descriptor
    def child_env(self) -> dict[str, str]:
        """Return a whole environment that links a subagent to this run and its open span."""
        from sfa_logging._run.spans import open_span

        state = self._current_state
        span = open_span(state)
        variables = {**os.environ, **state.child_variables(span.id if span else None)}
        return {name: value for name, value in variables.items() if value is not None}

    @with_spare_descriptor
    def node(
        self,
        name: str,
        *,
        type: str | None = None,
        max_iterations: int | None = None,
        tools: Iterable[object] | None = None,
    ) -> Span:
        """Return a span for one stage of the agent's graph."""
        from sfa_logging._run.spans import Span

        attributes = {"type": type, "maxIterations": max_iterations, "tools": tools}
        return Span(self._invocation, "node", name, attributes=attributes)

    @with_spare_descriptor
    def step(self, thought: str = "") -> Span:
        """Return a span for one iteration of a ReAct loop."""
        from sfa_logging._run.spans import Span

        return Span(self._invocation, "step", thought, thought)

    @with_spare_descriptor
    def llm(self, model: str, request: object = None) -> LlmSpan:
        """Return a span for one call to a model."""
        from sfa_logging._run.spans import LlmSpan

        return LlmSpan(self._invocation, "llm", model, request)

    @with_spare_descriptor
    def tool(self, name: str, arguments: object = None, *, replay: bool = False) -> Span:
        """Return a span for one call to a tool.

        :param replay: In a replay, the decorated function does not run, and returns or raises what
            it did in the recorded run.
        """
        from sfa_logging._run.tools import ToolSpan

        return ToolSpan(
            self._invocation, "tool", name, arguments, {"replay": True} if replay else None
        )

    def edge(self, source: str, target: str, outcome: str | None = None) -> None:
        """Record that the run went from one node to another."""
        if recorder := self._current_state.recorder:
            recorder.note_edge(source, target, outcome)

    def artifact(self, path: str | os.PathLike[str], description: str = "") -> None:
        """Record that the run produced a file. A checkpoint keeps a copy of it."""
        if recorder := self._current_state.recorder:
            recorder.note_artifact(path, description)

    def trace(self, msg: object, *args: object, **kwargs: Any) -> None:
        """Log a message at the level `TRACE`, below DEBUG."""
        kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
        self.log(TRACE, msg, *args, **kwargs)

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        """Log through the logger tree. A recorded run keeps the message whatever their levels."""
        state = self._current_state
        if state.recorder or concerns_the_line(level, kwargs.get("extra") or ()):
            with ErrorBoundary("read a log record"):
                _note(state, level, msg, args, kwargs)
        if self.isEnabledFor(level):
            msg, options = self.process(msg, kwargs)
            options["stacklevel"] = options.get("stacklevel", 1) + 1
            options["extra"] = {OWN_EXTRA: options["extra"]}
            self.logger.log(level, msg, *args, **options)

    def process(
        self, msg: Any, kwargs: MutableMapping[str, Any]
    ) -> tuple[Any, MutableMapping[str, Any]]:
        state = self._current_state
        context = {
            "agent": state.agent,
            "runId": state.run_id,
            "sessionId": state.lineage.session_id,
        }
        kwargs["extra"] = {**context, **(self.extra or {}), **(kwargs.get("extra") or {})}
        return msg, kwargs


@with_spare_descriptor
def _note(state: RunState, level: int, msg: object, args: Any, options: Any) -> None:
    from sfa_logging._run.messages import note_own_message

    note_own_message(state, level, msg, args, options)


def _unpack_extra(record: logging.LogRecord) -> bool:
    """Add what `Run` sent along. As plain ``extra``, a name that the app also sets would raise."""
    values = record.__dict__
    if OWN_EXTRA in values:
        record.__dict__ = {**values[OWN_EXTRA], **values, OWN_EXTRA: {}}
    return True


_logger.filters.insert(0, _unpack_extra)
_main_run = Run()


def current_run() -> Run:
    """Return the open invocation if there is one, and otherwise the main run."""
    run: Run = current_state().adapter or _main_run
    return run
