"""`keepRecordedMB` and `keepRecordedDays`."""

import json

import pytest

from tests.support.replays import TALK
from tests.support.sandbox import SET_UP

A_WEEK_AGO = """
import time
real_ns, real = time.time_ns, time.time
time.time_ns, time.time = lambda: real_ns() - 604_800 * 10**9, lambda: real() - 604_800
"""
LARGE = "run.set_output('a word ' * 15_000)"  # about 0.3 MB with its result folder
SERVE = """
    for number in range({}):
        with sfa_logging.invocation(agent=f"call{{number:04}}") as call:
            call.set_output("a word " * 100)
"""


@pytest.fixture(autouse=True)
def results(sandbox):
    sandbox.env["SFA_LOGGING_RESULTDIR"] = sandbox.root / "results"
    return sandbox.root / "results"


def left(sandbox):
    return [path.stem.rpartition("-")[0] for path in sandbox.journals()]


def size(sandbox):
    return json.loads(sandbox.cli("du", "--json").stdout)["total"]["bytes"]


def test_the_oldest_go_with_their_files_and_their_lines_stay(sandbox, results):
    for name in "abcd":
        sandbox.run(LARGE, name=f"{name}.py", env={"SFA_LOGGING_KEEPRECORDEDMB": 0.7})

    assert (left(sandbox), len(sandbox.lines())) == (["c", "d"], 4)
    assert sorted(path.name[0] for path in results.glob("*/*")) == list("ccdd")


def test_old_runs_go_and_only_when_asked(sandbox):
    sandbox.run("pass", name="old.py", set_up=A_WEEK_AGO + SET_UP)
    for name, days in (("unset", None), ("zero", 0), ("eight", 8)):
        sandbox.run("pass", name=f"{name}.py", env={"SFA_LOGGING_KEEPRECORDEDDAYS": days})
    assert "old" in left(sandbox)

    sandbox.run("sfa_logging.configure(keep_recorded_days=6)", name="six.py")

    assert left(sandbox) == ["eight", "six", "unset", "zero"]


def test_the_newest_a_running_one_and_other_files_stay(sandbox):
    running = sandbox.start(sandbox.python, sandbox.agent("print(flush=True); input()", "busy.py"))
    running.stdout.readline()
    sandbox.run("import os; os.kill(os.getpid(), 9)", name="killed.py")
    (sandbox.log.parent / "runs" / "notes-1.jsonl").write_text("{}\n")
    (sandbox.log.parent / "runs.sizes").write_text("[[broken")
    limits = {"SFA_LOGGING_KEEPRECORDEDMB": 1e-6, "SFA_LOGGING_KEEPRECORDEDDAYS": 1e-12}

    sandbox.run(LARGE, name="newest.py", env=limits)

    assert left(sandbox) == ["busy", "newest", "notes"]


def test_servers_prune_side_by_side_without_a_warning(sandbox, results):
    sandbox.env["SFA_LOGGING_KEEPRECORDEDMB"] = 0.05
    script = sandbox.agent(SERVE.format(60))
    servers = [sandbox.start(sandbox.python, script) for _ in range(3)]
    assert [server.communicate() for server in servers] == [("", "")] * 3
    for _ in range(8):  # Each run takes one short step.
        if size(sandbox) > 0.05 * 2**20:
            sandbox.run("pass")

    assert 0.04 * 2**20 < size(sandbox) <= 0.05 * 2**20
    assert {path.name for path in (results / "executions").iterdir()} == {
        path.stem for path in sandbox.journals()
    }


def test_an_id_that_is_used_again_is_not_taken_for_the_old_run(sandbox):
    def run_as_nightly(**env):
        sandbox.cli("python", "--run-id", "nightly", "-c", "pass", env=env)

    run_as_nightly(SFA_LOGGING_KEEPRECORDEDDAYS=1)
    ledger = sandbox.log.parent / "runs.sizes"
    ((name, ended, bytes_),) = json.loads(ledger.read_text())
    ledger.write_text(json.dumps([(name, ended - 604_800, bytes_)]))

    sandbox.run("pass", env={"SFA_LOGGING_KEEPRECORDEDDAYS": 1})

    assert [path.stem[:5] for path in sandbox.journals()] == ["agent", "night"]


@pytest.mark.posix
def test_a_replay_does_not_prune_what_it_replays(sandbox, server):
    sandbox.run(TALK + "ask('Why?')", name="old.py", env=server.env)

    result = sandbox.cli("replay", "old", env={**server.env, "SFA_LOGGING_KEEPRECORDEDMB": 1e-6})

    assert (result.returncode, left(sandbox)) == (0, ["old", "old"])


