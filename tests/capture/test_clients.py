"""The HTTP clients other than httpx, each held to the same promises."""

import asyncio
import http.client
import io
import json
import socket
import ssl
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import islice
from urllib.parse import urlsplit

import aiohttp
import pytest
import requests
import responses
import urllib3
import vcr

import sfa_logging
from sfa_logging._llm.messages import reply_messages
from tests.support.llm_calls import recording, replaying
from tests.support.llm_server import OPENAI_KEY, Reply
from tests.support.networks import closed_port, forward_proxy, tls_server
from tests.support.timeouts import timeouts_only_once

PATH = "/v1/chat/completions"
HEADERS = {"content-type": "application/json", "authorization": f"Bearer {OPENAI_KEY}"}
WORDS = "One two three four"


def body_of(text="Hello", **more):
    messages = [{"role": "user", "content": text}]
    return json.dumps({"model": "local", "messages": messages, **more}).encode()


def trusting(server):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if hasattr(server, "ca_file"):
        context.load_verify_locations(server.ca_file)
    return context


# Each client posts a body, and yields the status and then the pieces as they come.


def by_http_client(server, url, body, timeout):
    place = urlsplit(url)
    secure = partial(http.client.HTTPSConnection, context=trusting(server))
    kind = secure if place.scheme == "https" else http.client.HTTPConnection
    with closing(kind(place.netloc, timeout=timeout)) as connection:
        connection.request("POST", place.path, body, HEADERS)
        with connection.getresponse() as response:
            yield response.status
            yield from iter(response.read1, b"")


def by_urllib(server, url, body, timeout):
    request = urllib.request.Request(url, body, HEADERS)
    try:
        response = urllib.request.urlopen(request, timeout=timeout, context=trusting(server))
    except urllib.error.HTTPError as error:
        response = error
    with response:
        yield response.status
        yield from response


def by_requests(server, url, body, timeout):
    options = {"timeout": timeout, "verify": getattr(server, "ca_file", True), "stream": True}
    with requests.post(url, body, headers=HEADERS, **options) as response:
        yield response.status_code
        yield from response.iter_content(None)


def by_aiohttp(server, url, body, timeout):
    async def pieces():
        options = {"ssl": trusting(server), "timeout": aiohttp.ClientTimeout(sock_read=timeout)}
        async with (
            aiohttp.ClientSession(headers=HEADERS) as session,
            session.post(url, data=body, **options) as response,
        ):
            yield response.status
            async for line in response.content:
                yield line

    with closing(asyncio.new_event_loop()) as loop:
        source = pieces()
        try:
            while (piece := loop.run_until_complete(anext(source, None))) is not None:
                yield piece
        finally:
            loop.run_until_complete(source.aclose())


CLIENTS = [by_http_client, by_urllib, by_requests, by_aiohttp]


@pytest.fixture(params=["http", "https"])
def target(request, server, tmp_path):
    with ExitStack() as stack:
        yield stack.enter_context(tls_server(tmp_path)) if request.param == "https" else server


@pytest.fixture(params=CLIENTS, ids=lambda client: client.__name__[3:])
def post(request, target):
    def post(body, *, url=None, timeout=60):
        return request.param(target, url or target.url + PATH, body, timeout)

    post.client = request.param
    return post


def outcome(pieces):
    """Return the status, the content and the kind of error."""
    seen, problem = [], None
    try:
        seen.extend(pieces)
    except Exception as error:
        problem = type(error), type(getattr(error, "reason", None))
    return seen[:1], b"".join(seen[1:]), problem


def text_of(span):
    return "".join(message.content for message in reply_messages(span.output))


