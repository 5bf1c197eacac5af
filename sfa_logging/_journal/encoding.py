"""How events become lines and come back, with each message and large value stored once.

`docs/journal.rst` describes the lines. `Packer` writes them and `Unpacker` reads them.

To pack a value is to store its large parts in `value` lines of their own, and to put a reference,
``{"$sfa": id}``, where each was. A long list is stored as stretches of neighbouring items, one line
for each, so that a conversation which grows needs new lines only for its end.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any, NamedTuple
from zlib import crc32

from sfa_logging._base.cache import BoundedCache, PrefixCache
from sfa_logging._base.runtime import ProcessWide
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import to_json
from sfa_logging._journal.events import VERSION, Event, fields_of
from sfa_logging._masking.parsing import DEEPEST_PARSED
from sfa_logging._masking.repeats import DigestedMessage, digest_of

MARK = "$sfa"
VALUE = "value"  # the type of a line that is no event
LOST = "[lost: its line in the journal is broken or missing]"
# A value of about this many characters gets a line of its own.
_LARGE = 256
_LARGE_IN_A_LONG_LIST = 48
# About how many characters these take in a line.
_LENGTH_OF_A_NUMBER = 6
_LENGTH_OF_A_REFERENCE = 12
_LENGTH_OF_A_PREFIXED_REFERENCE = 50
_LONG_LIST = 8
_LONGEST_STRETCH = 32
_BYTES_OF_AN_ITEM = 24  # Two characters of a line can take more memory than this.
# A few lines that refer to each other can stand for a huge value, which would be slow to show.
_LARGEST_IN_ANY_JOURNAL = 8 * MEGABYTE
_MOST_TIMES_THE_JOURNAL = 1000
_MISSING = re.compile(rf'"({re.escape(LOST)}|\[not (?:stored|read): [^]"]*\])"')
_DATA_URL = re.compile(r"data:[\w/+.-]{1,60};base64,")

# One place in a list: the id of a value, or an item that is written out, in a list of its own.
_Place = int | list[Any]


def packed_fields(event: Event) -> list[str]:
    """Name the fields of a stored event that may refer to values."""
    if event["v"] < 2 or event.get("type") == "run.start":
        return []
    typed_fields = fields_of(event)
    names = []
    for name, value in event.items():
        is_payload_or_text = name not in typed_fields or str in typed_fields[name]
        if is_payload_or_text and type(value) in (dict, list):
            names.append(name)
    return names


def missing_from(value: Any) -> str | None:
    """Say why a value that was read back lacks a part, however deep, if it does."""
    note = _MISSING.search(to_json(value))
    if note is None:
        return None
    return note[1].strip("[]")


class _Stretch(NamedTuple):
    """Some items of a list that are stored together: their line's id, and where they end."""

    id: int
    end: int


