"""The program that we are in: its runs, and the one line that each of them ends in.

`Program` is set up by the first handler, waits for the end of the process, and then turns each
`RunState` into a line: one JSON record in the shared log. The main run is the whole process, and an
invocation is a block that is logged as a run of its own. A recorded run also has a journal of its
events, from which layouts, such as a checkpoint, are written.

A run hands its line straight to the handlers. Sent through a logger, it would be lost to levels,
`logging.disable` or a later `dictConfig`, and prompts would reach the app's own handlers.
"""

from __future__ import annotations

import atexit
import logging
import os
import sys
import threading

from sfa_logging._base import TRACE, WRAPPED_KEY, settings
from sfa_logging._base.files import RealFiles, SpareDescriptor, safe_name, with_spare_descriptor
from sfa_logging._base.runtime import ErrorBoundary, Patches, ProcessWide, monotonic, now, time_ns
from sfa_logging._base.text import format_timestamp
from sfa_logging._masking.values import clean_name, join_arguments, snapshot, summarize
from sfa_logging._process import (
    DeferredSignals,
    Ending,
    ExitWatch,
    Lineage,
    Signals,
    is_subinterpreter,
    is_worker,
    keep_death_by_sigint,
    program_name,
    program_version,
)
from sfa_logging._writing import LineRecord, fit_meta

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any, Protocol, TypeVar

    from sfa_logging._recording.attachments import LayoutOutput
    from sfa_logging._recording.recorder import Recorder
    from sfa_logging._recording.recording import Recording

    class Output(Protocol):
        """A place that runs go to. A replaceable one gives way to the next of its kind."""

        kind: str
        real_path: str
        is_replaceable: bool

    class LineHandler(Output, Protocol):
        """An output that takes the line of each run."""

        def handle(self, record: logging.LogRecord) -> bool: ...

    _Output = TypeVar("_Output", bound=Output)


# Without a journal only a summary is stored, so copying more would be wasted.
_ITEMS_FOR_A_LINE = 20_000
_LOGGING = ErrorBoundary("log the run")

if logging.getLevelName(TRACE) == f"Level {TRACE}":
    logging.addLevelName(TRACE, "TRACE")


def main_state() -> RunState:
    """Return the run that is the whole process."""
    return Program.get().main


def current_state() -> RunState:
    """Return the invocation that this code runs in, if it is still open; else the main run."""
    program = Program.get()
    if program.open_invocations:
        invocation = InvocationContext.get().variable.get()
        if invocation and not invocation.finished:
            return invocation
    return program.main


