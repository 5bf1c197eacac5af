"""A call that states no usage, has no price or outlives its invocation does not pass the budget."""

import gc
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import openai
import pytest

import sfa_logging
from tests.support.any_server import any_server
from tests.support.llm_calls import call, client, create, recording
from tests.support.llm_server import Reply
from tests.support.replays import RefusedError, ask

A_CENT_A_CALL = {"SFA_LOGGING_PRICES": '{"local": {"input": 100, "output": 0}}'}
A_DOLLAR_A_TOKEN = {"SFA_LOGGING_PRICES": '{"local": {"input": 1000000, "output": 0}}'}
STREAM = {"model": "local", "messages": [{"role": "user", "content": "Hello"}], "stream": True}


def without_usage(server):
    call("chat", server, model="local", stream=True, stream_options={})


def left_early(server):
    server.script(Reply("One two three", after=2))
    with client("chat", server) as sdk, create("chat", sdk, model="local", stream=True) as stream:
        next(stream)


def timed_out(server):
    server.script(Reply(after=0))
    with pytest.raises(openai.APITimeoutError):
        call("chat", server, model="local", timeout=openai.Timeout(60, read=0.05))


def dropped_unread(server):
    with httpx.Client(verify=False) as http:
        request = http.build_request("POST", f"{server.url}/v1/chat/completions", json=STREAM)
        http.send(request, stream=True)
        gc.collect()


@pytest.mark.parametrize("spend", [without_usage, left_early, timed_out, dropped_unread])
def test_unstated_usage_is_charged_by_an_estimate(sandbox, server, spend):
    with recording(sandbox, A_DOLLAR_A_TOKEN, max_cost_usd=1) as recorded:
        spend(server)
        with pytest.raises(openai.BadRequestError, match="is used up"):
            call("chat", server, model="local")
    assert recorded.calls[0].attributes["estimated"] is True


@pytest.mark.warns("cannot see a call to mystery, and will refuse the next")
def test_an_unpriced_model_is_refused_from_its_second_call_and_others_go_on(sandbox, server):
    server.script(Reply("Overloaded", status=500))
    with recording(sandbox, max_cost_usd=1):
        with pytest.raises(openai.InternalServerError):
            call("chat", server, model="mystery")
        call("chat", server, model="mystery")
        with pytest.raises(openai.BadRequestError, match=r'give "mystery" a price in .*`prices`'):
            call("chat", server, model="mystery")
        call("chat", server, model="gpt-4o")
    assert len(server.requests) == 3


@pytest.mark.warns("cannot see a call to gpt-4o")
def test_without_the_cost_extra_the_refusal_names_it(sandbox, server, monkeypatch):
    monkeypatch.setattr("sfa_logging._llm.list_prices.library_folder", lambda: None)
    with recording(sandbox, max_cost_usd=1):
        call("chat", server)
        with pytest.raises(openai.BadRequestError, match=r"install sfa-logging\[cost\]"):
            call("chat", server)


@pytest.mark.warns("cannot see a call to tts-1")
@pytest.mark.parametrize(
    ("prices", "statuses"), [({}, [200, 400]), ({"input": 0, "output": 0}, [200, 200])]
)
def test_a_call_without_tokens_is_refused_unless_it_is_declared_free(
    sandbox, server, prices, statuses
):
    url = f"{server.url}/v1/audio/speech"
    with recording(sandbox, max_cost_usd=1, prices={"tts-1": prices} if prices else {}):
        answers = [httpx.post(url, json={"model": "tts-1"}, verify=False) for _ in range(2)]
    assert [answer.status_code for answer in answers] == statuses
    assert prices or "the price 0" in answers[1].text


def post_all(sandbox, paths, body, **options):
    """Under a limit on cost, send one body to each of a model server's paths."""
    with (
        any_server() as api,
        recording(sandbox, {"OPENAI_BASE_URL": f"{api.url}/v1"}, max_cost_usd=1, **options),
        httpx.Client(verify=False) as http,
    ):
        return [http.post(f"{api.url}/v1/{path}", json=body) for path in paths]


@pytest.mark.warns("cannot see a call to gpt-4o at /v1/appraise")
def test_an_unpriced_endpoint_does_not_block_the_model_that_it_names(sandbox):
    paths = ["appraise", "chat/completions", "appraise"]
    body = {"model": "gpt-4o", "messages": []}
    answers = post_all(sandbox, paths, body)
    assert [answer.status_code for answer in answers] == [200, 200, 400]
    assert 'giving "/v1/appraise" the price 0' in answers[2].json()["error"]["message"]

    answers = post_all(sandbox, paths, body, prices={"/v1/appraise": {"input": 0, "output": 0}})
    assert [answer.status_code for answer in answers] == [200, 200, 200]


@pytest.mark.parametrize(
    "path", ["tokenizers/estimate-token-count", "tokenize-text", "utils/token_counter"]
)
def test_token_counts_are_never_refused(sandbox, path):
    answers = post_all(sandbox, [path, path], {"model": "gpt-4o", "messages": []})
    assert [answer.status_code for answer in answers] == [200, 200]


@pytest.mark.warns(r"cannot see a call to /v1/threads/\*/runs")
def test_a_new_id_in_the_path_does_not_pass_the_budget(sandbox):
    paths = [f"threads/thread_Zx81QpLm{number}/runs" for number in range(2)]
    answers = post_all(sandbox, paths, {"assistant_id": "asst_1"})
    assert [answer.status_code for answer in answers] == [200, 400]


def test_the_cost_passes_its_limit_by_no_more_than_the_calls_in_flight(sandbox):
    def attempt(number):
        with suppress(RefusedError):
            return ask("x", "live")

    with recording(sandbox, A_DOLLAR_A_TOKEN) as alone:
        ask("x")
    one_call = alone.run.cost
    limit = 10 * one_call
    with recording(sandbox, A_DOLLAR_A_TOKEN, max_cost_usd=limit), ThreadPoolExecutor(4) as pool:
        sent = list(pool.map(attempt, range(60))).count("live")
    assert 10 <= sent <= 10 + 3


def handle(sdk):
    """A web handler, whose stream is read only after it has returned."""
    with sfa_logging.invocation("Hi") as request:
        request.set_output("streaming")
        return create("chat", sdk, model="local", stream=True)


def test_a_stream_that_outlives_its_invocation_is_whole_everywhere(sandbox, server):
    with recording(sandbox, A_CENT_A_CALL, max_cost_usd=0.04), client("chat", server) as sdk:
        for _ in range(4):
            reader = threading.Thread(target=list, args=[handle(sdk)])
            reader.start()
            reader.join()
        with pytest.raises(openai.BadRequestError, match="is used up"):
            handle(sdk)
        lines = sandbox.lines()[:4]

    assert [(line["exitCode"], line["meta"]["costUsd"]) for line in lines] == [(0, 0.01)] * 4
    (first,) = sfa_logging.History(sandbox.log).load(lines[0]["meta"]["runId"]).calls
    assert (first.status, first.output["choices"][0]["message"]["content"]) == ("ok", "Reply 1")
    total = json.loads(sandbox.cli("stats", "--json").stdout)["total"]
    assert (len(server.requests), total["costUsd"]) == (4, 0.04)


def test_an_invocation_whose_stream_is_never_read_ends_with_the_process(sandbox, server):
    with client("chat", server) as sdk, recording(sandbox, A_CENT_A_CALL):
        stream = handle(sdk)
    stream.close()
    invocation, _process = sandbox.lines()
    assert (invocation["exitCode"], invocation["outputSummary"]) == (0, "streaming")
    assert invocation["meta"]["estimatedCalls"] == 1
