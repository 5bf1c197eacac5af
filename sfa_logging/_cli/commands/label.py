"""`sfa-log label`: marking a recorded run, so that it can be chosen and is not pruned."""

from __future__ import annotations

import argparse

from sfa_logging._base.errors import CommandError
from sfa_logging._base.printable import printable
from sfa_logging._cli import selection
from sfa_logging._cli.terminal import print_json
from sfa_logging._journal.labels import check_label, editing_labels

EXAMPLES = """\
examples:
  sfa-log label last good
  sfa-log label coder-17981 good --remove
  sfa-log list --label good
  sfa-log trial --label good --max-cost 5

Pruning spares a labelled run and its subagents, unless `sfa-log prune --label`
names the label. --json gives runId and labels."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's or session's id, a prefix, or 'last'")
    parser.add_argument("name", metavar="NAME", help="any text of up to 100 characters")
    parser.add_argument("--remove", action="store_true", help="take the label off")


def run(args: argparse.Namespace) -> int:
    if not args.remove:
        check_label(args.name)
    finder, recorded = selection.named_work(args, args.run)
    if finder is not selection.local_finder(args):
        raise CommandError(f"{args.run} is a file from elsewhere; only this log's runs get labels")
    run_id = recorded.run_id
    with editing_labels(finder.log_path) as labels:
        if not args.remove:
            labels.add(run_id, args.name)
        elif args.name in labels.of(run_id):
            labels.remove(run_id, args.name)
        else:
            raise CommandError(f"{run_id} has no label {args.name!r}")
    names = labels.of(run_id)
    if args.json:
        print_json({"runId": run_id, "labels": names})
    else:
        print(printable(f"{run_id}: {', '.join(names) or 'no label'}"))
    return 0
