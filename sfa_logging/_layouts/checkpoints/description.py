"""`params.json` and `system_info.json`: what is needed, besides the code, to start again."""

from __future__ import annotations

import hmac
import os
import platform
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import sfa_logging
from sfa_logging._base import settings
from sfa_logging._base.documents import replacing
from sfa_logging._base.runtime import ErrorBoundary
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.checkpoints.archive import LARGEST_FILE, require_regular_file
from sfa_logging._layouts.checkpoints.git import ask_git, is_in_repository
from sfa_logging._layouts.checkpoints.layout import params_from_journal, unknown_system
from sfa_logging._layouts.checkpoints.project import Project
from sfa_logging._layouts.checkpoints.selection import SnapshotRules
from sfa_logging._masking.text import known_secrets, mask, mask_certain
from sfa_logging._masking.values import clean

_KEY_FILE = "~/.local/share/single-file-agents/environment.key"
_KEY_BYTES = 32
_LOCK_SECONDS = 2


def describe_params(
    run: RecordedRun, project: Project, options: Mapping[str, Any], variables: Mapping[str, str]
) -> dict[str, Any]:
    """Return the content of `params.json`. `options` are the checkpoint's own settings."""
    given = params_from_journal(run)
    configuration = {key: settings.get(key) for key in settings.KEYS if key != "secretPatterns"}
    allowed = {_as_in_environ(name) for name in options["envAllow"]}
    start = {
        **given,
        "script": project.script,
        "module": project.module,
        "project_folder": project.root,
        "working_folder": run.process.get("cwd"),
        "command": sys.orig_argv,
        "configuration": {**configuration, **options},
    }
    if not run.has_content:
        del start["command"]
    return {
        **clean(start),
        "masked": _masked_sources(given["arguments"]),
        "environment": _redacted(variables, allowed),
    }


def _as_in_environ(name: str) -> str:
    """Spell a variable's name as `os.environ` does, which on Windows is in capitals."""
    if os.name == "nt":
        return name.upper()
    return name


def _masked_sources(stored_arguments: list[Any]) -> list[str]:
    """Name each variable, setting and argument that was masked, so that it can be given again."""
    sources = set(known_secrets().values())
    pairs = zip(sys.argv[1:], clean(stored_arguments), strict=False)
    for number, (given, stored) in enumerate(pairs, 1):
        if given != stored:
            sources.add(f"argument {number}")
    return sorted(sources)


def _redacted(variables: Mapping[str, str], allowed: Collection[str]) -> dict[str, str]:
    """Hash each value, to be compared and not read. An allowed one is only masked."""
    key = os.urandom(_KEY_BYTES)
    with ErrorBoundary("keep the key that makes environments comparable"):
        key = _installation_key()
    redacted = {}
    for name, value in sorted(variables.items()):
        if name in allowed:
            redacted[mask_certain(name)] = mask(value)
        else:
            redacted[mask_certain(name)] = _digest(key, name, value)
    return redacted


def _digest(key: bytes, name: str, value: str) -> str:
    # With the name in it, a value that can be guessed does not give away an equal one.
    return "hmac:" + hmac.digest(key, os.fsencode(f"{name}={value}"), "sha256").hex()[:16]


def _installation_key() -> bytes:
    """Return this user's key for hashing variables, which is made on first use."""
    path = Path(settings.as_path(_KEY_FILE))
    if not _holds_a_whole_key(path):
        from sfa_logging._base import locks  # portalocker is slow to import

        with locks.holding(f"{path}.lock", _LOCK_SECONDS):
            if not _holds_a_whole_key(path):
                with replacing(str(path), "wb") as file:
                    file.write(os.urandom(_KEY_BYTES))
    return path.read_bytes()


def _holds_a_whole_key(path: Path) -> bool:
    return path.is_file() and path.stat().st_size >= _KEY_BYTES


def describe_system(project: Project, checkpoints: str) -> dict[str, Any]:
    """Return the content of `system_info.json`. What is unknown is null, and a note says why."""
    info: dict[str, Any] = unknown_system() | {
        "python": platform.python_version(),
        "os": f"{platform.system()} {platform.release()} {platform.machine()}",
        "sfa_logging": sfa_logging.__version__,
    }
    try:
        info["git_sha"], info["git_dirty"] = _commit_and_dirtiness(project, checkpoints)
    except OSError as error:
        info["notes"].append(f"no git commit: {error}")
    try:
        info["pyproject_deps"] = _dependencies(project)
    except (OSError, ValueError, ImportError, AttributeError, TypeError, RecursionError) as error:
        info["notes"].append(f"cannot read the dependencies in pyproject.toml: {error}")
    return info


def _commit_and_dirtiness(project: Project, checkpoints: str) -> tuple[str | None, bool]:
    """Return the current commit, and whether anything but the checkpoints has changed since."""
    if not is_in_repository(project.root):
        raise OSError("the project is not in a repository")
    pathspecs = ["."]
    checkpoints_inside = project.relative(os.path.realpath(checkpoints))
    if checkpoints_inside and checkpoints_inside != ".":
        pathspecs.append(f":(exclude,literal){checkpoints_inside}")
    output = ask_git(project.root, "status", "--porcelain=v2", "--branch", "--", *pathspecs)
    status = output.decode("utf-8", "replace")
    if "# branch.oid " not in status:
        raise OSError("git failed")
    commit = status.partition("# branch.oid ")[2].split()[0]
    has_changes = any(not line.startswith("#") for line in status.splitlines())
    if commit == "(initial)":
        return None, has_changes
    return commit, has_changes


def _dependencies(project: Project) -> list[str] | None:
    """Return the requirements that `pyproject.toml` declares, in the standard or Poetry's way."""
    path = Path(project.root, "pyproject.toml")
    if not (project.is_whole and path.exists()) or SnapshotRules(project.root).forbids(path.name):
        return None
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    require_regular_file(str(path), LARGEST_FILE)
    document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    poetry = document.get("tool", {}).get("poetry", {}).get("dependencies", {})
    declared = document.get("project", {}).get("dependencies", [])
    requirements = [str(requirement) for requirement in declared]
    requirements += [f"{name} {version}" for name, version in poetry.items()]
    return requirements
