"""Keeping a stream's events compactly, and masking the secrets that a model spells out in pieces.

Most events differ from an earlier one only by a piece of text and a counter. So each `shape` is
kept once, with `holes` that name the `columns` from which they are filled. A column of text is
one string: a secret in it is whole, and a search finds it.
"""

from __future__ import annotations

import copy
import json
import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from itertools import accumulate, pairwise
from operator import getitem
from typing import TYPE_CHECKING, Any

from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import to_json
from sfa_logging._masking.text import MASK, SHORTEST_SECRET, is_secret_key, known_secrets, mask
from sfa_logging._masking.values import DEEPEST_NESTING, clean

if TYPE_CHECKING:  # Every reader of a journal comes here, and most need no wire format.
    from sfa_logging._llm.formats.wire import Json, WireFormat

_Path = tuple[str | int, ...]
_Hole = tuple[_Path, _Path, "Json"]  # where it is, which column it belongs to, and its owner
_POSITIONS = (
    *("index", "output_index", "content_index", "summary_index", "command_index"),
    "contentBlockIndex",
)
_SENT_WHOLE = ("type", "role", "id", "name", "format", "stop_reason")
# Whole values, in which a key or a neighbour can tell that something is a secret.
_WHOLE_OBJECTS = ("args", "arguments", "citation")
DAMAGED = "sfa.damaged"
_LONGEST_STREAM = 200 * MEGABYTE
_LATEST_TIME = 10**11
_PROBABILITIES = ("logprobs", "logprobsResult")


class RecordedStream:
    """Takes events one at a time, so that little is left to do at the end."""

    def __init__(self, wire: WireFormat) -> None:
        self._wire = wire
        self._shapes: dict[str, int] = {}  # as JSON text
        self._numbers: dict[_Path, int] = {}  # of the columns
        self._columns: list[list[Any]] = []
        self._order: list[int] = []
        self._delays: list[int] = []  # in microseconds; the first is counted from 1970
        self._latest = 0

    def __len__(self) -> int:
        return len(self._order)

    def add(self, kind: str, time: float, data: Any) -> None:
        found: list[_Hole] = []
        if isinstance(data, dict):
            self._find_pieces(data, (), (), found, is_inside=False)
            for key in self._wire.changing_keys:
                if type(data.get(key)) in (int, str):
                    found.append(((key,), (type(data[key]).__name__, key), data))
        holes = []
        for path, place, _ in found:
            number = self._numbers.setdefault(place, len(self._columns))
            if number == len(self._columns):
                self._columns.append([])
            holes.append((path, number))
        values = [owner[str(path[-1])] for path, _, owner in found]
        for path, _, owner in found:
            owner[str(path[-1])] = None
        shape = json.dumps({"type": kind, "data": data, "holes": holes})
        for (path, _, owner), (_, number), value in zip(found, holes, values, strict=True):
            owner[str(path[-1])] = value
            self._columns[number].append(value)
        self._order.append(self._shapes.setdefault(shape, len(self._shapes)))
        now = round(time * 1_000_000)
        self._delays.append(now - self._latest)
        self._latest = now

    def _find_pieces(
        self, owner: Json, path: _Path, place: _Path, found: list[_Hole], *, is_inside: bool
    ) -> None:
        place += tuple(str(owner[key]) for key in _POSITIONS if key in owner)
        for key, value in owner.items():
            inside = is_inside or key in self._wire.growing_keys
            if isinstance(value, str):
                if inside and key not in _SENT_WHOLE and not is_secret_key(key):
                    found.append(((*path, key), (*place, key), owner))
            elif value and key not in _WHOLE_OBJECTS and len(path) < DEEPEST_NESTING:
                if isinstance(value, dict):
                    self._find_pieces(value, (*path, key), (*place, key), found, is_inside=inside)
                elif isinstance(value, list) and key not in _PROBABILITIES:
                    for index, item in enumerate(value):
                        if isinstance(item, dict):
                            inner = (*path, key, index)
                            self._find_pieces(item, inner, (*place, key), found, is_inside=inside)

    def packed(self, *, is_cut: bool) -> Json:
        """Return the form that the journal keeps. It is still to be cleaned, as any value is."""
        columns: list[Any] = []
        for values in self._columns:
            if isinstance(values[0], str):
                text = "".join(values)
                text = without_started_secret(text) if is_cut else text
                columns.append({"text": text, "lengths": list(map(len, values))})
            else:
                columns.append(values)
        shapes = [json.loads(shape) for shape in self._shapes]
        return {"shapes": shapes, "columns": columns, "order": self._order, "delays": self._delays}


