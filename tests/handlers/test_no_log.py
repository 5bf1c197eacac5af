"""A run that is not logged keeps its subagents from logging too, and its limits still hold."""

import pytest

from tests.support.sandbox import SET_UP

EVERYTHING = {"SFA_LOGGING_RECORD": 1, "SFA_LOGGING_RESULTDIR": "../results"}
START_CHILD = "import subprocess, sys\nsubprocess.run([sys.executable, 'child.py', 'private']{})"
CHILD = """
import subprocess, sys
if run.depth < 2:
    subprocess.run([sys.executable, __file__, "private"])
with sfa_logging.invocation("private"):
    print("ran")
"""


def run_family(sandbox, code, *arguments, **options):
    sandbox.agent(CHILD, "child.py")
    result = sandbox.run(code, *arguments, **{"env": EVERYTHING, **options})
    assert (result.stdout, result.stderr) == ("ran\nran\n", "")


def test_without_the_flag_the_subagents_are_logged(sandbox):
    run_family(sandbox, START_CHILD.format(""))

    assert b"private" in sandbox.stored_bytes()


def test_flag(every_python):
    run_family(every_python, START_CHILD.format(""), "--no-log")

    assert every_python.stored_bytes() == b""


PARSED = """
import argparse, sfa_logging
parser = argparse.ArgumentParser()
sfa_logging.add_arguments(parser)
sfa_logging.configure(parser.parse_args(["--no-log"]))
"""
UNEXPORTED = "import sfa_logging\nsfa_logging.configure(export_env=False)\n"
WITH_CHILD_ENV = START_CHILD.format(", env=sfa_logging.current_run().child_env()")


@pytest.mark.parametrize(
    ("set_up", "code", "arguments"),
    [
        (SET_UP + "run.suppress()\n", START_CHILD.format(""), []),
        (PARSED, START_CHILD.format(""), []),
        (UNEXPORTED, WITH_CHILD_ENV, ["--no-log"]),
        ("import sfa_logging\n", WITH_CHILD_ENV, ["--no-log"]),
    ],
    ids=["suppress", "parsed flag", "child_env", "no handler"],
)
def test_every_other_way(sandbox, set_up, code, arguments):
    run_family(sandbox, code, *arguments, set_up=set_up)

    assert sandbox.stored_bytes() == b""


def test_a_suppressed_invocation_covers_its_own_subagents_only(sandbox):
    code = f"""
        with sfa_logging.invocation("private") as call:
            call.suppress()
            exec({WITH_CHILD_ENV!r})
        assert "SFA_NO_LOG" not in run.child_env()
    """

    run_family(sandbox, code, env={})

    assert sandbox.line()["agent"] == "agent"


def test_spawned_workers_write_nothing_after_suppress(sandbox):
    result = sandbox.run("""
        import multiprocessing
        def work():
            with sfa_logging.invocation("private"):
                print("ran")
        if __name__ == "__main__":
            run.suppress()
            worker = multiprocessing.get_context("spawn").Process(target=work)
            worker.start()
            worker.join()
    """)

    assert (result.stdout, sandbox.stored_bytes()) == ("ran\n", b"")


@pytest.mark.parametrize("launcher", ["run", "python"])
def test_launchers(sandbox, launcher):
    sandbox.agent(CHILD, "child.py")
    sandbox.write("agent.py", START_CHILD.format(""))
    command = ["agent.py"]
    if launcher == "run":
        command = ["--", sandbox.python, "agent.py"]

    result = sandbox.cli(launcher, "--no-log", *command, env=EVERYTHING)

    assert ("ran\n" in result.stdout, result.stderr, sandbox.stored_bytes()) == (True, "", b"")


ASKING = """
import httpx, sys
body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "private"}]}
for _ in range(2):
    print(httpx.post(sys.argv[1] + "/v1/chat/completions", json=body).status_code)
"""
DELEGATING = "import subprocess, sys\nsubprocess.run([sys.executable, 'child.py', sys.argv[1]])"


def test_a_budget_holds_in_the_subagent(sandbox, server):
    sandbox.agent(ASKING, "child.py")

    sandbox.run(DELEGATING, server.url, "--no-log", env={"SFA_LOGGING_MAXCALLS": 1})

    assert (len(server.requests), sandbox.stored_bytes()) == (1, b"")


def test_a_replay_answers_the_subagent(sandbox, server):
    sandbox.agent(ASKING, "child.py")
    sandbox.run(DELEGATING, server.url, env={"SFA_LOGGING_RECORD": 1})
    run_id = sandbox.lines()[-1]["meta"]["runId"]
    before = sandbox.stored_bytes()

    result = sandbox.run(DELEGATING, server.url, "--no-log", env={"SFA_REPLAY": run_id})

    assert (result.stdout, len(server.requests)) == ("200\n200\n", 2)
    assert sandbox.stored_bytes() == before
