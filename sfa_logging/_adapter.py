"""`Run`, the `LoggerAdapter` through which an agent says what it did, and ordinary log messages.

The second half of the file reads messages, for what they add to a run's line and journal. One comes
there in one of three ways: through `Run.log`, through an execution handler that stands on its
logger's path, or from any other logger, which `observe_loggers` watches.

A run's line is its one JSON record in the shared log, and its journal is the file of events that
only a recorded run has. An invocation is a block that is logged as a run of its own.
"""

from __future__ import annotations

import logging
import os
import sys
import threading
from collections.abc import Mapping
from functools import cache

from sfa_logging._base import TRACE
from sfa_logging._base.files import with_spare_descriptor
from sfa_logging._base.runtime import (
    ErrorBoundary,
    Patches,
    ProcessWide,
    describe_error,
    error_message,
)
from sfa_logging._masking.values import snapshot, summarize
from sfa_logging._process import describe_handled_error
from sfa_logging._program import Program, RunState, current_state, main_state
from sfa_logging._writing import LOGGER_NAME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterable, MutableMapping
    from typing import Any

    from sfa_logging._run.spans import LlmSpan, Span

    _Adapter = logging.LoggerAdapter[logging.Logger]
else:
    _Adapter = logging.LoggerAdapter

_OWN_EXTRA = "_sfa_extra"  # an attribute of the log records that come through `Run`
_READING = ErrorBoundary("read a log record")


