"""Whether the layouts' cost stays in proportion: over a server's life, and over a long run."""

from __future__ import annotations

import functools
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Figure, environment, medians, number_from, peak_megabytes
from tests.support.llm_server import LlmServer

# For each line on stdin, serves so many calls, each a new session, and prints their median CPU.
SERVER = """
import itertools, statistics, sys, time, sfa_logging
sfa_logging.SFACheckpointHandler("checkpoints", tee=False)
sfa_logging.configure(session_dir="sessions", result_dir="results")
numbers = itertools.count()
def serve():
    started = time.process_time()
    with sfa_logging.invocation("question", session_id=f"customer-{next(numbers)}") as run:
        with run.llm("some-model", {"messages": [{"role": "user", "content": "question"}]}) as call:
            call.set_output("answer")
    return time.process_time() - started
for line in sys.stdin:
    print(statistics.median(serve() for _ in range(int(line))), flush=True)
"""
# Prints the CPU seconds from its last line to the end of our work, as `atexit` runs in reverse.
AGENT = """
import atexit, os, random, sys, time
atexit.register(lambda: print(time.process_time() - ended))
import httpx, sfa_logging
sfa_logging.configure(checkpoint_dir="checkpoints")
words = "the report says that tides rise twice a day near every coast we have measured".split()
messages = []
with httpx.Client(base_url=os.environ["OPENAI_BASE_URL"]) as client:
    for turn in range(int(sys.argv[1])):
        text = " ".join(random.Random(turn).choices(words, k=600))
        messages.append({"role": "user", "content": text})
        reply = client.post("chat/completions", json={"model": "gpt-4o", "messages": messages})
        messages.append(reply.json()["choices"][0]["message"])
ended = time.process_time()
"""


def figures(folder: Path) -> Iterator[Figure]:
    yield _server(folder)
    yield from _exit(folder)


def _server(folder: Path) -> Figure:
    def start(name: str) -> subprocess.Popen[str]:
        (home := folder / name).mkdir()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", SERVER]
        return subprocess.Popen(command, env=environment(home), cwd=home, **pipes)

    def serve(server: subprocess.Popen[str], calls: int) -> float:
        print(calls, file=server.stdin, flush=True)
        return float(server.stdout.readline()) * 1000

    with start("young") as young, start("old") as old:
        serve(young, 150), serve(old, 1950)
        batches = {"young": young, "old": old}
        times = medians({k: functools.partial(serve, v, 10) for k, v in batches.items()}, 9)
    title = "call 2,000 of a server with every layout, its session ids alike"
    return Figure(title, times["old"], times["young"], "ms", "call 200", at_most=1.25)


def _exit(folder: Path) -> Iterator[Figure]:
    def measured(measure, turns: int) -> float:
        home = Path(tempfile.mkdtemp(dir=folder))
        (home / "agent.py").write_text(AGENT.replace('"checkpoints"', repr(str(home / "kept"))))
        with LlmServer() as server:
            server.requests = deque(maxlen=1)  # All of them would take gigabytes.
            server.script(*(f"Answer {turn}" for turn in range(turns)))
            command = [sys.executable, str(home / "agent.py"), str(turns)]
            return measure(command, environment(home, **server.env))

    runs = {str(turns): functools.partial(measured, number_from, turns) for turns in (100, 1000)}
    short, long = (seconds * 1000 for seconds in medians(runs, 3).values())
    title = "work at exit with a checkpoint, 1,000 turns of 3 KB"
    yield Figure(title, long, short, "ms", "100 turns", at_most=12)
    yield Figure("its memory", measured(peak_megabytes, 1000), 150, "MB", "limit", at_most=1)
