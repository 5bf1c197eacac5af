"""A call that passes through two clients is one call."""

import asyncio
import json

import httpx
import openai
import pytest
import requests

from sfa_logging import History
from tests.support.clients import every_client
from tests.support.llm_calls import ASK, client, create, recording, replaying

BODY = {"model": "local", "messages": [{"role": "user", "content": "Hi"}]}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_httpx_over_aiohttp_is_recorded_budgeted_and_replayed_once(sandbox, server, stream):
    async def ask(text):
        options = {"http_client": openai.DefaultAioHttpClient(), "max_retries": 0}
        async with client("chat", server, is_async=True, **options) as sdk:
            result = await create("chat", sdk, text, stream=stream)
            if stream:
                return {chunk.id async for chunk in result}
            return {result.id}

    async def ask_twice():
        return await asyncio.gather(ask("One"), ask("Two"))

    with recording(sandbox, max_calls=2) as recorded:
        replies = asyncio.run(ask_twice())
        with pytest.raises(openai.BadRequestError, match="budget of 2 calls"):
            asyncio.run(ask("Three"))
    assert [call.status for call in recorded.calls] == ["ok", "ok", "error"]
    assert (len(server.requests), recorded.run.input_tokens) == (2, 200)
    with replaying(sandbox, recorded):
        assert asyncio.run(ask_twice()) == replies
    assert len(server.requests) == 2


def test_a_transports_own_further_call_is_still_seen(sandbox, server):
    class ThroughRequests(httpx.BaseTransport):
        def handle_request(self, request):
            requests.post(f"{server.url}/v1/responses", json={"model": "local", "input": "Safe?"})
            answer = requests.post(f"{server.url}/gateway/chat/completions", request.content)
            return httpx.Response(answer.status_code, content=answer.content)

    with recording(sandbox) as recorded, httpx.Client(transport=ThroughRequests()) as http:
        http.post(f"{server.url}/v1/chat/completions", json=BODY)
    assert [call.attributes["api"] for call in recorded.calls] == ["chat", "responses"]
    assert len(server.requests) == 2


def test_httpx_as_an_alias_of_httpx2(sandbox, server):
    code = f"import httpx2\nhttpx2.alias_httpx()\n{ASK}print(ask('Hi'))"
    done = sandbox.run(code, env={"SFA_LOGGING_MAXCALLS": 1})
    assert (done.stdout, len(History(sandbox.log).load("last").calls)) == ("Reply 1\n", 1)


@every_client
def test_a_whole_answer_is_read_in_a_replay(sandbox, server, send):
    """On aiohttp 3.10.0, which `make test-lowest` installs, this once raised `CancelledError`."""
    request = "POST", f"{server.url}/v1/chat/completions", json.dumps(BODY).encode(), {}
    with recording(sandbox) as recorded:
        _, first = send(*request)
    with replaying(sandbox, recorded):
        _, again = send(*request)
        status_of_a_third, _ = send(*request)
    assert (json.loads(again), status_of_a_third) == (json.loads(first), 400)
    assert len(server.requests) == 1
