import os
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import anthropic
import openai
import pytest

from tests.support.llm_calls import APIS, call, recording
from tests.support.llm_server import Reply
from tests.support.replays import TALK, RefusedError, ask, begin

A_CENT_A_CALL = {"SFA_LOGGING_PRICES": '{"local": {"input": 100, "output": 0}}'}


@pytest.mark.parametrize("api", APIS)
def test_the_sdk_does_not_retry_the_refusal_which_says_how_to_go_on(sandbox, server, api):
    refused = openai.BadRequestError, anthropic.BadRequestError
    with recording(sandbox, record=False, max_calls=1) as recorded:
        call(api, server)
        with pytest.raises(refused, match=r"budget of 1 call .* sfa-log replay \S+ --live"):
            call(api, server, retries=2)
    assert (len(server.requests), len(recorded.calls), recorded.calls[1].cost) == (1, 2, 0)


def test_threads_cannot_overshoot_the_number_of_calls(sandbox):
    def attempt(number):
        with suppress(RefusedError):
            return ask(str(number))

    with recording(sandbox, A_CENT_A_CALL, max_calls=7), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(attempt, range(40))).count("live") == 7


def test_a_tree_shares_its_budget_and_is_resumed_for_the_rest(sandbox, server):
    sandbox.env.update(A_CENT_A_CALL)
    sandbox.write("talking.py", TALK)
    sandbox.agent("import sys, talking\nprint(talking.ask(sys.argv[1]))", name="child.py")
    code = """
        import subprocess, sys, talking
        print(talking.ask("Plan"), flush=True)
        for part in "abcd":
            subprocess.run([sys.executable, "child.py", part], check=True)
    """
    stopped = sandbox.cli("python", "--max-cost", 0.03, sandbox.write("agent.py", code))
    assert (stopped.stdout.count("Reply"), len(server.requests)) == (3, 3)

    advice = re.search(r"sfa-log (replay \S+ --live --max-cost) USD", stopped.stderr)[1]
    resumed = sandbox.cli(*advice.split(), 0.02)
    assert (resumed.returncode, resumed.stdout.count("Reply"), len(server.requests)) == (0, 5, 5)
    assert sum(line["meta"]["costUsd"] for line in sandbox.lines()) == pytest.approx(0.05)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_forked_workers_and_runs_with_no_log_are_charged_too(sandbox, server):
    sandbox.write("talking.py", TALK)
    code = """
        import os, talking
        for _ in range(3):
            if not os.fork():
                print(talking.ask("Hi"), flush=True)
                os._exit(0)
            os.wait()
    """
    env = {**A_CENT_A_CALL, "SFA_LOGGING_MAXCOSTUSD": 0.02, "SFA_NO_LOG": 1}
    result = sandbox.run(code, env=env)
    assert (len(server.requests), "SFA_BUDGET" in result.stderr) == (2, True)


def test_a_subagent_can_only_narrow_the_budget(sandbox, server):
    sandbox.write("talking.py", TALK)
    child = """
        import sys, sfa_logging, talking
        sfa_logging.configure(max_calls=sys.argv[1])
        while True:
            print(sys.argv[1], talking.ask("Hi"))
    """
    sandbox.write("child.py", child)
    code = """
        import subprocess, sys, sfa_logging
        sfa_logging.configure(max_calls=3)
        for limit in "19":
            subprocess.run([sys.executable, "child.py", limit])
    """
    assert sandbox.run(code, set_up="").stdout == "1 Reply 1\n9 Reply 2\n9 Reply 3\n"


@pytest.mark.warns("cannot see a call to mystery")
def test_a_call_with_no_price_gives_one_warning(sandbox, server, printed):
    server.script(Reply(status=500))
    with recording(sandbox, max_cost_usd=1):
        with pytest.raises(openai.InternalServerError):
            call("chat", server, model="failing")
        call("chat", server, model="mystery"), call("chat", server, model="riddle")
    assert len(printed) == 1


@pytest.mark.posix
@pytest.mark.warns("cannot charge a call to the budget")
def test_a_full_folder_refuses_calls_and_loses_no_cost(sandbox, server):
    sandbox.write("talking.py", TALK)
    code = """
        import os, resource, sys, talking
        sys.dont_write_bytecode = True  # Under the limit, Python would leave half a .pyc file.
        def attempt():
            try:
                print(talking.ask("Hi"))
            except SystemExit as refusal:
                print(refusal)
        size = os.path.getsize(os.environ["SFA_BUDGET"] + "/notes.jsonl")
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        # There is room to count one call, and for half of the note with its cost.
        resource.setrlimit(resource.RLIMIT_FSIZE, (size + 20, usual[1]))
        attempt(), attempt()
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        attempt(), attempt()
    """
    env = {**A_CENT_A_CALL, "SFA_LOGGING_MAXCOSTUSD": 0.02, "SFA_NO_LOG": 1}
    first, when_full, second, when_spent = sandbox.run(code, env=env).stdout.splitlines()
    assert (first, second, len(server.requests)) == ("Reply 1", "Reply 2", 2)
    assert re.search(r"not sent, because the budget .* count in .*: File too large", when_full)
    assert "budget of $0.0200 (maxCostUsd) is used up" in when_spent


