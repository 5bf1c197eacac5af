"""What is known about a run while it goes on."""

from __future__ import annotations

import logging
import os
import socket
import sys
import time

from sfa_logging._base import TRACE, settings
from sfa_logging._base.clock import monotonic, now, time_ns
from sfa_logging._base.diagnostics import Boundary
from sfa_logging._base.files import RealFiles, safe_name
from sfa_logging._masking.values import clean_name, join_arguments, snapshot
from sfa_logging._process import Patches
from sfa_logging._process.lineage import Lineage, is_worker, program_name, program_version
from sfa_logging._process.signals import Signals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from sfa_logging._log.line import LineRecord
    from sfa_logging._run.attachments import LayoutOutput
    from sfa_logging._run.recorder import Recorder
    from sfa_logging._run.recording import Recording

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
        log_path = settings.Given.get().log_in_use = settings.own_log()
        with Boundary("start recording"), Signals.get():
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
