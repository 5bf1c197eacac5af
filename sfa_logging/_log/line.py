"""The line that a run leaves in the execution log, and its one serialiser."""

from __future__ import annotations

import logging
import os
import time
from json.encoder import encode_basestring as quote

from sfa_logging._masking.values import clean, fit_for_a_line, to_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container
    from typing import Any

    from sfa_logging._journal.usage import Usage

LOGGER_NAME = "sfa"
MESSAGE = "SFA run ended"
LARGEST_META = 16 * 1024
_SEARCHED_KEYS = ("timestamp", "agent", "exitCode", "sessionId")
_STANDARD_ATTRIBUTES = vars(logging.LogRecord(LOGGER_NAME, logging.INFO, "", 0, MESSAGE, (), None))


class ExecutionRecord(logging.LogRecord):
    """The end of a run. Filters and formatters find the line's keys as attributes."""

    def __init__(self, fields: dict[str, Any]) -> None:
        # The base constructor, which looks for a caller and a task, costs more than the line.
        self.__dict__ = {**_STANDARD_ATTRIBUTES, **fields}
        self.created = time.time()
        self.msecs = self.created % 1 * 1000
        self.process = os.getpid()
        self.written_by: list[object] = []
        if fields["exitCode"]:
            self.levelno, self.levelname = logging.ERROR, "ERROR"


def concerns_the_line(level: int, extra: Container[str]) -> bool:
    """Tell whether an ordinary message is an error, or has an `extra` that fills the line."""
    has_summary = "inputSummary" in extra or "outputSummary" in extra
    return level >= logging.ERROR or has_summary or "meta" in extra


def format_line(record: logging.LogRecord) -> str:
    values = record.__dict__
    meta = f',"meta":{_meta_json(values["meta"])}' if values["meta"] else ""
    return fit_for_a_line(
        f'{{"timestamp":{quote(values["timestamp"])},"agent":{quote(values["agent"])},'
        f'"version":{quote(values["version"])},"exitCode":{values["exitCode"]:d},'
        f'"durationMs":{values["durationMs"]:d},"depth":{values["depth"]:d},'
        f'"callChain":[{",".join(map(quote, values["callChain"]))}],'
        f'"inputSummary":{quote(values["inputSummary"])},'
        f'"outputSummary":{quote(values["outputSummary"])},'
        f'"sessionId":{quote(values["sessionId"])}{meta}}}'
    )


def _meta_json(meta: Any) -> str:
    text = to_json(meta)
    for key in _SEARCHED_KEYS:
        # The same JSON, but a search for "exitCode":7 now finds only the run's own.
        text = text.replace(f'"{key}":', f'"\\u{ord(key[0]):04x}{key[1:]}":')
    return text


def meta_size(value: Any) -> int:
    return len(_meta_json(value).encode())


def recorded_meta(run_id: str, parent_run_id: str | None, usage: Usage) -> dict[str, Any]:
    """Return the keys that recording adds to `meta`."""
    parent = {"parentRunId": parent_run_id} if parent_run_id else {}
    return {"runId": run_id, **parent, **usage.as_meta()}


def fit_meta(meta: dict[Any, Any], ours: dict[str, Any] | None = None) -> dict[str, Any]:
    """Clean `meta` and make it fit its limit by cutting the largest values."""
    cleaned: dict[str, Any] = clean(meta, longest_text=LARGEST_META)
    if ours:  # first, so that they are never the keys that are dropped
        cleaned = {**ours, **cleaned, **ours}
    if meta_size(cleaned) <= LARGEST_META:
        return cleaned
    from sfa_logging._log.large_meta import shrink

    return shrink(cleaned)
