"""Finding the runs that said something, and the call at which each first said it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from sfa_logging._base.text import CUT
from sfa_logging._files.store import FileStore
from sfa_logging._history.grep_sieve import ByteSieve
from sfa_logging._history.texts import RunText, TextKind, readings_of, texts_of
from sfa_logging._journal.file import journal_folder
from sfa_logging._journal.finder import RunFinder, entry_for
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.naming import FileFinder
from sfa_logging._log.query import Query

_LONGEST_EXCERPT = 200
_CHARACTERS_BEFORE = 50


class TextSearch(NamedTuple):
    """What is sought. `tool` is a tool's name, or "" for any tool, if only tools are searched."""

    pattern: re.Pattern[str]
    tool: str | None = None
    only_errors: bool = False
    only_calls: bool = False  # of LLM calls and tools

    def covers(self, text: RunText) -> bool:
        """Tell whether a text is of a kind that is searched."""
        if self.only_errors and not text.is_error:
            return False
        if self.only_calls and not text.is_part_of_a_call:
            return False
        if self.tool is None:
            return True
        if self.tool == "":
            return text.tool is not None or text.kind is TextKind.RESULT
        return self.tool in (text.tool or "").split(", ")


def compile_pattern(text: str, *, is_literal: bool, ignore_case: bool) -> re.Pattern[str]:
    """Compile what `sfa-log grep` is to search for.

    Raises `ValueError` with advice if the text is no regular expression.
    """
    flags = re.MULTILINE
    if ignore_case:
        flags |= re.IGNORECASE
    if is_literal:
        text = re.escape(text)
    try:
        return re.compile(text, flags)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"the pattern is not valid: {error}. -F takes it as plain text") from None


class TextHit(NamedTuple):
    """One text with a match. `line` is the part around it of its first new line that matches."""

    run: RecordedRun
    text: RunText
    line: str
    start: int  # of the match, in `line`
    end: int
    more_lines: int  # how many further new lines of the text match

    def as_json(self) -> dict[str, Any]:
        """Return it as `sfa-log grep --json` prints it."""
        return {
            "runId": self.run.run_id,
            "agent": self.run.agent,
            "call": self.text.call,
            "where": self.text.kind.value,
            "tool": self.text.tool,
            "text": self.line,
            "moreLines": self.more_lines,
        }


class RunSieve:
    """Tells by the bytes of a run's files whether the run may have a match."""

    def __init__(self, finder: RunFinder, search: TextSearch, query: Query | None = None) -> None:
        self._is_off = isinstance(finder, FileFinder)  # which has only a few runs
        self._text_sieve = ByteSieve(search.pattern)
        self._owner_sieve = None
        if query and (query.agent or query.session):
            owner = f"{query.agent or ''} {query.session or ''}"
            self._owner_sieve = ByteSieve(re.compile(re.escape(owner)))
        self._folder = journal_folder(finder.log_path)
        self._store = FileStore(self._folder)
        # Listing these once is quicker than trying to open them for each run.
        self._manifests = _names_in(self._store.manifests_folder)
        self._beside_journals = _names_in(self._folder)

    def passes(self, run_id: str) -> bool:
        if self._is_off:
            return True
        stem = self._folder + os.sep + run_id
        paths = [stem + ".jsonl"]
        if run_id + ".out" in self._beside_journals:  # It is running, or was killed.
            paths.append(stem + ".out")
        if run_id + ".jsonl" in self._manifests:
            paths.append(self._store.manifest_path(run_id))
        if not any(map(self._text_sieve.passes, paths)):
            return False
        return self._owner_sieve is None or self._owner_sieve.passes(paths[0])


def _names_in(folder: str) -> set[str]:
    with suppress(OSError):
        return set(os.listdir(folder))
    return set()


def search_runs(finder: RunFinder, search: TextSearch, query: Query) -> Iterator[TextHit]:
    """Yield the hits in the runs that match a query, the latest run first. Replays are left out.

    A worker, such as a member of a pool, is also searched if the run that started it matches.
    """
    recorded_ids = cache(finder.run_ids)  # They are listed only if a worker needs them.

    @cache
    def owner_matches(owner_id: str | None) -> bool:
        if owner_id and owner_id in recorded_ids():
            with finder.passing_over(owner_id):
                return query.matches(entry_for(finder.load(owner_id)))
        return False

    def is_chosen(run: RecordedRun) -> bool:
        return query.matches(entry_for(run)) or (run.is_worker and owner_matches(run.parent_run_id))

    sieve = RunSieve(finder, search, query)
    for run_id in filter(sieve.passes, finder.ids(query.earliest_time)):
        hits = []
        with finder.passing_over(run_id):
            run = finder.load(run_id)
            is_copy = run.run_id != run_id  # The user has saved it under another name.
            if not is_copy and not run.is_replay and is_chosen(run):
                hits = hits_in(run, search)
        yield from hits


def hits_in(run: RecordedRun, search: TextSearch) -> list[TextHit]:
    """Return a run's hits in order. A line that the run repeats is a hit only the first time."""
    found = []
    for text in filter(search.covers, texts_of(run)):
        lines = _matching_lines(search.pattern, text.value)
        if lines:
            found.append((text._replace(value=None), lines))
    # A run's input is nearly always in a prompt too, and there it has a call.
    found.sort(key=lambda pair: (pair[0].kind is TextKind.INPUT, _place_of(pair[0])))
    hits = []
    seen: set[str] = set()
    for text, lines in found:
        if text.kind is not TextKind.PATH:  # Each change of a file is news.
            lines = [line for line in dict.fromkeys(lines) if line not in seen]
            seen.update(lines)
        if lines:
            line, start, end = _excerpt(search.pattern, lines[0])
            hits.append(TextHit(run, text, line, start, end, more_lines=len(lines) - 1))
    return sorted(hits, key=lambda hit: _place_of(hit.text))


def _place_of(text: RunText) -> tuple[int, float]:
    return text.call, text.time


def _matching_lines(pattern: re.Pattern[str], value: Any) -> list[str]:
    for reading in readings_of(value):
        if reading and pattern.search(reading):
            lines = [line for line in reading.split("\n") if line and pattern.search(line)]
            if lines:
                return lines
    return []


def _excerpt(pattern: re.Pattern[str], line: str) -> tuple[str, int, int]:
    """Return the part of a line around its first match, and where in that part the match is."""
    match = pattern.search(line)
    assert match
    first = min(len(line) - len(line.lstrip()), match.start())
    lead = ""
    if match.start() - first > _CHARACTERS_BEFORE and len(line) - first > _LONGEST_EXCERPT:
        first = match.start() - _CHARACTERS_BEFORE
        lead = CUT
    last = first + _LONGEST_EXCERPT
    excerpt = lead + line[first:last]
    start = len(lead) + match.start() - first
    end = len(lead) + min(match.end(), last) - first
    if last < len(line):
        excerpt += CUT
    return excerpt, start, end
