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
from sfa_logging._base.values import summarize
from sfa_logging._recording import exit_status, lineage, registry, signals
from sfa_logging._recording.exit_status import Ending
from sfa_logging._recording.program import is_worker
from sfa_logging._recording.state import RunState, process_state
from sfa_logging._storage.execution_record import ExecutionRecord, fit_meta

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
        self.final_record: ExecutionRecord | None = None


process = Process()
_has_process_hooks = False
_LOGGING = Boundary("log the run")


def set_up(**hooks: bool) -> None:
    """Arrange for the process's line. `hooks` changes which of `Process.hooks` are on."""
    state = process_state()
    process.hooks.update(hooks)
    if not process.is_set_up:
        process.is_set_up = True
        process.owner = None if is_worker() and not process.is_isolated else os.getpid()
        state.run_id = state.run_id  # fixed now, with the name that is known now
        _register_process_hooks()
    if settings.logging_is_off():
        state.suppress()
    state.exports_environment = process.hooks["export_env"]
    with Boundary("pass the session on to subagents"):
        if state.exports_environment:
            state.export()
        else:
            lineage.unexport()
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
    from sfa_logging._recording.messages import observe_loggers

    process.is_recording = True
    observe_loggers()
    if process.owner == os.getpid():
        record(process_state())


def record(state: RunState) -> None:
    """Give a run its journal, and the layouts that are set up now."""
    from sfa_logging._recording.recorder import Recorder

    if state.is_suppressed or state.finished:
        return
    log_path = process.log_path = process.log_path or settings.log_path()
    with Boundary("start recording"), signals.postponed:
        state.recorder = state.recorder or Recorder(state, log_path)
        state.recorder.level = settings.get("level")
        state.recorder.follow(registry.layout_handlers(), log_path)


def finish(state: RunState, ending: Ending) -> None:
    """Write a run's record to every execution handler, then complete its recording. Once."""
    if state.finished:
        return
    with _LOGGING, signals.postponed:
        recorder = state.recorder
        if recorder:
            recorder.wind_up()
        state.finished = True
        if state.is_suppressed:
            state.suppress()
            return
        record = ExecutionRecord(_fields(state, ending))
        if state.process is None:
            process.final_record = record
        for handler in registry.execution_handlers():
            with _LOGGING:
                handler.handle(record)
        if recorder:
            outcome = {key: record.__dict__[key] for key in ("exitCode", "durationMs", "meta")}
            if code := outcome["exitCode"]:
                cause = ending.error or ending.cause or state.last_error or f"exit status {code}"
                outcome["error"] = recorder.describe_failure(cause)
            recorder.end(outcome)
            state.recorder = None


def _fields(state: RunState, ending: Ending) -> dict[str, Any]:
    output = state.output
    if output is None:
        output = (ending.cause or state.last_error or "") if ending.code else ""
    meta = state.meta.to_log() if state.meta else {}
    if state.recorder:
        links = {"runId": state.run_id, "parentRunId": state.lineage.parent_run_id}
        ours: dict[str, Any] = {key: value for key, value in links.items() if value}
        ours.update(state.recorder.run.usage.as_meta())
        meta = {**ours, **meta, **ours}  # first, so that they are never the keys that are cut
    return {
        "timestamp": format_timestamp(time.time()),
        "agent": state.agent,
        "version": state.version,
        "exitCode": ending.code,
        "durationMs": state.duration_ms(),
        "depth": state.lineage.depth,
        "callChain": state.call_chain,
        "inputSummary": "" if state.input is None else summarize(state.input),
        "outputSummary": summarize(output),
        "sessionId": state.lineage.session_id,
        "meta": fit_meta(meta) if meta else {},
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
    if record := process.final_record:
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
