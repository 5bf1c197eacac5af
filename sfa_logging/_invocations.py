"""Invocations: blocks, such as a server's calls, that each get their own line in the log."""

from __future__ import annotations

from sfa_logging._adapter import Run
from sfa_logging._process import Ending, Lineage
from sfa_logging._program import InvocationContext, Program, RunState

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


def invocation(
    input: object = None,
    *,
    agent: str | None = None,
    version: str | None = None,
    meta: Mapping[str, Any] | None = None,
    session_id: str | None = None,
) -> Invocation:
    """Log a ``with`` or ``async with`` block as a run of its own, besides the process's.

    That run is `current_run()` inside. An exception gives it the exit code 1, and is raised again.

    A `Run` that is kept in a global sends its spans and messages to the open invocation, but its
    `set_output` and `meta` remain the process's. So does printed output.

    Example::

        def divide(a, b):
            with sfa_logging.invocation({"a": a, "b": b}) as call:
                call.set_output(a / b)
    """
    program = Program.get()
    main = program.main
    origin = main.lineage
    session_id = str(session_id or origin.session_id)
    lineage = Lineage(
        session_id, origin.depth, origin.callers, parent_run_id=main.run_id, parent_span_id=None
    )
    state = RunState(lineage, main.name, main)
    if agent is not None or version is not None:
        state.set_agent(agent, version)
    if meta:
        state.meta.update(meta)
    return Invocation(program, state, input)


class Invocation:
    """The context manager that `invocation` returns."""

    def __init__(self, program: Program, state: RunState, input: object) -> None:
        self._program = program
        self._state = state
        self._input = input
        self._active = InvocationContext.get().variable
        self._outer: RunState | None = None  # the invocation that this one is nested in

    def __enter__(self) -> Run:
        state = self._state
        program = self._program
        if program.is_recording:
            from sfa_logging._run.recording_start import begin_recording

            state.input = self._input  # The journal gets all of it.
            begin_recording(state)
        state.keep_input(self._input)
        program.open_invocations.add(state)
        self._outer = self._active.get()
        self._active.set(state)
        run = Run(state)
        state.adapter = run
        return run

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Log the invocation. A recorded one that succeeded waits for its open LLM calls."""
        state = self._state
        recorder = state.recorder
        try:
            ending = state.ending = self._ending(error)
            if recorder and ending.code == 0:
                from sfa_logging._recording.calls_in_flight import CallsInFlight

                recorder.companion(CallsInFlight).when_none_is_left(lambda: self._finish(ending))
            else:
                self._finish(ending)
        finally:
            # A framework may leave the block in another context than it entered it in.
            if self._active.get() is state:
                self._active.set(self._outer)

    def _finish(self, ending: Ending) -> None:
        """Write the invocation's line, and let go of its state."""
        state = self._state
        try:
            self._program.finish(state, ending)
        finally:
            if state.finished:  # If not, the end of the process will log it.
                self._program.open_invocations.discard(state)
            # These refer back to the state, and a cycle would keep it until the next collection.
            state.adapter = None
            state.failure = None
            state.ending = None

    async def __aenter__(self) -> Run:
        return self.__enter__()

    async def __aexit__(self, *details: Any) -> None:
        self.__exit__(*details)

    def _ending(self, error: BaseException | None) -> Ending:
        """Return how the invocation's block ended.

        An exception out of the block decides; without one, what `Run.fail` was given.
        """
        if error is not None:
            return Ending.by_exception(error)
        failure = self._state.failure
        if failure is None:
            return Ending(0)
        if isinstance(failure, str):
            return Ending(1, failure)
        return Ending.by_exception(failure)
