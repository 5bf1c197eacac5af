"""What is left to do when a replay in a scratch folder has ended, before that is thrown away."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field

from sfa_logging._base import settings
from sfa_logging._base.documents import replacing
from sfa_logging._base.printable import is_binary_data
from sfa_logging._base.runtime import ErrorBoundary
from sfa_logging._base.scratch_place import UNCOVERED_PREFIX, is_inside
from sfa_logging._files import limits
from sfa_logging._files.entries import folders_above
from sfa_logging._files.errors import FilesError
from sfa_logging._files.reading import RunFiles, files_of
from sfa_logging._files.restore import name_some
from sfa_logging._files.scanning import CACHE_FOLDERS
from sfa_logging._files.scratch import differences
from sfa_logging._files.writing import TargetFolder
from sfa_logging._journal.file import journal_folder
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun
from sfa_logging._masking.text import MASK, mask
from sfa_logging._replay.tally import ReplayTally
from sfa_logging._replay.workspace import Workspace
from sfa_logging._scratch.folder import ScratchFolder
from sfa_logging._scratch.kept import keep_files, keep_files_temporarily, remove_kept_files
from sfa_logging._scratch.listing import FolderListing

# What an editor or a file manager writes by itself, in a folder that it has open.
_EDITORS_FILE = re.compile(r"(^|/)(\.idea/|\.vscode/|\.DS_Store$|\.#|\..*\.sw[a-p]$)|~$")


@dataclass(frozen=True, slots=True)
class ScratchOutcome:
    """What a replay did to files. For one that ran in the real folder, all of it is empty."""

    refused_paths: list[str] = field(default_factory=list)  # in the real folder
    real_changes: list[str] = field(default_factory=list)  # that the program may have made
    was_hidden: bool = False  # whether a mount kept every path from leading there
    can_be_restored: bool = False  # whether `sfa-log restore` has changes to bring home
    kept_folder: str | None = None  # has the written files that `restore` cannot bring
    kept_paths: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @property
    def has_reached_real_folder(self) -> bool:
        """Whether the program tried to change the real folder, or may have changed it.

        Behind a mount no path leads there, so a change is most likely the user's own.
        """
        return bool(self.refused_paths or (self.real_changes and not self.was_hidden))


def wind_up_scratch(workspace: Workspace, tally: ReplayTally, log_path: str) -> ScratchOutcome:
    """Check the real folder, and save what a replay that paid for calls has written."""
    scratch = workspace.scratch
    if scratch is None:
        return ScratchOutcome()
    notices = _clear_up_after(scratch)
    new_log = tally.opening.get("log", log_path).removeprefix(UNCOVERED_PREFIX)
    runs = _new_runs(new_log, tally.opening.get("newRunId"))
    for run in runs:
        with ErrorBoundary(f"note where the layouts of {run.run_id} are"):
            _correct_layout_folders(run)
    can_be_restored = False
    kept_folder = None
    unstored = FolderListing(scratch.work_copy)
    if tally.total["live"]:
        written = scratch.written_files()
        stored = _stored_paths(runs, written)
        can_be_restored = bool(stored)
        if tally.masked:
            notices += _masks_left_in(written, workspace.folder)
        unstored = written.only(lambda path: path not in stored and not _is_in_a_cache(path))
    if unstored.path_count:
        kept_folder = _keep(unstored, runs, scratch)
    real_changes = scratch.real_changes(_own_outputs(scratch, runs, [log_path, new_log]))
    return ScratchOutcome(
        refused_paths=scratch.refused_paths(),
        real_changes=_possibly_the_programs(real_changes, workspace, tally),
        was_hidden=not scratch.place.exposed,
        can_be_restored=can_be_restored,
        kept_folder=kept_folder,
        kept_paths=sorted([*unstored.files, *unstored.links]),
        notices=notices,
    )


def _is_in_a_cache(path: str) -> bool:
    return any(f"/{folder}" in f"/{path}" for folder in CACHE_FOLDERS)


def _clear_up_after(scratch: ScratchFolder) -> list[str]:
    """End what the program left running. Return a notice of that, and of each diverted push."""
    notices = []
    names = scratch.end_processes()
    if names:
        notices.append(f"stopped what the program left running in the copy: {name_some(names)}")
    for url in scratch.remotes.pushed_urls():
        notices.append(f"git push went to a stand-in, and nothing reached {mask(url)}")
    return notices


def _masks_left_in(written: FolderListing, real_folder: str) -> list[str]:
    """Return a notice of the files that got a mask which the record could not fill in."""
    copy = TargetFolder(written.root)
    real = TargetFolder(real_folder)
    paths = []
    for path, status in written.files.items():
        if status.st_size > limits.LARGEST_FILE:
            continue
        with suppress(OSError):
            if _count_masks(copy.read(path)) > _count_masks(real.read(path)):
                paths.append(path)
    if not paths:
        return []
    return [f"{name_some(sorted(paths))} may have {MASK} in place of a secret; check before use"]


def _count_masks(data: bytes | None) -> int:
    if data is None or is_binary_data(data):
        return 0
    return data.count(MASK.encode())


def _possibly_the_programs(
    changes: list[str], workspace: Workspace, tally: ReplayTally
) -> list[str]:
    """Leave out those changes to the real folder that are plainly the user's own work.

    An offline replay does what the recorded run did, so it changes no file that this left alone.
    """
    changes = [path for path in changes if not _EDITORS_FILE.search(path)]
    files = workspace.files
    assert workspace.scratch
    is_whole_folder = workspace.scratch.folder == workspace.folder
    if not changes or files is None or tally.total["live"] or not is_whole_folder:
        return changes
    if files.stop_reason or files.manifest.end_time is None:
        return changes
    seen_changing: set[str] = set()
    for look in files.manifest.looks:
        seen_changing.update(look.changes)
    has_used_git = any(look.git for look in files.manifest.looks)
    unwatched = set(files.not_stored())
    possible = []
    for path in changes:
        is_unwatched = not unwatched.isdisjoint([path, *folders_above(path)])
        is_git = has_used_git and path.startswith(".git/")
        if path in seen_changing or is_unwatched or is_git or os.path.isabs(path):
            possible.append(path)
    return possible


def _keep(files: FolderListing, runs: list[RecordedRun], scratch: ScratchFolder) -> str:
    """Save files outside the scratch copy, and return the folder that has them.

    That is a temporary one if nothing is logged, or if the journals' disk is full.
    """
    if runs:
        try:
            return keep_files(files, runs[0].journal.path)
        except OSError:
            remove_kept_files(runs[0].journal.path)
    return keep_files_temporarily(files, scratch.root)


def _new_runs(log_path: str, run_id: str | None) -> list[RecordedRun]:
    """Return the run that the replay recorded and its subagents; none under `--no-log`."""
    if run_id is None:
        return []
    finder = RunFinder(log_path)
    try:
        top = finder.load(run_id)
        return [top, *finder.started_by(top)]
    except (LookupError, ValueError, OSError):
        return []


def _stored_paths(runs: list[RecordedRun], written: FolderListing) -> set[str]:
    """Return the paths whose last state is in the store, from where `restore` brings them home."""
    if not runs:
        return set()
    try:
        files = files_of(runs[0])
        if files is None or files.stop_reason or not files.changes:
            return set()
        paths = {*written.files, *written.links, *files.changed_paths()}
        outdated = differences(files.at_end(), written.root, paths, is_copy=True)
        unknown = [path for path in paths if _is_omitted(files, path)]
    except FilesError:
        return set()
    return paths.difference(outdated, unknown)


def _is_omitted(files: RunFiles, path: str) -> bool:
    entry = files.at_end().entry(path)
    return entry is not None and entry.omission is not None


def _correct_layout_folders(run: RecordedRun) -> None:
    """Rewrite a run's journal so that it names its layouts' folders by their real paths.

    Behind a mount, the program reached them below `UNCOVERED_PREFIX`, which is gone now.
    """
    if not any(UNCOVERED_PREFIX in json.dumps([one.directory, one.options]) for one in run.layouts):
        return
    if run.journal.has_writer():
        return
    detour = f'"{UNCOVERED_PREFIX}/'.encode()
    with replacing(run.journal.path, "wb") as new, open(run.journal.path, "rb") as old:
        for line in old:
            if b'"directory":' + detour in line or b'"logDirectory":' + detour in line:
                line = line.replace(detour, b'"/')
            new.write(line)


def _own_outputs(scratch: ScratchFolder, runs: list[RecordedRun], logs: list[str]) -> list[str]:
    """Return how the paths of our logs, journals and layouts begin."""
    beginnings = []
    for log in logs:
        beginnings += [log, journal_folder(log)]
    folders = [settings.get(key) for key in settings.OUTPUT_FOLDER_KEYS]
    for run in runs:
        for layout in run.layouts:
            folders += [layout.directory, layout.options.get("logDirectory")]
    beginnings += [os.path.join(folder, "") for folder in folders if folder]
    real_paths = []
    for beginning in beginnings:
        beginning = beginning.removeprefix(UNCOVERED_PREFIX)
        if not is_inside(beginning, scratch.folder):
            beginning = os.path.realpath(beginning)
        real_paths.append(beginning)
    return real_paths
