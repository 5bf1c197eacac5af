"""Messages and the line as JSON, through python-json-logger."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pythonjsonlogger.json import JsonEncoder, JsonFormatter

from sfa_logging._base.clock import format_timestamp
from sfa_logging._base.text import fit_for_a_line
from sfa_logging._log.writing import KEYS, LineRecord, hide_searched_keys
from sfa_logging._masking.values import clean_with

_compact = partial(json.dumps, separators=(",", ":"), allow_nan=False)


class MaskingJsonFormatter(JsonFormatter):
    """The library's formatter with our defaults: compact, strict, in UTF-8, and masked."""

    def __init__(self, *args: Any, **options: Any) -> None:
        defaults = {"json_serializer": _compact, "json_ensure_ascii": False}
        super().__init__(*args, **{**defaults, **options})

    def context(self) -> dict[str, Any]:
        """Return what a message's ``context`` has besides the caller's ``extra``."""
        return {}

    @property
    def conversion(self) -> Callable[[Any], Any] | None:
        """What `json_default` or `json_encoder` makes of a value that JSON does not know."""
        if self.json_default or self.json_encoder in (None, JsonEncoder):
            return self.json_default
        return self.json_encoder().default  # type: ignore[no-any-return]

    def options_unfit_for_the_line(self) -> Iterator[str]:
        """Name the options that would make the line unreadable to the log's other users."""
        if self.json_indent is not None:
            yield "json_indent"
        if self.prefix:
            yield "prefix"
        if {*self.rename_fields, *self.rename_fields.values()} & {*KEYS}:
            yield "rename_fields"
        if self.static_fields.keys() & {*KEYS}:
            yield "static_fields"

    def format(self, record: logging.LogRecord) -> str:
        return self._line(record) if isinstance(record, LineRecord) else super().format(record)

    def _line(self, record: LineRecord) -> str:
        record.message, record.asctime = record.getMessage(), self.formatTime(record, self.datefmt)
        given: dict[str, Any] = {}
        super().add_fields(given, record, {})
        wanted = [*self._asked_for(), *(self.rename_fields.get(key, key) for key in self.defaults)]
        added = {key: given.get(key) for key in wanted if key not in (*KEYS, "message")}
        # The line's own values are masked already, and its ids must stay as they are.
        line = {key: record.__dict__[key] for key in KEYS if key != "meta" or record.__dict__[key]}
        text = self.jsonify_log_record({**line, **clean_with(self.conversion, added)})
        if not (key := re.search(r'"meta": *', text)):
            return text
        start, end = key.end(), json.JSONDecoder().raw_decode(text, key.end())[1]
        return text[:start] + hide_searched_keys(text[start:end]) + text[end:]

    def add_fields(
        self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any], /
    ) -> None:
        given: dict[str, Any] = {}
        super().add_fields(given, record, message_dict)
        renamed = self.rename_fields
        standard = {
            "timestamp": format_timestamp(record.created),
            "level": record.levelname,
            "message": given.pop(renamed.get("message", "message"), record.message),
        }
        log_data.update({renamed.get(key, key): value for key, value in standard.items()})
        for key in self._asked_for():
            log_data.setdefault(key, given.pop(key, None))
        log_data["context"] = {**self.context(), **given}

    def _asked_for(self) -> list[str]:
        keys = [*self._required_fields, *self.static_fields]
        if self.timestamp:
            keys.append(self.timestamp if isinstance(self.timestamp, str) else "timestamp")
        return [self.rename_fields.get(key, key) for key in keys]

    def serialize_log_record(self, log_data: dict[str, Any], /) -> str:
        return super().serialize_log_record(clean_with(self.conversion, log_data))

    def jsonify_log_record(self, log_data: dict[str, Any], /) -> str:
        text: str | bytes = super().jsonify_log_record(log_data)
        return fit_for_a_line(text.decode() if isinstance(text, bytes) else text)