@contextmanager
def offline():
    def connect(self, address):
        pytest.fail(f"connected to {address}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", connect)
        yield


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_call_is_recorded_and_replayed_and_the_caller_sees_no_difference(
    sandbox, target, post, stream
):
    body = body_of("Zoë asks", stream=stream, stream_options={"include_usage": True})
    target.script(WORDS, WORDS)
    bare = outcome(post(body))
    first = target.requests.pop()
    with recording(sandbox) as recorded:
        assert outcome(post(body)) == bare

    (span,) = recorded.calls
    assert target.requests == [first]
    assert (span.status, span.input, text_of(span)) == ("ok", json.loads(body), WORDS)
    assert (span.input_tokens, span.attributes["url"]) == (100, target.url + PATH)
    assert OPENAI_KEY.encode() not in sandbox.stored_bytes()

    with offline(), replaying(sandbox, recorded) as replayed:
        status, content, problem = outcome(post(body))
        refused = outcome(post(body_of("Something else")))
    assert (status, content.replace(b" ", b""), problem) == (
        [200],
        bare[1].replace(b" ", b""),
        None,
    )
    assert (refused[0], b"not sent" in refused[1]) == ([400], True)
    assert [(call.status, text_of(call)) for call in replayed.calls[:1]] == [("ok", WORDS)]


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (Reply("No such model", status=404), "HTTP 404: No such model"),
        (Reply(status=500, body=b""), "HTTP 500"),
        (Reply(after=0, then="cut"), "Disconnected"),
        (Reply(WORDS, after=4, then="cut"), "IncompleteRead|PayloadError"),
        (Reply(WORDS, after=4, then="error"), "Overloaded"),
        (Reply(WORDS, after=4, then="end"), "not a whole reply"),
        (Reply(after=0), "Timeout"),
        (Reply(WORDS, after=4), "Timeout"),
    ],
    ids=["404", "empty", "dropped", "cut", "error-event", "ends-early", "silent", "stalls"],
)
def test_a_failure_is_recorded_and_the_client_raises_what_it_would(
    sandbox, target, post, reply, problem
):
    def ask():
        target.stalled.clear()
        with timeouts_only_once(target.stalled.is_set):
            status, _, error = outcome(post(body_of(stream=True), timeout=0.05))
        return status, error

    target.script(reply, reply)
    bare = ask()
    with recording(sandbox) as recorded:
        assert ask() == bare
    (span,) = recorded.calls
    assert span.status == "error"
    assert any(word in span.problem for word in problem.split("|")), span.problem
    assert text_of(span) == ("One two thre" if reply.after else "") or reply.status != 200
    with offline(), replaying(sandbox, recorded):
        assert ask() == bare


def test_a_server_that_is_down_is_recorded_and_replayed(sandbox, target, post):
    with closed_port() as down:
        url = down.replace("http", urlsplit(target.url).scheme) + PATH
        bare = outcome(post(body_of(), url=url))
        with recording(sandbox) as recorded:
            assert outcome(post(body_of(), url=url)) == bare
    assert [(span.status, "onnect" in span.problem) for span in recorded.calls] == [("error", True)]
    with offline(), replaying(sandbox, recorded):
        assert outcome(post(body_of(), url=url)) == bare


def test_no_chunk_is_held_back_and_a_stream_left_early_is_kept(sandbox, target, post):
    target.script(Reply(WORDS, after=3))  # The server sends no more until the test is over.
    with recording(sandbox) as recorded, closing(post(body_of(stream=True))) as pieces:
        next(piece for piece in islice(pieces, 1, None) if b"two" in piece)
        if post.client in (by_urllib, by_aiohttp):  # The empty line that ends the event.
            next(pieces)
    assert [(span.status, text_of(span)) for span in recorded.calls] == [("cancelled", "One two ")]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_compressed_answer_is_read(sandbox, server, stream):
    server.script(*[Reply(WORDS, gzip=True)] * 5)

    async def undecoded():
        async with aiohttp.ClientSession(auto_decompress=False) as session:
            await (await session.post(server.url + PATH, data=body_of(stream=stream))).read()

    with recording(sandbox) as recorded:
        for client in CLIENTS:
            list(client(server, server.url + PATH, body_of(stream=stream), 60))
        asyncio.run(undecoded())
    assert [(span.status, text_of(span)) for span in recorded.calls] == [("ok", WORDS)] * 5


