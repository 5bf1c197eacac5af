"""Finding the runs that a command's arguments name or filter.

A path among the arguments names a file from elsewhere, such as a pack. So each result comes with
the finder that it was read from, and the command goes on with that one.

A run's line is its one record in the execution log. A recorded run also has a journal, which
is the file of its events.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from sfa_logging._base.errors import NotFoundError
from sfa_logging._cli import log_path
from sfa_logging._cli.options import filters
from sfa_logging._cli.terminal import note
from sfa_logging._journal.finder import RunFinder, entry_for
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.naming import locate
from sfa_logging._log.entry import Entry, SkippedLines
from sfa_logging._log.query import Query
from sfa_logging._log.search import real_file, search

_GETTING_STARTED = """\
To log any program:     sfa-log run -- COMMAND
A Python program:       sfa-log python SCRIPT
From inside an agent:   logging.config.dictConfig(sfa_logging.SFA_CONFIG)"""


class NamedRun(NamedTuple):
    """A run that an argument names, and the finder that also has its subagents."""

    finder: RunFinder
    run: RecordedRun


class NamedSession(NamedTuple):
    """A session that an argument names, with its lines, newest first."""

    finder: RunFinder
    session_id: str
    entries: Iterable[Entry]


class FilteredRuns(NamedTuple):
    """The lines that pass a command's filters, newest first. They are read on demand."""

    finder: RunFinder
    query: Query
    entries: Iterator[Entry]


def local_finder(args: argparse.Namespace) -> RunFinder:
    """Return the finder of the log that the command uses.

    `args.finders` has all that the command has opened, so that `main` can report damaged files.
    """
    if not args.finders:
        args.finders.append(RunFinder(log_path(args)))
    finder: RunFinder = args.finders[0]
    return finder


def resolve_reference(args: argparse.Namespace, reference: str) -> tuple[RunFinder, str]:
    """Return the finder that an id, a prefix, `last` or a path leads to, and the name to ask it."""
    finder, name = locate(local_finder(args), reference)
    if finder not in args.finders:
        args.finders.append(finder)
    return finder, name


def named_run(args: argparse.Namespace, reference: str) -> NamedRun:
    """Load the run that an id, a prefix, `last` or a path names. Raises `NotFoundError`."""
    finder, name = resolve_reference(args, reference)
    return NamedRun(finder, finder.run(name))


def named_work(args: argparse.Namespace, reference: str) -> NamedRun:
    """Like `named_run`, but `last` passes over offline replays, whose work was thrown away."""
    named = named_run(args, reference)
    if reference != "last" or not named.run.is_replay:
        return named
    from sfa_logging._replay.source import ReplaySource

    try:
        return NamedRun(named.finder, ReplaySource.find(log_path(args), reference).top)
    except NotFoundError:
        return named


def named_session(args: argparse.Namespace, reference: str) -> NamedSession:
    """Find the session that an id, a prefix, `last` or a path names. Raises `NotFoundError`."""
    finder, name = resolve_reference(args, reference)
    session_id, entries = finder.session(name)
    return NamedSession(finder, session_id, entries)


def filtered_runs(args: argparse.Namespace) -> FilteredRuns:
    """Apply the options of `add_filters`. Killed runs, which have no line, are included."""
    if args.session is None:
        finder = local_finder(args)
        query = filters(args, finder, session_id=None)
        entries = finder.search(query)
    else:
        finder, session_id, session_entries = named_session(args, args.session)
        query = filters(args, finder, session_id)
        entries = filter(query.matches, session_entries)
    if query.label is not None:
        entries = _with_rotated_lines(finder, query, entries)
    entries = finder.with_killed(entries, query)
    limit = getattr(args, "limit", 0)
    if limit:
        entries = islice(entries, limit)
    return FilteredRuns(finder, query, entries)


def _with_rotated_lines(finder: RunFinder, query: Query, lines: Iterable[Entry]) -> Iterator[Entry]:
    """Add entries, made from their journals, for labelled runs whose lines were rotated away.

    A labelled run is never pruned, so its journal outlives its line.
    """
    entries = list(lines)
    logged = {entry.run_id for entry in entries}
    unlogged = query.labelled_ids.intersection(finder.run_ids()) - logged
    for run_id in unlogged:
        with finder.passing_over(run_id):
            run = finder.load(run_id)
            if run.exit_code is not None and query.matches(entry_for(run)):
                entries.append(entry_for(run))
    return iter(sorted(entries, key=lambda entry: entry.timestamp, reverse=True))


def explain_no_runs(args: argparse.Namespace, finder: RunFinder) -> None:
    """Say on stderr why `finder` found nothing; for an empty log, how to get started."""
    path = log_path(args)
    if finder.log_path != path:
        note("No run matches.")
    elif real_file(path) is None:
        note(f"{path} is a pipe or device, which keeps no history.")
    elif next(search(path, Query(), SkippedLines()), None):
        note("No run matches.")
    elif finder.skipped.count:
        note(f"No line of {path} is a run. The format is one JSON object a line, in UTF-8.")
    else:
        note(f"No runs in {path} yet.")
        print(f"\n{_GETTING_STARTED}", file=sys.stderr)
