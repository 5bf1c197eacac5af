"""Comparing the values of one request with those of one recorded request.

"Old" is of the recorded run, and "new" of this one. The values are the volatile parts of a request,
such as times, paths and ids. An identity is a value that names one thing, so that each old one is
paired with one new one for the whole replay.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator
from functools import cached_property

from sfa_logging._base.runtime import now
from sfa_logging._llm.messages import reply_messages
from sfa_logging._llm.volatile.folders import name_of
from sfa_logging._llm.volatile.kinds import IDENTITIES, Kind, ToleratedChange, Value
from sfa_logging._llm.volatile.moments import Clocks, utc_offset_in
from sfa_logging._llm.volatile.scanner import Scanner
from sfa_logging._replay.mapping import SHORT_HASH_LENGTHS, MappedValue, ValueMap
from sfa_logging._replay.pieces import Piece
from sfa_logging._replay.pools import Asked, Recorded

_SHORTEST_NAME = 8  # of a temporary folder, for it to be mapped without its path
_FULL_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_ABOUT_PROCESSES = re.compile(r"(?i)kill|pg?id|proc|signal|stop|terminate|wait|-p\b")


class RecordFacts:
    """What a comparison needs to know of the whole record, and of the replay so far."""

    def __init__(
        self, calls: list[Recorded], recorded_values: set[str], scanner: Scanner, values: ValueMap
    ) -> None:
        self._calls = calls
        self.recorded_values = recorded_values
        self.scanner = scanner
        self.values = values

    @cached_property
    def pids_in_answers(self) -> set[str]:
        """The numbers in the recorded answers that may be process ids.

        Such an id must not differ between the runs. A bare number cannot be replaced in an answer,
        and a `kill` with the old one would hit another process.
        """
        numbers: set[str] = set()
        for recorded in self._calls:
            for message in reply_messages(recorded.call.shared_output):
                numbers.update(_possible_pids(message.content))
                for call in message.tool_calls:
                    numbers.update(_possible_pids(f"{call.name} {call.arguments}"))
        return numbers


def _possible_pids(text: str) -> Iterator[str]:
    """Yield the numbers of over three digits, or all numbers if the text is about processes.

    In a container, process ids are as short as line numbers.
    """
    is_about_processes = _ABOUT_PROCESSES.search(text)
    for number in re.findall(r"\d+", text):
        if is_about_processes or len(number) > 3:
            yield number


class Match:
    """A recorded call that may answer a request, and what follows if it does."""

    def __init__(self, recorded: Recorded, asked: Asked, facts: RecordFacts) -> None:
        self.recorded = recorded
        self.learnt: dict[str, MappedValue] = {}  # by the recorded value
        self.tolerated: list[ToleratedChange] = []
        self.guesses = 0  # how often a rule was needed that is only a guess
        self._asked = asked
        self._facts = facts
        self._new_values: set[str] = set()

    def compare(self, pairs: Iterable[tuple[Piece, Piece]]) -> bool:
        """Tell whether pieces of one shape differ only in what the rules allow."""
        unexplained = []
        for old_piece, new_piece in pairs:
            for old, new in zip(old_piece.values, new_piece.values, strict=True):
                if self.agrees(old, new):
                    continue
                if old.kind not in IDENTITIES:
                    return False
                unexplained.append((old, new))
            self._note_what_was_set_aside(old_piece, new_piece)
        # A task may name an id that a later part of the request shows to be this run's.
        return all(self._new_for(old.text) == new.text for old, new in unexplained)

    def _note_what_was_set_aside(self, old: Piece, new: Piece) -> None:
        """List as tolerated any difference in the parts that are left out of the comparison."""
        if old.set_aside == new.set_aside:
            return
        for key in old.set_aside | new.set_aside:
            if old.set_aside.get(key) != new.set_aside.get(key):
                rule, what = key
                self.tolerated.append(ToleratedChange(f"{rule} ({what})", "", ""))

    def agrees(self, old: Value, new: Value) -> bool:
        """Tell whether one value can stand for the other, and if so remember that it does."""
        facts = self._facts
        known = self._new_for(old.text)
        is_own_folder = old.kind is Kind.PATH and facts.scanner.folders.is_own(old.text)
        is_identity = old.kind in IDENTITIES and not is_own_folder
        if new.text in (old.text, known):
            if is_identity and known is None:
                self.learn(old.text, new.text)
            return True
        if is_identity and (known or self._is_spoken_for(new.text)):
            return False
        rule = facts.scanner.rule_for(old, new, self.clocks)
        if rule is None:
            return False
        if old.kind is Kind.PROCESS_ID and re.split(r"\D", old.text)[-1] in facts.pids_in_answers:
            return False

        self.tolerated.append(ToleratedChange(rule.name, old.text, new.text))
        if rule.is_guess:
            self.guesses += 1
        if is_identity:
            self.learn(old.text, new.text, is_unique=True)
            self._learn_short_forms(old, new)
        elif is_own_folder or old.kind is Kind.USERS_OWN:
            self.learn(old.text, new.text)
        return True

    def learn(self, old: str, new: str, *, is_unique: bool = False) -> None:
        self.learnt[old] = MappedValue(new, is_unique)
        self._new_values.add(new)

    def _learn_short_forms(self, old: Value, new: Value) -> None:
        """Also map a folder's bare name, or the starts of a commit's hash, as a model may use."""
        pairs = []
        if old.kind is Kind.PATH and len(name_of(old.text)) >= _SHORTEST_NAME:
            pairs = [(name_of(old.text), name_of(new.text))]
        elif _FULL_HASH.fullmatch(old.text):
            pairs = [(old.text[:length], new.text[:length]) for length in SHORT_HASH_LENGTHS]
        for old_form, new_form in pairs:
            if self._new_for(old_form) is None:
                self.learn(old_form, new_form, is_unique=True)

    def _new_for(self, old: str) -> str | None:
        if old in self.learnt:
            return self.learnt[old].new
        return self._facts.values.new_for.get(old)

    def _is_spoken_for(self, new: str) -> bool:
        """Tell whether a new value occurs in the record, or stands for an old one already."""
        facts = self._facts
        return (
            new in facts.recorded_values or new in facts.values.old_for or new in self._new_values
        )

    @cached_property
    def clocks(self) -> Clocks:
        """The clocks as the programs see them, which a test may have faked."""
        run = self.recorded.run
        was_ahead = run.process.get("clockAhead", 0)
        is_ahead = time.time() - now()
        return Clocks(
            old_start=run.start_time + was_ahead,
            old_call=self.recorded.call.start_time + was_ahead,
            new_start=self._asked.start_time + is_ahead,
            new_call=time.time(),
            old_offset=utc_offset_in(run.process),
        )
