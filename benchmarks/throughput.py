"""Many processes writing through rotations, and memory over a long life."""

from __future__ import annotations

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Figure, environment, medians, peak_megabytes, python

PROCESSES = 8
CALLS = 4000
FILE_BYTES = 125_000

OURS = """
import sys, sfa_logging
path, size, writer, calls = sys.argv[1:]
sfa_logging.SFAExecutionHandler(path, maxBytes=int(size), backupCount=100, agent="server")
for number in range(int(calls)):
    with sfa_logging.invocation(f"{writer}:{number}") as call:
        call.set_output("2 findings")
sfa_logging.current_run().suppress()
"""
PEER = """
import json, logging, sys, time, uuid
from concurrent_log_handler import ConcurrentRotatingFileHandler
path, size, writer, calls = sys.argv[1:]
logging.root.addHandler(ConcurrentRotatingFileHandler(path, maxBytes=int(size), backupCount=100))
session = str(uuid.uuid4())
for number in range(int(calls)):
    logging.warning(json.dumps({
        "timestamp": time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime()), "agent": "server",
        "version": "unknown", "exitCode": 0, "durationMs": 0, "depth": 0, "callChain": ["server"],
        "inputSummary": f"{writer}:{number}", "outputSummary": "2 findings", "sessionId": session,
    }, separators=(",", ":")))
"""


def lines_per_second(code: str, parent: Path) -> float:
    """Run the writers side by side, and raise if a line was lost or repeated."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    log = folder / "executions.jsonl"
    env = environment(folder)
    commands = [python(code, log, FILE_BYTES, writer, CALLS) for writer in range(PROCESSES)]
    started = time.perf_counter()
    processes = [subprocess.Popen(command, env=env) for command in commands]
    for process in processes:
        process.wait()
    seconds = time.perf_counter() - started

    files = [path for path in folder.iterdir() if path.suffix != ".lock"]
    found = []
    for path in files:
        found += [json.loads(line)["inputSummary"] for line in path.read_text().splitlines()]
    is_whole = len(found) == len(set(found)) == PROCESSES * CALLS
    if not is_whole or len(files) < 50:
        raise RuntimeError(f"{len(found)} lines, {len(set(found))} distinct, in {len(files)} files")
    return len(found) / seconds


def figures(folder: Path) -> Iterator[Figure]:
    contestants = {
        "ours": partial(lines_per_second, OURS, folder),
        "peer": partial(lines_per_second, PEER, folder),
    }
    rates = medians(contestants, 9)
    title = f"{PROCESSES} processes through about 60 rotations, none lost or repeated"
    yield Figure(
        title, rates["ours"], rates["peer"], "lines/s", "concurrent-log-handler", at_least=1.43
    )

    env = environment(folder)
    few = peak_megabytes(python(OURS, "unused", 2**20, 0, 10_000), env)
    many = peak_megabytes(python(OURS, "unused", 2**20, 0, 1_000_000), env)
    yield Figure("peak memory, 1,000,000 invocations", many, few, "MB", "10,000", at_most=1.1)
