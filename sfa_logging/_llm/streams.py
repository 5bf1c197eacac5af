"""Keeping a stream's events compactly, and getting them back.

Most events differ from an earlier one only by a piece of text and a counter. So each `shape` is
kept once, with `holes` that name the `columns` from which they are filled. A column of text is
one string: a secret in it is whole, and a search finds it.
"""

from __future__ import annotations

import copy
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import to_json
from sfa_logging._llm.stream_secrets import LOGPROB_KEYS, without_started_secret
from sfa_logging._masking.text import is_secret_key
from sfa_logging._masking.values import DEEPEST_NESTING

if TYPE_CHECKING:  # Every reader of a journal comes here, and most need no wire format.
    from sfa_logging._llm.formats.wire import WireFormat
    from sfa_logging._llm.json_values import Json

DAMAGED = "sfa.damaged"  # the type of the event that stands for what could not be read
_Path = tuple[str | int, ...]
_Event = tuple[str, float, str]  # its type, its time, and its data as JSON
# The keys by which an event says which of the reply's texts it continues.
_POSITION_KEYS = (
    "index",
    "output_index",
    "content_index",
    "summary_index",
    "command_index",
    "contentBlockIndex",
)
_SENT_WHOLE = ("type", "role", "id", "name", "format", "stop_reason")
# These stay in the shape, where a key or a neighbour can tell that something is a secret.
_WHOLE_OBJECTS = ("args", "arguments", "citation")
_LONGEST_STREAM = 200 * MEGABYTE
_LATEST_TIME = 10**11
_MICROSECONDS = 1_000_000


class _Hole(NamedTuple):
    """A value of one event that goes into a column. It is `owner[key]`."""

    owner: Json
    key: str
    path: _Path  # from the event's data to the value
    column_name: _Path


class _ShapeTemplate(NamedTuple):
    """A shape's JSON with ``%s`` for each hole, and the columns in their order there."""

    type: str
    text: str
    columns: list[int]


class RecordedStream:
    """Packs events one at a time, so that little is left to do at the stream's end."""

    def __init__(self, wire: WireFormat) -> None:
        self._wire = wire
        self._shape_numbers: dict[str, int] = {}  # by the shape's JSON
        self._column_numbers: dict[_Path, int] = {}
        self._columns: list[list[Any]] = []
        self._order: list[int] = []  # the shape of each event
        self._delays: list[int] = []  # in microseconds; the first is counted from 1970
        self._latest_time = 0

    def __len__(self) -> int:
        return len(self._order)

    def add(self, kind: str, time: float, data: Any) -> None:
        """Take the next event. `data` is changed meanwhile, and restored before this returns."""
        holes = self._holes_in(data)
        values = [hole.owner[hole.key] for hole in holes]
        paths_and_columns = []
        for hole, value in zip(holes, values, strict=True):
            paths_and_columns.append((hole.path, self._add_to_column(hole.column_name, value)))
            hole.owner[hole.key] = None  # for a moment, which is cheaper than a copy
        shape = json.dumps({"type": kind, "data": data, "holes": paths_and_columns})
        for hole, value in zip(holes, values, strict=True):
            hole.owner[hole.key] = value
        self._order.append(self._shape_numbers.setdefault(shape, len(self._shape_numbers)))
        now = round(time * _MICROSECONDS)
        self._delays.append(now - self._latest_time)
        self._latest_time = now

    def _add_to_column(self, name: _Path, value: Any) -> int:
        """Append a value to the named column, which may be new, and return the column's number."""
        number = self._column_numbers.setdefault(name, len(self._columns))
        if number == len(self._columns):
            self._columns.append([])
        self._columns[number].append(value)
        return number

    def _holes_in(self, data: Any) -> list[_Hole]:
        """Return an event's pieces of text, and its counters."""
        holes: list[_Hole] = []
        if isinstance(data, dict):
            self._find_text(data, (), (), holes, is_growing=False)
            for key in self._wire.changing_keys:
                value_type = type(data.get(key))
                if value_type in (int, str):
                    holes.append(_Hole(data, key, (key,), (value_type.__name__, key)))
        return holes

    def _find_text(
        self, owner: Json, path: _Path, column: _Path, holes: list[_Hole], *, is_growing: bool
    ) -> None:
        """Add to `holes` each string that lies under one of the format's `growing_keys`."""
        column += tuple(str(owner[key]) for key in _POSITION_KEYS if key in owner)
        for key, value in owner.items():
            grows = is_growing or key in self._wire.growing_keys
            if isinstance(value, str):
                if grows and key not in _SENT_WHOLE and not is_secret_key(key):
                    holes.append(_Hole(owner, key, (*path, key), (*column, key)))
            elif not value or key in _WHOLE_OBJECTS or len(path) >= DEEPEST_NESTING:
                continue
            elif isinstance(value, dict):
                self._find_text(value, (*path, key), (*column, key), holes, is_growing=grows)
            elif isinstance(value, list) and key not in LOGPROB_KEYS:
                for index, item in enumerate(value):
                    if isinstance(item, dict):
                        item_path = (*path, key, index)
                        self._find_text(item, item_path, (*column, key), holes, is_growing=grows)

    def packed(self, *, is_cut: bool) -> Json:
        """Return the form that the journal keeps. It is still to be masked, as any value is."""
        columns: list[Any] = []
        for values in self._columns:
            if not isinstance(values[0], str):
                columns.append(values)
                continue
            text = "".join(values)
            if is_cut:
                text = without_started_secret(text)
            columns.append({"text": text, "lengths": [len(value) for value in values]})
        shapes = [json.loads(shape) for shape in self._shape_numbers]
        return {"shapes": shapes, "columns": columns, "order": self._order, "delays": self._delays}


