"""The journal of a process that writes no line in the execution log.

Such a process is a forked or spawned worker of a recorded program, or a Python child of one that
has not set up our logging handler. Its journal begins with its first LLM call. No signal is caught
for it, so a pool can end its worker at any moment, and each finished call is on disk by then.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading

from sfa_logging._base import WRAPPED_KEY, settings
from sfa_logging._base.files import RealFiles
from sfa_logging._base.runtime import ErrorBoundary, ProcessWide, now
from sfa_logging._journal.file import Journal, journal_path
from sfa_logging._journal.workers import add_to_roster, new_worker_id
from sfa_logging._process import Lineage, is_worker
from sfa_logging._program import Program, RunState
from sfa_logging._recording.events import RunDescription
from sfa_logging._run.recording_start import describe_process, open_recording


class WorkerRecording(ProcessWide):
    """Records in place of the main run, where another process owns that run or nobody does."""

    def __init__(self) -> None:
        self._is_on = False
        self._is_forked = False
        self._state: RunState | None = None
        self._owner: Journal | None = None  # of the run that this process works for
        self._lock = threading.RLock()

    def switch_on(self) -> None:
        self._is_on = True

    def after_fork(self) -> None:
        self._is_forked = True
        self._lock = threading.RLock()
        state = self._state
        self._state = None
        if state and state.recorder:
            state.recorder.abandon()
            state.recording = None

    def stands_in_for(self, run: RunState) -> bool:
        """Tell whether the calls of a run go to a worker's journal.

        An `invocation()` has a journal of its own, and a run that asked for no log has none.
        """
        if not self._is_on or run.is_invocation or Program.get().owns_main_run:
            return False
        return not run.suppressed and not settings.logging_is_off()

    def state_for(self, run: RunState, *, may_begin: bool) -> RunState:
        """Return the run in whose journal this one's calls go: the worker's, or else itself.

        With `may_begin` the worker's journal is begun if there is none yet, or is discarded if the
        run that it works for has since asked for no log.
        """
        if not self.stands_in_for(run):
            return run
        RealFiles.get().ensure()
        with self._lock:
            if may_begin:
                self._follow_owner(run)
            return self._state or run

    def _follow_owner(self, run: RunState) -> None:
        """Begin the worker's journal if it has none, or discard it if the owner wants no log.

        The owner is the run that this process works for.
        """
        if self._state is None:
            self._owner = _journal_of_owner(run)
        if self._is_owner_suppressed():
            self.end()
        elif self._state is None:
            with ErrorBoundary("start recording"):
                self._begin(run)

    def _is_owner_suppressed(self) -> bool:
        """Tell whether the owner has called `suppress`, which deletes its journal."""
        has_settings_from_owner = bool(settings.SettingSources.get().inherited)
        has_recorded_owner = self._is_forked or has_settings_from_owner
        return bool(has_recorded_owner and self._owner and not os.path.exists(self._owner.path))

    def _begin(self, main: RunState) -> None:
        state = RunState(_lineage_of_worker(main), main.name)
        self._state = state  # If the rest fails, it is not tried again for each call.
        description = _describe_worker(state, main)
        state.recording = open_recording(description, settings.own_log())
        recorder = state.recording.recorder
        recorder.level = settings.get("level")
        state.run_id = recorder.run.run_id
        atexit.register(self.end)
        pools = sys.modules.get("multiprocessing.util")
        if pools:  # Its workers leave by `os._exit`, which skips `atexit`.
            pools.Finalize(None, self.end, exitpriority=0)
        if self._owner:
            add_to_roster(self._owner, state.run_id)

    def end(self) -> None:
        """Record what is pending and close the journal. A later call would begin another."""
        with self._lock:
            state = self._state
            self._state = None
        if state is None or state.recording is None:
            return
        recording = state.recording
        with ErrorBoundary("end the recording"):
            if Program.get().main.suppressed or self._is_owner_suppressed():
                recording.discard()
            else:
                recording.wind_up(state.identity())
                recording.recorder.stop()
                recording.close()


def _is_part_of_a_program() -> bool:
    """Tell whether this is a fork or a `multiprocessing` worker, and not a program of its own.

    A fork has its parent's logging set up already. In both, the main run is a copy of the parent's.
    """
    return Program.get().is_set_up or is_worker()


def _lineage_of_worker(main: RunState) -> Lineage:
    """Return the callers of a worker's journal, with the run that it works for as its parent."""
    origin = main.lineage
    if not _is_part_of_a_program():
        return origin  # A child program has read its parent from the environment.
    return Lineage(
        origin.session_id,
        origin.depth,
        origin.callers,
        parent_run_id=main.run_id,
        parent_span_id=None,
    )


def _journal_of_owner(main: RunState) -> Journal | None:
    """Return the journal of the run that this process works for."""
    owner_id = _lineage_of_worker(main).parent_run_id
    if not owner_id or os.path.basename(owner_id) != owner_id:
        return None
    return Journal(journal_path(settings.own_log(), owner_id))


def _describe_worker(state: RunState, main: RunState) -> RunDescription:
    """Return what the first event of a worker's journal says."""
    state.given_version = main.given_version
    process = {**describe_process(state), "worker": True}
    # That key keeps `sfa-log run` and its program from counting as two runs. A worker is none.
    process.pop(WRAPPED_KEY, None)
    arguments = main.input
    start_time = main.start_time
    if _is_part_of_a_program():
        process.pop("command", None)  # It cannot be started by itself.
        arguments = ""
        start_time = now()
    return RunDescription(
        run_id=new_worker_id(state.agent),
        agent=state.agent,
        version=state.version,
        lineage=state.lineage,
        start_time=start_time,
        process=process,
        input=arguments,
    )
