"""Searching the strings of a JSON text as the texts that they stand for.

A tool's arguments and results are often such a text, with a whole file in one string. Its escaped
quotes and line breaks would hide from the rules what they find in the file itself.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator

from sfa_logging._masking.shapes import Span
from sfa_logging._masking.words import compiled

_START = r"\ufeff?\s{0,20}(?:[\[{]\s{0,80}){1,20}\"|\"[^\n]*\n?\Z"
_STRING = r'"([^"\\\n]*(?:\\.[^"\\\n]*)*)"?'  # The last one may be cut off.
_ONE_CHARACTER = r"(?i)\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|."
_SHORTEST_SEARCHED = 10  # A shorter string has no room for a label and its value.


def find_in_strings(
    text: str, hints: tuple[str, ...], find: Callable[[str], list[Span]]
) -> Iterator[Span]:
    """If a text is JSON, yield where `find` sees secrets in each of its decoded strings.

    The spans are positions in `text`. `hints` are the words, such as `key`, in secrets' names.
    """
    if not compiled(_START).match(text):
        return
    for found in compiled(_STRING).finditer(text):
        escaped = found[1]
        if len(escaped) < _SHORTEST_SEARCHED or not _may_hide_a_secret(escaped, hints):
            continue
        try:
            decoded = json.loads(f'"{escaped}"', strict=False)
        except ValueError:
            continue
        spans = find(decoded)
        if not spans:
            continue
        characters = compiled(_ONE_CHARACTER).finditer(text, *found.span(1))
        positions = [character.start() for character in characters]
        positions.append(found.end(1))
        for start, end in spans:
            yield positions[start], positions[end]


def _may_hide_a_secret(escaped: str, hints: tuple[str, ...]) -> bool:
    """Tell whether a string has an escape, or may be a setting that counts only as a whole line."""
    if "\\" in escaped:
        return True
    if ":" not in escaped and "=" not in escaped:
        return False
    lowered = escaped.lower()
    return any(hint in lowered for hint in hints)
