"""A cache that stays within a number of bytes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")
_BYTES_OF_AN_ENTRY = 250


class BoundedCache(Generic[_Value]):
    """Keeps what was used within the last `budget` bytes, and at most twice that.

    It takes no lock: threads that race can only make it forget.
    """

    def __init__(self, budget: int) -> None:
        self._budget = self._room = budget
        self._newer: dict[Hashable, tuple[_Value, int]] = {}
        self._older: dict[Hashable, tuple[_Value, int]] = {}

    def get(self, key: Hashable) -> _Value | None:
        if entry := self._newer.get(key):
            return entry[0]
        return self.put(key, *entry) if (entry := self._older.pop(key, None)) else None

    def put(self, key: Hashable, value: _Value, size: int = 0) -> _Value:
        if self._room < 0:
            self._older, self._newer, self._room = self._newer, {}, self._budget
        self._newer[key] = value, size
        self._room -= size + _BYTES_OF_AN_ENTRY
        return value
