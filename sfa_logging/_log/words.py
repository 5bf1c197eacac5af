"""Ruling out a whole block by a four-byte word that it lacks.

Python searches for several bytes at about 2 GB/s, and a sieve needs two such passes. On Linux the
C library's `wmemchr` finds a four-byte word with vector instructions, though only at every fourth
offset, so it is run on four shifted copies. That still takes half the time.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from ctypes import Array, c_char

SMALLEST_BLOCK = 64 * 1024
_SIZE = 4
_MOST_WORDS = 16


def words_of(needle: bytes) -> list[int]:
    """Return words that any block with the needle holds. A short needle has none."""
    starts = range(len(needle) - _SIZE + 1)[:_MOST_WORDS]
    return [int.from_bytes(needle[start : start + _SIZE], sys.byteorder) for start in starts]


class BlockWords:
    """Looks at one block after another. The copies are reused: fresh memory would cost the gain."""

    def __init__(self) -> None:
        self._buffers: list[Array[c_char]] = []
        self._copies: list[tuple[object, int]] = []  # each with its number of words

    def take(self, block: bytes) -> None:
        self._copies = []
        if len(block) < SMALLEST_BLOCK or not _wmemchr():
            return
        if not self._buffers or len(self._buffers[0]) < len(block):
            from ctypes import create_string_buffer

            self._buffers = [create_string_buffer(2 * len(block)) for _ in range(1, _SIZE)]
        self._copies.append((block, len(block) // _SIZE))
        for shift, buffer in enumerate(self._buffers, 1):
            rest = memoryview(block)[shift:]
            memoryview(buffer).cast("B")[: len(rest)] = rest
            self._copies.append((buffer, len(rest) // _SIZE))

    def lacks_one_of(self, words: list[int]) -> bool:
        """A yes is certain. The word is moved to the front, as the next block may lack it too."""
        if self._copies and (find := _wmemchr()):
            for word in words:
                if not any(find(copy, word, length) for copy, length in self._copies):
                    words.insert(0, words.pop(words.index(word)))
                    return True
        return False


@cache
def _wmemchr() -> Callable[[object, int, int], int | None] | None:
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):  # a static or minimal build
            from ctypes import CDLL, PYFUNCTYPE, c_char_p, c_size_t, c_uint32, c_void_p

            return PYFUNCTYPE(c_void_p, c_char_p, c_uint32, c_size_t)(("wmemchr", CDLL(None)))
    return None
