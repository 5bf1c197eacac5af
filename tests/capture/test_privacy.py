import itertools
import json

import httpx
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.answers import answer_to, events_of
from tests.support.llm_calls import APIS, call, client, create, recording
from tests.support.llm_server import ANTHROPIC_KEY, OPENAI_KEY, Reply, encode_event
from tests.support.sandbox import read_jsonl

SECRET = "qzqz-wxwx-jkjk-vyvy"


def everything(sandbox):
    return {"session_dir": sandbox.root / "sessions", "level": "trace", "capture_events": True}


@pytest.mark.parametrize("api", APIS)
def test_a_secret_that_is_split_over_events_is_in_no_file(sandbox, server, api):
    server.script(Reply(f"Use {SECRET} now", [("login", {"word": SECRET})]))
    with recording(sandbox, {"SERVICE_TOKEN": SECRET}, **everything(sandbox)) as recorded:
        call(api, server, f"Mine is {SECRET}", stream=True)
    stored = sandbox.stored_bytes().decode()
    assert not [piece for piece in ("qzq", "wxw", "jkj", "vyv") if piece in stored]
    assert OPENAI_KEY not in stored
    assert ANTHROPIC_KEY not in stored
    assert "Use *** now" in json.dumps(recorded.calls[0].output)
    (events,) = sandbox.root.glob("sessions/*/requests/*/events.jsonl")
    assert len(read_jsonl(events)) > 10


@pytest.mark.parametrize("api", APIS)
def test_the_start_of_a_secret_at_which_a_stream_stops_is_masked(sandbox, server, api):
    events_before_text = {"chat": 1, "messages": 2, "responses": 3}[api]
    server.script(Reply(f"Use {SECRET}", after=events_before_text + 4, then="end"))
    with recording(sandbox, {"SERVICE_TOKEN": SECRET}) as recorded:
        call(api, server, stream=True)
    assert '"Use ***"' in json.dumps(recorded.calls[0].output)
    assert b"qzq" not in sandbox.stored_bytes()


def test_a_key_given_in_code_is_masked_where_the_server_repeats_it(sandbox, server):
    server.script(Reply("Wrong: plain-words-in-code", status=401))
    sdk = client("chat", server, api_key="plain-words-in-code", default_headers={"x-me": "private"})
    refusal = pytest.raises(openai.AuthenticationError, match="plain-words-in-code")
    with recording(sandbox, **everything(sandbox)) as recorded, refusal:
        create("chat", sdk)
    assert recorded.calls[0].problem == "HTTP 401: Wrong: ***"
    assert b"plain-words" not in sandbox.stored_bytes()
    assert b"private" not in sandbox.stored_bytes()


def test_a_short_placeholder_key_masks_nothing(sandbox, server):
    with recording(sandbox) as recorded:
        create("chat", client("chat", server, api_key="test"), "a test")
    assert recorded.calls[0].input["messages"][0]["content"] == "a test"


def test_the_url_is_stored_without_credentials(sandbox, server):
    host = server.url.removeprefix("http://")
    with recording(sandbox) as recorded:
        url = f"http://me:pw@{host}/v1/chat/completions?code=abc&api-version=2024-10-21"
        httpx.post(url, json={"model": "local", "messages": []})
    expected = f"{server.url}/v1/chat/completions?api-version=2024-10-21"
    assert recorded.calls[0].attributes["url"] == expected


@pytest.mark.parametrize(("text", "is_kept"), [(SECRET, False), ("harmless words", True)])
def test_log_probabilities_do_not_spell_out_a_secret(sandbox, server, text, is_kept):
    def chunk(piece):
        logprobs = {"content": [{"token": piece, "logprob": -0.1}]}
        return encode_event(
            None, {"choices": [{"delta": {"content": piece}, "logprobs": logprobs}]}
        )

    server.script(Reply(body=chunk(text[:9]) + chunk(text[9:]) + b"data: [DONE]\n\n"))
    with recording(sandbox, {"SERVICE_TOKEN": SECRET}):
        call("chat", server, stream=True)
    assert (text[:9].encode() in sandbox.stored_bytes()) == is_kept
    assert (b'"logprob":' in sandbox.stored_bytes()) == is_kept


@given(st.lists(st.integers(0, 60), max_size=12))
def test_a_token_is_masked_wherever_two_interleaved_texts_are_cut(cuts):
    text = "Here: sk-proj-Abcdefgh12345678Abcdefgh and so on"
    bounds = [0, *sorted(cuts), len(text) + 60]
    events = [
        {"choices": [{"index": index, "delta": {"content": text[start:end]}}]}
        for start, end in itertools.pairwise(bounds)
        for index in (0, 1)
    ]
    events = [event["data"] for event in events_of(answer_to("chat", events))]
    for index in (0, 1):
        whole = "".join(event["choices"][0]["delta"]["content"] for event in events[index::2])
        assert whole == "Here: *** and so on"
