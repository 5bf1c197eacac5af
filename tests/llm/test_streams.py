import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sfa_logging
from tests.support.answers import answer_to, events_of
from tests.support.llm_calls import APIS, call, recording, with_events
from tests.support.llm_server import Reply
from tests.support.tool_loops import agent

KEYS = st.sampled_from(["delta", "index", "content", "choices", "created", "obfuscation", "%s"])
VALUES = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(["", "a%s", "é\n", '"']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=4), min_size=1, max_size=6))
def test_any_events_come_back_as_they_were(events):
    assert [event["data"] for event in events_of(answer_to("chat", events * 2))] == events * 2


@pytest.mark.parametrize("api", APIS)
def test_the_journal_keeps_a_long_stream_in_a_few_bytes_for_each_event(sandbox, server, api):
    server.script("Some words that go on. " * 200)
    with recording(sandbox, **with_events(sandbox)) as recorded:
        seen = call(api, server, stream=True)
    (end,) = recorded.run.events("span.end")
    assert len(seen) > 1150
    assert [event["data"] for event in end["events"] if event["data"] != "[DONE]"] == seen
    (file,) = sandbox.root.glob("sessions/**/req-*/events.jsonl")
    assert [json.loads(line)["data"] for line in file.read_bytes().splitlines()][
        : len(seen)
    ] == seen
    (journal,) = sandbox.log.parent.glob("runs/*.jsonl")
    assert journal.stat().st_size < 35 * len(seen)


@pytest.mark.parametrize("name", ["gemini", "bedrock-messages", "converse", "ollama-chat"])
def test_a_split_secret_is_masked_in_every_framing(sandbox, server, name):
    server.script(Reply("It is Zq7w-Kx9v-Jm3p-Yt5r, sir"))
    with recording(sandbox, {"MY_TOKEN": "Zq7w-Kx9v-Jm3p-Yt5r"}) as recorded:
        agent(name, server, stream=True)
    events = json.dumps(recorded.calls[0].end_event["events"])
    assert "**" in events
    assert not any(piece in events for piece in ("Zq", "Kx", "Jm", "Yt"))
    assert b"Kx9v" not in sandbox.stored_bytes()


def test_a_split_secret_that_is_learnt_later_is_masked_too(sandbox, server):
    server.script("It is Zq7w-Kx9v-Jm3p-Yt5r, sir")
    with recording(sandbox) as recorded:
        call("chat", server, stream=True)
        sfa_logging.configure(record=True, secrets=["Zq7w-Kx9v-Jm3p-Yt5r"])
    events = [event["data"] for event in recorded.calls[0].end_event["events"]]
    assert answer_to("chat", events).body["choices"][0]["message"]["content"] == "It is ***, sir"
