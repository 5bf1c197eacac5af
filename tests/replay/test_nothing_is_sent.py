"""Clients and programs that we do not know. The test's own server stands for the model's host."""

import asyncio
import json
import socket
import ssl
import sys
import threading
from urllib.parse import urlsplit

import httpx
import openai
import pytest
import trustme

from tests.support.llm_calls import call, recording, replaying
from tests.support.programs import require
from tests.support.replays import TALK

BODY = json.dumps({"model": "local", "messages": []})


def head(server, path="/v1/chat/completions"):
    fields = f"Host: {urlsplit(server.url).netloc}\r\nContent-Length: {len(BODY)}"
    return f"POST {path} HTTP/1.1\r\n{fields}\r\n\r\n{BODY}".encode()


def by_socket(server, path="/v1/chat/completions"):
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as connection:
        connection.sendall(head(server, path))
        return connection.recv(12)


def by_asyncio(server):
    async def send():
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(server.url).port)
        try:
            writer.write(head(server))
            await writer.drain()
            return await reader.readexactly(12)
        finally:
            writer.close()

    return asyncio.run(send())


@pytest.fixture
def recorded(sandbox, server):
    with recording(sandbox) as result:
        call("chat", server)
    server.requests.clear()
    return result


@pytest.mark.warns("not sent, because its HTTP client is not captured")
@pytest.mark.parametrize("send", [by_socket, by_asyncio])
def test_a_client_with_its_own_sockets_is_stopped(sandbox, server, recorded, send):
    with replaying(sandbox, recorded):
        with pytest.raises((PermissionError, ConnectionResetError)):
            send(server)
        assert by_socket(server, "/weather") == b"HTTP/1.1 200"
    assert (server.requests, sandbox.lines()[-1]["meta"]["replay"]["refused"]) == ([], 1)


@pytest.mark.warns("not sent")
def test_it_is_stopped_over_tls_too(sandbox, server, recorded):
    authority, received = trustme.CA(), []
    ours, theirs = ssl.create_default_context(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.configure_trust(ours), authority.issue_cert("localhost").configure_cert(theirs)
    near, far = socket.socketpair()

    def serve():
        with theirs.wrap_socket(far, server_side=True) as connection:
            received.append(connection.recv(100))

    thread = threading.Thread(target=serve)
    thread.start()
    with replaying(sandbox, recorded), ours.wrap_socket(near, server_hostname="localhost") as tls:
        with pytest.raises(PermissionError):
            tls.sendall(head(server))
        tls.sendall(b"other")
        thread.join()
    assert received == [b"other"]


def test_a_request_without_a_host_passes_between_a_pair_of_sockets(sandbox, recorded):
    request = b"GET /weather HTTP/1.0\r\n\r\n"
    near, far = socket.socketpair()
    with near, far, replaying(sandbox, recorded):
        near.sendall(request)
        assert far.recv(100) == request


@pytest.mark.warns("is sent, but not recorded", "budget")
def test_when_live_it_is_sent_counted_and_told(sandbox, server, recorded, printed):
    env = {"SFA_REPLAY": recorded.run.run_id, "SFA_REPLAY_LIVE": "1"}
    with recording(sandbox, env, max_calls=1):
        by_socket(server)
        with pytest.raises(PermissionError, match="budget"):
            by_socket(server)
    live = sandbox.lines()[-1]["meta"]["replay"]["live"]
    assert (len(server.requests), live, len(printed)) == (1, 1, 2)


def test_any_use_of_the_recorded_api_is_refused_whoever_asks(sandbox, server, recorded):
    class Mine(openai.OpenAI):
        user_agent = "mine"

    with replaying(sandbox, recorded):
        sdk = Mine(base_url=f"{server.url}/v1", api_key="some-key-1234")
        for use in (sdk.models.list, lambda: sdk.moderations.create(input="x")):
            with pytest.raises(openai.BadRequestError, match="not sent"):
                use()
        assert httpx.post(f"{server.url}/v1/brand/new", json={}).status_code == 400


@pytest.mark.parametrize("variable", ["SFA_REPLAY_MATCH", "SFA_REPLAY_LIVE"])
def test_a_misspelt_option_refuses_everything(sandbox, server, recorded, variable):
    env = {"SFA_REPLAY": recorded.run.run_id, variable: "maybe"}
    with recording(sandbox, env), pytest.raises(openai.BadRequestError, match=variable):
        call("chat", server)


def test_even_live_nothing_is_sent_for_a_run_that_is_unknown(sandbox, server):
    env = {"SFA_REPLAY": "typo", "SFA_REPLAY_LIVE": "1"}
    with recording(sandbox, env), pytest.raises(openai.BadRequestError, match="is no run"):
        call("chat", server)


@pytest.mark.warns("not sent")
def test_children_with_no_handler_send_nothing(sandbox, server, recorded):
    sandbox.write("talking.py", TALK)
    sandbox.write("site/sitecustomize.py", "import builtins; builtins.greeting = 'kept'")
    sandbox.write(
        "child.py",
        f"""
        import os, talking
        print(greeting if "PYTHONHASHSEED" not in os.environ else "few", flush=True)
        os.environ["OPENAI_BASE_URL"] = "{server.url}/v1"
        talking.ask("Hi")
        """,
    )
    fetch = """
        fetch(process.env.OPENAI_BASE_URL + "/chat/completions", {method: "POST", body: "{}"})
            .then(answer => answer.text()).then(console.log)
    """
    code = f"""
        import multiprocessing, os, subprocess, sys, talking
        if __name__ == "__main__":
            subprocess.run([sys.executable, "child.py"])
            few = {{"PYTHONHASHSEED": "1", "HOME": os.environ["HOME"]}}
            subprocess.run([sys.executable, "child.py"], env=few)
            subprocess.run([{str(require("node"))!r}, "-e", {fetch!r}])
            worker = multiprocessing.get_context("spawn").Process(target=talking.ask, args=["Hi"])
            worker.start()
            worker.join()
    """
    script, env = sandbox.write("agent.py", code), {"PYTHONPATH": sandbox.work / "site"}
    result = sandbox.cli("python", "--replay", "last", script, env=env)
    assert result.stdout.split("\n")[:2] == ["kept", "few"]
    assert "SFA_REPLAY: not sent" in result.stdout
    assert (server.requests, "0 live, 4 refused" in result.stderr) == ([], True)


@pytest.mark.warns("can stop what is sent through pycurl")
def test_a_library_that_cannot_be_stopped_is_told_of(sandbox, recorded, monkeypatch, printed):
    monkeypatch.setitem(sys.modules, "pycurl", type(sys)("pycurl"))
    with replaying(sandbox, recorded):
        assert len(printed) == 1
