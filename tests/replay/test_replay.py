import asyncio
import os
import sys

import anthropic
import httpx
import httpx2
import openai
import pytest

import sfa_logging
from tests.support.llm_calls import (
    APIS,
    ASK,
    call,
    call_async,
    client,
    create,
    recording,
    replaying,
)
from tests.support.llm_server import Reply

REFUSED = (openai.BadRequestError, anthropic.BadRequestError)


@pytest.mark.parametrize("api", APIS)
def test_each_call_is_answered_from_the_record_at_no_cost(sandbox, server, api):
    def agent():
        whole, streamed = call(api, server), call(api, server, stream=True)
        same_again = asyncio.run(call_async(api, server))
        return whole, streamed, same_again, asyncio.run(call_async(api, server, stream=True))

    server.script("First", Reply("Second 🔎", [("search", {"q": "x"})], gzip=True))
    with recording(sandbox) as recorded:
        answers = agent()
    with replaying(sandbox, recorded) as replayed:
        assert agent() == answers
    with replaying(sandbox, replayed):
        assert agent() == answers
    assert len(server.requests) == 4
    before, after, _ = (line["meta"] for line in sandbox.lines())
    assert before["costUsd"] > 0
    assert (after["replayOf"], after["costUsd"]) == (before["runId"], 0)
    assert all(span.attributes["replayed"] for span in replayed.calls)


@pytest.mark.parametrize("api", ["chat", "messages"])
@pytest.mark.parametrize(
    ("replies", "options"),
    [
        ([Reply(status=429), Reply(status=500), "Fine"], {"retries": 2}),
        ([Reply(after=0, then="cut"), "Fine"], {"retries": 1}),
        ([Reply(status=307, body=b"", headers={"location": "/v2/messages"}), "Fine"], {}),
        ([Reply("No such model", status=404)], {}),
        ([Reply(after=0)], {"timeout": 0.05}),
        ([Reply("One two three", after=3, then="cut")], {"stream": True}),
        ([Reply("One two three", after=3, then="error")], {"stream": True}),
    ],
    ids=["retried", "dropped", "redirected", "refused", "timeout", "cut", "error-event"],
)
def test_failures_and_retries_happen_again(sandbox, server, api, replies, options):
    def outcome():
        try:
            return call(api, server, **options)
        except (openai.APIError, anthropic.APIError, httpx.HTTPError, httpx2.HTTPError) as error:
            return type(error), str(error)

    if api == "chat" and replies[0].status == 307:
        replies = [Reply(status=307, body=b"", headers={"location": "/v2/chat/completions"})]
    server.script(*replies)
    with recording(sandbox) as recorded:
        first = outcome()
    with replaying(sandbox, recorded):
        assert outcome() == first


def test_concurrent_calls_get_their_own_answers_in_any_order(sandbox, server):
    async def agent(topics):
        answers = await asyncio.gather(*(call_async("chat", server, topic) for topic in topics))
        return dict(zip(topics, answers, strict=True))

    with recording(sandbox) as recorded:
        answers = asyncio.run(agent("abcde"))
    with replaying(sandbox, recorded):
        assert asyncio.run(agent("edcba")) == answers


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_new_request_fails_at_once_and_shows_how_it_differs(sandbox, server, api):
    filler = "Please read this carefully. " * 20
    with recording(sandbox) as recorded:
        call(api, server, "Something else entirely")
        call(api, server, f"{filler}Today is Monday.")
    with replaying(sandbox, recorded) as replayed, pytest.raises(REFUSED) as raised:
        call(api, server, f"{filler}Today is Friday.", retries=2, extra_body={"top_p": 0.5})
    message = str(raised.value)
    assert recorded.calls[1].attributes["requestId"] in message
    assert (len(server.requests), len(replayed.calls)) == (2, 1)
    if api == "messages" or "{'error'" not in message:  # Older releases print the body's repr.
        assert message.partition(" (path: ")[0].splitlines()[1:] == [
            "  messages[0].content",
            '    recorded: ...read this carefully. Today is Monday."',
            '    now:      ...read this carefully. Today is Friday."',
            "  top_p",
            "    recorded: (nothing)",
            "    now:      0.5",
        ]


