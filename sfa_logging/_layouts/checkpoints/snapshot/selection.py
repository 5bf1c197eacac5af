"""Walking a project for the files to store. A folder that is left out is never entered."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from sfa_logging._layouts.checkpoints.snapshot.project import Project
from sfa_logging._layouts.checkpoints.snapshot.rules import (
    Rules,
    is_private_file,
    is_unwanted_folder,
)

MOST_ENTRIES = 100_000


class Selection:
    """Calls ``skip(path, reason)`` for what it passes over, except at the user's own wish."""

    def __init__(
        self, project: Project, rules: Rules, checkpoints: str, skip: Callable[[str, str], None]
    ) -> None:
        self._project, self._rules, self._skip = project, rules, skip
        self._checkpoints = os.path.realpath(checkpoints)
        self._entries_left = MOST_ENTRIES

    def files(self) -> Iterator[str]:
        """Yield the script, then the other files, the nearest to the root first."""
        script = self._project.script
        if script and (self._rules.forbids(script) or self._rules.removes(script)):
            self._skip("the script", "left out on request")
        elif script:
            yield script
        folders = deque([""] if self._project.is_whole else ())
        while folders and self._entries_left > 0:
            prefix = folders.popleft()
            for entry in self._list(prefix):
                path = prefix + entry.name
                if entry.is_dir(follow_symlinks=False):
                    if self._enters(path, entry):
                        folders.append(f"{path}/")
                elif path != script and self._takes(path, entry):
                    yield path
        if self._entries_left <= 0:
            self._skip("the rest", f"the search stops after {MOST_ENTRIES:,} files and folders")

    def _list(self, prefix: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(os.path.join(self._project.root, prefix)) as listing:
                entries = list(islice(listing, self._entries_left))
        except OSError as error:
            self._skip(prefix or ".", error.strerror or "unreadable")
            return []
        self._entries_left -= len(entries)
        return sorted(entries, key=lambda entry: entry.name)

    def _enters(self, path: str, entry: os.DirEntry[str]) -> bool:
        if self._rules.removes(f"{path}/") or entry.path == self._checkpoints:
            return False
        if self._rules.is_named(path):
            return True
        reason = self._objection_to_folder(entry)
        if reason and entry.name != "__pycache__":
            self._skip(f"{path}/", reason)
        return not reason

    def _objection_to_folder(self, folder: os.DirEntry[str]) -> str | None:
        if is_unwanted_folder(folder.name):
            return "left out by default"
        if _holds(folder, "pyvenv.cfg") or _holds(folder, "conda-meta"):
            return "a virtual environment"
        # This run's own is still being written.
        is_beside_ours = os.path.dirname(folder.path) == self._checkpoints
        if _holds(folder, "params.json") and (is_beside_ours or _holds(folder, "system_info.json")):
            return "a checkpoint"
        return None

    def _takes(self, path: str, entry: os.DirEntry[str]) -> bool:
        rules = self._rules
        is_folder_link = entry.is_symlink() and os.path.isdir(entry.path)
        if not (is_folder_link or rules.wants(path)) or rules.removes(path):
            return False
        reason = None
        if is_folder_link:
            reason = "a link to a folder"
        elif is_private_file(entry.name) and not rules.is_named(path):
            reason = "may hold keys"
        elif entry.is_symlink():
            reason = self._objection_to_link(path, os.path.realpath(entry.path))
        if reason:
            self._skip(path, reason)
        return not reason

    def _objection_to_link(self, path: str, real_path: str) -> str | None:
        target = self._project.relative(real_path)
        if target is None:
            return None if self._rules.is_named(path) else "a link that leaves the project"
        *folders, name = target.split("/")
        is_private = is_private_file(name) or any(map(is_unwanted_folder, folders))
        if is_private or self._rules.forbids(target) or self._rules.removes(target):
            return "a link to a file that is left out"
        return None


def _holds(folder: os.DirEntry[str], name: str) -> bool:
    return os.path.lexists(os.path.join(folder.path, name))
