"""Looking a request up in the record, which is loaded and indexed only when it is first needed.

A matcher finds, among some recorded calls, the one that fits a request. A reading of a request is a
form in which the record may have it, such as with the recorded folder in place of ours.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from sfa_logging._llm.volatile.folders import Places, RunFolders, name_of
from sfa_logging._llm.volatile.scanner import Scanner, given_to
from sfa_logging._masking.text import MASK
from sfa_logging._masking.values import clean
from sfa_logging._program import RunState
from sfa_logging._replay.comparison import Match
from sfa_logging._replay.folders import AnswerRewriter, FolderMapping
from sfa_logging._replay.matching import Matcher
from sfa_logging._replay.pools import (
    Agent,
    AmbiguousError,
    Asked,
    NotRecordedError,
    Target,
    name_of_call,
)
from sfa_logging._replay.source import Call, ReplaySource
from sfa_logging._replay.state import ReplayState
from sfa_logging._replay.wrappers import wrappers_folder
from sfa_logging._scratch.spellings import FolderMove


def asked_by(run: RunState, target: Target, body: Any, server: str = "") -> Asked:
    """Describe a request of this process for a matcher."""
    arguments = tuple(str(argument) for argument in clean(sys.argv)[1:])
    agent = Agent(tuple(run.call_chain), arguments)
    return Asked(target, body, agent, run.start_time, server)


class RecordLookup:
    """The recorded run and its matchers. It spells our folders as the recorded ones for them."""

    def __init__(self, state: ReplayState) -> None:
        self._state = state
        self._loading = threading.RLock()
        self._source: ReplaySource | None = None
        self._matchers: dict[str, Matcher] = {}

    def after_fork(self) -> None:
        self._loading = threading.RLock()

    def use_source(self, source: ReplaySource) -> None:
        """Take the record from the first process, which has read it to open the ledger."""
        self._source = source

    @property
    def source(self) -> ReplaySource:
        """The record. Raises `NotRecordedError` if the replay could not be set up."""
        if self._state.setup_error:
            raise NotRecordedError(self._state.setup_error)
        with self._loading:
            if self._source is None:
                opening = self._state.tally.opening
                self._source = ReplaySource.find(opening["log"], opening["reference"])
            return self._source

    def matcher(self, name: str, list_calls: Callable[[], Iterable[Call]], mode: str) -> Matcher:
        """Return a matcher for some of the recorded calls. It is built once for each `name`."""
        with self._loading:
            if name not in self._matchers:
                tally = self._state.tally
                calls = list_calls()
                self._matchers[name] = Matcher(
                    calls, mode, self._new_scanner(), tally.taken, tally.values
                )
            return self._matchers[name]

    def matcher_by_content(self, name: str, list_calls: Callable[[], Iterable[Call]]) -> Matcher:
        """Return a matcher that compares contents, even under `--match order`.

        Otherwise an email to somebody else could pass for the recorded one.
        """
        mode = self._state.config.match
        if mode == "order":
            mode = "tolerant"
        return self.matcher(name, list_calls, mode)

    def _new_scanner(self) -> Scanner:
        top = self.source.top
        our_places = self._state.tally.opening["places"]
        new_places = Places.of(self._folders.in_scratch_as_recorded(our_places))
        folders = RunFolders(Places.of(top.process), new_places, name_of(our_places["cwd"] or ""))
        given = given_to(top.process, [top.input, self._recorded_stdin])
        config = self._state.config
        fixed_files: tuple[str, ...] = ()
        if config.scratch:
            fixed_files = config.scratch.own_code
        return Scanner(folders, config.volatile, given, fixed_files)

    @cached_property
    def _recorded_stdin(self) -> str:
        return "".join(event["text"] for event in self.source.top.events("run.stdin"))

    @cached_property
    def _folders(self) -> FolderMapping:
        scratch = self._state.config.scratch
        moves = None
        if scratch:
            moves = tuple(FolderMove(old, new) for old, new in scratch.moves)
        first_cwd = self._state.tally.opening["places"]["cwd"] or os.sep
        wrappers = wrappers_folder(self._state.ledger.folder)
        return FolderMapping(self.source.top, moves, first_cwd, wrappers)

    def find(self, matcher: Matcher, asked: Asked) -> Match | None:
        """Return the answer to give, or None; or raise `NotRecordedError` with a plainer cause."""
        for reading in self._folders.readings_of(asked):
            match = matcher.find(reading)
            if match:
                return match
        return None

    def with_fingerprint(self, asked: Asked, make_fingerprint: Callable[[], str]) -> Asked:
        """Add the fingerprint of a request's masked values, unless some of those are unknown.

        That is so if the program passes on a mask that it has got in a recorded answer.
        """
        if MASK in str(asked.body) and self._state.caught_up().masked:
            return asked
        with suppress(OSError):  # Without the key, the record's fingerprints are of no use either.
            return replace(asked, fingerprint=make_fingerprint())
        return asked

    def find_unambiguous(self, matcher: Matcher, asked: Asked) -> Match | None:
        """Find a tool call or side request. None means that it surely is not in the record."""
        try:
            return self.find(matcher, asked)
        except AmbiguousError:
            raise  # One of the candidates may be this very call, so it must not be made again.
        except NotRecordedError:
            return None

    def has(self, matcher: Matcher, asked: Asked) -> bool:
        """Tell whether any recorded call fits a request."""
        return any(matcher.has(reading) for reading in self._folders.readings_of(asked))

    def explain(self, matcher: Matcher, asked: Asked) -> str:
        """Say how a request differs from the nearest recorded one."""
        likeliest_reading = next(self._folders.readings_of(asked))
        return matcher.explain(likeliest_reading, self._state.recorded_run_id)

    def has_unused(self, recorded: Iterable[Call], name: str) -> bool:
        """Tell whether any of these tool calls or exchanges has this name and is still unused."""
        of_that_name = [name_of_call(call, run) for call, run in recorded if call.name == name]
        return not self._state.caught_up().taken.issuperset(of_that_name)

    def rewriter(self, match: Match, asked: Asked) -> AnswerRewriter:
        """Write a match's mapped values to the ledger, and return what puts them in its answer."""
        if match.learnt or match.tolerated:
            self._state.ledger.write(learnt=match.learnt, tolerated=match.tolerated)
        return self._folders.rewriter(match.recorded.run, asked, self._state.tally.values.forward)
