"""The program that we are in: its runs, where they go, and the one line that each of them ends in.

A run hands its line straight to the handlers. Sent through a logger, it would be lost to levels,
`logging.disable` or a later `dictConfig`, and prompts would reach the app's own handlers.
"""

from __future__ import annotations

import atexit
import logging
import os
import socket
import sys
import threading
import time

from sfa_logging._base import TRACE, settings
from sfa_logging._base.clock import format_timestamp, monotonic, now, time_ns
from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._base.files import RealFiles, SpareDescriptor, safe_name, with_spare_descriptor
from sfa_logging._base.process_wide import Patches, ProcessWide
from sfa_logging._log.writing import LineRecord, fit_meta
from sfa_logging._masking.values import clean_name, join_arguments, snapshot, summarize
from sfa_logging._process.ending import DeferredSignals, Ending, ExitWatch, Signals, keep_ending
from sfa_logging._process.lineage import (
    Lineage,
    is_subinterpreter,
    is_worker,
    program_name,
    program_version,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from logging import LogRecord
    from typing import Any, Protocol, TypeVar

    from sfa_logging._log.writing import LineRecord
    from sfa_logging._run.attachments import LayoutOutput
    from sfa_logging._run.recorder import Recorder
    from sfa_logging._run.recording import Recording

    class Output(Protocol):
        """A place that runs go to. A replaceable one gives way to the next of its kind."""

        kind: str
        real_path: str
        is_replaceable: bool

    class LineHandler(Output, Protocol):
        def handle(self, record: LogRecord) -> bool: ...

    _Output = TypeVar("_Output", bound=Output)


# Without a journal only a summary is stored, so copying more would be wasted.
_ITEMS_FOR_A_LINE = 20_000

if logging.getLevelName(TRACE) == f"Level {TRACE}":
    logging.addLevelName(TRACE, "TRACE")


def places() -> dict[str, str | None]:
    """Return the working, home and temporary folders, which a replay may have elsewhere."""
    try:
        folder = os.getcwd()
    except OSError:
        folder = None
    temp = next(filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))), None)
    return {"cwd": folder, "home": os.path.expanduser("~"), "temp": temp}


