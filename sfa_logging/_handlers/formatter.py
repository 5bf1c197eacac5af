"""JSON for any handler, on python-json-logger."""

from __future__ import annotations

import logging
from typing import Any

from pythonjsonlogger.json import JsonFormatter

from sfa_logging._base.clock import format_timestamp
from sfa_logging._log.line import ExecutionRecord, format_line
from sfa_logging._masking.values import clean, to_json
from sfa_logging._run.spans import request_context
from sfa_logging._run.state import current_state


class SFAJsonFormatter(JsonFormatter):
    """Formats a record as one line of compact, strict JSON with its secrets masked.

    The end of a run becomes its line in the execution log. Any other record gets ``timestamp``,
    ``level``, ``message`` and a ``context`` with the run's ids and the caller's ``extra``.
    The library's options, such as `fmt`, `static_fields` and `rename_fields`, apply to those,
    but not its `json_*` options.
    """

    def format(self, record: logging.LogRecord) -> str:
        if isinstance(record, ExecutionRecord):
            return format_line(record)
        return super().format(record)

    def add_fields(
        self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any], /
    ) -> None:
        given: dict[str, Any] = {}
        super().add_fields(given, record, message_dict)
        state = current_state()
        standard = {
            "timestamp": format_timestamp(record.created),
            "level": record.levelname,
            "message": record.message,
        }
        asked_for = [*self._required_fields, *self.static_fields]
        if self.timestamp:
            asked_for.append(self.timestamp if isinstance(self.timestamp, str) else "timestamp")
        renamed = self.rename_fields
        log_data.update({renamed.get(key, key): value for key, value in standard.items()})
        for key in (renamed.get(key, key) for key in asked_for):
            log_data.setdefault(key, given.pop(key, None))
        ids = {"runId": state.run_id, "sessionId": state.lineage.session_id}
        log_data["context"] = {**ids, **request_context(state), **given}

    def jsonify_log_record(self, log_data: dict[str, Any], /) -> str:
        return to_json(clean(log_data))