class Run(_Adapter):
    """The context of one run. Get it from `current_run()` or `invocation()`.

    It logs like any adapter, through the logger ``sfa``, and gives each record the attributes
    ``agent``, ``runId`` and ``sessionId``. Without a handler it all works and writes nothing.

    Example::

        run = sfa_logging.current_run()
        run.set_input("main.py")
        run.info("reading %d files", 3)
        run.set_output("2 findings")
    """

    def __init__(self, invocation: RunState | None = None) -> None:
        super().__init__(_own_logger(), {})
        self._invocation = invocation

    @property
    def _state(self) -> RunState:
        return self._invocation or main_state()

    @property
    def _current_state(self) -> RunState:
        """Where events belong: a `run` kept in a global also serves the code of an invocation."""
        return self._invocation or current_state()

    @property
    def run_id(self) -> str:
        """``<agent>-<Unix time in nanoseconds>``, which is safe as a file name.

        Example::

            report = Path(f"reports/{run.run_id}.md")
        """
        return self._state.run_id

    @property
    def session_id(self) -> str:
        """The id that all runs stemming from one user action share.

        Example::

            print(f"See it all with: sfa-log tree {run.session_id}")
        """
        return self._state.lineage.session_id

    @property
    def depth(self) -> int:
        """0 for an agent that a user started, 1 for its subagents, and so on.

        Example::

            if run.depth > 5:
                sys.exit("too many levels of subagents")
        """
        return self._state.lineage.depth

    @property
    def call_chain(self) -> list[str]:
        """The names of the agents that led to this run, and last its own.

        Example::

            if "reviewer" in run.call_chain[:-1]:
                sys.exit("the reviewer has called itself")
        """
        return self._state.call_chain

    @property
    def meta(self) -> dict[str, Any]:
        """The agent's own keys for the run's line.

        A value is logged as it was when assigned or, once it has been read back, as it is at the
        end.

        Example::

            run.meta["files"] = 3
        """
        return self._state.meta

    @meta.setter
    def meta(self, values: Mapping[str, Any]) -> None:
        if values is not self.meta:
            self.meta.clear()
            self.meta.update(values)

    def set_agent(self, name: str, version: str | None = None) -> None:
        """Name the agent. Do it before starting subagents, which inherit the name.

        Example::

            run.set_agent("code-reviewer", "1.2.0")
        """
        self._state.set_agent(name, version)

    def set_input(self, value: object) -> None:
        """Say what the run was asked. The value is copied at once.

        Example::

            run.set_input({"task": "review", "file": "main.py"})
        """
        self._state.set_input(value)

    def set_output(self, value: object) -> None:
        """Say what the run answered. The value is copied at once.

        Example::

            run.set_output("2 findings")
        """
        self._state.set_output(value)

    def set_spec(self, spec: Mapping[str, Any]) -> None:
        """Describe the agent's plan: its ``goal``, ``nodes`` and ``routes``.

        Example::

            run.set_spec({"goal": "Review a file", "nodes": [{"id": "read"}, {"id": "judge"}]})
        """
        state = self._state
        copy = snapshot(spec)
        if isinstance(copy, dict):
            state.spec = copy
        else:
            state.spec = {"goal": copy}
        if state.recorder:
            state.recorder.note("run.spec", spec=state.spec)

    def fail(self, cause: object) -> None:
        """Mark an invocation as failed without raising, as when a server answers with an error.

        Example::

            with sfa_logging.invocation(path) as call:
                if not os.path.exists(path):
                    call.fail("no such file")
        """
        if self._invocation is None:
            raise RuntimeError("only an invocation can fail(); a process fails by its exit status")
        if isinstance(cause, BaseException):
            self._invocation.failure = cause
        else:
            self._invocation.failure = summarize(cause)

    def suppress(self) -> None:
        """Write nothing for this run, and remove what it has recorded so far.

        Subagents that it starts from now on write nothing either. An invocation shares the
        process's environment with others, so start its subagents with `child_env`.

        Example::

            if args.private:
                run.suppress()
        """
        self._state.suppress()

    @with_spare_descriptor
    def child_env(self) -> dict[str, str]:
        """Return a whole environment that links a subagent to this run and its open span.

        Example::

            subprocess.run(["summarizer", "notes.txt"], env=run.child_env())
        """
        from sfa_logging._run.spans import open_span

        state = self._current_state
        span = open_span(state)
        span_id = None
        if span:
            span_id = span.id
        variables = {**os.environ, **state.child_variables(span_id)}
        return {name: value for name, value in variables.items() if value is not None}

    @with_spare_descriptor
    def node(
        self,
        name: str,
        *,
        type: str | None = None,
        max_iterations: int | None = None,
        tools: Iterable[object] | None = None,
    ) -> Span:
        """Return a span for one stage of the agent's graph.

        Example::

            with run.node("plan") as node:
                node.set_output(make_plan(task))
        """
        from sfa_logging._run.spans import Span

        attributes = {"type": type, "maxIterations": max_iterations, "tools": tools}
        return Span(self._invocation, "node", name, attributes=attributes)

    @with_spare_descriptor
    def step(self, thought: str = "") -> Span:
        """Return a span for one iteration of a ReAct loop.

        Example::

            with run.step("I should read the tests first"):
                read_file("tests/test_parser.py")
        """
        from sfa_logging._run.spans import Span

        return Span(self._invocation, "step", name=thought, input=thought)

    @with_spare_descriptor
    def llm(self, model: str, request: object = None) -> LlmSpan:
        """Return a span for one call to a model.

        Example::

            with run.llm("local-model", prompt) as call:
                call.set_output(generate(prompt))
        """
        from sfa_logging._run.spans import LlmSpan

        return LlmSpan(self._invocation, "llm", model, request)

    @with_spare_descriptor
    def tool(self, name: str, arguments: object = None, *, replay: bool = False) -> Span:
        """Return a span for one call to a tool.

        :param replay: In a replay, the decorated function does not run, and returns or raises what
            it did in the recorded run.

        Example::

            @run.tool("send_email", replay=True)
            def send_email(to, text): ...
        """
        from sfa_logging._run.tools import ToolSpan

        attributes = None
        if replay:
            attributes = {"replay": True}
        return ToolSpan(self._invocation, "tool", name, arguments, attributes)

    def edge(self, source: str, target: str, outcome: str | None = None) -> None:
        """Record that the run went from one node to another.

        Example::

            run.edge("test", "fix", outcome="2 failed")
        """
        recorder = self._current_state.recorder
        if recorder:
            recorder.note_edge(source, target, outcome)

    def artifact(self, path: str | os.PathLike[str], description: str = "") -> None:
        """Record that the run produced a file. A checkpoint keeps a copy of it.

        Example::

            run.artifact("report.html", "The findings")
        """
        recorder = self._current_state.recorder
        if recorder:
            recorder.note_artifact(path, description)

    def trace(self, msg: object, *args: object, **kwargs: Any) -> None:
        """Log a message at the level `TRACE`, below DEBUG.

        Example::

            run.trace("the parser is at offset %d", offset)
        """
        kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
        self.log(TRACE, msg, *args, **kwargs)

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        """Log through the logger tree. A recorded run keeps the message whatever their levels.

        Example::

            run.log(logging.INFO, "done", extra={"outputSummary": "2 findings"})
        """
        _note_own_message(self._current_state, level, msg, args, kwargs)
        if self.isEnabledFor(level):
            msg, options = self.process(msg, kwargs)
            options["stacklevel"] = options.get("stacklevel", 1) + 1
            options["extra"] = {_OWN_EXTRA: options["extra"]}
            self.logger.log(level, msg, *args, **options)

    def process(
        self, msg: Any, kwargs: MutableMapping[str, Any]
    ) -> tuple[Any, MutableMapping[str, Any]]:
        """Add the run's ids to a message's ``extra``. Override it as in any `LoggerAdapter`.

        Example::

            _, options = run.process("done", {})
            assert options["extra"]["runId"] == run.run_id
        """
        state = self._current_state
        context = {
            "agent": state.agent,
            "runId": state.run_id,
            "sessionId": state.lineage.session_id,
        }
        kwargs["extra"] = {**context, **(self.extra or {}), **(kwargs.get("extra") or {})}
        return msg, kwargs


