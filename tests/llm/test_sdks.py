"""Every wire format through its real SDK: captured, priced, shown, replayed and sent again."""

import json

import genai_prices
import httpx
import ollama
import pytest

from sfa_logging._cli.main import main
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.messages import reply_messages, request_messages
from tests.support.llm_calls import client, recording, replaying, with_events
from tests.support.llm_server import Reply
from tests.support.more_formats import VECTOR
from tests.support.tool_loops import KEY, MODELS, TASK, agent, gemini_client

NAMES = list(MODELS)
SELLERS = {"vertex-messages": "google", "bedrock-messages": "aws", "converse": "aws"}
FILES = [("read", {"path": "a.py"}), ("read", {"path": "b.py"})]
SCRIPT = [Reply("Zoë looks 🔎", FILES, cached_tokens=40), Reply("", FILES[:1]), Reply("Done.")]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", NAMES)
def test_an_agent_is_captured_with_its_tools_and_replayed(sandbox, server, name, stream):
    server.script(*SCRIPT)
    with recording(sandbox, **with_events(sandbox)) as recorded:
        said = agent(name, server, stream=stream)
    assert said == ["Zoë looks 🔎", "", "Done."]
    first = recorded.calls[0]
    assert [call.status for call in recorded.calls] == ["ok"] * 3
    assert (first.name, first.input_tokens, first.output_tokens) == (MODELS[name], 100, 20)
    assert (first.attributes["stream"], first.attributes["finishReason"]) == (stream, "tool_calls")
    asked = [(message.role, message.content) for message in request_messages(first.input)]
    assert asked == [("system", "Be brief."), ("user", TASK)]
    assert [reply_messages(call.output)[0].content for call in recorded.calls] == said
    usage = genai_prices.Usage(input_tokens=100, cache_read_tokens=40, output_tokens=20)
    price = genai_prices.calc_price(usage, MODELS[name], provider_id=SELLERS.get(name)).total_price
    assert first.cost == (None if name == "ollama-chat" else pytest.approx(float(price)))

    tools = recorded.run.tool_calls
    assert [(tool.name, tool.input) for tool in tools] == [*FILES, FILES[0]]
    assert all(f"read gave {tool.input['path'].upper()}" in tool.output for tool in tools)
    assert [(tool.status, tool.parent.iteration) for tool in tools] == [
        ("ok", n) for n in (1, 1, 2)
    ]
    assert len(list(sandbox.root.glob("sessions/**/req-*/events.jsonl"))) == 3 * stream
    assert KEY.encode() not in sandbox.stored_bytes()

    with replaying(sandbox, recorded):
        assert agent(name, server, stream=stream) == said
    assert len(server.requests) == 3


@pytest.mark.parametrize("name", NAMES)
def test_what_a_stream_is_joined_to_is_the_whole_reply(sandbox, server, name):
    with recording(sandbox) as recorded:
        for stream in (False, True):
            server.requests.clear()  # for the same ids
            server.script(SCRIPT[0], "Done.")
            agent(name, server, stream=stream)
    assert recorded.calls[2].output == recorded.calls[0].output


@pytest.mark.parametrize("name", NAMES)
def test_errors_are_errors_and_a_refusal_reaches_the_program(sandbox, server, name):
    server.script(Reply("No such model", status=404), Reply("One two three", after=3, then="error"))
    with recording(sandbox) as recorded:
        with pytest.raises(Exception, match="No such model"):
            agent(name, server)
        with pytest.raises(Exception, match=r"Overloaded|response"):
            agent(name, server, stream=True)
    refused, broken = recorded.calls
    assert refused.problem == "HTTP 404: No such model"
    assert broken.problem.endswith("Overloaded")
    with replaying(sandbox, recorded):
        with pytest.raises(Exception, match="No such model"):
            agent(name, server)
        with pytest.raises(Exception, match=r"Overloaded|response"):
            agent(name, server, stream=True)
        with pytest.raises(Exception, match="not sent"):
            agent(name, server)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "name", ["gemini", "vertex-messages", "bedrock-messages", "converse", "ollama-chat"]
)
def test_a_request_is_sent_again_to_another_model(sandbox, server, monkeypatch, capsys, name):
    with recording(sandbox) as recorded:
        agent(name, server, stream=True)
    wire, url = WIRES[name], recorded.calls[0].attributes["url"]
    monkeypatch.setenv("SFA_LOG_FILE", str(sandbox.log))
    monkeypatch.setenv(
        wire.base_url_variable, url.partition("/publishers")[0] if "vertex" in name else server.url
    )
    monkeypatch.setenv(wire.key_variable, "another-key-13579")
    assert main(["resend", "last", "--model", "other"]) == 0
    before, again = server.requests
    assert "Reply 2" in capsys.readouterr().out
    assert "other" in again.path or again.body == {**before.body, "model": "other"}
    assert "another-key-13579" in str(again.headers)


