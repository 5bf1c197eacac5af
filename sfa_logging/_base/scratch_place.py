"""What a process inside a scratch folder knows about it, so that its logs go to their real places.

A scratch folder is a throwaway copy of the work folder, in which a replay may change files.
A run that does not record loads this module only under `settings.SCRATCH_PLACE_VARIABLE`.
"""

from __future__ import annotations

import json
import os
from typing import NamedTuple

# While a copy is mounted over a folder, the real one is at this prefix plus its own path. Linux
# always has this empty folder. Under /tmp, a tool's `rm -rf /tmp/*` would reach the user's files.
UNCOVERED_PREFIX = "/proc/fs/nfsd"


class ScratchPlace(NamedTuple):
    """A scratch copy of a folder, as the processes inside it see it."""

    folder: str  # the real folder
    copy: str  # where the program finds the copy; the same path, if it is only mounted there
    root: str  # the temporary folder that holds the copy
    is_mounted: bool  # whether the copy hides the real folder
    exposed: list[str]  # the real folders that the copy stands for, and that no mount hides

    @classmethod
    def from_text(cls, text: str) -> ScratchPlace:
        return cls(**json.loads(text))

    def to_text(self) -> str:
        return json.dumps(self._asdict())

    def in_copy(self, real_path: str) -> str:
        """Return where the program finds the copy of a real path."""
        return moved_path(real_path, self.folder, self.copy)

    def real_place(self, path: str) -> str:
        """Return a path that leads to the real file, given one that may lead into the copy."""
        if not is_inside(path, self.root) and not is_inside(path, self.folder):
            resolved = os.path.realpath(path)
            if not is_inside(resolved, self.folder):
                return path
            path = resolved
        if is_inside(path, self.root):
            path = os.path.normpath(os.path.join(self.folder, os.path.relpath(path, self.copy)))
        if self.is_mounted and is_inside(path, self.folder):
            return UNCOVERED_PREFIX + path
        return path


def is_inside(path: str, folder: str) -> bool:
    """Tell whether an absolute path is a folder, or lies below it."""
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def moved_path(path: str, old_folder: str, new_folder: str) -> str:
    """Return a path as it would be if a folder had moved. One outside it stays as it is."""
    if is_inside(path, old_folder):
        return new_folder + path[len(old_folder) :]
    return path
