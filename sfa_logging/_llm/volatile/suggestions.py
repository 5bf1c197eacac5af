"""The ``--volatile`` patterns that would make two texts match."""

from __future__ import annotations

import re
from collections.abc import Iterable

_MOST_PATTERNS = 3
_LONGEST_REST_OF_LINE = 40  # A longer one is a sentence, which is not to be passed over.
# A value with its inner punctuation, such as `build-41` or `1.2.3`.
_TOKEN = re.compile(r"(\w+(?:[-.:/+]\w+)*)")
_LABEL_BEFORE = re.compile(r"(?<![^\W\d])[^\W\d]{1,30}[^\w\n]{1,6}$")
_LABEL_AFTER = re.compile(r"[^\w\n]{1,6}[^\W\d]{1,30}\b")


def suggest_patterns(pairs: Iterable[tuple[str, str]]) -> list[str]:
    """Return a few patterns that cover all that differs in each pair of texts, or else none."""
    patterns: list[str] = []
    for old, new in pairs:
        old_lines, new_lines = old.split("\n"), new.split("\n")
        if len(old_lines) != len(new_lines):
            return []
        for old_line, new_line in zip(old_lines, new_lines, strict=True):
            if not _are_covered(old_line, new_line, patterns):
                patterns += _patterns_for_line(old_line, new_line, patterns)
            if len(patterns) > _MOST_PATTERNS or not _are_covered(old_line, new_line, patterns):
                return []
    return patterns


def _are_covered(old: str, new: str, patterns: list[str]) -> bool:
    """Tell whether two lines are equal apart from what the patterns match."""
    if old == new or not patterns:
        return old == new
    any_pattern = re.compile("|".join(patterns))
    return any_pattern.split(old) == any_pattern.split(new)


def _patterns_for_line(old: str, new: str, known: list[str]) -> list[str]:
    """Return new patterns for the tokens that differ, or for the rest of a labelled line."""
    old_parts, new_parts = _TOKEN.split(old), _TOKEN.split(new)
    if old_parts[::2] != new_parts[::2]:  # Tokens have odd indexes, and what parts them even.
        return _pattern_for_rest_of_line(old, new)
    patterns: list[str] = []
    for index in range(1, len(old_parts), 2):
        if old_parts[index] == new_parts[index] or len(patterns) > _MOST_PATTERNS:
            continue
        pattern = _pattern_for_token(old_parts[index], new_parts[index])
        if not re.match(r"[^\W\d]", pattern):  # It would match far more than this value.
            pattern = _with_label(pattern, old_parts, new_parts, index)
        if pattern not in patterns + known:
            patterns.append(pattern)
    return patterns


def _pattern_for_token(old: str, new: str) -> str:
    """Return a pattern for both tokens that keeps their shared words, as in ``build-\\d+``."""
    old_words, new_words = re.split(r"([\W_])", old), re.split(r"([\W_])", new)
    if old_words[1::2] != new_words[1::2]:
        return r"[\w.:/+-]+"
    pattern = ""
    for old_word, new_word in zip(old_words, new_words, strict=True):
        if old_word.isdecimal() and new_word.isdecimal():
            pattern += r"\d+"
        elif old_word == new_word:
            pattern += _escaped(old_word)
        else:
            pattern += r"\w+"
    return pattern


def _with_label(pattern: str, old_parts: list[str], new_parts: list[str], index: int) -> str:
    """Tie a pattern to the unchanged word before its token, or else to the one after it."""
    start = max(0, index - 2)
    before = _LABEL_BEFORE.search("".join(old_parts[start:index]))
    if before and old_parts[start:index] == new_parts[start:index]:
        return _escaped(before[0]) + pattern
    following = slice(index + 1, index + 3)
    after = _LABEL_AFTER.match("".join(old_parts[following]))
    if after and old_parts[following] == new_parts[following]:
        return pattern + _escaped(after[0])
    return f"(?:{_escaped(old_parts[index])}|{_escaped(new_parts[index])})"


def _pattern_for_rest_of_line(old: str, new: str) -> list[str]:
    """Return a pattern such as ``Last login: .*`` if both lines begin with one label, or none."""
    label = re.match(r"\W{0,4}[^\W\d][\w ]{0,40}[:=] ?", old)
    if label and new.startswith(label[0]) and len(old) - label.end() <= _LONGEST_REST_OF_LINE:
        return [_escaped(label[0]) + ".*"]
    return []


def _escaped(text: str) -> str:
    """Escape less than `re.escape`, for a pattern that a person reads."""
    return re.sub(r"[.^$*+?()\[\]{}|\\]", r"\\\g<0>", text)
