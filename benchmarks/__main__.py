"""``python -m benchmarks [NAME...]`` prints each figure beside its peer's."""

from __future__ import annotations

import compileall
import importlib
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

import sfa_logging

NAMES = (
    "startup",
    "throughput",
    "masking",
    "recording",
    "capture",
    "layouts",
    "files",
    "replay",
    "trials",
    "reading",
    "questions",
    "viewing",
    "retention",
)


def run_benchmark(name: str) -> int:
    """Print a benchmark's figures, and return how many are past their bounds."""
    print(f"\n{name}", flush=True)
    started = time.perf_counter()
    benchmark = importlib.import_module(f"benchmarks.{name}")
    misses = 0
    with tempfile.TemporaryDirectory() as folder:
        for figure in benchmark.figures(Path(folder)):
            print(figure, flush=True)
            if figure.is_miss:
                misses += 1
    print(f"     ({time.perf_counter() - started:.0f} s)")
    return misses


def main() -> int:
    names = sys.argv[1:] or NAMES
    unknown = set(names) - set(NAMES)
    if unknown:
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(NAMES)}")
    compileall.compile_dir(Path(sfa_logging.__file__).parent, quiet=1)
    print(f"Python {platform.python_version()}, {platform.system()}, {os.cpu_count()} cores")
    misses = 0
    for name in names:
        misses += run_benchmark(name)
    print(f"\n{misses} missed their bound")
    return 1 if misses else 0


sys.exit(main())
