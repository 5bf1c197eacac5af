"""How events become lines and come back, with each message and large value stored once.

`docs/journal.rst` describes the lines. `Packer.lines` and `Unpacker.field` are where a field
gets a form of its own.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple
from zlib import crc32

from sfa_logging._base.cache import BoundedCache
from sfa_logging._base.process_wide import ProcessWide
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import to_json
from sfa_logging._journal.events import VERSION, Event, fields_of
from sfa_logging._masking.parsing import DEEPEST_PARSED
from sfa_logging._masking.repeats import DigestedMessage, digest_of

MARK = "$sfa"
VALUE = "value"  # the type of a line that is no event
LOST = "[lost: its line in the journal is broken or missing]"
_LARGE = 256  # characters, about
_LARGE_IN_A_LONG_LIST = 48
_LONG_LIST = 8
_LONGEST_STRETCH = 32
_BYTES_OF_AN_ITEM = 24  # Two characters of a line can take more memory than this.
_MISSING = re.compile(rf'"({re.escape(LOST)}|\[not (?:stored|read): [^]"]*\])"')
_DATA_URL = re.compile(r"data:[\w/+.-]{1,60};base64,")

# One place in a list: the id of a value, or an item that is written out, in a list of its own.
_Place = int | list[Any]


def packed_fields(event: Event) -> list[str]:
    """Name the fields of a stored event that may refer to values."""
    if event["v"] < 2 or event.get("type") == "run.start":
        return []
    listed = fields_of(event)
    return [
        name
        for name, value in event.items()
        if type(value) in (dict, list) and (name not in listed or str in listed[name])
    ]


def missing_from(value: Any) -> str | None:
    """Say why a value that was read back lacks a part, however deep, if it does."""
    return found[1].strip("[]") if (found := _MISSING.search(to_json(value))) else None


class Packer:
    """Turns one journal's events into lines of at most `longest` bytes."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._last_id = 0
        self._lines: list[bytes] = []
        self.forget()

    def forget(self) -> None:
        """Refer to no earlier line again, since it may not be in the file."""
        self._ids: BoundedCache[int] = BoundedCache(8 * MEGABYTE)
        # The digests and places of long lists, by their first object. Most grow at their end.
        self._lists: BoundedCache[tuple[list[bytes], list[_Place]]] = BoundedCache(MEGABYTE)

    def lines(self, event: Event) -> list[bytes]:
        """Return the lines of the values that are new, and then the event's."""
        lines = self._lines = []
        packed = dict(event)
        # The start is whole on the first line, where those who look for a run read it.
        for name, value in () if event["type"] == "run.start" else event.items():
            if type(value) is str:
                if len(value) >= _LARGE:
                    packed[name] = self._pack(value)[0]
            elif isinstance(value, (dict, list)) and name not in fields_of(event):
                packed[name] = self._pack(value)[0]
        lines.append(self._line(packed))
        return lines

    def _pack(self, value: Any, large: int = _LARGE) -> tuple[Any, int]:
        """Return what stands for a value, and about how long that is."""
        if isinstance(value, str):
            if len(value) < large:
                return value, len(value) + 3
            if url := _DATA_URL.match(value):  # The same image also comes as bare base64.
                return {MARK: self._store(value[url.end() :]), "prefix": url[0]}, 50
            return {MARK: self._store(value)}, 12
        if isinstance(value, dict):
            packed, size = self._pack_object(value)
        elif isinstance(value, list):
            packed, size = self._pack_list(value)
        else:
            return value, 6
        return (packed, size) if size < large else ({MARK: self._store(packed)}, 12)

    def _pack_object(self, value: dict[str, Any]) -> tuple[Any, int]:
        packed, size = {}, 2
        for key, member in value.items():
            packed[key], length = self._pack(member)
            size += len(key) + length + 3
        return {MARK: packed} if MARK in value else packed, size

    def _pack_list(self, items: list[Any]) -> tuple[Any, int]:
        if (kinds := set(map(type, items))) <= {int, float}:
            return items, 2 + 6 * len(items)
        large = _LARGE if len(items) <= _LONG_LIST else _LARGE_IN_A_LONG_LIST
        is_long = kinds == {DigestedMessage} and len(items) > _LONG_LIST
        digests = [item.digest for item in items] if is_long else []
        earlier, places = (is_long and self._lists.get(digests[0])) or ([], [])
        places = list(places) if digests[: len(earlier)] == earlier else []
        size, known = 2, self._ids.get
        for item in items[len(places) :]:
            if type(item) is DigestedMessage and (number := known(item.digest)):
                places.append(number)
                continue
            is_message = isinstance(item, dict) and "role" in item
            packed, length = self._pack(item, 0 if is_message else large)
            if type(packed) is dict and len(packed) == 1 and type(packed.get(MARK)) is int:
                places.append(packed[MARK])
                if type(item) is DigestedMessage:
                    self._ids.put(item.digest, packed[MARK])
            else:
                places.append([packed])
                size += length
        if is_long and size == 2:  # No item is written out.
            self._lists.put(digests[0], (digests, places), 16 * len(places))
        if size < _LARGE and (plain := _written_out(places)) is not None:
            return plain, size
        while len(places) > _LONG_LIST and len(joined := self._joined(places)) < len(places):
            places = joined
        return {MARK: places}, sum(6 if type(each) is int else len(str(each)) for each in places)

    def _joined(self, places: list[_Place]) -> list[_Place]:
        """Store stretches of a list as values, and return it with these in their place.

        An item itself decides whether a stretch ends with it. So the same stretches come about
        again when the list grows, loses its start, or changes somewhere.
        """
        joined: list[_Place] = []
        keys = [place if type(place) is int else to_json(place).encode() for place in places]
        start = 0
        for end, key in enumerate(keys, 1):
            # The top bits of a product with the golden ratio are spread evenly.
            is_last = (crc32(key) if isinstance(key, bytes) else key) * 0x9E3779B9 & 0xE0000000 == 0
            if (is_last and end - start > 1) or end - start == _LONGEST_STRETCH:
                stretch = tuple(keys[start:end])
                name = stretch if bytes not in map(type, stretch) else digest_of(stretch)
                joined.append(self._ids.get(name) or self._add(name, "items", places[start:end]))
                start = end
        return joined + places[start:]

    def _store(self, packed: Any) -> int:
        name = VALUE, digest_of(packed)  # apart from the digests of whole values
        return self._ids.get(name) or self._add(name, VALUE, packed)

    def _add(self, name: Hashable, field: str, packed: Any) -> int:
        number = self._last_id = self._last_id + 1
        self._lines.append(self._line({"v": VERSION, "type": VALUE, "id": number, field: packed}))
        return self._ids.put(name, number)

    def _line(self, fields: dict[str, Any]) -> bytes:
        line = (to_json(fields) + "\n").encode()
        if len(line) <= self._longest:
            return line
        largest = max(fields, key=lambda key: len(to_json(fields[key])))
        note = f"[not stored: over {self._longest // MEGABYTE} MB]"
        is_object = isinstance(fields[largest], dict)
        return self._line({**fields, largest: {"note": note} if is_object else note})


