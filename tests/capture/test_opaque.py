"""Requests that no wire format reads: to a model's host, and to the hosts of `captureHosts`."""

import asyncio
import base64
import gzip
import io
import json
import os
import random
import ssl
from urllib.parse import urlsplit

import aiohttp
import anthropic
import openai
import pytest
import requests
import trustme

from sfa_logging._capture.proxy import routes
from sfa_logging._capture.proxy.server import Proxy
from sfa_logging._llm import hosts
from sfa_logging._llm.request import HttpRequest
from tests.support.any_server import any_server
from tests.support.clients import by_httpx, by_urllib, every_client
from tests.support.llm_calls import recording
from tests.support.llm_server import OPENAI_KEY, Reply

AUDIO = b"RIFF\0\ndata: no event\n\n" + random.Random(1).randbytes(300_000)
CHAT = json.dumps({"model": "local", "messages": []}).encode()
JSON = {"content-type": "application/json"}


@pytest.fixture
def api():
    with any_server() as server:
        server.env = {"OPENAI_BASE_URL": f"{server.url}/v1"}
        yield server


@pytest.fixture
def shop():
    with any_server() as server:
        server.host = urlsplit(server.url).netloc
        yield server


def replaying(sandbox, recorded, env=(), **variables):
    return recording(sandbox, {"SFA_REPLAY": recorded.run.run_id, **dict(env), **variables})


def names(run):
    return [exchange.name for exchange in run.exchanges.values()]


@every_client
def test_an_unknown_endpoint_is_a_call_that_is_counted_and_replayed(sandbox, api, send):
    def decide(question):
        body = json.dumps({"model": "judge", "question": question}).encode()
        return send("POST", f"{api.url}/v1/decisions", body, JSON)

    with recording(sandbox, api.env, max_calls=1) as recorded:
        first = decide("Go?")
        assert b"budget of 1 call" in decide("Again?")[1]
    call = recorded.calls[0]
    assert (call.name, call.status, call.attributes["api"]) == ("judge", "ok", "other")
    assert (call.input["question"], call.output["id"], call.cost) == ("Go?", "thing_1", None)

    with replaying(sandbox, recorded, api.env):
        assert b'"Stop?"' in decide("Stop?")[1].replace(b'\\"', b'"').replace(b"'", b'"')
        assert decide("Go?") == first
    assert len(api.requests) == 1


@every_client
def test_side_requests_are_replayed_byte_for_byte_and_are_no_calls(sandbox, api, send):
    api.answers["/v1/files/a/content"] = Reply(body=AUDIO)
    api.answers["/v1/files/b/content"] = Reply(body=b"\xef\xbb\xbfdata: x\r\n\r\n[1,  2]\n")
    api.answers["/v1/files/c"] = Reply(status=404, body=b"No such file")
    api.answers["/v1/files/d"] = Reply(body=b"")
    steps = [
        ("POST", "/v1/conversations", b"{}"),
        ("PUT", "/v1/files/a", AUDIO),
        ("GET", "/v1/files/a/content", None),
        ("GET", "/v1/files/b/content?page=2", None),
        ("GET", "/v1/files/c", None),
        ("DELETE", "/v1/files/d", None),
    ]

    def work():
        return [send(method, api.url + path, body, JSON) for method, path, body in steps]

    with recording(sandbox, api.env, max_calls=0) as recorded:
        first = work()
    statuses = [exchange.status for exchange in recorded.run.exchanges.values()]
    assert (recorded.calls, statuses) == ([], ["ok"] * 4 + ["error", "ok"])
    assert (first[2], api.requests[1].raw) == ((200, AUDIO), AUDIO)
    with replaying(sandbox, recorded, api.env):
        assert send("PUT", f"{api.url}/v1/files/a", AUDIO[:-1], JSON)[0] == 400
        assert work() == first
    assert len(api.requests) == len(steps)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_the_sdks_side_calls_and_audio_are_replayed(sandbox, api, is_async):
    speech = Reply(body=gzip.compress(AUDIO), headers={"content-encoding": "gzip"})
    api.answers["/v1/audio/speech"] = speech
    openai_class = openai.AsyncOpenAI if is_async else openai.OpenAI
    anthropic_class = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic

    async def result_of(call):
        return await call if is_async else call

    async def work(audio):
        sdk = openai_class(base_url=f"{api.url}/v1", api_key=OPENAI_KEY)
        claude = anthropic_class(base_url=api.url, api_key=OPENAI_KEY)
        messages = [{"role": "user", "content": "Hi"}]
        upload = ("a.wav", io.BytesIO(audio))
        try:
            heard = await result_of(sdk.audio.transcriptions.create(model="ear", file=upload))
            count = await result_of(claude.messages.count_tokens(model="m", messages=messages))
            conversation = await result_of(sdk.conversations.create())
            said = await result_of(sdk.audio.speech.create(model="tts-1", voice="x", input="Hi"))
            return heard.text, count.input_tokens, conversation.id, said.content
        finally:
            await result_of(sdk.close())
            await result_of(claude.close())

    with recording(sandbox) as recorded:
        assert asyncio.run(work(AUDIO)) == ("Heard", 7, "thing_3", AUDIO)
    assert [call.name for call in recorded.calls] == ["ear", "tts-1"]
    assert names(recorded.run) == ["POST /v1/messages/count_tokens", "POST /v1/conversations"]
    assert AUDIO in api.requests[0].raw
    assert OPENAI_KEY.encode() not in sandbox.stored_bytes()

    with replaying(sandbox, recorded):
        with pytest.raises(openai.BadRequestError, match=r"file\.base64"):
            asyncio.run(work(AUDIO[:-1] + b"!"))
        assert asyncio.run(work(AUDIO)) == ("Heard", 7, "thing_3", AUDIO)
    assert len(api.requests) == 4


