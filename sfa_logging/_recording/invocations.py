"""One line for each call that a server handles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from sfa_logging._recording import lifecycle
from sfa_logging._recording.exit_status import Ending
from sfa_logging._recording.lineage import Lineage
from sfa_logging._recording.run import Run
from sfa_logging._recording.state import RunState, active_invocation, process_state


@contextmanager
def invocation(
    input: object = None,
    *,
    agent: str | None = None,
    version: str | None = None,
    meta: Mapping[str, Any] | None = None,
    session_id: str | None = None,
) -> Iterator[Run]:
    """Log the block as a run of its own, besides the process's. It is `current_run()` inside.

    An exception gives the exit code 1 and is raised again.
    """
    process = process_state()
    origin = process.lineage
    session = str(session_id) if session_id else origin.session_id
    lineage = Lineage(session, origin.depth, origin.callers, process.run_id, None)
    state = RunState(lineage, process.name, process)
    state.set_agent(agent, version)
    if meta:
        state.meta.update(meta)
    run = state.adapter = Run(state)
    if lifecycle.process.is_recording:
        state.input = input  # whole, for the journal's first event
        lifecycle.record(state)
    state.keep_input(input)
    lifecycle.process.open_invocations.add(state)
    token = active_invocation.set(state)
    try:
        yield run
    except BaseException as error:
        state.failure = error
        raise
    finally:
        lifecycle.finish(state, _ending_after(state.failure))
        lifecycle.process.open_invocations.discard(state)
        state.adapter = state.failure = None  # Both lead back to the state.
        with suppress(ValueError):  # The block was left in another context than it was entered.
            active_invocation.reset(token)


def _ending_after(failure: BaseException | str | None) -> Ending:
    if isinstance(failure, BaseException):
        return Ending.by_exception(failure)
    return Ending(0) if failure is None else Ending(1, failure)
