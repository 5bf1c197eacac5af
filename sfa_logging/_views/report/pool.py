"""The logged values of a page, each stored once however many requests repeat it."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterator
from typing import Any

from sfa_logging._base.text import shorten

LONGEST_TEXT = 1_000_000
ALL_TEXT = 10_000_000
_ALWAYS_KEPT = 300  # characters
_OBJECTS_REMEMBERED = 30_000
_STRETCH = 29  # items, on average


class Pool:
    """`add` gives an index into `entries`, which `unpack` in `details.js` turns into the value.

    An entry is a text, or a tag and its operands: `=` and a scalar as JSON, `[` and items, `{` and
    keys and members by turns, or `+` and lists to join. Values must not change once added.
    """

    def __init__(self, *, is_limited: bool) -> None:
        self.shortened = self.left_out = 0
        self._is_limited = is_limited
        self._size = 0
        self._indexes: dict[Hashable, int] = {}
        # Requests share the objects of their messages. These are held, so that ids stay theirs.
        self._by_identity: dict[int, int] = {}
        self._held: list[object] = []

    @property
    def entries(self) -> list[Hashable]:
        return list(self._indexes)

    @property
    def is_full(self) -> bool:
        return self._is_limited and self._size >= ALL_TEXT

    def add(self, value: Any) -> int:
        if isinstance(value, dict):
            return self._by_identity.get(id(value)) or self._add_object(value)
        if isinstance(value, list):
            known = self._by_identity.get
            indexes = [known(id(item)) or self.add(item) for item in value]
            lists = [self._index(("[", *each)) for each in _stretches(indexes)]
            return lists[0] if len(lists) == 1 else self._index(("+", *lists))
        if isinstance(value, str):
            return self._index(self._fitted(value) if self._is_limited else value)
        return self._index(("=", json.dumps(value).replace("Infinity", "1e999")))

    def _add_object(self, value: dict[str, Any]) -> int:
        index = self._index(("{", *(self.add(each) for pair in value.items() for each in pair)))
        if len(self._held) == _OBJECTS_REMEMBERED:
            self._by_identity.clear()
            self._held.clear()
        self._by_identity[id(value)] = index
        self._held.append(value)
        return index

    def _fitted(self, whole: str) -> str:
        text = shorten(whole, LONGEST_TEXT)
        if text in self._indexes:
            return text
        if self.is_full and len(text) > _ALWAYS_KEPT:
            self.left_out += 1
            return f"[{len(whole):,} characters left out: the page has reached its limit of text]"
        self._size += len(text)
        self.shortened += len(whole) > LONGEST_TEXT
        return text

    def _index(self, entry: Hashable) -> int:
        return self._indexes.setdefault(entry, len(self._indexes))


def _stretches(indexes: list[int]) -> Iterator[list[int]]:
    """An item itself decides whether a stretch ends, so a list that grows shares its stretches."""
    start = 0
    for end in [end for end, index in enumerate(indexes[:-1], 1) if index % _STRETCH == 0]:
        yield indexes[start:end]
        start = end
    yield indexes[start:]
