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

PROCESSES, CALLS, FILE_BYTES = 8, 4000, 125_000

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
    folder = Path(tempfile.mkdtemp(dir=parent))
    log, env = folder / "executions.jsonl", environment(folder)
    started = time.perf_counter()
    commands = [python(code, log, FILE_BYTES, writer, CALLS) for writer in range(PROCESSES)]
    for process in [subprocess.Popen(command, env=env) for command in commands]:
        process.wait()
    seconds = time.perf_counter() - started

    files = [path for path in folder.iterdir() if path.suffix != ".lock"]
    found = [
        json.loads(line)["inputSummary"] for path in files for line in path.read_text().splitlines()
    ]
    if not len(found) == len(set(found)) == PROCESSES * CALLS or len(files) < 50:
        raise RuntimeError(f"{len(found)} lines, {len(set(found))} distinct, in {len(files)} files")
    return len(found) / seconds


def figures(folder: Path) -> Iterator[Figure]:
    contestants = {"ours": OURS, "peer": PEER}
    rates = medians(
        {name: partial(lines_per_second, code, folder) for name, code in contestants.items()}, 5
    )
    title = f"{PROCESSES} processes through about 60 rotations, none lost or repeated"
    yield Figure(
        title, rates["ours"], rates["peer"], "lines/s", "concurrent-log-handler", at_least=2
    )

    few, many = (
        peak_megabytes(python(OURS, "unused", 2**20, 0, calls), environment(folder))
        for calls in (10_000, 1_000_000)
    )
    yield Figure("peak memory, 1,000,000 invocations", many, few, "MB", "10,000", at_most=1.1)
