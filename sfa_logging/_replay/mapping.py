"""Which new path or id stands for which recorded one, and putting the one in the other's place."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from sfa_logging._llm.volatile.kinds import WORD_START

SHORT_HASH_LENGTHS = (7, 8, 10, 12)  # to which a commit's hash is commonly cut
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
            text = text.replace("\\", "\\\\")
            by = by.replace("\\", "\\\\")

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Yield where each text to replace starts and ends, and what is to replace it."""
        if not self._by:
            return
        end = 0
        for word_start in _START.finditer(text):
            start = word_start.start()
            for length in self._lengths.get(text[start : start + _SHORTEST], ()):
                word = text[start : start + length]
                following = text[start + length : start + length + 1]
                goes_on = following.isalnum() or (following in ("-", "_") and word[0] == "/")
                if start >= end and word in self._by and not goes_on:
                    end = start + len(word)
                    yield start, end, self._by[word]

    def in_text(self, text: str) -> str:
        if not self._by or len(text) < _SHORTEST:
            return text
        return self.in_pieces([text])[0]

    def in_pieces(self, pieces: list[str]) -> list[str]:
        """Replace in a text that comes in pieces. A new value goes where the old one began."""
        whole = "".join(pieces)
        results = []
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
        if not self._by:
            return
        for slots in texts_in(events):
            texts = [owner[key] for owner, key in slots]
            if len(set(texts)) == 1:  # It is repeated in each event, as a reply's id is.
                new_texts = [self.in_text(texts[0])] * len(texts)
            else:
                new_texts = self.in_pieces(texts)
            for (owner, key), text in zip(slots, new_texts, strict=True):
                owner[key] = text


def texts_in(events: list[Any]) -> list[list[_Slot]]:
    """Return where the strings of some JSON events are, as pairs of a container and a key.

    Strings that a client would join, such as the deltas of one streamed text, share a list. Parts
    that a provider has signed are left out.
    """
    slots_by_place: dict[tuple[Any, ...], list[_Slot]] = defaultdict(list)

    def visit(owner: Any, key: Any, place: tuple[Any, ...]) -> None:
        value = owner[key]
        if isinstance(value, str):
            slots_by_place[place].append((owner, key))
        elif isinstance(value, list):
            for index, item in enumerate(value):
                if isinstance(item, dict) and "index" in item:  # It says itself where it belongs.
                    visit(value, index, place)
                else:
                    visit(value, index, (*place, index))
        elif isinstance(value, dict):
            place += _place_marks(value)
            if key in _SENT_WHOLE:
                place += (id(value),)
            for name in value:
                if name not in _SIGNED:
                    visit(value, name, (*place, name))

    for number in range(len(events)):
        visit(events, number, ())
    return list(slots_by_place.values())


def strings_in(value: Any) -> Iterator[str]:
    """Yield each string of a JSON value, except in the parts that a provider has signed."""
    for slots in texts_in([value]):
        for owner, key in slots:
            yield owner[key]


def _place_marks(fields: dict[str, Any]) -> tuple[str, ...]:
    """Return the type and indexes by which an event says which text it goes on with."""
    marks = []
    for name, value in fields.items():
        if (name == "type" or name.lower().endswith("index")) and value not in _UNTELLING:
            marks.append(str(value))
    return tuple(marks)


class MappedValue(NamedTuple):
    """What stands for a recorded value in this run.

    A unique value, such as a random id, can be replaced in any text. The home folder is not one.
    """

    new: str
    is_unique: bool = False


class ValueMap:
    """What the processes of a replay have learnt. A value that has not changed maps to itself."""

    def __init__(self) -> None:
        self.new_for: dict[str, str] = {}
        self.old_for: dict[str, str] = {}
        self.forward = Replacements()
        self.back = Replacements()
        # Not the home folder, say, which a text may also name in both runs alike.
        self.unique_forward = Replacements()
        self.unique_back = Replacements()

    def add(self, old: str, mapped: MappedValue) -> None:
        new = mapped.new
        self.new_for[old] = new
        self.old_for[new] = old
        if old == new:
            return
        self.forward.add(old, new)
        self.back.add(new, old)
        if mapped.is_unique:
            self.unique_forward.add(old, new)
            self.unique_back.add(new, old)

    def changed(self) -> dict[str, str]:
        return {old: new for old, new in self.new_for.items() if old != new}
