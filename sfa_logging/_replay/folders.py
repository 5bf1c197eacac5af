"""Keeping a replayed program out of the recorded folder while it works in another one.

An answer gets the program's folder in place of the recorded one, in every spelling, and a request
gets the recorded one back before it is compared. An answer that would still lead into the recorded
folder is refused.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from sfa_logging._base.scratch_place import is_inside
from sfa_logging._files.location import find_work_tree, is_too_wide
from sfa_logging._journal.model import RecordedRun
from sfa_logging._replay.locations import RecordedLocation
from sfa_logging._replay.mapping import Replacements, texts_in
from sfa_logging._replay.pools import Agent, Asked, NotRecordedError
from sfa_logging._replay.wildcards import widened_path_in
from sfa_logging._replay.wrappers import without_wrappers
from sfa_logging._scratch.remotes import STAND_IN_MARK, with_real_remotes, with_stand_ins_of
from sfa_logging._scratch.spellings import FolderMove, FolderSpellings, leads_into
from sfa_logging._scratch.temporary import root_above


class FolderMapping:
    """One process's mapping between the folders of the recorded run `top` and its own.

    A launcher that made a scratch copy gives the `fixed_moves`. Otherwise they are judged anew at
    each request, since a test may change into another folder. `first_cwd` is where the replay's
    first process began, and `wrappers` the folder of its scripts for curl and the like.
    """

    def __init__(
        self,
        top: RecordedRun,
        fixed_moves: tuple[FolderMove, ...] | None,
        first_cwd: str,
        wrappers: str,
    ) -> None:
        self._top = top
        self._fixed_moves = fixed_moves
        self._first_cwd = first_cwd
        self._wrappers = wrappers
        self._locations: dict[RecordedRun, RecordedLocation] = {}
        self._cache: dict[tuple[FolderMove, ...], FolderSpellings] = {}
        self._in_use = self._spellings(fixed_moves or ())

    def in_scratch_as_recorded(self, value: Any) -> Any:
        """Return a JSON value with the recorded folder in the place of a scratch copy."""
        return self._spellings(self._fixed_moves or ()).to_old(value)

    def readings_of(self, asked: Asked) -> Iterator[Asked]:
        """Yield the forms in which the record may have a request, the likeliest first."""
        yield from self._readings_of_remotes(asked)
        if self._wrappers in str(asked.body):
            body = _with_texts_changed(asked.body, partial(without_wrappers, self._wrappers))
            yield from self._readings_of_remotes(replace(asked, body=body))

    def _readings_of_remotes(self, asked: Asked) -> Iterator[Asked]:
        """Yield the readings with recorded git URLs for our stand-ins', and then those without."""
        if self._fixed_moves is not None and STAND_IN_MARK in str(asked.body):
            body = _with_texts_changed(asked.body, with_real_remotes)
            yield from self._readings_of_folders(replace(asked, body=body))
            recorded_root = root_above(self._location(self._top).work_folder)
            if recorded_root:  # The record is a replay's, which had stand-ins of its own.
                body = _with_texts_changed(asked.body, partial(with_stand_ins_of, recorded_root))
                yield from self._readings_of_folders(replace(asked, body=body))
        yield from self._readings_of_folders(asked)

    def _readings_of_folders(self, asked: Asked) -> Iterator[Asked]:
        """Yield a request mapped by the latest answer's folders, unmapped, and mapped anew."""
        if self._in_use.moves:
            yield _as_recorded(asked, self._in_use)
        yield asked
        guess = self._spellings(self._moves_for(self._top, asked))
        if guess.moves and guess is not self._in_use:
            yield _as_recorded(asked, guess)

    def rewriter(self, run: RecordedRun, asked: Asked, learnt: Replacements) -> AnswerRewriter:
        """Return what puts this run's ids and folders into an answer of a recorded run.

        Later requests are first read by the same folders, and `learnt` is kept from changing them.
        """
        self._in_use = self._spellings(self._moves_for(run, asked))
        for spelling in self._in_use.new_for:
            learnt.add(spelling, spelling)  # so that a mapped home folder does not take it along
        location = self._location(run)
        unmapped = ""
        if self._fixed_moves is None and not location.is_too_wide():
            is_mapped = any(move.old == location.work_folder for move in self._in_use.moves)
            if not is_mapped and self._todays_folder(location, asked) != location.work_folder:
                unmapped = location.work_folder
        scratch_copy = None
        if self._fixed_moves:
            scratch_copy = self._fixed_moves[0].new
        return AnswerRewriter(learnt, self._in_use, unmapped, scratch_copy)

    def _location(self, run: RecordedRun) -> RecordedLocation:
        if run not in self._locations:
            self._locations[run] = RecordedLocation.of(run)
        return self._locations[run]

    def _spellings(self, moves: tuple[FolderMove, ...]) -> FolderSpellings:
        if moves not in self._cache:
            self._cache[moves] = FolderSpellings(moves, self._location(self._top).home)
        return self._cache[moves]

    def _moves_for(self, run: RecordedRun, asked: Asked) -> tuple[FolderMove, ...]:
        """Pair the folder of the run that has the answer with ours, and the top run's likewise."""
        if self._fixed_moves is not None:
            return self._fixed_moves
        own = self._location(run)
        top = self._location(self._top)
        pairs = [(own, self._todays_folder(own, asked))]
        if top.work_folder != own.work_folder:
            pairs.append((top, _counterpart(top, self._first_cwd)))
        moves = []
        for location, folder in pairs:
            if location.is_too_wide() or is_too_wide(folder) or folder == location.work_folder:
                continue
            moves.append(FolderMove(location.work_folder, folder))
            if location.shell_cwd and location.cwd == location.work_folder:
                moves.append(FolderMove(location.shell_cwd, folder))
        return tuple(moves)

    def _todays_folder(self, location: RecordedLocation, asked: Asked) -> str:
        """Return the folder that this process works in, in place of a recorded one."""
        try:
            cwd = os.path.realpath(os.getcwd())
        except OSError:
            cwd = self._first_cwd
        first = _counterpart(location, self._first_cwd)
        if cwd == self._first_cwd or find_work_tree(cwd) not in (None, find_work_tree(first)):
            return _counterpart(location, cwd)
        # It has changed into a plain folder. That may be a part of its own, or a temporary one
        # from which it goes on naming its own.
        is_top = location.work_folder == self._location(self._top).work_folder
        if is_top and (is_inside(cwd, first) or leads_into(str(asked.body), first)):
            return first
        return _counterpart(location, cwd)


