"""Putting a run's start or a failure into the masked fields of an event."""

from __future__ import annotations

import traceback
from typing import Any, NamedTuple

from sfa_logging._base.runtime import describe_error, now
from sfa_logging._journal.events import OWN_FIELDS, VERSION, Event
from sfa_logging._masking.repeats import clean_sparingly
from sfa_logging._masking.text import mask
from sfa_logging._masking.values import clean, clean_text
from sfa_logging._process import Ending, Lineage

_LONGEST_ERROR = 2000
_LONGEST_TRACEBACK = 64 * 1024


def new_event(kind: str) -> Event:
    """Return the fields that every event has, with the time now."""
    return {"v": VERSION, "type": kind, "time": now()}


class RunDescription(NamedTuple):
    """All that is known of a run at its start, whichever process it happens in."""

    run_id: str
    agent: str
    version: str
    lineage: Lineage
    start_time: float
    process: dict[str, Any]  # as `docs/journal.rst` lists it
    input: object

    def start_event(self) -> Event:
        """Return the first event of the run's journal."""
        return {
            **new_event("run.start"),
            "time": round(self.start_time, 6),
            "runId": self.run_id,
            "sessionId": self.lineage.session_id,
            "parentRunId": self.lineage.parent_run_id,
            "parentSpanId": self.lineage.parent_span_id,
            "depth": self.lineage.depth,
            "agent": self.agent,
            "version": self.version,
            "callChain": self.lineage.chain_to(self.agent),
            "process": clean(self.process),
            "input": clean(self.input),
        }


def masked_again(event: Event) -> Event:
    """Return an event without the secrets that have become known since it was recorded."""
    masked = dict(event)
    for key, value in event.items():
        if key not in OWN_FIELDS:
            masked[key] = clean_sparingly(value)
    return masked


def describe_failure(error: BaseException | str, *, with_traceback: bool = True) -> dict[str, str]:
    """Return the masked `message` of a failure, and an exception's `type` and `traceback`."""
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
    if not ending.code:
        return {}
    cause = ending.error or ending.cause or last_error or f"exit status {ending.code}"
    return {"error": describe_failure(cause)}
