"""Picking out the lines that can match a query, by searching bytes instead of parsing.

A sieve may let a line through in vain, but never holds back one that matches. JSON can spell any
character as an escape, so a line also passes if it has an escape for a character that is sought.
"""

from __future__ import annotations

import re

from sfa_logging._log.words import BlockWords, words_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from datetime import datetime

    Finder = Callable[[bytes, int], int]

# Characters that a line can hold in yet another form: short escapes, and replaced surrogates.
_UNSURE = '["\\\\/\x00-\x1f\ud800-\udfff\ufffd]'
# Lower-casing bytes knows only ASCII, and the Kelvin sign and a dotted I also give k and i.
_UNSURE_IN_ANY_CASE = '["\\\\/\x00-\x1fki]|[^\x00-\x7f]'
_UTC_SHAPE = r'\d{4}-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d(?:\.\d+)?Z"'


class Sieve:
    """Passes the lines that hold `needle`, or an escape for one of its characters.

    `unless` is a pattern for what follows the needle where it does not count.
    """

    def __init__(self, needle: str, *, unless: str = "", any_case: bool = False) -> None:
        literal = needle.encode()
        characters = needle.strip('"') + (needle.upper() if any_case else "")
        units = set(characters.encode("utf-16-be").hex(" ", 2).split())
        escapes = _pattern_finder(rf"\\u(?i:{'|'.join(sorted(units))})")
        finder = _pattern_finder(f"{needle}(?!{unless})") if unless else _bytes_finder(literal)
        self._searches = [
            (finder, words_of(literal)),
            (escapes, words_of(b"\\u00" if needle.isascii() else b"")),
        ]
        self._any_case = any_case
        self._block_words = BlockWords()

    def lines(self, block: bytes) -> list[bytes]:
        """Return the lines of a block that pass, in order."""
        if b"\0" in block:  # A log saved as UTF-16 must be reported, not seem to have no match.
            return block.split(b"\n")
        searched = block.lower() if self._any_case else block
        self._block_words.take(searched)
        ends = {}
        for find, words in self._searches:
            if self._block_words.lacks_one_of(words):
                continue
            end = 0
            while (hit := find(searched, end)) >= 0:
                end = block.find(b"\n", hit)
                if end < 0:
                    end = len(block)
                ends[block.rfind(b"\n", 0, hit) + 1] = end
        return [block[start : ends[start]] for start in sorted(ends)]


def for_value(value: str, *, whole: bool = True) -> Sieve | None:
    """For lines with a string that is `value`, or begins with it."""
    piece = max(re.split(_UNSURE, value), key=len)
    needle = piece if piece != value else f'"{piece}"' if whole else f'"{piece}'
    return Sieve(needle) if piece else None


def for_text(lower_case: str) -> Sieve | None:
    """For lines with a string that holds some text, in any case."""
    piece = max(re.split(_UNSURE_IN_ANY_CASE, lower_case), key=len)
    return Sieve(piece, any_case=True) if piece else None


def for_failure() -> Sieve:
    return Sieve('"exitCode"', unless=": ?0[,}]")


def for_period(since: datetime | None, until: datetime | None) -> Sieve:
    """For lines whose timestamp is not plainly outside. Lines need not be in order of time."""
    outside = [
        _digits_beyond(moment.isoformat()[:19], later)
        for moment, later in ((since, False), (until, True))
        if moment
    ]
    return Sieve('"timestamp"', unless=f': ?"(?={"|".join(outside)}){_UTC_SHAPE}')


def _digits_beyond(bound: str, later: bool) -> str:
    """Return a pattern for text of the same shape that sorts after `bound`, or before it."""
    pattern = "(?!)"
    for char in reversed(bound):
        pattern = char + pattern
        if char.isdigit():
            before, _, after = "0123456789".partition(char)
            if beyond := after if later else before:
                pattern = f"(?:[{beyond}]|{pattern})"
    return pattern


def _bytes_finder(needle: bytes) -> Finder:
    return lambda block, start: block.find(needle, start)


def _pattern_finder(pattern: str) -> Finder:
    search = re.compile(pattern.encode()).search
    return lambda block, start: match.start() if (match := search(block, start)) else -1
