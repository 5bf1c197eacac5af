import asyncio
import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import httpx2
import openai
import pytest

import sfa_logging
from sfa_logging._llm import answer, request
from sfa_logging._llm.messages import reply_messages, request_messages
from tests.support.llm_calls import APIS, ASK, MODELS, call, call_async, client, create, recording
from tests.support.llm_server import FORMATS, LlmServer, Reply

every_api = pytest.mark.parametrize("api", APIS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
SDK_ERRORS = (openai.APIError, anthropic.APIError, httpx.HTTPError, httpx2.HTTPError)
RICH = Reply("Zoë looks it up 🔎", [("search", {"q": "a b"}), ("now", {})], cached_tokens=40)
BODY = {"model": "local", "messages": []}


def text_of(span):
    return "".join(message.content for message in reply_messages(span.output))


@every_api
@streamed_or_not
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_call_is_recorded_and_the_caller_sees_no_difference(
    sandbox, server, api, stream, is_async
):
    def ask(target):
        target.script(RICH)
        if is_async:
            return asyncio.run(call_async(api, target, stream=stream))
        return call(api, target, stream=stream)

    with LlmServer() as other:
        bare = ask(other)
    with recording(sandbox) as recorded:
        assert ask(server) == bare

    (span,), (received,) = recorded.calls, server.requests
    assert received.raw == other.requests[0].raw
    assert (span.name, span.status, span.input) == (MODELS[api], "ok", received.body)
    whole = FORMATS[received.path.rpartition("/")[2]].body(RICH, received.body, 1)
    assert span.output == whole
    assert (span.input_tokens, span.output_tokens) == (100, 20)
    expected = {
        "provider": "anthropic" if api == "messages" else "openai",
        "api": api,
        "url": server.url + received.path,
        "stream": stream,
        "statusCode": 200,
        "finishReason": "tool_calls",
        "toolCallsEmitted": 2,
        "responseId": whole["id"],
        "responseModel": MODELS[api],
        "usage": whole["usage"],
    }
    assert {key: span.attributes[key] for key in expected} == expected
    assert len(span.end_event.get("events", ())) == (len(bare) + (api == "chat") if stream else 0)


@streamed_or_not
def test_the_older_http_library_is_captured_too(sandbox, server, stream):
    async def ask_async():
        async with client("chat", server, is_async=True, http_client=httpx.AsyncClient()) as sdk:
            result = await create("chat", sdk, stream=stream)
            return [part async for part in result] if stream else result

    with recording(sandbox) as recorded:
        list(create("chat", client("chat", server, http_client=httpx.Client()), stream=stream))
        asyncio.run(ask_async())
    assert [text_of(span) for span in recorded.calls] == ["Reply 1", "Reply 2"]


@every_api
def test_every_attempt_is_visible(sandbox, server, api):
    server.script(Reply("Slow down", status=429), Reply("Broken", status=500), "Fine")
    with recording(sandbox) as recorded:
        call(api, server, retries=2)
    seen = [(span.attributes["attempt"], span.problem) for span in recorded.calls]
    assert seen == [(1, "HTTP 429: Slow down"), (2, "HTTP 500: Broken"), (3, None)]
    assert recorded.run.usage.unpriced_calls == 0


@every_api
@pytest.mark.parametrize(
    ("reply", "stream", "problem"),
    [
        (Reply("No such model", status=404), False, "HTTP 404: No such model"),
        (Reply(status=502, body=b"<h1>Bad gateway</h1>"), True, "HTTP 502: <h1>Bad gateway</h1>"),
        (Reply(after=0, then="cut"), False, "RemoteProtocolError"),
        (Reply("One two three four", after=4, then="cut"), True, "RemoteProtocolError"),
        (Reply("One two three four", after=4, then="error"), True, "Overloaded"),
        (Reply("One two three four", after=4, then="end"), True, "not a whole reply"),
        (Reply(after=0), False, "ReadTimeout"),
    ],
    ids=["refused", "html", "dropped", "cut", "error-event", "ends-early", "timeout"],
)
def test_a_failure_is_recorded_and_the_sdk_acts_as_it_would(
    sandbox, server, api, reply, stream, problem
):
    def outcome(target):
        target.script(reply)
        try:
            return call(api, target, stream=stream, timeout=0.05 if "Timeout" in problem else 60)
        except SDK_ERRORS as error:
            return type(error), str(error).replace(target.url[7:], "host"), type(error.__cause__)

    with LlmServer() as other:
        bare = outcome(other)
    with recording(sandbox) as recorded:
        assert outcome(server) == bare
    (span,) = recorded.calls
    assert span.status == "error"
    assert problem in span.problem
    if reply.after:
        assert text_of(span) in ("One ", "One two ", "One two thre")
        assert span.output_tokens in (1, 2, 3)
    if reply.after or "Timeout" in problem:
        assert (span.usage.estimated_calls, span.cost > 0) == (1, True)
    else:
        assert (span.input_tokens, span.cost) == (None, None)


@every_api
@pytest.mark.parametrize("is_packed", [False, True], ids=["plain", "gzip"])
def test_no_chunk_is_held_back_and_a_stream_left_early_is_kept(sandbox, server, api, is_packed):
    server.script(Reply("One two three four", after=4, gzip=is_packed))
    with recording(sandbox) as recorded, create(api, client(api, server), stream=True) as stream:
        for _ in range(4):  # The server sends nothing more until the test is over.
            next(stream)
    (span,) = recorded.calls
    assert (span.status, len(span.end_event["events"])) == ("cancelled", 4)
    assert text_of(span).startswith("One ")


def test_a_stream_is_complete_at_its_last_event_without_the_gzip_trailer(sandbox, server):
    server.script(Reply("Hi", gzip=True, after=4, then="cut"))
    with recording(sandbox) as recorded, httpx.Client() as http:
        url, body = f"{server.url}/v1/chat/completions", {**BODY, "stream": True}
        with http.stream("POST", url, json=body) as response:
            next(line for line in response.iter_lines() if "[DONE]" in line)
    assert [(span.status, text_of(span)) for span in recorded.calls] == [("ok", "Hi")]


@every_api
def test_a_cancelled_task_keeps_its_partial_reply(sandbox, server, api):
    async def cancel_in_the_middle():
        has_begun = asyncio.Event()

        async def read():
            async with client(api, server, is_async=True) as sdk:
                count = 0
                async for _ in await create(api, sdk, stream=True):
                    if (count := count + 1) == 4:
                        has_begun.set()

        task = asyncio.create_task(read())
        await has_begun.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    server.script(Reply("One two three four", after=4))
    with recording(sandbox) as recorded:
        asyncio.run(cancel_in_the_middle())
    (span,) = recorded.calls
    assert (span.status, text_of(span)[:4]) == ("cancelled", "One ")


def test_a_stream_that_is_open_at_exit_is_kept(sandbox, server):
    server.script(Reply("One two three four", after=2))
    code = """
        body = {"model": "local", "messages": [], "stream": True}
        http = httpx.Client(base_url=os.environ["OPENAI_BASE_URL"], verify=False)
        response = http.send(http.build_request("POST", "chat/completions", json=body), stream=True)
        lines = response.iter_lines()
        next(line for line in lines if "One" in line)
    """
    sandbox.write("asking.py", ASK)
    done = sandbox.run("\n        from asking import *" + code, env={"SFA_LOGGING_RECORD": 1})
    assert (done.returncode, done.stderr) == (0, "")
    (span,) = sfa_logging.History(sandbox.log).load(sandbox.line()["meta"]["runId"]).calls
    assert (span.status, text_of(span)) == ("unfinished", "One ")


def test_concurrent_calls_are_paired_with_their_own_answers(sandbox, server):
    async def gathered():
        return await asyncio.gather(*(call_async("chat", server, f"task {n}") for n in range(6)))

    with recording(sandbox) as recorded:
        sdk = client("chat", server)
        with sfa_logging.current_run().node("opener"):
            streams = [create("chat", sdk, f"later {n}", stream=True) for n in range(3)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: create("chat", sdk, f"thread {n}"), range(6)))
            asyncio.run(gathered())
            list(pool.map(list, reversed(streams)))
    asked = [request_messages(received.body)[0].content for received in server.requests]
    pairs = {request_messages(span.input)[0].content: text_of(span) for span in recorded.calls}
    assert pairs == {text: f"Reply {number}" for number, text in enumerate(asked, 1)}
    assert [span.parent and span.parent.name for span in recorded.calls[2:4]] == ["opener", None]
    assert (recorded.run.usage.calls, recorded.run.input_tokens) == (15, 1500)
    assert len({span.attributes["requestId"] for span in recorded.calls}) == 15


