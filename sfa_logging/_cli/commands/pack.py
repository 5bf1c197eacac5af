"""`sfa-log pack`: a run, its subagents and their lines as one text file."""

from __future__ import annotations

import argparse
import os
import sys

from sfa_logging._base.documents import replacing
from sfa_logging._base.errors import CommandError
from sfa_logging._cli import log_path, options, selection
from sfa_logging._cli.terminal import note, print_json
from sfa_logging._history.packing import pack_contents, write_pack
from sfa_logging._journal.file import journal_folder
from sfa_logging._journal.pack import is_pack

EXAMPLES = """\
examples:
  sfa-log pack last -o failure.pack.jsonl
  sfa-log show failure.pack.jsonl              on any machine"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=options.RUN_HELP)
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the pack to write; - for stdout"
    )


def run(args: argparse.Namespace) -> int:
    path = None if args.output == "-" else _target(args)
    finder, top = selection.named_run(args, args.run)
    runs, entries = pack_contents(finder, top)
    if running := [run.run_id for run in runs if run.status == "running"]:
        note(f"sfa-log: {running[0]} is still running; in the pack it will read as killed")
    if path is None:
        write_pack(sys.stdout.buffer, runs, entries)
        return 0
    with replacing(path, "wb") as file:
        write_pack(file, runs, entries)
    size = os.path.getsize(path)
    if args.json:
        print_json({"path": path, "runId": top.run_id, "runs": len(runs), "bytes": size})
    else:
        count = f"{len(runs):,} recorded run{'' if len(runs) == 1 else 's'}"
        note(f"Wrote {count}, {size:,} bytes, to {args.output}.")
    return 0


def _target(args: argparse.Namespace) -> str:
    path = options.output_file(args.output)
    if os.path.dirname(path) == journal_folder(log_path(args)):
        raise CommandError(f"{args.output} would lie among the journals; choose another folder")
    is_taken = os.path.exists(path) and os.path.getsize(path) and not is_pack(path)
    if is_taken and (path.endswith(".jsonl") or path == os.path.realpath(log_path(args))):
        raise CommandError(f"{args.output} may be a log, which the pack would replace")
    return path
