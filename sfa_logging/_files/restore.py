"""Writing a past state into an empty folder, or a run's changes into the user's own folder.

The rule for the user's folder: a file is replaced only if it is now as the run, or the run that it
replayed, had it at some call. So nothing is overwritten that the record does not know.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from sfa_logging._files.entries import Differences, FileEntry, Omission
from sfa_logging._files.errors import FilesError
from sfa_logging._files.manifest import Manifest
from sfa_logging._files.reading import RunFiles, describe_change, read_manifest
from sfa_logging._files.state import FolderState
from sfa_logging._files.transaction import transaction
from sfa_logging._files.writing import TargetFolder
from sfa_logging._masking.text import mask_certain

Versions = dict[str, set[FileEntry | None]]
_MOST_NAMED_PATHS = 10


class RestoreResult(NamedTuple):
    """What a restore did. `not_stored` has the files that it could not write."""

    written: list[str]
    deleted: list[str]
    not_stored: dict[str, Omission]
    was_interrupted: bool = False  # An earlier restore had been killed.


def name_some(paths: Sequence[str]) -> str:
    """Return the first few paths, and how many more there are."""
    named = ", ".join(paths[:_MOST_NAMED_PATHS])
    if len(paths) > _MOST_NAMED_PATHS:
        return f"{named} and {len(paths) - _MOST_NAMED_PATHS:,} more"
    return named


def describe_omissions(reasons_by_path: dict[str, Omission]) -> list[str]:
    """Return a line for each reason why some paths are not stored, with the first of them."""
    paths_by_reason: dict[Omission, list[str]] = {}
    for path, reason in reasons_by_path.items():
        paths_by_reason.setdefault(reason, []).append(mask_certain(path))
    lines = []
    for reason, paths in paths_by_reason.items():
        explanation = reason.explanation
        if len(paths) > 1:
            explanation = reason.plural_explanation
        lines.append(f"Not stored, as {explanation}: {name_some(paths)}")
    return lines


def write_state(state: FolderState, folder: str) -> RestoreResult:
    """Write a state's files into a folder that is empty or absent. A failure leaves it so."""
    entries = state.entries
    existed = os.path.lexists(folder)
    if existed and (not os.path.isdir(folder) or os.listdir(folder)):
        raise FilesError(f"{folder} is not an empty folder")
    os.makedirs(folder, exist_ok=True)
    target = TargetFolder(folder)
    not_stored: dict[str, Omission] = {}
    try:
        target.write_all(entries, state.contents)
        for path, entry in sorted(entries.items()):
            if entry.omission is Omission.EMPTY_FOLDER:
                target.make_folder(path)
            elif entry.omission:
                target.make_folders_above(path)
                not_stored[path] = entry.omission
    except BaseException:
        for name in os.listdir(folder):
            target.remove(name)
        if not existed:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    written = sorted(path for path, entry in entries.items() if entry.content_id)
    return RestoreResult(written, [], not_stored)


def versions_of(manifest: Manifest) -> Versions:
    """Return each form that a run saw of each file that it changed."""
    versions: Versions = {}
    for look in manifest.looks:
        for path, (before, after) in look.changes.items():
            if describe_change(before, after):
                versions.setdefault(path, set()).update((before, after))
    return versions


def _replayed_manifests(files: RunFiles) -> list[Manifest]:
    """Return the manifest of the run that this one replayed, and so on back."""
    found: dict[str, Manifest] = {}
    run_id = files.manifest.start.replay_of
    while files.store and run_id and run_id not in found and os.path.basename(run_id) == run_id:
        manifest = read_manifest(files.store, run_id)
        if manifest is None or manifest.start.folder != files.folder:
            break
        found[run_id] = manifest
        run_id = manifest.start.replay_of
    return list(found.values())


