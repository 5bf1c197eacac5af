"""`sfa-log run --proxy`. Every variable that it redirects leads to a loopback server here."""

import asyncio
import gzip
import http.client
import json
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import aiohttp
import httpx
import pytest
from aiohttp import web

import sfa_logging
from sfa_logging._capture.proxy import routes
from sfa_logging._capture.proxy.server import Proxy
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.messages import reply_messages
from tests.support.llm_calls import APIS, call
from tests.support.llm_server import OPENAI_KEY, Reply
from tests.support.networks import closed_port, forward_proxy, tls_server
from tests.support.programs import require
from tests.support.replays import TALK
from tests.support.sandbox import ROOT, wait_until
from tests.support.timeouts import timeouts_only_once

WORDS = "One two three four"
BODY = {"model": "local", "messages": [{"role": "user", "content": "Hello"}]}
STREAM = {**BODY, "stream": True}
TELL_AND_WAIT = "import json, os; print(json.dumps(dict(os.environ)), flush=True); input()"


@pytest.fixture(autouse=True)
def only_loopback(sandbox, server):
    sandbox.env.update(GOOGLE_GEMINI_BASE_URL=server.url, OLLAMA_HOST=server.url)


@contextmanager
def proxied(sandbox, *flags, env=None):
    """Run a program that only tells its variables, so that the test can call in its place."""
    command = "-m", "sfa_logging", "run", "--proxy", *flags, "--", sys.executable, "-c"
    process = sandbox.start(sys.executable, *command, TELL_AND_WAIT, env=env)
    given = json.loads(process.stdout.readline() or pytest.fail(process.communicate()[1]))
    proxy = SimpleNamespace(env=given, url=given.get("ANTHROPIC_BASE_URL"), process=process)
    proxy.chat = given["OPENAI_BASE_URL"] + "/chat/completions"
    yield proxy
    proxy.stderr = process.communicate("\n", timeout=60)[1]
    proxy.run = sfa_logging.History(sandbox.log).load(sandbox.lines()[-1]["meta"]["runId"])
    proxy.calls = proxy.run.calls


def text_of(span):
    return "".join(message.content for message in reply_messages(span.output))


def exchange(url, body, headers=(), method="POST"):
    """Return all that a client sees of an answer, but for its date."""
    place = urlsplit(url)
    with closing(http.client.HTTPConnection(place.netloc, timeout=60)) as connection:
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method, url.partition(place.netloc)[2], content, dict(headers))
        response = connection.getresponse()
        seen = {name.lower(): value for name, value in response.getheaders() if name != "Date"}
        return response.status, response.reason, seen, response.read()


def test_the_sdks_calls_are_recorded_and_replayed(sandbox, server):
    def agent(target):
        return [call(api, target, stream=stream) for api in APIS for stream in (False, True)]

    with proxied(sandbox) as proxy:
        answers = agent(proxy)
    assert (proxy.process.returncode, proxy.stderr) == (0, "")
    assert [text_of(span) for span in proxy.calls] == [f"Reply {n}" for n in range(1, 7)]
    assert [span.input for span in proxy.calls] == [got.body for got in server.requests]
    assert proxy.calls[0].attributes["url"] == f"{server.url}/v1/chat/completions"
    assert sandbox.line()["meta"]["inputTokens"] == 600
    stored = sandbox.stored_bytes().decode()
    assert (OPENAI_KEY in stored, urlsplit(proxy.url).path[1:33] in stored) == (False, False)

    with proxied(sandbox, env={"SFA_REPLAY": proxy.run.run_id}) as again:
        assert agent(again) == answers
        status, _, _, refusal = exchange(again.chat, BODY)
    assert (status, b"not sent" in refusal, len(server.requests)) == (400, True, 6)


def test_bytes_and_headers_pass_unchanged_and_no_credential_is_added(sandbox, server, home):
    (home / ".netrc").write_text("machine 127.0.0.1 login me password from-netrc\n")
    headers = {"X-Long": "x" * 20_000, "Accept-Encoding": "gzip"}
    cookie = {"set-cookie": "a=b"}
    replies = [
        Reply(body=b'{ "odd" :1}', gzip=True, headers=cookie),
        Reply("Slow down", status=429),
        Reply(status=502, body=b"<h1>Bad gateway</h1>"),
    ]

    def work(base):
        server.script(*replies)
        url = f"{base}/v1/chat/completions?a=%2F+b&a=%7e"
        seen = [exchange(url, BODY, headers) for _ in replies]
        seen.append(exchange(f"{base}/v1/models", None, method="GET"))
        seen.append(exchange(f"{base}/v1/files", b"\xff" * 3_000_000))
        seen.append(exchange(url, gzip.compress(b"{}")[:-3], {"content-encoding": "gzip"}))
        received, server.requests = server.requests, []
        return seen, received

    with proxied(sandbox) as proxy:
        assert work(proxy.url) == work(server.url)
    assert [span.attributes["statusCode"] for span in proxy.calls[:3]] == [200, 429, 502]


