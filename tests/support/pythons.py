"""The versions of Python from 3.10 that this machine has. `TEST_PYTHONS` lists further ones."""

import glob
import os
import re
import subprocess
import sys
import sysconfig
from typing import NamedTuple

from tests.support.sandbox import ROOT

# All that the other versions import from our environment is pure Python.
SEARCH_PATH = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])


class Python(NamedTuple):
    version: str
    path: str


def find():
    pyenv = os.environ.get("PYENV_ROOT", os.path.expanduser("~/.pyenv"))
    folders = [*glob.glob(f"{pyenv}/versions/*/bin"), *os.get_exec_path()]
    candidates = [path for folder in folders for path in sorted(glob.glob(f"{folder}/python3.*"))]
    found = {f"3.{sys.version_info.minor}": sys.executable}
    for path in [*os.environ.get("TEST_PYTHONS", "").split(os.pathsep), *candidates]:
        name = re.fullmatch(r"python(3\.[1-9]\d)", os.path.basename(path))
        if name and name[1] not in found:
            command = [path, "-c", "import sys; print(sys.executable)"]
            if real := subprocess.run(command, capture_output=True, text=True).stdout.strip():
                found[name[1]] = real
    return [Python(*item) for item in sorted(found.items())]
