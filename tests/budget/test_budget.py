import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anthropic
import openai
import pytest

from tests.support.llm_calls import APIS, call, recording
from tests.support.llm_server import Reply
from tests.support.replays import TALK, RefusedError, ask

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
        import os, resource, talking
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
