"""Caches that stay within a number of bytes.

Neither takes a lock: threads that race can only make a cache forget something.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

_Value = TypeVar("_Value")
_BYTES_OF_AN_ENTRY = 250
_MOST_SEQUENCES = 8
_LONGEST_SLICE = 64 * 1024


class BoundedCache(Generic[_Value]):
    """Keeps what was used within the last `budget` bytes, and at most twice that."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._room = budget
        # Each value with its size. When `_newer` is full it becomes `_older`, which is dropped.
        self._newer: dict[Hashable, tuple[_Value, int]] = {}
        self._older: dict[Hashable, tuple[_Value, int]] = {}

    def get(self, key: Hashable) -> _Value | None:
        entry = self._newer.get(key)
        if entry:
            return entry[0]
        entry = self._older.pop(key, None)
        if entry:
            return self.put(key, *entry)
        return None

    def put(self, key: Hashable, value: _Value, size: int = 0) -> _Value:
        """Store a value that takes about `size` bytes, and return it."""
        if self._room < 0:
            self._older = self._newer
            self._newer = {}
            self._room = self._budget
        self._newer[key] = value, size
        self._room -= size + _BYTES_OF_AN_ENTRY
        return value


class _KeptSequence(NamedTuple):
    """One entry of a `PrefixCache`."""

    sequence: Sequence[Any]
    value: Any
    size: int


class PrefixCache(Generic[_Value]):
    """Remembers the work done on recent requests, for a request that begins like one of them.

    Each request of an agent repeats the one before and adds a turn. To work on the new turns only,
    `find` the earlier request, reuse what was made of the shared start, and `keep` the result::

        shared, earlier = cache.find(messages)
        results = (earlier or [])[:shared] + [work_on(each) for each in messages[shared:]]
        cache.keep(messages, results)

    A request is a list or a text, and is compared with ``==``. Nothing that is kept may be changed.
    """

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._newest_first: list[_KeptSequence] = []

    def find(self, sequence: Sequence[Any]) -> tuple[int, _Value | None]:
        """Return the length of the longest start that a kept sequence shares, and its value.

        That sequence is forgotten if more than half of it is shared.
        """
        longest = 0
        best = None
        for kept in self._newest_first:
            # To share more than the best so far, it must at least agree on the next item.
            if kept.sequence[longest : longest + 1] == sequence[longest : longest + 1]:
                shared = length_of_shared_start(kept.sequence, sequence)
                if shared > longest:
                    longest = shared
                    best = kept
        if best is None:
            return 0, None
        if 2 * longest > len(best.sequence):
            # It is the same conversation, so the newer request is about to take its place.
            self._newest_first = [kept for kept in self._newest_first if kept is not best]
        return longest, best.value

    def keep(self, sequence: Sequence[Any], value: _Value, size: int = 0) -> None:
        """Remember a sequence and its value, which together take about `size` bytes."""
        fitting = []
        room = self._budget
        for kept in [_KeptSequence(sequence, value, size), *self._newest_first]:
            if kept.size <= room:
                fitting.append(kept)
                room -= kept.size
        self._newest_first = fitting[:_MOST_SEQUENCES]


def length_of_shared_start(one: Sequence[Any], other: Sequence[Any]) -> int:
    """Return how many items, or characters, two sequences have in common at their start.

    It compares slices, which is far quicker than a loop over the items. They grow while they are
    equal, and then shrink around the first difference.
    """
    shared = 0
    step = 1
    at_most = min(len(one), len(other))
    while shared < at_most:
        end = min(shared + step, at_most)
        if one[shared:end] == other[shared:end]:
            shared = end
            step = min(8 * step, _LONGEST_SLICE)
        elif end - shared == 1:
            break
        else:
            step = max(1, (end - shared) // 16)
    return shared
