"""Putting HEAD, the branches, the tags and the index of a scratch copy back to a past state."""

from __future__ import annotations

import os
import shutil
import zlib
from contextlib import suppress

from sfa_logging._base.documents import replacing
from sfa_logging._files import limits
from sfa_logging._files.entries import object_header, object_id
from sfa_logging._files.errors import DamagedStoreError, FilesError, GitError
from sfa_logging._files.git import GitProcess, object_sizes, run_git
from sfa_logging._files.repository import GitState, Repository, is_recorded_ref
from sfa_logging._files.state import FolderState

# What an unfinished merge or rebase of today leaves, and the lock of a git that was running.
_LEFTOVER_FILES = ("index.lock", "MERGE_HEAD", "MERGE_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_LEFTOVER_FOLDERS = ("rebase-merge", "rebase-apply", "sequencer")


def write_loose_object(objects: str, data: bytes, id_length: int, kind: str = "blob") -> str:
    """Add an object to the `objects` folder of a repository of our own, and return its id."""
    new_id = object_id(data, id_length, kind)
    path = os.path.join(objects, new_id[:2], new_id[2:])
    if not os.path.exists(path):
        with replacing(path, "wb") as file:
            file.write(zlib.compress(object_header(kind, data) + data, 1))
    return new_id


class ScratchRepository:
    """The repository of a scratch copy. It must share nothing that can be written."""

    def __init__(self, copy: str) -> None:
        self._copy = copy
        self._directory = os.path.join(copy, ".git")
        self._objects = os.path.join(self._directory, "objects")
        is_shared = os.path.lexists(os.path.join(self._directory, "commondir"))
        if is_shared or os.path.islink(self._directory) or os.path.isfile(self._directory):
            raise FilesError(f"{self._directory} leads to another repository, and is left alone")

    def exists(self) -> bool:
        return os.path.isdir(self._directory)

    def refs(self) -> dict[str, str]:
        refs = Repository(self._copy, self._copy).refs(limits.LONGEST_LOOK_SECONDS)
        return {name: refs[name] for name in refs if is_recorded_ref(name)}

    def head(self) -> str | None:
        process = GitProcess(self._copy, "rev-parse", "--quiet", "--verify", "HEAD")
        return process.output(statuses=(0, 1)).decode().strip() or None

    def set_state(self, state: FolderState, git: GitState) -> None:
        """Make the repository stand as `git` says. Its objects come from `state`."""
        self._remove_leftovers()
        self._add_commits(state)
        wanted = {*git.refs.values(), git.head, state.base.id}
        present = object_sizes(self._copy, filter(None, wanted))
        if git.head and git.head not in present:  # A pack does not carry the run's commits.
            git = git._replace(head=state.base.id, staged={})
        refs = {name: target for name, target in git.refs.items() if target in present}
        if git.branch and git.head:
            refs["refs/heads/" + git.branch] = git.head
        self._set_refs(refs)
        if git.branch:
            run_git(self._copy, "symbolic-ref", "HEAD", "refs/heads/" + git.branch)
        elif git.head:
            run_git(self._copy, "update-ref", "--no-deref", "HEAD", git.head)
        self._set_index(state, git)

    def _remove_leftovers(self) -> None:
        for name in _LEFTOVER_FILES:
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(self._directory, name))
        for name in _LEFTOVER_FOLDERS:
            shutil.rmtree(os.path.join(self._directory, name), ignore_errors=True)

    def _add_commits(self, state: FolderState) -> None:
        for kept_id in state.commit_objects:
            with suppress(FileNotFoundError, DamagedStoreError):
                kind, data = state.contents.kept.read(kept_id)
                write_loose_object(self._objects, data, len(kept_id), kind)

    def _set_refs(self, refs: dict[str, str]) -> None:
        current = self.refs()
        deleted = current.keys() - refs.keys()
        if deleted:
            self._forget_upstreams(deleted)
        deletions = [f"delete {name}\0\0" for name in deleted]
        updates = []
        for name, target in refs.items():
            if current.get(name) != target:
                updates.append(f"update {name}\0{target}\0\0")
        # Apart, since the branch `a` must have gone before `a/b` can be made.
        for commands in (deletions, updates):
            if commands:
                arguments = "update-ref", "--no-deref", "--create-reflog", "-z", "--stdin"
                run_git(self._copy, *arguments, stdin=os.fsencode("".join(commands)))

    def _forget_upstreams(self, deleted: set[str]) -> None:
        """Undo a later `git push --set-upstream`, which `git status` would speak of."""
        listing = run_git(
            self._copy, "for-each-ref", "--format=%(refname) %(upstream)", "refs/heads"
        )
        for line in os.fsdecode(listing).splitlines():
            name, _, upstream = line.partition(" ")
            if upstream and (name in deleted or upstream in deleted):
                section = "branch." + name.removeprefix("refs/heads/")
                with suppress(GitError):  # It may come from a file that the config includes.
                    run_git(self._copy, "config", "--remove-section", section)

    def _set_index(self, state: FolderState, git: GitState) -> None:
        """Reset the index to HEAD, and then stage what was staged, where its contents are known."""
        if git.head:
            run_git(self._copy, "read-tree", "--reset", "-i", git.head)
        else:
            run_git(self._copy, "read-tree", "--empty")
        staged_ids = [entry.content_id for entry in git.staged.values() if entry]
        written = {}
        for content_id, data in state.contents.available(filter(None, staged_ids)):
            written[content_id] = write_loose_object(self._objects, data, len(content_id))
        removals = []
        additions = []
        for path, entry in git.staged.items():
            if entry is None and git.head:
                removals.append(f"0 {'0' * len(git.head)}\t{path}\0")
            elif entry and entry.content_id in written:
                additions.append(f"{entry.git_mode:o} {written[entry.content_id]}\t{path}\0")
        if removals or additions:
            records = os.fsencode("".join(removals + additions))
            run_git(self._copy, "update-index", "-z", "--index-info", stdin=records)
