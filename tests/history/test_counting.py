"""What counts as one run, and the manual's way to skip work that is done."""

import json
import sys

import pytest

from sfa_logging._journal.finder import RunFinder
from sfa_logging._log.query import Query
from sfa_logging._views.report.overview import HistoryPage
from tests.support.manual import code_blocks
from tests.support.records import append, record
from tests.support.sandbox import ROOT

LAUNCHER = "import subprocess, sys; sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))"


def runs_by_agent(sandbox, *filters):
    stats = json.loads(sandbox.cli("stats", "--json", *filters).stdout)
    return {row["agent"]: (row["runs"], row["failed"]) for row in stats["agents"]}


def test_a_program_that_logs_itself_under_the_wrapper_counts_once_everywhere(sandbox):
    job = sandbox.agent("run.set_agent('nightly'); exit(3)", "job.py")

    sandbox.cli("run", "--agent", "cron", "--", sandbox.python, job)

    assert [line["agent"] for line in sandbox.lines()] == ["nightly", "cron"]
    assert runs_by_agent(sandbox) == {"nightly": (1, 1)}
    assert runs_by_agent(sandbox, "--agent", "cron") == {"cron": (1, 1)}
    assert "1 run, 1 failed" in sandbox.cli("tree").stdout
    finder = RunFinder(str(sandbox.log))
    assert HistoryPage(finder, Query()).data(finder.search(Query()))["tiles"][0][:2] == (
        "Runs",
        "1",
    )
    assert '["Runs","1",' in sandbox.cli("report", "last", "-o", "-").stdout


def test_a_launcher_in_between_changes_nothing_but_a_script_that_calls_an_agent_is_a_run(sandbox):
    sandbox.agent("", "job.py")
    sandbox.write("pipeline.py", LAUNCHER.replace("*sys.argv[1:]", "'job.py'"))

    sandbox.cli("run", "--", sandbox.python, "-c", LAUNCHER, "job.py")
    assert runs_by_agent(sandbox) == {"job": (1, 0)}

    sandbox.cli("run", "--agent", "pipeline", "--", sandbox.python, "pipeline.py")
    assert runs_by_agent(sandbox) == {"job": (2, 0), "pipeline": (1, 0)}


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGKILL")
def test_a_wrapped_program_that_is_killed_while_recording_counts_once(sandbox):
    job = sandbox.agent("import os; os.kill(os.getpid(), 9)", "job.py")

    sandbox.cli("run", "--", sandbox.python, job, env={"SFA_LOGGING_RECORD": 1})

    assert runs_by_agent(sandbox) == {"job": (1, 1)}


def test_an_agent_of_another_sdk_counts_once_with_what_the_proxy_saw(sandbox):
    spent = {"inputTokens": 10, "outputTokens": 2, "costUsd": 0.5}
    append(
        sandbox.log,
        record("sfa-log:node/review", 1, 2),
        record("node", 0, 3, inputSummary="bin/review.js src/", meta=spent),
        record("sfa-log:make/lint", 4, 5),
        record("make", 3, 6, inputSummary="all"),
    )

    stats = json.loads(sandbox.cli("stats", "--json").stdout)

    rows = [(row["agent"], row["runs"], row["costUsd"]) for row in stats["agents"]]
    assert rows == [("lint", 1, None), ("make", 1, None), ("review", 1, 0.5)]


def test_the_stored_lines_of_a_wrapped_program_count_once(sandbox):
    sample = ROOT / "tests/samples/wrapped/executions.jsonl"

    assert runs_by_agent(sandbox, "--file", sample) == {"job": (1, 0)}


def test_the_manuals_example_skips_only_the_very_page_that_is_done(sandbox):
    _, example = next(code_blocks(ROOT / "docs" / "history.rst"))

    for _ in range(2):
        sandbox.run(example, set_up="")

    translated = [line["outputSummary"] for line in sandbox.lines() if line["outputSummary"]]
    assert translated == ["PAGE 10", "PAGE 1"]