@cache
def _own_logger() -> logging.Logger:
    """Return the logger ``sfa``. If made on import, the config that loads us would disable it."""
    logger = logging.getLogger(LOGGER_NAME)
    if _unpack_extra not in logger.filters:
        logger.filters.insert(0, _unpack_extra)
    return logger


def _unpack_extra(record: logging.LogRecord) -> bool:
    """Turn the values that `Run.log` passed into attributes of the record.

    They travel under one key, because `logging` raises if an ``extra`` has the name of an attribute
    that the app's record factory has set. Here the app's value wins.
    """
    values = record.__dict__
    if _OWN_EXTRA in values:
        record.__dict__ = {**values[_OWN_EXTRA], **values, _OWN_EXTRA: {}}
    return True


def current_run() -> Run:
    """Return the open invocation if there is one, and otherwise the main run.

    Example::

        sfa_logging.current_run().set_output("2 findings")
    """
    state = current_state()
    run: Run | None = state.adapter
    if run is None:
        run = Run()  # for the main run; an invocation has its own from the start
        state.adapter = run
    return run


class _MessageReaders(ProcessWide):
    """Holds a flag for each thread, which is set while `_note` reads a record."""

    def __init__(self) -> None:
        self.this_thread = threading.local()


def observe_loggers(patches: Patches) -> None:
    """See every record that any logger lets through.

    A handler on the root logger would miss the loggers that do not propagate, and turn a later
    `basicConfig()` into a no-op. We wrap `filter` because it has returned before the app's handlers
    run: some of those, like loguru's, look up the stack for the caller and would find us.
    """
    patches.wrap(logging.Logger, "filter", _filter_and_note)


def _filter_and_note(
    original: Callable[..., Any], logger: logging.Logger, record: logging.LogRecord
) -> Any:
    """Stand in for `Logger.filter`, and note a record that passes, unless `Run.log` has."""
    passed = original(logger, record)
    if isinstance(passed, logging.LogRecord):  # Since Python 3.12, a filter can replace the record.
        record = passed
    if not passed or _OWN_EXTRA in record.__dict__:
        return passed
    with _READING:
        for_line = _concerns_the_line(record.levelno, record.__dict__)
        if for_line and _reaches_execution_handler(logger, record):
            for_line = False  # That handler's filters decide.
        if for_line or Program.get().is_recording:
            _note(current_state(), record, for_line=for_line, for_journal=True)
    return passed