def test_a_request_past_the_end_of_the_record_is_not_shown_as_a_difference(sandbox, server):
    ask = client("chat", server).chat.completions.create
    messages = [{"role": "user", "content": "Hello"}]
    with recording(sandbox) as recorded:
        ask(model="m", messages=messages)
    with replaying(sandbox, recorded):
        messages.append(ask(model="m", messages=messages).choices[0].message)
        with pytest.raises(REFUSED, match="the record ends before this request"):
            ask(model="m", messages=messages)


def test_an_answer_is_given_once(sandbox, server):
    with recording(sandbox) as recorded:
        call("chat", server)
    with replaying(sandbox, recorded):
        call("chat", server)
        with pytest.raises(REFUSED, match="was answered once"):
            call("chat", server)
    assert len(server.requests) == 1


def test_a_stream_that_was_left_early_ends_where_the_record_does(sandbox, server):
    server.script(Reply("One two three", after=2))
    with recording(sandbox) as recorded, create("chat", client("chat", server), stream=True) as one:
        seen = [next(one), next(one)]
    with replaying(sandbox, recorded):
        again = create("chat", client("chat", server), stream=True)
        assert [next(again), next(again)] == seen
        with pytest.raises((openai.APIConnectionError, httpx.ReadError)):
            next(again)


def test_requests_match_after_masking_and_answers_stay_masked(sandbox, server):
    server.script("You said first-secret-value")
    with recording(sandbox, {"MY_TOKEN": "first-secret-value"}) as recorded:
        call("chat", server, "Use first-secret-value")
    env = {"SFA_REPLAY": recorded.run.run_id, "MY_TOKEN": "other-secret-value"}
    with recording(sandbox, env):
        (reply,) = call("chat", server, "Use other-secret-value")
    assert reply["choices"][0]["message"]["content"] == "You said ***"


@pytest.mark.parametrize("run_id", ["no-such-run", "last", "../executions"])
def test_nothing_is_sent_when_the_run_is_unknown(sandbox, server, run_id):
    with recording(sandbox, {"SFA_REPLAY": run_id}), pytest.raises(REFUSED, match="is no run"):
        call("chat", server)
    assert server.requests == []


@pytest.mark.warns("cannot capture")
def test_nothing_is_sent_when_replay_itself_breaks(sandbox, server, monkeypatch):
    with recording(sandbox, {"SFA_REPLAY": "any"}):
        for broken in ("_replay.lookup.Matcher", "_llm.request.Bodies"):
            monkeypatch.setattr(f"sfa_logging.{broken}", None)
            for api in APIS:
                with pytest.raises(REFUSED, match="not sent"):
                    call(api, server)
            for path in ("/v1/responses", "/v1/messages"):
                body = {"model": "m", "messages": []}
                assert httpx.post(server.url + path, json=body).status_code == 400
    assert server.requests == []


def test_other_calls_to_a_model_are_refused_and_other_traffic_passes(sandbox, server):
    with recording(sandbox, {"SFA_REPLAY": "any"}):
        with pytest.raises(REFUSED, match="not sent, because there is no run 'any'"):
            client("chat", server).moderations.create(model="m", input="Hi")
        assert httpx.get(f"{server.url}/weather").status_code == 200
        assert httpx.post(f"{server.url}/sms/messages", data={"to": "me"}).status_code == 200


@pytest.mark.parametrize("way", ["capture off", "suppressed"])
def test_replay_does_not_depend_on_the_new_run_being_captured(sandbox, server, way):
    with recording(sandbox) as recorded:
        answer = call("chat", server)
    with replaying(sandbox, recorded, capture=way != "capture off") as replayed:
        if way == "suppressed":
            sfa_logging.current_run().suppress()
        assert call("chat", server) == answer
    assert (len(server.requests), replayed.calls) == (1, [])


