"""WebSockets to a model: recorded, and turned down where their calls could not be stopped."""

import asyncio
import json
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import aiohttp
import openai
import pytest
import websockets.asyncio.client
import websockets.sync.client
import websockets.sync.server

from sfa_logging._capture.proxy import routes
from sfa_logging._capture.proxy.server import Proxy
from tests.support.llm_calls import recording, replaying
from tests.support.llm_server import OPENAI_KEY, Reply, Responses

CREATE = {"type": "response.create", "model": "gpt-4o", "input": "Hello"}


@pytest.fixture
def sockets():
    """A server that answers each message with a Responses stream."""

    def answer(connection):
        for message in connection:
            request = json.loads(message)
            server.requests.append(request)
            body = Responses.body(Reply("Hi there"), request, len(server.requests))
            for _, event in Responses.events(body, request):
                connection.send(json.dumps(event))

    with websockets.sync.server.serve(answer, "127.0.0.1", 0) as server:
        server.requests = []
        server.url = f"http://127.0.0.1:{server.socket.getsockname()[1]}"
        server.env = {"OPENAI_BASE_URL": f"{server.url}/v1"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server


def is_last(message):
    return json.loads(message)["type"] == "response.completed"


def by_websockets(url, headers=None):
    with websockets.sync.client.connect("ws" + url[4:], additional_headers=headers) as socket:
        for _ in range(2):
            socket.send(json.dumps(CREATE))
            next(filter(is_last, socket))


def by_async_websockets(url):
    async def talk():
        async with websockets.asyncio.client.connect("ws" + url[4:]) as socket:
            for _ in range(2):
                await socket.send(json.dumps(CREATE))
                while not is_last(await socket.recv()):
                    pass

    asyncio.run(talk())


def by_aiohttp(url):
    async def talk():
        async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
            for _ in range(2):
                await socket.send_json(CREATE)
                while not is_last(await socket.receive_str()):
                    pass

    asyncio.run(talk())


@contextmanager
def through_the_proxy(url):
    origin = routes.origin_of(urlsplit(url))
    proxy = Proxy(routes.upstreams([f"UPSTREAM={origin}"], {}))
    with pytest.MonkeyPatch.context() as patch:
        variables = proxy.variables()
        for name, value in variables.items():
            patch.setenv(name, value)
        with proxy.serving():
            yield variables["UPSTREAM"] + url.removeprefix(origin)


def by_proxy(url, headers=None):
    with through_the_proxy(url) as proxied:
        by_websockets(proxied, headers)


every_client = pytest.mark.parametrize(
    "talk", [by_websockets, by_async_websockets, by_aiohttp, by_proxy]
)


@every_client
def test_each_response_is_a_call_with_its_cost(sandbox, sockets, talk):
    with recording(sandbox, sockets.env) as recorded:
        talk(f"{sockets.url}/v1/responses")
    seen = [
        (call.status, call.input["input"], call.output["id"], call.cost) for call in recorded.calls
    ]
    assert seen == [("ok", "Hello", f"resp_{number}", 0.00045) for number in (1, 2)]
    assert sockets.requests == [CREATE] * 2


@every_client
def test_any_other_session_is_one_unpriced_call_and_other_hosts_are_left_alone(
    sandbox, sockets, talk
):
    with recording(sandbox, sockets.env) as recorded:
        talk(f"{sockets.url}/v1/realtime?model=voice")
        by_websockets(f"{sockets.url}/chat-room")
    (call,) = recorded.calls
    assert (call.name, call.status, call.cost) == ("voice", "ok", None)
    assert [event["type"] for event in call.end_event["events"]].count("response.completed") == 2


@every_client
@pytest.mark.parametrize("path", ["/v1/responses", "/v1/realtime"])
@pytest.mark.warns("not sent, because a WebSocket")
def test_a_budget_turns_it_down(sandbox, sockets, talk, path, printed):
    refusals = PermissionError, aiohttp.WSServerHandshakeError
    with recording(sandbox, sockets.env, max_calls=1), pytest.raises(refusals):
        talk(sockets.url + path)
    assert (sockets.requests, "SFA_BUDGET" in printed[0]) == ([], True)


@pytest.mark.warns("not sent, because a WebSocket")
def test_the_sdks_socket_is_recorded_and_a_replay_opens_none(sandbox, sockets):
    def talk():
        sdk = openai.OpenAI(base_url=f"{sockets.url}/v1", api_key=OPENAI_KEY)
        with sdk.responses.connect() as connection:
            connection.response.create(model="gpt-4o", input="Hello")
            next(event for event in connection if event.type == "response.completed")

    with recording(sandbox) as recorded:
        talk()
    assert [call.input_tokens for call in recorded.calls] == [100]
    assert OPENAI_KEY.encode() not in sandbox.stored_bytes()
    with replaying(sandbox, recorded), pytest.raises(PermissionError, match="SFA_REPLAY"):
        talk()
    assert len(sockets.requests) == 1


@pytest.mark.warns("not sent, because a WebSocket")
def test_a_childs_socket_is_recorded_and_the_replay_says_why_it_fails(sandbox, sockets):
    child = f"""
        import json, os, websockets.sync.client
        url = "ws" + os.environ["OPENAI_BASE_URL"][4:] + "/responses"
        with websockets.sync.client.connect(url) as socket:
            socket.send(json.dumps({CREATE!r}))
            while json.loads(socket.recv())["type"] != "response.completed":
                pass
    """
    sandbox.write("child.py", child)
    sandbox.env.update(sockets.env)
    code = "import subprocess, sys; subprocess.run([sys.executable, 'child.py'])"
    sandbox.run(code, env={"SFA_LOGGING_RECORD": 1})
    assert sandbox.line()["meta"]["workerUsage"]["inputTokens"] == 100

    replayed = sandbox.cli("replay", "last")
    assert (replayed.returncode, sockets.requests) == (1, [CREATE])
    assert "first refused because a WebSocket's calls can be neither" in replayed.stderr
    assert "--live" not in replayed.stderr  # It would be refused too.


def test_the_proxy_has_codex_fall_back_to_http_so_that_its_run_can_be_replayed(sandbox, sockets):
    with recording(sandbox), pytest.raises(websockets.InvalidStatus, match="426"):
        by_proxy(f"{sockets.url}/v1/responses", {"originator": "codex_exec"})
    assert sockets.requests == []


@pytest.mark.warns("not sent, because a WebSocket")
def test_under_a_budget_the_proxy_turns_down_a_program_that_is_not_captured(sandbox, sockets):
    code = """
        import os, websockets.sync.client
        websockets.sync.client.connect("ws" + os.environ["OPENAI_BASE_URL"][4:] + "/responses")
    """
    command = sandbox.python, "-I", sandbox.write("agent.py", code)
    flags = "--proxy-var", "OPENAI_BASE_URL", "--max-calls", 1
    done = sandbox.cli("run", *flags, "--", *command, env=sockets.env)
    assert (done.returncode, "HTTP 426" in done.stderr, sockets.requests) == (1, True, [])
