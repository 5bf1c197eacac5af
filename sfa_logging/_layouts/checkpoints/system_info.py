"""The machine, the commit and the dependencies with which a run started."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

import sfa_logging
from sfa_logging._layouts.checkpoints.snapshot.archive import LARGEST_FILE, regular_file
from sfa_logging._layouts.checkpoints.snapshot.project import Project

_GIT_SECONDS = 3


def unknown_system(note: str | None = None) -> dict[str, Any]:
    facts = dict.fromkeys(("git_sha", "git_dirty", "python", "os", "pyproject_deps", "snapshot"))
    return {**facts, "notes": [note] if note else []}


def describe_system(project: Project, checkpoints: str) -> dict[str, Any]:
    """What cannot be learnt is null, with a note that says why."""
    info: dict[str, Any] = unknown_system() | {
        "python": platform.python_version(),
        "os": f"{platform.system()} {platform.release()} {platform.machine()}",
        "sfa_logging": sfa_logging.__version__,
    }
    try:
        info["git_sha"], info["git_dirty"] = _work_tree(project, checkpoints)
    except (OSError, subprocess.TimeoutExpired) as error:
        info["notes"].append(f"no git commit: {_git_trouble(error)}")
    try:
        info["pyproject_deps"] = _dependencies(project)
    except (OSError, ValueError, ImportError, AttributeError, TypeError, RecursionError) as error:
        info["notes"].append(f"cannot read the dependencies in pyproject.toml: {error}")
    return info


def _work_tree(project: Project, checkpoints: str) -> tuple[str | None, bool]:
    if not os.path.exists(os.path.join(project.root, ".git")) and not any(
        os.path.exists(folder / ".git") for folder in Path(project.root).parents
    ):
        raise OSError("the project is not in a repository")
    inside = project.relative(os.path.realpath(checkpoints))
    own = [f":(exclude,literal){inside}"] if inside and inside != "." else []
    status = subprocess.run(
        ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--", ".", *own],
        cwd=project.root,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=_GIT_SECONDS,
    )
    if status.returncode or "# branch.oid " not in status.stdout:
        raise OSError(status.stderr.strip().partition("\n")[0] or "git failed")
    commit = status.stdout.partition("# branch.oid ")[2].split()[0]
    has_changes = any(not line.startswith("#") for line in status.stdout.splitlines())
    return None if commit == "(initial)" else commit, has_changes


def _git_trouble(error: Exception) -> str:
    if isinstance(error, subprocess.TimeoutExpired):
        return f"git took more than {_GIT_SECONDS} s"
    return "git is not installed" if isinstance(error, FileNotFoundError) else str(error)


def _dependencies(project: Project) -> list[str] | None:
    from sfa_logging._layouts.checkpoints.snapshot.rules import Rules

    path = Path(project.root, "pyproject.toml")
    if not (project.is_whole and path.exists()) or Rules(project.root).forbids(path.name):
        return None
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    regular_file(str(path), LARGEST_FILE)
    document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    poetry = document.get("tool", {}).get("poetry", {}).get("dependencies", {})
    declared = document.get("project", {}).get("dependencies", [])
    return [*map(str, declared), *(f"{name} {wanted}" for name, wanted in poetry.items())]
