"""`params.json` and `system_info.json`: what is needed, besides the code, to start again."""

from __future__ import annotations

import hmac
import os
import platform
import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import sfa_logging
from sfa_logging._base import settings
from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._base.documents import replacing
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.checkpoints.archive import LARGEST_FILE, regular_file
from sfa_logging._layouts.checkpoints.layout import params_from_journal, unknown_system
from sfa_logging._layouts.checkpoints.project import Project
from sfa_logging._layouts.checkpoints.selection import Rules
from sfa_logging._masking.text import known_secrets, mask, mask_certain
from sfa_logging._masking.values import clean

_KEY_FILE = "~/.local/share/single-file-agents/environment.key"
_KEY_BYTES = 32
_LOCK_SECONDS = 2
_GIT_SECONDS = 3


def describe_params(
    run: RecordedRun, project: Project, options: Mapping[str, Any], variables: Mapping[str, str]
) -> dict[str, Any]:
    given = params_from_journal(run)
    configuration = {key: settings.get(key) for key in settings.KEYS if key != "secretPatterns"}
    start = {
        **given,
        "script": project.script,
        "module": project.module,
        "project_folder": project.root,
        "working_folder": run.process.get("cwd"),
        "command": sys.orig_argv,
        "configuration": {**configuration, **options},
    }
    return {
        **clean(start),
        "masked": _masked_sources(given["arguments"]),
        "environment": _redacted(variables, {_as_stored(name) for name in options["envAllow"]}),
    }


def _as_stored(name: str) -> str:
    return name.upper() if os.name == "nt" else name


def _masked_sources(stored_arguments: list[Any]) -> list[str]:
    pairs = enumerate(zip(sys.argv[1:], clean(stored_arguments), strict=False), 1)
    changed = [f"argument {number}" for number, (given, kept) in pairs if given != kept]
    return sorted({*known_secrets().values(), *changed})


def _redacted(variables: Mapping[str, str], allowed: Collection[str]) -> dict[str, str]:
    """Hash each value, to be compared and not read. An allowed one is only masked."""
    key = os.urandom(_KEY_BYTES)
    with ErrorBoundary("keep the key that makes environments comparable"):
        key = _installation_key()
    return {
        mask_certain(name): mask(value) if name in allowed else _digest(key, name, value)
        for name, value in sorted(variables.items())
    }


def _digest(key: bytes, name: str, value: str) -> str:
    # With the name in it, a value that can be guessed does not give away an equal one.
    return "hmac:" + hmac.digest(key, os.fsencode(f"{name}={value}"), "sha256").hex()[:16]


def _installation_key() -> bytes:
    path = Path(settings.as_path(_KEY_FILE))
    if not _is_whole(path):
        from sfa_logging._base import locks  # portalocker is slow to import

        with locks.holding(f"{path}.lock", _LOCK_SECONDS):
            if not _is_whole(path):
                with replacing(str(path), "wb") as file:
                    file.write(os.urandom(_KEY_BYTES))
    return path.read_bytes()


def _is_whole(path: Path) -> bool:
    return path.is_file() and path.stat().st_size >= _KEY_BYTES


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
