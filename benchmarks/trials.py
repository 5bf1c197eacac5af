"""A trial of runs that have not changed, beside replaying each of them."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.files import make_repository
from benchmarks.measure import Figure, environment, seconds_of
from tests.support.llm_server import LlmServer
from tests.support.replays import TALK
from tests.support.scratches import SHELL_AGENT, bash

RUNS = 20
TURNS = 10
FILES = 200
SFA_LOG = [sys.executable, "-m", "sfa_logging"]


def record_runs(repository: Path, server: LlmServer, env: dict[str, str]) -> list[str]:
    """Record runs that each edit a file in every turn but the last, and return their ids."""
    for number in range(RUNS):
        edits = [bash(f"echo {turn} >> notes{number}.txt") for turn in range(1, TURNS)]
        server.script(*edits, "Done.")
        seconds_of([*SFA_LOG, "python", "agent.py", f" on task {number}"], env, repository)
    lines = Path(env["SFA_LOG_FILE"]).read_text(encoding="utf-8").splitlines()
    return [json.loads(line)["meta"]["runId"] for line in lines]


def figures(folder: Path) -> Iterator[Figure]:
    repository = make_repository(folder, FILES)
    (repository / "agent.py").write_text(TALK + SHELL_AGENT)
    with LlmServer() as server:
        env = environment(folder, SFA_LOGGING_RECORD=1, SFA_LOGGING_RECORDFILES=1, **server.env)
        run_ids = record_runs(repository, server, env)
        server.requests.clear()

        def seconds_quietly(*words: str) -> float:
            started = time.perf_counter()
            command = [*SFA_LOG, *words]
            subprocess.run(command, env=env, cwd=repository, check=True, capture_output=True)
            return time.perf_counter() - started

        replays = sum(seconds_quietly("replay", run_id) for run_id in run_ids)
        trial = seconds_quietly("trial", *run_ids, "--max-cost", "1", "-j", "1")
        sent = len(server.requests)
    title = f"a trial of {RUNS} unchanged runs"
    yield Figure(title, trial, replays, "s", "their replays", at_most=1.3)
    yield Figure("the calls that it sends", sent, RUNS * TURNS, "calls", "recorded", at_most=0)
