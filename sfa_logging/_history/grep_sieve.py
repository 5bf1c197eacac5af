"""Ruling out, by their bytes alone, the files in which a regular expression cannot match.

A file holds its texts as JSON, often with further JSON inside them, where punctuation and
letters outside ASCII may be escapes. So the sieve looks only for what every match must have and
no encoder respells: its ASCII words, and each other letter either as itself or as its hex code.
"""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from sfa_logging._log.byte_search import quickest_search

# The parser behind `re`. It has no public name.
if sys.version_info >= (3, 11):
    _PARSER = importlib.import_module("re._parser")
else:
    _PARSER = importlib.import_module("sre_parse")
_PIECE = re.compile(r"[A-Za-z0-9_]{1,100}|[^\x00-\x7f\ud800-\udfff\ufffd]")
_JSON_ESCAPE = rb"\u001b"
_COLOUR_CODE = rb"\\u001b\[[0-?]{0,64}[ -/]{0,8}[@-~]"
_BLOCK = 112 * 1024  # The allocator reuses so small a block; a larger one is mapped each time.
_OVERLAP = 400  # bytes; more than any piece has
_MOST_CLUES = 8
_READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)
# With IGNORECASE, `re` takes these for ASCII letters, and some letters have a third form.
_ASCII_TWINS = {"\u0130": b"i", "\u0131": b"i", "\u017f": b"s", "\u212a": b"k"}
_THIRD_FORMS = {"\u03a3": "\u03c2", "\u039c": "\u00b5", "\u03a9": "\u2126", "\u00c5": "\u212b"}

# Something that every match has, as the spellings of which a file must hold at least one.
_Clue = frozenset[bytes]


class ByteSieve:
    """Passes the files that may have a match of `pattern`."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._contains = quickest_search()
        self._ignores_case = bool(pattern.flags & re.IGNORECASE)
        clues = self._clues_in(_PARSER.parse(pattern.pattern, pattern.flags))
        self._clues = sorted(clues, key=_rarity, reverse=True)[:_MOST_CLUES]

    def passes(self, path: str) -> bool:
        """Tell whether a file is worth parsing. One that is gone is not."""
        try:
            for clue in self._clues:
                if not self._file_has(path, clue):
                    return False
        except FileNotFoundError:
            return False
        except OSError:
            pass  # Its reader will report the trouble.
        return True

    def _file_has(self, path: str, clue: _Clue) -> bool:
        descriptor = os.open(path, _READ_BYTES)
        try:
            while True:
                block = os.read(descriptor, _BLOCK)
                searched = _lower_case(block) if self._ignores_case else block
                if self._has_clue(searched, clue):
                    return True
                if len(block) < _BLOCK:
                    return False
                os.lseek(descriptor, -_OVERLAP, os.SEEK_CUR)
        finally:
            os.close(descriptor)

    def _has_clue(self, block: bytes, clue: _Clue) -> bool:
        """Search some bytes, and again without colour codes, which may split a word."""
        if self._has_any(block, clue):
            return True
        if b"\x1b" in block:  # as a running program's output has it
            block = block.replace(b"\x1b", _JSON_ESCAPE)
        if not self._contains(block, _JSON_ESCAPE + b"["):
            return False
        # JSON within JSON has further backslashes before each code. No clue has any.
        return self._has_any(re.sub(_COLOUR_CODE, b"", block).replace(b"\\", b""), clue)

    def _has_any(self, block: bytes, clue: _Clue) -> bool:
        for spelling in clue:  # noqa: SIM110 (`any` takes as long as searching a small file)
            if self._contains(block, spelling):
                return True
        return False

    def _clues_in(self, parsed: Iterable[tuple[Any, Any]]) -> list[_Clue]:
        """Return the clues of a sequence in a parsed pattern. What is not understood gives none."""
        clues = []
        literal = ""
        for operation, operand in parsed:
            if operation.name == "LITERAL":
                literal += chr(operand)
            else:
                clues += self._clues_in_text(literal)
                clues += self._clues_in_construct(operation.name, operand)
                literal = ""
        return clues + self._clues_in_text(literal)

    def _clues_in_construct(self, name: str, operand: Any) -> list[_Clue]:
        if name == "SUBPATTERN":
            _, added_flags, _, inner = operand
            if not added_flags:
                return self._clues_in(inner)
        elif name in ("MAX_REPEAT", "MIN_REPEAT"):
            least, _, inner = operand
            if least:
                return self._clues_in(inner)
        elif name == "BRANCH":
            _, alternatives = operand
            each = [self._clues_in(alternative) for alternative in alternatives]
            if all(each):  # A file must have the best clue of one of them.
                return [frozenset().union(*(max(clues, key=_rarity) for clues in each))]
        return []

    def _clues_in_text(self, text: str) -> list[_Clue]:
        clues = []
        for piece in _PIECE.findall(text):
            if piece.isascii():
                spellings = [piece.encode()]
            else:
                forms = _forms_in_any_case(piece) if self._ignores_case else {piece}
                spellings = list(_spellings_of(forms))
            if self._ignores_case:
                spellings = [_lower_case(spelling) for spelling in spellings]
            if spellings:
                clues.append(frozenset(spellings))
        return clues


def _rarity(clue: _Clue) -> int:
    """Return the length of a clue's shortest spelling.

    The longer a clue is, the fewer files have it, and the sooner it is searched for.
    """
    return min(map(len, clue))


def _forms_in_any_case(letter: str) -> set[str]:
    """Return the letters that match one when case is ignored; none if that is not simple."""
    forms = {letter, letter.lower(), letter.upper(), letter.lower().upper(), letter.upper().lower()}
    if any(len(form) > 1 or form.isascii() for form in forms):
        return set()
    return forms | {_THIRD_FORMS[form] for form in forms if form in _THIRD_FORMS}


def _spellings_of(letters: set[str]) -> Iterator[bytes]:
    """Yield each letter in UTF-8, and as the start of its JSON escape."""
    for letter in letters:
        code = letter.encode("utf-16-be")[:2].hex()
        yield letter.encode()
        yield f"u{code}".encode()
        yield f"u{code.upper()}".encode()


def _lower_case(data: bytes) -> bytes:
    if not data.isascii():
        for twin, letter in _ASCII_TWINS.items():
            data = data.replace(twin.encode(), letter)
    return data.lower()
