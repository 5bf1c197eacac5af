"""The tables of `docs/hooks.rst` name exactly what we change in a process, and the hooks we add."""

import json
import os
import re
import sys

import docutils.nodes
import pytest

from sfa_logging._capture import install, sockets
from tests.support.manual import parse
from tests.support.replays import TALK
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
# The sections that apply, by their ids.
LINE = ["on-first-use", "with-a-handler", "if-an-argument-may-be-a-password"]
RECORDING = [*LINE, "http-clients", "frameworks-threads-and-children"]
GUARDED = [*RECORDING, "sockets", "email"]
PRINTED = [*RECORDING, "while-printed-output-is-kept"]
CHILD = ["in-a-python-child"]
GUARDED_CHILD = [*CHILD, "in-a-child-under-a-budget-or-in-a-replay"]
WORKER = ["on-first-use", "http-clients", "from-a-worker-s-first-call"]
FIXTURE = ["on-first-use", "sockets", "in-a-shared-fixture-of-a-replayed-test"]

RECORD = {"SFA_LOGGING_RECORD": "1"}
BUDGET = {"SFA_LOGGING_MAXCALLS": "5"}
KEEP_OUTPUT = {"SFA_LOGGING_CAPTUREOUTPUT": "1"}
PRINT_VARIABLES = TALK + "ask('Hello'); print(json.dumps(dict(os.environ)))"


def literals(cell):
    return [node.astext() for node in cell.findall(docutils.nodes.literal)]


def tables_by_section():
    page = parse(ROOT / "docs" / "hooks.rst")
    tables = list(page.findall(docutils.nodes.table))
    by_section = {table.parent["ids"][0]: table for table in tables}
    assert len(by_section) == len(tables), "a section has one table"
    return by_section


def documented(tables):
    """Return each name of these tables, whose first columns are owners and attributes."""
    names = set()
    for table in tables:
        for row in table.findall(docutils.nodes.row):
            for owner in literals(row[0]):
                names.update(f"{owner}.{attribute}" for attribute in literals(row[1]))
    if sys.version_info >= (3, 12):
        names.discard("sys.exit")
    return names


def without_copies(names):
    """Leave out the copies of `os._exit` and `sys.exit` that other modules have imported."""
    copies = {name for name in names if re.search(r"\._?exit$", name)} - {"os._exit", "sys.exit"}
    return set(names) - copies


def ways_to_run(sandbox):
    """Return each step of the probe with its variables, and the sections that apply to it."""
    sandbox.env["TMPDIR"] = str(sandbox.root)
    of_recorded = json.loads(sandbox.run(PRINT_VARIABLES, env=RECORD).stdout)
    in_scratch = sandbox.cli("replay", "last", env={"SFA_REPLAY_NAMESPACE": 0})
    of_replayed = json.loads(in_scratch.stdout)
    os.makedirs(json.loads(of_replayed["SFA_REPLAY_SCRATCH"])["copy"])  # It has been thrown away.
    of_budgeted = json.loads(sandbox.run(PRINT_VARIABLES, env=BUDGET).stdout)
    return [
        ("only_import", {}, []),
        ("configure", {}, LINE),
        ("dict_config", {}, [*LINE, "during-dictconfig"]),
        ("configure", RECORD, RECORDING),
        ("configure", {"SFA_REPLAY": "last"}, [*GUARDED, "in-a-replay"]),
        ("configure", BUDGET, [*GUARDED, "under-a-budget"]),
        ("configure", KEEP_OUTPUT, PRINTED),
        ("configure_in_a_notebook", KEEP_OUTPUT, [*PRINTED, "in-a-notebook-or-a-test-runner"]),
        ("configure_as_pid_1", KEEP_OUTPUT, [*PRINTED, "in-a-process-that-adopts-orphans"]),
        ("launch", RECORD, [*PRINTED, "under-sfa-log-python"]),
        ("start_as_a_child", of_recorded, CHILD),
        ("start_as_a_child", of_budgeted, GUARDED_CHILD),
        ("start_as_a_child", of_replayed, [*GUARDED_CHILD, "in-a-scratch-copy-with-another-path"]),
        ("call_as_a_child", of_recorded, WORKER),
        ("set_up_a_shared_fixture", {}, FIXTURE),
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="the probe forks, and adopts orphans")
def test_the_tables_name_every_patch_and_hook_and_nothing_else(sandbox, server):
    tables = tables_by_section()
    probe = sandbox.write("probe.py", (ROOT / "tests/support/patch_probe.py").read_text())
    ways = ways_to_run(sandbox)
    steps = "".join(json.dumps([step, variables]) + "\n" for step, variables, _ in ways)

    result = sandbox.execute(sys.executable, probe, *LIBRARIES, input=steps)

    lines = result.stdout.splitlines()
    assert len(lines) == len(ways), result.stderr
    untested = set(tables)
    for line, (step, _, sections) in zip(lines, ways, strict=True):
        expected = documented(tables[section] for section in sections)
        assert without_copies(json.loads(line)) == expected, (step, sections)
        untested -= set(sections)
    assert untested == set()
