"""Replacing the model of a request, in every client and in the proxy."""

import json

import pytest

from sfa_logging._capture.state import CaptureState
from tests.support.clients import by_httpx, by_requests, by_urllib, every_client
from tests.support.llm_calls import recording
from tests.support.networks import forward_proxy, tls_server

CHAT = {"model": "old", "messages": [{"role": "user", "content": "Zoë asks"}]}
GEMINI = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
HEADERS = {"content-type": "application/json", "x-mine": "kept"}


def post(send, url, body, **headers):
    return send("POST", url, json.dumps(body).encode(), {**HEADERS, **headers})


@every_client
def test_the_model_is_replaced_in_the_body_or_the_url(sandbox, server, send):
    with recording(sandbox, max_calls=5) as recorded:
        CaptureState.get().model = "a-longer-name"
        status, reply = post(send, f"{server.url}/v1/chat/completions?a=b", CHAT)
        post(send, f"{server.url}/v1beta/models/old:generateContent", GEMINI)

    assert (status, json.loads(reply)["model"]) == (200, "a-longer-name")
    chat, gemini = server.requests
    assert (chat.path, chat.body) == (
        "/v1/chat/completions?a=b",
        {**CHAT, "model": "a-longer-name"},
    )
    assert (gemini.path, gemini.body) == ("/v1beta/models/a-longer-name:generateContent", GEMINI)
    assert chat.headers.items() >= HEADERS.items()
    assert [(call.name, call.input) for call in recorded.calls] == [
        ("a-longer-name", chat.body),
        ("a-longer-name", GEMINI),
    ]


def test_it_is_replaced_over_tls_and_through_the_users_proxy(
    sandbox, server, tmp_path, monkeypatch
):
    with tls_server(tmp_path) as secure, forward_proxy() as theirs:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", secure.ca_file)
        monkeypatch.setenv("http_proxy", theirs.url)
        with recording(sandbox):
            CaptureState.get().model = "new"
            for send in (by_requests, by_urllib):
                post(send, f"{secure.url}/v1/chat/completions", CHAT)
                post(send, f"{server.url}/v1/chat/completions", CHAT)
    models = [received.body["model"] for received in secure.requests + server.requests]
    assert (models, len(theirs.heads)) == (["new"] * 4, 2)


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (CHAT, {"authorization": "AWS4-HMAC-SHA256 Signature=00"}, b"AWS signature"),
        ("no object", {}, b"cannot be read"),
    ],
)
def test_a_request_that_cannot_be_changed_is_not_sent(sandbox, server, body, headers, cause):
    with recording(sandbox):
        CaptureState.get().model = "new"
        status, reply = post(by_httpx, f"{server.url}/v1/chat/completions", body, **headers)
    assert (status, cause in reply, server.requests) == (400, True, [])
