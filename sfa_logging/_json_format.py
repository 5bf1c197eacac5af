"""Formatting messages, and a run's line in the shared log, as JSON with python-json-logger."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pythonjsonlogger.json import JsonEncoder, JsonFormatter

from sfa_logging._base.text import fit_for_a_line, format_timestamp
from sfa_logging._masking.values import clean_with
from sfa_logging._writing import KEYS, LineRecord, hide_searched_keys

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
        """The function, from `json_default` or `json_encoder`, for values that are not JSON."""
        if self.json_default or self.json_encoder in (None, JsonEncoder):
            return self.json_default
        return self.json_encoder().default  # type: ignore[no-any-return]

    def options_unfit_for_the_line(self) -> Iterator[str]:
        """Name the options that would make the line unreadable to the log's other users."""
        if self.json_indent is not None:
            yield "json_indent"
        if self.prefix:
            yield "prefix"
        renamed = {*self.rename_fields, *self.rename_fields.values()}
        if renamed.intersection(KEYS):
            yield "rename_fields"
        if self.static_fields.keys() & KEYS:
            yield "static_fields"

    def format(self, record: logging.LogRecord) -> str:
        """Return a run's line, or any other record as a message with its context."""
        if isinstance(record, LineRecord):
            return self._format_line(record)
        return super().format(record)

    def _format_line(self, record: LineRecord) -> str:
        line = {key: record.__dict__[key] for key in KEYS}
        if not line["meta"]:
            del line["meta"]
        # The line's own values are masked already, and its ids must stay as they are.
        line.update(clean_with(self.conversion, self._keys_added_to_line(record)))
        return _hide_searched_keys_in_meta(self.jsonify_log_record(line))

    def _keys_added_to_line(self, record: LineRecord) -> dict[str, Any]:
        """Return what the formatter's options put after the line's own keys."""
        record.message = record.getMessage()
        record.asctime = self.formatTime(record, self.datefmt)
        fields: dict[str, Any] = {}
        super().add_fields(fields, record, {})
        wanted = self._requested_keys()
        wanted += [self._renamed(key) for key in self.defaults]
        return {key: fields.get(key) for key in wanted if key not in KEYS and key != "message"}

    def add_fields(
        self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any], /
    ) -> None:
        """Lay out a message: three standard keys, the requested ones, and the rest as context."""
        fields: dict[str, Any] = {}
        super().add_fields(fields, record, message_dict)
        message_key = self._renamed("message")
        log_data[self._renamed("timestamp")] = format_timestamp(record.created)
        log_data[self._renamed("level")] = record.levelname
        log_data[message_key] = fields.pop(message_key, record.message)
        for key in self._requested_keys():
            log_data.setdefault(key, fields.pop(key, None))
        log_data["context"] = {**self.context(), **fields}

    def _requested_keys(self) -> list[str]:
        """Return the keys that the options `fmt`, `static_fields` and `timestamp` ask for."""
        keys = [*self._required_fields, *self.static_fields]
        if self.timestamp and isinstance(self.timestamp, str):
            keys.append(self.timestamp)
        elif self.timestamp:
            keys.append("timestamp")
        return [self._renamed(key) for key in keys]

    def _renamed(self, key: str) -> str:
        return self.rename_fields.get(key, key)

    def serialize_log_record(self, log_data: dict[str, Any], /) -> str:
        return super().serialize_log_record(clean_with(self.conversion, log_data))

    def jsonify_log_record(self, log_data: dict[str, Any], /) -> str:
        text: str | bytes = super().jsonify_log_record(log_data)
        if isinstance(text, bytes):  # as orjson gives it
            text = text.decode()
        return fit_for_a_line(text)


def _hide_searched_keys_in_meta(line: str) -> str:
    """Apply `hide_searched_keys` to the value of ``meta``, and to nothing else in the line."""
    key = re.search(r'"meta": *', line)
    if not key:
        return line
    start = key.end()
    _meta, end = json.JSONDecoder().raw_decode(line, start)
    return line[:start] + hide_searched_keys(line[start:end]) + line[end:]
