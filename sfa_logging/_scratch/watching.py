"""Finding out afterwards whether anything changed the real folder while a program ran in a copy."""

from __future__ import annotations

import os
import time
from collections.abc import Collection
from contextlib import suppress

from sfa_logging._files.location import common_directory, git_directory
from sfa_logging._scratch.listing import FolderListing, changed_paths, list_folder

_JUST_MADE_SECONDS = 10


class RealFolderWatch:
    """Remembers a folder as a listing has it, and its repository's HEAD, branches and tags."""

    def __init__(self, listing: FolderListing, not_entered: Collection[str]) -> None:
        self._before = listing
        self._not_entered = not_entered
        self._refs_before = _ref_contents(listing.root)
        self._start_time = time.time()

    def changes(self, own_outputs: Collection[str]) -> list[str]:
        """Return the paths that have changed, apart from those that begin as one of our outputs."""
        after = list_folder(self._before.root, not_entered=self._not_entered)
        prefixes = tuple(own_outputs)
        changed = []
        for path in changed_paths(self._before, after):
            is_ours = after.full_path(path).startswith(prefixes) or "__pycache__/" in path
            if not is_ours and not self._takes_our_output(path):
                changed.append(path)
        refs = _ref_contents(after.root)
        for name in sorted(refs.keys() | self._refs_before.keys()):
            if refs.get(name) != self._refs_before.get(name):
                changed.append(f".git/{name}")
        return changed

    def _takes_our_output(self, path: str) -> bool:
        """Tell a file that the shell opened for ``> out.txt``, or `tee` for ``| tee out.txt``."""
        status = self._before.files.get(path)
        if status is None:
            return False
        for descriptor in (1, 2):
            with suppress(OSError):
                if os.path.samestat(status, os.fstat(descriptor)):
                    return True
        return status.st_size == 0 and self._start_time - status.st_mtime < _JUST_MADE_SECONDS


def _ref_contents(work_tree: str) -> dict[str, bytes]:
    """Read the files that say where HEAD, the branches, the tags and the stash are."""
    directory = git_directory(work_tree)
    if directory is None:
        return {}
    common = common_directory(directory)
    paths = {"HEAD": os.path.join(directory, "HEAD")}
    refs = list_folder(os.path.join(common, "refs"), not_entered=["remotes", "prefetch"])
    for name in refs.files:
        paths[f"refs/{name}"] = refs.full_path(name)
    contents = {}
    for name, path in paths.items():
        with suppress(OSError), open(path, "rb") as file:
            contents[name] = file.read()
    return contents
