"""Saying why a request has no answer: how it differs from the nearest recorded one."""

from __future__ import annotations

import heapq
import operator
import re
import shlex
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

from sfa_logging._llm.differences import ABSENT, Difference, describe, differences, distance
from sfa_logging._llm.json_values import mapping
from sfa_logging._llm.volatile.kinds import Value
from sfa_logging._llm.volatile.origins import Origin
from sfa_logging._llm.volatile.sections import Section
from sfa_logging._llm.volatile.suggestions import suggest_patterns
from sfa_logging._masking.values import clean
from sfa_logging._replay.comparison import Match, RecordFacts
from sfa_logging._replay.pieces import (
    TOOL,
    Piece,
    RawPiece,
    RequestPieces,
    groups_of_turns,
    options_and_turns,
)
from sfa_logging._replay.pools import Asked, Pool, Recorded

_MASKED_VALUE = "a masked value"
_MOST_COMPARED = 20
# Only so many refusals are held against the whole record, to keep thousands of them linear.
_MOST_FULL_SEARCHES = 20


class RefusalExplainer:
    """Explains the refusals of one matcher."""

    def __init__(self, calls: Pool, facts: RecordFacts, *, is_exact: bool) -> None:
        self._calls = calls
        self._facts = facts
        self._is_exact = is_exact
        self._full_searches = 0

    def explain(self, asked: Asked, request: RequestPieces, servers: list[str], run_id: str) -> str:
        """Say why a request has no answer. `servers` are those whose answers it could have got."""
        api = asked.target.api
        same_api = self._calls.split("api", lambda call: [call.target.api]).get(api)
        if same_api is None and api == TOOL:
            return f"{run_id} has no call to a tool"
        if same_api is None:
            return f"{run_id} has no call to the {api} API"

        compared = []
        for recorded in self._near(same_api, asked, request, servers):
            compared.append((self._differences(recorded, asked, request, servers), recorded))
        found, nearest = min(compared, key=lambda pair: _remoteness(pair[0]))
        if not found:
            return (
                f"this request was answered {self._times_asked(nearest)} in {run_id}, and no more"
            )
        is_used_up = self._calls.first() is None
        if is_used_up and all(difference.is_appended for difference in found):
            return "the record ends before this request"
        return (
            f"this request is not in {run_id}. The nearest,"
            f" {nearest.label}, differs in:\n{describe(found)}{self._suggestion(found)}"
        )

    def _near(
        self, pool: Pool, asked: Asked, request: RequestPieces, servers: list[str]
    ) -> list[Recorded]:
        """Return the recorded calls that are worth a close look."""
        self._full_searches += 1
        if self._full_searches > _MOST_FULL_SEARCHES:
            for server in servers:
                alike = self._calls.with_shape(asked.target, server, request.shape_key)
                pool = alike or pool
            return list(islice(pool.waiting(), 2)) or pool.calls[-1:]
        shapes = [piece.shape for piece in request.pieces]

        def unlikeness(recorded: Recorded) -> tuple[int, bool]:
            old_shapes = [piece.shape for piece in recorded.pieces]
            unequal = sum(map(operator.ne, old_shapes, shapes))
            unequal += abs(len(shapes) - len(old_shapes))
            if recorded.target != asked.target or _has_other_secrets(recorded, asked):
                unequal += 1
            return unequal, pool.is_taken(recorded)

        return heapq.nsmallest(_MOST_COMPARED, pool.calls, key=unlikeness)

    def _times_asked(self, recorded: Recorded) -> str:
        key = recorded.request.exact_key
        same = self._calls.with_exact_key(recorded.target, recorded.server, key)
        if same is None or len(same.calls) == 1:
            return "once"
        return f"{len(same.calls)} times"

    def _suggestion(self, found: list[Difference]) -> str:
        """Return a line with `--volatile` flags that would let these differences pass, or ""."""
        if self._is_exact:
            return ""
        texts = []
        for path, old, new in found:
            if (
                path in ("model", "server", TOOL, _MASKED_VALUE)
                or not isinstance(old, str)
                or not isinstance(new, str)
            ):
                return ""
            texts.append((old, new))
        flags = [f"--volatile {shlex.quote(pattern)}" for pattern in suggest_patterns(texts)]
        if not flags:
            return ""
        return f"\nIf that changes by itself from run to run, add {' '.join(flags)}"

    def _differences(
        self, recorded: Recorded, asked: Asked, request: RequestPieces, servers: list[str]
    ) -> list[Difference]:
        """Return the differences that count, with the volatile values brought up to date."""
        old_body = recorded.call.shared_input
        found = list(_differences_in_target(recorded, asked, servers))
        if self._is_exact:
            return found + list(differences(clean(old_body), clean(asked.body)))

        match = Match(recorded, asked, self._facts)
        api = asked.target.api
        old_pieces = _placed_pieces(api, old_body, recorded.pieces)
        new_pieces = _placed_pieces(api, asked.body, request.pieces)
        for old, new in zip_longest(old_pieces, new_pieces):
            if old is None:
                found += new.as_missing_from_record()
            elif new is None:
                found += old.as_missing_now()
            elif old.piece.shape != new.piece.shape or not match.compare([(old.piece, new.piece)]):
                found += self._in_sections(old.sections(), new.sections(), match)
        return _in_order_of(asked.body, found)

    def _in_sections(
        self, old_sections: list[Section], new_sections: list[Section], match: Match
    ) -> Iterator[Difference]:
        for old, new in _paired_sections(old_sections, new_sections):
            for path, old_value, new_value in differences(old.value, new.value, new.path):
                if path != "model" and isinstance(old_value, str) and isinstance(new_value, str):
                    old_value = self._brought_up_to_date(old_value, new_value, old.origin, match)
                    if old_value == new_value:
                        continue
                elif self._is_volatile_number(path, old_value, new_value, old.origin, match):
                    continue
                yield Difference(path, old_value, new_value)

    def _is_volatile_number(
        self, path: str, old: Any, new: Any, origin: Origin, match: Match
    ) -> bool:
        if not isinstance(old, int | float) or not isinstance(new, int | float):
            return False
        key = path.rpartition(".")[2]
        new_text = f"{key}: {new}"
        return self._brought_up_to_date(f"{key}: {old}", new_text, origin, match) == new_text

    def _brought_up_to_date(self, old: str, new: str, origin: Origin, match: Match) -> str:
        """Return a recorded text with the new values that may stand in the place of its own."""
        scanner = self._facts.scanner
        old_parts = scanner.split(self._facts.values.unique_forward.in_text(old), origin)
        new_parts = scanner.split(new, origin)
        texts = []
        for old_part, new_part in zip_longest(old_parts, new_parts[: len(old_parts)]):
            if not isinstance(old_part, Value):
                texts.append(old_part)
            elif isinstance(new_part, Value) and match.agrees(old_part, new_part):
                texts.append(new_part.text)
            else:
                texts.append(old_part.text)
        return "".join(texts)


