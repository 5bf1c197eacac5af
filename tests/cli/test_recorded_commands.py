"""`show`, `du` and `prune`."""

import json
import re
import shutil

import pytest

from sfa_logging._layouts.retention import parse_size

SPEND = "with run.llm('m') as call: call.set_output('', input_tokens=5, output_tokens=1, cost={})\n"


@pytest.fixture(autouse=True)
def results(sandbox):
    sandbox.env["SFA_LOGGING_RESULTDIR"] = str(sandbox.root / "results")
    return sandbox.root / "results"


def agents_left(sandbox):
    return sorted(path.stem.rpartition("-")[0] for path in sandbox.journals())


def test_show_puts_subagents_under_the_span_that_started_them(sandbox, results):
    sandbox.agent(SPEND.format(0.5) + "1 / 0", name="child.py")
    sandbox.agent("pass", name="plain.py")
    sandbox.run(f"""
import os, subprocess, sys
{SPEND.format(0.25)}
with run.node("plan"), run.tool("delegate", "\\x1b[31m[bold]"):
    subprocess.run([sys.executable, "child.py"], env=run.child_env())
subprocess.run([sys.executable, "plain.py"], env={{**os.environ, "SFA_LOGGING_RESULTDIR": ""}})
raise LookupError("gave up")
""")

    text = sandbox.cli("show", "agent-").stdout
    shown = json.loads(sandbox.cli("show", "last", "--json").stdout)

    assert [(row["level"], row["name"], row["status"]) for row in shown["outline"]] == [
        (0, "agent", "failed"),
        (1, "m", "ok"),
        (1, "plan", "ok"),
        (2, "delegate", "ok"),
        (3, "child", "failed"),
        (4, "m", "ok"),
        (1, "plain", "completed"),
    ]
    assert (shown["costUsd"], shown["withSubagents"]["costUsd"]) == (0.25, 0.75)
    assert re.search(r"│     └─ run child +failed .* \$0\.5000 +ZeroDivisionError", text)
    for part in (
        "$0.2500; with subagents $0.7500",
        'raise LookupError("gave up")',
        "\\x1b[31m[bold]",
    ):
        assert part in text
    assert str(results / "executions" / shown["runId"]) in text


def test_show_says_what_a_killed_run_was_doing(sandbox):
    sandbox.run("import os\nwith run.step(), run.tool('slow'): os.kill(os.getpid(), 9)")

    text = sandbox.cli("show").stdout

    assert text.startswith("error       the process died without recording its end\n")
    assert re.search(r"status +killed\nin progress step 1\nin progress tool slow\n", text)
    assert "sfa-log render agent-" in text


@pytest.mark.parametrize(
    ("runs", "reference", "cause"),
    [
        (0, "last", "SFA_LOGGING_RECORD=1"),
        (2, "agent", "more than one"),
        (1, "../runs/agent", "no recorded run"),
    ],
)
def test_run_that_cannot_be_found(sandbox, runs, reference, cause):
    for _ in range(runs):
        sandbox.run("pass")

    result = sandbox.cli("show", reference)

    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr


def test_du_counts_every_byte_once(sandbox, results):
    for name in ("small.py", "large.py", "large.py"):
        sandbox.run(f"run.set_output('x' * {5000 if name == 'large.py' else 1})", name=name)

    usage = json.loads(sandbox.cli("du", "--json").stdout)

    assert [(agent["agent"], agent["runs"]) for agent in usage["agents"]] == [
        ("large", 2),
        ("small", 1),
    ]
    assert usage["total"]["results"] == sum(
        p.stat().st_size for p in results.rglob("*") if p.is_file()
    )
    assert usage["total"]["journal"] == sum(path.stat().st_size for path in sandbox.journals())
    assert usage["executionLog"] == sandbox.log.stat().st_size
    assert re.search(r"large +2 +[\d.]+ KB +[\d.]+ KB", sandbox.cli("du").stdout)


A_WEEK_AGO = """
import time
real_ns, real = time.time_ns, time.time
time.time_ns, time.time = lambda: real_ns() - 604_800 * 10**9, lambda: real() - 604_800
import sfa_logging; sfa_logging.configure(); run = sfa_logging.current_run()
"""


