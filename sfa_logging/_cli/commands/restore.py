"""`sfa-log restore`: the work folder as a run had it."""

from __future__ import annotations

import argparse

from sfa_logging._base import settings
from sfa_logging._base.errors import CommandError
from sfa_logging._base.printable import printable
from sfa_logging._cli import options, selection
from sfa_logging._cli.stopping import interrupt_on_signals
from sfa_logging._cli.terminal import note, print_json
from sfa_logging._files.commits import CommitFetch, prepare_fetch
from sfa_logging._files.errors import FilesError
from sfa_logging._files.location import find_work_folder, is_too_wide
from sfa_logging._files.neighbours import running_in_folder, shared_folder_notice
from sfa_logging._files.reading import RunFiles, required_files
from sfa_logging._files.restore import (
    RestoreResult,
    describe_omissions,
    name_some,
    restore_in_place,
    write_state,
)
from sfa_logging._files.state import FolderState
from sfa_logging._journal.usage import counted
from sfa_logging._masking.text import mask_certain

EXAMPLES = """\
examples:
  sfa-log restore last --at 12 --to /tmp/at-12   the folder when call 12 was sent
  sfa-log restore last                           bring a resumed run's files home
  sfa-log restore last --at 1                    take back what the run's tools did

Without --to, only the files that the run changed are written, all or nothing.
Each must now be as this run, or the run that it replayed, had it at some call.
The repository is never written to; the command that fetches the run's commits
is printed."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=options.RUN_HELP)
    parser.add_argument(
        "--at", type=options.count, metavar="N", help="as when call N was sent; 0 is the start"
    )
    parser.add_argument("--to", metavar="DIR", help="write the whole folder into this empty one")


def run(args: argparse.Namespace) -> int:
    finder, recorded = selection.named_work(args, args.run)
    files = required_files(recorded)
    state = _state_at(files, args.at)
    if args.to is None:
        folder = _own_folder(files, is_local=finder is selection.local_finder(args))
        result = _restore_own_folder(files, state, folder)
    else:
        folder = settings.as_path(args.to)
        try:
            with interrupt_on_signals():
                result = write_state(state, folder)
        except OSError as error:
            raise CommandError(f"nothing is written to {folder}: {error}") from error
    _note_limits(files, state, result, args)
    fetch = _prepare_fetch(files, state)
    if args.json:
        print_json(_as_json(files, folder, result, fetch))
    else:
        _report(folder, result, fetch, is_in_place=args.to is None)
    return 0


def _state_at(files: RunFiles, call: int | None) -> FolderState:
    if call is None:
        return files.at_end()
    if call == 0:
        return files.at_start()
    return files.at_call(call)


def _own_folder(files: RunFiles, *, is_local: bool) -> str:
    """Return the folder to restore into without `--to`, or raise `CommandError`.

    A file from elsewhere does not get to say where we write.
    """
    if not is_local:
        folder = find_work_folder()
        if is_too_wide(folder):
            raise CommandError(f"{folder} is no project; go to a clone of it, or give --to")
        return folder
    running = running_in_folder(files)
    if running:
        raise CommandError(
            f"nothing is restored, since {running[0]} is at work in {files.folder};"
            " wait for it, or give --to"
        )
    return files.folder


def _restore_own_folder(files: RunFiles, state: FolderState, folder: str) -> RestoreResult:
    """Restore in place. After an error of the file system, say that nothing has changed."""
    try:
        with interrupt_on_signals():
            return restore_in_place(files, state, folder)
    except OSError as error:
        raise CommandError(f"nothing is restored in {folder}: {error}") from error


def _note_limits(
    files: RunFiles, state: FolderState, result: RestoreResult, args: argparse.Namespace
) -> None:
    """Say on stderr in what ways the restored folder may not be what the user expects."""
    notices = [shared_folder_notice(files)]
    if result.was_interrupted:
        notices.append("an earlier restore was cut short; this one has completed the folder")
    if args.at is None and files.run.exit_code is None:
        notices.append(f"the run is {files.run.status}, so this is the folder at its last call")
    if args.to is not None:
        masked = [path for path in result.written if state.entries[path].is_masked]
        if masked:
            notices.append(f"the pack has *** for secrets in {name_some(masked)}")
    for notice in filter(None, notices):
        note(f"sfa-log: {notice}")


def _prepare_fetch(files: RunFiles, state: FolderState) -> CommitFetch | None:
    """Prepare the fetch of the run's commits, if any. A failure is only noted on stderr."""
    try:
        return prepare_fetch(files, state)
    except (FilesError, OSError) as error:  # The files are in place by now.
        note(f"sfa-log: {error}")
        return None


def _as_json(
    files: RunFiles, folder: str, result: RestoreResult, fetch: CommitFetch | None
) -> dict[str, object]:
    not_stored = []
    for path, reason in result.not_stored.items():
        not_stored.append({"path": mask_certain(path), "reason": reason.value})
    return {
        "runId": files.run.run_id,
        "folder": folder,
        "written": [mask_certain(path) for path in result.written],
        "deleted": [mask_certain(path) for path in result.deleted],
        "notStored": not_stored,
        "fetch": fetch.command if fetch else None,
    }


def _report(
    folder: str, result: RestoreResult, fetch: CommitFetch | None, *, is_in_place: bool
) -> None:
    lines = []
    if result.deleted:
        written = counted(len(result.written), "file")
        lines.append(f"Wrote {written} and deleted {len(result.deleted):,} in {folder}.")
    elif result.written:
        lines.append(f"Wrote {counted(len(result.written), 'file')} in {folder}.")
    else:
        lines.append(f"No file in {folder} had to change.")
    lines += describe_omissions(result.not_stored)
    if fetch:
        lines.append("To fetch the run's commits as FETCH_HEAD, run in the repository:")
        lines.append(f"  {fetch.command}")
        if is_in_place and fetch.is_fast_forward:
            lines.append("Then move your branch to them, which leaves the files as they are:")
            lines.append("  git reset FETCH_HEAD")
    for line in lines:
        print(printable(line))