def _in_order_of(body: Any, found: list[Difference]) -> list[Difference]:
    """List the differences as the request has its keys, which is how its author reads it."""
    place_of_key = {key: place for place, key in enumerate(mapping(body))}

    def place(difference: Difference) -> int:
        key = re.split(r"[.\[]", difference.path)[0]
        return place_of_key.get(key, -1)

    return sorted(found, key=place)


def _remoteness(found: list[Difference]) -> tuple[int, bool, int]:
    """Return a key that sorts recorded calls by their differences, the nearest call first.

    The very same request to another server says more than a like one to the same server.
    """
    count, characters = distance(found)
    return count, not any(difference.path == "server" for difference in found), characters


def _differences_in_target(
    recorded: Recorded, asked: Asked, servers: list[str]
) -> Iterator[Difference]:
    """Yield what differs outside the request's body."""
    old, new = recorded.target, asked.target
    if old.model != new.model and new.api == TOOL:
        yield Difference(TOOL, old.model, new.model)
    elif old.model != new.model and "model" not in asked.body:
        yield Difference("model", old.model, new.model)
    if old.is_stream != new.is_stream and "stream" not in asked.body:
        yield Difference("stream", old.is_stream, new.is_stream)
    if _has_other_secrets(recorded, asked):
        yield Difference(_MASKED_VALUE, "one secret", "another")
    if recorded.server not in servers:
        yield Difference("server", recorded.server, asked.server)


def _has_other_secrets(recorded: Recorded, asked: Asked) -> bool:
    are_both_known = bool(recorded.fingerprint and asked.fingerprint)
    return are_both_known and recorded.fingerprint != asked.fingerprint


class _PlacedPiece:
    """A piece with its content, and where its request has that."""

    def __init__(self, piece: Piece, raw: RawPiece, key: str = "", first_index: int = 0) -> None:
        self.piece = piece
        self._raw = raw
        self._key = key
        self._first_index = first_index

    def sections(self) -> list[Section]:
        masked = self._raw._replace(content=clean(self._raw.content))
        return masked.sections(self._key, self._first_index).compared

    def as_missing_from_record(self) -> list[Difference]:
        return [Difference(path, ABSENT, turn) for path, turn in self._turns()]

    def as_missing_now(self) -> list[Difference]:
        return [Difference(path, turn, ABSENT) for path, turn in self._turns()]

    def _turns(self) -> Iterator[tuple[str, Any]]:
        for index, turn in enumerate(self._raw.content, self._first_index):
            yield f"{self._key}[{index}]", clean(turn)


def _placed_pieces(api: str, body: Any, pieces: tuple[Piece, ...]) -> Iterator[_PlacedPiece]:
    options, key, turns = options_and_turns(api, body)
    yield _PlacedPiece(pieces[0], options)
    groups = groups_of_turns(turns)
    for (start, end), earlier, piece in zip(groups, pieces, pieces[1:], strict=False):
        yield _PlacedPiece(
            piece, RawPiece(api, turns[start:end], call_ids=earlier.call_ids), key, start
        )


def _paired_sections(old: list[Section], new: list[Section]) -> Iterator[tuple[Section, Section]]:
    """Pair options by their names, and the parts of turns by their order."""
    are_options = not any("[" in section.path for section in old + new)
    pairs: list[tuple[Section | None, Section | None]] = list(zip_longest(old, new))
    if are_options:
        old_by_name = {section.path: section for section in old}
        new_by_name = {section.path: section for section in new}
        pairs = [
            (old_by_name.get(name), new_by_name.get(name)) for name in old_by_name | new_by_name
        ]
    for one, other in pairs:
        if one and other:
            yield one, other
        elif one:
            yield one, one._replace(value=ABSENT)
        elif other:
            yield other._replace(value=ABSENT), other