def record_and_replay(sandbox, code, *replay_arguments):
    sandbox.write("asking.py", ASK)
    first = sandbox.run(code, env={"SFA_LOGGING_RECORD": 1})
    scratch = sandbox.root / "scratch"
    scratch.mkdir()
    env = {"SFA_REPLAY": sandbox.lines()[-1]["meta"]["runId"], "TMPDIR": scratch}
    second = sandbox.run(code, *replay_arguments, env=env)
    assert (first.stderr, second.stderr, os.listdir(scratch)) == ("", "", [])
    return first.stdout.splitlines(), second.stdout.splitlines()


def test_subagents_that_ask_the_same_each_get_their_own_answer(sandbox, server):
    sandbox.agent("from asking import ask\nprint(ask('Same'))", name="child.py")
    code = """
        import subprocess, sys
        from asking import ask
        def child(name):
            return subprocess.Popen([sys.executable, "child.py", name], stdout=-1, text=True)
        print([child("twice").communicate()[0] for _ in range(2)])
        order = ["b", "a"] if "reversed" in sys.argv else ["a", "b"]
        print(sorted((name, child(name).communicate()[0]) for name in order))
        print(sorted(one.communicate()[0] for one in [child("at once") for _ in range(2)]))
        print(ask("Same"))
    """
    first, second = record_and_replay(sandbox, code, "reversed")
    assert second == first
    assert (first[-1], len(server.requests)) == ("Reply 7", 7)
    assert ["replayOf" in line["meta"] for line in sandbox.lines()] == [False] * 7 + [True] * 7


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_worker_sends_nothing_even_with_no_log(sandbox, server):
    code = """
        import multiprocessing
        from asking import ask
        print(ask("Parent"))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply(ask, ["Worker"]))
    """
    first, second = record_and_replay(sandbox, code, "--no-log")
    assert (first, second[0], len(server.requests)) == (["Reply 1", "Reply 2"], "Reply 1", 2)
    assert second[1] == "Reply 2"


@pytest.mark.parametrize("reference", ["last", "agent", "run.pack"])
def test_a_run_is_replayed_by_any_of_its_names_also_by_its_subagents(sandbox, server, reference):
    ask = f"""
        import httpx, subprocess, sys
        body = dict(model="gpt-4o", messages=[dict(role="user", content=sys.argv[0][-8:])])
        httpx.post("{server.url}/v1/chat/completions", json=body).raise_for_status()
    """
    child = sandbox.agent(ask, "child.py")
    code = f"{ask}    subprocess.run([sys.executable, {str(child)!r}], cwd='..', check=True)"
    sandbox.run(code, env={"SFA_LOGGING_RECORD": 1})
    recorded = sandbox.lines()[-1]["meta"]["runId"]
    sandbox.cli("pack", "last", "-o", "run.pack")

    result = sandbox.run(code, env={"SFA_REPLAY": reference})

    assert (result.returncode, len(server.requests)) == (0, 2)
    assert [line["meta"]["replayOf"] for line in sandbox.lines()[2:]] == [recorded] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_broken_line_anywhere_in_an_answer_is_refused_and_never_passed_on(
    sandbox, server, stream
):
    server.script("A long reply, which gets a line of its own. " * 20)
    with recording(sandbox) as recorded:
        answer = call("chat", server, stream=stream)
    (journal,) = sandbox.journals()
    lines, refusals = journal.read_bytes().splitlines(keepends=True), []

    for broken in [line for line in lines if b'"type":"value"' in line]:
        journal.write_bytes(b"".join(b"?\n" if line is broken else line for line in lines))
        with replaying(sandbox, recorded):
            try:
                assert call("chat", server, stream=stream) == answer
            except REFUSED as error:
                refusals.append(str(error))

    assert sum("its answer was lost" in refusal for refusal in refusals) >= 2
