"""Which new path or id stands for which recorded one, and putting the one in the other's place."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sfa_logging._llm.volatile import WORD_START

_START = re.compile(WORD_START + r"\S")
_SHORTEST = 4  # A shorter value turns up by chance.
# A provider checks these against a signature when a resumed run sends them back.
_SIGNED = ("thinking", "signature", "encrypted_content", "thoughtSignature", "reasoningContent")
_SENT_WHOLE = ("args", "arguments")  # if they are an object
_UNTELLING = (None, "function")  # Only the first piece of a tool call has a `type`.
_Slot = tuple[Any, Any]  # an object or list, and a key of it


class Replacements:
    """Texts to replace as whole words, in a time that does not depend on how many there are."""

    def __init__(self) -> None:
        self._by: dict[str, str] = {}
        self._lengths: dict[str, list[int]] = {}  # by the first characters, longest first

    def __bool__(self) -> bool:
        return bool(self._by)

    def add(self, text: str, by: str) -> None:
        if len(text) < _SHORTEST:
            return
        lengths = self._lengths.setdefault(text[:_SHORTEST], [])
        for _ in range(3):  # A Windows path, as it is and within one or two layers of JSON.
            self._by[text] = by
            lengths[:] = sorted({*lengths, len(text)}, reverse=True)
            text, by = text.replace("\\", "\\\\"), by.replace("\\", "\\\\")

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        end = 0
        for start in (found.start() for found in _START.finditer(text)) if self._by else ():
            for length in self._lengths.get(text[start : start + _SHORTEST], ()):
                word, after = text[start : start + length], text[start + length :][:1]
                goes_on = after.isalnum() or (after in ("-", "_") and word[0] == "/")
                if start >= end and word in self._by and not goes_on:
                    end = start + len(word)
                    yield start, end, self._by[word]

    def in_text(self, text: str) -> str:
        return self.in_pieces([text])[0]

    def in_pieces(self, pieces: list[str]) -> list[str]:
        """Replace in a text that comes in pieces. A new value goes where the old one began."""
        whole, results = "".join(pieces), []
        changes = list(self.find(whole))[::-1]
        position = end = 0
        for piece in pieces:
            end += len(piece)
            result = ""
            while changes and changes[-1][0] < end:
                start, after, new = changes.pop()
                result += whole[position:start] + new
                position = after
            results.append(result + whole[position:end])
            position = max(position, end)
        return results

    def in_events(self, events: list[Any]) -> None:
        """Change the events of a stream, or any other list of JSON values, in place."""
        for slots in texts_in(events) if self._by else ():
            texts = [owner[key] for owner, key in slots]
            is_repeated = len(set(texts)) == 1  # as a reply's id is, in each event
            new = [self.in_text(texts[0])] * len(texts) if is_repeated else self.in_pieces(texts)
            for (owner, key), text in zip(slots, new, strict=True):
                owner[key] = text


def texts_in(events: list[Any]) -> list[list[_Slot]]:
    """Return where the texts are, with those together that a client would join."""
    found: dict[tuple[Any, ...], list[_Slot]] = defaultdict(list)

    def visit(owner: Any, key: Any, place: tuple[Any, ...]) -> None:
        value = owner[key]
        if isinstance(value, str):
            found[place].append((owner, key))
        elif isinstance(value, list):
            for index, item in enumerate(value):
                is_numbered = isinstance(item, dict) and "index" in item
                visit(value, index, place if is_numbered else (*place, index))
        elif isinstance(value, dict):
            marks = (name for name in value if name == "type" or name.lower().endswith("index"))
            place = (*place, *(str(value[name]) for name in marks if value[name] not in _UNTELLING))
            if key in _SENT_WHOLE:
                place = (*place, id(value))
            for name in value:
                if name not in _SIGNED:
                    visit(value, name, (*place, name))

    for number in range(len(events)):
        visit(events, number, ())
    return list(found.values())


class ValueMap:
    """What the processes of a replay have learnt. A value that has not changed maps to itself."""

    def __init__(self) -> None:
        self.new_for: dict[str, str] = {}
        self.old_for: dict[str, str] = {}
        self.forward, self.back = Replacements(), Replacements()
        # The name of a temporary folder may be given alone, where nothing shows what it is.
        self.names_back = Replacements()

    def add(self, old: str, new: str, *, is_name: bool = False) -> None:
        self.new_for[old], self.old_for[new] = new, old
        if old != new:
            self.forward.add(old, new)
            self.back.add(new, old)
            if is_name:
                self.names_back.add(new, old)

    def changed(self) -> dict[str, str]:
        return {old: new for old, new in self.new_for.items() if old != new}
