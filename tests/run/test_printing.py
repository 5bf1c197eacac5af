import json
import shutil
import sys

import pytest

from tests.support.checkpoints import WITH_FLAGS
from tests.support.sandbox import SET_UP, wait_until

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


@pytest.fixture(autouse=True)
def capture_output(sandbox):
    sandbox.env["SFA_LOGGING_CAPTUREOUTPUT"] = "1"


def printed_by(sandbox, run="last"):
    return json.loads(sandbox.cli("show", run, "--json").stdout)["printed"]


def stored(sandbox):
    return sorted(path.suffix for path in (sandbox.log.parent / "runs").glob("*"))


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"SFA_LOGGING_CHECKPOINTDIR": "../kept"},
        {"SFA_LOGGING_CHECKPOINTDIR": "../kept", "SFA_LOGGING_CAPTUREOUTPUT": None},
    ],
    ids=["setting", "both", "checkpoint"],
)
def test_output_is_in_the_journal_and_in_every_view(sandbox, env):
    code = "import os\nprint('the key is', os.environ['MY_API_KEY'])\nprint('an', 'swer', sep='')"
    result = sandbox.run(code, env={**env, "MY_API_KEY": "very-private-value"})
    assert result.stdout == "the key is very-private-value\nanswer\n"
    assert sandbox.line()["outputSummary"] == "the key is ***\nanswer"
    assert b"very-private-value" not in sandbox.stored_bytes()
    assert b"the key is ***" in sandbox.journals()[0].read_bytes()
    assert ".out" not in stored(sandbox)
    assert printed_by(sandbox) == "the key is ***\nanswer\n"
    assert "printed\n    the key is ***\n    answer\n" in sandbox.cli("show").stdout
    assert "the key is ***\nanswer" in sandbox.cli("bundle", "last").stdout
    sandbox.cli("report", "last", "-o", "page.html")
    assert "Printed output" in (sandbox.work / "page.html").read_text(encoding="utf-8")


def test_recording_alone_keeps_no_output(sandbox):
    sandbox.run("print('words')", env={"SFA_LOGGING_CAPTUREOUTPUT": None, "SFA_LOGGING_RECORD": 1})
    assert (printed_by(sandbox), sandbox.line()["outputSummary"]) == (None, "")


@pytest.mark.parametrize(
    ("ending", "summary"),
    [
        ("run.set_output('its own')", "its own"),
        ("run.set_output('')", ""),
        ("raise KeyError('boom')", "KeyError: 'boom'"),
        ("run.error('no ink'); raise SystemExit(3)", "no ink"),
        ("raise SystemExit(3)", "last words"),
        pytest.param("import os; os.kill(os.getpid(), 15)", "terminated by SIGTERM", marks=posix),
    ],
)
def test_the_summary_is_filled_only_where_there_was_none(sandbox, ending, summary):
    sandbox.run(f"print('last words')\n{ending}")
    assert sandbox.line()["outputSummary"] == summary
    assert "last words\n" in printed_by(sandbox)


@posix
def test_a_wrapped_program_is_captured_and_ends_as_it_would_have(sandbox):
    result = sandbox.cli("run", "--", "sh", "-c", "seq 1000; exit 3")
    assert (result.returncode, result.stderr) == (3, "")
    assert printed_by(sandbox) == result.stdout
    *_, last = lines = sandbox.line()["outputSummary"].split("\n")
    assert (last, lines) == ("1000", result.stdout.split()[-len(lines) :])


def test_long_output_is_bounded_while_it_is_printed_and_afterwards(sandbox):
    code = """
        import glob, os, sys
        print("first")
        for _ in range(20):
            print("a line of output\\n" * 60_000, end="", flush=True)
        print("last")
        run.meta["size"] = os.path.getsize(*glob.glob("../logs/runs/*.out"))
    """
    assert len(sandbox.run(code).stdout) > 20_000_000
    assert sandbox.line()["meta"]["size"] < 7 * 2**20
    printed = printed_by(sandbox)
    assert (printed[:6], printed[-5:], printed.count("left out")) == ("first\n", "last\n", 1)
    assert len(printed) < 1.01 * 2**20


@posix
def test_a_killed_run_keeps_its_output_until_it_is_pruned(sandbox):
    sandbox.run("import os\nprint('last words', flush=True)\nos.kill(os.getpid(), 9)")
    wait_until(lambda: printed_by(sandbox) == "last words\n")
    sandbox.run("", env={"SFA_LOGGING_CAPTUREOUTPUT": None, "SFA_LOGGING_RECORD": 1})
    assert sandbox.cli("prune", "--older-than", "0s").returncode == 0
    assert ".out" not in stored(sandbox)


def test_output_follows_a_run_that_is_named_later(sandbox):
    sandbox.run(
        "print('after')", "--run-id", "named", set_up=f"{SET_UP}print('before')\n{WITH_FLAGS}"
    )
    assert printed_by(sandbox, "named") == "before\nafter\n"
    assert ".out" not in stored(sandbox)


def test_a_suppressed_run_leaves_no_output(sandbox):
    assert sandbox.run("print('a', flush=True); run.suppress(); print('b')").stdout == "a\nb\n"
    assert stored(sandbox) == []


@pytest.mark.parametrize("ending", ["", pytest.param("os.kill(os.getpid(), 9)", marks=posix)])
def test_output_travels_in_a_pack(sandbox, ending):
    sandbox.run(f"import os\nprint('last words', flush=True)\n{ending}")
    wait_until(lambda: printed_by(sandbox))
    assert sandbox.cli("pack", "last", "-o", "run.pack").returncode == 0
    shutil.rmtree(sandbox.log.parent)
    assert printed_by(sandbox, "run.pack") == "last words\n"
