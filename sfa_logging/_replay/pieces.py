"""A request as pieces: its options, then each message, reply or set of tool results.

A conversation repeats its earlier turns in every request, and each piece is studied only once.
"""

from __future__ import annotations

import json
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple

from sfa_logging._base.cache import PrefixCache
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.json_values import Json, mapping
from sfa_logging._llm.opaque import OPAQUE_API
from sfa_logging._llm.volatile.kinds import Kind, Value
from sfa_logging._llm.volatile.origins import Origin
from sfa_logging._llm.volatile.scanner import Scanner
from sfa_logging._llm.volatile.sections import (
    Section,
    Sections,
    TurnType,
    sections_of_options,
    sections_of_turns,
    type_of_turn,
)
from sfa_logging._masking.repeats import digest_of
from sfa_logging._masking.text import MASK, secrets_version
from sfa_logging._masking.values import clean
from sfa_logging._replay.mapping import Replacements

TOOL = "tool"  # in the place of an API
_LONGEST_MASKED = 300


@dataclass(frozen=True, slots=True, eq=False)
class Piece:
    """What is needed to compare a piece. One that both runs have is the same object in both."""

    exact: bytes  # a digest of all of it, masked
    shape: bytes  # a digest of what is compared, without the `values`
    values: tuple[Value, ...]
    set_aside: dict[tuple[str, str], str]  # as in `Sections`
    call_ids: tuple[str, ...]  # of the tool calls in it


class RequestPieces(NamedTuple):
    """A request's pieces, with the digests by which a recorded request is looked up."""

    pieces: tuple[Piece, ...]
    exact_key: bytes
    shape_key: bytes


class RawPiece(NamedTuple):
    """A piece before it is studied: a request's options, or some of its turns."""

    api: str
    content: Any
    is_options: bool = False
    call_ids: tuple[str, ...] = ()  # of the reply before it

    def sections(self, turns_key: str = "", first_index: int = 0) -> Sections:
        """Divide it into the sections to compare. Only for a model's API is anything left out."""
        if not self.is_options:
            return sections_of_turns(self.content, self.call_ids, turns_key, first_index)
        if self.api == TOOL:
            return Sections([Section("", Origin.TOOL_ARGUMENTS, self.content)])
        if self.api in WIRES and self.api != OPAQUE_API and isinstance(self.content, dict):
            return sections_of_options(self.content)
        return Sections([Section("", Origin.TASK, self.content)])


def turns_key(api: str, body: Any) -> str | None:
    """Return the key under which a request has its conversation."""
    if api not in WIRES or not isinstance(body, dict):
        return None
    for key in WIRES[api].body_keys:
        turns = body.get(key)
        if isinstance(turns, list) and turns and isinstance(turns[0], dict):
            return key
    return None


def options_and_turns(api: str, body: Any) -> tuple[RawPiece, str, list[Any]]:
    """Return a request's options, the key of its turns, and the turns."""
    body = _unwrapped(api, body)
    key = turns_key(api, body)
    if key is None:
        return RawPiece(api, body, is_options=True), "", []
    return RawPiece(api, {**body, key: []}, is_options=True), key, body[key]


def _unwrapped(api: str, body: Any) -> Any:
    """Return a body with Gemini Code Assist's inner `request` lifted to the top level."""
    inner = mapping(mapping(body).get("request"))
    if api not in WIRES or "contents" not in inner:
        return body
    outer: Json = {key: value for key, value in body.items() if key != "request"}
    return outer | inner


def groups_of_turns(turns: list[Any], start: int = 0) -> Iterator[tuple[int, int]]:
    """Yield where the turns of each piece start and end."""
    while start < len(turns):
        turn_type = type_of_turn(turns[start])
        end = start + 1
        if turn_type is not TurnType.OTHER:
            while end < len(turns) and type_of_turn(turns[end]) is turn_type:
                end += 1
        yield start, end
        start = end


