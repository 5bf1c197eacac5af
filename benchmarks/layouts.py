"""Checkpoints beside `tar` and `tee`, and whether the layouts' cost stays in proportion."""

from __future__ import annotations

import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from benchmarks.measure import (
    OWN_PEAK,
    Figure,
    environment,
    long_lived,
    medians,
    peak_megabytes,
    python,
    seconds_of,
    within_limit,
)

IDLE_AGENT = "import sfa_logging\nsfa_logging.configure()\n"
PRINTED_MEGABYTES = 200
PRINTER = f"""
import sys
block = b"2026-01-01 12:00:00 INFO order 123456 filled: 100 shares at 101.25\\n" * 16_000
for _ in range({PRINTED_MEGABYTES} * 2**20 // len(block)):
    sys.stdout.buffer.write(block)
"""
# The relay is no child of the agent's, so only Linux's /proc shows its memory.
RELAY_PEAK = """
import glob, os, re
ours = os.readlink("/proc/self/fd/1")
for link in glob.glob("/proc/[0-9]*/fd/*"):
    try:
        if os.readlink(link) == ours and link.split("/")[2] != str(os.getpid()):
            status = open(link.rpartition("/fd/")[0] + "/status").read()
            open(sys.argv[1], "w").write(re.search(r"VmHWM:\\s*(\\d+)", status)[1])
    except OSError:
        pass
"""
# Prints the CPU seconds from its last line to the end of our work, as `atexit` runs in reverse,
# and its peak memory in MB.
TALKER = """
import atexit, random, sys, time
atexit.register(lambda: print(time.process_time() - ended, own_peak_megabytes()))
import sfa_logging
sfa_logging.configure()
words = "the report says that tides rise twice a day near every coast we have measured".split()
messages = []
for turn in range(int(sys.argv[1])):
    text = " ".join(random.Random(turn).choices(words, k=600))
    messages.append({"role": "user", "content": text})
    with sfa_logging.current_run().llm("some-model", {"messages": messages}) as call:
        call.set_output(f"Answer {turn}")
    messages.append({"role": "assistant", "content": f"Answer {turn}"})
ended = time.process_time()
"""
TOOL_LOOP = """
import sys, sfa_logging
sfa_logging.configure()
run, (steps, size) = sfa_logging.current_run(), map(int, sys.argv[1:])
with run.node("loop", type="react"):
    for number in range(steps):
        with run.step("look again"), run.tool("read", {"page": number}) as tool:
            tool.set_output(f"{number} " + "x" * size)
"""
# For each line on stdin, serves so many calls, and prints their median CPU milliseconds. Each is a
# new session, and their ids begin alike, so that they compete for their folders' names.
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
    return (time.process_time() - started) * 1000
for line in sys.stdin:
    print(statistics.median(serve() for _ in range(int(line))), flush=True)
"""


def figures(folder: Path) -> Iterator[Figure]:
    env = environment(folder, SFA_LOGGING_CHECKPOINTDIR=folder / "checkpoints")
    yield snapshot(folder, env)
    yield from printed_output(folder / "printer", env)
    yield from exit_of_long_run(folder / "talker", env)
    yield from result_folder(folder)
    yield server(folder)


def make_project(root: Path, modules: int) -> Path:
    """Fill a project with real code: the standard library's modules of up to 32 KB."""
    root.mkdir()
    (root / "pyproject.toml").write_text('[project]\ndependencies = ["rich"]\n')
    (root / "agent.py").write_text(IDLE_AGENT)
    library = Path(sysconfig.get_path("stdlib"))
    paths = sorted([*library.glob("*.py"), *library.glob("[a-s]*/*.py")])
    small = [path for path in paths if path.stat().st_size <= 32 * 1024]
    for number, module in enumerate(islice(cycle(small), modules)):
        package = root / "src" / f"package{number // 25}"
        package.mkdir(parents=True, exist_ok=True)
        shutil.copy(module, package / f"module{number}.py")
    return root


