"""The start and end of runs: setting up the process, and writing each run's one record."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time

from sfa_logging._base import settings
from sfa_logging._base.clock import format_timestamp
from sfa_logging._base.diagnostics import Boundary
from sfa_logging._log.line import ExecutionRecord, fit_meta, recorded_meta
from sfa_logging._masking.values import summarize
from sfa_logging._process import exit_status, signals
from sfa_logging._process import lineage as origin
from sfa_logging._process.exit_status import Ending
from sfa_logging._run import registry
from sfa_logging._run.state import RunState, process_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Process:
    """All that set-up decides about this process."""

    def __init__(self, *, is_isolated: bool = False) -> None:
        self.is_set_up = False
        self.hooks = {"exit_hooks": True, "signals": True, "export_env": True}
        self.owner: int | None = None  # the process that writes the line; never a forked child
        self.is_isolated = is_isolated  # set by `testing`, which ends the run itself
        self.is_recording = False
        self.log_path: str | None = None
        self.open_invocations: set[RunState] = set()
        self.ending = threading.RLock()


process = Process()
_has_process_hooks = False
_LOGGING = Boundary("log the run")


def set_up(**hooks: bool | None) -> None:
    """Arrange for the process's line. `hooks` changes which of `Process.hooks` are on."""
    state = process_state()
    process.hooks.update({name: is_on for name, is_on in hooks.items() if is_on is not None})
    if not process.is_set_up:
        process.is_set_up = True
        process.owner = None if origin.is_worker() and not process.is_isolated else os.getpid()
        state.run_id = state.run_id  # fixed now, with the name that is known now
        _register_process_hooks()
    if settings.logging_is_off():
        state.suppress()
    state.exports_environment = process.hooks["export_env"]
    with Boundary("pass the session on to subagents"):
        if state.exports_environment:
            state.export()
        else:
            origin.unexport()
    if not process.is_isolated:
        _watch_for_the_end(is_logged=process.owner == os.getpid() and not state.suppressed)


def _watch_for_the_end(*, is_logged: bool) -> None:
    with Boundary("watch the exit status"):
        if is_logged and process.hooks["exit_hooks"]:
            exit_status.watch(end_process)
        else:
            exit_status.unwatch()
    with Boundary("watch for signals"):
        if is_logged and process.hooks["signals"]:
            signals.install(_on_signal)
        else:
            signals.uninstall()


def _register_process_hooks() -> None:
    global _has_process_hooks
    if not _has_process_hooks:
        _has_process_hooks = True
        atexit.register(_at_exit)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=_leave_runs_to_parent)


def start_recording() -> None:
    """Record the process's run, and every invocation from now on."""
    from sfa_logging._run.messages import observe_loggers

    process.is_recording = True
    observe_loggers()
    if process.owner == os.getpid():
        record(process_state())


def record(state: RunState) -> None:
    """Give a run its journal, and the layouts that are set up now."""
    from sfa_logging._run.recorder import Recorder

    if state.is_suppressed or state.finished:
        return
    log_path = process.log_path = process.log_path or settings.log_path()
    with Boundary("start recording"), signals.postponed:
        has_begun = state.recorder is not None
        state.recorder = state.recorder or Recorder(state, log_path)
        state.recorder.level = settings.get("level")
        state.recorder.follow(registry.layout_handlers(), log_path, mask_again=has_begun)


def finish(state: RunState, ending: Ending) -> None:
    """Write a run's record to every execution handler, then complete its recording. Once."""
    if state.finished:
        return
    try:
        _finish(state, ending)
    except BaseException:  # Ctrl-C, or another signal's exception, in the middle of our work
        _finish(state, ending)
        raise


def _finish(state: RunState, ending: Ending) -> None:
    """Do what is left to do, which after an interruption is not all of it."""
    with _LOGGING, signals.postponed:
        if state.recorder:
            state.recorder.wind_up()
        state.finished = True
        if state.is_suppressed:
            state.suppress()
            return
        record = state.record = state.record or ExecutionRecord(_fields(state, ending))
        for handler in registry.execution_handlers():
            if handler not in record.written_by:
                with _LOGGING:
                    handler.handle(record)
        if state.recorder:
            from sfa_logging._run.descriptions import error_field

            outcome = {key: record.__dict__[key] for key in ("exitCode", "durationMs", "meta")}
            state.recorder.end({**outcome, **error_field(ending, state.last_error)})
            state.recorder = None


def _fields(state: RunState, ending: Ending) -> dict[str, Any]:
    output = state.output
    if output is None and ending.code:
        output = ending.cause or state.last_error
    ours = None
    if state.recorder:
        ours = recorded_meta(state.run_id, state.lineage.parent_run_id, state.recorder.run.usage)
    return {
        "timestamp": format_timestamp(time.time()),
        "agent": state.agent,
        "version": state.version,
        "exitCode": ending.code,
        "durationMs": state.duration_ms(),
        "depth": state.lineage.depth,
        "callChain": state.call_chain,
        "inputSummary": summarize(state.input),
        "outputSummary": summarize(output),
        "sessionId": state.lineage.session_id,
        "meta": fit_meta(state.meta.to_log(), ours) if state.meta or ours else {},
    }


def end_process(ending: Ending) -> None:
    """Finish the process's run, and the invocations that it cuts short."""
    if process.owner != os.getpid():
        return
    with signals.postponed, process.ending, signals.Undisturbed():
        state = process_state()
        if settings.logging_is_off():
            state.suppress()
        cut_short = ending if ending.code else Ending(1, "the process ended during the call")
        for invocation in list(process.open_invocations):
            finish(invocation, cut_short)
        finish(state, ending)


def _at_exit() -> None:
    if process.owner != os.getpid() or process.is_isolated:
        return
    ending = Ending(0)
    with Boundary("learn the exit status"):
        ending = exit_status.ending_at_exit()
    end_process(ending)
    exit_status.keep_ending(ending)


def _on_signal(number: int, is_last_chance: bool) -> None:
    ending = Ending.by_signal(number)
    if record := process_state().record:
        # The line may still be waiting for the lock, and this is how the process will end.
        fields = record.__dict__
        fields.update(exitCode=ending.code, outputSummary=fields["outputSummary"] or ending.cause)
    if is_last_chance:
        end_process(ending)


def _leave_runs_to_parent() -> None:
    if not process.is_set_up:
        return
    for state in (process_state(), *process.open_invocations):
        recorder, state.recorder = state.recorder, None
        if recorder:
            recorder.abandon()
        if state.process:
            state.finished = True
    process.open_invocations = set()