def test_a_journal_that_is_seen_before_its_first_line_is_pruned_later(sandbox):
    sandbox.run("pass", name="old.py")
    (journal,) = sandbox.journals()
    content = journal.read_bytes()

    for state in (b"", content):
        journal.write_bytes(state)
        sandbox.run("pass", env={"SFA_LOGGING_KEEPRECORDEDMB": 1e-6})

    assert left(sandbox) == ["agent"]


@pytest.mark.posix
@pytest.mark.warns("Too many open files")
def test_what_a_run_without_descriptors_cannot_prune_is_left_to_the_next(sandbox):
    sandbox.env["SFA_LOGGING_SESSIONDIR"] = sandbox.root / "sessions"
    sandbox.run("pass", name="old.py")
    sandbox.env["SFA_LOGGING_KEEPRECORDEDMB"] = 1e-6
    sandbox.run("""
        import contextlib, os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        with contextlib.suppress(OSError):
            while True:
                os.open(os.devnull, os.O_RDONLY)
    """)

    sandbox.run("pass", name="new.py")

    assert left(sandbox) == ["new"]


START_SUBAGENTS = """
import subprocess, sys
for _ in range(2):
    subprocess.run([sys.executable, "mailer.py"], check=True)
"""
NO_ROOM = {"SFA_LOGGING_KEEPRECORDEDMB": 1e-6}


def start_waiting(sandbox, code, name, **options):
    """Start an agent that runs `code`, and then waits for a line of input."""
    script = sandbox.agent(code + "print(flush=True); input()", name)
    process = sandbox.start(sandbox.python, script, **options)
    process.stdout.readline()
    return process


def test_finished_subagents_stay_while_their_parent_runs_or_is_kept(sandbox):
    sandbox.agent("pass", "mailer.py")
    parent = start_waiting(sandbox, START_SUBAGENTS, "parent.py", env=NO_ROOM)
    sandbox.run("pass", name="other.py", env=NO_ROOM)
    assert left(sandbox) == ["mailer", "mailer", "other", "parent"]

    sandbox.cli("prune", "--older-than", "0s")
    assert left(sandbox) == ["mailer", "mailer", "parent"]

    parent.communicate("\n")
    sandbox.cli("prune", "--max-size", "1")
    assert left(sandbox) == ["mailer", "mailer", "parent"]

    sandbox.run("pass", name="new.py", env=NO_ROOM)
    assert left(sandbox) == ["new"]


def test_a_tree_is_as_young_and_as_dear_as_all_of_its_runs_make_it(sandbox):
    spend = "with run.llm('m') as call: call.set_output('Hi', cost=0.004)\n"
    sandbox.agent(spend, "mailer.py", set_up=A_WEEK_AGO + SET_UP)
    sandbox.run(START_SUBAGENTS + spend, name="parent.py")

    sandbox.cli("prune", "--older-than", "1d")
    sandbox.cli("prune", "--cheaper-than", "0.01")
    sandbox.run("pass", name="other.py", env={"SFA_LOGGING_KEEPRECORDEDDAYS": 1})
    assert left(sandbox) == ["mailer", "mailer", "other", "parent"]

    sandbox.cli("prune", "--cheaper-than", "0.02")
    assert left(sandbox) == []


def test_an_ended_parent_stays_while_its_subagent_runs(sandbox):
    sandbox.run("pass", name="parent.py")
    (journal,) = sandbox.journals()
    below = {"SFA_PARENT_RUN_ID": journal.stem, "SFA_SESSION_ID": sandbox.line()["sessionId"]}
    start_waiting(sandbox, "", "child.py", env={**below, "SFA_DEPTH": 1})

    sandbox.run("pass", name="other.py", env=NO_ROOM)
    sandbox.cli("prune", "--older-than", "0s")

    assert left(sandbox) == ["child", "parent"]


def test_subagents_stay_if_their_parent_cannot_be_deleted(sandbox):
    sandbox.agent("pass", "mailer.py")
    sandbox.run(START_SUBAGENTS, name="parent.py")
    sandbox.journals()[-1].write_text('{"v":99}\n')

    sandbox.cli("prune", "--older-than", "0s")

    assert left(sandbox) == ["mailer", "mailer", "parent"]


def test_the_invocations_of_a_running_server_are_pruned(sandbox):
    start_waiting(sandbox, "with sfa_logging.invocation(agent='call'): pass\n", "server.py")

    sandbox.cli("prune", "--older-than", "0s")

    assert left(sandbox) == ["server"]
