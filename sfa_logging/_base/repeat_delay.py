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
    """Holds back items that only repeat recent lines soon after a write, until there is a new one.

    If our writes caused the repeats, they stop. If not, one arrives too long after our last write
    to be caused by it, and then all are written. Nothing is reordered, and only `kill -9` can lose
    a repeat.
    """

    def __init__(self) -> None:
        self._held: list[_Item] = []
        self._seen: Counter[int] = Counter()  # how often each line was written, by its hash
        self._last_write = 0.0

    def due(self, item: _Item, lines: Sequence[str] = ()) -> list[_Item]:
        """Take an item, and return it after those held so far, or nothing if it is held too.

        `lines` are its text, by which a repeat is known. Without any, it is never held back.
        """
        now = time.monotonic()
        is_full = len(self._seen) > _MOST_KEPT or len(self._held) > _MOST_KEPT
        if not lines or is_full or now - self._last_write > _ECHO_SECONDS:
            self._seen.clear()
        self._held.append(item)

        if lines:
            hashes = {hash(_TIME_OF_DAY.sub("", line)) for line in lines}
            if all(self._seen[line_hash] >= _FREE_REPEATS for line_hash in hashes):
                return []
            self._seen.update(hashes)

        due = self._held
        self._held = []
        self._last_write = now
        return due
