"""`sfa-log tail`: the latest runs, oldest first, and with -f those that end later."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterable

from sfa_logging._base.errors import CommandError
from sfa_logging._cli import log_path, options, selection
from sfa_logging._cli.cells import RunTable
from sfa_logging._cli.commands.list import print_entries, with_labels
from sfa_logging._cli.terminal import in_batches, is_reader_gone, note, print_json
from sfa_logging._journal.labels import RunLabels, labels_to_show
from sfa_logging._log.entry import Entry, SkippedLines
from sfa_logging._log.follow import Follower
from sfa_logging._log.query import Query
from sfa_logging._log.search import real_file

EXAMPLES = """\
examples:
  sfa-log tail -n 5
  sfa-log tail -f --failed
  sfa-log tail -f --json | jq -r .outputSummary

-f waits for a missing log, and looks ten times a second. It misses the lines of
an archive that is deleted sooner than that, as with retainCount 0."""
_POLL_SECONDS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-f", "--follow", action="store_true", help="go on, across rotations")
    parser.add_argument("--new", action="store_true", help="like -f, without the earlier runs")
    options.add_filters(parser, limit=10)


def run(args: argparse.Namespace) -> int:
    finder, query, entries = selection.filtered_runs(args)
    if args.follow or args.new:
        _follow(args, query, labels_to_show(finder))
        return 0
    oldest_first = reversed(list(entries))
    if not print_entries(oldest_first, labels_to_show(finder), as_json=args.json):
        selection.explain_no_runs(args, finder)
    return 0


def _follow(args: argparse.Namespace, query: Query, labels: RunLabels) -> None:
    """Print runs as they end, until the reader of our output has gone."""
    path = real_file(log_path(args))
    if path is None:
        raise CommandError(f"{log_path(args)} is a pipe or device, not a file to follow")
    skipped = SkippedLines()
    table = RunTable(labels, is_live=True)
    follower = Follower(path, query, skipped)
    entries: Iterable[Entry]
    if args.new:
        entries = follower.start(0)
    else:
        entries = follower.start(args.limit or None)
    if not entries:
        note(f"Waiting for runs in {path}")
    while not is_reader_gone():
        for batch in in_batches(entries):
            if args.json:
                for entry in batch:
                    print_json(with_labels(entry, labels))
            else:
                table.print(batch)
        sys.stdout.flush()
        damage = skipped.untold()
        if damage:
            note(f"sfa-log: {damage}")
        time.sleep(_POLL_SECONDS)
        entries = follower.poll()