@pytest.mark.parametrize(
    ("arguments", "left"),
    [
        ("--older-than 6d", ["cheap", "unknown"]),
        ("--older-than 8d", ["cheap", "old-cheap", "old-dear", "unknown"]),
        ("--cheaper-than $0.01", ["old-dear", "unknown"]),
        ("--cheaper-than 0.01 --older-than 1d", ["cheap", "old-dear", "unknown"]),
        ("--max-size 0.8MB", ["cheap", "unknown"]),
        ("--max-size 0", ["unknown"]),
        ("--max-size 0 --dry-run", ["cheap", "old-cheap", "old-dear", "unknown"]),
    ],
)
def test_prune_takes_journal_and_layout_together(sandbox, results, arguments, left):
    output = "run.set_output('x' * 120_000)\n"
    sandbox.run(output + SPEND.format(0.001), name="old-cheap.py", set_up=A_WEEK_AGO)
    sandbox.run(output + SPEND.format(1), name="old-dear.py", set_up=A_WEEK_AGO)
    sandbox.run(output + SPEND.format(0.001), name="cheap.py")
    sandbox.run(output + SPEND.format(0.001) + SPEND.format(None), name="unknown.py")

    result = sandbox.cli("prune", *arguments.split())

    assert (result.returncode, agents_left(sandbox), len(sandbox.lines())) == (0, left, 4)
    for folder in ("executions", "logs"):
        assert sorted(path.name.rpartition("-")[0] for path in (results / folder).iterdir()) == left


@pytest.mark.posix
def test_prune_deletes_nothing_that_is_not_ours_or_not_over(sandbox, results):
    running = sandbox.start(
        sandbox.python, sandbox.agent("print(flush=True); input()", name="running.py")
    )
    running.stdout.readline()
    for name in ("annotated", "moved", "relinked"):
        sandbox.run("pass", name=f"{name}.py")
    annotated, moved, relinked, _ = sorted((results / "executions").iterdir())
    (annotated / "notes.txt").write_text("mine")
    (annotated / ".notes.tmp").write_text("mine")
    moved.symlink_to(shutil.move(moved, sandbox.work / "kept"))
    (relinked / "output.txt").unlink()
    (relinked / "output.txt").symlink_to(annotated / "notes.txt")
    shutil.copy(sandbox.journals()[0], sandbox.log.parent / "runs" / "backup-1.jsonl")
    (sandbox.log.parent / "runs" / "notes-1.jsonl").write_text("{}\n")

    assert sandbox.cli("prune", "--older-than", "0s").returncode == 0

    assert agents_left(sandbox) == ["backup", "notes", "running"]
    assert sorted(path.name for path in annotated.iterdir()) == [".notes.tmp", "notes.txt"]
    assert len(list((sandbox.work / "kept").iterdir())) == 3
    assert (relinked / "output.txt").read_text() == "mine"


@pytest.mark.parametrize(
    "arguments", ["", "--max-size 1,5GB", "--cheaper-than nan", "--older-than 7"]
)
def test_prune_refuses_to_guess(sandbox, arguments):
    sandbox.run("pass")

    result = sandbox.cli("prune", *arguments.split())

    assert (result.returncode > 0, "Traceback" in result.stderr, agents_left(sandbox)) == (
        True,
        False,
        ["agent"],
    )


@pytest.mark.parametrize("text", ["1.5GB", "1.5 GiB", "1.5g", "1536 MB", "1610612736"])
def test_spellings_of_a_size(text):
    assert parse_size(text) == 1.5 * 2**30


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_show_sees_through_a_subagent_that_is_not_recorded(sandbox, ending):
    call = "import os, subprocess, sys\nos.environ['SFA_LOGGING_RESULTDIR'] = {1!r}\n"
    call += "subprocess.run([sys.executable, {0!r}])\n"
    sandbox.agent(SPEND.format(0.5), name="kid.py")
    sandbox.agent(call.format("kid.py", "results") + ending, name="middle.py")
    sandbox.run(call.format("middle.py", ""))

    shown = json.loads(sandbox.cli("show", "agent", "--json").stdout)

    assert [(row["level"], row["name"]) for row in shown["outline"]] == list(
        enumerate(["agent", "middle", "kid", "m"])
    )
    assert shown["withSubagents"]["costUsd"] == 0.5


def test_show_of_runs_whose_lines_are_gone(sandbox):
    sandbox.run("with sfa_logging.invocation(agent='call'), run.tool('t'): pass")
    sandbox.log.unlink()

    shown = json.loads(sandbox.cli("show", "agent", "--json").stdout)

    assert [row["name"] for row in shown["outline"]] == ["agent", "call", "t"]


def test_text_search_does_not_match_run_ids(sandbox):
    sandbox.run("pass")

    assert sandbox.cli("--json", "--grep", sandbox.line()["meta"]["runId"][-9:]).stdout == ""