class RestorePlan:
    """Which files of the user's folder have to change to stand as a state, and which may not.

    A file that is now as `spared` has it stays, since its contents could not be brought back.
    """

    def __init__(
        self, files: RunFiles, state: FolderState, target: TargetFolder, spared: Differences
    ) -> None:
        self.changes: Differences = {}
        self.not_stored: dict[str, Omission] = {}
        self._spared = spared
        self._state = state
        self._target = target
        self._replayed = _replayed_manifests(files)
        self._versions = versions_of(files.manifest)
        for manifest in self._replayed:
            for path, versions in versions_of(manifest).items():
                self._versions.setdefault(path, set()).update(versions)
        self.signatures = {path: target.signature(path) for path in self._versions}
        for path in sorted(self._versions):
            self._plan(path, state.entry(path))

    def _plan(self, path: str, wanted: FileEntry | None) -> None:
        """Put a path among the `changes` or the `not_stored`, unless it is as wanted already."""
        if wanted and not wanted.is_watched:
            return
        if self._target.matches(path, [wanted]) and not self._needs_other_permissions(path, wanted):
            return
        spared = self._spared.get(path)
        if wanted and wanted.omission:
            self.not_stored[path] = wanted.omission
        elif spared and spared.omission and self._target.matches(path, [spared]):
            self.not_stored[path] = spared.omission
        else:
            self.changes[path] = wanted

    def _needs_other_permissions(self, path: str, wanted: FileEntry | None) -> bool:
        """Tell whether a file has the wanted contents under another of its recorded modes.

        Only a change of permissions that the run made counts, and not another umask.
        """
        signature = self.signatures[path]
        if not (wanted and signature) or signature.entry_mode == wanted.mode:
            return False
        recorded_modes = {version.mode for version in self._versions[path] if version}
        return signature.entry_mode in recorded_modes

    def conflicts(self) -> list[str]:
        """Return the paths where the restore would overwrite what the record does not know."""
        found = set()
        for path, wanted in self.changes.items():
            if not self._is_as_recorded(path):
                found.add(path)
            elif wanted:
                found.update(self._in_the_way(path))
        return sorted(found)

    def _is_as_recorded(self, path: str) -> bool:
        """Tell whether replacing a path would lose nothing but a version that a run had."""
        if self._target.matches(path, self._versions[path]):
            return True
        return self._is_original_of_a_copy(path) or self._is_ignored_output(path)

    def _is_original_of_a_copy(self, path: str) -> bool:
        """Tell whether an ignored file is still the one that a replay's scratch copy began with.

        The copy has the same time, though a rewritten path may have changed its size. A time in
        whole seconds is no proof, since an edit may keep it.
        """
        signature = self.signatures[path]
        if signature is None:
            return False
        for version in self._versions[path]:
            if version is None or version.omission is not Omission.IGNORED or not version.stamp:
                continue
            if version.stamp.endswith(f":{signature.mtime_ns}") and signature.mtime_ns % 10**9:
                return True
        return False

    def _is_ignored_output(self, path: str) -> bool:
        """Tell whether an ignored file is the replayed run's output, which its replay may replace.

        That output was never stored, so it cannot be compared. The file is taken for it if it has
        not changed since that run's end, or if the replay's version only adds to it.
        """
        signature = self.signatures[path]
        wanted = self.changes[path]
        if not (signature and wanted and wanted.content_id):
            return False
        for manifest in self._replayed:
            if not _made_as_ignored(manifest, path):
                continue
            last_time = manifest.end_time or manifest.looks[-1].time
            if signature.ctime_ns / 1e9 <= last_time:
                return True
        if not self._replayed or None not in self._versions[path]:
            return False
        current = self._target.read(path)
        new = self._state.contents.get(wanted.content_id)
        return bool(current and new and new.startswith(current))

    def _in_the_way(self, path: str) -> list[str]:
        """Return what stands where a file or its folders belong, and will not be deleted."""
        obstacle = self._target.obstacle_above(path)
        blocking = []
        if obstacle:
            blocking.append(obstacle)
        elif self._target.is_folder(path):
            for folder, subfolders, names in os.walk(self._target.full_path(path)):
                links = [one for one in subfolders if os.path.islink(os.path.join(folder, one))]
                prefix = os.path.relpath(folder, self._target.root).replace(os.sep, "/")
                blocking += [f"{prefix}/{name}" for name in names + links]
        return [one for one in blocking if one not in self.changes or self.changes[one]]


def _made_as_ignored(manifest: Manifest, path: str) -> bool:
    """Tell whether a run made an ignored file, or the ignored folder that it lies in."""
    for look in manifest.looks:
        for made, (before, after) in look.changes.items():
            is_ignored = after is not None and after.omission is Omission.IGNORED
            covers = made == path or (made.endswith("/") and path.startswith(made))
            if before is None and is_ignored and covers:
                return True
    return False


def restore_in_place(files: RunFiles, state: FolderState, folder: str) -> RestoreResult:
    """Make the files that a run changed stand in the user's folder as a state has them."""
    last = {change.path: change.after for change in files.changes}
    unstored: Differences = {path: last[path] for path in files.unstored_paths()}
    return _restore(files, state, folder, spared=unstored)


def undo_in_place(files: RunFiles, folder: str) -> RestoreResult:
    """Take a run's changes back in the user's folder, for a replay that will make them again."""
    return _restore(files, files.at_start(), folder, spared={})


def _restore(
    files: RunFiles, state: FolderState, folder: str, spared: Differences
) -> RestoreResult:
    """Bring a folder to a state, all or nothing. `spared` is as for `RestorePlan`."""
    if not os.path.isdir(folder):
        raise FilesError(f"the run's folder {folder} is gone; write its files elsewhere with --to")
    with transaction(folder) as changing:
        plan = RestorePlan(files, state, changing.target, spared)
        masked = [path for path, entry in plan.changes.items() if entry and entry.is_masked]
        if masked:
            raise FilesError(
                f"nothing is restored, since the pack has *** for secrets in {name_some(masked)}."
                " Write its files to an empty folder with --to"
            )
        conflicts = plan.conflicts()
        if conflicts:
            raise FilesError(
                f"nothing is restored, since that would overwrite later work in {folder}:"
                f" {name_some(conflicts)}. Write the run's files to an empty folder with"
                " `sfa-log restore --to`, and compare"
            )
        changing.commit(plan.changes, plan.signatures, files.contents, state.empty_folders)
    written = [path for path, entry in plan.changes.items() if entry]
    deleted = [path for path, entry in plan.changes.items() if entry is None]
    return RestoreResult(written, deleted, plan.not_stored, changing.was_interrupted)
