"""The logged values of a page, each stored once however many requests repeat it."""

from __future__ import annotations

import json
from collections.abc import Hashable
from itertools import pairwise
from typing import Any, NamedTuple

from sfa_logging._base.cache import PrefixCache
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import shorten

LONGEST_TEXT = 1_000_000  # characters of one text in a file
ALL_TEXT = 10_000_000  # characters of all texts in a file
_ALWAYS_KEPT = 300  # A text of up to this length is kept even when the pool is full.
_OBJECTS_REMEMBERED = 30_000
_AVERAGE_CHUNK = 29  # items of a list
_BYTES_OF_AN_ITEM = 50  # of a list that is remembered


class _ListChunk(NamedTuple):
    """Some items of a list that make one entry, and where they end in the list."""

    index_in_pool: int
    end: int


class _ChunkedList(NamedTuple):
    """A list that has been stored. It holds its items, so that their ids stay theirs."""

    items: list[Any]
    chunks: list[_ListChunk]


class ValuePool:
    """Stores JSON values as a table of entries, in which equal parts are shared.

    `add` gives an index into `entries`, which `pool.js` turns into the value again. An entry is a
    text, or a tag and its operands:

    - ``=`` and a number, a boolean or null, as JSON text
    - ``[`` and the indexes of a list's items
    - ``{`` and the indexes of an object's keys and members, by turns
    - ``+`` and the indexes of lists that are to be joined

    Values must not change once added. A pool that `is_limited` shortens and drops long texts.
    """

    def __init__(self, *, is_limited: bool) -> None:
        self.shortened = 0
        self.left_out = 0
        self._is_limited = is_limited
        self._characters = 0
        self._indexes: dict[Hashable, int] = {}
        # Requests share the objects of their messages, which are found again by identity.
        self._indexes_by_id: dict[int, int] = {}
        self._kept_alive: list[object] = []  # so that no other object gets one of those ids
        self._recent_lists: PrefixCache[_ChunkedList] = PrefixCache(8 * MEGABYTE)

    @property
    def entries(self) -> list[Hashable]:
        return list(self._indexes)

    @property
    def is_full(self) -> bool:
        return self._is_limited and self._characters >= ALL_TEXT

    def add(self, value: Any) -> int:
        """Store a value, unless it is there already, and return its index."""
        if isinstance(value, dict):
            return self._indexes_by_id.get(id(value)) or self._add_object(value)
        if isinstance(value, list):
            return self._add_list(value)
        if isinstance(value, str):
            return self._index_of(self._within_limits(value))
        as_json = json.dumps(value).replace("Infinity", "1e999")  # JSON has no word for it.
        return self._index_of(("=", as_json))

    def _add_list(self, items: list[Any]) -> int:
        if len(items) > _AVERAGE_CHUNK:
            chunks = self._add_chunks_of_long_list(items)
        else:
            chunks = self._add_chunks(items, start=0)
        if len(chunks) == 1:
            return chunks[0].index_in_pool
        return self._index_of(("+", *[chunk.index_in_pool for chunk in chunks]))

    def _add_chunks_of_long_list(self, items: list[Any]) -> list[_ListChunk]:
        """Reuse the chunks of a recent list that begins with the very same objects."""
        ids = list(map(id, items))
        shared, earlier = self._recent_lists.find(ids)
        chunks = []
        if earlier:
            chunks = [chunk for chunk in earlier.chunks if chunk.end < shared]
        start = chunks[-1].end if chunks else 0
        chunks += self._add_chunks(items, start)
        self._recent_lists.keep(ids, _ChunkedList(items, chunks), _BYTES_OF_AN_ITEM * len(items))
        return chunks

    def _add_chunks(self, items: list[Any], start: int) -> list[_ListChunk]:
        """Store a list from `start` on, cut at places that its items decide, not their positions.

        So a list that grows, or loses its start, still has most of its earlier chunks.
        """
        known_index = self._indexes_by_id.get  # This spares a call for most items of most lists.
        indexes = [known_index(id(item)) or self.add(item) for item in items[start:]]
        ends = [end for end, index in enumerate(indexes[:-1], 1) if index % _AVERAGE_CHUNK == 0]
        chunks = []
        for first, end in pairwise([0, *ends, len(indexes)]):
            chunks.append(_ListChunk(self._index_of(("[", *indexes[first:end])), start + end))
        return chunks

    def _add_object(self, members: dict[str, Any]) -> int:
        operands = []
        for key, member in members.items():
            operands += [self.add(key), self.add(member)]
        index = self._index_of(("{", *operands))
        if len(self._kept_alive) == _OBJECTS_REMEMBERED:
            self._indexes_by_id.clear()
            self._kept_alive.clear()
        self._indexes_by_id[id(members)] = index
        self._kept_alive.append(members)
        return index

    def _within_limits(self, whole: str) -> str:
        """Return a text as it is to be stored, and count what it takes and what it loses."""
        if not self._is_limited:
            return whole
        text = shorten(whole, LONGEST_TEXT)
        if text in self._indexes:
            return text
        if self.is_full and len(text) > _ALWAYS_KEPT:
            self.left_out += 1
            return f"[{len(whole):,} characters left out: the page has reached its limit of text]"
        self._characters += len(text)
        if len(whole) > LONGEST_TEXT:
            self.shortened += 1
        return text

    def _index_of(self, entry: Hashable) -> int:
        return self._indexes.setdefault(entry, len(self._indexes))
