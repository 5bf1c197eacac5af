"""The tables of `docs/hooks.rst` name exactly what set-up changes in other modules."""

import json
import re
import sys

import docutils.nodes
import pytest

from sfa_logging._capture import install, sockets
from tests.support.manual import parse
from tests.support.sandbox import ROOT

# The adapters' own lists, so that a new library is loaded here without anyone remembering to.
LIBRARIES = [
    *install._HTTP_CLIENTS,
    *install._FRAMEWORKS,
    *(module for module, _, _ in sockets._OTHER_SOCKETS),
    "argparse",
    "click.core",
    "logging.config",
    "multiprocessing.spawn",
    "optparse",
    "smtplib",
    "subprocess",
    "typer",
]
LINE = ["always", "if-an-argument-may-be-a-password"]
RECORDING = [*LINE, "while-recording"]
GUARDED = [*RECORDING, "under-a-budget-or-in-a-replay"]
# Each way to run, with the sections that apply to it. The replay is of the recorded run before it.
MODES = [
    ({}, LINE),
    ({"SFA_LOGGING_RECORD": "1"}, RECORDING),
    ({"SFA_REPLAY": "last"}, [*GUARDED, "in-a-replay"]),
    ({"SFA_LOGGING_MAXCALLS": "5"}, [*GUARDED, "under-a-budget"]),
    ({"SFA_LOGGING_CAPTUREOUTPUT": "1"}, [*RECORDING, "while-printed-output-is-kept"]),
]


def literals(cell):
    return [node.astext() for node in cell.findall(docutils.nodes.literal)]


def documented(page, sections):
    """Return each name of the sections' tables, whose first columns are owners and attributes."""
    names = set()
    for section in sections:
        for row in page.ids[section].findall(docutils.nodes.row):
            for owner in literals(row[0]):
                names.update(f"{owner}.{attribute}" for attribute in literals(row[1]))
    if sys.version_info >= (3, 12):
        names.remove("sys.exit")
    return names


def without_copies(names):
    """Leave out the copies of `os._exit` and `sys.exit` that other modules have imported."""
    copies = {name for name in names if re.search(r"\._?exit$", name)} - {"os._exit", "sys.exit"}
    return set(names) - copies


@pytest.mark.posix
def test_the_tables_name_what_is_patched_and_nothing_else(sandbox):
    page = parse(ROOT / "docs" / "hooks.rst")
    probe = sandbox.write("probe.py", (ROOT / "tests/support/patch_probe.py").read_text())
    settings = "".join(json.dumps(variables) + "\n" for variables, _ in MODES)

    result = sandbox.execute(sys.executable, probe, *LIBRARIES, input=settings)

    lines = result.stdout.splitlines()
    assert len(lines) == len(MODES), result.stderr
    for line, (variables, sections) in zip(lines, MODES, strict=True):
        assert without_copies(json.loads(line)) == documented(page, sections), variables
