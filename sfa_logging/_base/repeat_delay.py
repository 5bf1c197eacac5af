"""Ending the loop in which a file watcher reports our write, and we write down its report."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Sequence
from typing import Generic, TypeVar

_Item = TypeVar("_Item")
_TIME_OF_DAY = re.compile(r"\d\d:\d\d:\d\d[.,]?\d*")
_ECHO_SECONDS = 3
_FREE_REPEATS = 2
_MOST_KEPT = 1000


class RepeatDelay(Generic[_Item]):
    """Delays what only repeats recent lines soon after a write, until there is news to write.

    If our writes caused the repeats, they stop. If not, one comes too late to be an echo, and
    all are written. Nothing is reordered, and only `kill -9` can lose a repeat.
    """

    def __init__(self) -> None:
        self._held: list[_Item] = []
        self._seen: Counter[int] = Counter()
        self._written = 0.0

    def due(self, item: _Item, lines: Sequence[str] = ()) -> list[_Item]:
        """Return what is to be written now. An item without lines is always news."""
        now = time.monotonic()
        if not (lines or self._held or self._seen):
            self._written = now
            return [item]
        is_full = max(len(self._seen), len(self._held)) > _MOST_KEPT
        if is_full or not lines or now - self._written > _ECHO_SECONDS:
            self._seen.clear()
        keys = {hash(_TIME_OF_DAY.sub("", line)) for line in lines}
        self._held.append(item)
        if keys and all(self._seen[key] >= _FREE_REPEATS for key in keys):
            return []
        for key in keys:
            self._seen[key] += 1
        due, self._held, self._written = self._held, [], now
        return due