class Program(ProcessWide):
    """The process's runs and outputs. It ends every open run when the process ends."""

    def __init__(self) -> None:
        self.main = RunState.of_this_process()
        self.open_invocations: set[RunState] = set()
        # Replaced as a whole, never changed, so that threads can read them without a lock.
        self.line_handlers: tuple[LineHandler, ...] = ()
        self.layout_outputs: tuple[LayoutOutput, ...] = ()
        self.hooks = {"exit_hooks": True, "signals": True, "export_env": True}
        self.is_set_up = False
        self.is_isolated = False  # by `testing`, which ends the run itself
        self.is_recording = False
        self.recording_variables: dict[str, str | None] = {}  # passed on while recording
        self._owner_pid: int | None = None  # of the process that writes the line
        self._exit_watch = ExitWatch()
        self._end_lock = threading.RLock()

    @property
    def owns_main_run(self) -> bool:
        """Whether this process writes the main run's line. A forked child or a worker does not."""
        return self._owner_pid == os.getpid()

    def add_line_handler(self, handler: LineHandler) -> None:
        self.line_handlers = _with_output(self.line_handlers, handler)

    def add_layout_output(self, output: LayoutOutput) -> None:
        self.layout_outputs = _with_output(self.layout_outputs, output)

    def arrange_for_the_line(self, **hooks: bool | None) -> None:
        """Watch for the end of the process. `hooks` changes which of `self.hooks` are on."""
        RealFiles.get().ensure()
        for name, is_on in hooks.items():
            if is_on is not None:
                self.hooks[name] = is_on
        if not self.is_set_up:
            self._set_up_once()
        if settings.logging_is_off():
            self.main.suppress()
        with ErrorBoundary("pass the session on to subagents"):
            self.main.export_environment(self.hooks["export_env"])
        self._watch_for_the_end()

    def _set_up_once(self) -> None:
        """Decide whether this process writes the main run's line, and register the exit handler."""
        self.is_set_up = True
        if self.is_isolated or not is_worker():
            self._owner_pid = os.getpid()
        self.main.fix_run_id()
        if not self.is_isolated:
            with ErrorBoundary("watch the argument parser"):
                _ParserWatch().start()
            atexit.register(self._at_exit)
            SpareDescriptor.get().reserve()

    def _watch_for_the_end(self) -> None:
        """Install or remove the hooks that tell the exit status and catch fatal signals."""
        needs_no_hooks = self.main.suppressed or self.is_isolated or is_subinterpreter()
        is_watched = self.owns_main_run and not needs_no_hooks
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

    def _at_exit(self) -> None:
        if not self.owns_main_run:
            return
        ending = Ending(0)
        try:
            with ErrorBoundary("learn the exit status"):
                ending = self._exit_watch.ending_at_exit()
        finally:
            self.end(ending)
            keep_death_by_sigint(ending)

    def _on_signal(self, number: int, is_last_chance: bool) -> bool:
        """Make a fatal signal the run's ending. Return False if its line can no longer change.

        With `is_last_chance` the process is about to die of it, so the run is ended now.
        """
        ending = Ending.by_signal(number)
        line = self.main.line
        is_in_time = line is None or not line.is_settled
        if line and is_in_time:
            # The line is built but still waits for the lock, so it can tell of the signal.
            fields = line.__dict__
            fields["exitCode"] = ending.code
            fields["outputSummary"] = fields["outputSummary"] or ending.cause
        if is_last_chance:
            self.end(ending)
        return is_in_time

    def end(self, ending: Ending) -> None:
        """Finish the main run, and the invocations that it cuts short."""
        if not self.owns_main_run:
            return
        with Signals.get(), self._end_lock, DeferredSignals():
            SpareDescriptor.get().release()
            if settings.logging_is_off():
                self.main.suppress()
            cut_short = ending
            if ending.code == 0:
                cut_short = Ending(1, "the process ended during the call")
            for invocation in list(self.open_invocations):
                self.finish(invocation, invocation.ending or cut_short)
            self.finish(self.main, ending)

    def finish(self, state: RunState, ending: Ending) -> None:
        """Write a run's line to every execution handler, then complete its recording. Once."""
        if state.finished:
            return
        try:
            self._finish(state, ending)
        except BaseException:
            # Ctrl-C, or another signal's exception, interrupted our work. Do the rest of it first.
            self._finish(state, ending)
            raise

    def _finish(self, state: RunState, ending: Ending) -> None:
        """Do the steps of `finish` that are not done yet."""
        with _LOGGING, Signals.get() as signals:
            RealFiles.get().ensure()
            recording = state.recording
            recorded_meta = None
            if recording:
                recorded_meta = recording.wind_up(state.identity())
            state.finished = True
            if state.is_suppressed:
                state.suppress()
                return

            if state.line is None:
                state.line = LineRecord(state.line_fields(ending, recorded_meta))
            if signals.pending and state is self.main:
                # The signal came before the line was built.
                self._on_signal(signals.pending, is_last_chance=False)
            for handler in self.line_handlers:
                if handler not in state.line.written_by:
                    with _LOGGING:
                        handler.handle(state.line)

            if recording:
                recording.end(state.line, ending, state.cause_of(ending))
                state.recording = None
                recording.prune_older_runs(state.is_invocation)

    def after_fork(self) -> None:
        """Leave the journals and the open invocations to the parent."""
        for state in (self.main, *self.open_invocations):
            recording = state.recording
            state.recording = None
            if recording:
                recording.recorder.abandon()
            if state.is_invocation:
                state.finished = True
        self.open_invocations = set()


