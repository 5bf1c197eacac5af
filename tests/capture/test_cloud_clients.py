"""The SDKs that do not send through httpx: boto3, and google-genai when it is asynchronous."""

import asyncio

import aiohttp
import boto3
import pytest
from botocore.config import Config
from google import genai

from sfa_logging._llm.messages import reply_messages
from tests.support.llm_calls import recording, replaying
from tests.support.llm_server import Reply
from tests.support.networks import tls_server

WORDS = "One two three four"
KEY = "loopback-cloud-key-1357"


def seen_in(calls):
    return [
        (span.status, "".join(message.content for message in reply_messages(span.output)))
        for span in calls
    ]


@pytest.fixture
def secure(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with tls_server(tmp_path) as server:
        yield server


def converse(server, *, stream, text="Hello"):
    sdk = boto3.Session("fake", KEY, region_name="us-east-1").client(
        "bedrock-runtime",
        endpoint_url=server.url,
        verify=server.ca_file,
        config=Config(retries={"total_max_attempts": 1}),
    )
    messages = [{"role": "user", "content": [{"text": text}]}]
    request = {"modelId": "us.amazon.nova-lite-v1:0", "messages": messages}
    if stream:
        return sdk.converse_stream(**request)["stream"]
    return [sdk.converse(**request)["output"]]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_boto3_is_recorded_and_replayed_over_https(sandbox, secure, stream):
    secure.script(WORDS, WORDS)
    bare = list(converse(secure, stream=stream))
    with recording(sandbox) as recorded:
        assert list(converse(secure, stream=stream)) == bare
    assert seen_in(recorded.calls) == [("ok", WORDS)]
    assert secure.requests[0].raw == secure.requests[1].raw
    assert secure.requests[1].headers["authorization"].encode() not in sandbox.stored_bytes()
    with replaying(sandbox, recorded):
        assert list(converse(secure, stream=stream)) == bare
        with pytest.raises(Exception, match="not sent"):
            converse(secure, stream=stream, text="Something else")
    assert len(secure.requests) == 2


def test_boto3_gets_each_event_at_once_and_the_error_of_a_cut(sandbox, secure):
    def until_cut():
        secure.script(Reply(WORDS, after=3, then="cut"))
        with pytest.raises(Exception, match=r"ended prematurely|Connection broken") as caught:
            list(converse(secure, stream=True))
        return caught.type

    bare = until_cut()
    with recording(sandbox) as recorded:
        assert until_cut() is bare
        secure.script(Reply(WORDS, after=3))
        events = converse(secure, stream=True)
        next(event for event in events if "two" in str(event))
        events.close()
    assert seen_in(recorded.calls) == [("error", "One two "), ("cancelled", "One two ")]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_async_gemini_is_recorded_and_replayed_through_aiohttp(
    sandbox, server, monkeypatch, stream
):
    async def ask(text="Hello"):
        async with genai.Client(api_key=KEY, http_options={"base_url": server.url}).aio as sdk:
            request = {"model": "gemini-2.5-flash", "contents": text}
            if stream:
                return [
                    one.text async for one in await sdk.models.generate_content_stream(**request)
                ]
            return [(await sdk.models.generate_content(**request)).text]

    if not hasattr(aiohttp, "ClientConnectorDNSError"):  # The SDK names it, and 3.10.0 lacks it.
        stand_in = aiohttp.ClientConnectorError
        monkeypatch.setattr(aiohttp, "ClientConnectorDNSError", stand_in, raising=False)
    sent, send = [], aiohttp.ClientRequest.send
    monkeypatch.setattr(
        aiohttp.ClientRequest, "send", lambda *given: sent.append(1) or send(*given)
    )
    server.script(WORDS, WORDS)
    bare = asyncio.run(ask())
    with recording(sandbox) as recorded:
        assert asyncio.run(ask()) == bare
    assert (seen_in(recorded.calls), len(sent)) == ([("ok", WORDS)], 2)
    assert KEY.encode() not in sandbox.stored_bytes()
    with replaying(sandbox, recorded):
        assert asyncio.run(ask()) == bare
        with pytest.raises(genai.errors.ClientError, match="not sent"):
            asyncio.run(ask("Something else"))
    assert len(server.requests) == 2
