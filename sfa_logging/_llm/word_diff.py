"""How a text of one run differs from that of another, word by word."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any, NamedTuple

from sfa_logging._llm.moments import Clocks
from sfa_logging._llm.volatile import Places, Scanner, Value

_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
_MOST_ALIGNED = 4000  # words; aligning takes up to the square of that
_CONTEXT = 60  # characters on either side of a change

# What is known of a run: its `process`, and when it began and ended.
Circumstances = tuple[dict[str, Any], tuple[float, float]]


class DiffSegment(NamedTuple):
    """A stretch that both texts have, where `old` equals `new`, or one that was changed."""

    old: str
    new: str


class WordDiff:
    """Without both runs' circumstances, only a value that is the same counts as the same."""

    def __init__(self, *runs: Circumstances) -> None:
        (old, old_period), (new, new_period) = runs if len(runs) == 2 else [({}, (0, 0))] * 2
        self._scanner = Scanner(Places.of(old), Places.of(new))
        self._is_backwards = new_period < old_period
        self._clocks = Clocks(*min(old_period, new_period), *max(old_period, new_period))
        if self._is_backwards:
            self._scanner = Scanner(Places.of(new), Places.of(old))

    def between(self, old: str, new: str) -> list[DiffSegment]:
        """Return the changes with the text around them; nothing if only volatile values differ."""
        if old == new:
            return []
        ours, theirs = self._words(old), self._words(new)
        pieces: list[DiffSegment] = []
        for one, other, is_aligned in _aligned(ours, theirs):
            pairs = zip(one, other, strict=True) if is_aligned else ()
            pieces += [self._piece(*pair) for pair in pairs] or [
                DiffSegment(_joined(one), _joined(other))
            ]
        return _merged(pieces) if any(piece.old != piece.new for piece in pieces) else []

    def _words(self, text: str) -> list[str | Value]:
        return [
            word
            for part in self._scanner.split(text)
            for word in (_WORD.findall(part) if isinstance(part, str) else [part])
        ]

    def _piece(self, old: str | Value, new: str | Value) -> DiffSegment:
        if isinstance(old, str) or isinstance(new, str):
            return DiffSegment(_joined([old]), _joined([new]))
        earlier, later = (new, old) if self._is_backwards else (old, new)
        is_volatile = old == new or self._scanner.may_become(earlier, later, self._clocks)
        return DiffSegment(new.text if is_volatile else old.text, new.text)


_Words = list[str | Value]


def _aligned(ours: _Words, theirs: _Words) -> list[tuple[_Words, _Words, bool]]:
    """Return stretches of both, and whether they go word for word. Values go by their kind."""
    a, b = ([w if isinstance(w, str) else (w.kind,) for w in side] for side in (ours, theirs))
    start = _shared(a, b)
    end = _shared(a[start:][::-1], b[start:][::-1])
    middle = a[start : len(a) - end], b[start : len(b) - end]
    steps = [("replace", 0, len(middle[0]), 0, len(middle[1]))]
    if max(map(len, middle)) <= _MOST_ALIGNED:
        steps = list(SequenceMatcher(None, *middle).get_opcodes())
    return [
        (ours[:start], theirs[:start], True),
        *(
            (ours[start + i : start + j], theirs[start + k : start + m], step == "equal")
            for step, i, j, k, m in steps
        ),
        (ours[len(a) - end :], theirs[len(b) - end :], True),
    ]


def _shared(a: list[Any], b: list[Any]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False)))


def _joined(words: _Words) -> str:
    return "".join(word if isinstance(word, str) else word.text for word in words)


def _merged(pieces: list[DiffSegment]) -> list[DiffSegment]:
    """Join neighbours, also two changes with only a space between them, and cut what is far."""
    groups: list[tuple[bool, list[DiffSegment]]] = []
    for piece in pieces:
        is_changed = piece.old != piece.new
        if is_changed and len(groups) > 1 and groups[-1] == (False, [DiffSegment(" ", " ")]):
            space = groups.pop()[1]
            groups[-1][1].extend(space)
        if groups and groups[-1][0] == is_changed:
            groups[-1][1].append(piece)
        elif piece.old or piece.new:
            groups.append((is_changed, [piece]))
    merged = []
    for number, (is_changed, members) in enumerate(groups):
        old, new = ("".join(side) for side in zip(*members, strict=True))
        head = old[:_CONTEXT] if number else ""
        tail = old[-_CONTEXT:] if number < len(groups) - 1 else ""
        if not is_changed and len(old) > len(head + tail) + len("..."):
            old = new = f"{head}...{tail}"
        merged.append(DiffSegment(old, new))
    return merged
