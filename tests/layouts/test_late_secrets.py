"""A secret that is learnt after it was recorded is gone from every file by the end of the run."""

import pickle

import pytest

from sfa_logging._journal.finder import RunFinder
from sfa_logging._run.outcomes import outcome_from
from tests.support.checkpoints import Checkpoints
from tests.support.llm_server import Reply
from tests.support.sandbox import SET_UP, read_jsonl

# It has no shape of a key, so only knowing it helps.
SECRET = "violet.tractor.meadow.lantern"
KNOW = f"""
import os
secret = {SECRET[::-1]!r}[::-1]
def learn():
    os.environ["SERVICE_API_KEY"] = secret
"""
TELL = """
import logging, pathlib, pickle
def tell(run, text):
    run.set_input(f"use {text}")
    logging.getLogger("app").error("cannot use %s", text)
    print("printed", text, flush=True)
    with run.node("work"), run.step(f"I try {text}"):
        with run.tool("read", {"path": text}) as tool:
            tool.set_output("a long line\\n" * 100 + text)
        try:
            with run.llm("local", {"messages": [{"role": "user", "content": text}]}):
                raise ValueError(text)
        except ValueError:
            pass
    pathlib.Path("notes.txt").write_text(f"noted {text}")
    run.artifact("notes.txt")
    os.remove("notes.txt")
    run.set_output({"answer": text})
"""


def every_layout(sandbox):
    sandbox.env["SFA_LOGGING_RESULTDIR"] = sandbox.root / "results"
    sandbox.env["SFA_LOGGING_SESSIONDIR"] = sandbox.root / "sessions"
    return Checkpoints(sandbox)


def run(sandbox, code, *arguments, **options):
    result = sandbox.run(code, *arguments, set_up=SET_UP + KNOW + TELL, **options)
    assert result.returncode == 0, result.stderr
    return result


def files_with(sandbox, text):
    files = (path for path in sandbox.root.rglob("*") if sandbox.work not in path.parents)
    return {path.name for path in files if path.is_file() and text.encode() in path.read_bytes()}


def load(sandbox):
    """Return the run that ended last, which must read without a flaw."""
    finder = RunFinder(str(sandbox.log))
    recorded = finder.load(sandbox.lines()[-1]["meta"]["runId"])
    assert (finder.notices(), recorded.journal.skipped_lines) == ([], 0)
    return recorded


HOLDERS = {
    "output.txt",
    "result.json",
    "trace.json",
    "errors.jsonl",
    "requests.jsonl",
    "gateway.log",
    "errors.log",
    "request.json",
    "response.json",
    "notes.txt",
    "agent.log",
    "journal.jsonl",
    "messages.jsonl",
    "graph.json",
    "params.json",
}


def test_the_same_text_reaches_every_file_if_it_is_never_learnt(sandbox):
    every_layout(sandbox)
    run(sandbox, "tell(run, secret)")
    assert files_with(sandbox, SECRET) >= {*HOLDERS, "backtest.log", "executions.jsonl"}


def test_it_is_gone_from_the_journal_and_every_layout(every_python):
    sandbox = every_python
    checkpoints = every_layout(sandbox)
    sandbox.write("config.py", f"SERVICE = '{SECRET}'")

    run(sandbox, "tell(run, secret); learn()")

    assert files_with(sandbox, SECRET) == set()
    assert files_with(sandbox, "***") >= HOLDERS
    assert checkpoints.only().code["config.py"] == b"SERVICE = '***'"
    assert "variable SERVICE_API_KEY" in checkpoints.only().json("params.json")["masked"]
    recorded = load(sandbox)
    assert (recorded.status, recorded.output) == ("completed", {"answer": "***"})
    assert recorded.tool_calls[0].output == "a long line\n" * 100 + "***"
    assert [call.problem for call in recorded.calls] == ["ValueError: ***"]
    errors = read_jsonl(sandbox.root / "sessions/errors.jsonl")
    assert [error["error"] for error in errors] == ["cannot use ***", "ValueError: ***"]
    assert list(sandbox.root.rglob("*.tmp")) == []


@pytest.mark.posix
@pytest.mark.parametrize("ending", ["os._exit(3)", "os.kill(os.getpid(), 15)", "1 / 0"])
def test_however_the_run_ends(sandbox, ending):
    every_layout(sandbox)
    sandbox.run(f"tell(run, secret); learn(); {ending}", set_up=SET_UP + KNOW + TELL)
    assert (len(sandbox.lines()), files_with(sandbox, SECRET)) == (1, set())


