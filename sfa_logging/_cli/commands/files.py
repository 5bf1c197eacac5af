"""`sfa-log files`: what a run changed in its work folder."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

from sfa_logging._base.errors import CommandError
from sfa_logging._base.printable import printable_lines
from sfa_logging._base.scratch_place import is_inside
from sfa_logging._cli import options, selection
from sfa_logging._cli.terminal import is_terminal, note, print_json, print_table
from sfa_logging._files.entries import Omission
from sfa_logging._files.location import find_work_folder
from sfa_logging._files.neighbours import shared_folder_notice
from sfa_logging._files.patches import FileDiff, diffs_of
from sfa_logging._files.reading import FileChange, RunFiles, required_files
from sfa_logging._files.restore import describe_omissions, name_some
from sfa_logging._history.file_changes import change_as_json
from sfa_logging._masking.text import mask_certain

EXAMPLES = """\
examples:
  sfa-log files last                     each change, by call and tool
  sfa-log files last src/app.py          one file's history, with each diff
  sfa-log files last --patch | git apply --reverse

A change stands under the call whose reply asked for it. Secrets are masked;
`sfa-log restore` gives the exact files."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=options.RUN_HELP)
    parser.add_argument("path", nargs="?", metavar="PATH", help="only this file or folder")
    parser.add_argument(
        "--patch", action="store_true", help="one diff from start to end, for git apply"
    )


def run(args: argparse.Namespace) -> int:
    if args.patch and args.json:
        raise CommandError("--patch prints a diff, and cannot be combined with --json")
    _, recorded = selection.named_work(args, args.run)
    files = required_files(recorded)
    path = ""
    if args.path is not None:
        path = _path_in_folder(args.path, files)
    if args.patch:
        _print_patch(files, _below(files.net_changes(), path))
    elif args.json:
        print_json(_as_json(files, path))
    else:
        _print_changes(files, path, with_diffs=args.path is not None)
    for notice in (files.stop_notice(), shared_folder_notice(files)):
        if notice:
            note(f"sfa-log: {notice}")
    return 0


def _path_in_folder(given: str, files: RunFiles) -> str:
    """Return a PATH argument relative to the work folder; "" for that folder itself.

    It is taken from the current folder, as the shell means it. If that names no change and the
    argument does as it stands, it was copied from the listing, and is kept.
    """
    as_listed = os.path.normpath(given).replace(os.sep, "/")
    parent, name = os.path.split(os.path.abspath(given))
    absolute = os.path.join(os.path.realpath(parent), name)
    for root in (files.folder, find_work_folder()):
        if absolute == root:
            return ""
        if is_inside(absolute, root):
            relative = os.path.relpath(absolute, root).replace(os.sep, "/")
            if _below(files.changes, relative) or not _below(files.changes, as_listed):
                return relative
    return as_listed


def _is_below(path: str, wanted: str) -> bool:
    return not wanted or path == wanted or path.startswith(wanted + "/")


def _below(changes: Sequence[FileChange], path: str) -> list[FileChange]:
    return [change for change in changes if _is_below(change.path, path)]


def _not_stored(files: RunFiles, wanted: str) -> dict[str, Omission]:
    """Return why files were not stored: those at or below `wanted`, or a folder that holds it."""
    found = {}
    for path, reason in files.not_stored().items():
        if _is_below(path, wanted) or _is_below(wanted, path.removesuffix("/")):
            found[mask_certain(path)] = reason
    return found


def _as_json(files: RunFiles, path: str) -> dict[str, Any]:
    not_stored = _not_stored(files, path)
    return {
        "runId": files.run.run_id,
        "folder": mask_certain(files.folder),
        "commit": files.base.id,
        "changes": [change_as_json(change) for change in _below(files.changes, path)],
        "notStored": [{"path": name, "reason": why.value} for name, why in not_stored.items()],
        "stopped": files.stop_reason,
    }


def _print_changes(files: RunFiles, path: str, *, with_diffs: bool) -> None:
    changes = _below(files.changes, path)
    if not changes:
        print(printable_lines(f"{files.run.run_id} changed {_nothing_at(path)}."))
    elif with_diffs:
        for diff in diffs_of(files, changes):
            print(printable_lines(_heading(diff)))
            print(printable_lines(diff.text.replace("\r\n", "\n")))
    else:
        rows = (_row(diff) for diff in diffs_of(files, changes))
        print_table(["CALL", "TOOL", "CHANGE", "PATH", "LINES"], rows, numeric=["CALL"])
    for line in describe_omissions(_not_stored(files, path)):
        print(printable_lines(line).replace("\n", r"\n"))


def _nothing_at(path: str) -> str:
    if path:
        return f"no recorded file at {path}"
    return "no recorded file"


def _row(diff: FileDiff) -> list[str]:
    change = diff.change
    return [str(change.call), change.tool or "-", change.change, diff.path, diff.summary]


def _heading(diff: FileDiff) -> str:
    change = diff.change
    where = "Before the first call"
    if change.call:
        where = f"Call {change.call}"
    if change.tool:
        where += f", {change.tool}"
    return f"{where}: {change.change} {diff.path} ({diff.summary})".replace("\n", r"\n")


def _print_patch(files: RunFiles, changes: list[FileChange]) -> None:
    masked = []
    for diff in diffs_of(files, changes):
        patch = diff.patch()
        if is_terminal():
            sys.stdout.write(printable_lines(patch.decode("utf-8", "replace")))
        else:
            sys.stdout.buffer.write(patch)
        if diff.gap:
            note(f"sfa-log: {diff.path} is not in the patch ({diff.gap})")
        elif diff.is_masked and (b"***" in patch or not patch):
            masked.append(diff.path)
    if masked:
        note(
            f"sfa-log: the patch has *** for secrets in {name_some(masked)};"
            " `sfa-log restore` gives the exact files"
        )