class Packer:
    """Turns one journal's events into lines of at most `longest` bytes."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._last_id = 0
        self._lines: list[bytes] = []
        self.forget()

    def forget(self) -> None:
        """Forget which values are stored, since their lines may not have reached the file."""
        self._ids: BoundedCache[int] = BoundedCache(8 * MEGABYTE)
        # The stretches of recent conversations, by the messages' digests.
        self._conversations: PrefixCache[list[_Stretch]] = PrefixCache(2 * MEGABYTE)

    def lines(self, event: Event) -> list[bytes]:
        """Return the lines of the values that are new, and then the event's."""
        if event["type"] == "run.start":
            return [self._line(event)]  # Those who look for a run read only its first line.
        lines = self._lines = []
        packed = dict(event)
        for name, value in event.items():
            if type(value) is str:
                if len(value) >= _LARGE:
                    packed[name], _ = self._pack(value)
            elif isinstance(value, (dict, list)) and name not in fields_of(event):
                packed[name], _ = self._pack(value)
        lines.append(self._line(packed))
        return lines

    def _pack(self, value: Any, large: int = _LARGE) -> tuple[Any, int]:
        """Return a value's packed form, and about how many characters that takes.

        A value of `large` characters or more is stored in a line, and its form is a reference.
        """
        if isinstance(value, str):
            return self._pack_text(value, large)
        if isinstance(value, dict):
            packed, length = self._pack_object(value)
        elif isinstance(value, list):
            packed, length = self._pack_list(value)
        else:
            return value, _LENGTH_OF_A_NUMBER
        if length < large:
            return packed, length
        return {MARK: self._store(packed)}, _LENGTH_OF_A_REFERENCE

    def _pack_text(self, text: str, large: int) -> tuple[Any, int]:
        if len(text) < large:
            return text, len(text) + len('"",')
        url = _DATA_URL.match(text)
        if url:  # The same image also comes as bare base64.
            reference = {MARK: self._store(text[url.end() :]), "prefix": url[0]}
            return reference, _LENGTH_OF_A_PREFIXED_REFERENCE
        return {MARK: self._store(text)}, _LENGTH_OF_A_REFERENCE

    def _pack_object(self, value: dict[str, Any]) -> tuple[Any, int]:
        packed = {}
        length = len("{}")
        for key, member in value.items():
            packed[key], member_length = self._pack(member)
            length += len(key) + len('"":') + member_length
        if MARK in value:  # It must not be taken for a reference.
            return {MARK: packed}, length
        return packed, length

    def _pack_list(self, items: list[Any]) -> tuple[Any, int]:
        kinds = set(map(type, items))
        if kinds <= {int, float}:
            return items, len("[]") + _LENGTH_OF_A_NUMBER * len(items)
        if len(items) > _LONG_LIST and kinds == {DigestedMessage}:
            return self._pack_conversation(items)
        large = _LARGE if len(items) <= _LONG_LIST else _LARGE_IN_A_LONG_LIST
        return self._pack_places(*self._places_of(items, large))

    def _pack_conversation(self, messages: list[DigestedMessage]) -> tuple[Any, int]:
        """Pack a long list of objects, and reuse the stretches that it shares with a recent one."""
        digests = [message.digest for message in messages]
        shared, earlier = self._conversations.find(digests)
        stretches = earlier or []
        stretches = stretches[: bisect_right(stretches, shared, key=attrgetter("end"))]
        done = stretches[-1].end if stretches else 0
        places, inline_length = self._places_of(messages[done:], _LARGE_IN_A_LONG_LIST)
        if not done and inline_length:  # It may be short enough to be written out.
            return self._pack_places(places, inline_length)
        new_stretches, rest = self._store_stretches(places)
        stretches += [_Stretch(stretch.id, done + stretch.end) for stretch in new_stretches]
        self._conversations.keep(digests, stretches, _BYTES_OF_AN_ITEM * len(digests))
        return self._pack_places([*map(attrgetter("id"), stretches), *rest], inline_length)

    def _pack_places(self, places: list[_Place], inline_length: int) -> tuple[Any, int]:
        """Return a plain list if that is short, and else a reference to a few stretches."""
        length = len("[]") + inline_length
        if length < _LARGE and int not in map(type, places):
            return [place[0] for place in places if isinstance(place, list)], length
        while len(places) > _LONG_LIST:
            stretches, rest = self._store_stretches(places)
            if not stretches:
                break
            places = [*map(attrgetter("id"), stretches), *rest]
        return {MARK: places}, sum(map(_length_of_place, places))

    def _places_of(self, items: list[Any], large: int) -> tuple[list[_Place], int]:
        """Return a place for each item, and the length of those that are written out."""
        places: list[_Place] = []
        inline_length = 0
        for item in items:
            if type(item) is DigestedMessage:
                known_id = self._ids.get(item.digest)
                if known_id:
                    places.append(known_id)
                    continue
            is_message = isinstance(item, dict) and "role" in item
            if is_message:  # It gets a line of its own, however short it is.
                packed, length = self._pack(item, large=0)
            else:
                packed, length = self._pack(item, large)
            is_reference = type(packed) is dict and type(packed.get(MARK)) is int
            if is_reference and "prefix" not in packed:
                places.append(packed[MARK])
                if type(item) is DigestedMessage:
                    self._ids.put(item.digest, packed[MARK])
            else:
                places.append([packed])
                inline_length += length
        return places, inline_length

    def _store_stretches(self, places: list[_Place]) -> tuple[list[_Stretch], list[_Place]]:
        """Store stretches of a list as values, and return them with the places left over.

        An item itself decides whether a stretch ends with it. So the same stretches come about
        again when the list grows, loses its start, or changes somewhere.
        """
        stretches = []
        start = 0
        for end, place in enumerate(places, 1):
            number = place
            if not isinstance(number, int):
                number = crc32(to_json(place).encode())
            # True for one number in eight: the top three bits of a multiplicative hash are 0.
            ends_a_stretch = number * 0x9E3779B9 & 0xE0000000 == 0
            if (ends_a_stretch and end - start > 1) or end - start == _LONGEST_STRETCH:
                stretches.append(_Stretch(self._store_stretch(places[start:end]), end))
                start = end
        return stretches, places[start:]

    def _store_stretch(self, places: list[_Place]) -> int:
        """Return the id of a line with these `items`, which is added if it is new."""
        key: Any = tuple(places)
        if list in map(type, places):
            key = digest_of(to_json(places))
        return self._ids.get(key) or self._add_line(key, "items", places)

    def _store(self, packed: Any) -> int:
        """Return the id of a line with this `value`, which is added if it is new."""
        key = VALUE, digest_of(packed)  # `_ids` also has the bare digests of unpacked messages.
        return self._ids.get(key) or self._add_line(key, VALUE, packed)

    def _add_line(self, key: Hashable, field: str, packed: Any) -> int:
        self._last_id += 1
        fields = {"v": VERSION, "type": VALUE, "id": self._last_id, field: packed}
        self._lines.append(self._line(fields))
        return self._ids.put(key, self._last_id)

    def _line(self, fields: dict[str, Any]) -> bytes:
        """Return the fields as a line. While it is too long, a note replaces the largest field."""
        line = (to_json(fields) + "\n").encode()
        if len(line) <= self._longest:
            return line
        largest = max(fields, key=lambda key: len(to_json(fields[key])))
        note: Any = f"[not stored: over {self._longest // MEGABYTE} MB]"
        if isinstance(fields[largest], dict):
            note = {"note": note}
        return self._line({**fields, largest: note})


