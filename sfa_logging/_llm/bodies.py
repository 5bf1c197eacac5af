"""Parsing a request's body. Most repeat the one before and add a turn, so only that is parsed."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, NamedTuple

from sfa_logging._base.process_wide import ProcessWide
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.framing import parse_body
from sfa_logging._masking.parsing import DECODER

_KEYS = "|".join(sorted({key for wire in WIRES.values() for key in wire.body_keys}))
_TURNS = re.compile(rf'"(?<!\\")({_KEYS})": ?\[(?={{)')
_WORTH_KEEPING = range(20_000, 8 * MEGABYTE)  # characters


class _Start(NamedTuple):
    """A body as far as the last of its turns, which are `members[key]`."""

    text: str
    members: dict[str, Any]
    key: str


class Bodies(ProcessWide):
    def __init__(self) -> None:
        self._last: _Start | None = None

    def parse(self, text: str) -> Any:
        """Return what `parse_body` does. It shares turns with other bodies, and must not change."""
        with suppress(ValueError, RecursionError):
            if len(text) in _WORTH_KEEPING and (start := self._start_of(text)):
                return self._go_on(start, text)
        # Its depth is bounded as it is masked, where only its new messages are looked at.
        return parse_body(text, DECODER.decode)

    def _start_of(self, text: str) -> _Start | None:
        if (last := self._last) and text.startswith(last.text):
            return last
        if found := _TURNS.search(text):
            opening = text[: found.end()]
            members = DECODER.decode(opening + "]}")  # which fails if the list is an inner one
            return _Start(opening, members, found[1])
        return None

    def _go_on(self, start: _Start, text: str) -> dict[str, Any]:
        # Stand-ins for what is known make each of the two rests a JSON value of its own.
        known = start.members[start.key]
        rest = ("[{}" if known else "[{},") + text[len(start.text) :]
        (_, *added), end = DECODER.raw_decode(rest)
        later: dict[str, Any] = DECODER.decode(f'{{"{start.key}":"known"{rest[end:]}')
        if later.pop(start.key) != "known":
            raise ValueError("the key comes twice")
        members = {**start.members, start.key: known + added}
        self._last = _Start(text[: end - len(rest) - 1], members, start.key)
        return members | later
