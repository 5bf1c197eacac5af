"""Turning a log record into an event of the journal."""

from __future__ import annotations

import logging
from typing import Any

from sfa_logging._program import RunState
from sfa_logging._recording.events import describe_failure
from sfa_logging._recording.recorder import Recorder
from sfa_logging._run.spans import open_span, request_context

_EMPTY_RECORD = logging.LogRecord("", 0, "", 0, "", None, None)
_STANDARD_ATTRIBUTES = {*vars(_EMPTY_RECORD), "message", "asctime"}


def record_message(
    state: RunState, recorder: Recorder, record: logging.LogRecord, text: str
) -> None:
    """Record a message, with the span and the LLM request that it was logged in."""
    fields: dict[str, Any] = {
        "level": record.levelname,
        "levelNumber": record.levelno,
        "span": None,
        "traceback": None,
    }
    span = open_span(state)
    if span:
        fields["span"] = span.id
    error = record.exc_info and record.exc_info[1]
    if error:
        fields["traceback"] = describe_failure(error)["traceback"]
    context = {**request_context(state), **_extra_of(record)}
    recorder.note("log", fields, logger=str(record.name), message=text, context=context)


def _extra_of(record: logging.LogRecord) -> dict[str, Any]:
    """Return what the caller passed as `extra`."""
    return {
        key: value
        for key, value in record.__dict__.items()
        if key not in _STANDARD_ATTRIBUTES and not str(key).startswith("_")
    }
