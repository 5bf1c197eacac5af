"""Gemini's Interactions API, Code Assist's wrapper, and errors inside a stream."""

import json

import httpx
import pytest

from sfa_logging._journal.call_figures import tokens_of
from sfa_logging._llm.bills import Tokens
from sfa_logging._llm.messages import parameters_of, reply_messages, request_messages
from tests.support.answers import read_answer
from tests.support.llm_calls import recording, replaying
from tests.support.llm_server import encode_event
from tests.support.mocked_calls import post

MODEL = "gemini-2.5-flash"
USAGE = {
    "total_input_tokens": 1000,
    "total_cached_tokens": 400,
    "total_output_tokens": 60,
    "total_thought_tokens": 40,
}
COST = (600 * 0.3 + 400 * 0.03 + 100 * 2.5) / 1e6
THOUGHT = {"type": "thought", "signature": "c2ln", "summary": [{"type": "text", "text": "Hmm"}]}
CALL = {"type": "function_call", "id": "c1", "name": "weather", "arguments": {"city": "Oslo"}}
SAID = {"type": "model_output", "content": [{"type": "text", "text": "It rains."}]}


def sdk(*replies):
    """Return the SDK's client, to which a mock gives these replies: bytes are a stream."""
    from google import genai

    remaining = list(replies)

    def answer(request):
        reply = remaining.pop(0)
        if not isinstance(reply, bytes):
            return httpx.Response(200, json=reply)
        headers = {"content-type": "text/event-stream"}
        return httpx.Response(200, headers=headers, stream=httpx.ByteStream(reply))

    http = httpx.Client(transport=httpx.MockTransport(answer))
    options = {"base_url": "http://127.0.0.1", "httpx_client": http}
    return genai.Client(api_key="loopback-gemini-key-1234", http_options=options)


def interaction(status, *steps, id="v1_a", usage=USAGE):
    return {"id": id, "model": MODEL, "status": status, "steps": list(steps), "usage": usage}


def stream_of(*events):
    return b"".join(encode_event(kind, {"event_type": kind, **data}) for kind, data in events)


def test_an_interaction_with_a_tool_is_recorded_priced_and_replayed(sandbox):
    def program(client):
        first = client.interactions.create(
            model=MODEL, input="Weather?", system_instruction="Be brief"
        )
        result = {"type": "function_result", "call_id": "c1", "name": "weather", "result": "rain"}
        options = {"input": [result], "previous_interaction_id": first.id}
        return client.interactions.create(model=MODEL, **options).output_text

    replies = interaction("requires_action", THOUGHT, CALL), interaction("completed", SAID)
    with recording(sandbox) as recorded:
        assert program(sdk(*replies)) == "It rains."
    first, second = recorded.calls
    assert [(one.role, one.content) for one in request_messages(first.input)] == [
        ("system", "Be brief"),
        ("user", "Weather?"),
    ]
    assert [one.content for one in reply_messages(second.output)] == ["It rains."]
    assert [call.attributes["finishReason"] for call in recorded.calls] == ["tool_calls", "stop"]
    assert (tokens_of(first), first.cost) == (Tokens(1000, 100, 400, 0, 40), pytest.approx(COST))
    (tool,) = recorded.run.tool_calls
    assert (tool.name, tool.input, tool.output) == ("weather", {"city": "Oslo"}, "rain")
    with replaying(sandbox, recorded):
        assert program(sdk()) == "It rains."


def test_a_history_of_steps_is_a_conversation():
    asked = {"type": "user_input", "content": [{"type": "text", "text": "Weather?"}]}
    result = {"type": "function_result", "call_id": "c1", "result": "none", "is_error": True}
    messages = request_messages({"model": MODEL, "input": [asked, THOUGHT, CALL, result, SAID]})
    assert [message.role for message in messages] == ["user", "assistant", "tool", "assistant"]
    assert messages[1].parts[0].text == "Hmm"
    assert (messages[2].tool_call_id, messages[2].parts[0].is_error) == ("c1", True)


EVENTS = [
    ("interaction.created", {"interaction": {"id": "v1_a", "status": "in_progress"}}),
    ("step.start", {"index": 0, "step": {"type": "google_search_call", "id": "s1"}}),
    (
        "step.delta",
        {"index": 0, "delta": {"type": "google_search_call", "arguments": {"queries": ["rain"]}}},
    ),
    ("step.start", {"index": 1, "step": {"type": "model_output"}}),
    ("step.delta", {"index": 1, "delta": {"type": "text", "text": "It "}}),
    ("step.delta", {"index": 1, "delta": {"type": "text", "text": "rains."}}),
    ("step.start", {"index": 2, "step": CALL | {"arguments": {}}}),
    ("step.delta", {"index": 2, "delta": {"type": "arguments_delta", "arguments": '{"city":'}}),
    ("step.delta", {"index": 2, "delta": {"type": "arguments_delta", "arguments": '"Oslo"}'}}),
    ("interaction.completed", {"interaction": interaction("requires_action")}),
]


