"""Putting a run's start, a failure or a name into the masked fields of an event."""

from __future__ import annotations

import os
import socket
import sys
import traceback

from sfa_logging._base.clock import now
from sfa_logging._journal.events import VERSION, Event
from sfa_logging._journal.model import LayoutNote
from sfa_logging._masking.secrets import mask
from sfa_logging._masking.values import as_text, clean, clean_text, describe_error
from sfa_logging._process.exit_status import Ending
from sfa_logging._run.state import LONGEST_NAME, RunState

_LONGEST_ERROR = 2000
_LONGEST_TRACEBACK = 64 * 1024
_OWN_FIELDS = {"v", "type", "time", "runId", "sessionId", "parentRunId", "span", "parent"}


def new_event(kind: str) -> Event:
    return {"v": VERSION, "type": kind, "time": now()}


def start_event(state: RunState) -> Event:
    lineage = state.lineage
    try:
        folder = os.getcwd()
    except OSError:
        folder = None
    process = {
        "invocation": state.process is not None,
        "argv": sys.argv,
        "cwd": folder,
        "pid": os.getpid(),
        "host": socket.gethostname(),
        "python": sys.version.split()[0],
    }
    return {
        **new_event("run.start"),
        "time": round(state.start_time, 6),
        "runId": state.run_id,
        "sessionId": lineage.session_id,
        "parentRunId": lineage.parent_run_id,
        "parentSpanId": lineage.parent_span_id,
        "depth": lineage.depth,
        **state.identity(),
        "process": clean(process),
        "input": clean(state.input),
    }


def layout_event(kind: str, note: LayoutNote, **more: object) -> Event:
    place = {"layout": note.kind, "directory": note.directory}
    return {**new_event(kind), **place, **more}


def masked_again(event: Event) -> Event:
    """Return an event without the secrets that have become known since it was recorded."""
    if event["type"].startswith("layout."):
        return event
    return {key: value if key in _OWN_FIELDS else clean(value) for key, value in event.items()}


def describe_failure(error: BaseException | str, *, with_traceback: bool = True) -> dict[str, str]:
    if isinstance(error, str):
        return {"message": clean_text(error, _LONGEST_ERROR)}
    fields = {
        "message": clean_text(describe_error(error), _LONGEST_ERROR),
        "type": type(error).__name__,
    }
    if with_traceback:
        text = mask("".join(traceback.format_exception(error)))
        fields["traceback"] = text[-_LONGEST_TRACEBACK:]
    return fields


def error_field(ending: Ending, last_error: str | None = None) -> dict[str, object]:
    """Return the `error` of an event that tells of an ending; nothing for a success."""
    cause = ending.error or ending.cause or last_error or f"exit status {ending.code}"
    return {"error": describe_failure(cause)} if ending.code else {}


def name_of(value: object) -> str:
    return clean_text(value if type(value) is str else as_text(clean(value)), LONGEST_NAME)