def _counterpart(location: RecordedLocation, cwd: str) -> str:
    """Return what stands for a recorded work folder, for a program that now runs in `cwd`."""
    if cwd == location.cwd:
        return location.work_folder
    work_tree = find_work_tree(cwd)
    if work_tree == location.work_folder:
        return location.work_folder
    below = location.cwd.removeprefix(location.work_folder)
    if is_inside(location.cwd, location.work_folder) and below and cwd.endswith(below):
        return cwd.removesuffix(below)
    if not below and work_tree != cwd:
        return cwd  # The run may have worked in a subfolder of a repository that we cannot see.
    if work_tree and not is_too_wide(work_tree):
        return work_tree
    return cwd


def _as_recorded(asked: Asked, spellings: FolderSpellings) -> Asked:
    arguments = tuple(spellings.to_old(list(asked.agent.arguments)))
    agent = Agent(asked.agent.chain, arguments)
    return replace(asked, body=spellings.to_old(asked.body), agent=agent)


def _with_texts_changed(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of a JSON value with each text changed."""
    if isinstance(value, dict):
        return {key: _with_texts_changed(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts_changed(item, change) for item in value]
    if isinstance(value, str):
        return change(value)
    return value


class _FolderReplacements(Replacements):
    """Replaces folders by their spellings, also where a stream has cut a path into pieces."""

    def __init__(self, spellings: FolderSpellings) -> None:
        super().__init__()
        self._by = spellings.new_for
        self._spellings = spellings

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        return self._spellings.find_old(text)


class AnswerRewriter:
    """Puts this run's ids and folders into a recorded answer.

    `unmapped_folder` is a recorded folder that nothing stands for, and that it must not name.
    Only in `scratch_copy` may a masked value act as a wildcard.
    """

    def __init__(
        self,
        learnt: Replacements,
        spellings: FolderSpellings,
        unmapped_folder: str,
        scratch_copy: str | None,
    ) -> None:
        self._learnt = learnt
        self._spellings = spellings
        self._unmapped_folder = unmapped_folder
        self._scratch_copy = scratch_copy

    def in_events(self, events: list[Any]) -> None:
        """Change a list of JSON values in place, or raise `NotRecordedError`."""
        self._learnt.in_events(events)
        if self._spellings.moves:
            _FolderReplacements(self._spellings).in_events(events)
        for slots in texts_in(events):
            text = "".join(owner[key] for owner, key in slots)
            pattern = widened_path_in(text, self._scratch_copy)
            if pattern:
                raise NotRecordedError(
                    f"its answer has a secret masked in {pattern}, which a shell would expand to"
                    " other files of yours"
                )
            folder = self._recorded_folder_in(text)
            if folder:
                raise NotRecordedError(
                    f"its answer leads into the recorded folder {folder}, while the program works"
                    " in another, and cannot be led there instead"
                )

    def _recorded_folder_in(self, text: str) -> str | None:
        if self._unmapped_folder and leads_into(text, self._unmapped_folder):
            return self._unmapped_folder
        return self._spellings.old_folder_in(text)
