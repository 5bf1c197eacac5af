"""One line for each call that a server handles."""

from __future__ import annotations

from contextvars import ContextVar

from sfa_logging._process.ending import Ending
from sfa_logging._process.lineage import Lineage
from sfa_logging._run.program import Program, RunState, main_state
from sfa_logging._run.run import Run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

active_invocation: ContextVar[RunState | None] = ContextVar("sfa_invocation", default=None)


def invocation(
    input: object = None,
    *,
    agent: str | None = None,
    version: str | None = None,
    meta: Mapping[str, Any] | None = None,
    session_id: str | None = None,
) -> Invocation:
    """Log a ``with`` block as a run of its own, besides the process's.

    That run is `current_run()` inside. An exception gives it the exit code 1, and is raised again.

    A `Run` that is kept in a global sends its spans and messages to the open invocation, but its
    `set_output` and `meta` remain the process's. So does printed output.
    """
    main = main_state()
    origin = main.lineage
    session = str(session_id) if session_id else origin.session_id
    lineage = Lineage(session, origin.depth, origin.callers, main.run_id, None)
    state = RunState(lineage, main.name, main)
    state.input = input
    if agent is not None or version is not None:
        state.set_agent(agent, version)
    if meta:
        state.meta.update(meta)
    return Invocation(state)


class Invocation:
    """The context manager that `invocation` returns."""

    __slots__ = ("_outer", "_state")

    def __init__(self, state: RunState) -> None:
        self._state = state

    def __enter__(self) -> Run:
        state, program = self._state, Program.get()
        program.find_invocation = active_invocation.get
        if program.is_recording:  # before the input is cut down to what the line needs
            state.begin_recording(program.layout_outputs)
        state.keep_input(state.input)
        program.open_invocations.add(state)
        self._outer = active_invocation.get()
        active_invocation.set(state)
        run = state.adapter = Run(state)
        return run

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        state, program = self._state, Program.get()
        failure = state.failure if error is None else error
        ending = Ending(0) if failure is None else _ending_after(failure)
        try:
            program.finish(state, ending)
        finally:
            if state.finished:  # If not, the end of the process will log it.
                program.open_invocations.discard(state)
            state.adapter = state.failure = None  # Both lead back to the state.
            # A framework may leave the block in another context than it entered it in.
            if active_invocation.get() is state:
                active_invocation.set(self._outer)

    async def __aenter__(self) -> Run:
        return self.__enter__()

    async def __aexit__(self, *details: Any) -> None:
        self.__exit__(*details)


def _ending_after(failure: BaseException | str) -> Ending:
    return Ending(1, failure) if isinstance(failure, str) else Ending.by_exception(failure)