def test_a_stream_is_complete_at_its_last_event_without_the_gzip_trailer(sandbox, target, post):
    target.script(Reply("Hi", gzip=True, after=4, then="cut"))
    with recording(sandbox) as recorded:
        outcome(post(body_of(stream=True)))
    assert [(span.status, text_of(span)) for span in recorded.calls] == [("ok", "Hi")]


def test_calls_from_threads_are_paired_with_their_own_answers(sandbox, target, post):
    with recording(sandbox) as recorded, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: list(post(body_of(str(n), stream=True))), range(8)))
    asked = {json.dumps(got.body): f"Reply {n}" for n, got in enumerate(target.requests, 1)}
    assert {json.dumps(span.input): text_of(span) for span in recorded.calls} == asked


def test_other_traffic_is_left_alone_even_in_a_replay(sandbox, target, post):
    def others():
        target.script(Reply(body=b"{}"))
        upload = outcome(post(b"file", url=f"{target.url}/upload"))
        return upload, outcome(post(b'{"to": "someone"}', url=f"{target.url}/sms/messages"))

    bare = others()
    with recording(sandbox) as recorded:
        assert others() == bare
        list(post(body_of()))
    with replaying(sandbox, recorded) as replayed:
        assert others() == bare
    assert (len(recorded.calls), replayed.calls) == (1, [])


def test_every_attempt_and_redirect_on_a_kept_connection_is_visible(sandbox, target):
    moved = Reply(status=307, body=b"", headers={"location": "/v2/chat/completions"})
    target.script(Reply("Slow down", status=429), Reply("Broken", status=500), moved, "Fine")
    retries = urllib3.Retry(status_forcelist=[429, 500], allowed_methods=None)

    def ask():
        with urllib3.PoolManager(ssl_context=trusting(target), retries=retries) as pool:
            return pool.request("POST", target.url + PATH, body=body_of()).json()["id"]

    with recording(sandbox) as recorded:
        assert ask() == "chatcmpl-4"
    problems = ["HTTP 429: Slow down", "HTTP 500: Broken", "HTTP 307", None]
    assert [span.problem for span in recorded.calls] == problems


def test_a_kept_connection_serves_other_traffic_around_a_playback(sandbox, target):
    def work():
        with requests.Session() as session:
            send = partial(session.request, verify=getattr(target, "ca_file", True))
            steps = [("GET", "/status", None), ("POST", PATH, body_of())] * 2
            return [send(how, target.url + path, data=data).json() for how, path, data in steps]

    with recording(sandbox) as recorded:
        first = work()
    with replaying(sandbox, recorded):
        assert work() == first
    assert len(target.requests) == 2


@pytest.mark.parametrize("client", [by_urllib, by_requests], ids=["urllib", "requests"])
def test_a_call_through_the_users_proxy_has_its_own_url(sandbox, target, client, monkeypatch):
    with forward_proxy() as proxy:
        monkeypatch.setenv(f"{urlsplit(target.url).scheme}_proxy", proxy.url)
        with recording(sandbox) as recorded:
            list(client(target, target.url + PATH, body_of(), 60))
    seen = [(span.attributes["url"], text_of(span)) for span in recorded.calls]
    assert (seen, len(proxy.heads)) == ([(target.url + PATH, "Reply 1")], 1)
    with offline(), replaying(sandbox, recorded):
        assert b"Reply 1" in outcome(client(target, target.url + PATH, body_of(), 60))[1]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    "read",
    [
        lambda response: response.read(),
        lambda response: b"".join(iter(partial(response.read, 7), b"")),
        lambda response: b"".join(response.readlines()),
        lambda response: io.BufferedReader(response, 16).read1(1 << 20) + response.read(),
        lambda response: response.peek(1) and response.read(),
    ],
    ids=["all", "pieces", "lines", "into", "peek"],
)
def test_however_a_response_is_read_it_is_recorded_once(sandbox, server, read, stream):
    server.script(WORDS)
    with recording(sandbox) as recorded:
        response = urllib.request.urlopen(server.url + PATH, body_of(stream=stream))
        assert type(response) is http.client.HTTPResponse
        kept = io.BufferedReader(response)  # It would close the response once collected.
        assert b"chatcmpl-1" in read(response)
        kept.close()
    assert [(span.status, text_of(span)) for span in recorded.calls] == [("ok", WORDS)]