@pytest.mark.parametrize(
    "code",
    [
        "with sfa_logging.invocation() as call: tell(call, secret); learn()",
        "with sfa_logging.invocation() as call: tell(call, secret)\nlearn()",
        # As in a forked worker, there is no end of the main run to rely on.
        "with sfa_logging.invocation() as call: tell(call, secret)\n"
        "with sfa_logging.invocation(): learn()\n"
        "from sfa_logging._recording.recording import SecretSweepInForce\n"
        "SecretSweepInForce.get().sweep = None",
    ],
    ids=["during it", "after it", "in a later one"],
)
def test_it_is_gone_from_an_invocation_and_its_line(sandbox, code):
    checkpoints = every_layout(sandbox)
    sandbox.write("config.py", f"SERVICE = '{SECRET}'")

    run(sandbox, code)

    assert files_with(sandbox, SECRET) == set()
    assert not any(SECRET.encode() in each.everything() for each in checkpoints.all())
    first = sandbox.lines()[0]
    assert (first["inputSummary"], first["outputSummary"]) == ("use ***", '{"answer":"***"}')


def test_it_is_gone_from_a_subagent_that_has_ended(sandbox):
    every_layout(sandbox)
    sandbox.agent("tell(run, secret)", "child.py", set_up=SET_UP + KNOW + TELL)

    run(sandbox, "import subprocess, sys; subprocess.run([sys.executable, 'child.py']); learn()")

    assert [line["agent"] for line in sandbox.lines()] == ["child", "agent"]
    assert files_with(sandbox, SECRET) == set()


@pytest.mark.parametrize("also", ["", "run.set_input(secret)"], ids=["only", "also_recorded"])
def test_it_is_gone_from_what_a_subagent_printed_as_its_result(sandbox, also):
    sandbox.env["SFA_LOGGING_RESULTDIR"] = sandbox.root / "results"
    sandbox.agent(f"print('use', secret); {also}", "child.py", set_up=SET_UP + KNOW)
    start_child = "subprocess.run([sys.executable, 'child.py'], stdout=subprocess.DEVNULL)"

    run(sandbox, f"import subprocess, sys; {start_child}; learn()")

    assert files_with(sandbox, SECRET) == set()
    assert files_with(sandbox, "use ***") >= {"output.txt", "result.json"}


def test_a_finalized_checkpoint_loses_it_and_the_binary_file_that_has_it(sandbox):
    (sandbox.work / "state.pickle").write_bytes(pickle.dumps(SECRET))
    code = f"""
        with sfa_logging.RunCheckpoint({str(sandbox.root / "kept")!r}, "early") as checkpoint:
            checkpoint.log_params(service=secret)
            checkpoint.record_artifact("state.pickle")
            with checkpoint.tee_process_output():
                tell(run, secret)
        learn()
    """
    run(sandbox, code)

    assert files_with(sandbox, SECRET) == set()
    log = (sandbox.root / "kept/early/agent.log").read_text()
    assert "artifacts/state.pickle was deleted: it is binary and holds a secret" in log
    assert (sandbox.work / "state.pickle").exists()


def test_a_secret_that_was_cut_or_has_several_lines(sandbox):
    every_layout(sandbox)
    code = r"""
        lines = 'first "line" of the key, in Zürich\nsecond.line.of.the.key'
        tell(run, lines)
        run.set_input("x" * 470 + " " + secret)  # The result's log has 500 characters of it.
        try:
            with run.tool("fail"):
                raise SystemExit("y" * 1960 + " " + secret)
        except SystemExit:
            pass
        learn()
        os.environ["OTHER_API_KEY"] = lines
    """
    run(sandbox, code)

    for part in (SECRET[:14], "of the key", "second.line"):
        assert files_with(sandbox, part) == set()


def test_a_streamed_reply_and_its_log_probabilities(sandbox, server):
    every_layout(sandbox)
    sandbox.env.update(SFA_LOGGING_LEVEL="trace", SFA_LOGGING_CAPTUREEVENTS=1)
    server.script(Reply(f"It is {SECRET}."))
    code = """
        import httpx
        body = {"model": "local", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
        httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
        with run.llm("local") as call:
            tokens = [{"token": word, "logprob": -1} for word in secret.split(".")]
            call.set_output({"text": secret, "logprobs": tokens})
        learn()
    """
    run(sandbox, code)

    (events,) = sandbox.root.rglob("events.jsonl")
    choices = [event["data"]["choices"] for event in read_jsonl(events)[:-1]]
    assert "".join(one[0]["delta"].get("content") or "" for one in choices if one) == "It is ***."
    assert files_with(sandbox, "tractor") == set()


