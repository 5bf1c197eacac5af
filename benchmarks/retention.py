"""`du`, `prune` and pruning as a run ends, with 20,000 recorded runs, beside the first release."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Figure, environment, first_release, medians, python, seconds_of
from benchmarks.reading import SFA_LOG

RUNS = 20_000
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
    release, store = first_release(folder / "release"), folder / "store"
    env = environment(store, SFA_LOGGING_RESULTDIR=store / "results")
    # Both contestants get the release's journals.
    seconds_of(python(AGENT), env, release)
    (journal,) = store.glob("runs/*.jsonl")
    files = {path: path.read_bytes() for path in store.glob("r*/**/*") if path.is_file()}

    def fill() -> None:
        for number in range(RUNS):
            name = f"agent-{10**18 + number}"
            for path, content in files.items():
                copy = Path(str(path).replace(journal.stem, name))
                copy.parent.mkdir(exist_ok=True)
                copy.write_bytes(content.replace(journal.stem.encode(), name.encode()))
        os.sync()  # or the first contestant would wait for these writes

    def both(*arguments: str, refill: bool = False) -> tuple[float, float]:
        theirs = seconds_of([*SFA_LOG, *arguments], env, release)
        if refill:
            fill()
        return seconds_of([*SFA_LOG, *arguments], env), theirs

    fill()
    yield Figure(f"du, {RUNS:,} runs", *both("du"), "s", "first release", at_most=0.2)
    limited = {**env, "SFA_LOGGING_KEEPRECORDEDDAYS": "30"}
    timers = {"on": partial(seconds_of, python(AGENT), limited)}
    seconds = medians({**timers, "off": partial(seconds_of, python(AGENT), env)}, 5)
    on, off = 1000 * seconds["on"], 1000 * seconds["off"]
    yield Figure("a short run that takes a step through the backlog", on, off, "ms", "no limit")
    pruning = both("prune", "--older-than", "0s", refill=True)
    yield Figure(f"prune, {RUNS:,} runs", *pruning, "s", "first release", at_most=0.2)
