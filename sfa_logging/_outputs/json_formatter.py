"""JSON for any handler, on python-json-logger."""

from __future__ import annotations

import logging
from typing import Any

from pythonjsonlogger.json import JsonFormatter

from sfa_logging._base.clock import format_timestamp
from sfa_logging._base.values import clean, to_json
from sfa_logging._recording.messages import context_of
from sfa_logging._recording.state import current_state
from sfa_logging._storage.execution_record import ExecutionRecord, format_line


class SFAJsonFormatter(JsonFormatter):
    """Formats a record as one line of compact, strict JSON with its secrets masked.

    The end of a run becomes its line in the execution log. Any other record gets ``timestamp``,
    ``level``, ``message`` and a ``context`` with the run's ids and the caller's ``extra``.
    The library's options, such as `fmt`, `static_fields` and `rename_fields`, apply to those.
    """

    def format(self, record: logging.LogRecord) -> str:
        if isinstance(record, ExecutionRecord):
            return format_line(record)
        return super().format(record)

    def add_fields(
        self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any], /
    ) -> None:
        state = current_state()
        context = {"runId": state.run_id, "sessionId": state.lineage.session_id}
        context.update(context_of(state, record))
        fields = {
            "timestamp": format_timestamp(record.created),
            "level": record.levelname,
            "message": record.message,
            **{name: record.__dict__.get(name) for name in self._required_fields},
            **self.static_fields,
            "context": {**self.defaults, **context, **message_dict},
        }
        log_data.update({self.rename_fields.get(key, key): value for key, value in fields.items()})

    def jsonify_log_record(self, log_data: dict[str, Any], /) -> str:
        return to_json(clean(log_data))