@pytest.mark.warns("no request came")
def test_only_the_secret_path_is_served_and_only_on_loopback_while_the_command_runs(
    sandbox, server
):
    with proxied(sandbox) as proxy:
        place = urlsplit(proxy.url)
        wrong = ("", place.path[:-4], f"/x{place.path[2:]}", f"{place.path}9", f"{place.path}@x")
        urls = [f"http://{place.netloc}{path}/v1/chat/completions" for path in wrong]
        assert [exchange(url, BODY)[0] for url in urls] == [403] * 5
    assert (place.hostname, server.requests, proxy.calls) == ("127.0.0.1", [], [])
    assert "no request came to the proxy, which OPENAI_BASE_URL, ANTHROPIC_" in proxy.stderr
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((place.hostname, place.port))


def test_a_failing_upstream_looks_as_it_would(sandbox, server):
    def outcome(url, reply):
        server.script(reply)
        server.stalled.clear()
        lines = []

        def has_all_that_will_come():  # An event is two lines.
            return server.stalled.is_set() and len(lines) == 2 * reply.after

        try:
            with (
                timeouts_only_once(has_all_that_will_come),
                httpx.stream("POST", url, json=STREAM, timeout=0.05, verify=False) as response,
            ):
                lines.extend(line.partition("created")[2] for line in response.iter_lines())
        except httpx.TransportError as error:
            return lines, type(error), str(error)
        return lines

    replies = [
        *(Reply(WORDS, after=after, then=then) for then in ("cut", "wait") for after in (0, 4)),
        *(Reply(WORDS, after=4, then=then) for then in ("error", "end")),
    ]
    with proxied(sandbox) as proxy:
        for reply in replies:
            assert outcome(proxy.chat, reply) == outcome(f"{server.url}/chat/completions", reply)
    statuses = ["error", "error", "cancelled", "cancelled", "error", "error"]
    assert [span.status for span in proxy.calls] == statuses
    assert [text_of(span) for span in proxy.calls] == ["", "One two thre"] * 2 + [
        "One two thre"
    ] * 2
    assert proxy.stderr == ""


def test_an_upstream_that_is_down_is_a_connection_error_and_no_status(sandbox):
    with (
        closed_port() as down,
        proxied(sandbox, env={"OPENAI_BASE_URL": down}) as proxy,
        pytest.raises(ConnectionError),
    ):
        exchange(proxy.chat, BODY)
    assert ["Cannot connect" in span.problem for span in proxy.calls] == [True]


def test_a_hundred_streams_flow_at_once_and_no_chunk_is_held_back(sandbox, server):
    server.script(*[Reply(WORDS, after=2)] * 100)

    def begin(_):
        connection = http.client.HTTPConnection(urlsplit(proxy.chat).netloc, timeout=60)
        connection.request("POST", urlsplit(proxy.chat).path, json.dumps(STREAM))
        response = connection.getresponse()
        next(line for line in response if b"One" in line)  # The server sends no more for now.
        return connection, response

    with proxied(sandbox) as proxy, ThreadPoolExecutor(10) as pool:
        streams = list(pool.map(begin, range(100)))
        server.release()
        for connection, response in streams:
            assert response.read().endswith(b"[DONE]\n\n")
            connection.close()
    assert [(span.status, text_of(span)) for span in proxy.calls] == [("ok", WORDS)] * 100


def test_a_large_image_is_forwarded_and_recorded_whole(sandbox, server):
    image = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + "QUJD" * 5_000_000},
    }
    body = {**BODY, "messages": [{"role": "user", "content": [image]}]}
    with proxied(sandbox) as proxy:
        exchange(proxy.chat, body)
    assert server.requests[0].body == proxy.calls[0].input == body


def test_a_redirect_within_the_upstream_stays_on_the_proxy(sandbox, server):
    places = ("/v2/chat/completions", f"{server.url}/v3/chat/completions")
    server.script(*(Reply(status=307, body=b"", headers={"location": one}) for one in places))
    with proxied(sandbox) as proxy:
        call("chat", proxy)
    assert [span.problem for span in proxy.calls] == ["HTTP 307", "HTTP 307", None]
    assert server.requests[2].headers["authorization"] == f"Bearer {OPENAI_KEY}"


