"""What the layouts must not do to the program that they describe."""

import sys

import pytest

from sfa_logging._base import repeat_delay
from tests.support.sandbox import read_jsonl

ALL_LAYOUTS = {
    "SFA_LOGGING_RESULTDIR": "results",
    "SFA_LOGGING_SESSIONDIR": "sessions",
    "SFA_LOGGING_CHECKPOINTDIR": "checkpoints",
}


@pytest.mark.posix
def test_a_watcher_that_logs_our_writes_settles(sandbox):
    code = """
        import watchfiles
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
        count = 0
        for changes in watchfiles.watch(".", rust_timeout=700, yield_on_timeout=True):
            if count and not changes or count > 30:
                break
            count += 1
            if changes:
                logging.getLogger("reloader").info("something has changed")
            else:
                open("edited.txt", "w").close()
        print(count)
    """
    sandbox.log = sandbox.work / "executions.jsonl"
    result = sandbox.run(code, env={**ALL_LAYOUTS, "SFA_LOG_FILE": sandbox.log})
    assert 2 < int(result.stdout) < 30
    said = result.stderr.count("something has changed")
    for pattern in ("results/logs/*.log", "sessions/*/gateway.log", "checkpoints/*/*/backtest.log"):
        (log,) = sandbox.work.glob(pattern)
        assert log.read_text().count("something has changed") == said


def test_repeats_that_are_no_echo_are_only_delayed(monkeypatch):
    clock, waiting, written = iter(range(100)), repeat_delay.RepeatDelay(), []
    monkeypatch.setattr(repeat_delay.time, "monotonic", lambda: next(clock))
    for second in range(20):
        written += waiting.due(second, ["still waiting"])
        assert len(written) > second - 4
    assert written + waiting.due(20, ["done"]) == list(range(21))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_open_run_takes_no_descriptor_for_its_layouts(sandbox):
    code = """
        import contextlib, os
        before = len(os.listdir("/proc/self/fd"))
        with contextlib.ExitStack() as calls:
            for number in range(30):
                call = calls.enter_context(sfa_logging.invocation(session_id=f"s{number}"))
                call.error("a message for every log")
                with call.llm("model", "question"):
                    pass
            print(len(os.listdir("/proc/self/fd")) - before)
    """
    journal_only = sandbox.run(code, env={"SFA_LOGGING_RECORD": 1})
    assert int(sandbox.run(code, env=ALL_LAYOUTS).stdout) == int(journal_only.stdout)
    assert len(read_jsonl(sandbox.work / "sessions/sessions.jsonl")) == 31


def test_a_server_shares_sessions_with_other_processes_and_with_prune(sandbox):
    sandbox.agent(
        "import sys\nwith sfa_logging.invocation(session_id=sys.argv[1]): pass", "other.py"
    )
    code = """
        import os, subprocess, sys
        def serve(*numbers):
            for number in numbers:
                with sfa_logging.invocation(session_id=f"customer-{number}"):
                    pass
            names = [name for name in os.listdir("sessions") if name.startswith("customer")]
            print(len(names))
        serve(1, 2, 1)
        subprocess.run([sys.executable, "other.py", "customer-3"], check=True)
        serve(3, 4)
        prune = [sys.executable, "-m", "sfa_logging", "prune", "--older-than", "0s"]
        subprocess.run(prune, check=True, capture_output=True)
        serve(1, 2, 3, 4, 5)
        os.unlink("sessions/sessions.jsonl")
        serve(5, 6, 1)
    """
    result = sandbox.run(code, env={"SFA_LOGGING_SESSIONDIR": "sessions"})
    assert (result.stdout.split(), result.stderr) == (["2", "4", "5", "6"], "")