def snapshot(folder: Path, env: dict[str, str]) -> Figure:
    """The project also has a virtual environment of 20,000 files, which must cost nothing."""
    empty = make_project(folder / "empty", 0)
    large = make_project(folder / "large", 998)
    for number in range(20_000):
        package = large / "env" / "lib" / f"package{number // 50}"
        package.mkdir(parents=True, exist_ok=True)
        (package / f"module{number}.py").touch()
    (large / "env" / "pyvenv.cfg").touch()

    def beyond_start_up() -> float:
        agent = [sys.executable, "agent.py"]
        return seconds_of(agent, env, large) - seconds_of(agent, env, empty)

    tar = ["tar", "czf", str(folder / "peer.tar.gz"), "agent.py", "pyproject.toml", "src"]
    seconds = medians({"ours": beyond_start_up, "tar": partial(seconds_of, tar, env, large)}, 9)
    title = "a checkpoint of 1,000 files, beyond start-up"
    return Figure(title, seconds["ours"] * 1000, seconds["tar"] * 1000, "ms", "tar czf", at_most=2)


def printed_output(root: Path, env: dict[str, str]) -> Iterator[Figure]:
    make_project(root, 0)
    (root / "plain.py").write_text(PRINTER)
    (root / "agent.py").write_text(IDLE_AGENT + PRINTER)
    piped = ["sh", "-c", '"$0" plain.py | tee copy', sys.executable]
    ours = PRINTED_MEGABYTES / seconds_of([sys.executable, "agent.py"], env, root)
    peer = PRINTED_MEGABYTES / seconds_of(piped, env, root)
    yield Figure("keeping printed output, masked", ours, peer, "MB/s", "tee")
    if sys.platform != "linux":
        return
    (root / "agent.py").write_text(IDLE_AGENT + PRINTER + RELAY_PEAK)
    relay_kilobytes = root / "relay-peak"
    peak = peak_megabytes([sys.executable, str(root / "agent.py"), str(relay_kilobytes)], env)
    peak += int(relay_kilobytes.read_text()) / 1024
    yield within_limit(f"memory while {PRINTED_MEGABYTES} MB are printed", peak, 100, "MB")


def exit_of_long_run(root: Path, env: dict[str, str]) -> Iterator[Figure]:
    """Each message is read once, but each request also lists all the earlier ones.

    So ten times the turns have a hundred times the references, which adds about a fifth.
    """
    make_project(root, 0)
    (root / "agent.py").write_text(OWN_PEAK + TALKER)
    peaks = []

    def milliseconds(turns: int) -> float:
        command = [sys.executable, "agent.py", str(turns)]
        seconds, peak = subprocess.check_output(command, env=env, cwd=root).split()
        peaks.append(float(peak))
        return float(seconds) * 1000

    ms = medians({"long": partial(milliseconds, 1000), "short": partial(milliseconds, 100)}, 3)
    title = "exit with a checkpoint after 1,000 turns"
    yield Figure(title, ms["long"], ms["short"], "ms", "100 turns", at_most=12)
    yield within_limit("that agent's memory", max(peaks), 150, "MB")


def result_folder(folder: Path) -> Iterator[Figure]:
    env = environment(folder, SFA_LOGGING_RESULTDIR=folder / "results")
    contestants = {
        "long": partial(seconds_of, python(TOOL_LOOP, 5000, 100), env),
        "short": partial(seconds_of, python(TOOL_LOOP, 500, 100), env),
    }
    seconds = medians(contestants, 3)
    title = "a process of 5,000 steps with a result folder"
    yield Figure(title, seconds["long"], seconds["short"], "s", "500 steps", at_most=10)

    little = peak_megabytes(python(TOOL_LOOP, 10, 2**20), env)
    much = peak_megabytes(python(TOOL_LOOP, 100, 2**20), env)
    yield Figure("memory with 100 MB of tool results", much, little, "MB", "10 MB", at_most=1.1)


def server(folder: Path) -> Figure:
    def start(name: str):
        home = folder / name
        home.mkdir()
        return long_lived(python(SERVER), environment(home), home)

    with start("young") as young, start("old") as old:
        young(150)
        old(1950)
        ms = medians({"young": partial(young, 10), "old": partial(old, 10)}, 9)
    title = "call 2,000 of a server with every layout"
    return Figure(title, ms["old"], ms["young"], "ms", "call 200", at_most=1.25)
