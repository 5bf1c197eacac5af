"""Ordinary log messages: what they add to a run's line, and how they get into its journal."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from sfa_logging._base.diagnostics import ErrorBoundary, describe_error
from sfa_logging._base.process_wide import Patches, ProcessWide
from sfa_logging._log.writing import LOGGER_NAME, OWN_EXTRA
from sfa_logging._run.events import describe_failure
from sfa_logging._run.program import RunState, current_state
from sfa_logging._run.recorder import Recorder
from sfa_logging._run.spans import open_span, request_context

_STANDARD_ATTRIBUTES = {
    *vars(logging.LogRecord("", 0, "", 0, "", None, None)),
    "message",
    "asctime",
}


class _Reading(threading.local):
    """A value that logs when it is printed must not make us print it again, without end."""

    is_busy = False


_reading = _Reading()


def _note(state: RunState, record: logging.LogRecord, *, for_line: bool, for_journal: bool) -> None:
    if _reading.is_busy:
        return
    _reading.is_busy = True
    try:
        with ErrorBoundary("read a log record"):
            if for_line:
                _fill_line(state, record)
            if for_journal and state.recorder and record.levelno >= state.recorder.level:
                _add_to_journal(state, state.recorder, record)
    finally:
        _reading.is_busy = False


def note_for_line(record: logging.LogRecord) -> None:
    """Note a record that has reached the execution handler."""
    if not _came_through_run(record):
        _note(current_state(), record, for_line=True, for_journal=False)


def note_own_message(
    state: RunState, level: int, msg: object, args: tuple[object, ...], options: dict[str, Any]
) -> None:
    """Note a message sent through `Run`, which no logger's level can hold back."""
    error = options.get("exc_info")
    if isinstance(error, BaseException):
        error = (type(error), error, error.__traceback__)
    elif error and not isinstance(error, tuple):
        error = sys.exc_info()
    record = logging.LogRecord(LOGGER_NAME, level, "", 0, msg, args, error or None)
    record.__dict__.update(options.get("extra") or {})
    _note(state, record, for_line=True, for_journal=True)


def _came_through_run(record: logging.LogRecord) -> bool:
    return OWN_EXTRA in record.__dict__


def _fill_line(state: RunState, record: logging.LogRecord) -> None:
    """Take the summaries and `meta` that a record carries as `extra`, and remember an error."""
    values = record.__dict__
    if "inputSummary" in values:
        state.set_input(values["inputSummary"])
    if "outputSummary" in values:
        state.set_output(values["outputSummary"])
    if isinstance(values.get("meta"), Mapping):
        state.meta.update(values["meta"])
    if record.levelno >= logging.ERROR:
        text, error = _text_of(record), record.exc_info and record.exc_info[1]
        is_news = error and describe_error(error).partition(": ")[2] not in text
        state.last_error = f"{text}: {describe_error(error)}" if error and is_news else text


def _text_of(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except Exception:  # The app's own handlers report a bad format string.
        return record.msg if isinstance(record.msg, str) else "[unprintable message]"


def _context_of(state: RunState, record: logging.LogRecord) -> dict[str, Any]:
    """Return the open LLM request's ids and the record's `extra`. Not masked."""
    extra = {
        key: value
        for key, value in record.__dict__.items()
        if key not in _STANDARD_ATTRIBUTES and not str(key).startswith("_")
    }
    return {**request_context(state), **extra}


def _add_to_journal(state: RunState, recorder: Recorder, record: logging.LogRecord) -> None:
    span, error = open_span(state), record.exc_info and record.exc_info[1]
    fields = {
        "level": record.levelname,
        "levelNumber": record.levelno,
        "span": span.id if span else None,
        "traceback": describe_failure(error)["traceback"] if error else None,
    }
    said = {"message": _text_of(record), "context": _context_of(state, record)}
    recorder.note("log", fields, logger=str(record.name), **said)


class _Observer(ProcessWide):
    def __init__(self) -> None:
        self.patches = Patches()


def observe_loggers() -> None:
    """Record what other loggers let through.

    A handler on the root logger would do the same, but turn a later `basicConfig()` into a no-op.
    """
    if not (patches := _Observer.get().patches):
        patches.wrap(logging.Logger, "callHandlers", _call_handlers)


def _call_handlers(
    original: Callable[..., None], logger: logging.Logger, record: logging.LogRecord
) -> None:
    if not _came_through_run(record):
        _note(current_state(), record, for_line=False, for_journal=True)
    original(logger, record)
