"""Which of a project's files may be stored. Paths are relative, with forward slashes."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from sfa_logging._layouts.checkpoints.project import Project

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MOST_ENTRIES = 100_000
IGNORE_FILE = ".checkpointignore"
_LARGEST_IGNORE_FILE = 1 << 20
_WANTED_NAMES = re.compile(r"pyproject\.toml|(?i:readme)(\.\w+)?|\.?env\.example")
_PRIVATE_NAMES = re.compile(
    r"\.env(rc|\.(?!example$).*)?|.*\.(env|pem|key|p12|pfx|jks|keystore|ppk|kdbx)"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|\.(netrc|pypirc|npmrc|pgpass|git-credentials)"
    r"|credentials(\.json)?",
    re.IGNORECASE,
)
_UNWANTED_FOLDERS = {
    *(".git", ".hg", ".svn", ".ssh", ".aws", ".gnupg"),
    *(".venv", ".tox", ".nox", ".eggs", "site-packages", "node_modules"),
    *("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"),
}


class Rules:
    """Raises `OSError` or `ValueError` if the ignore file cannot be read: it may forbid anything.

    `.checkpointignore` beats `exclude`, which beats `include`, which beats the defaults.
    """

    def __init__(self, root: str, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> None:
        self.notes: list[str] = []
        self._ignored = self._compile(_ignore_lines(os.path.join(root, IGNORE_FILE)))
        include = [pattern.removeprefix("./") for pattern in include]
        self._included = self._compile(include)
        self._excluded = self._compile(pattern.removeprefix("./") for pattern in exclude)
        self._named = {pattern.strip("/") for pattern in include}

    def _compile(self, patterns: Iterable[str]) -> GitIgnoreSpec:
        from pathspec import GitIgnoreSpec  # slow to import

        valid = []
        for pattern in patterns:
            try:
                GitIgnoreSpec.from_lines([pattern], backend="simple")
            except (ValueError, re.error):
                self.notes.append(f"{pattern!r} is not a pattern, and matches nothing")
            else:
                valid.append(pattern)
        return GitIgnoreSpec.from_lines(valid, backend="simple")

    def forbids(self, path: str) -> bool:
        """Tell whether `.checkpointignore` matches a file, or any folder above it."""
        folders = (f"{folder.as_posix()}/" for folder in Path(path).parents[:-1])
        return any(_matches(self._ignored, each) for each in (path, *folders))

    def removes(self, path: str) -> bool:
        """Tell whether the user left out a file, or a folder whose path ends in a slash."""
        return _matches(self._ignored, path) or _matches(self._excluded, path)

    def wants(self, path: str) -> bool:
        is_default = path.endswith((".py", ".pyi")) or _WANTED_NAMES.fullmatch(path)
        return bool(is_default) or _matches(self._included, path)

    def is_named(self, path: str) -> bool:
        """Only its very path brings in what stays out by default; no wildcard does."""
        return path in self._named


def is_private_file(name: str) -> bool:
    return bool(_PRIVATE_NAMES.fullmatch(name))


def is_unwanted_folder(name: str) -> bool:
    return name in _UNWANTED_FOLDERS


def _matches(spec: GitIgnoreSpec, path: str) -> bool:
    return bool(spec.patterns) and spec.match_file(path)


def _ignore_lines(path: str) -> list[str]:
    if not os.path.lexists(path):
        return []
    if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_IGNORE_FILE:
        raise ValueError(f"{IGNORE_FILE} is not a regular file of at most 1 MB")
    try:
        return Path(path).read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise ValueError(f"{IGNORE_FILE} is not UTF-8 text") from None


class Selection:
    """Walks a project, and never enters a folder that is left out.

    Calls ``skip(path, reason)`` for what it passes over, except at the user's own wish.
    """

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
