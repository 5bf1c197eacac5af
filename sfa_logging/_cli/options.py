"""Options that several commands share."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from sfa_logging._base import settings
from sfa_logging._base.errors import CommandError
from sfa_logging._base.times import parse_duration, parse_moment
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.labels import read_labels
from sfa_logging._log.query import Query

RUN_HELP = "a run's or session's id, a unique prefix, 'last', or a pack, journal or checkpoint"
_Value = TypeVar("_Value")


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


def time_limit(text: str) -> float:
    """An argparse type for seconds, given as ``90``, ``90s``, ``15m`` or ``2h``."""
    if text.replace(".", "", 1).isdecimal():
        text += "s"
    seconds = argument_type(parse_duration)(text).total_seconds()
    if not seconds:
        raise argparse.ArgumentTypeError("a time limit must be more than 0")
    return seconds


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
    group.add_argument("--label", metavar="NAME", help="that `sfa-log label` has marked so")
    if limit is not None:
        text = f"at most N runs (default {limit}; 0 for all)"
        group.add_argument("-n", dest="limit", type=count, default=limit, metavar="N", help=text)


def filters(args: argparse.Namespace, finder: RunFinder, session_id: str | None) -> Query:
    """Return the query that `add_filters` options ask for. `session_id` is the resolved id."""
    query = Query(
        agent=args.agent,
        session=session_id,
        failed=args.failed or None,
        since=args.since,
        until=args.until,
        text=args.grep,
        label=args.label,
    )
    if args.label is not None:
        query.labelled_ids = read_labels(finder).runs_with(args.label)
    return query


def output_file(output: str) -> str:
    """Return the path for ``-o``. The file is replaced, so it must be no device or folder."""
    path = os.path.realpath(settings.as_path(output))
    if os.path.exists(path) and not os.path.isfile(path):
        raise CommandError(f"{output} is not a regular file; give a file's name, or - for stdout")
    return path


def own_command(args: argparse.Namespace, words: list[str]) -> str:
    """Return an `sfa-log` command for the user to copy, which reads the same log as this one."""
    command = ["sfa-log", *words]
    if args.sfa_file:
        command += ["--file", settings.as_path(args.sfa_file)]
    return shlex.join(command)
