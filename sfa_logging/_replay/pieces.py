"""A request as pieces, its options and each turn, so that a turn is studied only once."""

from __future__ import annotations

import json
import marshal
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from hashlib import sha256
from itertools import groupby
from typing import Any

from sfa_logging._llm.formats.wire import mapping, mappings
from sfa_logging._llm.volatile import Scanner, Value
from sfa_logging._masking.repeats import digest_of
from sfa_logging._masking.text import MASK, secrets_version
from sfa_logging._masking.values import clean
from sfa_logging._replay.mapping import Replacements

CHUNKS = "\0chunks"  # the key of turns that are the chunks of one reply
_LONGEST_MASKED = 300
_LIST_HEAD = 5  # bytes, in which marshal gives the type and the length


@dataclass(frozen=True, slots=True, eq=False)
class Piece:
    exact: bytes  # a digest of the masked value
    shape: bytes  # one of what is left without the volatile `values`
    values: tuple[Value, ...]
    is_reply: bool


def exact_key(pieces: Iterable[Piece]) -> bytes:
    return sha256(b"".join([piece.exact for piece in pieces])).digest()


def shape_key(pieces: Iterable[Piece]) -> bytes:
    return sha256(b"".join([piece.shape for piece in pieces])).digest()


class Pieces:
    """Makes the pieces of both runs. What is the same in both is the same object."""

    def __init__(self, scanner: Scanner, names_back: Replacements) -> None:
        self._scanner, self._names_back = scanner, names_back
        self._by_exact: dict[bytes, Piece] = {}
        self._by_digest: dict[bytes, Piece] = {}
        self._recent: deque[tuple[bytes, tuple[Piece, ...]]] = deque(maxlen=8)
        self._secrets = secrets_version()
        self._masked_long_ago: dict[Piece, list[str]] = {}
        self.recorded_values: set[str] = set()

    def of_recorded(self, parts: list[Any], *, has_older_masks: bool) -> tuple[Piece, ...]:
        return self._pieces(parts, lambda part: self._recorded(part, has_older_masks))

    def _pieces(self, parts: list[Any], make: Callable[[Any], Piece]) -> tuple[Piece, ...]:
        """Most requests begin with all the turns of a recent one, which one comparison shows."""
        turns = marshal.dumps(parts[1:], 2)[_LIST_HEAD:]
        earlier = (one for one in self._recent if turns.startswith(one[0]))
        recent = max(earlier, key=lambda one: len(one[0]), default=None)
        known = recent[1] if recent else ()
        pieces = known + tuple(map(make, parts[1 + len(known) :]))
        if recent:
            self._recent.remove(recent)
        if pieces:
            self._recent.appendleft((turns, pieces))
        return make(parts[0]), *pieces

    def _recorded(self, part: Any, has_older_masks: bool) -> Piece:
        if not (piece := self._by_digest.get(digest := digest_of(part))):
            # Masked again, since this run may know of more secrets than that one.
            masked = clean(part)
            piece = self._by_digest[digest] = self._piece(masked, text := _canonical(masked), None)
            self._by_exact[piece.exact] = piece
            self.recorded_values.update(value.text for value in piece.values)
            if has_older_masks and MASK in text:
                self._masked_long_ago[piece] = text.split(MASK)
        return piece

    def of_new(self, parts: list[Any]) -> tuple[Piece, ...]:
        if self._secrets != (version := secrets_version()):
            self._secrets, self._by_digest = version, {}
            self._recent.clear()
        return self._pieces(parts, self._new)

    def _new(self, part: Any) -> Piece:
        if known := self._by_digest.get(digest := digest_of(part)):
            return known
        masked = clean(part)
        piece = self._piece(masked, text := _canonical(masked), self._names_back)
        if piece.exact not in self._by_exact:
            # Format 1 was masked by wider rules, which took some code and prose for secrets.
            older = [old for old, kept in self._masked_long_ago.items() if _masks_to(text, kept)]
            piece = older[0] if len(older) == 1 else piece
        self._by_digest[digest] = piece
        return piece

    def _piece(self, masked: Any, text: str, names_back: Replacements | None) -> Piece:
        if known := self._by_exact.get(exact := _digest(text)):
            return known
        values: list[Value] = []
        shape = _canonical(self._shape(masked, values))
        shape = names_back.in_text(shape) if names_back else shape
        turn = mapping(masked)
        is_reply = turn.get("role") == "assistant" or CHUNKS in turn or "arguments" in turn
        return Piece(exact, _digest(f"{len(values)}{shape}"), tuple(values), is_reply)

    def shape_of(self, value: Any) -> str:
        return self._names_back.in_text(_canonical(self._shape(value, [])))

    def _shape(self, value: Any, found: list[Value], key: str = "") -> Any:
        if key == CHUNKS:
            return self._shape(_joined(value), found)
        if isinstance(value, dict):
            return {name: self._shape(value[name], found, name) for name in sorted(value)}
        if isinstance(value, list):
            if key == "required" and all(isinstance(item, str) for item in value):
                return sorted(value)  # Some libraries make it from a set.
            return [self._shape(item, found) for item in value]
        if value is None or not (key or isinstance(value, str)):  # such as a number in a vector
            return value
        parts = self._scanner.split(value if isinstance(value, str) else f"{key}: {value}")
        if len(parts) == 1:
            return value
        found += (part for part in parts if isinstance(part, Value))
        return {"\0": [part.kind if isinstance(part, Value) else part for part in parts]}


def _joined(turns: list[Any]) -> list[Any]:
    parts = (part for turn in turns for part in mappings(turn.get("parts")))
    joined: list[Any] = []
    for is_text, group in groupby(parts, lambda part: list(part) == ["text"]):
        run = list(group)
        joined += ["".join(str(part["text"]) for part in run)] if is_text else run
    return joined


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _digest(text: str) -> bytes:
    return sha256(text.encode("utf-8", "surrogatepass")).digest()[:16]


def _masks_to(text: str, kept: list[str]) -> bool:
    """Tell whether masking some short stretches of a text leaves just what was `kept`."""
    if not text.startswith(kept[0]) or not text.endswith(kept[-1]):
        return False
    position = len(kept[0])
    for count, stretch in enumerate(kept[1:], 2):
        is_last = count == len(kept)
        start = len(text) - len(stretch) if is_last else text.find(stretch, position + 1)
        hidden = text[position:start]
        if not 0 < start - position <= _LONGEST_MASKED or "\\n" in hidden or '", "' in hidden:
            return False
        position = start + len(stretch)
    return True
