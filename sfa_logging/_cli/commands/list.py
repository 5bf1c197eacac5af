"""`sfa-log list`, which is also the bare command."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from itertools import islice

from sfa_logging._cli import options
from sfa_logging._cli.cells import RunTable
from sfa_logging._cli.terminal import in_batches, note, print_json
from sfa_logging._journal.finder import entry_for
from sfa_logging._log.entry import Entry

EXAMPLES = """\
examples:
  sfa-log list --failed --since 2h
  sfa-log list --agent code-reviewer --grep timeout -n 0
  sfa-log list --session last --json | jq .outputSummary
  sfa-log list --unfinished

WHEN is 90s, 15m, 2h, 7d or 2w ago, a date, today, yesterday, or a timestamp
such as 2026-02-21T14:30+01:00. Without a zone it is UTC. --until includes all
of its day, minute or second.

--json prints each run's line. A recorded run that was killed has none; it is
listed with a "status" and a null "exitCode"."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--unfinished",
        action="store_true",
        help="instead, the recorded runs that are running or were killed",
    )
    options.add_filters(parser, limit=20)


def run(args: argparse.Namespace) -> int:
    entries = _unfinished(args) if args.unfinished else options.find_entries(args)
    if print_entries(entries, as_json=args.json, by_run_id=args.unfinished):
        return 0
    if args.unfinished:
        note("No recorded run that matches is running or was killed.")
    else:
        options.explain_no_runs(args)
    return 0


def print_entries(entries: Iterable[Entry], *, as_json: bool, by_run_id: bool = False) -> bool:
    """Print runs as they come, and tell whether there was any."""
    is_any = False
    if as_json:
        for entry in entries:
            print_json(entry.record)
            is_any = True
        return is_any
    table = RunTable(by_run_id=by_run_id)
    for batch in in_batches(entries):
        table.print(batch)
        is_any = True
    return is_any


def _unfinished(args: argparse.Namespace) -> Iterator[Entry]:
    wanted = options.resolved_filters(args)
    entries = map(entry_for, options.finder(args).unended())
    return islice(filter(wanted.matches, entries), args.limit or None)