def test_a_call_in_an_invocation_belongs_to_it(sandbox, server):
    with recording(sandbox) as recorded, sfa_logging.invocation("a question"):
        call("chat", server)
    assert [line["meta"].get("inputTokens") for line in sandbox.lines()] == [100, None]
    assert recorded.calls == []


def test_a_call_inside_a_manual_span_counts_once_at_its_own_price(sandbox, server):
    server.script(Reply("Hi", cached_tokens=50))
    prices = {"gpt-4o": {"input": 10, "cacheRead": 1, "output": 0}}
    with recording(sandbox, prices=prices) as recorded:
        manual = sfa_logging.current_run().llm("gpt-4o")
        with manual:
            manual.set_output(call("chat", server), input_tokens=100, output_tokens=20)
    run = recorded.run
    assert (run.usage.calls, run.input_tokens, run.cost) == (1, 100, 0.00055)


def test_a_stream_without_usage_has_estimated_tokens(sandbox, server):
    with recording(sandbox) as recorded:
        call("chat", server, stream=True, stream_options={})
    (span,) = recorded.calls
    assert (span.status, span.input_tokens, span.output_tokens) == ("ok", 9, 2)
    assert span.attributes["estimated"] is True


def test_other_traffic_is_left_alone(sandbox, server):
    with recording(sandbox) as recorded, httpx.Client(base_url=server.url) as http:
        client("chat", server).models.list()
        http.post("/v1/files", files={"file": b"content"})
        http.get("/v1/chat/completions")
        for path in ("/sms/messages", "/survey/responses", "/v1/threads/1/messages"):
            assert http.post(path, data={"to": "someone"}).status_code == 200
            server.script(Reply(body=b"{}"))
            assert http.post(path, json={"role": "user", "content": "Hi"}).json() == {}
    assert recorded.calls == []


