"""Which of a project's files may be stored. Paths are relative, with forward slashes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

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
