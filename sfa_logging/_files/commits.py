"""Handing back the commits that a run made, as a bundle that `git fetch` reads."""

from __future__ import annotations

import os
import shlex
import tempfile
from contextlib import suppress
from typing import NamedTuple

from sfa_logging._base.documents import replacing
from sfa_logging._files.errors import FilesError, GitError
from sfa_logging._files.git import as_lines, object_sizes, run_git
from sfa_logging._files.git_state import write_loose_object
from sfa_logging._files.grafting import CommitGraft, parents_of
from sfa_logging._files.location import common_directory, find_work_tree, git_directory
from sfa_logging._files.reading import RunFiles
from sfa_logging._files.state import FolderState
from sfa_logging._files.store import FileStore


class CommitFetch(NamedTuple):
    """The command that fetches a run's commits into the user's repository."""

    command: str
    is_fast_forward: bool  # They continue the branch that is checked out there.


def _new_tips(files: RunFiles, state: FolderState) -> dict[str, str]:
    """Return HEAD and the other branches, where they point to a commit that the run made.

    Raises `FilesError` if neither the store nor the user's repository has such a commit.
    """
    start = files.manifest.start.git
    if not (start and state.git):
        return {}
    tips = {}
    if state.git.head:
        tips["HEAD"] = state.git.head
    for name, target in state.git.refs.items():
        if name.startswith("refs/heads/") and target != state.git.head:
            tips[name] = target
    kept = set(state.commit_objects)
    old = {start.head, *start.refs.values()}
    new = {name: target for name, target in tips.items() if target not in old}
    unkept = set(new.values()) - kept
    if unkept - _in_repository(files, unkept):
        raise FilesError("the run's commits are not kept: they were too large, or held a secret")
    return {name: target for name, target in new.items() if target in kept}


def _in_repository(files: RunFiles, ids: set[str]) -> set[str]:
    """Return those of some objects that the user's repository has."""
    with suppress(GitError):
        return set(object_sizes(files.contents.repository, ids))
    return set()


def prepare_fetch(files: RunFiles, state: FolderState) -> CommitFetch | None:
    """Write a bundle of the commits that the run had made by a state, and return what fetches it.

    Return None if it had made none. Raises `FilesError` if they cannot be given.
    """
    store = files.store
    if store is None:
        return None
    tips = _new_tips(files, state)
    if not tips:
        return None
    path = store.bundle_path(files.run.run_id)
    repository = files.contents.repository
    commits, other_objects = _kept_objects(store, state.commit_objects)
    if files.manifest.start.replay_of:
        commits, tips = _grafted(commits, tips, repository)
        if not tips:
            return None
    try:
        bundle = _bundle(store, repository, commits, other_objects, tips)
    except (GitError, FileNotFoundError):
        raise FilesError(
            "the run's commits cannot be fetched: they hold a file that is not stored,"
            " or build on a commit that is gone"
        ) from None
    with replacing(path, "wb") as file:
        file.write(bundle)
    refspecs = []
    for name in tips:
        if name == "HEAD":
            refspecs.append(name)
        else:
            refspecs.append(f"{name}:{name.replace('heads/', 'heads/sfa/', 1)}")
    command = shlex.join(["git", "fetch", path, *refspecs])
    return CommitFetch(command, _is_fast_forward(state, commits, tips, repository))


def _is_fast_forward(
    state: FolderState, commits: dict[str, bytes], tips: dict[str, str], repository: str
) -> bool:
    """Tell whether the repository is on the run's branch, at an ancestor of the run's HEAD."""
    if "HEAD" not in tips or state.git is None:
        return False
    try:
        current = run_git(repository, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD")
    except GitError:  # It has no commit yet.
        return False
    head, branch = os.fsdecode(current).split()
    if branch != f"refs/heads/{state.git.branch}":
        return False
    commit = tips["HEAD"]
    while commit in commits:
        parents = parents_of(commits[commit])
        if head in parents:
            return True
        if not parents:
            break
        commit = parents[0]
    return False


def _kept_objects(store: FileStore, kept_ids: list[str]) -> tuple[dict[str, bytes], list[str]]:
    """Return the commits among some objects of the store, and the ids of the others."""
    commits = {}
    others = []
    for kept_id in kept_ids:
        with suppress(FileNotFoundError):  # It held a secret. The user's git may have it.
            kind, data = store.read(kept_id)
            if kind == "commit":
                commits[kept_id] = data
            else:
                others.append(kept_id)
    return commits, others


def _grafted(
    commits: dict[str, bytes], tips: dict[str, str], repository: str
) -> tuple[dict[str, bytes], dict[str, str]]:
    """Return a replay's commits and tips, without those that the replayed run has made already."""
    try:
        graft = CommitGraft(commits, repository)
    except GitError:  # The folder has no repository.
        return commits, tips
    new_tips = {}
    for name, target in tips.items():
        new_target = graft.new_ids.get(target, target)
        if new_target in graft.commits or target not in commits:
            new_tips[name] = new_target
    return graft.commits, new_tips


def _bundle(
    store: FileStore,
    repository: str,
    commits: dict[str, bytes],
    other_objects: list[str],
    tips: dict[str, str],
) -> bytes:
    """Have git pack the commits, in a temporary repository that borrows the user's objects."""
    id_length = max(map(len, tips.values()))
    is_sha256 = id_length == 64
    with tempfile.TemporaryDirectory() as folder:
        object_format = []
        if is_sha256:
            object_format = ["--object-format=sha256"]
        run_git(folder, "init", "--quiet", "--template=", *object_format)
        objects = os.path.join(folder, ".git", "objects")
        _borrow_objects(objects, repository)
        parents = set()
        for data in commits.values():
            write_loose_object(objects, data, id_length, "commit")
            parents.update(parents_of(data))
        for kept_id in other_objects:
            kind, data = store.read(kept_id)
            write_loose_object(objects, data, id_length, kind)
        bases = sorted(parents - commits.keys())
        revisions = as_lines([*tips.values(), *("^" + base for base in bases)])
        packed = run_git(folder, "pack-objects", "--quiet", "--revs", "--stdout", stdin=revisions)
    lines = ["# v2 git bundle"]
    if is_sha256:
        lines = ["# v3 git bundle", "@object-format=sha256"]
    lines += ["-" + base for base in bases]
    lines += [f"{target} {name}" for name, target in tips.items()]
    return os.fsencode("\n".join(lines)) + b"\n\n" + packed


def _borrow_objects(objects: str, repository: str) -> None:
    """Let a temporary repository read the user's objects, as git's "alternates"."""
    work_tree = find_work_tree(repository)
    if work_tree is None:
        return
    directory = git_directory(work_tree)
    if directory:
        with replacing(os.path.join(objects, "info", "alternates"), "wb") as file:
            file.write(os.fsencode(os.path.join(common_directory(directory), "objects")) + b"\n")
