import itertools
import json
import typing

import anthropic.types
import anthropic.types.beta
import openai.types.chat
import openai.types.responses
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.messages import reply_messages
from sfa_logging._llm.parts import Message, ThinkingPart, ToolCall
from tests.support import llm_server, more_formats
from tests.support.answers import answer_to, events_of, read_answer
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
    chunks = [stream[start:end] for start, end in itertools.pairwise(bounds)]
    answer = read_answer(api, chunks)
    assert (answer.body, answer.is_complete) == (body, True)
    assert [event["data"] for event in events_of(answer)] == [event for _, event in events]
    again = read_answer(api, WIRES[api].framing.encode(events_of(answer)))
    assert events_of(again) == events_of(answer)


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


def chat_message(*deltas):
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return answer_to("chat", events).body["choices"][0]["message"]


@pytest.mark.parametrize("ids", [("a", "b"), (None, None)])
def test_tool_calls_that_share_an_index_stay_apart(ids):
    def piece(call_id, name, text):
        function = {"name": name, "arguments": text}
        return {"tool_calls": [{"index": 0, "id": call_id, "function": function}]}

    message = chat_message(
        piece(ids[0], "f", '{"a":'),
        piece(ids[0], "f", "1}"),
        piece(ids[1], "g", "{"),
        piece(None, None, "}"),
    )
    assert [call["function"] for call in message["tool_calls"]] == [
        {"name": "f", "arguments": '{"a":1}'},
        {"name": "g", "arguments": "{}"},
    ]


def test_content_may_change_between_parts_and_text():
    def thought(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    deltas = ("", [thought("Hm")], [thought("m.")], [{"type": "text", "text": "It "}], "is ", "4")
    message = chat_message(*({"content": content} for content in deltas))
    assert message["content"] == [thought("Hmm."), {"type": "text", "text": "It is 4"}]
    assert reply_messages(message) == [Message("assistant", ThinkingPart("Hmm."), "It is 4")]


def test_reasoning_details_are_joined():
    kind = {"type": "reasoning.text", "index": 0, "format": "some-v1"}
    sealed = {"type": "reasoning.encrypted", "data": "abc"}
    pieces = ({**kind, "text": "Hm"}, {**kind, "text": "m."}, {**kind, "signature": "s"}, sealed)
    message = chat_message(*({"reasoning_details": [piece]} for piece in pieces))
    assert message["reasoning_details"] == [{**kind, "text": "Hmm.", "signature": "s"}, sealed]


def test_an_incomplete_block_is_no_call_and_a_fallback_names_the_model():
    def event(kind, **fields):
        return {"type": f"content_block_{kind}", "index": 0, **fields}

    fallback = {"type": "fallback", "from": {"model": "first"}, "to": {"model": "second"}}
    body = answer_to(
        "messages",
        [
            {"type": "message_start", "message": {"role": "assistant", "model": "first"}},
            event("start", content_block={"type": "tool_use", "id": "t", "name": "f", "input": {}}),
            event("delta", delta={"type": "input_json_delta", "partial_json": '{"a'}),
            event("stop", incomplete=True),
            event("start", content_block=fallback),
        ],
    ).body
    assert (body["model"], body["content"]) == ("second", [fallback])
    (left_out,) = body["incomplete_content"]
    assert anthropic.types.beta.BetaIncompleteToolUseBlock(**left_out).partial_json == '{"a'


def test_a_cut_shell_call_keeps_its_command():
    item = {"type": "shell_call", "call_id": "c", "action": {"commands": []}}
    events = [
        {"type": "response.output_item.added", "item": item},
        {"type": "response.shell_call_command.added", "command": ""},
        *({"type": "response.shell_call_command.delta", "delta": text} for text in ("ls", " -l")),
    ]
    (message,) = reply_messages(answer_to("responses", events).body)
    assert message.tool_calls == (ToolCall("c", "shell", '{"commands":["ls -l"]}'),)


def test_geminis_arguments_may_come_in_pieces_of_a_json_array():
    def chunk(**call):
        return {"candidates": [{"content": {"parts": [{"functionCall": call}]}}]}

    def piece(path, **value):
        return chunk(partialArgs=[{"jsonPath": path, **value}], willContinue=True)

    events = [
        chunk(name="write", willContinue=True),
        piece("$.files[0].name", stringValue="Zo"),
        piece("$.files[0].name", stringValue="ë}"),
        piece("$.files.name", stringValue="in no place"),
        piece("$.mode", numberValue=7),
        chunk(),
    ]
    sent = json.dumps(events, indent=2, ensure_ascii=False).encode()
    answer = read_answer("gemini", (bytes([byte]) for byte in sent))
    (message,) = reply_messages(answer.body)
    assert message.tool_calls == (ToolCall("", "write", '{"files":[{"name":"Zoë}"}],"mode":7}'),)
    assert json.loads(b"".join(WIRES["gemini"].framing.encode(events_of(answer)))) == events


@pytest.mark.parametrize("wrong", [None, "text", -1, True, [], [None], [{}], {}, {"a": []}])
@pytest.mark.parametrize(
    ("api", "server"),
    [
        ("gemini", more_formats.Gemini),
        ("converse", more_formats.Converse),
        ("ollama-chat", more_formats.Ollama),
    ],
)
def test_no_value_of_the_wrong_type_breaks_the_other_formats(api, server, wrong):
    encode = getattr(server, "encode", llm_server.encode_event)
    body = server.body(REPLY, {"model": "m", "messages": []}, 1)
    names, events = zip(*json.loads(json.dumps(list(server.events(body, {})))), strict=True)
    for owner, key in [place for event in events for place in places(event)]:
        right, owner[key] = owner[key], wrong
        answer = read_answer(api, map(encode, names, events))
        owner[key] = right
        assert isinstance(answer.finish_reason, str | None)
        assert all(isinstance(one.content, str) for one in reply_messages(answer.body))
        assert answer.wire.bill(answer.fields).charges


def test_bedrocks_model_is_replaced_in_a_url_with_a_query():
    url, _ = WIRES["converse"].with_model("https://b.test/model/old/converse?a=1", {}, "new")

    assert url == "https://b.test/model/new/converse?a=1"
