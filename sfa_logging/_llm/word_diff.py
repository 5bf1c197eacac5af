"""How a text of one run differs from that of another, word by word."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from typing import Any, NamedTuple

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
    """A stretch that both texts have, where `old` equals `new`, or one that was changed."""

    old: str
    new: str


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
                segments.append(DiffSegment(_text_of(stretch.old), _text_of(stretch.new)))
        if all(segment.old == segment.new for segment in segments):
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
        if isinstance(old, str) or isinstance(new, str):
            return DiffSegment(_text_of([old]), _text_of([new]))
        earlier, later = old, new
        if self._new_is_earlier:
            earlier, later = new, old
        if old.text != new.text and (old.text, new.text) not in self._mapped:
            rule = self._scanner.rule_for(earlier, later, self._clocks)
            if rule is None:
                return DiffSegment(old.text, new.text)
            self._tolerated[ToleratedChange(rule.name, old.text, new.text)] = None
            if old.kind in IDENTITIES:
                self._mapped.add((old.text, new.text))
        return DiffSegment(new.text, new.text)


def _align(old: _Words, new: _Words) -> list[_AlignedWords]:
    """Divide both texts into stretches. Two volatile values of one kind align with each other."""
    old_keys = [_alignment_key(word) for word in old]
    new_keys = [_alignment_key(word) for word in new]
    start = _common_prefix_length(old_keys, new_keys)
    suffix = _common_prefix_length(old_keys[start:][::-1], new_keys[start:][::-1])
    old_end = len(old) - suffix
    new_end = len(new) - suffix
    old_middle = old[start:old_end]
    new_middle = new[start:new_end]

    stretches = [_AlignedWords(old[:start], new[:start], True)]
    if max(len(old_middle), len(new_middle)) > _MOST_ALIGNED:
        stretches.append(_AlignedWords(old_middle, new_middle, False))
    else:
        matcher = SequenceMatcher(None, old_keys[start:old_end], new_keys[start:new_end])
        for step, old_from, old_to, new_from, new_to in matcher.get_opcodes():
            stretches.append(
                _AlignedWords(
                    old_middle[old_from:old_to], new_middle[new_from:new_to], step == "equal"
                )
            )
    stretches.append(_AlignedWords(old[old_end:], new[new_end:], True))
    return stretches


def _alignment_key(word: str | Value) -> object:
    if isinstance(word, str):
        return word
    return (word.kind,)


def _common_prefix_length(old: list[object], new: list[object]) -> int:
    for index, (old_key, new_key) in enumerate(zip(old, new, strict=False)):
        if old_key != new_key:
            return index
    return min(len(old), len(new))


def _text_of(words: _Words) -> str:
    return "".join(word if isinstance(word, str) else word.text for word in words)


def _merge_neighbours(segments: list[DiffSegment]) -> list[tuple[bool, DiffSegment]]:
    """Return stretches that are changed, or not, in turn. A lone space does not end a change."""
    lone_space = (False, [DiffSegment(" ", " ")])
    groups: list[tuple[bool, list[DiffSegment]]] = []
    for segment in segments:
        is_changed = segment.old != segment.new
        if is_changed and len(groups) > 1 and groups[-1] == lone_space:
            _, space = groups.pop()
            groups[-1][1].extend(space)
        if groups and groups[-1][0] == is_changed:
            groups[-1][1].append(segment)
        elif segment.old or segment.new:
            groups.append((is_changed, [segment]))
    merged = []
    for is_changed, members in groups:
        old = "".join(member.old for member in members)
        new = "".join(member.new for member in members)
        merged.append((is_changed, DiffSegment(old, new)))
    return merged


def _shorten_context(stretches: list[tuple[bool, DiffSegment]]) -> list[DiffSegment]:
    """Of unchanged text, keep only what is near a change."""
    shortened = []
    for number, (is_changed, segment) in enumerate(stretches):
        excerpt = "..."
        if number > 0:
            excerpt = segment.old[:_CONTEXT] + excerpt
        if number < len(stretches) - 1:
            excerpt += segment.old[-_CONTEXT:]
        if not is_changed and len(segment.old) > len(excerpt):
            segment = DiffSegment(excerpt, excerpt)
        shortened.append(segment)
    return shortened