def test_a_body_from_a_file_or_in_pieces_is_sent_unharmed(sandbox, server):
    body = body_of("wide " * 10_000)

    async def from_a_file():
        async with aiohttp.ClientSession() as session:
            await (await session.post(server.url + PATH, data=io.BytesIO(body))).read()

    with recording(sandbox) as recorded:
        requests.post(server.url + PATH, data=io.BytesIO(body))
        with closing(http.client.HTTPConnection(server.url[7:])) as connection:
            connection.putrequest("POST", PATH)
            connection.putheader("content-length", len(body))
            connection.endheaders()
            connection.send(iter([body[:10], body[10:]]))
            connection.getresponse().read()
        asyncio.run(from_a_file())
    assert [received.raw for received in server.requests] == [body] * 3
    assert [text_of(span) for span in recorded.calls] == ["Reply 1", "Reply 2", "Reply 3"]
    assert recorded.calls[0].input == json.loads(body)


def test_aiohttp_tasks_are_paired_and_one_that_is_cancelled_keeps_its_part(sandbox, server):
    async def ask(session, text):
        async with session.post(server.url + PATH, data=body_of(text, stream=True)) as response:
            assert isinstance(response.content, aiohttp.StreamReader)
            async for line in response.content:
                if b"two" in line:
                    asyncio.current_task().cancel()

    async def main():
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(ask(session, str(n)) for n in range(5)))
            server.script(Reply(WORDS, after=3))
            await asyncio.wait([asyncio.create_task(ask(session, "last"))])

    with recording(sandbox) as recorded:
        asyncio.run(main())
    *whole, last = recorded.calls
    asked = {json.dumps(got.body): f"Reply {n}" for n, got in enumerate(server.requests[:5], 1)}
    assert {json.dumps(span.input): text_of(span) for span in whole} == asked
    assert (last.status, text_of(last)) == ("cancelled", "One two ")


def test_a_long_stream_is_replayed_through_aiohttps_flow_control(sandbox, server):
    server.script("word" * 5000)
    ask = partial(by_aiohttp, server, server.url + PATH, body_of(stream=True), 60)
    with recording(sandbox) as recorded:
        count = len(list(ask()))
    with replaying(sandbox, recorded) as replayed:
        assert len(list(ask())) == count
    assert [(span.status, text_of(span)) for span in replayed.calls] == [("ok", "word" * 5000)]


@pytest.mark.parametrize("is_first", [False, True], ids=["after-us", "before-us"])
def test_vcrpy_records_and_plays_its_cassettes(sandbox, target, post, tmp_path, is_first):
    def ask():
        with ExitStack() as stack:
            cassette = vcr.use_cassette(str(tmp_path / "cassette.yaml"))
            ours = recording(sandbox)
            entered = map(stack.enter_context, (cassette, ours) if is_first else (ours, cassette))
            recorded = list(entered)[is_first]
            status, content, problem = outcome(post(body_of()))
        return (status, json.loads(content)["id"], problem), len(recorded.calls)

    assert [ask(), ask()] == [(([200], "chatcmpl-1", None), calls) for calls in (1, 0)]


