"""Which runs are asked for. `matches` alone decides; `sieves` only saves parsing.

A sieve searches bytes. It may let a line through in vain, but never holds back one that matches.
JSON can spell any character as an escape, so a line also passes if it has an escape for a
character that is sought.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from datetime import datetime

from sfa_logging._log.byte_search import quickest_search
from sfa_logging._log.entry import Entry

# Like `bytes.find`: takes a block and a start, and gives a position or -1.
_Finder = Callable[[bytes, int], int]

_OUR_IDS = ("runId", "parentRunId", "replayOf")
# Characters that a line can hold in yet another form: short escapes, and replaced surrogates.
_UNSURE = '["\\\\/\x00-\x1f\ud800-\udfff\ufffd]'
# Lower-casing bytes knows only ASCII, and the Kelvin sign and a dotted I also give k and i.
_UNSURE_IN_ANY_CASE = '["\\\\/\x00-\x1fki]|[^\x00-\x7f]'
_UTC_SHAPE = r'\d{4}-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d(?:\.\d+)?Z"'


class Query:
    """Every condition that is not None must hold. `since` and `until` are inclusive, in UTC."""

    def __init__(
        self,
        *,
        agent: str | None = None,
        session: str | None = None,
        session_prefix: str | None = None,
        run_prefix: str | None = None,
        failed: bool | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        text: str | None = None,
        label: str | None = None,
    ) -> None:
        self.agent = agent
        self.session = session
        self.session_prefix = session_prefix
        self.run_prefix = run_prefix
        self.failed = failed
        self.since = since
        self.until = until
        self.text = text.lower() if text else None
        self.label = label
        self.labelled_ids: frozenset[str] = frozenset()  # of the runs that have `label`

    @property
    def earliest_time(self) -> float:
        """`since` in Unix seconds; 0 without one."""
        if self.since is None:
            return 0
        return self.since.timestamp()

    def matches(self, entry: Entry) -> bool:
        return (
            (self.agent is None or entry.agent == self.agent)
            and (self.session is None or entry.session_id == self.session)
            and (self.session_prefix is None or entry.session_id.startswith(self.session_prefix))
            and (self.run_prefix is None or (entry.run_id or "").startswith(self.run_prefix))
            and (self.label is None or entry.run_id in self.labelled_ids)
            and (self.failed is None or entry.failed == self.failed)
            and (self.since is None or entry.timestamp >= self.since)
            and (self.until is None or entry.timestamp <= self.until)
            and (self.text is None or any(self.text in text.lower() for text in _texts(entry)))
        )

    def sieves(self) -> list[Sieve]:
        """Return tests on bytes that every matching line passes, the most selective first."""
        sieves = []
        if self.session:
            sieves.append(_sieve_for_string(self.session))
        if self.session_prefix:
            sieves.append(_sieve_for_string(self.session_prefix, is_whole=False))
        if self.run_prefix:
            sieves.append(_sieve_for_string(self.run_prefix, is_whole=False))
        if self.label is not None:
            sieves.append(Sieve('"runId"'))
        if self.agent:
            sieves.append(_sieve_for_string(self.agent))
        if self.since or self.until:
            sieves.append(_sieve_for_period(self.since, self.until))
        if self.failed:
            sieves.append(Sieve('"exitCode"', unless=": ?0[,}]"))
        if self.text:
            sieves.append(_sieve_for_text(self.text))
        return [sieve for sieve in sieves if sieve]


def _texts(entry: Entry) -> Iterator[str]:
    """Yield the strings of a line in which `Query.text` is sought."""
    values = [entry.record.get(key) for key in ("agent", "outputSummary", "inputSummary")]
    # Run ids hold the caller's name and nineteen digits, which would match by chance.
    values += [value for key, value in entry.meta.items() if key not in _OUR_IDS]
    while values:
        value = values.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            values += value.values()
        elif isinstance(value, list):
            values += value


class Sieve:
    """Passes the lines that hold `needle`, or an escape for one of its characters.

    `unless` is a pattern for what follows the needle where it does not count.
    """

    def __init__(self, needle: str, *, unless: str = "", any_case: bool = False) -> None:
        self._contains = quickest_search()
        self._needle = needle.encode()
        self._any_case = any_case
        if unless:
            self._find_needle = _pattern_finder(f"{needle}(?!{unless})")
        else:
            self._find_needle = _text_finder(needle)
        characters = needle.strip('"')
        if any_case:
            characters += needle.upper()
        hex_codes = set(characters.encode("utf-16-be").hex(" ", 2).split())
        self._find_escape = _pattern_finder(rf"\\u(?i:{'|'.join(sorted(hex_codes))})")
        self._escape_start = b"\\u00" if needle.isascii() else b"\\u"

    def lines(self, block: bytes) -> list[bytes]:
        """Return the lines of a block that pass, in order."""
        if b"\0" in block:  # A log saved as UTF-16 must be reported, not seem to have no match.
            return block.split(b"\n")
        searched = block
        if self._any_case:
            searched = block.lower()
        # Most blocks have neither the needle nor an escape, which is quick to tell.
        finders = []
        if self._contains(searched, self._needle):
            finders.append(self._find_needle)
        if self._contains(searched, self._escape_start):
            finders.append(self._find_escape)
        line_ends = {}  # by the lines' starts
        for find in finders:
            hit = find(searched, 0)
            while hit >= 0:
                start = block.rfind(b"\n", 0, hit) + 1
                end = block.find(b"\n", hit)
                if end < 0:
                    end = len(block)
                line_ends[start] = end
                hit = find(searched, end)
        return [block[start : line_ends[start]] for start in sorted(line_ends)]


def _sieve_for_string(value: str, *, is_whole: bool = True) -> Sieve | None:
    """Pass the lines with a string that is `value`, or else one that begins with it."""
    longest_piece = max(re.split(_UNSURE, value), key=len)
    if not longest_piece:
        return None
    if longest_piece != value:
        return Sieve(longest_piece)
    if is_whole:
        return Sieve(f'"{value}"')
    return Sieve(f'"{value}')


def _sieve_for_text(lower_case: str) -> Sieve | None:
    """Pass the lines with a string that holds some text, in any case."""
    longest_piece = max(re.split(_UNSURE_IN_ANY_CASE, lower_case), key=len)
    if not longest_piece:
        return None
    return Sieve(longest_piece, any_case=True)


def _sieve_for_period(since: datetime | None, until: datetime | None) -> Sieve:
    """Pass the lines whose timestamp is not plainly outside. They need not be in order of time."""
    outside = []
    if since:
        outside.append(_pattern_beyond(since, is_later=False))
    if until:
        outside.append(_pattern_beyond(until, is_later=True))
    return Sieve('"timestamp"', unless=f': ?"(?={"|".join(outside)}){_UTC_SHAPE}')


def _pattern_beyond(bound: datetime, *, is_later: bool) -> str:
    """Return a pattern for the timestamps that are later than `bound`, or else earlier.

    Such a timestamp has the bound's digits up to some place, and there one that lies beyond.
    """
    pattern = "(?!)"  # The bound's own second does not match.
    for character in reversed(bound.isoformat()[: len("YYYY-MM-DDThh:mm:ss")]):
        pattern = character + pattern
        if character.isdigit():
            lower, _, higher = "0123456789".partition(character)
            beyond = higher if is_later else lower
            if beyond:
                pattern = f"(?:[{beyond}]|{pattern})"
    return pattern


def _text_finder(text: str) -> _Finder:
    wanted = text.encode()
    return lambda block, start: block.find(wanted, start)


def _pattern_finder(pattern: str) -> _Finder:
    search = re.compile(pattern.encode()).search

    def find(block: bytes, start: int) -> int:
        match = search(block, start)
        return match.start() if match else -1

    return find
