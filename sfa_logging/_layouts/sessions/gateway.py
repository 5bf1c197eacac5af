"""`gateway.log` and `errors.log`: the messages of all of a session's runs."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Collection
from typing import Any

from sfa_logging._base.printable import log_lines
from sfa_logging._base.text import format_timestamp
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.usage import format_cost
from sfa_logging._layouts.sessions.index import edit_records, has_member
from sfa_logging._log.archives import list_archives
from sfa_logging._masking.late import LateSecrets
from sfa_logging._writing import LOGGER_NAME, SharedFile, SharedRotatingHandler

_LOGS = {"gateway.log": logging.NOTSET, "errors.log": logging.ERROR}
_TEXT_HEAD = re.compile(rb"\S+ [^\[]+ \[([^\]]+)\] ")


class TextFormatter(logging.Formatter):
    """``<time> <level> [<runId>] [<requestId>] <logger>: <message>``, further lines indented."""

    def format(self, record: logging.LogRecord) -> str:
        ids = [record.__dict__.get("runId"), record.__dict__.get("requestId")]
        tags = " ".join(f"[{tag}]" for tag in ids if tag)
        message = "\n".join(part for part in (record.getMessage(), record.exc_text) if part)
        head = f"{format_timestamp(record.created)} {record.levelname} {tags} {record.name}"
        return log_lines(f"{head}: {message}").removesuffix("\n")


class GatewayLogs:
    """The two logs in a session's folder."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._handlers: dict[str, SharedRotatingHandler] = {}

    def write(self, record: logging.LogRecord, formatter: logging.Formatter) -> None:
        """Append a record to each log whose level it reaches."""
        for name, level in _LOGS.items():
            if record.levelno < level:
                continue
            if name not in self._handlers:
                path = os.path.join(self._folder, name)
                self._handlers[name] = SharedRotatingHandler(path, lock_writes=True)
            handler = self._handlers[name]
            handler.setFormatter(formatter)
            handler.emit(record)

    def forget(self, run_ids: Collection[str]) -> None:
        """Take some runs' messages out of the logs and their archives."""
        is_their_json = has_member("runId", run_ids)
        wanted = {run_id.encode() for run_id in run_ids}

        def is_theirs(record: bytes) -> bool:
            if record.startswith(b"{"):
                return is_their_json(record)
            head = _TEXT_HEAD.match(record)
            return head is not None and head[1] in wanted

        self._edit(is_theirs, lambda record: b"")

    def mask_again(self, late: LateSecrets) -> None:
        """Mask every record, since those of a user's own formatter may not name their run."""

        def masked(record: bytes) -> bytes:
            if record.startswith(b"{"):
                return late.mask_json_line(record, kept=["timestamp"])
            return late.mask_log(record, head=_TEXT_HEAD)

        self._edit(late.may_be_in, masked)

    def _edit(self, is_chosen: Callable[[bytes], bool], change: Callable[[bytes], bytes]) -> None:
        """Pass the chosen records of both logs and their archives through `change`."""
        for name in _LOGS:
            log = os.path.join(self._folder, name)
            if os.path.exists(log) and not os.path.islink(log):
                with SharedFile(log).lock:
                    for path in (*list_archives(log), log):
                        edit_records(path, is_chosen, change)


def message(event: Event, run: RecordedRun) -> logging.LogRecord:
    """Return the record for a message that the program logged."""
    record = _record(run, event["time"], event["levelNumber"], event["message"], event["context"])
    record.name = event["logger"]
    record.levelname = event["level"]
    record.exc_text = event.get("traceback")
    return record


def run_started(run: RecordedRun) -> logging.LogRecord:
    return _record(run, run.start_time, logging.INFO, "Run started", {})


def run_ended(run: RecordedRun) -> logging.LogRecord:
    level = logging.INFO
    text = f"Run of {run.agent} {run.status} in {run.duration_text}"
    if run.problem:
        level = logging.ERROR
        text += f": {run.problem}"
    record = _record(run, run.end_time or 0, level, text, {"durationMs": run.duration_ms})
    if run.error:
        record.exc_text = run.error.traceback
    return record


def request_started(call: RecordedSpan, run: RecordedRun) -> logging.LogRecord:
    text = f"Request to {call.name}"
    if call.attributes.get("url"):
        text += f" at {call.attributes['url']}"
    return _record(run, call.start_time, logging.INFO, text, _context(call))


def request_ended(call: RecordedSpan, run: RecordedRun) -> logging.LogRecord:
    level = {"ok": logging.INFO, "cancelled": logging.WARNING}.get(call.status, logging.ERROR)
    outcome = {"ok": "completed", "error": "failed"}.get(call.status, call.status)
    detail = call.problem or _reply_facts(call)
    text = f"Request {outcome} in {call.duration_text}: {detail}"
    context = {**_context(call), "durationMs": call.duration_ms}
    return _record(run, call.end_time or 0, level, text, context)


def _reply_facts(call: RecordedSpan) -> str:
    """Return a text such as ``stop, 12 tokens in, 5 out, cost $0.0001``."""
    facts = []
    if call.attributes.get("finishReason"):
        facts.append(call.attributes["finishReason"])
    if call.input_tokens is not None and call.output_tokens is not None:
        facts.append(f"{call.input_tokens} tokens in, {call.output_tokens} out")
    facts.append(f"cost {format_cost(call.cost, is_estimated=call.usage.estimated_calls > 0)}")
    return ", ".join(facts)


def _context(call: RecordedSpan) -> dict[str, Any]:
    context = {"requestId": call.attributes.get("requestId"), "modelId": call.name}
    if "api" in call.attributes:
        context["operation"] = call.attributes["api"]
    return context


def _record(
    run: RecordedRun, time: float, level: int, text: str, context: dict[str, Any]
) -> logging.LogRecord:
    record = logging.LogRecord(
        LOGGER_NAME, level, pathname="", lineno=0, msg=text, args=None, exc_info=None
    )
    record.__dict__.update(context, runId=run.run_id, sessionId=run.session_id)
    record.created = time
    record.msecs = time % 1 * 1000
    return record
