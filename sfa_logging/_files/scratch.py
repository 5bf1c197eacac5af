"""Turning a copy of today's folder into the folder of a past run. Never for the user's own."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterable

from sfa_logging._files.entries import (
    FileEntry,
    Omission,
    folders_above,
    folders_holding,
    last_name,
)
from sfa_logging._files.errors import GitError
from sfa_logging._files.git import run_git
from sfa_logging._files.git_state import ScratchRepository
from sfa_logging._files.masking import masked_contents
from sfa_logging._files.reading import RunFiles
from sfa_logging._files.restore import versions_of
from sfa_logging._files.scanning import CACHE_FOLDERS
from sfa_logging._files.state import FolderState
from sfa_logging._files.watching import survey
from sfa_logging._files.writing import TargetFolder

# Ignored files that a day's work leaves, and that would show in the agent's `ls`. Any other may be
# an environment or a setting that today's program needs.
_BY_PRODUCT = re.compile(
    r"(build|dist|htmlcov|coverage|\.idea|\.vscode|\.tox|\.nox)/|\.DS_Store|\.coverage(\..*)?"
    r"|coverage\.xml|nohup\.out|.*(\.log|\.orig|\.sw[a-p]|~)"
)


class StateChange:
    """What makes a fresh copy of the folder `original` stand as a state has it.

    What was not stored stays as it is today, unless the run itself made it later, or it is a
    cache or a by-product that the state does not have. Only `set_files` needs the copy's files,
    so all else can be done while they are being copied.
    """

    def __init__(self, state: FolderState, copy: str, original: str) -> None:
        self._state = state
        self._copy = copy
        self._repository = ScratchRepository(copy)
        wanted = state.entries
        today = survey(os.path.realpath(original))  # The copy's index is stale, which is slow.
        self._wanted_folders = folders_holding(wanted)
        self._removed = []
        for path, entry in today.items():
            if _has_to_go(path, entry, state) and path not in self._wanted_folders:
                self._removed.append(path)
        self._removed += state.made_later
        self._doubtful = {}  # the entries that the copy may not have as they are wanted
        for path, entry in wanted.items():
            if path.endswith("/") or entry != today.get(path):
                self._doubtful[path] = entry
        self._today = today

    def set_repository(self) -> None:
        """Give the copy's repository the state's HEAD, refs and index."""
        if not self._repository.exists():
            return
        if self._state.git:
            self._repository.set_state(self._state, self._state.git)
        else:  # The folder has become a repository since.
            shutil.rmtree(os.path.join(self._copy, ".git"))

    def set_files(self) -> None:
        """Delete from the copy what the state lacks, and write what it has otherwise."""
        state = self._state
        target = TargetFolder(self._copy)
        for path in self._removed:
            if target.is_folder(path) == path.endswith("/"):
                target.remove(path)
        _remove_emptied_folders(target, self._removed, self._wanted_folders | state.entries.keys())
        outdated = {}
        for path, entry in self._doubtful.items():
            if entry.omission is Omission.EMPTY_FOLDER or _is_missing_bytecode(target, path):
                target.make_folder(path)
            elif entry != self._today.get(path) and not is_masked_form(target, path, entry, state):
                outdated[path] = entry
        target.write_all(outdated, state.contents)


def _is_missing_bytecode(target: TargetFolder, path: str) -> bool:
    """Tell whether a path is a `__pycache__` folder that can be made in the copy.

    A fresh clone has none, but the recorded run's `ls` has shown it.
    """
    return path.endswith("__pycache__/") and not target.obstacle_above(path)


def missing_files(state: FolderState, copy: str) -> list[str]:
    """Return what a state has but does not store, and a copy of today's folder lacks."""
    target = TargetFolder(copy)
    missing = []
    for path, entry in state.entries.items():
        if entry.omission in (None, Omission.OWN_OUTPUT):
            continue
        is_cache = any(last_name(one) in CACHE_FOLDERS for one in [path, *folders_above(path)])
        if not is_cache and target.signature(path) is None:
            missing.append(path)
    return sorted(missing)


def _has_to_go(path: str, today: FileEntry, state: FolderState) -> bool:
    """Tell whether something in today's folder was not there in a past state."""
    if path in state.entries or state.entry(path):
        return False
    if today.omission is Omission.IGNORED:
        return (
            last_name(path) in CACHE_FOLDERS or _BY_PRODUCT.fullmatch(last_name(path)) is not None
        )
    return today.omission in (None, Omission.EMPTY_FOLDER)


def _remove_emptied_folders(
    target: TargetFolder, removed: Iterable[str], wanted: Iterable[str]
) -> None:
    """Delete the folders above removed paths that are now empty, unless they are `wanted`."""
    for folder in sorted(folders_holding(removed) - set(wanted), reverse=True):
        if target.is_folder(folder) and os.listdir(target.full_path(folder)) == [".git"]:
            target.remove(folder)  # A repository that was cloned or made since.
        else:
            target.remove_if_empty(folder)


def is_masked_form(target: TargetFolder, path: str, entry: FileEntry, state: FolderState) -> bool:
    """Tell whether a pack's masked file is the one in the folder, which still has its secrets."""
    if not (entry.is_masked and entry.content_id):
        return False
    data = target.read(path)
    if data is None:
        return False
    packed = state.contents.get(entry.content_id)
    return masked_contents(path, target.as_in_original(data)) == packed