def test_a_redirect_is_followed_and_both_requests_are_whole(sandbox, server):
    server.script(Reply(status=307, body=b"", headers={"location": "/v2/chat/completions"}), "Hi")
    with recording(sandbox) as recorded:
        call("chat", server)
    assert [span.problem for span in recorded.calls] == ["HTTP 307", None]
    assert [span.input for span in recorded.calls] == [server.requests[0].body] * 2


def test_a_body_that_can_be_read_only_once_is_sent_unharmed(sandbox, server):
    content = json.dumps(BODY).encode()
    with recording(sandbox) as recorded:
        headers = {"content-length": str(len(content))}
        httpx.post(f"{server.url}/v1/chat/completions", content=iter([content]), headers=headers)
    (span,) = recorded.calls
    assert (server.requests[0].raw, text_of(span)) == (content, "Reply 1")
    assert span.input.startswith("[not stored: ")


def test_a_mock_transport_and_the_elapsed_time_still_work(sandbox, server):
    body = {"choices": [{"message": {"content": "Mocked"}, "finish_reason": "stop"}]}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=body))
    with recording(sandbox) as recorded:
        for options in ({"transport": transport}, {}):
            with httpx2.Client(base_url=server.url, **options) as http:
                response = http.post("/v1/chat/completions", json=BODY)
    assert response.elapsed.total_seconds() > 0
    assert [text_of(span) for span in recorded.calls] == ["Mocked", "Reply 1"]


@pytest.mark.parametrize("is_packed", [False, True], ids=["plain", "gzip"])
def test_bodies_past_the_limit_are_noted_and_not_stored(sandbox, server, monkeypatch, is_packed):
    for module in (answer, request):
        monkeypatch.setattr(module, "LARGEST_BODY", 2000)
    server.script(Reply("long " * 1000, gzip=is_packed))
    with recording(sandbox) as recorded:
        (reply,) = call("chat", server, "wide " * 1000)
    (span,) = recorded.calls
    assert reply["choices"][0]["message"]["content"] == "long " * 1000
    assert (span.status, span.input, span.output) == ("ok", *["[not stored: over 100 MB]"] * 2)


@pytest.mark.parametrize(
    "reply",
    [
        Reply(body=b"\xff\xfe not JSON"),
        Reply(body=b'{"a":' * 100_000),
        Reply(
            body=gzip.compress(b'{"id": 1}')[:-15] + b"junk", headers={"content-encoding": "gzip"}
        ),
    ],
    ids=["binary", "deep", "broken-gzip"],
)
def test_an_answer_that_makes_no_sense_is_an_error_without_a_warning(
    sandbox, server, capsys, reply
):
    server.script(reply)
    with recording(sandbox) as recorded:
        url = f"{server.url}/v1/chat/completions"
        with httpx.stream("POST", url, json=BODY) as response:
            assert b"".join(response.iter_raw()) == reply.body
    assert [span.status for span in recorded.calls] == ["error"]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "target",
    [
        "interception.recognise",
        "exchange.Exchange.take_head",
        "exchange.AnswerReader.answer",
        "llm_calls.account_for",
    ],
)
@pytest.mark.warns("cannot (capture|record)")
def test_a_fault_in_capture_is_one_warning(sandbox, server, monkeypatch, capsys, target):
    with recording(sandbox):
        monkeypatch.setattr(f"sfa_logging._capture.{target}", None)
        replies = [call("chat", server) for _ in range(2)]
    assert [reply["id"] for (reply,) in replies] == ["chatcmpl-1", "chatcmpl-2"]
    assert capsys.readouterr().err.count("[sfa] warning") == 1


def test_the_patches_are_only_there_while_capturing(sandbox, server):
    original = httpx2.Client._send_single_request
    with recording(sandbox, capture=False) as recorded:
        assert httpx2.Client._send_single_request is original
        call("chat", server)
    assert recorded.calls == []
    with recording(sandbox):
        assert httpx2.Client._send_single_request is not original
    assert httpx2.Client._send_single_request is original


@pytest.mark.parametrize("is_recording", [False, True])
def test_nothing_is_imported_before_it_is_needed(sandbox, is_recording):
    code = """
        import sys
        print(sorted({"httpx", "httpx2", "openai", "anthropic", "genai_prices"} & set(sys.modules)))
        import httpx
        print(hasattr(httpx.Client._send_single_request, "__wrapped__"))
        print(any("sfa_logging._capture" in name for name in sys.modules))
    """
    done = sandbox.run(code, env={"SFA_LOGGING_RECORD": int(is_recording)})
    assert done.stdout.split() == ["[]", str(is_recording), str(is_recording)]
