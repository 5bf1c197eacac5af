"""How a text of one run differs from that of another, word by word.

A volatile value is one that may change by itself between runs, such as a time or a random id.
"""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from sfa_logging._base.cache import length_of_shared_start
from sfa_logging._llm.volatile.folders import Places, RunFolders
from sfa_logging._llm.volatile.kinds import IDENTITIES, ToleratedChange, Value
from sfa_logging._llm.volatile.moments import Clocks, utc_offset_in
from sfa_logging._llm.volatile.origins import Origin
from sfa_logging._llm.volatile.scanner import Scanner, given_to

_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
_MOST_ALIGNED = 4000  # words; aligning takes up to the square of that
_CONTEXT = 60  # characters on either side of a change

# What is known of a run: its `process`, and when it began and ended.
Circumstances = tuple[dict[str, Any], tuple[float, float]]


class DiffSegment(NamedTuple):
    """A stretch of both texts. One that is no change can still differ in volatile values."""

    old: str
    new: str
    is_change: bool


_Words = list[str | Value]  # A volatile value, such as a time, counts as one word.


class _AlignedWords(NamedTuple):
    """Words of both texts that stand at the same place."""

    old: _Words
    new: _Words
    is_word_for_word: bool


class WordDiff:
    """Compares texts. Given both runs' circumstances, it sets volatile values aside.

    It goes by the rules of a replay. `set_aside` lists each change that they let through, once.
    """

    def __init__(self, *runs: Circumstances) -> None:
        unknown: Circumstances = ({}, (0, 0))
        if len(runs) != 2:
            runs = (unknown, unknown)
        (earlier, earlier_period), (later, later_period) = sorted(runs, key=lambda run: run[1])
        self._new_is_earlier = runs[1][1] < runs[0][1]
        folders = RunFolders(Places.of(earlier), Places.of(later))
        self._scanner = Scanner(folders, given=given_to(earlier, earlier.get("input")))
        offsets = utc_offset_in(earlier), utc_offset_in(later)
        self._clocks = Clocks(*earlier_period, *later_period, *offsets)
        self._tolerated: dict[ToleratedChange, None] = {}
        self._mapped: set[tuple[str, str]] = set()  # ids, which may then differ in any text

    @property
    def set_aside(self) -> list[ToleratedChange]:
        return list(self._tolerated)

    def between(self, old: str, new: str, origin: Origin = Origin.TASK) -> list[DiffSegment]:
        """Return the changes with the text around them; nothing if only volatile values differ."""
        if old == new:
            return []
        segments: list[DiffSegment] = []
        for stretch in _align(self._words(old, origin), self._words(new, origin)):
            if stretch.is_word_for_word:
                segments += map(self._compare_word, stretch.old, stretch.new)
            else:
                segments.append(_segment_of(stretch.old, stretch.new))
        if not any(segment.is_change for segment in segments):
            return []
        return _shorten_context(_merge_neighbours(segments))

    def _words(self, text: str, origin: Origin) -> _Words:
        words: _Words = []
        for part in self._scanner.split(text, origin):
            if isinstance(part, str):
                words += _WORD.findall(part)
            else:
                words.append(part)
        return words

    def _compare_word(self, old: str | Value, new: str | Value) -> DiffSegment:
        """Compare two aligned words. A difference that a rule allows is added to `set_aside`."""
        if isinstance(old, str) or isinstance(new, str):
            return _segment_of([old], [new])
        earlier, later = old, new
        if self._new_is_earlier:
            earlier, later = new, old
        if old.text != new.text and (old.text, new.text) not in self._mapped:
            rule = self._scanner.rule_for(earlier, later, self._clocks)
            if rule is None:
                return DiffSegment(old.text, new.text, is_change=True)
            self._tolerated[ToleratedChange(rule.name, old.text, new.text)] = None
            if old.kind in IDENTITIES:
                self._mapped.add((old.text, new.text))
        return DiffSegment(old.text, new.text, is_change=False)


def _align(old: _Words, new: _Words) -> list[_AlignedWords]:
    """Divide both texts into stretches. Two volatile values of one kind align with each other."""
    old_keys = [_alignment_key(word) for word in old]
    new_keys = [_alignment_key(word) for word in new]
    start = length_of_shared_start(old_keys, new_keys)
    suffix = length_of_shared_start(old_keys[start:][::-1], new_keys[start:][::-1])
    old_end = len(old) - suffix
    new_end = len(new) - suffix
    old_middle = old[start:old_end]
    new_middle = new[start:new_end]

    stretches = [_AlignedWords(old[:start], new[:start], is_word_for_word=True)]
    if max(len(old_middle), len(new_middle)) > _MOST_ALIGNED:
        stretches.append(_AlignedWords(old_middle, new_middle, is_word_for_word=False))
    else:
        matcher = SequenceMatcher(None, old_keys[start:old_end], new_keys[start:new_end])
        for step, old_from, old_to, new_from, new_to in matcher.get_opcodes():
            stretches.append(
                _AlignedWords(
                    old_middle[old_from:old_to], new_middle[new_from:new_to], step == "equal"
                )
            )
    stretches.append(_AlignedWords(old[old_end:], new[new_end:], is_word_for_word=True))
    return stretches


def _alignment_key(word: str | Value) -> object:
    if isinstance(word, str):
        return word
    return (word.kind,)


def _text_of(words: _Words) -> str:
    return "".join(word if isinstance(word, str) else word.text for word in words)


def _segment_of(old: _Words, new: _Words) -> DiffSegment:
    old_text = _text_of(old)
    new_text = _text_of(new)
    return DiffSegment(old_text, new_text, is_change=old_text != new_text)


def _merge_neighbours(segments: list[DiffSegment]) -> list[DiffSegment]:
    """Return stretches that are changed, or not, in turn. A lone space does not end a change."""
    lone_space = [DiffSegment(" ", " ", is_change=False)]
    groups: list[list[DiffSegment]] = []  # The first of each tells whether it is a change.
    for segment in segments:
        if segment.is_change and len(groups) > 1 and groups[-1] == lone_space:
            groups.pop()
            groups[-1] += lone_space
        if groups and groups[-1][0].is_change == segment.is_change:
            groups[-1].append(segment)
        elif segment.old or segment.new:
            groups.append([segment])
    merged = []
    for members in groups:
        old = "".join(member.old for member in members)
        new = "".join(member.new for member in members)
        merged.append(DiffSegment(old, new, members[0].is_change))
    return merged


def _shorten_context(segments: list[DiffSegment]) -> list[DiffSegment]:
    """Of unchanged text, keep only what is near a change."""
    shortened = []
    for number, segment in enumerate(segments):
        if not segment.is_change:
            is_first = number == 0
            is_last = number == len(segments) - 1
            old = _near_changes(segment.old, is_first, is_last)
            new = _near_changes(segment.new, is_first, is_last)
            segment = DiffSegment(old, new, is_change=False)
        shortened.append(segment)
    return shortened


def _near_changes(text: str, is_first: bool, is_last: bool) -> str:
    """Shorten unchanged text to those of its ends that touch a change, if that saves room."""
    excerpt = "..."
    if not is_first:
        excerpt = text[:_CONTEXT] + excerpt
    if not is_last:
        excerpt += text[-_CONTEXT:]
    return min(text, excerpt, key=len)
