"""Parsing a request's body. Most repeat the one before and add a turn, so only that is parsed."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, NamedTuple

from sfa_logging._base.cache import PrefixCache
from sfa_logging._base.runtime import ProcessWide
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._llm.framing import parse_body
from sfa_logging._masking.parsing import DECODER

_SHORTEST_KEPT = 20_000  # characters; a shorter body is parsed sooner than it is looked up
_LONGEST_KEPT = 8 * MEGABYTE
# The JSON around a list of turns. A body with its turns under another key is parsed whole.
_LIST_START = re.compile(r'"(?<!\\")(messages|input|contents)": ?\[(?={)')
_AFTER_LIST = re.compile(r'[ \t\r\n]*(?:,(?=[ \t\r\n]*")|(?=}))')


class _ParsedStart(NamedTuple):
    """A body as far as the last of its turns, without the bracket that closes their list."""

    length: int  # of its text
    members: dict[str, Any]  # those that come before the list of turns
    key: str  # of that list
    turns: list[Any]


class Bodies(ProcessWide):
    """Parses the bodies of this process's requests."""

    def __init__(self) -> None:
        self._recent: PrefixCache[_ParsedStart] = PrefixCache(_LONGEST_KEPT)

    def parse(self, text: str) -> Any:
        """Return a JSON object as a dict, and any other text as it is.

        The dict shares its turns with other bodies, so the caller must not change it.
        """
        if _SHORTEST_KEPT <= len(text) <= _LONGEST_KEPT:
            with suppress(ValueError, RecursionError):
                return self._parse_new_turns(text)
        # Its depth is bounded as it is masked, where only its new messages are looked at.
        return parse_body(text, DECODER.decode)

    def _parse_new_turns(self, text: str) -> dict[str, Any]:
        """Parse a body, and reuse the turns that a recent body began with.

        Raises `ValueError` if the text is no JSON object with a list of turns.
        """
        shared, known = self._recent.find(text)
        if known is None or shared < known.length:
            known = _parse_to_first_turn(text)
        # One empty object stands in for the known turns, so that the rest is a list of its own.
        stand_in = "[{}"
        if not known.turns:  # Otherwise the rest begins with a comma of its own.
            stand_in += ","
        (_, *new_turns), end_in_rest = DECODER.raw_decode(stand_in + text[known.length :])
        list_end = known.length + end_in_rest - len(stand_in)
        separator = _AFTER_LIST.match(text, list_end)
        if not separator:
            raise ValueError("the list of turns is followed by neither a member nor the end")
        later_members = DECODER.decode("{" + text[separator.end() :])
        parsed = known._replace(length=list_end - len("]"), turns=known.turns + new_turns)
        self._recent.keep(text[: parsed.length], parsed, parsed.length)
        return {**parsed.members, parsed.key: parsed.turns, **later_members}


def _parse_to_first_turn(text: str) -> _ParsedStart:
    found = _LIST_START.search(text)
    if not found:
        raise ValueError("it has no list of turns")
    members = DECODER.decode(text[: found.end()] + "]}")  # This fails for an inner list.
    return _ParsedStart(found.end(), members, key=found[1], turns=[])