def test_a_form_is_the_same_whichever_client_and_boundary_it_has(sandbox, api):
    url = f"{api.url}/v1/audio/transcriptions"

    async def by_aiohttp():
        form = aiohttp.FormData({"model": "ear"})
        form.add_field("file", io.BytesIO(AUDIO), filename="a.wav")
        async with aiohttp.ClientSession() as session, session.post(url, data=form) as response:
            return await response.read()

    with recording(sandbox, api.env) as recorded:
        first = asyncio.run(by_aiohttp())
    with replaying(sandbox, recorded, api.env):
        again = requests.post(url, {"model": "ear"}, files={"file": ("a.wav", AUDIO)})
    assert (again.content, [AUDIO in got.raw for got in api.requests]) == (first, [True])


def test_files_and_forms_are_replayed_over_tls(sandbox, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    trusted = str(tmp_path / "authority.pem")
    authority.cert_pem.write_to_path(trusted)

    def upload():
        whole = requests.put(f"{shop.url}/a", io.BytesIO(AUDIO), verify=trusted)
        form = requests.post(f"{shop.url}/b", files={"file": AUDIO}, verify=trusted)
        return whole.content, form.content

    with any_server(context) as shop:
        with recording(sandbox, capture_hosts="127.0.0.1") as recorded:
            first = upload()
        with replaying(sandbox, recorded):
            assert upload() == first
    assert [AUDIO in got.raw for got in shop.requests] == [True, True]


def test_geminis_upload_in_two_steps_and_its_token_count_are_replayed(sandbox, api):
    from google import genai

    next_step = {"x-goog-upload-url": f"{api.url}/upload/v1/files/a?upload_id=AHxI1nN2k3j4h5g6f7d8"}
    done = {"x-goog-upload-status": "final"}
    api.answers["/upload/v1/files"] = Reply(body=b"", headers=next_step)
    api.answers["/upload/v1/files/a"] = Reply(body=b'{"file": {"name": "files/a"}}', headers=done)
    api.answers["/v1/models/gemini:countTokens"] = Reply(body=b'{"totalTokens": 4}')

    def work():
        options = {"base_url": api.url, "api_version": "v1"}
        with genai.Client(api_key=OPENAI_KEY, vertexai=False, http_options=options) as sdk:
            file = sdk.files.upload(file=io.BytesIO(AUDIO), config={"mime_type": "audio/wav"})
            return file.name, sdk.models.count_tokens(model="gemini", contents="Hi").total_tokens

    with recording(sandbox) as recorded:
        assert work() == ("files/a", 4)
    with replaying(sandbox, recorded):
        assert work() == ("files/a", 4)
    assert (recorded.calls, len(api.requests)) == ([], 3)

    proxy = Proxy(routes.upstreams([f"GEMINI={api.url}"], {}))
    entrance = proxy.variables()["GEMINI"]
    with proxy.serving():
        headers = requests.post(f"{entrance}/upload/v1/files").headers
    assert headers["x-goog-upload-url"].startswith(f"{entrance}/upload/v1/files/a?")


def test_a_server_that_has_answered_a_call_is_a_models_host_within_its_base_path(sandbox, api):
    with recording(sandbox) as recorded:
        by_urllib("POST", f"{api.url}/llm/v1/before", b"{}", JSON)
        by_urllib("POST", f"{api.url}/llm/v1/chat/completions", CHAT, JSON)
        by_urllib("POST", f"{api.url}/llm/v1/after", b"{}", JSON)
        by_urllib("POST", f"{api.url}/mail/v1/send", b"a private letter", JSON)
    assert [call.name for call in recorded.calls] == ["local", "/llm/v1/after"]
    assert (names(recorded.run), b"private letter" in sandbox.stored_bytes()) == ([], False)


@every_client
def test_a_named_host_is_recorded_and_a_replay_uses_the_records_list(sandbox, shop, send):
    def pay(amount):
        form = {"content-type": "application/x-www-form-urlencoded"}
        return send("POST", f"{shop.url}/v1/charges", b"amount=%d" % amount, form)

    def search(words):
        return send("GET", f"{shop.url}/search?q={words}&api_key=search-key-1357", None, {})

    with recording(sandbox, capture_hosts=[shop.host], max_calls=0) as recorded:
        first = search("tides"), pay(5), pay(5)
    assert names(recorded.run) == ["GET 127.0.0.1/search"] + ["POST 127.0.0.1/v1/charges"] * 2
    assert (recorded.calls, b"search-key-1357" in sandbox.stored_bytes()) == ([], False)

    with replaying(sandbox, recorded):
        assert (search("moons")[0], pay(6)[0]) == (400, 400)
        assert (search("tides"), pay(5), pay(5)) == first
    assert len(shop.requests) == 3

    with replaying(sandbox, recorded, SFA_REPLAY_LIVE="1") as resumed:
        assert (pay(5), pay(5), pay(5)[0]) == (*first[1:], 200)
    assert (len(shop.requests), len(resumed.run.exchanges)) == (4, 3)


def test_a_resume_retries_a_failed_search_but_no_payment_that_may_have_gone_through(sandbox, shop):
    shop.answers["/search"] = Reply(status=503, body=b"Down")
    shop.answers["/pay"] = Reply(after=0)

    def fail():
        with recording(sandbox, capture_hosts=[shop.host]):
            by_urllib("GET", f"{shop.url}/search", None, {})
            by_urllib("POST", f"{shop.url}/pay", b"{}", JSON)

    with pytest.raises(ConnectionError):
        fail()
    shop.answers.clear()

    env = {"SFA_REPLAY": sandbox.line()["meta"]["runId"], "SFA_REPLAY_LIVE": "1"}
    with recording(sandbox, env):
        assert by_urllib("GET", f"{shop.url}/search", None, {})[0] == 200
        status, refusal = by_urllib("POST", f"{shop.url}/pay", b"{}", JSON)
    assert (status, b"may have done its work" in refusal) == (400, True)
    assert [got.path for got in shop.requests] == ["/search", "/pay", "/search"]


def test_no_secret_is_stored_from_an_opaque_body(sandbox, api):
    secret = "a-known-secret-2468"
    api.answers["/v1/files/a"] = Reply(body=b"\xff\0" + secret.encode())
    api.answers["/v1/files/b"] = Reply(body=b'{\n "password": "hunter2hunter2", "size": 3\n}')
    api.answers["/v1/oauth/token"] = Reply(body=b'{"granted": "opaque-grant-9753"}')
    with recording(sandbox, api.env, secrets=[secret]) as recorded:
        for path in api.answers:
            by_httpx("POST", api.url + path, b"\0" + secret.encode(), {})
    binary, text = recorded.run.exchanges.values()
    assert "not stored" in binary.input["base64"]
    assert "not stored" in binary.end_event["outputBase64"]
    assert text.output == {"password": "***", "size": 3}
    stored = sandbox.stored_bytes()
    assert (b"hunter2" in stored, b"opaque-grant" in stored) == (False, False)


SECRET = "violet.tractor.meadow.lantern"
BINARY_WITH_A_SECRET = {
    "bytes": b"\xff\0" + SECRET.encode(),
    "large": b"\xff\0" * 5000 + SECRET.encode(),
    "utf-16": SECRET.encode("utf-16"),
    "gzip": gzip.compress(SECRET.encode(), mtime=0),
}


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("kind", BINARY_WITH_A_SECRET)
def test_binary_bodies_lose_a_secret_whenever_it_is_learnt(sandbox, api, kind, is_late):
    content = BINARY_WITH_A_SECRET[kind]
    api.answers["/v1/files/a"] = Reply(body=content)
    api.answers["/v1/audio/speech"] = Reply(body=content)
    api.answers["/v1/files/plain"] = Reply(body=b"\xff\0 nothing to hide")
    with recording(sandbox, api.env):
        if not is_late:
            os.environ["SERVICE_API_KEY"] = SECRET
        for path in api.answers:
            by_httpx("POST", api.url + path, content, {})
        os.environ["SERVICE_API_KEY"] = SECRET
    os.environ.pop("SERVICE_API_KEY", None)
    stored = sandbox.stored_bytes()
    assert base64.b64encode(content) not in stored
    assert base64.b64encode(b"\xff\0 nothing to hide") in stored


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_labelled_secret_in_an_upload_that_is_not_utf8_is_not_stored(sandbox, api, encoding):
    api.answers["/v1/files"] = Reply(body=b"{}")
    content = '# café\npassword = "Tr0ub4dor&3x"'.encode(encoding)
    with recording(sandbox, api.env) as recorded:
        by_httpx("POST", f"{api.url}/v1/files", content, {})
    (upload,) = recorded.run.exchanges.values()
    assert "not stored" in upload.input["base64"]


@pytest.mark.parametrize(
    ("address", "url"),
    [("gpu-box/llm", "http://gpu-box:11434/llm"), (":8000", "http://127.0.0.1:8000")],
)
def test_ollamas_short_addresses_name_a_models_host(address, url):
    assert hosts.base_urls_in_variables({"OLLAMA_HOST": address}) == [url]


def test_only_mistrals_conversations_run_a_model():
    def may_run(host):
        request = HttpRequest("POST", f"https://{host}/v1/conversations", {}, b"{}")
        return hosts.may_run_a_model(request)

    assert (may_run("api.mistral.ai"), may_run("api.openai.com")) == (True, False)


def test_an_sdks_traces_do_not_fail_a_replay(sandbox, api):
    with recording(sandbox, api.env) as recorded:
        by_httpx("POST", f"{api.url}/v1/chat/completions", CHAT, JSON)
    with replaying(sandbox, recorded, api.env):
        assert by_httpx("POST", f"{api.url}/v1/traces/ingest", b"{}", JSON)[0] == 200
    assert (len(api.requests), sandbox.lines()[-1]["meta"]["replay"]["refused"]) == (1, 0)


@pytest.mark.parametrize(
    ("entry", "url", "is_named"),
    [
        ("api.shop.example", "https://API.shop.example/v1/pay", True),
        ("shop.example", "https://api.shop.example/", False),
        ("shop.example", "https://shop.example.evil.example/", False),
        ("*.shop.example", "https://api.shop.example/", True),
        ("shop.example:443", "https://shop.example/", True),
        ("shop.example:8443", "https://shop.example/", False),
        ("https://shop.example/v1/", "https://shop.example/v1/pay", True),
        ("https://shop.example/v1", "https://shop.example/v10/pay", False),
        ("[::1]:80", "http://[::1]/", True),
        ("[broken", "https://shop.example/", False),
    ],
)
def test_what_an_entry_of_capture_hosts_names(entry, url, is_named):
    assert hosts.entry_naming(url, [entry]) == (entry if is_named else None)


@pytest.mark.parametrize(
    ("path", "may_run"),
    [
        ("/v1/batches", True),
        ("/v1/threads/t/runs", True),
        ("/v1beta/models/m:newThing", True),
        ("/v1/batches/b/cancel", False),
        ("/v1/threads/t/messages", False),
        ("/v1/responses/input_tokens", False),
        ("/v1beta/models/m:countTokens", False),
        ("/upload/v1beta/files", False),
        ("/api/show", False),
    ],
)
def test_which_posts_may_run_a_model(path, may_run):
    assert (
        hosts.may_run_a_model(HttpRequest("POST", f"http://llm.example{path}", {}, b"")) == may_run
    )
