"""`sfa-log du` and `prune` beside `du` and `rm`, and what pruning adds to the end of a run."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Figure, environment, medians, python, seconds_of

RUNS = 2_000
SFA_LOG = [sys.executable, "-m", "sfa_logging"]
AGENT = """
import sfa_logging
sfa_logging.configure(agent="agent")
run = sfa_logging.current_run()
for turn in range(3):
    with run.llm("some-model", {"messages": [{"role": "user", "content": "Why? " * 80}]}) as call:
        call.set_output("The moon. " * 30, input_tokens=90, output_tokens=60, cost=0.001)
    with run.tool("search", {"query": "tides"}) as tool:
        tool.set_output("Found.")
"""


def figures(folder: Path) -> Iterator[Figure]:
    env = environment(folder, SFA_LOGGING_RESULTDIR=folder / "results")
    places = [str(folder / "runs"), str(folder / "results")]
    seconds_of(python(AGENT), env)
    (journal,) = folder.glob("runs/*.jsonl")
    files = {path: path.read_bytes() for path in folder.glob("r*/**/*") if path.is_file()}
    fill = partial(copy_run, files, journal.stem)

    fill()
    contestants = {
        "ours": partial(seconds_of, [*SFA_LOG, "du"], env),
        "du": partial(seconds_of, ["du", "-s", *places], env),
    }
    seconds = medians(contestants, 3)
    title = f"sfa-log du, {RUNS:,} runs with result folders"
    yield Figure(title, seconds["ours"] * 1000, seconds["du"] * 1000, "ms", "du -s", at_most=30)

    ours = seconds_of([*SFA_LOG, "prune", "--older-than", "0s"], env)
    assert not any(folder.glob("runs/*.jsonl"))
    fill()
    peer = seconds_of(["rm", "-r", *places], env)
    yield Figure("pruning those runs", ours * 1000, peer * 1000, "ms", "rm -r")

    fill()
    limited = env | {"SFA_LOGGING_KEEPRECORDEDDAYS": "30"}
    contestants = {
        "on": partial(seconds_of, python(AGENT), limited),
        "off": partial(seconds_of, python(AGENT), env),
    }
    seconds = medians(contestants, 5)
    title = "a short run that prunes among those runs"
    yield Figure(title, seconds["on"] * 1000, seconds["off"] * 1000, "ms", "with no limit")


def copy_run(files: dict[Path, bytes], run_id: str) -> None:
    """Write the files of one run again and again, under other ids."""
    for number in range(RUNS):
        new_id = f"agent-{10**18 + number}"
        for path, content in files.items():
            copy = Path(str(path).replace(run_id, new_id))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content.replace(run_id.encode(), new_id.encode()))
    os.sync()  # or the first contestant would wait for these writes
