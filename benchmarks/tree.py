"""What recording adds to a process that does nothing, and to a Python child that makes no call."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Figure, environment, medians, seconds_of
from benchmarks.startup import BARE, OURS, PROGRAMS, plain_python

ROUNDS = 60
PRINT_ENVIRONMENT = """
import json, os, sys, sfa_logging
sfa_logging.configure(record=True, max_calls=100 if "budget" in sys.argv else None)
print(json.dumps(dict(os.environ)))
"""
CHILDREN = {"does nothing": "pass", "imports urllib": "import urllib.request"}


def figures(folder: Path) -> Iterator[Figure]:
    python = plain_python(folder)
    yield from idle_figures(python, folder)
    yield from child_figures(python, folder)


def idle_figures(python: Path, folder: Path) -> Iterator[Figure]:
    plain = folder / "plain"
    repository = folder / "repository"
    for work in (plain, repository):
        work.mkdir()
        (work / "bare.py").write_text(PROGRAMS[BARE])
        (work / "agent.py").write_text(PROGRAMS[OURS])
    subprocess.run(["git", "init", "--quiet"], cwd=repository, check=True)
    subprocess.run(["git", "add", "."], cwd=repository, check=True)

    env = environment(folder, SFA_LOGGING_RECORD=1, GIT_CEILING_DIRECTORIES=folder.parent)
    del env["SFA_LOGGING_RECORDFILES"]
    contestants = {
        BARE: partial(seconds_of, [python, "bare.py"], env, plain),
        "outside": partial(seconds_of, [python, "agent.py"], env, plain),
        "inside": partial(seconds_of, [python, "agent.py"], env, repository),
    }
    seconds = medians(contestants, ROUNDS)
    bare = seconds[BARE] * 1000
    title = "a recorded process that does nothing"
    yield Figure(title, seconds["outside"] * 1000, bare, "ms", BARE, at_most=2.2)
    yield Figure(f"{title}, in a git work tree", seconds["inside"] * 1000, bare, "ms", BARE)


def child_figures(python: Path, folder: Path) -> Iterator[Figure]:
    plain_env = environment(folder)
    inherited = {}
    for caller in ("recording", "budget"):
        command = [str(python), "-c", PRINT_ENVIRONMENT, caller]
        inherited[caller] = json.loads(subprocess.check_output(command, env=plain_env, cwd=folder))

    for name, code in CHILDREN.items():
        command = [str(python), "-c", code]
        contestants = {"alone": partial(seconds_of, command, plain_env, folder)}
        for caller, env in inherited.items():
            contestants[caller] = partial(seconds_of, command, env, folder)
        seconds = medians(contestants, ROUNDS)
        alone = seconds.pop("alone") * 1000
        for caller, taken in seconds.items():
            title = f"a child that {name}, under a {caller}"
            yield Figure(title, taken * 1000, alone, "ms", "alone", at_most=1.15)