def test_a_websocket_passes(sandbox):
    async def echo(request):
        peer = web.WebSocketResponse(protocols=["realtime"])
        await peer.prepare(request)
        await peer.send_str(request.headers["authorization"] + await peer.receive_str())
        await peer.close(code=4000, message=b"done")
        return peer

    async def main():
        runner = web.ServerRunner(web.Server(echo))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        upstream = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{runner.addresses[0][1]}"}
        with proxied(sandbox, env=upstream) as proxy:
            async with (
                aiohttp.ClientSession(headers={"authorization": "key:"}) as session,
                session.ws_connect(f"{proxy.url}/realtime", protocols=["realtime"]) as peer,
            ):
                await peer.send_str("hi")
                seen = peer.protocol, await peer.receive_str(), (await peer.receive())[1:]
        await runner.cleanup()
        return seen, proxy.stderr

    assert asyncio.run(main()) == (("realtime", "key:hi", (4000, "done")), "")


@pytest.mark.parametrize("authority", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"])
def test_the_users_own_proxy_and_authority_are_honoured(sandbox, server, tmp_path, authority):
    with tls_server(tmp_path) as secure, forward_proxy() as theirs:
        env = {"HTTPS_PROXY": theirs.url, "NO_PROXY": "intranet", authority: secure.ca_file}
        with proxied(sandbox, env={**env, "OPENAI_BASE_URL": f"{secure.url}/v1"}) as proxy:
            assert exchange(proxy.chat, BODY)[0] == 200
            call("messages", proxy)
    assert [head.split()[:2] for head in theirs.heads] == [["CONNECT", secure.url[8:]]]
    assert (proxy.env["NO_PROXY"], proxy.env["no_proxy"]) == ("intranet,127.0.0.1",) * 2
    assert (len(secure.requests), len(server.requests), len(proxy.calls)) == (1, 1, 2)


@pytest.mark.warns("cannot make a secure connection")
def test_an_upstream_that_is_not_trusted_gets_no_request(sandbox, tmp_path):
    with (
        tls_server(tmp_path) as secure,
        proxied(sandbox, env={"OPENAI_BASE_URL": secure.url}) as proxy,
        pytest.raises(ConnectionError),
    ):
        exchange(proxy.chat, BODY)
    assert ("certificate verify failed" in proxy.stderr, secure.requests) == (True, [])


def test_users_choose_the_variables(sandbox, server):
    flags = "--proxy-var", "OPENAI_BASE_URL", "--proxy-var", f"MY_LLM={server.url}/mine?x=1"
    with proxied(sandbox, *flags) as proxy:
        base, query = proxy.env["MY_LLM"].split("?")
        exchange(f"{base}/chat/completions?{query}", BODY)
    assert proxy.env["GOOGLE_GEMINI_BASE_URL"] == proxy.env["ANTHROPIC_BASE_URL"] == server.url
    assert [got.path for got in server.requests] == ["/mine/chat/completions?x=1"]
    assert sandbox.line()["meta"]["proxy"] == ["OPENAI_BASE_URL", "MY_LLM"]


@pytest.mark.parametrize(
    ("env", "name", "expected"),
    [
        ({}, "OPENAI_BASE_URL", "https://api.openai.com/v1"),
        ({"ANTHROPIC_BASE_URL": ""}, "ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
        ({}, "GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"),
        ({}, "OLLAMA_HOST", "http://127.0.0.1:11434"),
        ({}, "OPENAI_API_BASE", None),
        ({"OPENAI_API_BASE": "http://gateway/v1"}, "OPENAI_API_BASE", "http://gateway/v1"),
        ({"OPENAI_API_BASE": "http://gateway/v1"}, "OPENAI_BASE_URL", None),
        ({"OLLAMA_HOST": "gpu-box"}, "OLLAMA_HOST", "http://gpu-box:11434"),
        ({"OLLAMA_HOST": ":8000"}, "OLLAMA_HOST", "http://127.0.0.1:8000"),
        ({"OLLAMA_HOST": "[::1]/llm"}, "OLLAMA_HOST", "http://[::1]:11434/llm"),
    ],
)
def test_a_variable_leads_where_it_did_or_else_to_the_provider(env, name, expected):
    found = routes.upstreams([], env).get(name)
    assert (found and found.geturl()) == expected


@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        (["--proxy-var", "MY_LLM"], {}, "MY_LLM is not set"),
        (["--proxy"], {"OPENAI_BASE_URL": "localhost:1"}, "OPENAI_BASE_URL is not an http"),
        (["--proxy"], {"ALL_PROXY": "socks5://127.0.0.1:1"}, "through a socks5 proxy"),
    ],
)
def test_what_cannot_be_forwarded_is_refused_before_the_program_starts(
    sandbox, flags, env, message
):
    done = sandbox.cli("run", *flags, "--", sys.executable, "-c", "print('ran')", env=env)
    assert (done.returncode, done.stdout, message in done.stderr) == (1, "", True)


