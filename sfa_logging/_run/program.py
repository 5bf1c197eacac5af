"""The program that we are in: its runs, where they go, and the one line that each of them ends in.

A run hands its line straight to the handlers. Sent through a logger, it would be lost to levels,
`logging.disable` or a later `dictConfig`, and prompts would reach the app's own handlers.
"""

from __future__ import annotations

import atexit
import os
import threading

from sfa_logging._base import settings
from sfa_logging._base.clock import format_timestamp, now
from sfa_logging._base.diagnostics import Boundary
from sfa_logging._base.files import RealFiles, SpareDescriptor, with_spare_descriptor
from sfa_logging._base.process_wide import ProcessWide
from sfa_logging._log.line import LineRecord, fit_meta
from sfa_logging._masking.values import summarize
from sfa_logging._process.exit_status import Ending, ExitWatch, keep_ending
from sfa_logging._process.lineage import is_subinterpreter, is_worker
from sfa_logging._process.signals import Signals, Undisturbed
from sfa_logging._run.state import RunState

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from logging import LogRecord
    from typing import Any, Protocol, TypeVar

    from sfa_logging._run.attachments import LayoutOutput

    class Output(Protocol):
        """A place that runs go to. A replaceable one gives way to the next of its kind."""

        kind: str
        real_path: str
        is_replaceable: bool

    class LineHandler(Output, Protocol):
        def handle(self, record: LogRecord) -> bool: ...

    _Output = TypeVar("_Output", bound=Output)

_LOGGING = Boundary("log the run")