def with_events(event: Json) -> Json:
    """Return a journal's event with its packed `stream`, if it has one, as a list of `events`."""
    if event.get("type") != "span.end" or "stream" not in event:
        return event
    unpacked = {key: value for key, value in event.items() if key != "stream"}
    unpacked["events"] = [
        {"type": kind, "time": time, "data": json.loads(data)} for kind, time, data in unpack(event)
    ]
    return unpacked


def count_events(end: Json) -> int:
    """Return how many events the stream in a call's end has, without unpacking it."""
    match end:
        case {"stream": {"order": list(events)}} | {"events": list(events)}:
            return len(events)
    return 0


def unpack(end: Json) -> Iterator[_Event]:
    """Yield the type, time and data, as JSON, of each event of the stream in a call's end.

    A text that masking has changed is divided at the same lengths. If the stream was damaged in
    its file, the last event has the type `DAMAGED`.
    """
    try:
        for kind, time, data in _stored_events(end):
            if not 0 <= time < _LATEST_TIME:
                raise ValueError(time)
            yield kind, time, data
    except (LookupError, TypeError, ValueError, OverflowError):
        yield DAMAGED, end.get("time", 0), to_json("[not read: the rest of this stream is damaged]")


def _stored_events(end: Json) -> Iterator[_Event]:
    if "stream" in end:
        yield from _packed_events(end["stream"])
        return
    for event in end.get("events", ()):
        yield event["type"], event["time"], to_json(event["data"])


def _packed_events(packed: Json) -> Iterator[_Event]:
    columns = [map(to_json, _values_of(column)) for column in packed["columns"]]
    templates = [_template(shape) for shape in packed["shapes"]]
    if sum(len(templates[number].text) for number in packed["order"]) > _LONGEST_STREAM:
        raise ValueError("no answer that we keep is so long")
    for number, time in zip(packed["order"], accumulate(packed["delays"]), strict=True):
        template = templates[number]
        values = [next(columns[column], '""') for column in template.columns]
        yield template.type, time / _MICROSECONDS, template.text % tuple(values)


def _template(shape: Json) -> _ShapeTemplate:
    """Turn a shape into a format string, so that each event is rebuilt without parsing JSON."""
    data = copy.deepcopy(shape["data"])
    marker = os.urandom(16).hex()  # which no text of the stream can have
    for (*parents, key), column in shape["holes"]:
        with suppress(LookupError, TypeError):  # Masking may have replaced one of the parents.
            owner = data
            for parent in parents:
                owner = owner[parent]
            owner[key] = f"{marker}{column:d}"
    split = re.split(rf'"{marker}(\d+)"', to_json(data).replace("%", "%%"))
    columns = [int(number) for number in split[1::2]]
    return _ShapeTemplate(shape["type"], "%s".join(split[::2]), columns)


def _values_of(column: Json | list[Any]) -> list[Any]:
    """Return a column's values. The last piece of a text has all that is left of it."""
    if isinstance(column, list):
        return column
    text = column["text"]
    lengths = column["lengths"]
    if min(lengths) < 0:  # Each piece could then be the whole text.
        raise ValueError(lengths)
    pieces = []
    start = 0
    for length in lengths[:-1]:
        pieces.append(text[start : start + length])
        start += length
    return [*pieces, text[start:]]
