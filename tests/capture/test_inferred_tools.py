import json
import sys
from contextlib import nullcontext

import httpx
import pytest

import sfa_logging
from tests.support import tool_loops
from tests.support.llm_calls import ASK, recording
from tests.support.llm_server import Reply
from tests.support.tool_loops import agent

READ = ("read", {"path": "a.py"})


def post(server, path, *messages):
    return httpx.post(server.url + path, json={"model": "local", "messages": messages}).json()


def test_a_call_that_is_retold_as_text_gets_the_next_message_as_its_result(sandbox, server):
    server.script(Reply("", [READ]))
    with recording(sandbox) as recorded:
        (asked,) = post(server, "/v1/chat/completions")["choices"][0]["message"]["tool_calls"]
        retold = {"role": "assistant", "content": f"Calling tools: {[asked]}"}
        post(server, "/v1/chat/completions", retold, {"role": "user", "content": "Observation: 7"})
    assert [(one.status, one.output) for one in recorded.run.tool_calls] == [
        ("ok", "Observation: 7")
    ]


def test_they_are_react_steps_of_the_trace(sandbox, server):
    server.script(Reply("First I read.", [READ, ("stat", {"path": "b"})]), "Done.")
    with recording(sandbox, result_dir=sandbox.root / "results") as recorded:
        agent("chat", server)
    (trace,) = sandbox.root.glob("results/**/trace.json")
    (node,) = json.loads(trace.read_text())["metadata"]["node_results"]
    (step,) = node["react_trace"]["thinking_steps"]
    assert step["thought"] == "First I read."
    assert [(one["tool_name"], one["result"]) for one in step["tool_calls"]] == [
        ("read", "read gave A.PY"),
        ("stat", "stat gave B"),
    ]
    asked, answered = recorded.calls
    tool = recorded.run.tool_calls[0]
    assert tool.attributes == {"inferred": True, "askedBy": asked.id, "callId": "call_1_0"}
    assert asked.end_time <= tool.start_time < tool.end_time <= answered.start_time


def test_a_call_that_has_a_real_span_is_not_repeated(sandbox, server, monkeypatch):
    def run_tool(name, arguments):
        if name == "read":
            with sfa_logging.current_run().tool(name, arguments):
                pass
        return "Fine"

    monkeypatch.setattr(tool_loops, "run_tool", run_tool)
    server.script(Reply("", [READ, ("stat", {})]), Reply("", [READ]), "Done.")
    with recording(sandbox) as recorded:
        agent("messages", server)
    tools = [(tool.name, "inferred" in tool.attributes) for tool in recorded.run.tool_calls]
    assert (tools, recorded.run.steps) == ([("stat", True), ("read", False), ("read", False)], 1)


@pytest.mark.parametrize("is_around_the_call", [True, False])
def test_the_programs_own_step_holds_them(sandbox, server, is_around_the_call):
    server.script(Reply("", [READ]))
    with recording(sandbox) as recorded:
        if not is_around_the_call:
            post(server, "/v1/messages")
        with sfa_logging.current_run().step("Mine"):
            if is_around_the_call:
                post(server, "/v1/messages")
        failed = {
            "type": "tool_result",
            "tool_use_id": "toolu_1_0",
            "content": "No file",
            "is_error": True,
        }
        post(server, "/v1/messages", {"role": "user", "content": [failed]})
    (tool,) = recorded.run.tool_calls
    assert (tool.parent.name, tool.status, tool.problem) == ("Mine", "error", "No file")
    assert recorded.run.steps == 1


def test_conversations_without_ids_get_their_own_results(sandbox, server):
    server.script(*(Reply("", [("read", {"path": name})]) for name in "ab"))
    with recording(sandbox) as recorded:
        said = [post_whole(server, []) for _ in "ab"]
        for message, result in reversed(list(zip(said, "AB", strict=True))):
            for _ in range(2):  # as in a retry
                post_whole(server, [message, {"role": "tool", "content": result}])
    assert [(tool.input["path"], tool.output) for tool in recorded.run.tool_calls] == [
        ("a", "A"),
        ("b", "B"),
    ]


def post_whole(server, messages):
    body = {"model": "local", "messages": messages, "stream": False}
    return httpx.post(f"{server.url}/api/chat", json=body).json()["message"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize("ending", ["1 / 0", "os.kill(os.getpid(), 9)"])
def test_a_call_that_was_never_answered_is_unfinished(sandbox, server, ending):
    sandbox.write("asking.py", ASK)
    server.script(Reply("", [READ]))
    sandbox.run(f"from asking import *\nask('Go')\n{ending}", env={"SFA_LOGGING_RECORD": 1})
    (journal,) = sandbox.log.parent.glob("runs/*.jsonl")
    (tool,) = sfa_logging.History(sandbox.log).load(journal.stem).tool_calls
    assert (tool.name, tool.input, tool.status) == (*READ, "unfinished")


@pytest.mark.parametrize("has_span", [False, True])
def test_geminis_own_loop_runs_tools_while_the_reply_is_streaming(sandbox, server, has_span):
    def read(path: str) -> str:
        with sfa_logging.current_run().tool("read", {"path": path}) if has_span else nullcontext():
            return path.upper()

    server.script(Reply("I read both.", [READ, ("read", {"path": "b"})]), Reply("", [READ]), "Done")
    with recording(sandbox) as recorded, tool_loops.gemini_client(server) as sdk:
        list(sdk.chats.create(model="local", config={"tools": [read]}).send_message_stream("Go"))
    tools = recorded.run.tool_calls
    assert [(tool.input["path"], tool.status) for tool in tools] == [
        (path, "ok") for path in ("a.py", "b", "a.py")
    ]
    assert {"inferred" in tool.attributes for tool in tools} == {not has_span}
    assert has_span or all(tool.input["path"].upper() in tool.output for tool in tools)


def test_a_whole_call_counts_although_its_stream_is_still_open_at_the_end(sandbox, server):
    server.script(Reply("", [READ], after=1))
    with recording(sandbox) as recorded, tool_loops.gemini_client(server) as sdk:
        chunks = sdk.models.generate_content_stream(model="local", contents="Go")
        assert next(chunks).function_calls
    (tool,) = recorded.run.tool_calls
    assert (tool.status, tool.parent.kind) == ("unfinished", "step")


def test_a_call_whose_defaults_the_program_filled_in_still_gets_its_result(sandbox, server):
    def send(*turns):
        url = f"{server.url}/v1beta/models/local:generateContent"
        httpx.post(url, json={"contents": [{"role": r, "parts": [part]} for r, part in turns]})

    server.script(*(Reply("", [("read", {"path": name})]) for name in "ab"))
    with recording(sandbox) as recorded:
        for _ in "ab":
            send(("user", {"text": "Go"}))
        for name, response in (("b", {"error": "No b"}), ("a", {"output": "A\n"})):
            call = {"id": f"read_{name}", "name": "read"}
            send(
                ("model", {"functionCall": {**call, "args": {"path": name, "lines": 50}}}),
                ("user", {"functionResponse": {**call, "response": response}}),
            )
    assert [(tool.input, tool.status, tool.output) for tool in recorded.run.tool_calls] == [
        ({"path": "a"}, "ok", "A\n"),
        ({"path": "b"}, "error", "No b"),
    ]
