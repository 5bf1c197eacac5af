"""Which runs are asked for. `matches` alone decides; `sieves` only saves parsing.

A sieve searches bytes. It may let a line through in vain, but never holds back one that matches.
JSON can spell any character as an escape, so a line also passes if it has an escape for a
character that is sought.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from sfa_logging._log.entry import Entry

_OUR_IDS = ("runId", "parentRunId", "replayOf")
# Characters that a line can hold in yet another form: short escapes, and replaced surrogates.
_UNSURE = '["\\\\/\x00-\x1f\ud800-\udfff\ufffd]'
# Lower-casing bytes knows only ASCII, and the Kelvin sign and a dotted I also give k and i.
_UNSURE_IN_ANY_CASE = '["\\\\/\x00-\x1fki]|[^\x00-\x7f]'
_UTC_SHAPE = r'\d{4}-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d(?:\.\d+)?Z"'


@dataclass(kw_only=True, slots=True)
class Query:
    """Every condition that is not None must hold. `since` and `until` are inclusive, in UTC."""

    agent: str | None = None
    session: str | None = None
    session_prefix: str | None = None
    run_prefix: str | None = None
    failed: bool | None = None
    since: datetime | None = None
    until: datetime | None = None
    text: str | None = None

    def __post_init__(self) -> None:
        self.text = self.text.lower() if self.text else None

    def matches(self, entry: Entry) -> bool:
        return (
            (self.agent is None or entry.agent == self.agent)
            and (self.session is None or entry.session_id == self.session)
            and (self.session_prefix is None or entry.session_id.startswith(self.session_prefix))
            and (self.run_prefix is None or (entry.run_id or "").startswith(self.run_prefix))
            and (self.failed is None or entry.failed == self.failed)
            and (self.since is None or entry.timestamp >= self.since)
            and (self.until is None or entry.timestamp <= self.until)
            and (self.text is None or any(self.text in text.lower() for text in _texts(entry)))
        )

    def sieves(self) -> list[Sieve]:
        """Return tests on bytes that every matching line passes, the most selective first."""
        sieves = [
            _for_value(self.session) if self.session else None,
            _for_value(self.session_prefix, whole=False) if self.session_prefix else None,
            _for_value(self.run_prefix, whole=False) if self.run_prefix else None,
            _for_value(self.agent) if self.agent else None,
            _for_period(self.since, self.until) if self.since or self.until else None,
            _for_failure() if self.failed else None,
            _for_text(self.text) if self.text else None,
        ]
        return [each for each in sieves if each]


def _texts(entry: Entry) -> Iterator[str]:
    values = [entry.record.get(key) for key in ("agent", "outputSummary", "inputSummary")]
    # Run ids hold the caller's name and nineteen digits, which would match by chance.
    values += [value for key, value in entry.meta.items() if key not in _OUR_IDS]
    while values:
        value = values.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, (dict, list)):
            values.extend(value.values() if isinstance(value, dict) else value)


class Sieve:
    """Passes the lines that hold `needle`, or an escape for one of its characters.

    `unless` is a pattern for what follows the needle where it does not count.
    """

    def __init__(self, needle: str, *, unless: str = "", any_case: bool = False) -> None:
        literal = needle.encode()
        characters = needle.strip('"') + (needle.upper() if any_case else "")
        units = set(characters.encode("utf-16-be").hex(" ", 2).split())
        found = f"{needle}(?!{unless})".encode() if unless else literal
        self._searches = [
            _finder(found) if unless else lambda block, start: block.find(literal, start),
            _finder(rf"\\u(?i:{'|'.join(sorted(units))})".encode()),
        ]
        self._escape = b"\\u00" if needle.isascii() else b"\\u"
        self._any_case = any_case

    def lines(self, block: bytes) -> list[bytes]:
        """Return the lines of a block that pass, in order."""
        if b"\0" in block:  # A log saved as UTF-16 must be reported, not seem to have no match.
            return block.split(b"\n")
        searched = block.lower() if self._any_case else block
        ends = {}
        # Most blocks have no escape, and from the end that is seen a third sooner.
        for find in self._searches[: 1 + (searched.rfind(self._escape) >= 0)]:
            end = 0
            while (hit := find(searched, end)) >= 0:
                end = block.find(b"\n", hit)
                if end < 0:
                    end = len(block)
                ends[block.rfind(b"\n", 0, hit) + 1] = end
        return [block[start : ends[start]] for start in sorted(ends)]


def _for_value(value: str, *, whole: bool = True) -> Sieve | None:
    """For lines with a string that is `value`, or begins with it."""
    piece = max(re.split(_UNSURE, value), key=len)
    needle = piece if piece != value else f'"{piece}"' if whole else f'"{piece}'
    return Sieve(needle) if piece else None


def _for_text(lower_case: str) -> Sieve | None:
    """For lines with a string that holds some text, in any case."""
    piece = max(re.split(_UNSURE_IN_ANY_CASE, lower_case), key=len)
    return Sieve(piece, any_case=True) if piece else None


def _for_failure() -> Sieve:
    return Sieve('"exitCode"', unless=": ?0[,}]")


def _for_period(since: datetime | None, until: datetime | None) -> Sieve:
    """For lines whose timestamp is not plainly outside. Lines need not be in order of time."""
    outside = [
        _digits_beyond(moment.isoformat()[:19], later)
        for moment, later in ((since, False), (until, True))
        if moment
    ]
    return Sieve('"timestamp"', unless=f': ?"(?={"|".join(outside)}){_UTC_SHAPE}')


def _digits_beyond(bound: str, later: bool) -> str:
    """Return a pattern for text of the same shape that sorts after `bound`, or before it."""
    pattern = "(?!)"
    for char in reversed(bound):
        pattern = char + pattern
        if char.isdigit():
            before, _, after = "0123456789".partition(char)
            if beyond := after if later else before:
                pattern = f"(?:[{beyond}]|{pattern})"
    return pattern


def _finder(pattern: bytes) -> Callable[[bytes, int], int]:
    search = re.compile(pattern).search
    return lambda block, start: match.start() if (match := search(block, start)) else -1
