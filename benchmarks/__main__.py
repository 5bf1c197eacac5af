"""``python -m benchmarks [NAME...]`` prints each figure beside its peer's."""

from __future__ import annotations

import compileall
import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

import sfa_logging

NAMES = (
    "startup",
    "throughput",
    "reading",
    "recording",
    "tree",
    "masking",
    "capture",
    "clients",
    "pricing",
    "replay",
    "files",
    "scratch",
    "trials",
    "checkpoints",
    "layouts",
    "viewing",
    "questions",
    "retention",
)


def main() -> int:
    names = sys.argv[1:] or NAMES
    if unknown := set(names) - set(NAMES):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(NAMES)}")
    compileall.compile_dir(Path(sfa_logging.__file__).parent, quiet=1)
    print(f"Python {platform.python_version()}, {platform.system()}, {os.cpu_count()} cores")
    misses = 0
    for name in names:
        print(f"\n{name}")
        with tempfile.TemporaryDirectory() as folder:
            for figure in importlib.import_module(f"benchmarks.{name}").figures(Path(folder)):
                print(figure, flush=True)
                misses += figure.is_miss
    print(f"\n{misses} missed their bound")
    return 1 if misses else 0


sys.exit(main())