def state_at_call_or_end(files: RunFiles, call: int) -> FolderState:
    """Return the folder at a call, or at the run's end for a number past its last call."""
    if call > len(files.run.calls):
        return files.at_end()
    return files.at_call(call)


def catch_up(files: RunFiles, call: int, folder: str, paths: Iterable[str] | None = None) -> None:
    """Make the files that a run changed as they were at a call, or at its end past the last one.

    A replayed tool writes what a masked answer told it to. This puts the true bytes back.
    With `paths`, only those files are set.
    """
    state = state_at_call_or_end(files, call)
    if paths is None:
        paths = {change.path for change in files.changes if change.call < call}
    target = TargetFolder(folder, files.folder)
    outdated = {}
    for path in sorted(paths):
        entry = state.entry(path)
        if entry is None and not target.is_folder(path):
            target.remove(path)
        elif entry and not entry.is_masked and not target.matches(path, [entry]):
            outdated[path] = entry
    ids = {path: entry.content_id for path, entry in outdated.items() if entry.content_id}
    for path, data in files.contents.read_all(ids):
        target.rewrite(path, outdated[path], target.as_in_copy(data))


def differences(
    state: FolderState, folder: str, paths: Iterable[str] | None = None, *, is_copy: bool = False
) -> list[str]:
    """Return the files of a folder, or of some paths in it, that are not as a state has them.

    What was not stored is not compared, and a pack's masked file is compared masked. With
    `is_copy`, a file may name this folder where it had named the recorded one.
    """
    target = TargetFolder(folder)
    if is_copy:
        target = TargetFolder(folder, state.manifest.start.folder)
    if paths is None:
        today = survey(os.path.realpath(folder))
        seen = {path for path, entry in today.items() if entry.content_id}
        paths = [one for one in seen | state.entries.keys() if today.get(one) != state.entry(one)]
    found = []
    for path in sorted(paths):
        entry = state.entry(path)
        if entry and (entry.omission or is_masked_form(target, path, entry, state)):
            continue
        if not target.matches(path, [entry]):
            found.append(path)
    return found


def undo_in_copy(files: RunFiles, copy: str) -> list[str]:
    """Undo a run's changes in a copy of today's folder, and return the files that stay as they are.

    A file that has been edited since keeps those edits, if git can tell them from the run's.
    """
    start = files.at_start()
    target = TargetFolder(copy)
    versions = versions_of(files.manifest)
    repository = ScratchRepository(copy)
    left = []
    first = {change.path: change.before for change in reversed(files.changes)}
    last = {change.path: change.after for change in files.changes}
    # Removals come first, since one may stand where a folder is needed.
    for path in sorted(first, key=lambda path: (first[path] is not None, path)):
        if target.matches(path, [first[path]]):
            continue
        is_as_recorded = target.matches(path, versions[path])
        if not _undo(files, target, path, first[path], last[path], is_as_recorded):
            left.append(path)
    made_unseen = [path for path in start.made_later if path not in first]
    for path in made_unseen:
        if _is_ignored_at_end(files, path):
            target.remove(path)
        else:
            target.remove_if_empty(path)
    _remove_emptied_folders(target, [*first, *made_unseen], files.manifest.start.files)
    if repository.exists():
        _undo_commits(files, repository)
    return sorted(left)


def _is_ignored_at_end(files: RunFiles, path: str) -> bool:
    """Tell whether the run's last change to a path left it as one that is ignored."""
    for look in reversed(files.manifest.looks):
        if path in look.changes:
            _, after = look.changes[path]
            return after is not None and after.omission is Omission.IGNORED
    return False


def _undo(
    files: RunFiles,
    target: TargetFolder,
    path: str,
    first: FileEntry | None,
    last: FileEntry | None,
    is_as_recorded: bool,
) -> bool:
    """Put one file back as the run found it. Return False if it has to stay as it is."""
    if first is None:
        if is_as_recorded:
            target.remove(path)
        return is_as_recorded
    if first.is_masked or first.content_id is None or target.obstacle_above(path):
        return False
    data = files.contents.get(first.content_id)
    if data is not None and not is_as_recorded:
        recorded = None
        if last and last.content_id:
            recorded = files.contents.get(last.content_id)
        data = _merge(target.read(path), recorded, data)
    if data is None:
        return False
    target.write(path, first, data)
    return True


def _merge(today: bytes | None, recorded: bytes | None, original: bytes) -> bytes | None:
    """Apply to today's file the change from the run's version back to the original."""
    if today is None or recorded is None:
        return None
    versions = {"today": today, "recorded": recorded, "original": original}
    with tempfile.TemporaryDirectory() as folder:
        for name, data in versions.items():
            with open(os.path.join(folder, name), "wb") as file:
                file.write(data)
        try:
            return run_git(folder, "merge-file", "--stdout", *versions)
        except GitError:  # The edits overlap, or the file is binary.
            return None


def _undo_commits(files: RunFiles, repository: ScratchRepository) -> None:
    """Take back what the run did to the repository, unless somebody has committed since."""
    start = files.at_start()
    end = files.last_known()
    if not start.git or not end.git or start.git == end.git:
        return
    if repository.head() != end.git.head:
        return
    refs = repository.refs()
    for name in start.git.refs.keys() | end.git.refs.keys():
        if refs.get(name) != end.git.refs.get(name):
            continue
        if name in start.git.refs:
            refs[name] = start.git.refs[name]
        else:
            del refs[name]
    repository.set_state(start, start.git._replace(refs=refs))
