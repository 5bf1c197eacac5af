import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfa_logging._llm.messages import answered_messages, reply_messages, request_messages
from sfa_logging._llm.parts import (
    ErrorPart,
    MediaPart,
    Message,
    TextPart,
    ThinkingPart,
    ToolCall,
    ToolResult,
)
from tests.support.llm_server import Chat, Messages, Reply, Responses

REPLY = Reply("Let me look.", [("search", {"q": "a b"})])
BLOB = "iVBORw0K" * 500


def flat(messages):
    return [(one.role, one.content, one.tool_calls, one.tool_call_id) for one in messages]


def chat_turn():
    body = Chat.body(REPLY, {"model": "m"}, 1)
    result = {"role": "tool", "tool_call_id": "call_1_0", "content": "Found"}
    system = {"role": "system", "content": "Be brief."}
    return body, {"messages": [system, body["choices"][0]["message"], result]}


def responses_turn():
    body = Responses.body(REPLY, {"model": "m"}, 1)
    said, body["output"] = body["output"], [{"type": "reasoning", "summary": []}, *body["output"]]
    result = {"type": "function_call_output", "call_id": "call_1_0", "output": "Found"}
    return body, {"instructions": "Be brief.", "input": [*said, result]}


def messages_turn():
    body = Messages.body(REPLY, {"model": "m"}, 1)
    body["content"][1]["id"] = "call_1_0"
    said, body["content"] = (
        body["content"],
        [{"type": "thinking", "thinking": "Hm"}, *body["content"]],
    )
    result = {"type": "tool_result", "tool_use_id": "call_1_0", "content": "Found"}
    turns = [{"role": "assistant", "content": said}, {"role": "user", "content": [result]}]
    return body, {"system": [{"type": "text", "text": "Be brief."}], "messages": turns}


@pytest.mark.parametrize("turn", [chat_turn, responses_turn, messages_turn])
def test_every_format_gives_the_same_messages_for_a_reply_and_its_repetition(turn):
    reply, request = turn()
    said = ("assistant", "Let me look.", (ToolCall("call_1_0", "search", '{"q":"a b"}'),), None)
    assert flat(reply_messages(reply)) == [said]
    assert flat(request_messages(request)) == [
        ("system", "Be brief.", (), None),
        said,
        ("tool", "Found", (), "call_1_0"),
    ]


@pytest.mark.parametrize("turn", [responses_turn, messages_turn])
def test_a_message_keeps_its_parts_apart(turn):
    reply, request = turn()
    (said,) = reply_messages(reply)
    assert [type(part) for part in said.parts] == [ThinkingPart, TextPart, ToolCall]
    assert request_messages(request)[-1].parts == (ToolResult("call_1_0", (TextPart("Found"),)),)


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{BLOB}"}},
        {"type": "input_image", "image_url": f"data:image/png;base64,{BLOB}"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BLOB}},
    ],
)
def test_an_image_becomes_a_note(part):
    request = [{"role": "user", "content": [{"type": "text", "text": "What is it?"}, part]}]
    (message,) = request_messages(request)
    assert message == Message("user", "What is it?", MediaPart("image", "image/png", BLOB))
    assert message.content == "What is it?\n[image: image/png, 3,000 bytes]"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, []),
        ("Hi", [("user", "Hi")]),
        (f"See {BLOB}.", [("user", "See [base64: 3,000 bytes].")]),
        ("ACGT" * 500, [("user", "ACGT" * 500)]),
        ({"prompt": "Hi"}, [("user", "Hi")]),
        ({"question": 1}, [("user", '{"question":1}')]),
        ([1, 2], [("user", "[1,2]")]),
        ([["system", "Be brief."], ["human", "Hi"]], [("system", "Be brief."), ("user", "Hi")]),
        ([{"type": "ai", "content": "Hi"}], [("assistant", "Hi")]),
    ],
)
def test_whatever_a_manual_span_was_given_is_shown(given, expected):
    assert [(message.role, message.content) for message in request_messages(given)] == expected


WORDS = st.sampled_from(
    [
        "role",
        "type",
        "content",
        "text",
        "messages",
        "input",
        "output",
        "choices",
        "message",
        "tool_calls",
        "function",
        "name",
        "arguments",
        "parts",
        "image",
        "data",
        "url",
        "tool_result",
        "tool_use",
        "function_call",
        "user",
        "assistant",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=20,
)


@given(VALUES)
def test_any_value_gives_messages_of_plain_text(value):
    turn = {"role": "user", "content": value, "tool_calls": value}
    for message in (*request_messages(value), *reply_messages(value), *request_messages([turn])):
        assert isinstance(message.role, str)
        assert isinstance(message.content, str)
        assert all(isinstance(call.arguments, str) for call in message.tool_calls)


def test_an_unknown_item_costs_only_itself_and_calls_keep_their_commands():
    output = [
        {"type": "mcp_list_tools", "id": "m", "server_label": "docs", "tools": []},
        {"type": "from_next_year", "id": "n"},
        {"type": "shell_call", "call_id": "a", "action": {"commands": ["ls"]}},
        {"type": "apply_patch_call", "call_id": "b", "operation": {"path": "x.py"}},
    ]
    listed, unknown = reply_messages({"object": "response", "output": output})
    assert listed.content == '[mcp_list_tools] {"server_label":"docs"}'
    assert unknown.content == '{"type":"from_next_year","id":"n"}'
    assert unknown.tool_calls == (
        ToolCall("a", "shell", '{"commands":["ls"]}'),
        ToolCall("b", "apply_patch", '{"path":"x.py"}'),
    )


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"error": {"message": "Slow down"}}, None),
        ({"message": "Slow down"}, 429),
        ("Slow down", 502),
    ],
)
def test_a_servers_error_is_no_reply(body, status):
    assert reply_messages(body, status) == [Message("error", ErrorPart("Slow down"))]
    assert answered_messages(body, status) == []


def test_a_call_that_the_provider_leaves_to_the_program_is_a_tool_call():
    item = {"type": "tool_search_call", "execution": "client", "call_id": "a", "arguments": {}}
    (message,) = reply_messages({"object": "response", "output": [item]})
    assert [call.name for call in message.tool_calls] == ["tool_search"]
