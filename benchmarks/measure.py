"""Timing side by side. Contestants take turns, so a busy machine slows them all alike."""

from __future__ import annotations

import operator
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

# For a program that measures itself. On Linux, `ru_maxrss` begins at the size of the parent.
OWN_PEAK = """
def own_peak_megabytes():
    import resource, sys
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    with open("/proc/self/status") as status:
        return int(status.read().partition("VmHWM:")[2].split()[0]) / 2**10
"""


@dataclass(frozen=True)
class Figure:
    """Our measurement beside a peer's. Their ratio must be `at_most` or `at_least`, if given."""

    title: str
    ours: float
    peer: float
    unit: str
    peer_name: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratio(self) -> float:
        return self.ours / self.peer

    @property
    def is_miss(self) -> bool:
        too_high = self.at_most is not None and self.ratio > self.at_most
        return too_high or (self.at_least is not None and self.ratio < self.at_least)

    def __str__(self) -> str:
        bound = ""
        if self.at_most is not None:
            bound = f", at most {self.at_most:g}"
        elif self.at_least is not None:
            bound = f", at least {self.at_least:g}"
        return (
            f"{'MISS' if self.is_miss else '    '} {self.title}: {self.ours:,.1f} {self.unit}"
            f" | {self.peer_name}: {self.peer:,.1f} | ratio {self.ratio:.3g}{bound}"
        )


def environment(folder: Path, **variables: object) -> dict[str, str]:
    """Return variables that keep an agent's home folder and log inside `folder`."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("SFA_")}
    own = {
        "HOME": folder,
        "SFA_LOG_FILE": folder / "executions.jsonl",
        "SFA_LOGGING_RECORDFILES": 0,  # The current folder may be this project's repository.
        **variables,
    }
    return {**kept, **{name: str(value) for name, value in own.items()}}


def python(code: str, *arguments: object) -> list[str]:
    return [sys.executable, "-c", code, *map(str, arguments)]


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def seconds_of(command: Sequence[str], env: Mapping[str, str], cwd: Path | None = None) -> float:
    started = time.perf_counter()
    subprocess.run(command, env=env, cwd=cwd, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def number_from(command: Sequence[str], env: Mapping[str, str]) -> float:
    """Run a command that measures something itself, and return the number that it prints."""
    return float(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)


@contextmanager
def long_lived(
    command: Sequence[str], env: Mapping[str, str], cwd: Path | None = None
) -> Iterator[Callable[..., float]]:
    """Start a program that measures something for each line on its stdin, and prints a number.

    Yields a function that sends its arguments as such a line, and returns that number.
    """
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, cwd=cwd, stdin=pipe, stdout=pipe, text=True) as process:

        def ask(*words: object) -> float:
            print(*words, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield ask


_PEAK = """
import resource, signal, subprocess, sys
signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # End quietly if the benchmark has been stopped.
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak / (2**20 if sys.platform == "darwin" else 2**10))
"""


def peak_megabytes(command: Sequence[str], env: Mapping[str, str]) -> float:
    """Return the peak resident memory of the command's largest process."""
    # From a small launcher, because a child's peak starts at the size of its parent.
    return number_from(python(_PEAK, *command), env)


def within_limit(title: str, amount: float, limit: float, unit: str) -> Figure:
    """Return a figure that has no peer, and must not pass a fixed amount."""
    return Figure(title, amount, limit, unit, "limit", at_most=1)


def medians(contestants: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Return the first contestant's median, and the others scaled by their median ratio to it.

    A machine's speed drifts, so only results of the same round are compared. The order changes
    after each round, since a contestant is faster after one that has warmed the same caches.
    """
    results: dict[str, list[float]] = {name: [] for name in contestants}
    order = list(contestants)
    chance = random.Random(0)
    for _ in range(rounds):
        for name in order:
            results[name].append(contestants[name]())
        chance.shuffle(order)
    first = next(iter(results.values()))
    return {
        name: statistics.median(first) * statistics.median(map(operator.truediv, values, first))
        for name, values in results.items()
    }