def test_a_signed_request_is_not_sent_again(sandbox, server):
    with recording(sandbox):
        agent("bedrock-messages", server)
    assert "needs a signature" in sandbox.cli("resend", "last").stderr
    assert len(server.requests) == 1


def test_embeddings_and_plain_prompts(sandbox, server):
    def program():
        with gemini_client(server) as gemini:
            embedded = gemini.models.embed_content(model="gemini-embedding-001", contents="Hi")
        local = ollama.Client(server.url)
        return [
            client("chat", server)
            .embeddings.create(model="text-embedding-3-small", input="Hi")
            .data[0]
            .embedding,
            embedded.embeddings[0].values,
            local.embed("local", "Hi").embeddings[0],
            "".join(chunk.response for chunk in local.generate("local", "Hi", stream=True)),
        ]

    with recording(sandbox) as recorded:
        assert program() == [*[VECTOR] * 3, "Reply 4"]
    calls = recorded.calls
    assert [request_messages(call.input)[0].content for call in calls] == ["Hi"] * 4
    said = [reply_messages(call.output)[0].content for call in calls]
    assert said == [*["[1 embedding of 3 numbers]"] * 3, "Reply 4"]
    assert [call.cost for call in calls] == [0.000015, 0.000002, None, None]
    assert (recorded.run.input_tokens, recorded.run.output_tokens) == (400, 20)
    with replaying(sandbox, recorded):
        assert program() == [*[VECTOR] * 3, "Reply 4"]


def scripted(**body):
    return Reply(body=json.dumps({"object": "response", **body}).encode())


def test_responses_without_a_model_and_compactions_are_priced(sandbox, server):
    usage = {"input_tokens": 1000, "output_tokens": 100}
    server.script(*[scripted(model="gpt-4o", status="completed", output=[], usage=usage)] * 2)
    with recording(sandbox) as recorded, client("responses", server) as sdk:
        sdk.responses.create(input="Hi")
        sdk.responses.compact(model="gpt-4o", input="Hi")
    assert [call.cost for call in recorded.calls] == [0.0035] * 2


def test_a_background_call_lasts_until_its_reply_is_fetched(sandbox):
    import openai

    def program():
        reply = sdk.responses.create(model="gpt-4o", input="Hi", background=True)
        while reply.status != "completed":
            reply = sdk.responses.retrieve(reply.id)
        return reply.usage.output_tokens

    head = {"id": "resp_1", "object": "response", "background": True, "output": []}
    done = {"status": "completed", "usage": {"input_tokens": 1000, "output_tokens": 100}}
    stages = [{"status": "queued"}, {"status": "in_progress"}, done, done, {"status": "queued"}]
    answers = (httpx.Response(200, json=head | stage) for stage in stages)
    http = httpx.Client(transport=httpx.MockTransport(lambda request: next(answers)))
    sdk = openai.OpenAI(api_key=KEY, base_url="http://127.0.0.1/v1", http_client=http)
    with recording(sandbox) as recorded:
        assert program() == 100
        sdk.responses.retrieve("resp_1")
        sdk.responses.create(model="gpt-4o", input="Forgotten", background=True)
    fetched, forgotten = recorded.calls
    assert (fetched.status, fetched.cost, fetched.usage.estimated_calls) == ("ok", 0.0035, 0)
    assert (forgotten.status, forgotten.usage.estimated_calls) == ("ok", 1)
    with replaying(sandbox, recorded):
        assert program() == 100


def test_a_call_that_cannot_be_read_counts_as_unpriced(sandbox):
    sound = httpx.MockTransport(lambda request: httpx.Response(200, content=b"\xff\xfb\x90\0"))
    with recording(sandbox) as recorded, httpx.Client(transport=sound) as http:
        http.post("http://127.0.0.1/v1/audio/speech", json={"model": "tts-1", "input": "Hi"})
    (call,) = recorded.calls
    assert (call.name, call.status, call.output) == ("tts-1", "ok", "[binary data: 4 bytes]")
    assert sandbox.line()["meta"]["unpricedCalls"] == 1
