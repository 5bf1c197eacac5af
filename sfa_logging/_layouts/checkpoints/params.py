"""`params.json`: what is needed, besides the code, to start the run again."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from sfa_logging._base import settings
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.checkpoints.environment import redacted
from sfa_logging._layouts.checkpoints.options import Options
from sfa_logging._layouts.checkpoints.snapshot.project import Project
from sfa_logging._masking import known_secrets
from sfa_logging._masking.values import clean


def from_journal(run: RecordedRun) -> dict[str, Any]:
    """Return the part that even a run killed at its very start has left."""
    argv = run.process.get("argv")
    return {"run_id": run.run_id, "arguments": argv[1:] if isinstance(argv, list) else []}


def from_process(
    run: RecordedRun, project: Project, options: Options, variables: Mapping[str, str]
) -> dict[str, Any]:
    given = from_journal(run)
    configuration = {key: settings.get(key) for key in settings.KEYS if key != "secretPatterns"}
    start = {
        **given,
        "script": project.script,
        "module": project.module,
        "project_folder": project.root,
        "working_folder": run.process.get("cwd"),
        "command": sys.orig_argv,
        "configuration": configuration | options,
    }
    return {
        **clean(start),
        "masked": _masked_sources(given["arguments"]),
        "environment": redacted(variables, {_as_stored(name) for name in options["envAllow"]}),
    }


def _as_stored(name: str) -> str:
    return name.upper() if os.name == "nt" else name


def _masked_sources(stored_arguments: list[Any]) -> list[str]:
    pairs = enumerate(zip(sys.argv[1:], clean(stored_arguments), strict=False), 1)
    changed = [f"argument {number}" for number, (given, kept) in pairs if given != kept]
    return sorted({*known_secrets().values(), *changed})