@dataclass(slots=True)
class _ReadTurns:
    """A request's turns as pieces. The other lists have an entry for each piece."""

    turns: list[Any]
    with_numbers: list[int] = field(default_factory=list)  # the turns with a 0, 1, true or false
    pieces: list[Piece] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)  # the index of the turn after the piece
    keys: list[tuple[bytes, bytes]] = field(default_factory=list)  # of all pieces up to it

    def start_of(self, turns: list[Any], shared: int) -> _ReadTurns:
        """Return what also holds for other turns, of which the first `shared` equal these."""
        for index in self.with_numbers:
            if index >= shared:
                break
            # The cache compares with `==`, which takes 1 for true.
            ours, theirs = self.turns[index], turns[index]
            if ours is not theirs and digest_of(ours) != digest_of(theirs):
                shared = index
        count = bisect_left(self.ends, shared)  # A piece that ends there may have grown.
        start = _ReadTurns(turns, [], self.pieces[:count], self.ends[:count], self.keys[:count])
        start.with_numbers = self.with_numbers[: bisect_left(self.with_numbers, start.end)]
        return start

    @property
    def end(self) -> int:
        """How many turns have been read."""
        if not self.ends:
            return 0
        return self.ends[-1]

    @property
    def last_keys(self) -> tuple[bytes, bytes]:
        if not self.keys:
            return b"", b""
        return self.keys[-1]

    def append(self, piece: Piece, end: int) -> None:
        for index in range(self.end, end):
            if _has_zero_or_one(self.turns[index]):
                self.with_numbers.append(index)
        exact_key, shape_key = self.last_keys
        self.keys.append((_digest(exact_key + piece.exact), _digest(shape_key + piece.shape)))
        self.pieces.append(piece)
        self.ends.append(end)


class _Side(NamedTuple):
    """How a request is read: as one of the record, or as one of this run."""

    is_recorded: bool
    has_older_masks: bool = False


