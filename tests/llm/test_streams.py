import json

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sfa_logging
from sfa_logging._llm import streams
from sfa_logging._llm.messages import reply_messages
from tests.support.answers import answer_to, events_of, read_answer
from tests.support.llm_calls import APIS, call, recording, replaying, with_events
from tests.support.llm_server import Reply
from tests.support.more_formats import Bedrock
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


@pytest.mark.parametrize(
    ("odd", "read"), [("1e999", "null"), ("NaN", "null"), ("[" * 600 + "]" * 600, "too deeply")]
)
def test_arguments_that_could_not_be_stored_do_not_cost_the_answer(odd, read):
    block = {"type": "tool_use", "id": "1", "name": "add", "input": {}}
    delta = {"type": "input_json_delta", "partial_json": f'{{"a": {odd}}}'}
    steps = {"start": {"content_block": block}, "delta": {"delta": delta}, "stop": {}}
    events = [{"type": f"content_block_{step}", "index": 0, **steps[step]} for step in steps]
    body = json.dumps({"role": "assistant", "content": [block]}).replace("{}", f'{{"a": {odd}}}')
    part = f'{{"functionCall": {{"name": "add", "args": {{"a": {odd}}}}}}}'
    array = f'[{{"candidates": [{{"content": {{"parts": [{part}]}}}}]}}]'

    for answer in (
        answer_to(
            "messages", [{"type": "message_start", "message": {"role": "assistant"}}, *events]
        ),
        read_answer("messages", [body.encode()]),
        read_answer("gemini", [array.encode()]),
    ):
        assert read in reply_messages(answer.body)[0].tool_calls[0].arguments


def test_a_binary_stream_ends_at_a_frame_that_fails_its_checksum():
    deltas = ({"contentBlockIndex": 0, "delta": {"text": text}} for text in ("Pay ", "100", "."))
    stream = b"".join(Bedrock.encode("contentBlockDelta", delta) for delta in deltas)

    answer = read_answer("converse", [stream.replace(b"100", b"900")])

    assert (reply_messages(answer.body)[0].content, answer.is_complete) == ("Pay ", False)


@pytest.mark.parametrize(
    "damage",
    [
        {"order": [0, 7]},
        {"delays": [1, 10**400]},
        {"columns": [{"text": "ab", "lengths": [2, -2]}]},
        {"shapes": [{"type": "", "data": "x" * 10**5, "holes": []}], "order": [0] * 10**4},
    ],
)
def test_a_damaged_stream_ends_with_an_event_that_says_so(damage):
    stream = answer_to("chat", [{"delta": "a"}, {"delta": "b"}]).stream | damage

    events = streams.with_events({"type": "span.end", "stream": stream})["events"]

    assert (len(events) <= 2, events[-1]["type"]) == (True, streams.DAMAGED)


def test_a_field_that_a_later_release_adds_to_a_column_is_passed_over():
    stream = answer_to("chat", [{"delta": "a"}]).stream
    stream["columns"][0]["new"] = 1

    assert [data for *_, data in streams.unpack({"stream": stream})] == ['{"delta":"a"}']


def test_a_damaged_stream_is_not_replayed_in_part(sandbox, server):
    with recording(sandbox) as recorded:
        call("chat", server, stream=True)
    (journal,) = sandbox.journals()
    journal.write_bytes(journal.read_bytes().replace(b'"order":[0,1,', b'"order":[0,99,'))

    with replaying(sandbox, recorded), pytest.raises(openai.BadRequestError, match="damaged"):
        call("chat", server, stream=True)
