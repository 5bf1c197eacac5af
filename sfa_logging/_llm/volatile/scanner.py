"""Finding the values in a text that may change by themselves, and asking the rules about them.

A rule decides whether two runs' values may differ, as two timestamps may. A text's origin says who
wrote it, and so which rules apply.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from sfa_logging._base.text import as_text
from sfa_logging._llm.volatile.change import ValueChange
from sfa_logging._llm.volatile.folders import RunFolders, name_of
from sfa_logging._llm.volatile.kinds import PATTERNS, WORD_START, Kind, Value
from sfa_logging._llm.volatile.moments import Clocks
from sfa_logging._llm.volatile.origins import Origin, stretches_by_origin
from sfa_logging._llm.volatile.rules import Rule, rules_for

_BLOB = re.compile(r"(?:data:[\w/+.-]+;base64,)?[\w+/=-]{1000,}")
_HEX = re.compile(r"[0-9a-f]+")
_WORD = re.compile(r"[A-Za-z0-9]{5,}")
_CHARACTERS_BEFORE = 80
_CHARACTERS_AFTER = 80
# Most words are short and in lower case, and this spares them all the patterns.
_NO_SHORT_WORD = r"(?=[\w\[-])(?![a-z]{1,4}[^\w\\\"':=>.-](?!\d))"

_rules_for = cache(rules_for)


class _FoundValue(NamedTuple):
    """Where a text has a value."""

    kind: Kind
    start: int
    end: int


def given_to(process: dict[str, Any], run_input: Any) -> str:
    """Return a run's arguments and input as one text, to look for a value in."""
    return as_text([process.get("argv"), run_input])


def _any_of(patterns: dict[Kind, str]) -> str:
    groups = [f"(?P<{kind.value}>{pattern})" for kind, pattern in patterns.items()]
    return f"(?:{'|'.join(groups)})"


def _with_repeated_ids(found: list[_FoundValue], text: str) -> list[_FoundValue]:
    """Add the places where a short id, which only its label gave away, comes again without it."""
    ids = {text[start:end] for kind, start, end in found if kind is Kind.ID and end - start < 16}
    if all(_HEX.fullmatch(one) for one in ids):
        return found
    gap_starts = [0] + [place.end for place in found]
    gap_ends = [place.start for place in found] + [len(text)]
    repeats = []
    for start, end in zip(gap_starts, gap_ends, strict=True):
        for word in _WORD.finditer(text, start, end):
            if word[0] in ids:
                repeats.append(_FoundValue(Kind.ID, *word.span()))
    return sorted(found + repeats, key=lambda place: place.start)


class Scanner:
    """Finds values alike in an earlier run and in a later one.

    `patterns` are the user's own, and `given` is what `given_to` returns for the earlier run.
    `fixed_files` are the paths of the program's own files that the later run has in a newer form.
    """

    def __init__(
        self,
        folders: RunFolders,
        patterns: Iterable[str] = (),
        given: str = "",
        fixed_files: Iterable[str] = (),
    ) -> None:
        self.folders = folders
        self._given = given
        self._fixed_files = frozenset(name_of(path) for path in fixed_files)
        self._users_patterns = [re.compile(pattern) for pattern in patterns]
        of_folders = _any_of(
            {Kind.PATH: folders.path_pattern(), Kind.FOLDER_NAME: folders.name_pattern()}
        )
        others = _NO_SHORT_WORD + _any_of(PATTERNS)
        self._any_kind = re.compile(rf"(?=[^\s\"(),:=]){WORD_START}(?:{of_folders}|{others})")

    def split(self, text: str, origin: Origin) -> list[str | Value]:
        """Return a text as its values and the stretches between them, beginning with a stretch."""
        found = _with_repeated_ids(list(self._find(text)), text)
        if not found:
            return [text]
        stretches = stretches_by_origin(text, origin)
        _, stretch_end, own_origin = next(stretches)
        parts: list[str | Value] = []
        position = 0
        for kind, start, end in found:
            while start >= stretch_end:
                _, stretch_end, own_origin = next(stretches)
            before = text[max(0, start - _CHARACTERS_BEFORE) : start]
            after = text[end : end + _CHARACTERS_AFTER]
            parts.append(text[position:start])
            parts.append(Value(kind, text[start:end], own_origin, before, after))
            position = end
        parts.append(text[position:])
        return parts

    def _find(self, text: str) -> Iterator[_FoundValue]:
        """Yield each value in turn. The user's own patterns come first."""
        position = 0
        for start, end in self._users_matches(text):
            if start >= position:
                yield from self._find_between(text, position, start)
                yield _FoundValue(Kind.USERS_OWN, start, end)
                position = end
        if not _BLOB.fullmatch(text):
            yield from self._find_between(text, position, len(text))

    def _users_matches(self, text: str) -> list[tuple[int, int]]:
        spans = []
        for pattern in self._users_patterns:
            spans += [found.span() for found in pattern.finditer(text) if found[0]]
        return sorted(spans, key=lambda span: span[0])

    def _find_between(self, text: str, start: int, end: int) -> Iterator[_FoundValue]:
        for found in self._any_kind.finditer(text, start, end):
            yield _FoundValue(Kind(found.lastgroup), *found.span())

    def rule_for(self, old: Value, new: Value, clocks: Clocks) -> Rule | None:
        """Return the rule by which an earlier run's value can have become a later run's."""
        if old.kind is not new.kind:
            return None
        change = ValueChange(
            old.text,
            new.text,
            old.before,
            old.after,
            clocks,
            self.folders,
            self._given,
            self._fixed_files,
        )
        for rule in _rules_for(old.kind, old.origin):
            if rule.allows(change):
                return rule
        return None
