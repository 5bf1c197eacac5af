"""`sfa-log list`: recent runs, newest first. It is also the bare command."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from itertools import islice
from typing import Any

from sfa_logging._cli import options, selection
from sfa_logging._cli.cells import RunTable
from sfa_logging._cli.terminal import ROWS_AT_ONCE, in_batches, note, print_json
from sfa_logging._journal.finder import entry_for
from sfa_logging._journal.labels import RunLabels, labels_to_show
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
listed with a "status" and a null "exitCode". A labelled one also has "labels"."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--unfinished",
        action="store_true",
        help="instead, the recorded runs that are running or were killed",
    )
    options.add_filters(parser, limit=20)


def run(args: argparse.Namespace) -> int:
    finder, query, entries = selection.filtered_runs(args)
    if args.unfinished:
        unfinished = filter(query.matches, map(entry_for, finder.unended()))
        entries = islice(unfinished, args.limit or None)
    if print_entries(entries, labels_to_show(finder), as_json=args.json, by_run_id=args.unfinished):
        return 0
    if args.unfinished:
        note("No recorded run that matches is running or was killed.")
    else:
        selection.explain_no_runs(args, finder)
    return 0


def print_entries(
    entries: Iterable[Entry], labels: RunLabels, *, as_json: bool, by_run_id: bool = False
) -> bool:
    """Print runs as they come, and tell whether there was any."""
    has_printed = False
    if as_json:
        for entry in entries:
            print_json(with_labels(entry, labels))
            has_printed = True
        return has_printed
    table = None
    for batch in in_batches(entries):
        if table is None:
            table = RunTable(_labels_for_table(batch, labels), by_run_id=by_run_id)
        table.print(batch)
        has_printed = True
    return has_printed


def with_labels(entry: Entry, labels: RunLabels) -> dict[str, Any]:
    """Return a run's line, with its labels if it has any."""
    names = labels.of(entry.run_id)
    if names:
        return {**entry.record, "labels": names}
    return entry.record


def _labels_for_table(first_batch: list[Entry], labels: RunLabels) -> RunLabels:
    """Return no labels, and so spare their column, if no listed run can have one."""
    if len(first_batch) == ROWS_AT_ONCE:
        return labels
    return labels.only_of(entry.run_id or "" for entry in first_batch)
