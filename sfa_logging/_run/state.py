"""What is known about a run while it goes on, and which run is the current one."""

from __future__ import annotations

import logging
import sys
import threading
import time

from sfa_logging._base import settings
from sfa_logging._base.files import safe_name
from sfa_logging._masking.values import clean_text, join_arguments, snapshot
from sfa_logging._process.lineage import Lineage, export, is_worker, program_name, program_version

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from sfa_logging._log.line import ExecutionRecord
    from sfa_logging._run.recorder import Recorder
    from sfa_logging._run.run import Run

LONGEST_NAME = 200
# Without a journal only a summary is stored, so copying more would be wasted.
_ITEMS_FOR_A_LINE = 20_000

if logging.getLevelName(settings.TRACE) == f"Level {settings.TRACE}":
    logging.addLevelName(settings.TRACE, "TRACE")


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
    """The process's run, or one invocation of it. `Run` is its public face."""

    def __init__(
        self, lineage: Lineage, name: str | None, process: RunState | None = None, age: float = 0
    ) -> None:
        self.lineage = lineage
        self.process = process
        self.name = name
        self.is_named_by_flag = False
        self.given_version: str | None = process.given_version if process else None
        self.start_time = time.time() - age
        self._start_tick = time.monotonic() - age
        self._run_id: str | None = None
        self.input: Any = ""
        self.output: Any = None
        self.spec: dict[str, Any] | None = None
        self.meta = Meta()
        self.last_error: str | None = None
        self.failure: BaseException | str | None = None
        self.exports_environment = False
        self.suppressed = False
        self.finished = False
        self.record: ExecutionRecord | None = None
        self.recorder: Recorder | None = None
        self.adapter: Run | None = None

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
            self._run_id = new_run_id(self.name)
        return self._run_id

    @run_id.setter
    def run_id(self, run_id: str) -> None:
        self._run_id = run_id
        self.export()

    @property
    def is_suppressed(self) -> bool:
        return self.suppressed or bool(self.process and self.process.suppressed)

    def duration_ms(self) -> int:
        return max(0, round((time.monotonic() - self._start_tick) * 1000))

    def set_agent(self, name: object = None, version: object = None) -> None:
        if name is not None and not self.is_named_by_flag:
            self.name = clean_text(str(name), LONGEST_NAME) or self.name
        if version is not None:
            self.given_version = clean_text(str(version), LONGEST_NAME)
        self.export()
        if self.recorder:
            self.recorder.record("run.agent", self.identity())

    def identity(self) -> dict[str, Any]:
        return {"agent": self.agent, "version": self.version, "callChain": self.call_chain}

    def keep_input(self, value: object) -> None:
        self.input = snapshot(value, _ITEMS_FOR_A_LINE)

    def set_input(self, value: object) -> None:
        self.keep_input(value)
        if self.recorder:
            self.recorder.record("run.input", input=value)

    def set_output(self, value: object) -> None:
        self.output = snapshot(value, _ITEMS_FOR_A_LINE)
        if self.recorder:
            self.recorder.record("run.output", output=value)

    def suppress(self) -> None:
        self.suppressed = True
        recorder, self.recorder = self.recorder, None
        if recorder:
            recorder.discard()

    def child_variables(self, span_id: str | None = None) -> dict[str, str | None]:
        inherited = self.lineage.variables_for_child(self.agent, self.run_id, span_id)
        return {**settings.path_variables(), **inherited}

    def export(self) -> None:
        if self.exports_environment:
            export(self.child_variables())


def new_run_id(name: str | None) -> str:
    return f"{safe_name(name or '') or 'exec'}-{time.time_ns()}"


def _start_process_run() -> RunState:
    lineage, name = Lineage.from_environment(), program_name()
    is_parents_run = is_worker() and bool(lineage.callers)
    if is_parents_run:  # The variables were meant for subagents, but a worker is no agent.
        name, lineage.depth = lineage.callers.pop(), max(0, lineage.depth - 1)
    since_logging_was_imported = logging.LogRecord("", 0, "", 0, "", None, None).relativeCreated
    state = RunState(lineage, name, age=max(0, since_logging_was_imported / 1000))
    state.input = join_arguments(sys.argv[1:])
    if is_parents_run and lineage.parent_run_id:
        state.run_id = lineage.parent_run_id
    return state


_process: RunState | None = None
_creating = threading.RLock()
# Replaced once invocations are imported, which spares other processes loading `contextvars`.
find_invocation: Callable[[], RunState | None] = type(None)


def process_state() -> RunState:
    global _process
    if _process is None:
        with _creating:
            _process = _process or _start_process_run()
    return _process


def current_state() -> RunState:
    """Return the invocation that this code runs in, if it is still open; else the process's run."""
    state = find_invocation()
    return state if state and not state.finished else process_state()


def swap_process_state(state: RunState | None) -> RunState | None:
    """Put another run in the process's place (None for a fresh one), and return the old one."""
    global _process
    previous, _process = _process, state
    return previous