class Program(ProcessWide):
    def __init__(self) -> None:
        self.main = RunState.of_this_process()
        self.open_invocations: set[RunState] = set()
        # Invocations replace this, which spares other programs loading `contextvars`.
        self.find_invocation: Callable[[], RunState | None] = type(None)
        # Replaced as a whole, never changed, so that threads can read them without a lock.
        self.line_handlers: tuple[LineHandler, ...] = ()
        self.layout_outputs: tuple[LayoutOutput, ...] = ()
        self.hooks = {"exit_hooks": True, "signals": True, "export_env": True}
        self.is_set_up = False
        self.is_isolated = False  # by `testing`, which ends the run itself
        self.is_recording = False
        # In a replay: given a tool's name, arguments and mark, what to give instead of running it.
        self.recorded_tool: Callable[[str, Callable[[], object], bool], Any] | None = None
        self.after_recording: Callable[[str, str, bool], None] | None = None  # retention
        self._owner: int | None = None  # the process that writes the line; never a forked child
        self._exit_watch = ExitWatch()
        self._ending = threading.RLock()

    @property
    def owns_main_run(self) -> bool:
        return self._owner == os.getpid()

    def add_line_handler(self, handler: LineHandler) -> None:
        self.line_handlers = _joined(self.line_handlers, handler)

    def add_layout_output(self, output: LayoutOutput) -> None:
        self.layout_outputs = _joined(self.layout_outputs, output)

    def arrange_for_the_line(self, **hooks: bool | None) -> None:
        """Watch for the end of the process. `hooks` changes which of `self.hooks` are on."""
        RealFiles.get().ensure()
        main = self.main
        self.hooks.update({name: is_on for name, is_on in hooks.items() if is_on is not None})
        if not self.is_set_up:
            self.is_set_up = True
            self._owner = None if is_worker() and not self.is_isolated else os.getpid()
            main.run_id = main.run_id  # fixed now, with the name that is known now
            if not self.is_isolated:
                atexit.register(self._at_exit)
                SpareDescriptor.get().reserve()
        if settings.logging_is_off():
            main.suppress()
        with Boundary("pass the session on to subagents"):
            main.export_environment(self.hooks["export_env"])
        is_watched = self.owns_main_run and not (
            main.suppressed or self.is_isolated or is_subinterpreter()
        )
        with Boundary("watch the exit status"):
            if is_watched and self.hooks["exit_hooks"]:
                self._exit_watch.start(self.end)
            else:
                self._exit_watch.patches.undo()
        with Boundary("watch for signals"):
            if is_watched and self.hooks["signals"]:
                Signals.get().watch(self._on_signal)
            else:
                Signals.get().patches.undo()

    def finish(self, state: RunState, ending: Ending) -> None:
        """Write a run's line to every execution handler, then complete its recording. Once."""
        if state.finished:
            return
        try:
            self._finish(state, ending)
        except BaseException:  # Ctrl-C, or another signal's exception, in the middle of our work
            self._finish(state, ending)
            raise

    def _finish(self, state: RunState, ending: Ending) -> None:
        """Do what is left to do, which after an interruption is not all of it."""
        with _LOGGING, Signals.get():
            RealFiles.get().ensure()
            recording = state.recording
            recorded_meta = recording.wind_up(state.identity()) if recording else None
            state.finished = True
            if state.is_suppressed:
                state.suppress()
                return
            line = state.line = state.line or LineRecord(_fields(state, ending, recorded_meta))
            if state is self.main and (pending := Signals.get().pending):
                self._on_signal(pending, False)  # It came before there was a line to tell.
            for handler in self.line_handlers:
                if handler not in line.written_by:
                    with _LOGGING:
                        handler.handle(line)
            if recording:
                recording.end(line, ending, state.last_error)
                state.recording = None
                if self.after_recording:
                    self.after_recording(settings.own_log(), state.run_id, state.is_invocation)

    def end(self, ending: Ending) -> None:
        """Finish the main run, and the invocations that it cuts short."""
        if not self.owns_main_run:
            return
        with Signals.get(), self._ending, Undisturbed():
            SpareDescriptor.get().release()
            if settings.logging_is_off():
                self.main.suppress()
            cut_short = ending if ending.code else Ending(1, "the process ended during the call")
            for invocation in list(self.open_invocations):
                self.finish(invocation, cut_short)
            self.finish(self.main, ending)

    def _at_exit(self) -> None:
        if not self.owns_main_run:
            return
        ending = Ending(0)
        try:
            with Boundary("learn the exit status"):
                ending = self._exit_watch.ending_at_exit()
        finally:
            self.end(ending)
            keep_ending(ending)

    def _on_signal(self, number: int, is_last_chance: bool) -> bool:
        ending, line = Ending.by_signal(number), self.main.line
        is_in_time = not (line and line.is_settled)
        if line and is_in_time:  # It is waiting for the lock, and this is how the process ends.
            fields = line.__dict__
            summary = fields["outputSummary"] or ending.cause
            fields.update(exitCode=ending.code, outputSummary=summary)
        if is_last_chance:
            self.end(ending)
        return is_in_time

    def after_fork(self) -> None:
        for state in (self.main, *self.open_invocations):
            recording, state.recording = state.recording, None
            if recording:
                recording.recorder.abandon()
            state.finished = state.finished or state.is_invocation
        self.open_invocations = set()


def main_state() -> RunState:
    """Return the run that is the whole process."""
    return Program.get().main


def current_state() -> RunState:
    """Return the invocation that this code runs in, if it is still open; else the main run."""
    program = Program.get()
    state = program.find_invocation()
    return state if state and not state.finished else program.main


def _joined(outputs: tuple[_Output, ...], new: _Output) -> tuple[_Output, ...]:
    """Add an output in place of those of its kind that are replaceable or have the same path."""
    kept = (
        old
        for old in outputs
        if old.kind != new.kind or not (old.is_replaceable or old.real_path == new.real_path)
    )
    return (*kept, new)


@with_spare_descriptor  # Masking loads its rules on need.
def _fields(
    state: RunState, ending: Ending, recorded_meta: dict[str, Any] | None
) -> dict[str, Any]:
    output = state.output
    if output is None and ending.code:
        output = ending.cause or state.last_error
    if output is None and state.recording:
        output = state.recording.printing.summary
    has_meta = state.meta or recorded_meta
    return {
        "timestamp": format_timestamp(now()),
        "agent": state.agent,
        "version": state.version,
        "exitCode": ending.code,
        "durationMs": state.duration_ms(),
        "depth": state.lineage.depth,
        "callChain": state.call_chain,
        "inputSummary": summarize(state.input),
        "outputSummary": summarize(output),
        "sessionId": state.lineage.session_id,
        "meta": fit_meta(state.meta.to_log(), recorded_meta) if has_meta else {},
    }
