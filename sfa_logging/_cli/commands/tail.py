"""`sfa-log tail`."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterable

from sfa_logging._base.errors import CommandError
from sfa_logging._cli import log_path, options
from sfa_logging._cli.cells import RunTable
from sfa_logging._cli.commands.list import print_entries
from sfa_logging._cli.terminal import in_batches, is_reader_gone, note, print_json
from sfa_logging._log.entry import Entry, SkippedLines
from sfa_logging._log.follow import Follower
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
    if args.follow or args.new:
        _follow(args)
    elif not print_entries(list(options.find_entries(args))[::-1], as_json=args.json):
        options.explain_no_runs(args)
    return 0


def _follow(args: argparse.Namespace) -> None:
    path = real_file(log_path(args))
    if path is None:
        raise CommandError(f"{log_path(args)} is a pipe or device, not a file to follow")
    skipped, table = SkippedLines(), RunTable(is_live=True)
    follower = Follower(path, options.resolved_filters(args), skipped)
    entries: Iterable[Entry] = follower.start(0 if args.new else args.limit or None)
    if not entries:
        note(f"Waiting for runs in {path}")
    while not is_reader_gone():
        for batch in in_batches(entries):
            if args.json:
                for entry in batch:
                    print_json(entry.record)
            else:
                table.print(batch)
        sys.stdout.flush()
        if broken := skipped.untold():
            note(f"sfa-log: {broken}")
        time.sleep(_POLL_SECONDS)
        entries = follower.poll()
