"""Options that several commands share, and reading the log as they ask."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TypeVar

from sfa_logging._base import settings
from sfa_logging._base.errors import CommandError
from sfa_logging._base.times import parse_moment
from sfa_logging._cli import log_path
from sfa_logging._cli.terminal import note
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.naming import locate
from sfa_logging._log.entry import Entry, SkippedLines
from sfa_logging._log.query import Query
from sfa_logging._log.search import real_file, search

RUN_HELP = "a run's or session's id, a unique prefix, 'last', or a pack, journal or checkpoint"
_Value = TypeVar("_Value")
_GETTING_STARTED = """\
To log any program:     sfa-log run -- COMMAND
A Python program:       sfa-log python SCRIPT
From inside an agent:   logging.config.dictConfig(sfa_logging.SFA_CONFIG)"""


def argument_type(parse: Callable[[str], _Value]) -> Callable[[str], _Value]:
    """Have argparse show a parser's own message for a bad value."""

    def parsed(text: str) -> _Value:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parsed


since_moment = argument_type(parse_moment)
until_moment = argument_type(partial(parse_moment, end_of_day=True))


def count(text: str) -> int:
    """An argparse type for a whole number of 0 or more."""
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return min(int(text), sys.maxsize)


def add_filters(parser: argparse.ArgumentParser, *, limit: int | None = None) -> None:
    """Add the filters of `list`, and ``-n`` if it is given a default (0 for all)."""
    group = parser.add_argument_group("filters")
    group.add_argument("--agent", metavar="NAME", help="runs of this agent")
    group.add_argument(
        "--session", metavar="ID", help="of this session: id, prefix, 'last' or path"
    )
    group.add_argument(
        "--failed", action="store_true", help="that were killed, or exited with other than 0"
    )
    group.add_argument(
        "--since", type=since_moment, metavar="WHEN", help="2h, 7d, a date (UTC) or a timestamp"
    )
    group.add_argument(
        "--until", type=until_moment, metavar="WHEN", help="likewise; a date includes that day"
    )
    group.add_argument("--grep", metavar="TEXT", help="in name, summaries or meta; any case")
    if limit is not None:
        text = f"at most N runs (default {limit}; 0 for all)"
        group.add_argument("-n", dest="limit", type=count, default=limit, metavar="N", help=text)


def filters(args: argparse.Namespace, session_id: str | None) -> Query:
    """Return what the options of `add_filters` ask for, given the whole id for ``--session``."""
    return Query(
        agent=args.agent,
        session=session_id,
        failed=args.failed or None,
        since=args.since,
        until=args.until,
        text=args.grep,
    )


def resolved_filters(args: argparse.Namespace) -> Query:
    """Like `filters`, but look ``--session`` up."""
    return filters(args, None if args.session is None else named_session(args, args.session)[0])


def finder(args: argparse.Namespace) -> RunFinder:
    """Return the command's finder. `main` tells of the broken lines that its last search met."""
    if args.finder is None:
        args.finder = RunFinder(log_path(args))
    found: RunFinder = args.finder
    return found


def named_run(args: argparse.Namespace, reference: str) -> RecordedRun:
    """Load a run. If a path names it, the command's `finder` reads that file from here on."""
    args.finder, name = locate(finder(args), reference)
    return finder(args).run(name)


def named_session(args: argparse.Namespace, reference: str) -> tuple[str, Iterable[Entry]]:
    """Like `named_run`, but return a session's id and its lines, newest first."""
    args.finder, name = locate(finder(args), reference)
    return finder(args).session(name)


def output_file(output: str) -> str:
    """Return the path for ``-o``. The file is replaced, so it must be no device or folder."""
    path = os.path.realpath(settings.as_path(output))
    if os.path.exists(path) and not os.path.isfile(path):
        raise CommandError(f"{output} is not a regular file; give a file's name, or - for stdout")
    return path


def find_entries(args: argparse.Namespace) -> Iterator[Entry]:
    """Yield the runs that the options of `add_filters` ask for, newest first."""
    if args.session is None:
        entries = finder(args).search(query := filters(args, None))
    else:
        session_id, in_session = named_session(args, args.session)
        entries = filter((query := filters(args, session_id)).matches, in_session)
    return islice(finder(args).with_killed(entries, query), getattr(args, "limit", None) or None)


def explain_no_runs(args: argparse.Namespace) -> None:
    """Say on stderr why nothing was found; for an empty log, how to get started."""
    path = log_path(args)
    if finder(args).log_path != path:
        note("No run matches.")
    elif real_file(path) is None:
        note(f"{path} is a pipe or device, which keeps no history.")
    elif next(search(path, Query(), SkippedLines()), None):
        note("No run matches.")
    elif finder(args).skipped.count:
        note(f"No line of {path} is a run. The format is one JSON object a line, in UTF-8.")
    else:
        note(f"No runs in {path} yet.")
        print(f"\n{_GETTING_STARTED}", file=sys.stderr)