def note_for_line(record: logging.LogRecord) -> None:
    """Note a record that has reached the execution handler."""
    if _concerns_the_line(record.levelno, record.__dict__) and _OWN_EXTRA not in record.__dict__:
        with _READING:
            _note(current_state(), record, for_line=True, for_journal=False)


def _note_own_message(
    state: RunState, level: int, msg: object, args: tuple[object, ...], options: dict[str, Any]
) -> None:
    """Note a message sent through `Run`, which no logger's level can hold back."""
    extra = options.get("extra") or {}
    if not state.recorder and not _concerns_the_line(level, extra):
        return
    with _READING:
        exc_info = options.get("exc_info")
        if isinstance(exc_info, BaseException):
            exc_info = (type(exc_info), exc_info, exc_info.__traceback__)
        elif exc_info and not isinstance(exc_info, tuple):
            exc_info = sys.exc_info()
        record = logging.LogRecord(LOGGER_NAME, level, "", 0, msg, args, exc_info or None)
        record.__dict__.update(extra)
        _note(state, record, for_line=True, for_journal=True)


def handlers_on_path(logger: logging.Logger | None) -> list[logging.Handler]:
    """Return the handlers that a logger offers its records to, in order."""
    handlers: list[logging.Handler] = []
    while logger:
        handlers += logger.handlers
        if not logger.propagate:
            break
        logger = logger.parent
    return handlers


def _reaches_execution_handler(logger: logging.Logger, record: logging.LogRecord) -> bool:
    line_handlers: Container[object] = Program.get().line_handlers
    for handler in handlers_on_path(logger):
        if handler in line_handlers and record.levelno >= handler.level:
            return True
    return False


def _concerns_the_line(level: int | None, extra: Container[str]) -> bool:
    """Tell whether a message is an error, or has an `extra` that fills the line."""
    if level is not None and level >= logging.ERROR:  # `makeLogRecord` may leave the level out.
        return True
    return "inputSummary" in extra or "outputSummary" in extra or "meta" in extra


def _note(state: RunState, record: logging.LogRecord, *, for_line: bool, for_journal: bool) -> None:
    """Add a message to the run's line, to its journal, or to both."""
    # A value that logs when it is printed must not make us print it again, without end.
    this_thread = _MessageReaders.get().this_thread
    if getattr(this_thread, "is_reading", False):
        return
    this_thread.is_reading = True
    try:
        if for_line:
            _fill_line(state, record)
        recorder = state.recorder
        if for_journal and recorder and record.levelno >= recorder.level:
            from sfa_logging._run.message_events import record_message

            record_message(state, recorder, record, _text_of(record))
    finally:
        this_thread.is_reading = False


def _fill_line(state: RunState, record: logging.LogRecord) -> None:
    """Take the summaries and `meta` that a record carries as `extra`, and remember an error."""
    attributes = record.__dict__
    if "inputSummary" in attributes:
        state.set_input(attributes["inputSummary"])
    if "outputSummary" in attributes:
        state.set_output(attributes["outputSummary"])
    if isinstance(attributes.get("meta"), Mapping):
        state.meta.update(attributes["meta"])
    if record.levelno >= logging.ERROR:
        state.last_error = _describe_logged_error(record)
        state.handled_at_last_error = describe_handled_error(sys.exc_info()[1])


def _describe_logged_error(record: logging.LogRecord) -> str:
    """Return the message, followed by its exception unless the message quotes that already."""
    text = _text_of(record)
    error = record.exc_info and record.exc_info[1]
    if error and error_message(error) not in text:
        return f"{text}: {describe_error(error)}"
    return text


def _text_of(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except Exception:  # The app's own handlers report a bad format string.
        if isinstance(record.msg, str):
            return record.msg
        return "[unprintable message]"