def test_a_client_that_takes_the_version_for_part_of_the_base_url_reaches_the_default(
    server, monkeypatch
):
    monkeypatch.setattr(type(WIRES["messages"]), "base_url", server.url)
    proxy = Proxy(routes.upstreams(["ANTHROPIC_BASE_URL"], {}))
    base = proxy.variables()["ANTHROPIC_BASE_URL"]
    with proxy.serving():
        for path in ("/messages", "/v1/messages"):
            exchange(base + path, BODY)
    assert [got.path for got in server.requests] == ["/v1/messages"] * 2


def test_a_program_that_gives_up_after_a_failed_call_has_the_cause_in_its_line(sandbox, server):
    program = sandbox.write("plain.py", TALK + "ask('One'), ask('Two'), exit(3)")
    server.script("Fine", Reply("Key revoked", status=401))
    for _ in range(2):
        sandbox.cli("run", "--proxy", "--", sys.executable, program)
    assert [line["outputSummary"] for line in sandbox.lines()] == [
        "its last LLM call failed: HTTP 401: Key revoked",
        "",
    ]


def test_the_extra_is_named_if_it_is_missing(sandbox):
    code = """
        import sys
        sys.modules["aiohttp"] = None
        from sfa_logging._cli.main import main
        sys.exit(main(["run", "--proxy", "--", "true"]))
    """
    assert "pip install 'sfa-logging[proxy]'" in sandbox.run(code, set_up="").stderr


@pytest.mark.parametrize(("depth", "is_recording"), [(1, False), (1, True), (2, True)])
def test_a_call_counts_once_whoever_else_could_capture_it(sandbox, server, depth, is_recording):
    code = f"""
        import aiohttp, asyncio, httpx, json, os, urllib.request, sfa_logging
        sfa_logging.configure(record={is_recording})
        url, body = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {BODY!r}
        async def ask():
            async with aiohttp.ClientSession() as session:
                await (await session.post(url, json=body)).read()
        asyncio.run(ask())
        httpx.post(url, json=body, verify=False)
        urllib.request.urlopen(url, json.dumps(body).encode()).read()
    """
    agent = sandbox.write("agent.py", code)
    launcher = [sys.executable, "-m", "sfa_logging", "run", "--proxy", "--"]
    done = sandbox.execute(*launcher * depth, sys.executable, agent)
    assert (done.returncode, done.stderr) == (0, "")
    history = sfa_logging.History(sandbox.log)
    metas = [line.get("meta", {}) for line in sandbox.lines()]
    runs = [history.load(meta["runId"]) for meta in metas if "runId" in meta]
    assert [len(run.calls) for run in runs] == [3] + [0] * (depth + is_recording - 1)
    assert {span.attributes["url"] for span in runs[0].calls} == {
        f"{server.url}/v1/chat/completions"
    }
    assert [routes.TAKEN_HEADER in got.headers for got in server.requests] == [False] * 3


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_a_signal_reaches_the_program_and_an_open_stream_is_kept(sandbox, server):
    server.script(Reply(WORDS, after=2))
    with (
        proxied(sandbox) as proxy,
        httpx.stream("POST", proxy.chat, json=STREAM, verify=False) as response,
    ):
        lines = response.iter_lines()
        next(line for line in lines if "One" in line)
        proxy.process.send_signal(signal.SIGTERM)
        wait_until(lambda: proxy.process.poll() is not None)
    assert (proxy.process.returncode, sandbox.line()["exitCode"]) == (-signal.SIGTERM, 143)
    assert ([text_of(span) for span in proxy.calls], proxy.stderr) == (["One "], "")


