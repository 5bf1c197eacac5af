"""The logged texts of a page: each stored once, and all within the page's limits."""

from __future__ import annotations

import json
from typing import Any

from sfa_logging._base.text import printable

LONGEST_TEXT = 50_000
ALL_TEXT = 10_000_000


class Texts:
    """A conversation repeats its messages in every request, so details refer to texts by index."""

    def __init__(self) -> None:
        self.shortened = 0
        self._indexes: dict[str, int] = {}
        self._size = 0

    @property
    def is_full(self) -> bool:
        return self._size >= ALL_TEXT

    def add(self, value: Any) -> int | None:
        """Return the index of a value's text, or None if there is no room for it."""
        whole = as_indented_text(value)
        text = _shorten(whole)
        if text not in self._indexes:
            if self.is_full:
                return None
            self._indexes[text] = len(self._indexes)
            self._size += len(text)
            self.shortened += len(whole) > LONGEST_TEXT
        return self._indexes[text]

    def to_show(self) -> list[str]:
        return list(map(visible, self._indexes))


def as_indented_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def visible(text: str) -> str:
    """Keep the lines, and spell out the control characters that a browser would hide or obey."""
    lines = text.replace("\r\n", "\n").rstrip("\n").expandtabs(4).split("\n")
    return "\n".join(map(printable, lines))


def _shorten(text: str) -> str:
    """Keep both ends, since the point of a traceback or a log comes last."""
    if len(text) <= LONGEST_TEXT:
        return text
    half = LONGEST_TEXT // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
