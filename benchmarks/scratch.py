"""Making a replay's scratch folder, beside `cp -a` of the same repository."""

from __future__ import annotations

import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.files import SIZES, make_repository, path_of
from benchmarks.measure import Figure, environment, medians, python
from sfa_logging._replay.source import ReplaySource
from sfa_logging._replay.workspace import Workspace, WorkspaceRequest

ROUNDS = {5_000: 5, 50_000: 2}  # Deleting the copies takes most of the time.
AGENT = """
import pathlib, sys, sfa_logging
sfa_logging.configure(record=True)
with sfa_logging.current_run().llm("local", "Edit three files"):
    pass
for path in sys.argv[1:]:
    pathlib.Path(path).write_text("edited")
"""


def record_a_run(repository: Path, folder: Path) -> WorkspaceRequest:
    """Record a run that edits three files, so that the copy has to be set back."""
    env = {**environment(folder), "SFA_LOGGING_RECORDFILES": "1"}
    edited = [path_of(repository, number) for number in (1, 100, 1000)]
    subprocess.run(python(AGENT, *edited), cwd=repository, env=env, check=True)
    log = env["SFA_LOG_FILE"]
    return WorkspaceRequest(ReplaySource.find(log, "last"), str(repository), ["python"], log)


def seconds_to_copy(repository: Path, copy: Path) -> float:
    started = time.perf_counter()
    subprocess.run(["cp", "-a", repository, copy], check=True)
    seconds = time.perf_counter() - started
    shutil.rmtree(copy)
    return seconds


def seconds_to_prepare(request: WorkspaceRequest) -> float:
    started = time.perf_counter()
    workspace = Workspace(request)
    seconds = time.perf_counter() - started
    workspace.close()
    return seconds


def figures(folder: Path) -> Iterator[Figure]:
    by_size = {}
    for file_count in SIZES:
        repository = make_repository(folder, file_count)
        request = record_a_run(repository, folder)
        contestants = {
            "cp -a": partial(seconds_to_copy, repository, folder / "copy"),
            "the scratch folder": partial(seconds_to_prepare, request),
            "the same without a mount": partial(
                seconds_to_prepare, replace(request, may_mount=False)
            ),
        }
        seconds = medians(contestants, ROUNDS[file_count])
        by_size[file_count] = seconds["the scratch folder"] * 1000
        copying = seconds.pop("cp -a")
        bound = None  # The larger repository is held by its growth, below.
        if file_count == SIZES[0]:
            bound = 2
        for name, taken in seconds.items():
            title = f"{file_count:,} files: {name}"
            yield Figure(title, taken * 1000, copying * 1000, "ms", "cp -a", at_most=bound)
        shutil.rmtree(repository)
    small, large = by_size.values()
    title = "the scratch folder at ten times the files"
    yield Figure(title, large, small, "ms", "at 5,000 files", at_most=12)