class Meta(dict):  # type: ignore[type-arg]
    """The agent's own keys. Each value is logged as it was when it was assigned.

    Reading a value gives the original back. It may then be changed in place, as in
    ``meta["files"].append(name)``, so from there on it is logged as it is at the end.
    """

    def __init__(self) -> None:
        self._as_assigned: dict[Any, Any] = {}

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        self._as_assigned[key] = snapshot(value, _ITEMS_FOR_A_LINE)

    def __getitem__(self, key: Any) -> Any:
        self._as_assigned.pop(key, None)
        return super().__getitem__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Any, default: Any = None) -> Any:
        self._as_assigned.pop(key, None)
        return super().setdefault(key, default)

    def update(self, *others: Any, **values: Any) -> None:
        for key, value in dict(*others, **values).items():
            self[key] = value

    def __ior__(self, other: Any) -> Meta:  # type: ignore[misc]
        self.update(other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain dict, which has nothing to do with the line."""
        return dict, (dict(self),)

    def to_log(self) -> dict[Any, Any]:
        return {key: self._as_assigned.get(key, value) for key, value in list(self.items())}


class RunState:
    """The main run (the whole process), or one invocation in it. `Run` is its public face."""

    def __init__(
        self, lineage: Lineage, name: str | None, main: RunState | None = None, age: float = 0
    ) -> None:
        self.lineage = lineage
        self._main = main
        self.name = name
        self.is_named_by_flag = False
        self.proxy_flags: list[str] = []  # of `sfa-log run`, which a replay gives it again
        self.given_version: str | None = main.given_version if main else None
        self.start_time = now() - age
        self._start_tick = monotonic() - age
        self._run_id: str | None = None
        self.input: Any = ""
        self.output: Any = None
        self.spec: dict[str, Any] | None = None
        self.meta = Meta()
        self.last_error: str | None = None
        self.failure: BaseException | str | None = None
        self._exports: Patches | None = None
        self.is_known_to_children = main is None
        self.suppressed = False
        self.finished = False
        self.line: LineRecord | None = None
        self.recording: Recording | None = None
        self.adapter: Any = None  # an invocation's `Run`

    @classmethod
    def of_this_process(cls) -> RunState:
        lineage, name = Lineage.from_environment(), program_name()
        is_parents_run = is_worker() and bool(lineage.callers)
        if is_parents_run:  # The variables were meant for subagents, but a worker is no agent.
            name, lineage.depth = lineage.callers.pop(), max(0, lineage.depth - 1)
        probe = logging.LogRecord("", 0, "", 0, "", None, None)  # Its own time may be faked.
        logging_began = probe.created - probe.relativeCreated / 1000
        state = cls(lineage, name, age=max(0, now() - logging_began))
        state.input = join_arguments(sys.argv[1:])
        if is_parents_run and lineage.parent_run_id:
            state.run_id = lineage.parent_run_id
        return state

    @property
    def is_invocation(self) -> bool:
        return self._main is not None

    @property
    def recorder(self) -> Recorder | None:
        return recording.recorder if (recording := self.recording) else None

    @property
    def agent(self) -> str:
        return self.name or "python"

    @property
    def version(self) -> str:
        return self.given_version or program_version()

    @property
    def call_chain(self) -> list[str]:
        return self.lineage.chain_to(self.agent)

    @property
    def run_id(self) -> str:
        if self._run_id is None:
            self._run_id = f"{safe_name(self.name or '') or 'exec'}-{time_ns()}"
        return self._run_id

    @run_id.setter
    def run_id(self, run_id: str) -> None:
        self._run_id = run_id
        self._export()

    @property
    def is_suppressed(self) -> bool:
        return self.suppressed or bool(self._main and self._main.suppressed)

    def duration_ms(self) -> int:
        return max(0, round((monotonic() - self._start_tick) * 1000))

    def set_agent(self, name: object = None, version: object = None) -> None:
        if name is not None and not self.is_named_by_flag:
            self.name = clean_name(str(name)) or self.name
        if version is not None:
            self.given_version = clean_name(str(version))
        self._export()
        if self.recorder:
            self.recorder.note("run.agent", self.identity())

    def identity(self) -> dict[str, Any]:
        return {"agent": self.agent, "version": self.version, "callChain": self.call_chain}

    def keep_input(self, value: object) -> None:
        self.input = snapshot(value, _ITEMS_FOR_A_LINE)

    def set_input(self, value: object) -> None:
        self.keep_input(value)
        if self.recorder:
            self.recorder.note("run.input", input=value)

    def set_output(self, value: object) -> None:
        self.output = snapshot(value, _ITEMS_FOR_A_LINE)
        if self.recorder:
            self.recorder.note("run.output", output=value)

    def suppress(self) -> None:
        self.suppressed = True
        recording, self.recording = self.recording, None
        if recording:
            recording.discard()

    def child_variables(self, span_id: str | None = None) -> dict[str, str | None]:
        self.is_known_to_children = True
        inherited = self.lineage.variables_for_child(self.agent, self.run_id, span_id)
        return {**settings.path_variables(), **inherited}

    def export_environment(self, is_on: bool) -> None:
        """Keep the variables that link up subagents in `os.environ`, or take them out."""
        if is_on and self._exports is None:
            self._exports = Patches()
        elif not is_on and self._exports is not None:
            self._exports.undo()
            self._exports = None
        self._export()

    def _export(self) -> None:
        if self._exports is not None:
            for name, value in self.child_variables().items():
                self._exports.set_item(os.environ, name, value)

    def begin_recording(self, layouts: Iterable[LayoutOutput]) -> None:
        """Give the run its journal and these layouts, or bring those it has up to date."""
        if self.is_suppressed or self.finished:
            return
        RealFiles.get().ensure()
        log_path = settings.SettingSources.get().log_in_use = settings.own_log()
        with ErrorBoundary("start recording"), Signals.get():
            if recording := self.recording:
                recording.catch_up(log_path, self.run_id)
            else:
                recording = self.recording = self._new_recording(log_path)
            self.run_id = recording.recorder.run.run_id
            recording.recorder.level = settings.get("level")
            recording.follow(layouts)
            if not self.is_invocation and settings.get("captureOutput"):
                recording.printing.capture()

    def _how_it_was_started(self) -> dict[str, Any]:
        started: dict[str, Any] = {"replay": True} if os.environ.get("SFA_REPLAY") else {}
        if abs(ahead := time.time() - now()) > 1:  # The program's clock is faked.
            started["clockAhead"] = ahead
        if self.lineage.is_wrapper:
            return {**started, "wrapped": {"proxy": self.proxy_flags}}
        return {**started, "executable": sys.executable, "command": sys.orig_argv}

    def _new_recording(self, log_path: str) -> Recording:
        from sfa_logging._run.events import RunDescription
        from sfa_logging._run.recording import Recording

        RealFiles.get().ensure()
        process = {
            "invocation": self.is_invocation,
            "argv": sys.argv,
            **places(),
            "pid": os.getpid(),
            "host": socket.gethostname(),
            "python": sys.version.split()[0],
            **({} if self.is_invocation else self._how_it_was_started()),
        }
        description = RunDescription(
            run_id=self.run_id,
            agent=self.agent,
            version=self.version,
            lineage=self.lineage,
            start_time=self.start_time,
            process=process,
            input=self.input,
        )
        recording = Recording(description, log_path)
        if self.spec is not None:
            recording.recorder.note("run.spec", spec=self.spec)
        if self.output is not None:
            recording.recorder.note("run.output", output=self.output)
        return recording


_LOGGING = ErrorBoundary("log the run")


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
        with ErrorBoundary("pass the session on to subagents"):
            main.export_environment(self.hooks["export_env"])
        is_watched = self.owns_main_run and not (
            main.suppressed or self.is_isolated or is_subinterpreter()
        )
        with ErrorBoundary("watch the exit status"):
            if is_watched and self.hooks["exit_hooks"]:
                self._exit_watch.start(self.end)
            else:
                self._exit_watch.patches.undo()
        with ErrorBoundary("watch for signals"):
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
        with Signals.get(), self._ending, DeferredSignals():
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
            with ErrorBoundary("learn the exit status"):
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
