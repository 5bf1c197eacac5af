"""Which of a project's files may be stored. Paths are relative, with forward slashes."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from sfa_logging._files.privacy import CREDENTIAL_FOLDERS, is_credential_path
from sfa_logging._layouts.checkpoints.ignoring import (
    GitIgnored,
    IgnoreFiles,
    compile_patterns,
    steps_to,
)
from sfa_logging._layouts.checkpoints.patterns import Patterns
from sfa_logging._layouts.checkpoints.project import Project

MOST_ENTRIES = 100_000
IGNORE_FILE = ".checkpointignore"
_IGNORED_BY_GIT = "ignored by git"
_WILDCARD = re.compile(r"[*?[]")
_WANTED_NAMES = re.compile(r"pyproject\.toml|(?i:readme)(\.\w+)?|\.?env\.example")
_UNWANTED_FOLDERS = {
    *CREDENTIAL_FOLDERS,
    ".git",
    ".hg",
    ".svn",
    ".venv",
    ".tox",
    ".nox",
    ".eggs",
    "site-packages",
    "node_modules",
    "__pycache__",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".hypothesis",
}


class SnapshotRules:
    """The user's patterns: `.checkpointignore` beats `exclude`, which beats `include`.

    Raises `OSError` or `ValueError` if the ignore file cannot be read, as it may forbid anything.
    """

    def __init__(self, root: str, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> None:
        self.notes: list[str] = []
        self._ignore_files = IgnoreFiles(root, IGNORE_FILE, self.notes)
        self._ignore_files.read(folder="")  # the root's, now, so that an unreadable one raises
        self._git_ignored = GitIgnored(root, self.notes)
        self._include = [pattern.removeprefix("./") for pattern in include]
        self._included = compile_patterns(self._include, self.notes)
        exclude = [pattern.removeprefix("./") for pattern in exclude]
        self._excluded = compile_patterns(exclude, self.notes)
        self._named = {pattern.strip("/") for pattern in self._include}
        literals = [pattern for pattern in self._include if not _WILDCARD.search(pattern)]
        self._included_by_name = Patterns(literals)

    def forbids(self, path: str) -> bool:
        """Tell whether `.checkpointignore` matches a file, or any folder above it."""
        return any(map(self._ignore_files.ignores, steps_to(path)))

    def removes(self, path: str) -> bool:
        """Tell whether `.checkpointignore` or `exclude` matches a file, or any folder above it."""
        return any(map(self.stops_at, steps_to(path)))

    def stops_at(self, path: str) -> bool:
        """Like `removes`, but without looking at the folders above. A folder ends in a slash."""
        return self._ignore_files.ignores(path) or bool(self._excluded.verdict(path))

    def wants(self, path: str) -> bool:
        """Tell whether a file is of a kind that is taken by default, or `include` matches it."""
        if path.endswith((".py", ".pyi")) or _WANTED_NAMES.fullmatch(path):
            return True
        return _matches(self._included, path)

    def is_kept_out_by_git(self, path: str) -> bool:
        """Tell whether git ignores a file or folder, and `include` does not name what it ignores.

        So ``*.yaml`` brings in no ignored ``secrets.yaml``, but ``data/*.csv`` does bring in those
        files of an ignored ``data/``.
        """
        ignored = self._git_ignored.topmost_ignored(path)
        if ignored is None:
            return False
        if not ignored.endswith("/"):
            return not self._included_by_name.verdict(path)
        naming = [each for each in self._include if f"{each.strip('/')}/".startswith(ignored)]
        if path.endswith("/"):
            return not naming
        return not _matches(Patterns(naming), path)

    def is_named(self, path: str) -> bool:
        """Tell whether `include` has this very path. No wildcard brings in keys or caches."""
        return path in self._named


def is_unwanted_folder(name: str) -> bool:
    return name in _UNWANTED_FOLDERS


def _matches(patterns: Patterns, path: str) -> bool:
    """Tell whether patterns match a file or, failing that, the nearest folder above it."""
    for step in reversed(steps_to(path)):
        verdict = patterns.verdict(step)
        if verdict is not None:
            return verdict
    return False


class SnapshotSelection:
    """Walks a project, and never enters a folder that is left out.

    Calls ``skip(path, reason)`` for what it passes over, except at the user's own wish.
    """

    def __init__(
        self,
        project: Project,
        rules: SnapshotRules,
        checkpoints: str,
        skip: Callable[[str, str], None],
    ) -> None:
        self._project = project
        self._rules = rules
        self._skip = skip
        self._checkpoints = os.path.realpath(checkpoints)
        self._entries_left = MOST_ENTRIES

    def files(self) -> Iterator[str]:
        """Yield the script, then the other files, the nearest to the root first."""
        script = self._project.script
        if script and self._rules.removes(script):
            self._skip("the script", "left out on request")
        elif script:
            yield script
        if not self._project.is_whole:
            return
        folders = deque([""])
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
        """Tell whether the walk goes into a folder, and report why not if that is worth a note."""
        if self._rules.stops_at(f"{path}/") or entry.path == self._checkpoints:
            return False
        if self._rules.is_named(path):
            return True
        reason = self._objection_to_folder(entry)
        if not reason and self._rules.is_kept_out_by_git(f"{path}/"):
            if _is_empty(entry):  # Git lists no empty folder, and nothing in it is missed.
                return False
            reason = _IGNORED_BY_GIT
        if reason and entry.name != "__pycache__":
            self._skip(f"{path}/", reason)
        return not reason

    def _objection_to_folder(self, folder: os.DirEntry[str]) -> str | None:
        if is_unwanted_folder(folder.name):
            return "left out by default"
        if _holds(folder, "pyvenv.cfg") or _holds(folder, "conda-meta"):
            return "a virtual environment"
        # This run's own checkpoint has no `system_info.json` yet.
        is_beside_ours = os.path.dirname(folder.path) == self._checkpoints
        if _holds(folder, "params.json") and (is_beside_ours or _holds(folder, "system_info.json")):
            return "a checkpoint"
        return None

    def _takes(self, path: str, entry: os.DirEntry[str]) -> bool:
        """Tell whether a file goes into the snapshot. If a wanted one does not, report why."""
        rules = self._rules
        is_folder_link = entry.is_symlink() and os.path.isdir(entry.path)
        if not (is_folder_link or rules.wants(path)) or rules.stops_at(path):
            return False
        reason = None
        if is_folder_link:
            reason = "a link to a folder"
        elif is_credential_path(entry.name) and not rules.is_named(path):
            reason = "may hold keys"
        elif rules.is_kept_out_by_git(path):
            reason = _IGNORED_BY_GIT
        elif entry.is_symlink():
            reason = self._objection_to_link(path, os.path.realpath(entry.path))
        if reason:
            self._skip(path, reason)
        return not reason

    def _objection_to_link(self, path: str, real_path: str) -> str | None:
        """Say why a link to a file may not be stored; None if it may."""
        target = self._project.relative(real_path)
        if target is None:
            if self._rules.is_named(path):
                return None
            return "a link that leaves the project"
        *folders, name = target.split("/")
        is_private = is_credential_path(name) or any(map(is_unwanted_folder, folders))
        if is_private or self._rules.removes(target) or self._rules.is_kept_out_by_git(target):
            return "a link to a file that is left out"
        return None


def _is_empty(folder: os.DirEntry[str]) -> bool:
    with suppress(OSError), os.scandir(folder.path) as entries:
        return next(entries, None) is None
    return False


def _holds(folder: os.DirEntry[str], name: str) -> bool:
    return os.path.lexists(os.path.join(folder.path, name))
