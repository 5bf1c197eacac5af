"""`gateway.log` and `errors.log`: the messages of all of a session's runs."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Collection
from typing import Any

from sfa_logging._base.clock import format_duration, format_timestamp
from sfa_logging._base.printable import log_lines
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.usage import format_cost
from sfa_logging._layouts.sessions.folder import has_member, replace_lines
from sfa_logging._log.archives import list_archives
from sfa_logging._log.writing import LOGGER_NAME, SharedFile, SharedRotatingHandler

_LOGS = {"gateway.log": logging.NOTSET, "errors.log": logging.ERROR}
_TEXT_HEAD = re.compile(rb"\S+ [^\[]+ \[([^\]]+)\] ")


class TextFormatter(logging.Formatter):
    """``<time> <level> [<runId>] [<requestId>] <logger>: <message>``, further lines indented."""

    def format(self, record: logging.LogRecord) -> str:
        ids = (record.__dict__.get(key) for key in ("runId", "requestId"))
        tags = " ".join(f"[{one}]" for one in ids if one)
        message = "\n".join(filter(None, (record.getMessage(), record.exc_text)))
        head = f"{format_timestamp(record.created)} {record.levelname} {tags} {record.name}"
        return log_lines(f"{head}: {message}")[:-1]


class Gateway:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._logs: dict[str, SharedRotatingHandler] = {}

    def write(self, record: logging.LogRecord, formatter: logging.Formatter) -> None:
        for name, level in _LOGS.items():
            if record.levelno >= level:
                if name not in self._logs:
                    path = os.path.join(self._folder, name)
                    self._logs[name] = SharedRotatingHandler(path, lock_writes=True)
                self._logs[name].setFormatter(formatter)
                self._logs[name].emit(record)

    def forget(self, run_ids: Collection[str]) -> None:
        """Take some runs' messages out of the logs and their archives."""
        is_their_json, wanted = has_member("runId", run_ids), {one.encode() for one in run_ids}

        def is_theirs(line: bytes) -> bool:
            if line.startswith(b"{"):
                return is_their_json(line)
            return bool((head := _TEXT_HEAD.match(line)) and head[1] in wanted)

        for name in _LOGS:
            log = os.path.join(self._folder, name)
            if os.path.exists(log) and not os.path.islink(log):
                with SharedFile(log).lock:
                    for path in (*list_archives(log), log):
                        replace_lines(path, is_theirs, b"")


def message(event: Event, run: RecordedRun) -> logging.LogRecord:
    record = _record(run, event["time"], event["levelNumber"], event["message"], event["context"])
    record.name, record.levelname = event["logger"], event["level"]
    record.exc_text = event.get("traceback")
    return record


def run_started(run: RecordedRun) -> logging.LogRecord:
    return _record(run, run.start_time, logging.INFO, "Run started", {})


def run_ended(run: RecordedRun) -> logging.LogRecord:
    level = logging.ERROR if run.problem else logging.INFO
    text = f"Run of {run.agent} {run.status} in {format_duration(run.duration_ms or 0)}"
    text += f": {run.problem}" if run.problem else ""
    record = _record(run, run.end_time or 0, level, text, {"durationMs": run.duration_ms})
    record.exc_text = run.error.traceback if run.error else None
    return record


def request_started(call: RecordedSpan, run: RecordedRun) -> logging.LogRecord:
    url = call.attributes.get("url")
    text = f"Request to {call.name}" + (f" at {url}" if url else "")
    return _record(run, call.start_time, logging.INFO, text, _context(call))


def request_ended(call: RecordedSpan, run: RecordedRun) -> logging.LogRecord:
    level = {"ok": logging.INFO, "cancelled": logging.WARNING}.get(call.status, logging.ERROR)
    outcome = {"ok": "completed", "error": "failed"}.get(call.status, call.status)
    facts = [call.attributes.get("finishReason"), f"cost {format_cost(call.cost)}"]
    if call.input_tokens is not None and call.output_tokens is not None:
        facts.insert(1, f"{call.input_tokens} tokens in, {call.output_tokens} out")
    detail = call.problem or ", ".join(filter(None, facts))
    text = f"Request {outcome} in {format_duration(call.duration_ms or 0)}: {detail}"
    context = {**_context(call), "durationMs": call.duration_ms}
    return _record(run, call.end_time or 0, level, text, context)


def _context(call: RecordedSpan) -> dict[str, Any]:
    context = {"requestId": call.attributes.get("requestId"), "modelId": call.name}
    return {**context, "operation": call.attributes["api"]} if "api" in call.attributes else context


def _record(
    run: RecordedRun, time: float, level: int, text: str, context: dict[str, Any]
) -> logging.LogRecord:
    record = logging.LogRecord(LOGGER_NAME, level, "", 0, text, None, None)
    record.__dict__.update(context, runId=run.run_id, sessionId=run.session_id)
    record.created, record.msecs = time, time % 1 * 1000
    return record
