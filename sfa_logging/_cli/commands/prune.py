"""`sfa-log prune`: deleting recorded runs by age, cost, size or label."""

from __future__ import annotations

import argparse
import math
import time
from multiprocessing.pool import ThreadPool

from sfa_logging._base.errors import CommandError
from sfa_logging._base.text import format_timestamp
from sfa_logging._base.times import parse_duration
from sfa_logging._cli import options, selection
from sfa_logging._cli.terminal import note, print_json, print_table
from sfa_logging._files import pruning
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.labels import read_labels
from sfa_logging._journal.usage import counted, format_cost
from sfa_logging._layouts import retention
from sfa_logging._layouts.retention import StoredRun, format_size

EXAMPLES = """\
A run must meet both --older-than and --cheaper-than, if both are given.
--max-size then takes the oldest of the rest, but never the newest. A run and
its subagents count as one, and go together. Running runs and the execution
log are never touched. Labelled runs stay too, unless --label names one of
their labels; then only the runs with that label are looked at.

examples:
  sfa-log prune --older-than 7d --dry-run
  sfa-log prune --older-than 1d --cheaper-than 0.01
  sfa-log prune --max-size 1GB
  sfa-log prune --label flaky --older-than 30d"""
_THREADS = 8  # Deleting a file is mostly waiting for the disk.


def dollars(text: str) -> float:
    amount = float(text.strip().removeprefix("$"))
    if not 0 <= amount < math.inf:
        raise ValueError(text)
    return amount


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    age = options.argument_type(parse_duration)
    size = options.argument_type(retention.parse_size)
    add("--older-than", type=age, metavar="AGE", help="ended longer ago than 7d, 12h")
    add("--cheaper-than", type=dollars, metavar="USD", help="spares runs of unknown cost")
    add("--max-size", type=size, metavar="SIZE", help="the oldest, until the rest fit in 1GB")
    add("--label", metavar="NAME", help="the runs with this label, which otherwise stay")
    add("--dry-run", action="store_true", help="only say what would be deleted")


def run(args: argparse.Namespace) -> int:
    if (args.older_than, args.cheaper_than, args.max_size, args.label) == (None, None, None, None):
        raise CommandError(
            "say what to delete: --older-than, --cheaper-than, --max-size or --label"
        )
    finder = selection.local_finder(args)
    before = None
    if args.older_than is not None:
        before = time.time() - args.older_than.total_seconds()
    stored = list(retention.stored_runs(finder))
    labels = read_labels(finder)  # Measuring takes a while, and a label may be given meanwhile.
    expired = retention.choose_expired(
        stored,
        before=before,
        cheaper_than=args.cheaper_than,
        max_size=args.max_size,
        labels=labels,
        only_label=args.label,
    )
    deleted = expired
    status = 0
    if not args.dry_run:
        deleted, status = _delete(finder, expired)
    _report(deleted, args)
    spared = labels.only_of(run.run_id for run in stored).labelled_runs()
    if spared and args.label is None and not args.json:
        print(f"Labelled runs, which stay unless --label names them: {len(spared):,}")
    return status


def _delete(finder: RunFinder, expired: list[StoredRun]) -> tuple[list[StoredRun], int]:
    """Return the runs that could be deleted, and the command's exit status."""
    deleted = []
    status = 0
    with ThreadPool(_THREADS) as pool:
        for stored, error in retention.delete_runs(finder, expired, pool.map):
            if error:
                note(f"sfa-log: cannot delete {stored.run_id}: {error}")
                status = 1
            else:
                deleted.append(stored)
    store = retention.store_beside(finder)
    pruning.remove_runs(store, pruning.runs_without_journal(store))
    pruning.remove_unneeded(store)
    return deleted, status


def _report(deleted: list[StoredRun], args: argparse.Namespace) -> None:
    freed = sum(stored.size for stored in deleted)
    if args.json:
        runs = [{"runId": run.run_id, "agent": run.agent, "bytes": run.size} for run in deleted]
        print_json({"dryRun": args.dry_run, "runs": runs, "bytes": freed})
        return
    rows = (
        [run.run_id, format_timestamp(run.time), format_cost(run.cost), format_size(run.size)]
        for run in deleted
    )
    print_table(["RUN", "ENDED", "COST", "SIZE"], rows, numeric=["COST", "SIZE"])
    verb = "Would delete" if args.dry_run else "Deleted"
    print(f"{verb} {counted(len(deleted), 'run')}, {format_size(freed)}.")