def with_events(event: Json) -> Json:
    """Return a journal's event with its packed `stream`, if it has one, as a list of `events`."""
    if event.get("type") != "span.end" or "stream" not in event:
        return event
    events = [
        {"type": kind, "time": time, "data": json.loads(data)} for kind, time, data in unpack(event)
    ]
    return {key: value for key, value in event.items() if key != "stream"} | {"events": events}


def count_events(end: Json) -> int:
    match end:
        case {"stream": {"order": list(events)}} | {"events": list(events)}:
            return len(events)
    return 0


def unpack(end: Json) -> Iterator[tuple[str, float, str]]:
    """Yield the type, time and data, as JSON, of each event of the stream in a call's end.

    A text that masking has changed is dealt out at the same lengths. If the stream was damaged in
    its file, the last event has the type `DAMAGED`.
    """
    try:
        listed = ((one["type"], one["time"], to_json(one["data"])) for one in end.get("events", ()))
        for kind, time, data in _unpacked(end["stream"]) if "stream" in end else listed:
            if not 0 <= time < _LATEST_TIME:
                raise ValueError(time)
            yield kind, time, data
    except (LookupError, TypeError, ValueError, OverflowError):
        yield DAMAGED, end.get("time", 0), to_json("[not read: the rest of this stream is damaged]")


def _unpacked(packed: Json) -> Iterator[tuple[str, float, str]]:
    values = (one if isinstance(one, list) else _pieces(one) for one in packed["columns"])
    columns = [map(to_json, one) for one in values]
    shapes = [(one["type"], *_template(one)) for one in packed["shapes"]]
    if sum(len(shapes[number][1]) for number in packed["order"]) > _LONGEST_STREAM:
        raise ValueError("no answer that we keep is so long")
    for number, time in zip(packed["order"], accumulate(packed["delays"]), strict=True):
        kind, template, used = shapes[number]
        data = template % tuple([next(columns[column], '""') for column in used])
        yield kind, time / 1_000_000, data


def _template(shape: Json) -> tuple[str, list[int]]:
    """Return a shape's JSON with ``%s`` for each hole, and the columns in their order there."""
    data, mark = copy.deepcopy(shape["data"]), uuid.uuid4().hex
    for (*way, key), column in shape["holes"]:
        with suppress(LookupError, TypeError):  # Masking took away what lay on the way.
            reduce(getitem, way, data)[key] = f"{mark}{column:d}"
    split = re.split(rf'"{mark}(\d+)"', to_json(data).replace("%", "%%"))
    return "%s".join(split[::2]), list(map(int, split[1::2]))


def _pieces(column: Json) -> Iterator[str]:
    text, lengths = column["text"], column["lengths"]
    if min(lengths) < 0:  # Each piece could then be the whole text.
        raise ValueError(lengths)
    return (text[start:end] for start, end in pairwise([0, *accumulate(lengths[:-1]), None]))


def without_started_secret(value: Any) -> Any:
    """A stream that stops in the middle of a known secret leaves a part that matches nothing."""
    if isinstance(value, dict):
        return {key: without_started_secret(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_started_secret(item) for item in value]
    if isinstance(value, str) and len(value := mask(value)) >= SHORTEST_SECRET:
        for secret in known_secrets():
            for length in range(min(len(secret) - 1, len(value)), SHORTEST_SECRET - 1, -1):
                if value.endswith(secret[:length]):
                    return value[:-length] + MASK
    return value


def drop_telling_logprobs(body: Any, shapes: list[Json], *, is_cut: bool) -> None:
    """Empty the log probabilities of a reply with a secret, since they list its every token."""
    owners = [*_with_logprobs(body), *_with_logprobs(shapes)]
    if owners and (without_started_secret(clean(body)) if is_cut else clean(body)) != body:
        for owner, key in owners:
            owner[key] = [] if isinstance(owner[key], list) else None


def _with_logprobs(value: Any) -> Iterator[tuple[Json, str]]:
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            yield from ((item, key) for key in _PROBABILITIES if item.get(key))
            stack.extend(inner for key, inner in item.items() if key not in _PROBABILITIES)
        elif isinstance(item, list) and item and isinstance(item[0], (dict, list)):
            stack.extend(item)
