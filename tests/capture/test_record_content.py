"""With `recordContent` off, a record has names, times, tokens and cost, but nothing said."""

import json

import pytest

from sfa_logging import History
from tests.support.llm_server import Reply
from tests.support.programs import require
from tests.support.replays import TALK

AGENT = """
import json, logging, os, sys, urllib.request, talking
run.set_spec({"goal": "PRIVATE goal"})
run.set_input("PRIVATE input")
run.info("PRIVATE message")
messages = [{"role": "user", "content": "PRIVATE prompt"}]
reply = talking.talk(messages)
if "late" in sys.argv:
    print("PRIVATE early print", flush=True)
    sfa_logging.configure(record_content=False)
result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "PRIVATE result"}
talking.talk([*messages, reply, result])
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/files?q=PRIVATE", b"PRIVATE upload").read()
with run.step("PRIVATE thought"), run.tool("write", {"text": "PRIVATE argument"}) as tool:
    open("notes.txt", "w").write("PRIVATE file")
    tool.set_output("PRIVATE output")
run.artifact("notes.txt", "PRIVATE description")
print("PRIVATE print")
run.set_output("PRIVATE answer")
raise ValueError("PRIVATE error")
"""
A_CENT_A_CALL = {"SFA_LOGGING_PRICES": '{"local": {"input": 100, "output": 0}}'}


@pytest.mark.parametrize("when", ["early", "late"])
def test_no_file_has_any_content_and_the_figures_are_kept(sandbox, server, when):
    sandbox.write("talking.py", TALK)
    sandbox.execute(require("git"), "init", "-q")
    server.script(Reply("PRIVATE reply", [("search", {"q": "PRIVATE words"})]), "PRIVATE end")
    kinds = ("RESULT", "SESSION", "CHECKPOINT")
    env = {f"SFA_LOGGING_{kind}DIR": sandbox.root / kind for kind in kinds}
    env |= {**A_CENT_A_CALL, "SFA_LOGGING_CAPTUREOUTPUT": 1}
    if when == "early":
        env["SFA_LOGGING_RECORDCONTENT"] = "false"

    done = sandbox.run(AGENT, when, "PRIVATE-argument", env=env)

    assert (done.returncode, "PRIVATE print" in done.stdout) == (1, True), done.stderr
    files = [path for path in sandbox.root.rglob("*") if sandbox.work not in path.parents]
    assert [path for path in files if path.is_file() and b"PRIVATE" in path.read_bytes()] == []
    assert [path for path in files if path.name == "code.tar.gz"] == []
    run = History(sandbox.log).load("last")
    assert [(call.name, call.input_tokens, call.cost) for call in run.calls] == [
        ("local", 100, 0.01)
    ] * 2
    assert [(tool.name, tool.status) for tool in run.tool_calls] == [
        ("search", "ok"),
        ("write", "ok"),
    ]
    assert (run.error.message, sandbox.line()["outputSummary"]) == ("ValueError", "ValueError")
    assert json.loads(sandbox.cli("stats", "--json").stdout)["total"]["costUsd"] == 0.02
    for command in (["show", "last"], ["requests", "last"], ["bundle", "last"]):
        assert sandbox.cli(*command).returncode == 0


def test_a_budget_holds_behind_the_proxy_and_a_replay_is_refused_with_the_reason(sandbox, server):
    code = TALK + "for _ in range(3): print(ask('PRIVATE prompt'))"
    env = {**A_CENT_A_CALL, "SFA_LOGGING_RECORDCONTENT": 0}
    flags = "--proxy-var", "OPENAI_BASE_URL", "--max-cost", 0.02
    done = sandbox.cli("run", *flags, "--", sandbox.python, sandbox.write("a.py", code), env=env)
    assert (done.stdout, b"PRIVATE" in sandbox.stored_bytes()) == ("Reply 1\nReply 2\n", False)

    for flags in ([], ["--live"]):
        again = sandbox.cli("replay", "last", *flags)
        assert (again.returncode != 0, "recordContent" in again.stderr) == (True, True)
    assert len(server.requests) == 2