@pytest.mark.warns("LLM calls of true are recorded only with --proxy")
@pytest.mark.parametrize(
    ("program", "key", "is_told"),
    [("true", OPENAI_KEY, True), ("true", None, False), ("sh", OPENAI_KEY, False)],
)
def test_a_recorded_program_that_is_not_python_is_told_of_the_proxy(sandbox, program, key, is_told):
    env = {name: None for name in (*os.environ, *sandbox.env) if name.endswith("_API_KEY")}
    env |= {"SFA_LOGGING_RECORD": 1, "OPENAI_API_KEY": key}
    done = sandbox.cli("run", "--", require(program), "-c", "", env=env)
    assert ("--proxy" in done.stderr) == is_told


@pytest.mark.warns("no LLM call was recorded: dspy")
@pytest.mark.parametrize("has_a_call", [False, True])
def test_a_run_without_calls_names_the_client_that_cannot_be_seen(sandbox, has_a_call):
    sandbox.write("dspy.py", "")
    code = "import dspy" + "\nwith run.llm('m', 'Hi'): pass" * has_a_call
    done = sandbox.run(code, env={"SFA_LOGGING_RECORD": 1})
    assert ("sfa-log run --proxy" in done.stderr) != has_a_call


def test_a_run_without_the_proxy_loads_none_of_it(sandbox):
    done = sandbox.cli("run", "--", sys.executable, "-c", "", env={"PYTHONPROFILEIMPORTTIME": 1})
    assert "sfa_logging._cli" in done.stderr
    assert ("aiohttp" in done.stderr, "_capture" in done.stderr) == (False, False)


@pytest.fixture
def node_agent():
    node, folder = require("node"), ROOT / "tests" / "node"
    if not (folder / "node_modules").exists():
        require("npm")
        pytest.fail("npm's openai is not installed: make tests/node/node_modules")
    return node, folder / "agent.mjs", "Add up"


def test_a_node_agent_is_recorded_and_replayed(sandbox, server, node_agent):
    turns = [Reply(tool_calls=[("add", {"a": n, "b": 1})]) for n in range(24)]
    server.script(Reply(status=429), *turns, "It is 24.", "Goodbye")
    first = sandbox.cli("run", "--proxy", "--", *node_agent)
    assert (first.returncode, first.stdout, first.stderr) == (0, "It is 24.\nGoodbye\n", "")
    run = sfa_logging.History(sandbox.log).load(sandbox.line()["meta"]["runId"])
    assert [span.input for span in run.calls] == [got.body for got in server.requests]
    assert ([span.status for span in run.calls], run.input_tokens) == (
        ["error"] + ["ok"] * 26,
        2600,
    )

    again = sandbox.cli("run", "--proxy", "--", *node_agent, env={"SFA_REPLAY": run.run_id})
    assert (again.stdout, len(server.requests)) == (first.stdout, 27)


@pytest.mark.parametrize("is_down", [False, True], ids=["cut", "down"])
def test_node_raises_what_it_would_without_the_proxy(sandbox, server, node_agent, is_down):
    server.script(*[Reply(WORDS, after=3, then="cut")] * 2)
    with closed_port() as down:
        env = {"OPENAI_BASE_URL": down} if is_down else {}
        bare = sandbox.execute(*node_agent, env=env)
        done = sandbox.cli("run", "--proxy", "--", *node_agent, env=env)
    assert (done.returncode, done.stdout, done.stderr) == (1, bare.stdout, "")


def test_geminis_and_ollamas_clients_follow_their_variables(sandbox, server):
    code = """
        import ollama
        from google import genai
        with genai.Client(api_key="loopback-key-9753") as sdk:
            print(sdk.models.generate_content(model="gemini-2.5-flash", contents="Hi").text)
        print(ollama.chat("local", [{"role": "user", "content": "Hi"}]).message.content)
    """
    env = {"OLLAMA_HOST": server.url.removeprefix("http://"), "GOOGLE_GENAI_USE_VERTEXAI": None}
    agent = sandbox.agent(code, set_up="")
    done = sandbox.cli("run", "--proxy", "--", sys.executable, agent, env=env)
    assert (done.stdout, sandbox.line()["meta"]["inputTokens"]) == ("Reply 1\nReply 2\n", 200)


@pytest.mark.warns("budget|maxCalls")
def test_a_budget_stops_a_node_agent(sandbox, server, node_agent):
    server.script(*[Reply(tool_calls=[("add", {"a": 1, "b": 1})])] * 9)
    done = sandbox.cli("run", "--proxy", "--max-calls", 3, "--", *node_agent)
    assert (done.returncode, "not sent" in done.stdout, len(server.requests)) == (1, True, 3)
