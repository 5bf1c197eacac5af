"""Putting a resumed run's commits on top of those that the user's repository already has.

A resume makes the stopped run's commits again, at another time and so under other ids. Fetched as
they are, they would stand beside the first ones, and a merge would have each of them twice.
"""

from __future__ import annotations

import re
from graphlib import TopologicalSorter

from sfa_logging._files.entries import object_id
from sfa_logging._files.git import run_git

_MOST_SEARCHED_COMMITS = 5000
_PARENT_LINE = re.compile(rb"(?m)^parent ([0-9a-f]+)$")
_SIGNATURE = re.compile(rb"\ngpgsig\S* .*(\n .*)*")


def parents_of(commit: bytes) -> list[str]:
    headers, _, _ = commit.partition(b"\n\n")
    return [parent.decode() for parent in _PARENT_LINE.findall(headers)]


class CommitGraft:
    """Finds the twin of each of some commits in a repository, and rewrites those that follow.

    Twins have the same files, parents and message.
    """

    def __init__(self, commits: dict[str, bytes], repository: str) -> None:
        self.new_ids: dict[str, str] = {}
        self.commits: dict[str, bytes] = {}  # those that have no twin, by their new ids
        twins = _commits_in(repository)
        graph = {commit_id: parents_of(data) for commit_id, data in commits.items()}
        for commit_id in TopologicalSorter(graph).static_order():
            if commit_id not in commits:
                continue
            data = self._with_new_parents(commits[commit_id])
            new_id = twins.get(_description(data))
            if new_id is None:
                new_id = object_id(data, len(commit_id), "commit")
                self.commits[new_id] = data
            self.new_ids[commit_id] = new_id

    def _with_new_parents(self, commit: bytes) -> bytes:
        def new_line(found: re.Match[bytes]) -> bytes:
            parent = found[1].decode()
            return b"parent " + self.new_ids.get(parent, parent).encode()

        headers, separator, message = commit.partition(b"\n\n")
        new_headers = _PARENT_LINE.sub(new_line, headers)
        if new_headers == headers:
            return commit
        return _SIGNATURE.sub(b"", new_headers) + separator + message  # It would be invalid.


def _description(commit: bytes) -> bytes:
    """Return a commit's tree, parents and message, as `_commits_in` has git print them."""
    headers, _, message = commit.partition(b"\n\n")
    tree = headers.partition(b"\n")[0].removeprefix(b"tree ")
    return b"%s %s\n%s" % (tree, " ".join(parents_of(commit)).encode(), message)


def _commits_in(repository: str) -> dict[bytes, str]:
    """Return the ids of a repository's latest commits, by their description."""
    options = "--all", "-z", "--no-show-signature", f"--max-count={_MOST_SEARCHED_COMMITS}"
    ids = {}
    for record in run_git(repository, "log", *options, "--format=%H %T %P%n%B").split(b"\0"):
        commit_id, _, description = record.partition(b" ")
        ids[description] = commit_id.decode()
    return ids
