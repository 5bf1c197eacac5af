"""Comparing two texts line by line, in a time that stays close to linear."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

_CONTEXT_LINES = 3
_LARGEST_GAP = 250_000  # old lines times new lines; `difflib` is quadratic
_NO_NEWLINE = b"\n\\ No newline at end of file\n"


class Replacement(NamedTuple):
    """The old lines from `old_start` up to `old_end` became those of the new range."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def split_lines(data: bytes) -> list[bytes]:
    """Split at line feeds only, and keep them."""
    *whole, rest = data.split(b"\n")
    lines = [line + b"\n" for line in whole]
    if rest:
        lines.append(rest)
    return lines


def _anchors(old: Sequence[bytes], new: Sequence[bytes]) -> list[tuple[int, int]]:
    """Return the longest ordered chain of the lines that each text has exactly once.

    Each is a pair of places, in the old and the new text. This is the patience diff algorithm.
    """
    old_counts = Counter(old)
    new_counts = Counter(new)
    new_places = {line: place for place, line in enumerate(new) if new_counts[line] == 1}
    old_places = {}  # by the line's place in the new text
    previous: dict[int, int] = {}  # the place before each one in its chain
    chain_ends: list[int] = []  # the lowest end of a chain of each length
    for old_place, line in enumerate(old):
        if old_counts[line] != 1 or line not in new_places:
            continue
        place = new_places[line]
        old_places[place] = old_place
        length = bisect_left(chain_ends, place)
        if length:
            previous[place] = chain_ends[length - 1]
        if length == len(chain_ends):
            chain_ends.append(place)
        else:
            chain_ends[length] = place
    chain = []
    link = chain_ends[-1] if chain_ends else None
    while link is not None:
        chain.append((old_places[link], link))
        link = previous.get(link)
    return chain[::-1]


def _within_gap(
    old: Sequence[bytes], new: Sequence[bytes], gap: Replacement
) -> Iterator[Replacement]:
    """Yield the ranges that differ between two anchors. A large gap counts as one range."""
    old_start, old_end, new_start, new_end = gap
    while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
        old_start += 1
        new_start += 1
    while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
        old_end -= 1
        new_end -= 1
    if old_start == old_end and new_start == new_end:
        return
    line_pairs = (old_end - old_start) * (new_end - new_start)
    if line_pairs <= 1 or line_pairs > _LARGEST_GAP:  # There is nothing to align, or too much.
        yield Replacement(old_start, old_end, new_start, new_end)
        return
    matcher = SequenceMatcher(a=old[old_start:old_end], b=new[new_start:new_end])
    for tag, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        if tag != "equal":
            yield Replacement(
                old_start + old_from, old_start + old_to, new_start + new_from, new_start + new_to
            )


def replacements(old: Sequence[bytes], new: Sequence[bytes]) -> list[Replacement]:
    """Return the ranges that differ, in order."""
    found: list[Replacement] = []
    old_start = 0
    new_start = 0
    for old_end, new_end in [*_anchors(old, new), (len(old), len(new))]:
        found += _within_gap(old, new, Replacement(old_start, old_end, new_start, new_end))
        old_start = old_end + 1
        new_start = new_end + 1
    return found


def unified_hunks(old_data: bytes, new_data: bytes) -> list[bytes]:
    """Return the lines of a unified diff, without the header that names the file."""
    old = split_lines(old_data)
    new = split_lines(new_data)
    groups: list[list[Replacement]] = []
    for replacement in replacements(old, new):
        if groups and replacement.old_start - groups[-1][-1].old_end <= 2 * _CONTEXT_LINES:
            groups[-1].append(replacement)
        else:
            groups.append([replacement])
    lines = []
    for group in groups:
        lines += _hunk(old, new, group)
    return lines


def _hunk(old: list[bytes], new: list[bytes], group: list[Replacement]) -> list[bytes]:
    lead = min(_CONTEXT_LINES, group[0].old_start)
    trail = min(_CONTEXT_LINES, len(old) - group[-1].old_end)
    old_range = _range(group[0].old_start - lead, group[-1].old_end + trail)
    new_range = _range(group[0].new_start - lead, group[-1].new_end + trail)
    lines = [f"@@ -{old_range} +{new_range} @@\n".encode()]
    position = group[0].old_start - lead
    for replacement in group:
        lines += _marked(b" ", old[position : replacement.old_start])
        lines += _marked(b"-", old[replacement.old_start : replacement.old_end])
        lines += _marked(b"+", new[replacement.new_start : replacement.new_end])
        position = replacement.old_end
    return lines + _marked(b" ", old[position : position + trail])


def _range(start: int, end: int) -> str:
    if start == end:
        return f"{start},0"
    return f"{start + 1},{end - start}"


def _marked(mark: bytes, lines: list[bytes]) -> list[bytes]:
    marked = [mark + line for line in lines]
    if marked and not marked[-1].endswith(b"\n"):
        marked[-1] += _NO_NEWLINE
    return marked