def _length_of_place(place: _Place) -> int:
    if type(place) is int:
        return _LENGTH_OF_A_NUMBER
    return len(str(place))


class _UnpackedValue(NamedTuple):
    """What a `value` line stands for, with all that it refers to."""

    value: Any
    is_stretch: bool  # Its items go into the list that refers to it.
    size: int  # of all lines and items in it
    height: int  # the levels of nesting and of references


class SharedValues(ProcessWide):
    """The values that were read last, of all journals together."""

    def __init__(self) -> None:
        self.recent: BoundedCache[_UnpackedValue] = BoundedCache(24 * MEGABYTE)


class _UnpackLimitError(Exception):
    """A few lines that refer to each other can stand for more than any memory or stack holds."""


class Unpacker:
    """Gives whole values back. `read` gives the line of a value's id, and its length.

    With `journal`, something that stands for the journal alone, values come from `SharedValues`.
    With `most_items`, a longer list that is stored in pieces is cut, and its rest is not read.
    """

    def __init__(
        self,
        read: Callable[[int], tuple[Event, int]],
        largest: int,
        file_size: Callable[[], int],
        journal: object = None,
        most_items: int | None = None,
    ) -> None:
        self._read = read
        self._largest = largest
        self._file_size = file_size
        self._journal = journal
        self._most_items = most_items
        if journal:
            self._cache = SharedValues.get().recent
        else:
            self._cache = BoundedCache(2 * largest)
        # Of the field that is being unpacked.
        self._size = 0
        self._deepest = 0
        self._has_repeats = False

    def field(self, event: Event, name: str) -> Any:
        """Return the whole value of one of an event's fields."""
        self._size = 0
        self._deepest = 0
        try:
            value = self._unpack(event[name], math.inf, 0)
        except _UnpackLimitError as limit:
            return f"[not read: {limit}]"
        if self._is_out_of_proportion():
            return f"[not read: over {_MOST_TIMES_THE_JOURNAL:,} times the size of its journal]"
        if self._has_repeats and not self._journal:
            return _deep_copy(value)  # The caller may change one place without changing another.
        return value

    def _is_out_of_proportion(self) -> bool:
        if self._size <= _LARGEST_IN_ANY_JOURNAL:
            return False
        return self._size > _MOST_TIMES_THE_JOURNAL * self._file_size()

    def _unpack(self, packed: Any, line_id: float, depth: int) -> Any:
        """Return a value with each reference replaced by what it stands for.

        `line_id` is that of the line that `packed` is in.
        """
        if type(packed) is list:
            self._check_limits(len(packed) * _BYTES_OF_AN_ITEM, depth)
            return [self._unpack(item, line_id, depth + 1) for item in packed]
        if type(packed) is not dict:
            return packed
        match packed.get(MARK, packed):
            case dict(members):
                self._check_limits(len(members) * _BYTES_OF_AN_ITEM, depth)
                return {
                    key: self._unpack(member, line_id, depth + 1) for key, member in members.items()
                }
            case list(places):
                return self._items_at(places, line_id, depth)
            case int(value_id):
                value = self._follow(value_id, line_id, depth).value
                if "prefix" not in packed or value is LOST:
                    return value
                if type(value) is str and type(packed["prefix"]) is str:
                    return packed["prefix"] + value
        return LOST

    def _items_at(self, places: list[Any], line_id: float, depth: int) -> list[Any]:
        """Return the items of a packed list, with each stretch replaced by the items in it."""
        items: list[Any] = []
        for place in places:
            if type(place) is int:
                unpacked = self._follow(place, line_id, depth)
                if unpacked.is_stretch:
                    items += unpacked.value
                else:
                    items.append(unpacked.value)
            elif type(place) is list:
                items += self._unpack(place, line_id, depth)
            else:
                items.append(LOST)
            if self._most_items and len(items) >= self._most_items:
                return items[: self._most_items]
        return items

    def _follow(self, value_id: int, line_id: float, depth: int) -> _UnpackedValue:
        """Return what a reference in the line `line_id` stands for."""
        if value_id >= line_id:  # A value is stored before any that holds it, so none is a circle.
            return _UnpackedValue(LOST, is_stretch=False, size=0, height=0)
        key = self._journal, self._most_items, value_id
        known = self._cache.get(key)
        if known:
            self._has_repeats = True
            self._check_limits(known.size, depth + known.height)
            return known
        size_before = self._size
        deepest_before = self._deepest
        self._deepest = depth
        line, length = self._read(value_id)
        self._check_limits(length + _BYTES_OF_AN_ITEM, depth + 1)
        is_stretch = type(line.get("items")) is list
        if is_stretch:
            value = self._items_at(line["items"], value_id, depth + 1)
        else:
            value = self._unpack(line.get(VALUE, LOST), value_id, depth + 1)
        size = self._size - size_before
        unpacked = _UnpackedValue(value, is_stretch, size, height=self._deepest - depth)
        self._deepest = max(deepest_before, self._deepest)
        # What it refers to has entries of its own, so count only its line and its lists' pointers.
        return self._cache.put(key, unpacked, length + size // 64)

    def _check_limits(self, added_size: int, depth: int) -> None:
        """Add to the field's size and note its depth. Raises `_UnpackLimitError` past a limit."""
        self._size += added_size
        if self._size > self._largest:
            raise _UnpackLimitError(f"over {self._largest // MEGABYTE} MB")
        if depth > self._deepest:
            self._deepest = depth
            if depth > DEEPEST_PARSED:
                raise _UnpackLimitError("nested too deeply")


def _deep_copy(value: Any) -> Any:
    """Unlike `copy.deepcopy`, give each place that holds one same object a copy of its own."""
    if type(value) is dict:
        return {key: _deep_copy(member) for key, member in value.items()}
    if type(value) is list:
        return [_deep_copy(item) for item in value]
    return value
