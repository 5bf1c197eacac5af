import itertools
import json
import typing

import anthropic.types
import openai.types.chat
import openai.types.responses
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfa_logging._llm.answer import read_answer
from sfa_logging._llm.formats import WIRES
from tests.support import llm_server
from tests.support.llm_calls import APIS

FORMATS = {
    "chat": llm_server.Chat,
    "responses": llm_server.Responses,
    "messages": llm_server.Messages,
}
SDK_TYPES = {
    "chat": (openai.types.chat.ChatCompletion, openai.types.chat.ChatCompletionChunk),
    "responses": (openai.types.responses.Response, openai.types.responses.ResponseStreamEvent),
    "messages": (anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
}
REQUEST = {"model": "m", "stream_options": {"include_usage": True}}
REPLY = llm_server.Reply("Zoë\u2028looks 🔎", [("search", {"q": "a b"})])


def example(api):
    body = FORMATS[api].body(REPLY, REQUEST, 1)
    return body, list(FORMATS[api].events(body, REQUEST))


def answer_to(api, events):
    stream = b"".join(llm_server.encode_event(None, event) for event in events)
    return read_answer(WIRES[api], 200, [(0, stream)])


@pytest.mark.parametrize("api", APIS)
def test_the_events_and_what_they_assemble_to_have_the_sdks_own_types(api):
    body_type, event_type = SDK_TYPES[api]
    events = [data for _, data in example(api)[1] if data != "[DONE]"]
    adapter = pydantic.TypeAdapter(event_type)
    for event in events:
        adapter.validate_python(event)
    body_type.model_validate(answer_to(api, events).body)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("end_turn", "stop"),
        ("stop_sequence", "stop"),
        ("max_tokens", "length"),
        ("tool_use", "tool_calls"),
        ("refusal", "content_filter"),
        ("pause_turn", "pause_turn"),
    ],
)
def test_anthropics_stop_reasons_are_translated_where_there_is_a_match(theirs, ours):
    assert theirs in typing.get_args(anthropic.types.StopReason)
    assert WIRES["messages"].finish_reason({"stop_reason": theirs}) == ours


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ({"status": "completed", "output": [{"type": "message"}]}, "stop"),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "length"),
        ({"status": "failed"}, "error"),
        ({"status": "in_progress"}, None),
    ],
)
def test_a_responses_status_becomes_a_finish_reason(body, reason):
    assert WIRES["responses"].finish_reason(body) == reason


def test_a_failed_response_is_an_error():
    failed = {"status": "failed", "error": {"code": "server_error", "message": "Broken"}}
    assert (
        answer_to("responses", [{"type": "response.failed", "response": failed}]).error == "Broken"
    )


def test_choices_reasoning_and_unnumbered_tool_calls_are_assembled():
    def chunk(index, **delta):
        return {"choices": [{"index": index, "delta": {"role": "assistant", **delta}}]}

    events = [
        chunk(1, reasoning_content="Hm"),
        chunk(0, tool_calls=[{"id": "a", "function": {"name": "f", "arguments": "{"}}]),
        chunk(1, reasoning_content="m.", content="Yes"),
        chunk(0, tool_calls=[{"function": {"arguments": "}"}}]),
        chunk(0, tool_calls=[{"id": "b", "function": {"name": "g", "arguments": "{}"}}]),
    ]
    first, second = (choice["message"] for choice in answer_to("chat", events).body["choices"])
    assert first["tool_calls"] == [
        {"id": "a", "function": {"name": "f", "arguments": "{}"}},
        {"id": "b", "function": {"name": "g", "arguments": "{}"}},
    ]
    assert second == {"role": "assistant", "content": "Yes", "reasoning_content": "Hmm."}


def test_thinking_and_citations_are_assembled():
    def delta(index, **fields):
        return {"type": "content_block_delta", "index": index, "delta": fields}

    events = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking"}},
        delta(0, type="thinking_delta", thinking="Hm"),
        delta(0, type="thinking_delta", thinking="m."),
        delta(0, type="signature_delta", signature="abc"),
        {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}},
        delta(1, type="citations_delta", citation={"cited_text": "x"}),
    ]
    assert answer_to("messages", events).body["content"] == [
        {"type": "thinking", "thinking": "Hmm.", "signature": "abc"},
        {"type": "text", "text": "", "citations": [{"cited_text": "x"}]},
    ]


@given(st.sampled_from(APIS), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.data())
def test_a_stream_reads_the_same_however_it_is_cut_and_its_lines_end(api, line_end, data):
    body, events = example(api)
    stream = b"\xef\xbb\xbf" + b": ping\n\n".join(llm_server.encode_event(*one) for one in events)
    stream = stream.replace(b"\n", line_end)
    bounds = [0, *sorted(data.draw(st.lists(st.integers(0, len(stream))))), len(stream)]
    chunks = [(0, stream[start:end]) for start, end in itertools.pairwise(bounds)]
    answer = read_answer(WIRES[api], 200, chunks)
    assert (answer.body, answer.is_complete) == (body, True)
    assert [event["data"] for event in answer.events] == [event for _, event in events]
    framing = WIRES[api].framing
    assert list(framing.parse((0, data) for data in framing.encode(answer.events))) == answer.events


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], (dict, list)):
            yield from places(value[key])


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("wrong", [None, "text", -1, 1.5, True, [], [None], [{}], {}, {"a": []}])
def test_no_value_of_the_wrong_type_breaks_the_reading(api, wrong):
    events = json.loads(json.dumps([data for _, data in example(api)[1]]))
    for owner, key in list(places(events)):
        right, owner[key] = owner[key], wrong
        answer = answer_to(api, events)
        owner[key] = right
        assert isinstance(answer.finish_reason, str | None)
        assert all(count is None or count >= 0 for count in answer.tokens)