def _written_out(places: list[_Place]) -> list[Any] | None:
    items = [place[0] for place in places if type(place) is list]
    return items if len(items) == len(places) else None


class _Whole(NamedTuple):
    value: Any
    is_stretch: bool
    size: int  # of all lines and items in it
    height: int  # the levels of nesting and of references


class SharedValues(ProcessWide):
    """The values that were read last, of all journals together."""

    def __init__(self) -> None:
        self.recent: BoundedCache[_Whole] = BoundedCache(24 * MEGABYTE)


class _LimitError(Exception):
    """A few lines that refer to each other can stand for more than any memory or stack holds."""


class Unpacker:
    """Gives whole values back. `read` gives the line of a value's id, and its length.

    With `journal`, something that stands for the journal alone, values come from `SharedValues`.
    """

    def __init__(
        self, read: Callable[[int], tuple[Event, int]], largest: int, journal: object = None
    ) -> None:
        self._read, self._largest, self._journal = read, largest, journal
        self._cache = SharedValues.get().recent if journal else BoundedCache[_Whole](2 * largest)
        self._size = self._deepest = 0
        self._has_repeats = False

    def field(self, event: Event, name: str) -> Any:
        """Return the whole value of one of an event's fields."""
        self._size = self._deepest = 0
        try:
            value = self._whole(event[name], math.inf, 0)
        except _LimitError as limit:
            return f"[not read: {limit}]"
        return _unshared(value) if self._has_repeats and not self._journal else value

    def _whole(self, packed: Any, owner: float, depth: int) -> Any:
        """`owner` is the id of the line that `packed` is in."""
        if type(packed) is list:
            self._take(len(packed) * _BYTES_OF_AN_ITEM, depth)
            return [self._whole(item, owner, depth + 1) for item in packed]
        if type(packed) is not dict:
            return packed
        match packed.get(MARK, packed):
            case dict(members):
                self._take(len(members) * _BYTES_OF_AN_ITEM, depth)
                return {key: self._whole(each, owner, depth + 1) for key, each in members.items()}
            case list(places):
                return self._items(places, owner, depth)
            case int(number):
                value = self._value(number, owner, depth).value
                if "prefix" not in packed or value is LOST:
                    return value
                if type(value) is type(packed["prefix"]) is str:
                    return packed["prefix"] + value
        return LOST

    def _items(self, places: list[Any], owner: float, depth: int) -> list[Any]:
        items: list[Any] = []
        for place in places:
            if type(place) is int:
                whole = self._value(place, owner, depth)
                items += whole.value if whole.is_stretch else [whole.value]
            else:
                items += self._whole(place, owner, depth) if type(place) is list else [LOST]
        return items

    def _value(self, number: int, owner: float, depth: int) -> _Whole:
        if number >= owner:  # A value is stored before any that holds it, so there is no circle.
            return _Whole(LOST, False, 0, 0)
        key = self._journal, number
        if whole := self._cache.get(key):
            self._has_repeats = True
            self._take(whole.size, depth + whole.height)
            return whole
        before, deepest, self._deepest = self._size, self._deepest, depth
        line, length = self._read(number)
        self._take(length + _BYTES_OF_AN_ITEM, depth + 1)
        if is_stretch := type(line.get("items")) is list:
            value = self._items(line["items"], number, depth + 1)
        else:
            value = self._whole(line.get(VALUE, LOST), number, depth + 1)
        whole = _Whole(value, is_stretch, self._size - before, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return self._cache.put(key, whole, length + whole.size // 64)  # and its lists' pointers

    def _take(self, size: int, depth: int) -> None:
        self._size += size
        if self._size > self._largest:
            raise _LimitError(f"over {self._largest // MEGABYTE} MB")
        if depth > self._deepest:
            self._deepest = depth
            if depth > DEEPEST_PARSED:
                raise _LimitError("nested too deeply")


def _unshared(value: Any) -> Any:
    if type(value) is dict:
        return {key: _unshared(member) for key, member in value.items()}
    return [_unshared(item) for item in value] if type(value) is list else value
