"""`sfa-log pack`: a run, its subagents and their lines as one text file."""

from __future__ import annotations

import argparse
import os
import sys

from sfa_logging._base.documents import replacing
from sfa_logging._base.errors import CommandError
from sfa_logging._cli import log_path, options, selection
from sfa_logging._cli.terminal import note, print_json
from sfa_logging._files.packing import FilesPacker
from sfa_logging._history.packing import pack_contents, write_pack
from sfa_logging._journal.file import journal_folder
from sfa_logging._journal.labels import labels_to_show
from sfa_logging._journal.pack import is_pack
from sfa_logging._journal.usage import counted

EXAMPLES = """\
examples:
  sfa-log pack last -o failure.pack.jsonl
  sfa-log show failure.pack.jsonl              on any machine

A pack also holds the run's changes to its work folder, and what was not yet
committed when it began, masked. It replays in any clone that has that commit."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=options.RUN_HELP)
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the pack to write; - for stdout"
    )
    parser.add_argument(
        "--no-files", action="store_true", help="leave out the files of the work folder"
    )


def run(args: argparse.Namespace) -> int:
    path = None
    if args.output != "-":
        path = _target(args)
    finder, top = selection.named_work(args, args.run)
    runs, entries = pack_contents(finder, top)
    running = [run.run_id for run in runs if run.status == "running"]
    if running:
        note(f"sfa-log: {running[0]} is still running; in the pack it will read as killed")
    labels = labels_to_show(finder).only_of(run.run_id for run in runs)
    with_files = not args.no_files
    if path is None:
        packer = write_pack(sys.stdout.buffer, runs, entries, with_files=with_files, labels=labels)
        _list_files(packer)
        return 0
    with replacing(path, "wb") as file:
        packer = write_pack(file, runs, entries, with_files=with_files, labels=labels)
    size = os.path.getsize(path)
    if args.json:
        summary = {"path": path, "runId": top.run_id, "runs": len(runs), "bytes": size}
        print_json({**summary, "files": sorted(packer.taken_paths)})
    else:
        note(f"Wrote {counted(len(runs), 'recorded run')}, {size:,} bytes, to {args.output}.")
        _list_files(packer)
    return 0


def _list_files(packer: FilesPacker) -> None:
    """Name every file, since the user is about to hand them to somebody."""
    if not packer.taken_paths:
        return
    note(f"It holds {counted(len(packer.taken_paths), 'file')}; --no-files leaves them out:")
    for path in sorted(packer.taken_paths):
        remark = " (secrets masked)" if path in packer.masked_paths else ""
        note(f"  {path}{remark}")


def _target(args: argparse.Namespace) -> str:
    """Return the path for ``-o``. Raises `CommandError` if it may harm a log or a journal."""
    path = options.output_file(args.output)
    if os.path.dirname(path) == journal_folder(log_path(args)):
        raise CommandError(f"{args.output} would lie among the journals; choose another folder")
    is_taken = os.path.exists(path) and os.path.getsize(path) and not is_pack(path)
    if is_taken and (path.endswith(".jsonl") or path == os.path.realpath(log_path(args))):
        raise CommandError(f"{args.output} may be a log, which the pack would replace")
    return path
