"""A checkpoint's snapshot beside `tar czf`, and its tee beside `tee`."""

from __future__ import annotations

import shutil
import sys
import sysconfig
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from benchmarks.measure import Figure, environment, medians, peak_megabytes, seconds_of

AGENT = "import sfa_logging\nsfa_logging.configure()\n"
PRINTER = """
import sys
block = b"2026-01-01 12:00:00 INFO order 123456 filled: 100 shares at 101.25\\n" * 16_000
for _ in range(int(sys.argv[1]) * 2**20 // len(block)):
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
            open(sys.argv[2], "w").write(re.search(r"VmHWM:\\s*(\\d+)", status)[1])
    except OSError:
        pass
"""


def figures(folder: Path) -> Iterator[Figure]:
    env = environment(folder, SFA_LOGGING_CHECKPOINTDIR=folder / "checkpoints")
    yield _snapshot(folder, env)
    yield from _tee(folder, env)


def _project(root: Path, files: int) -> Path:
    """Fill a project with real code: the standard library's modules of up to 32 KB."""
    library = Path(sysconfig.get_path("stdlib"))
    modules = sorted([*library.glob("*.py"), *library.glob("[a-s]*/*.py")])
    small = (path for path in modules if path.stat().st_size <= 32 * 1024)
    for number, module in enumerate(islice(cycle(small), files)):
        package = root / "src" / f"package{number // 25}"
        package.mkdir(parents=True, exist_ok=True)
        shutil.copy(module, package / f"module{number}.py")
    root.mkdir(exist_ok=True)
    (root / "pyproject.toml").write_text('[project]\ndependencies = ["rich"]\n')
    (root / "agent.py").write_text(AGENT)
    return root


def _snapshot(folder: Path, env: dict[str, str]) -> Figure:
    large, empty = _project(folder / "large", 998), _project(folder / "empty", 0)
    for number in range(20_000):
        package = large / "env" / "lib" / f"package{number // 50}"
        package.mkdir(parents=True, exist_ok=True)
        (package / f"module{number}.py").touch()
    (large / "env" / "pyvenv.cfg").touch()
    tar = ["tar", "czf", str(folder / "peer.tar.gz"), "agent.py", "pyproject.toml", "src"]
    seconds = medians(
        {
            "large": lambda: seconds_of([sys.executable, "agent.py"], env, large),
            "start-up": lambda: seconds_of([sys.executable, "agent.py"], env, empty),
            "tar": lambda: seconds_of(tar, env, large),
        },
        rounds=9,
    )
    title = f"checkpoint of 1,000 files, beyond a start-up of {seconds['start-up'] * 1000:.0f} ms"
    ours = seconds["large"] - seconds["start-up"]
    return Figure(title, ours * 1000, seconds["tar"] * 1000, "ms", "tar czf", at_most=2)


def _tee(folder: Path, env: dict[str, str]) -> Iterator[Figure]:
    root, relay_peak = _project(folder / "printer", 0), folder / "relay-peak"
    scripts = {"plain": PRINTER, "teed": AGENT + PRINTER, "watched": AGENT + PRINTER + RELAY_PEAK}
    for name, code in scripts.items():
        (root / f"{name}.py").write_text(code)
    if sys.platform == "linux":
        command = [sys.executable, str(root / "watched.py"), "1024", str(relay_peak)]
        peak = peak_megabytes(command, env) + int(relay_peak.read_text()) / 1024
        yield Figure("memory of agent and relay, teeing 1 GB", peak, 100, "MB", "limit", at_most=1)
        shutil.rmtree(folder / "checkpoints")
    piped = ["sh", "-c", '"$0" plain.py 200 | tee copy', sys.executable]
    seconds = medians(
        {
            "ours": lambda: seconds_of([sys.executable, "teed.py", "200"], env, root),
            "tee": lambda: seconds_of(piped, env, root),
        },
        rounds=3,
    )
    yield Figure("masked tee", 200 / seconds["ours"], 200 / seconds["tee"], "MB/s", "unmasked tee")