def test_a_streamed_interaction_is_joined_and_replayed(sandbox):
    def program(client):
        stream = client.interactions.create(model=MODEL, input="Weather?", stream=True)
        return [event.model_dump() for event in stream]

    with recording(sandbox) as recorded:
        seen = program(sdk(stream_of(*EVENTS) + encode_event("done", "[DONE]")))
    (call,) = recorded.calls
    assert (len(seen), call.status, call.output["steps"][1:]) == (len(EVENTS), "ok", [SAID, CALL])
    assert call.cost == pytest.approx(COST + 0.035)  # with the search
    assert [(tool.name, tool.input) for tool in recorded.run.tool_calls] == [
        ("google_search", {"queries": ["rain"]}),
        ("weather", {"city": "Oslo"}),
    ]
    with replaying(sandbox, recorded):
        assert program(sdk()) == seen


def test_a_stream_that_is_cut_ends_at_once_with_an_estimate(sandbox):
    request = {"model": MODEL, "input": "Weather?", "stream": True}
    with recording(sandbox) as recorded:
        post("http://127.0.0.1/v1beta/interactions", request, stream_of(*EVENTS[:6]))
    (call,) = recorded.calls
    assert (call.status, call.usage.estimated_calls) == ("error", 1)


@pytest.mark.parametrize("always_polls", [False, True])
def test_an_interaction_in_the_background_lasts_until_it_is_fetched(sandbox, always_polls):
    def program(client):
        reply = client.interactions.create(model=MODEL, input="Weather?", background=True)
        if always_polls:
            reply = client.interactions.get(reply.id)
        while reply.status != "completed":
            reply = client.interactions.get(reply.id)
        return reply.output_text

    waiting = interaction("in_progress", usage=None)
    asked = {"type": "user_input", "content": [{"type": "text", "text": "Weather?"}]}
    with recording(sandbox) as recorded:
        assert program(sdk(waiting, waiting, interaction("completed", asked, SAID))) == "It rains."
    (call,) = recorded.calls
    assert (call.status, call.cost) == ("ok", pytest.approx(COST))
    assert [message.content for message in reply_messages(call.output)] == ["It rains."]
    with replaying(sandbox, recorded):
        assert program(sdk()) == "It rains."


def test_a_failed_interaction_is_an_error():
    reply = interaction("failed") | {"errors": [{"message": "No quota"}]}
    answer = read_answer("gemini-interactions", [json.dumps(reply).encode()], is_stream=False)
    assert answer.error == "No quota"


def chunk(text, **candidate):
    return {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, **candidate}]}


@pytest.mark.parametrize("is_stream", [False, True])
def test_code_assist_wraps_geminis_request_and_reply(sandbox, is_stream):
    inner = {
        "contents": [{"role": "user", "parts": [{"text": "Weather?"}]}],
        "systemInstruction": {"parts": [{"text": "Be brief"}]},
        "tools": [{"googleSearch": {}}],
    }
    usage = {"usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100}}
    url = "https://cloudcode-pa.googleapis.com/v1internal:generateContent"
    reply = {"response": chunk("It rains.", finishReason="STOP") | usage}
    if is_stream:
        url = url.replace("generateContent", "streamGenerateContent?alt=sse")
        chunks = [chunk("It "), chunk("rains.", finishReason="STOP") | usage]
        reply = b"".join(encode_event(None, {"response": one}) for one in chunks)
    with recording(sandbox) as recorded:
        post(url, {"model": MODEL, "project": "p", "request": inner}, reply)
    (call,) = recorded.calls
    assert (call.name, call.status, call.cost) == (MODEL, "ok", 0.00055)
    said = request_messages(call.input) + reply_messages(call.output)
    assert [message.content for message in said] == ["Be brief", "Weather?", "It rains."]
    assert parameters_of(call.input) == {"model": MODEL, "project": "p", "tools": inner["tools"]}


OVERLOADED = {"error": {"code": 503, "message": "Busy {now}", "status": "UNAVAILABLE"}}
BROKEN_STREAM = encode_event(None, chunk("It ")) + json.dumps(OVERLOADED, indent=2).encode()


@pytest.mark.parametrize("size", [1, 5, 1000])
def test_an_error_inside_a_stream_is_read_however_it_is_divided(size):
    starts = range(0, len(BROKEN_STREAM), size)
    answer = read_answer("gemini", [BROKEN_STREAM[start : start + size] for start in starts])
    assert answer.error == "HTTP 503: Busy {now}"
    assert reply_messages(answer.body)[0].content == "It "


def test_an_error_inside_a_stream_is_raised_again_in_a_replay(sandbox):
    from google.genai.errors import ServerError

    def program(client):
        stream = client.models.generate_content_stream(model=MODEL, contents="Weather?")
        assert next(stream).text == "It "
        with pytest.raises(ServerError, match="503 UNAVAILABLE"):
            next(stream)

    with recording(sandbox) as recorded:
        program(sdk(BROKEN_STREAM + b"\n"))
    assert [call.problem for call in recorded.calls] == ["HTTP 503: Busy {now}"]
    with replaying(sandbox, recorded):
        program(sdk())