class _ParserWatch:
    """Waits for the app to import an argument parser, which knows if ``-p`` is a password.

    It is a finder that finds nothing itself. A run without a parser loads no further module.
    """

    def __init__(self) -> None:
        self._awaited = {"argparse", "optparse", "click.core", "typer._click.core"}
        self._patches = Patches()

    def start(self) -> None:
        """Watch the parsers that are loaded and wait for the others, if an argument is unclear."""
        # A long flag says itself what its value is, and a text with spaces is the task.
        words = [str(argument) for argument in sys.argv[1:]]
        if all(word.startswith("--") or " " in word for word in words):
            return
        self._patches.add_import_finder(self)
        loaded = self._awaited.intersection(sys.modules)
        if loaded:
            from sfa_logging._masking.argument_parsers import learn_from_earlier_parsing

            for name in loaded:
                self._watch(name)
            learn_from_earlier_parsing(loaded)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._awaited:
            return None
        from importlib.util import find_spec

        with ErrorBoundary("watch the argument parser"):
            self._watch(name)
        return find_spec(name)  # Search again, to include the finder that `_watch` has added.

    def _watch(self, name: str) -> None:
        self._awaited.discard(name)
        from sfa_logging._masking.argument_parsers import watch_parser

        watch_parser(name, self._patches)


def _with_output(outputs: tuple[_Output, ...], new: _Output) -> tuple[_Output, ...]:
    """Add an output in place of those of its kind that are replaceable or have the same path."""
    kept = []
    for old in outputs:
        gives_way = old.is_replaceable or old.real_path == new.real_path
        if old.kind != new.kind or not gives_way:
            kept.append(old)
    return (*kept, new)


class InvocationContext(ProcessWide):
    """Holds the context variable that names the invocation of the current thread or task."""

    @with_spare_descriptor
    def __init__(self) -> None:
        from contextvars import ContextVar  # A program without invocations never loads it.

        self.variable: ContextVar[RunState | None] = ContextVar("sfa_invocation", default=None)


