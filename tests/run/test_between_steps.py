"""The hooks that a recorder calls before each LLM call, and before the run's end."""

import threading

import httpx
import pytest

import sfa_logging
from sfa_logging._program import main_state
from sfa_logging._recording.recorder import NextStep
from tests.support.llm_calls import ASK, recording
from tests.support.llm_server import Reply
from tests.support.sandbox import read_jsonl


def post(server, *messages):
    body = {"model": "local", "messages": messages}
    reply = httpx.post(server.url + "/v1/chat/completions", json=body)
    return reply.json()["choices"][0]["message"]


def add_hook(hook):
    main_state().recorder.between_steps.append(hook)


def test_a_hook_runs_after_the_inferred_tools_and_before_the_call_is_sent(sandbox, server):
    server.script(Reply("", [("read", {"path": "a.py"})]), "Done.")
    with recording(sandbox):
        recorder = main_state().recorder
        add_hook(lambda step: recorder.note_edge(step.name, f"{len(server.requests)} sent", None))
        asked = post(server)
        call_id = asked["tool_calls"][0]["id"]
        post(server, asked, {"role": "tool", "tool_call_id": call_id, "content": "text"})

    kinds = {}
    story = []
    for event in read_jsonl(sandbox.journals()[0]):
        if event["type"] == "edge":
            story.append(f"hook: {event['from']}, {event['to']}")
        elif event["type"] in ("span.start", "span.end"):
            kind = kinds.setdefault(event["span"], event.get("kind"))
            if kind != "step":
                story.append(f"{kind} {event['type']}")
    assert story == [
        "hook: LLM_CALL, 0 sent",
        "llm span.start",
        "llm span.end",
        "tool span.start",
        "tool span.end",
        "hook: LLM_CALL, 1 sent",
        "llm span.start",
        "llm span.end",
        "hook: RUN_END, 2 sent",
    ]


@pytest.mark.parametrize(("calls_inside", "calls"), [(0, 1), (1, 1), (3, 3)])
def test_a_hook_runs_once_for_each_call_of_a_manual_span(sandbox, server, calls_inside, calls):
    steps = []
    with recording(sandbox) as recorded:
        add_hook(steps.append)
        with sfa_logging.current_run().llm("local"):
            for _ in range(calls_inside):
                post(server)
    assert len(recorded.calls) == calls
    assert steps == [NextStep.LLM_CALL] * calls + [NextStep.RUN_END]


def test_other_threads_record_while_a_hook_runs(sandbox):
    is_blocked = []

    def wait_for_another_thread(step):
        thread = threading.Thread(target=recorder.note_edge, args=("a", "b", None), daemon=True)
        thread.start()
        thread.join(30)
        is_blocked.append(thread.is_alive())

    with recording(sandbox):
        recorder = main_state().recorder
        add_hook(wait_for_another_thread)
        with sfa_logging.current_run().llm("local"):
            pass
    assert is_blocked == [False, False]


@pytest.mark.warns("cannot record what happened between two steps: ZeroDivisionError")
def test_a_hook_that_fails_gives_one_warning_and_costs_nothing_else(sandbox, server, printed):
    steps = []
    with recording(sandbox) as recorded:
        add_hook(lambda step: 1 / 0)
        add_hook(steps.append)
        post(server)
    assert [call.status for call in recorded.calls] == ["ok"]
    assert steps == [NextStep.LLM_CALL, NextStep.RUN_END]
    assert len(printed) == 1


def test_a_hook_runs_for_the_calls_that_pass_the_proxy(sandbox, server):
    client = sandbox.write("client.py", ASK + "ask('One'); ask('Two')")
    launcher = """
        import sys
        from sfa_logging._cli.main import main
        from sfa_logging._recording.recorder import Recorder

        def with_hook(recorder, *arguments, original=Recorder.__init__):
            original(recorder, *arguments)
            recorder.between_steps.append(lambda step: print(step.name))

        Recorder.__init__ = with_hook
        main(["run", "--proxy", "--", sys.executable, "-I", sys.argv[1]])
    """
    result = sandbox.run(launcher, client, set_up="")
    assert result.stdout.split() == ["LLM_CALL", "LLM_CALL", "RUN_END"]
