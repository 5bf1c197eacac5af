"""`stats --by` with several keys, and the durations of killed runs in every command."""

import json
import re
import subprocess
import sys

import pytest

from sfa_logging._journal.file import Journal
from sfa_logging._journal.skimming import skim
from tests.support.coder import PRICED, run_coder, uses, writes
from tests.support.llm_server import Reply
from tests.support.records import load_run
from tests.support.sandbox import wait_out_midnight
from tests.support.terminals import Terminal, needs_terminals, without_styles

CALLS = """
import sys
for model in sys.argv[1:]:
    with run.llm(model, "Hello") as call:
        call.set_output("Hi", input_tokens=10, output_tokens=1, cost=len(model))
    with run.tool("search"):
        pass
"""


def groups(sandbox, *keys, figures=("calls", "costUsd")):
    flags = [word for key in keys for word in ("--by", key)]
    stats = json.loads(sandbox.cli("stats", "--json", *flags).stdout)
    assert all(list(group["keys"]) == list(keys) for group in stats["groups"])
    return [[*group["keys"].values(), *map(group.get, figures)] for group in stats["groups"]]


def test_each_key_divides_the_groups_of_those_before_it(sandbox):
    wait_out_midnight()
    sandbox.run(CALLS, "a", "bbb", "a", name="first.py", env=PRICED)
    sandbox.run(CALLS, "bbb", "cc", "bbb", name="second.py", env=PRICED)
    day = sandbox.lines()[0]["timestamp"][:10]

    assert groups(sandbox, "model", "day") == [
        ["bbb", day, 3, 9],
        ["a", day, 2, 2],
        ["cc", day, 1, 2],
    ]
    assert groups(sandbox, "agent", "model") == [
        ["second", "bbb", 2, 6],
        ["second", "cc", 1, 2],
        ["first", "bbb", 1, 3],
        ["first", "a", 2, 2],
    ]
    assert sorted(groups(sandbox, "tool", "model", figures=["calls"])) == [
        ["search", "a", 2],
        ["search", "bbb", 3],
        ["search", "cc", 1],
    ]
    table = sandbox.cli("stats", "--by", "model", "--by", "day").stdout
    assert re.match(rf"MODEL +DAY +CALLS .*\nbbb +{day} +3 ", table)


@needs_terminals
def test_a_narrow_terminal_loses_lesser_columns_and_keeps_names_and_cost(sandbox):
    sandbox.run(CALLS, "claude-sonnet-4-5", env=PRICED)
    command = [sandbox.python, "-m", "sfa_logging", "stats", "--by", "model", "--by", "day"]

    shown = without_styles(Terminal(sandbox, *command, columns=65).finish())

    header, row, remark = shown.splitlines()
    assert header.split() == ["MODEL", "DAY", "CALLS", "FAILED", "TOKENS", "IN", "COST"]
    assert re.fullmatch(r"claude-sonnet-4-5 +\d{4}-\d\d-\d\d +1 +0 +10 +\$17.00", row)
    assert remark == "A wider terminal also shows RATE, P50, P95, OUT."


def test_runs_by_project_and_branch(sandbox):
    script = sandbox.agent(CALLS)
    for project, branch in [("shop", "main"), ("shop", "fix"), ("shop", "fix"), ("blog", "main")]:
        folder = sandbox.work / project
        subprocess.run(["git", "init", "-q", folder], check=True)
        subprocess.run(["git", "-C", folder, "checkout", "-q", "-B", branch], check=True)
        (folder / "src").mkdir(exist_ok=True)
        sandbox.execute(sandbox.python, script, "m", env=PRICED, cwd=folder / "src")
    sandbox.run("")

    assert groups(sandbox, "project", "branch", figures=["runs", "costUsd"]) == [
        ["shop", "fix", 2, 2],
        ["shop", "main", 1, 1],
        ["(not recorded)", "(not recorded)", 1, None],
        ["blog", "main", 1, 1],
    ]
    assert groups(sandbox, "branch", "model") == [["fix", "m", 2, 2], ["main", "m", 2, 2]]


def test_cached_tokens_are_shown(sandbox, server):
    run_coder(sandbox, server, Reply("Done", input_tokens=4000, cached_tokens=3072))

    assert groups(sandbox, "model", figures=["inputTokens", "cachedTokens"]) == [
        ["local", 4000, 3072]
    ]
    for command in ("stats", "requests"):
        assert re.search(r"IN +CACHED +OUT.*\n.* 4,000 +3,072 +20 ", sandbox.cli(command).stdout)
    assert json.loads(sandbox.cli("requests", "--json").stdout)["cachedTokens"] == 3072


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_skimming_gives_the_figures_that_reading_whole_does(sandbox, is_wrapped):
    around = "run.llm('wrapper', 'Hi')" if is_wrapped else "run.node('plain')"
    code = f"""
        with {around}, run.step("think"), run.llm("inner", "Hi") as call:
            call.set_output("Yes", cost=0.5)
        with run.tool("search"):
            run.info("found")
    """
    sandbox.run(code, env=PRICED)
    (path,) = map(str, sandbox.journals())

    skimmed, whole = skim(Journal(path), with_tools=False), load_run(path)

    assert [call.name for call in skimmed.calls] == [call.name for call in whole.calls] == ["inner"]
    assert (skimmed.usage.calls, skimmed.cost) == (whole.usage.calls, whole.cost) == (1, 0.5)
    assert len(skimmed.tool_calls) == is_wrapped


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGKILL")
def test_the_time_of_a_killed_run_is_a_lower_bound_everywhere(sandbox, server):
    killed = run_coder(sandbox, server, writes(1), uses("crash"))
    ended = run_coder(sandbox, server, "Done")
    marked = r">[\d.]+m?s\b"

    for command in ("list", "stats", f"tree {killed}", f"diff {killed} {ended}"):
        assert re.search(marked, sandbox.cli(*command.split()).stdout), command
    assert re.search(rf"run coder +killed +{marked}", sandbox.cli("show", killed).stdout)
    assert re.search(rf"Duration.*{marked}", sandbox.cli("bundle", killed).stdout)
    page = sandbox.cli("report", killed, "-o", "-").stdout
    assert re.search(r'\["Duration","(>|\\u003e)\d', page)
    assert json.loads(sandbox.cli("show", killed, "--json").stdout)["durationIsLowerBound"]
    assert json.loads(sandbox.cli("--failed", "--json").stdout)["durationIsLowerBound"]
    assert "p95Ms" in json.loads(sandbox.cli("stats", "--json").stdout)["total"]["lowerBounds"]
    assert not re.search(marked, sandbox.cli("stats", "--session", ended).stdout)