def test_a_run_that_swallows_its_own_or_a_workers_refusal_is_not_listed_as_ok(sandbox, server):
    sandbox.write("talking.py", TALK)
    sandbox.write("child.py", "import talking\ntalking.ask('Hi')")
    code = """
        import contextlib, subprocess, sys, talking
        for _ in range(2):
            with contextlib.suppress(SystemExit):
                talking.ask("Hi")
        subprocess.run([sys.executable, "child.py"])
    """
    sandbox.run(code, env={"SFA_LOGGING_MAXCALLS": 1})
    (line,) = sandbox.lines()
    assert (line["exitCode"], line["meta"]["budgetRefusals"]) == (0, 2)
    assert " refused " in sandbox.cli("list").stdout


@pytest.mark.posix
def test_a_prompt_is_charged_although_its_process_is_killed(sandbox, server):
    sandbox.write("talking.py", TALK)
    child = """
        import http.client, os, talking
        http.client.HTTPConnection.getresponse = lambda self: os.kill(os.getpid(), 9)
        talking.ask("Hi " * 200)
    """
    sandbox.agent(child, name="child.py")
    code = """
        import subprocess, sys, talking
        print(subprocess.run([sys.executable, "child.py"]).returncode)
        talking.ask("Hi")
    """
    result = sandbox.run(code, env={**A_CENT_A_CALL, "SFA_LOGGING_MAXCOSTUSD": 0.015})
    assert (result.stdout, "is used up" in result.stderr) == ("-9\n", True)


def test_the_estimate_of_a_call_in_flight_refuses_no_other(sandbox):
    # Most of a long prompt may be cached, and so cost a tenth of its estimate.
    with recording(sandbox, A_CENT_A_CALL, max_cost_usd=0.015):
        finish = begin("Hi " * 200)
        assert ask("Meanwhile") == "live"
        finish("Done")


@pytest.mark.posix
def test_a_child_that_outlives_the_run_keeps_to_its_budget(sandbox, server):
    sandbox.write("talking.py", TALK)
    child = """
        import sys, talking
        sys.stdin.read()  # until the parent has ended
        for _ in range(4):
            print(talking.ask("Hi"), flush=True)
    """
    sandbox.write("child.py", child)
    code = """
        import os, subprocess, sys, talking
        talking.ask("Hi")
        subprocess.Popen([sys.executable, "child.py"], stdin=os.pipe()[0])
    """
    script = sandbox.write("agent.py", code)
    result = sandbox.cli("python", "--max-calls", 2, script, env={"TMPDIR": sandbox.root})
    assert (result.stdout, len(server.requests)) == ("Reply 2\n", 2)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells that no child is left")
def test_the_count_is_removed_if_no_child_is_left(sandbox):
    sandbox.run("print('done')", env={"SFA_LOGGING_MAXCALLS": 1, "TMPDIR": sandbox.root})
    assert list(sandbox.root.glob("sfa-ledger-*")) == []


@pytest.mark.skipif(
    not os.path.exists("/proc/thread-self/children"), reason="only Linux lists a process's children"
)
@pytest.mark.parametrize("start_method", ["spawn", "forkserver"])
def test_the_count_is_removed_after_a_pool_has_ended(sandbox, start_method):
    code = f"""
        import multiprocessing
        if __name__ == "__main__":
            pool = multiprocessing.get_context("{start_method}").Pool(1)
            pool.close()
            pool.join()
    """
    with tempfile.TemporaryDirectory() as folder:  # A forkserver's socket needs a short path.
        result = sandbox.run(code, env={"SFA_LOGGING_MAXCALLS": 1, "TMPDIR": folder})
        assert (result.returncode, list(Path(folder).glob("sfa-ledger-*"))) == (0, [])


@pytest.mark.posix
def test_a_count_that_was_left_behind_is_cleared_away_after_a_week(sandbox):
    def leave(name, days_unused):
        notes = sandbox.root / name / "notes.jsonl"
        notes.parent.mkdir()
        notes.touch()
        os.utime(notes, (0, time.time() - days_unused * 86_400))
        return notes.parent

    no_process = 2**31 - 1
    abandoned = leave(f"sfa-ledger-{no_process}-old", days_unused=8)
    kept = [
        leave(f"sfa-ledger-{no_process}-recent", days_unused=6),
        leave(f"sfa-ledger-{os.getpid()}-idle", days_unused=8),
        leave("sfa-ledger-my-notes", days_unused=8),
    ]
    sandbox.run("print('done')", env={"SFA_LOGGING_MAXCALLS": 1, "TMPDIR": sandbox.root})
    assert not abandoned.exists()
    assert all(folder.exists() for folder in kept)


def test_an_inherited_budget_that_is_gone_refuses_calls(sandbox, server):
    sandbox.write("talking.py", TALK)
    code = "import talking; talking.ask('Hi')"
    result = sandbox.run(code, env={"SFA_BUDGET": sandbox.root / "gone"})
    assert (server.requests, "Unset SFA_BUDGET" in result.stderr) == ([], True)


@pytest.mark.warns("share a replay or a budget")
def test_a_budget_without_a_folder_refuses_the_calls_of_the_whole_tree(sandbox, server):
    sandbox.write("talking.py", TALK)
    code = """
        import subprocess, sys, tempfile, sfa_logging, talking
        tempfile.tempdir = "no such folder"
        sfa_logging.configure(max_calls=5)
        subprocess.run([sys.executable, "-c", "import talking; talking.ask('Hi')"])
        talking.ask("Hi")
    """
    result = sandbox.run(code, set_up="")
    assert (server.requests, result.stderr.count("SFA_BUDGET: not sent")) == ([], 2)
    assert "set TMPDIR" in result.stderr
