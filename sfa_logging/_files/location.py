"""Finding the work folder and its repository. Every recorded run does this, so it runs no git."""

from __future__ import annotations

import json
import os
import re
from typing import NamedTuple

from sfa_logging._base import settings
from sfa_logging._base.scratch_place import is_inside

SCRATCH_VARIABLE = "SFA_SCRATCH"
_BRANCH_PREFIX = "ref: refs/heads/"
_PARENT_RUN_VARIABLE = "SFA_PARENT_RUN_ID"


class ReplayPlace(NamedTuple):
    """Where a replay runs, as its launcher told it."""

    real_folder: str
    copy: str | None  # None for a replay in the real folder
    replayed_run_id: str
    keeps_ignored: bool
    launcher_parent_id: str | None  # tells the replay's top run from its subagents


class WorkFolder(NamedTuple):
    """The folder that a run works on."""

    path: str  # where this process finds it
    real_path: str  # differs from `path` only in a scratch copy
    work_tree: str | None  # the root of the git work tree that holds `path`
    replay: ReplayPlace | None


def with_folder_moved(data: bytes, old_folder: str, new_folder: str) -> bytes:
    """Return a text file's contents with one folder's path in the place of another's."""
    old = os.fsencode(old_folder)
    new = os.fsencode(new_folder)
    if old == new or b"\0" in data:
        return data
    for space in (b" ", b"\\ ", b"%20"):
        pattern = re.escape(old.replace(b" ", space)) + rb"(?![\w-]|\.\w)"
        if old.replace(b" ", space) in data:
            replacement = new.replace(b" ", space).replace(b"\\", b"\\\\")
            data = re.sub(rb"(?<![\w.-])" + pattern, replacement, data)
    return data


def scratch_variables(
    real_folder: str, copy: str | None, replayed_run_id: str, *, keeps_ignored: bool = True
) -> dict[str, str]:
    """Return the environment that has a replay record its files under the real folder's name.

    With `keeps_ignored`, the ignored files that it writes are stored too. A replay that cannot
    make a live call has no use for that.
    """
    parent_id = os.environ.get(_PARENT_RUN_VARIABLE) or None
    place = ReplayPlace(real_folder, copy, replayed_run_id, keeps_ignored, parent_id)
    return {SCRATCH_VARIABLE: json.dumps(place)}


def _replay_place() -> ReplayPlace | None:
    text = os.environ.get(SCRATCH_VARIABLE)
    if not text:
        return None
    try:
        return ReplayPlace(*json.loads(text))
    except (ValueError, TypeError):
        return None


def find_work_folder() -> str:
    """Return the setting `workFolder`, else the work tree's root, else the current folder."""
    named: str | None = settings.get("workFolder")
    if named:
        return os.path.realpath(named)
    current = os.path.realpath(os.getcwd())
    return find_work_tree(current) or current


def locate_work_folder() -> WorkFolder:
    """Return this process's work folder, which in a replay may be a copy of the real one."""
    path = find_work_folder()
    replay = _replay_place()
    if replay is None or replay.copy is None:
        return WorkFolder(path, path, find_work_tree(path), replay)
    copy = os.path.realpath(replay.copy)
    is_the_copy = path == replay.real_folder or is_inside(path, copy) or is_inside(copy, path)
    if not is_the_copy:
        return WorkFolder(path, path, find_work_tree(path), replay=None)
    return WorkFolder(copy, replay.real_folder, find_work_tree(copy), replay)


def is_too_wide(folder: str) -> bool:
    """Tell whether a folder is the root, the home folder or above the home folder."""
    home = os.path.realpath(os.path.expanduser("~"))
    return folder == os.path.dirname(folder) or is_inside(home, folder)


def find_work_tree(folder: str) -> str | None:
    """Return the root of the git work tree that holds a folder, if one does."""
    ceilings = os.environ.get("GIT_CEILING_DIRECTORIES", "").split(os.pathsep)
    while git_directory(folder) is None:
        parent = os.path.dirname(folder)
        if parent == folder or parent in ceilings:
            return None
        folder = parent
    return folder


def git_directory(work_tree: str) -> str | None:
    """Return a work tree's `.git` folder, or the one that its `.git` file points to."""
    directory = os.path.join(work_tree, ".git")
    if os.path.isfile(directory):
        target = _first_line(directory).removeprefix("gitdir: ")
        directory = os.path.join(work_tree, target)
    if os.path.isfile(os.path.join(directory, "HEAD")):
        return directory
    return None


def common_directory(directory: str) -> str:
    """Return the git directory with the refs and objects, which linked worktrees share."""
    return os.path.join(directory, _first_line(os.path.join(directory, "commondir")))


def current_branch(work_tree: str) -> str | None:
    """Return the branch that is checked out; None if HEAD is detached or is not a plain file."""
    directory = git_directory(work_tree)
    if directory is None:
        return None
    head = _first_line(os.path.join(directory, "HEAD"))
    is_placeholder = head.endswith("/.invalid")  # The refs are in a reftable.
    if is_placeholder or not head.startswith(_BRANCH_PREFIX):
        return None
    return head.removeprefix(_BRANCH_PREFIX)


def _first_line(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.readline(4096)).rstrip("\r\n")
    except OSError:
        return ""
