"""What a project's ignore files leave out: `.checkpointignore`, and those that git reads.

Paths are relative and have forward slashes. A folder's path ends in a slash.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from sfa_logging._layouts.checkpoints.git import unignored_paths
from sfa_logging._layouts.checkpoints.patterns import Patterns

_LARGEST_IGNORE_FILE = 1 << 20


def steps_to(path: str) -> list[str]:
    """Return each folder above a path, from the top down, and then the path."""
    steps = []
    while path:
        steps.append(path)
        path = _folder_above(path)
    return steps[::-1]


def _folder_above(path: str) -> str:
    """Return the folder that a file or folder is in; an empty text for the root."""
    above, slash, _ = path.removesuffix("/").rpartition("/")
    return above + slash


def compile_patterns(lines: Iterable[str], notes: list[str]) -> Patterns:
    """Add a note for each line that is no pattern."""
    patterns = Patterns(lines)
    for line in patterns.invalid:
        notes.append(f"{line!r} is not a pattern, and matches nothing")
    return patterns


class IgnoreFiles:
    """The files of one name, in the syntax of `.gitignore`, in a folder and those below it.

    One that cannot be read may forbid anything, so it ignores all of its folder, with a note.
    """

    def __init__(self, root: str, name: str, notes: list[str]) -> None:
        self._root = root
        self._name = name
        self._notes = notes
        self._by_folder: dict[str, Patterns] = {}
        self._in_force: dict[str, list[tuple[str, Patterns]]] = {}

    def ignores(self, path: str) -> bool:
        """Tell whether the nearest file that says anything of this very path ignores it.

        Whether a folder above the path is ignored is not considered.
        """
        for folder, patterns in self._in_force_in(_folder_above(path)):
            verdict = patterns.verdict(path.removeprefix(folder))
            if verdict is not None:
                return verdict
        return False

    def _in_force_in(self, inner: str) -> list[tuple[str, Patterns]]:
        """Return each folder at or above this one that has patterns, the nearest first."""
        if inner not in self._in_force:
            found = []
            for folder in reversed(["", *steps_to(inner)]):
                patterns = self._patterns_in(folder)
                if patterns:
                    found.append((folder, patterns))
            self._in_force[inner] = found
        return self._in_force[inner]

    def read(self, folder: str) -> None:
        """Load a folder's file now. Raises `OSError` or `ValueError` if it cannot be read."""
        self._by_folder[folder] = compile_patterns(self._lines_in(folder), self._notes)

    def _patterns_in(self, folder: str) -> Patterns:
        if folder not in self._by_folder:
            try:
                self.read(folder)
            except (OSError, ValueError) as error:
                self._by_folder[folder] = Patterns(["*"])
                self._notes.append(f"all of {folder or 'the project'} is left out: {error}")
        return self._by_folder[folder]

    def _lines_in(self, folder: str) -> list[str]:
        path = os.path.join(self._root, folder, self._name)
        if not os.path.lexists(path):
            return []
        if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_IGNORE_FILE:
            raise ValueError(f"{self._name} is not a regular file of at most 1 MB")
        try:
            return Path(path).read_text(encoding="utf-8-sig").split("\n")
        except UnicodeError:
            raise ValueError(f"{self._name} is not UTF-8 text") from None


class GitIgnored:
    """Tells what git ignores in a project, and in the repositories that are nested in it.

    Git itself is asked, since it also knows the user's global rules and which files are tracked.
    If it cannot say, or ignores the whole project, the `.gitignore` files are read instead.
    """

    def __init__(self, root: str, notes: list[str]) -> None:
        self._root = root
        self._gitignore_files = IgnoreFiles(root, ".gitignore", notes)
        # For each folder that has been passed: git's listing if it is a repository's top.
        self._listings: dict[str, set[str] | None] = {}

    def topmost_ignored(self, path: str) -> str | None:
        """Return the highest folder above a path that is ignored, or else the path if it is."""
        repository = ""
        for step in steps_to(path):
            listing = self._listing_of(repository)
            if listing:
                is_ignored = step.removeprefix(repository) not in listing
            else:
                is_ignored = self._gitignore_files.ignores(step)
            if is_ignored:
                return step
            if step != path and self._listing_of(step) is not None:
                repository = step
        return None

    def _listing_of(self, folder: str) -> set[str] | None:
        """Return the paths that git does not ignore below a folder; empty if git cannot say.

        Return None unless the folder is the project's root or the top of a nested repository.
        """
        if folder not in self._listings:
            place = os.path.join(self._root, folder)
            self._listings[folder] = None
            if not folder or os.path.lexists(os.path.join(place, ".git")):
                self._listings[folder] = unignored_paths(place)
        return self._listings[folder]