def test_a_key_that_a_request_shows_among_those_of_many_tenants(sandbox, server):
    code = """
        import httpx
        key = "k3J9x" + "Qw7Lm2Zp8Vt4Rn6B"
        run.info("the tenant uses %s", key)
        for each in (key, *(f"Hq2w9Xk4Lp7Zm3Vb{number}" for number in range(9))):
            body = {"model": "local", "messages": [{"role": "user", "content": "Hi"}]}
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            httpx.post(url, json=body, headers={"Authorization": f"Bearer {each}"}, verify=False)
    """
    run(sandbox, code, env={"SFA_LOGGING_RECORD": 1})
    assert [event["message"] for event in load(sandbox).events("log")] == ["the tenant uses ***"]


def test_an_argument_that_the_parser_shows_to_be_a_password(sandbox):
    every_layout(sandbox)
    code = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("-x", "--password")
        parser.parse_args()
    """
    run(sandbox, code, "-x", "sunshine")
    assert files_with(sandbox, "sunshine") == set()
    assert load(sandbox).process["argv"][1:] == ["-x", "***"]


def test_a_replay_refuses_the_masked_result_of_a_tool(sandbox):
    code = """
        read = run.tool("read", replay=True)(lambda text: "a long line " * 100 + text[::-1])
        read(secret[::-1])
        read("nialp")
        learn()
    """
    run(sandbox, code, env={"SFA_LOGGING_RECORD": 1})

    masked, plain = load(sandbox).tool_calls
    assert outcome_from(plain.end_event).value.endswith("plain")
    with pytest.raises(LookupError, match="its result was masked"):
        outcome_from(masked.end_event)


def test_a_reader_that_follows_the_journal_sees_the_run_end(sandbox):
    script = sandbox.agent("tell(run, secret); input(); learn()", set_up=SET_UP + KNOW + TELL)
    process = sandbox.start(sandbox.python, script, env={"SFA_LOGGING_RECORD": 1})
    process.stdout.readline()
    finder = RunFinder(str(sandbox.log)).following()
    run_id = sandbox.journals()[0].stem
    assert finder.load(run_id).status == "running"

    process.communicate("\n")

    followed = finder.load(run_id)
    assert (followed.status, followed.input, finder.notices()) == ("completed", "use ***", [])


FAIL_TO_REPLACE = """
def fail(*paths):
    raise OSError(28, "No space left on device")
os.replace = fail
"""
DIE_BEFORE_REPLACING = "os.replace = lambda *paths: os.kill(os.getpid(), 9)\n"


@pytest.mark.posix
@pytest.mark.warns("No space left on device")
@pytest.mark.parametrize("trouble", [FAIL_TO_REPLACE, DIE_BEFORE_REPLACING], ids=["full", "kill"])
@pytest.mark.parametrize("learning", ["learn()", "sfa_logging.configure(secrets=[secret])"])
def test_the_record_survives_a_rewrite_that_fails(sandbox, trouble, learning):
    code = "tell(run, secret)\n" + trouble + learning
    sandbox.run(code, set_up=SET_UP + KNOW + TELL, env={"SFA_LOGGING_RECORD": 1})

    recorded = RunFinder(str(sandbox.log)).load(sandbox.journals()[0].stem)
    assert (len(recorded.spans), list(recorded.output)) == (4, ["answer"])


@pytest.mark.parametrize("learning", ["pass", "learn()"])
def test_a_journal_without_it_is_not_rewritten_nor_read_without_need(sandbox, learning):
    code = f"""
        import sys
        def watch(event, arguments):
            if event == "open" and "runs" in str(arguments[0]) and arguments[1] == "r":
                print("read", os.path.basename(arguments[0]))
            if event == "os.rename":
                print("replace")
        tell(run, "nothing to hide")
        {learning}
        sys.addaudithook(watch)
    """
    printed = run(sandbox, code, env={"SFA_LOGGING_RECORD": 1}).stdout
    assert "replace" not in printed
    assert ("read agent-" in printed) == (learning == "learn()")


@pytest.mark.warns("looked for only in the last 2 invocations")
def test_a_server_says_when_it_has_forgotten_invocations(sandbox):
    code = """
        from sfa_logging._layouts import late_secrets
        late_secrets.MOST_INVOCATIONS = 2
        for _ in range(3):
            with sfa_logging.invocation():
                pass
        learn()
    """
    assert "last 2 invocations" in run(sandbox, code, env={"SFA_LOGGING_RECORD": 1}).stderr