class PieceReader:
    """Makes the pieces of both runs. `back` leads from this run's ids to the recorded ones."""

    def __init__(self, scanner: Scanner, back: Replacements) -> None:
        self._scanner = scanner
        self._back = back
        self._recorded_by_exact: dict[bytes, Piece] = {}
        self._masked_long_ago: dict[Piece, list[str]] = {}  # the stretches between the masks
        self.recorded_values: set[str] = set()
        self._forget_unmasked()

    def _forget_unmasked(self) -> None:
        """Drop what is known by a piece's text before masking, as when a secret is learnt."""
        self._secrets_version = secrets_version()
        self._by_raw_digest: dict[bytes, Piece] = {}
        self._recent: PrefixCache[_ReadTurns] = PrefixCache(MEGABYTE)

    def of_recorded(self, api: str, body: Any, *, has_older_masks: bool) -> RequestPieces:
        return self._read(api, body, _Side(is_recorded=True, has_older_masks=has_older_masks))

    def of_new(self, api: str, body: Any) -> RequestPieces:
        """Read a request of this run. All recorded ones must have been read before."""
        if self._secrets_version != secrets_version():
            self._forget_unmasked()
        return self._read(api, body, _Side(is_recorded=False))

    def _read(self, api: str, body: Any, side: _Side) -> RequestPieces:
        raw_options, _, turns = options_and_turns(api, body)
        options = self._piece_for(raw_options, side)
        shared, earlier = self._recent.find(turns)
        read = _ReadTurns(turns)
        if earlier:
            read = earlier.start_of(turns, shared)
        for start, end in groups_of_turns(turns, read.end):
            call_ids: tuple[str, ...] = ()
            if read.pieces:
                call_ids = read.pieces[-1].call_ids
            read.append(
                self._piece_for(RawPiece(api, turns[start:end], call_ids=call_ids), side), end
            )
        if turns:
            self._recent.keep(turns, read)
        exact_key, shape_key = read.last_keys
        pieces = (options, *read.pieces)
        return RequestPieces(pieces, options.exact + exact_key, options.shape + shape_key)

    def _piece_for(self, raw: RawPiece, side: _Side) -> Piece:
        """Return the piece for some content, which is the recorded one if the content is equal."""
        raw_digest = digest_of(tuple(raw))
        piece = self._by_raw_digest.get(raw_digest)
        if piece:
            return piece
        # A recorded piece is masked again, since this run may know of more secrets than that one.
        masked = raw._replace(content=clean(raw.content))
        text = _canonical(masked)
        exact = _digest(text.encode("utf-8", "surrogatepass"))
        piece = self._recorded_by_exact.get(exact)
        if piece is None and side.is_recorded:
            piece = self._study(masked, exact, back=None)
            self._recorded_by_exact[exact] = piece
            self.recorded_values.update(value.text for value in piece.values)
            if side.has_older_masks and MASK in text:
                self._masked_long_ago[piece] = text.split(MASK)
        elif piece is None:
            piece = self._masked_by_wider_rules(text) or self._study(masked, exact, self._back)
        self._by_raw_digest[raw_digest] = piece
        return piece

    def _masked_by_wider_rules(self, text: str) -> Piece | None:
        """Return the one recorded piece that is this text with more of it masked, if any.

        A journal of format 1 took some code and prose for secrets.
        """
        fitting = [piece for piece, kept in self._masked_long_ago.items() if _masks_to(text, kept)]
        if len(fitting) != 1:
            return None
        return fitting[0]

    def _study(self, masked: RawPiece, exact: bytes, back: Replacements | None) -> Piece:
        """Make a piece, by separating its volatile values from its shape."""
        sections = masked.sections()
        values: list[Value] = []
        shapes = []
        for section in sections.compared:
            shapes.append(self._shape(section.value, "", section.origin, back, values))
            if section.call_id is not None:
                shapes.append(Kind.CALL_ID.value)
                values.append(Value(Kind.CALL_ID, section.call_id, section.origin))
        shape = _canonical([len(values), shapes]).encode("utf-8", "surrogatepass")
        return Piece(exact, _digest(shape), tuple(values), sections.set_aside, sections.call_ids)

    def shape_of_reply(self, value: Any) -> str:
        """Return a text that is the same for a reply's part in both runs."""
        return _canonical(self._shape(value, "", Origin.REPLY, self._back, []))

    def _shape(
        self, value: Any, key: str, origin: Origin, back: Replacements | None, found: list[Value]
    ) -> Any:
        """Return a JSON value with a kind in place of each volatile value, which joins `found`."""
        if isinstance(value, dict):
            return {
                name: self._shape(value[name], name, origin, back, found) for name in sorted(value)
            }
        if isinstance(value, list):
            return [self._shape(item, "", origin, back, found) for item in value]
        if isinstance(value, str):
            if back:
                value = back.in_text(value)
            text = value
        elif key and isinstance(value, int | float):
            text = f"{key}: {value}"  # Its name tells whether a number is a timing.
        else:
            return value
        parts = self._scanner.split(text, origin)
        if len(parts) == 1:
            return value
        shape = []
        for part in parts:
            if isinstance(part, Value):
                found.append(part)
                shape.append(part.kind.value)
            else:
                shape.append(part)
        return {"\0": shape}


def _has_zero_or_one(value: Any) -> bool:
    """Tell whether a JSON value has a number or truth value that equals one of the other type."""
    if isinstance(value, dict):
        return any(_has_zero_or_one(item) for item in value.values())
    if isinstance(value, list):
        return any(_has_zero_or_one(item) for item in value)
    return value in (0, 1)


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _digest(data: bytes) -> bytes:
    return sha256(data).digest()[:16]


def _masks_to(text: str, kept: list[str]) -> bool:
    """Tell whether masking some short stretches of a text leaves just what was `kept`."""
    if not text.startswith(kept[0]) or not text.endswith(kept[-1]):
        return False
    position = len(kept[0])
    for count, stretch in enumerate(kept[1:], 2):
        if count == len(kept):
            start = len(text) - len(stretch)
        else:
            start = text.find(stretch, position + 1)
        hidden = text[position:start]
        if not 0 < start - position <= _LONGEST_MASKED or "\\n" in hidden or '", "' in hidden:
            return False
        position = start + len(stretch)
    return True
