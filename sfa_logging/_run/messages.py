"""Ordinary log messages: what they add to a run's line, and how they reach its journal.

A message comes here in one of three ways: through `Run.log`, through an execution handler that
stands on its logger's path, or from any other logger, which `observe_loggers` watches.
"""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Mapping

from sfa_logging._base.diagnostics import ErrorBoundary, describe_error, error_message
from sfa_logging._base.process_wide import Patches, ProcessWide
from sfa_logging._log.writing import LOGGER_NAME
from sfa_logging._process.ending import describe_handled_error
from sfa_logging._run.program import Program, RunState, current_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container
    from typing import Any

OWN_EXTRA = "_sfa_extra"  # an attribute of the log records that come through `Run`
_READING = ErrorBoundary("read a log record")


class _MessageObserver(ProcessWide):
    """Our patch on all loggers, and the threads that are reading a record right now."""

    def __init__(self) -> None:
        self.patches = Patches()
        self.this_thread = threading.local()


def observe_loggers() -> None:
    """See every record that any logger lets through.

    A handler on the root logger would miss the loggers that do not propagate, and turn a later
    `basicConfig()` into a no-op. We wrap `filter` because it has returned before the app's handlers
    run: some of those, like loguru's, look up the stack for the caller and would find us.
    """
    patches = _MessageObserver.get().patches
    if not patches:
        patches.wrap(logging.Logger, "filter", _filter_and_note)


def _filter_and_note(
    original: Callable[..., Any], logger: logging.Logger, record: logging.LogRecord
) -> Any:
    passed = original(logger, record)
    if isinstance(passed, logging.LogRecord):  # Since Python 3.12, a filter can replace the record.
        record = passed
    if not passed or OWN_EXTRA in record.__dict__:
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
    if _concerns_the_line(record.levelno, record.__dict__) and OWN_EXTRA not in record.__dict__:
        with _READING:
            _note(current_state(), record, for_line=True, for_journal=False)


def note_own_message(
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
    # A value that logs when it is printed must not make us print it again, without end.
    this_thread = _MessageObserver.get().this_thread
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
