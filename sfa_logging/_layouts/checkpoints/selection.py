"""Which of a project's files may be stored. Paths are relative, with forward slashes."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from sfa_logging._layouts.checkpoints.patterns import Patterns
from sfa_logging._layouts.checkpoints.project import Project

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
    ".git",
    ".hg",
    ".svn",
    ".ssh",
    ".aws",
    ".gnupg",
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
        self._root = root
        self._ignore_files = {"": self._compile(_ignore_lines(root))}
        include = [pattern.removeprefix("./") for pattern in include]
        self._included = self._compile(include)
        self._excluded = self._compile(pattern.removeprefix("./") for pattern in exclude)
        self._named = {pattern.strip("/") for pattern in include}

    def _compile(self, lines: Iterable[str]) -> Patterns:
        patterns = Patterns(lines)
        for line in patterns.invalid:
            self.notes.append(f"{line!r} is not a pattern, and matches nothing")
        return patterns

    def _ignore_file(self, folder: str) -> Patterns:
        if folder not in self._ignore_files:
            try:
                lines = _ignore_lines(os.path.join(self._root, folder))
            except (OSError, ValueError) as error:
                lines = ["*"]
                self.notes.append(f"all of {folder} is left out: {error}")
            self._ignore_files[folder] = self._compile(lines)
        return self._ignore_files[folder]

    def _is_ignored(self, path: str) -> bool:
        """The nearest ignore file that says anything of the path decides."""
        folders = ["", *_steps_to(path)[:-1]]
        for folder in reversed(folders):
            verdict = self._ignore_file(folder).verdict(path.removeprefix(folder))
            if verdict is not None:
                return verdict
        return False

    def forbids(self, path: str) -> bool:
        """Tell whether `.checkpointignore` matches a file, or any folder above it."""
        return any(map(self._is_ignored, _steps_to(path)))

    def removes(self, path: str) -> bool:
        """Tell whether the user left out a file, or any folder above it."""
        return any(map(self.stops_at, _steps_to(path)))

    def stops_at(self, path: str) -> bool:
        """Like `removes`, for a walk that has passed those above. A folder ends in a slash."""
        return self._is_ignored(path) or bool(self._excluded.verdict(path))

    def wants(self, path: str) -> bool:
        """Tell whether a file is of a kind that is taken by default, or `include` matches it."""
        if path.endswith((".py", ".pyi")) or _WANTED_NAMES.fullmatch(path):
            return True
        return self.includes(path)

    def includes(self, path: str) -> bool:
        """Tell whether `include` matches a file or, failing that, the nearest folder above it."""
        for step in reversed(_steps_to(path)):
            verdict = self._included.verdict(step)
            if verdict is not None:
                return verdict
        return False

    def is_named(self, path: str) -> bool:
        """Tell whether `include` has this very path. No wildcard brings in keys or caches."""
        return path in self._named


def is_private_file(name: str) -> bool:
    return bool(_PRIVATE_NAMES.fullmatch(name))


def is_unwanted_folder(name: str) -> bool:
    return name in _UNWANTED_FOLDERS


def _steps_to(path: str) -> list[str]:
    """Return each folder above a path, with its slash, and then the path."""
    folders = [path[: slash.end()] for slash in re.finditer("/(?!$)", path)]
    return [*folders, path]


def _ignore_lines(folder: str) -> list[str]:
    path = os.path.join(folder, IGNORE_FILE)
    if not os.path.lexists(path):
        return []
    if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_IGNORE_FILE:
        raise ValueError(f"{IGNORE_FILE} is not a regular file of at most 1 MB")
    try:
        return Path(path).read_text(encoding="utf-8-sig").split("\n")
    except UnicodeError:
        raise ValueError(f"{IGNORE_FILE} is not UTF-8 text") from None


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
        if self._rules.stops_at(f"{path}/") or entry.path == self._checkpoints:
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
        # This run's own checkpoint has no `system_info.json` yet.
        is_beside_ours = os.path.dirname(folder.path) == self._checkpoints
        if _holds(folder, "params.json") and (is_beside_ours or _holds(folder, "system_info.json")):
            return "a checkpoint"
        return None

    def _takes(self, path: str, entry: os.DirEntry[str]) -> bool:
        rules = self._rules
        is_folder_link = entry.is_symlink() and os.path.isdir(entry.path)
        if not (is_folder_link or rules.wants(path)) or rules.stops_at(path):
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
            if self._rules.is_named(path):
                return None
            return "a link that leaves the project"
        *folders, name = target.split("/")
        is_private = is_private_file(name) or any(map(is_unwanted_folder, folders))
        if is_private or self._rules.removes(target):
            return "a link to a file that is left out"
        return None


def _holds(folder: os.DirEntry[str], name: str) -> bool:
    return os.path.lexists(os.path.join(folder.path, name))