def test_responses_still_mocks(sandbox, server):
    with recording(sandbox), responses.RequestsMock() as mock:
        mock.post(server.url + PATH, json={"mocked": True})
        assert requests.post(server.url + PATH, body_of()).json() == {"mocked": True}
    assert server.requests == []


OTHERS_PATCHES = """
import sys
if "gevent" in sys.argv:
    from gevent import monkey
    monkey.patch_all()
import aiohttp, asyncio, requests, sfa_logging
from concurrent.futures import ThreadPoolExecutor
from opentelemetry.instrumentation.aiohttp_client import AioHttpClientInstrumentor
from opentelemetry.instrumentation.urllib3 import URLLib3Instrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
url, authority = sys.argv[1:3]
body = {"model": "local", "messages": []}
provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
tracers = [URLLib3Instrumentor(), AioHttpClientInstrumentor()]
if "early" in sys.argv:
    sfa_logging.configure(record=True)
for tracer in tracers:
    tracer.instrument(tracer_provider=provider)
if "early" not in sys.argv:
    sfa_logging.configure(record=True)
async def ask_async():
    async with aiohttp.ClientSession() as session:
        await (await session.post(url, json=body, ssl=False)).read()
def ask():
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: requests.post(url, json=body, verify=authority), range(3)))
    asyncio.run(ask_async())
ask()
for tracer in tracers:
    tracer.uninstrument()
ask()
print(len(exporter.get_finished_spans()))
"""


@pytest.mark.parametrize("ways", ["early", "gevent"])
def test_opentelemetry_and_gevent_keep_working(sandbox, server, tmp_path, ways):
    with tls_server(tmp_path) as secure:
        done = sandbox.run(OTHERS_PATCHES, secure.url + PATH, secure.ca_file, ways, set_up="")
    assert (done.stdout, done.stderr) == ("4\n", "")
    assert ["traceparent" in got.headers for got in secure.requests] == [True] * 4 + [False] * 4
    calls = sfa_logging.History(sandbox.log).load(sandbox.line()["meta"]["runId"]).calls
    assert sorted(map(text_of, calls)) == [f"Reply {number}" for number in range(1, 9)]


def test_a_stream_that_is_open_at_exit_is_kept(sandbox, server):
    server.script(Reply(WORDS, after=2))
    code = f"""
        import urllib.request
        response = urllib.request.urlopen({server.url + PATH!r}, {body_of(stream=True)!r})
        next(line for line in response if b"One" in line), next(response)
    """
    done = sandbox.run(code, env={"SFA_LOGGING_RECORD": 1})
    assert (done.returncode, done.stderr) == (0, "")
    (span,) = sfa_logging.History(sandbox.log).load(sandbox.line()["meta"]["runId"]).calls
    assert (span.status, text_of(span)) == ("unfinished", "One ")


@pytest.mark.parametrize("is_recording", [False, True])
def test_a_client_is_patched_only_while_recording_and_never_imported(every_python, is_recording):
    code = """
        import sys
        print(sorted({"aiohttp", "http.client", "urllib3"} & set(sys.modules)))
        import http.client
        print(hasattr(http.client.HTTPConnection.send, "__wrapped__"))
    """
    done = every_python.run(code, env={"SFA_LOGGING_RECORD": int(is_recording)})
    assert done.stdout.split() == ["[]", str(is_recording)]


def test_urllib_is_recorded_and_replayed_on_every_python(every_python, server):
    code = f"""
        import urllib.request
        for body in ({body_of()!r}, {body_of(stream=True)!r}):
            print(len(list(urllib.request.urlopen({server.url + PATH!r}, body))))
    """
    first = every_python.run(code, env={"SFA_LOGGING_RECORD": 1})
    again = every_python.run(code, env={"SFA_REPLAY": every_python.line()["meta"]["runId"]})
    assert (first.stdout, again.stdout, len(server.requests)) == ("1\n10\n", "1\n10\n", 2)