class RunState:
    """The main run (the whole process), or one invocation in it. `Run` is its public face."""

    # What the agent has said.
    given_version: str | None = None
    _input: Any = ""
    _arguments: list[str] | None = None  # stand for the input until one is set
    output: Any = None
    spec: dict[str, Any] | None = None

    # What may explain a failure.
    last_error: str | None = None  # the last message that was logged as an error
    handled_at_last_error: str | None = None  # the exception being handled at that time
    failure: BaseException | str | None = None  # from `Run.fail`

    # What a launcher has said.
    is_named_by_flag = False
    proxy_flags: Sequence[str] = ()  # of `sfa-log run`, which a replay gives it again

    _run_id: str | None = None
    _exports: Patches | None = None  # our variables in `os.environ`

    def __init__(
        self, lineage: Lineage, name: str | None, main: RunState | None = None, age: float = 0
    ) -> None:
        """An invocation is given its `main` run. `age` is how many seconds ago the run began."""
        self.lineage = lineage
        self._main = main
        self.name = name
        if main:
            self.given_version = main.given_version
        self.start_time = now() - age
        self._start_tick = monotonic() - age
        self.meta = Meta()
        self.ending: Ending | None = None  # of an invocation's block, once that is left
        self.is_known_to_children = main is None  # whether a subagent may have got its id
        self.suppressed = False
        self.finished = False
        self.line: LineRecord | None = None
        self.recording: Recording | None = None
        self.adapter: Any = None  # the `Run` that `current_run` returns

    @classmethod
    def of_this_process(cls) -> RunState:
        """Return a new main run. In a worker of `multiprocessing`, it stands for the parent's."""
        lineage = Lineage.from_environment()
        name = program_name()
        is_parents_run = is_worker() and bool(lineage.callers)
        if is_parents_run:
            # The variables were meant for subagents, but a worker is no agent of its own.
            name = lineage.callers.pop()
            lineage.depth = max(0, lineage.depth - 1)
        state = cls(lineage, name, age=_seconds_since_logging_was_imported())
        state._arguments = sys.argv[1:]
        if is_parents_run and lineage.parent_run_id:
            state.run_id = lineage.parent_run_id
        return state

    @property
    def is_invocation(self) -> bool:
        return self._main is not None

    @property
    def is_suppressed(self) -> bool:
        """Whether nothing may be written for this run. The main run decides for its invocations."""
        return self.suppressed or (self._main is not None and self._main.suppressed)

    @property
    def recorder(self) -> Recorder | None:
        recording = self.recording  # Another thread may end it meanwhile.
        if recording is None:
            return None
        return recording.recorder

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
        return self.fix_run_id()

    @run_id.setter
    def run_id(self, run_id: str) -> None:
        self._run_id = run_id
        self._export()

    def fix_run_id(self) -> str:
        """Return the run's id. The first call makes it from the name that is known by then."""
        if self._run_id is None:
            prefix = safe_name(self.name or "") or "exec"
            self._run_id = f"{prefix}-{time_ns()}"
        return self._run_id

    @property
    def input(self) -> Any:
        """The input that was set, or else the command's arguments without their secrets."""
        if self._arguments is not None:
            return join_arguments(self._arguments)
        return self._input

    @input.setter
    def input(self, value: object) -> None:
        self._input = value
        self._arguments = None

    def identity(self) -> dict[str, Any]:
        """Return the keys that `set_agent` can change."""
        return {"agent": self.agent, "version": self.version, "callChain": self.call_chain}

    def set_agent(self, name: object = None, version: object = None) -> None:
        """Change the name or the version, and tell the journal and later subagents."""
        if name is not None and not self.is_named_by_flag:
            self.name = clean_name(str(name)) or self.name
        if version is not None:
            self.given_version = clean_name(str(version))
        self._export()
        if self.recorder:
            self.recorder.note("run.agent", self.identity())

    def keep_input(self, value: object) -> None:
        """Copy as much of the input as the line needs, without recording it."""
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
        """Write nothing more for this run or its subagents, and remove what it has recorded."""
        self.suppressed = True
        self._export()
        recording = self.recording
        self.recording = None
        if recording:
            recording.discard()

    def child_variables(self, span_id: str | None = None) -> dict[str, str | None]:
        """Return the variables that a subagent gets; None for those that it must not inherit."""
        self.is_known_to_children = True
        variables = self.lineage.variables_for_child(self.agent, self.run_id, span_id)
        variables.update(settings.path_variables())
        variables.update(Program.get().recording_variables)
        if self.is_suppressed or settings.logging_is_off():
            variables[settings.NO_LOG_VARIABLE] = "1"
        return variables

    def export_environment(self, is_on: bool) -> None:
        """Keep the variables that link up subagents in `os.environ`, or take them out."""
        if is_on and self._exports is None:
            self._exports = Patches()
        elif not is_on and self._exports is not None:
            self._exports.undo()
            self._exports = None
        self._export()

    def _export(self) -> None:
        """Bring the variables for subagents in `os.environ` up to date, if they are exported."""
        if self._exports is not None:
            for name, value in self.child_variables().items():
                self._exports.set_item(os.environ, name, value)

    def cause_of(self, ending: Ending) -> str | None:
        """Return the best account that we have of why the run failed."""
        if ending.cause:
            return ending.cause
        # If the app logged an error about the exception that made it exit, its own words are best.
        if ending.handled_error and ending.handled_error != self.handled_at_last_error:
            return ending.handled_error
        return self.last_error

    @with_spare_descriptor  # Masking loads its rules on need.
    def line_fields(self, ending: Ending, recorded_meta: dict[str, Any] | None) -> dict[str, Any]:
        """Return the keys of the run's line, masked and cut to size."""
        input = self.input
        output = self.output
        if output is None and ending.code:
            output = self.cause_of(ending)
        recording = self.recording
        if recording and not recording.recorder.run.has_content:
            input = None
            output = None
            if ending.error:
                output = type(ending.error).__name__
        elif recording and output is None:
            output = recording.printing.summary

        if self.lineage.is_wrapped_program:
            recorded_meta = {**(recorded_meta or {}), WRAPPED_KEY: True}
        meta = {}
        if self.meta or recorded_meta:
            meta = fit_meta(self.meta.to_log(), recorded_meta)
        return {
            "timestamp": format_timestamp(now()),
            "agent": self.agent,
            "version": self.version,
            "exitCode": ending.code,
            "durationMs": max(0, round((monotonic() - self._start_tick) * 1000)),
            "depth": self.lineage.depth,
            "callChain": self.call_chain,
            "inputSummary": summarize(input),
            "outputSummary": summarize(output),
            "sessionId": self.lineage.session_id,
            "meta": meta,
        }


def _seconds_since_logging_was_imported() -> float:
    """That import is the earliest moment of the process that we can learn."""
    probe = logging.LogRecord("", 0, "", 0, "", None, None)
    # The probe's own time may be faked, but the difference of its two times is not.
    imported_at = probe.created - probe.relativeCreated / 1000
    return max(0, now() - imported_at)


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
        self._as_assigned.pop(key, None)
        return super().get(key, default)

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
        """Return the values as they are to be logged. They are not masked yet."""
        return {key: self._as_assigned.get(key, value) for key, value in list(self.items())}
