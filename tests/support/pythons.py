"""The versions of Python from 3.10 that this machine has.

`TEST_PYTHONS` lists further ones, and `TEST_ONE_PYTHON=1` keeps to the one that runs the tests.
Run as a module, it prints the versions that CI needs and that are missing.
"""

import glob
import os
import re
import subprocess
import sys
import sysconfig
from typing import NamedTuple

from tests.support.sandbox import ROOT

NEEDED_IN_CI = ("3.10", "3.11", "3.12", "3.13")
# All that the other versions import from our environment is pure Python.
SEARCH_PATH = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])


class Python(NamedTuple):
    version: str
    path: str


def find():
    found = {f"3.{sys.version_info.minor}": sys.executable}
    for path in _candidates():
        name = re.fullmatch(r"python(3\.[1-9]\d)", os.path.basename(path))
        if name and name[1] not in found:
            # A shim of pyenv exists even for a version that it cannot run.
            command = [path, "-c", "import sys; print(sys.executable)"]
            real_path = subprocess.run(command, capture_output=True, text=True).stdout.strip()
            if real_path:
                found[name[1]] = real_path
    return [Python(version, path) for version, path in sorted(found.items())]


def missing():
    versions = {python.version for python in find()}
    return [version for version in NEEDED_IN_CI if version not in versions]


def _candidates():
    if os.environ.get("TEST_ONE_PYTHON"):
        return []
    pyenv = os.environ.get("PYENV_ROOT", os.path.expanduser("~/.pyenv"))
    folders = [
        *glob.glob(f"{pyenv}/versions/*/bin"),
        *glob.glob(f"{ROOT}/build/pythons/*/bin"),  # where `.ci/run` installs them
        *os.get_exec_path(),
    ]
    candidates = os.environ.get("TEST_PYTHONS", "").split(os.pathsep)
    for folder in folders:
        candidates += sorted(glob.glob(f"{folder}/python3.*"))
    return candidates


if __name__ == "__main__":
    print(*missing())
