"""Options that several commands share, and reading the log as they ask."""

from __future__ import annotations

import argparse
import os
import sys
from itertools import islice

from sfa_logging._base import settings
from sfa_logging._base.times import parse_duration, parse_moment
from sfa_logging._cli.terminal import note
from sfa_logging._history.sessions import find_session
from sfa_logging._log.files import real_file
from sfa_logging._log.parsing import Skipped
from sfa_logging._log.query import Query
from sfa_logging._log.search import search

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from datetime import datetime, timedelta

    from sfa_logging._log.entry import Entry

_GETTING_STARTED = """\
To log any program:     sfa-log run -- COMMAND
A Python program:       sfa-log python SCRIPT
From inside an agent:   logging.config.dictConfig(sfa_logging.SFA_CONFIG)"""


def log_path(args: argparse.Namespace) -> str:
    """Return the log that `--file` names, or else the one that agents write to."""
    return settings.as_path(args.sfa_file) if args.sfa_file else settings.log_path()


def share_log(args: argparse.Namespace) -> None:
    """Have the program that is about to start, and its subagents, use the log of `--file`."""
    if args.sfa_file:
        os.environ["SFA_LOG_FILE"] = log_path(args)


def duration(text: str) -> timedelta:
    """An argparse type for ``2h`` or ``7d``."""
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def since_moment(text: str) -> datetime:
    """An argparse type for the start of a period: ``2h``, a date or a timestamp."""
    return _moment(text, end_of_day=False)


def until_moment(text: str) -> datetime:
    """An argparse type for the end of a period. A date includes that whole day."""
    return _moment(text, end_of_day=True)


def _moment(text: str, end_of_day: bool) -> datetime:
    try:
        return parse_moment(text, end_of_day=end_of_day)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def count(text: str) -> int:
    """An argparse type for a whole number of 0 or more."""
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return min(int(text), sys.maxsize)


def add_filters(parser: argparse.ArgumentParser, *, limit: int | None = None) -> None:
    """Add the filters of `list`, and ``-n`` if it is given a default (0 for all)."""
    group = parser.add_argument_group("filters")
    group.add_argument("--agent", metavar="NAME", help="runs of this agent")
    group.add_argument("--session", metavar="ID", help="of this session: id, prefix or 'last'")
    group.add_argument("--failed", action="store_true", help="whose exit code is not 0")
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
    return filters(args, None if args.session is None else session_entries(args, args.session)[0])


def search_log(args: argparse.Namespace, query: Query) -> Iterator[Entry]:
    """Search the log. `main` tells of the broken lines that a command's last search met."""
    args.skipped = Skipped()
    return search(log_path(args), query, args.skipped)


def session_entries(args: argparse.Namespace, reference: str) -> tuple[str, Iterable[Entry]]:
    """Return the id for a whole id, a prefix or `last`, and its entries, newest first."""
    return find_session(lambda query: search_log(args, query), log_path(args), reference)


def find_entries(args: argparse.Namespace) -> Iterator[Entry]:
    """Yield the runs that the options of `add_filters` ask for, newest first."""
    if args.session is None:
        entries = search_log(args, filters(args, None))
    else:
        session_id, in_session = session_entries(args, args.session)
        entries = filter(filters(args, session_id).matches, in_session)
    return islice(entries, getattr(args, "limit", None) or None)


def explain_no_runs(args: argparse.Namespace) -> None:
    """Say on stderr why nothing was found; for an empty log, how to get started."""
    path = log_path(args)
    if real_file(path) is None:
        note(f"{path} is a pipe or device, which keeps no history.")
    elif next(search(path, Query(), Skipped()), None):
        note("No run matches.")
    elif args.skipped.count:
        note(f"No line of {path} is a run. The format is one JSON object a line, in UTF-8.")
    else:
        note(f"No runs in {path} yet.")
        print(f"\n{_GETTING_STARTED}", file=sys.stderr)


def tell_of(skipped: Skipped) -> None:
    """Count on stderr the broken lines that have not been told of yet."""
    if skipped.count == 1:
        note(f"sfa-log: skipped 1 broken line in {skipped.example}")
    elif skipped.count:
        note(f"sfa-log: skipped {skipped.count:,} broken lines, such as one in {skipped.example}")
    skipped.count, skipped.example = 0, ""
