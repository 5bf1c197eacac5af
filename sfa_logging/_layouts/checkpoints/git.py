"""What a checkpoint asks git: the state of the work tree, and which files it does not ignore."""

from __future__ import annotations

import os
from pathlib import Path

from sfa_logging._files.errors import GitError
from sfa_logging._files.git import run_git, split_records

GIT_SECONDS = 3


def is_in_repository(folder: str) -> bool:
    """Tell whether a folder, or one above it, has a `.git`."""
    start = Path(folder)
    return any(os.path.exists(each / ".git") for each in (start, *start.parents))


def ask_git(folder: str, *arguments: str) -> bytes:
    """Return the stdout of a git command. Raises `OSError`, with a reason fit for a note."""
    try:
        return run_git(folder, *arguments, timeout=GIT_SECONDS)
    except GitError as error:
        raise OSError(str(error)) from None


def unignored_paths(folder: str) -> set[str]:
    """Return the files below a folder that git tracks or would add, and the folders above them.

    A folder's path ends in a slash. The set is empty if git cannot say.
    """
    if not is_in_repository(folder):
        return set()
    try:
        listing = ask_git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    except OSError:
        return set()
    paths: set[str] = set()
    for listed in split_records(listing):
        path = listed.removesuffix("/")
        paths.add(path)
        while path and f"{path}/" not in paths:  # The path itself may be a nested repository.
            paths.add(f"{path}/")
            path = path.rpartition("/")[0]
    return paths
