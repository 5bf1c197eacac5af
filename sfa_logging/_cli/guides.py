"""The lines that draw a tree in the first column of a table."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

_DEEPEST_GUIDE = 32


def tree_guides(levels: Sequence[int]) -> Iterator[str]:
    """Yield what leads to each row's name. Rows come before their children; roots have level 0."""
    is_unicode = sys.stdout.encoding.lower().startswith("utf")
    fork, end, through = ("├─ ", "└─ ", "│  ") if is_unicode else ("|- ", "`- ", "|  ")
    above: list[str] = []
    for level, is_last in zip(levels, _last_children(levels), strict=True):
        above[level:] = ["   " if is_last else through]
        lead = "".join(above[1 : min(level, _DEEPEST_GUIDE)])
        if level > _DEEPEST_GUIDE:
            yield f"{lead}[level {level}] "
        else:
            yield lead + (end if is_last else fork) if level else ""


def _last_children(levels: Sequence[int]) -> list[bool]:
    marks = []
    followers: list[int] = []  # the levels at which a later sibling is still to come
    for level in reversed(levels):
        while followers and followers[-1] > level:
            followers.pop()
        marks.append(followers[-1:] != [level])
        if marks[-1]:
            followers.append(level)
    return marks[::-1]
