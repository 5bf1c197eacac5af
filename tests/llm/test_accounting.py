"""Estimates, figures in headers, and what changes a list price."""

import httpx
import pytest

from sfa_logging._base.runtime import now
from sfa_logging._journal.call_figures import rates_of, tokens_of
from sfa_logging._llm import list_prices
from sfa_logging._llm.bills import Rates, Tokens
from sfa_logging._llm.estimates import estimate_input, estimate_output
from sfa_logging._llm.formats.aws_event_stream import AwsEventStream
from sfa_logging._llm.messages import reply_messages
from sfa_logging._llm.prices import how_to_price
from sfa_logging.testing import capture_runs
from tests.support.llm_calls import call, recording, replaying
from tests.support.llm_server import Reply
from tests.support.mocked_calls import HELLO, post, recorded_call

CHAT = "https://api.openai.com/v1/chat/completions"
LOCAL_CHAT = "http://127.0.0.1:4000/v1/chat/completions"
GPT = {"model": "gpt-4o", "messages": HELLO}
CHAT_USAGE = {"usage": {"prompt_tokens": 1000, "completion_tokens": 100}}
USAGE = {"input_tokens": 1000, "output_tokens": 100}
INVOKE = (
    "https://bedrock-runtime.us-east-1.amazonaws.com/model/meta.llama3-1-8b-instruct-v1:0/invoke"
)
PROSE = (
    "The parser reads each line of the log, and skips those that are broken. It doesn't stop at"
    " the first error, because a file that was written by several processes may well have one."
)
CODE = """\
def read_settings(path: str, defaults: dict[str, int] | None = None) -> dict[str, int]:
    with open(path, encoding="utf-8") as file:
        pairs = [line.split("=", 1) for line in file if "=" in line]
    return {**(defaults or {}), **{key.strip(): int(value) for key, value in pairs}}
"""
GERMAN = "Die Datei wurde nicht gefunden. Bitte prüfen Sie den Pfad, und versuchen Sie es erneut."
JAPANESE = "ファイルが見つかりませんでした。パスを確認して、もう一度実行してください。"


# The counts are those of OpenAI's tokenizer o200k_base.
@pytest.mark.parametrize(
    ("text", "tokens"),
    [(PROSE, 38), (CODE, 83), (GERMAN, 19), (JAPANESE, 23)],
    ids=["prose", "code", "german", "japanese"],
)
def test_an_estimate_is_within_a_quarter_of_a_real_tokenizer(text, tokens):
    assert estimate_output(text, "gpt-4o") == pytest.approx(tokens, rel=0.25)


def test_an_estimate_counts_tools_and_takes_an_image_for_an_image():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A1" * 500_000}}
    with_image = {"messages": [{"role": "user", "content": [image]}]}
    tool = {"type": "function", "function": {"name": "read", "description": PROSE * 10}}
    assert 1000 <= estimate_input(with_image, "gpt-4o") < 1100
    assert estimate_input(GPT | {"tools": [tool]}, "gpt-4o") > estimate_input(GPT, "gpt-4o") + 150


def test_an_estimate_does_not_depend_on_the_requests_before_it():
    def estimate(model, *texts):
        turns = [{"role": "user", "content": text} for text in texts]
        return estimate_input({"messages": turns}, model)

    requests = [
        ("gpt-4o", PROSE),
        ("gpt-4o", PROSE, CODE),
        ("claude-3", PROSE, CODE),
        ("claude-3", PROSE, GERMAN),
    ]
    alone = []
    for request in requests:
        with capture_runs():  # which starts with no process-wide state
            alone.append(estimate(*request))
    assert [estimate(*request) for request in requests] == alone
    assert len(set(alone)) == len(alone)


def test_a_budget_stops_streams_without_usage_and_the_request_is_not_altered(sandbox, server):
    import openai

    server.script(*[Reply(PROSE * 10)] * 9)  # about $0.004 each
    with recording(sandbox, max_cost_usd=0.01) as recorded:
        for _ in range(3):
            call("chat", server, stream=True, stream_options={})
        with pytest.raises(openai.BadRequestError, match="used up"):
            call("chat", server, stream=True, stream_options={})
    assert [request.body["stream_options"] for request in server.requests] == [{}] * 3
    assert recorded.run.usage.estimated_calls == 3


@pytest.mark.parametrize(
    ("error", "is_charged"),
    [(httpx.ReadTimeout, True), (httpx.ConnectTimeout, False), (httpx.ConnectError, False)],
)
def test_a_time_out_is_charged_only_if_the_server_had_the_request(sandbox, error, is_charged):
    def fail(request):
        raise error("too slow")

    with recording(sandbox) as recorded, pytest.raises(error):
        httpx.Client(transport=httpx.MockTransport(fail)).post(CHAT, json=GPT)
    assert bool(recorded.calls[0].cost) == is_charged


def test_a_gateways_cost_is_used_and_rate_limits_are_replayed(sandbox):
    kept = {"x-litellm-response-cost": "0.0", "x-ratelimit-remaining-tokens": "99"}
    with recording(sandbox) as recorded:
        post(LOCAL_CHAT, GPT, CHAT_USAGE, headers=kept | {"set-cookie": "a=b"})
    assert recorded.run.cost == 0
    with replaying(sandbox, recorded):
        headers = post(LOCAL_CHAT, GPT, {}).headers
    assert kept.items() <= dict(headers).items()
    assert "set-cookie" not in headers


@pytest.mark.parametrize("stated", ["nan", "-1", "None", "1e999"])
def test_a_cost_that_is_no_amount_is_passed_over(sandbox, stated):
    headers = {"x-litellm-response-cost": stated}
    assert recorded_call(sandbox, LOCAL_CHAT, GPT, CHAT_USAGE, headers=headers).cost == 0.0035


def test_a_streams_header_cannot_know_that_it_is_free(sandbox, server):
    server.script(Reply("Hi", headers={"x-litellm-response-cost": "0.0"}))
    with recording(sandbox) as recorded:
        call("chat", server, stream=True)
    assert recorded.run.cost > 0


def test_bedrock_states_any_models_tokens_in_headers(sandbox):
    headers = {"x-amzn-bedrock-input-token-count": "12", "x-amzn-bedrock-output-token-count": "3"}
    reply = {"outputs": [{"text": "Hi", "stop_reason": "length"}]}
    span = recorded_call(sandbox, INVOKE, {"prompt": "Hello"}, reply, headers=headers)
    assert (span.input_tokens, span.output_tokens, span.usage.estimated_calls) == (12, 3, 0)
    assert span.attributes["finishReason"] == "length"
    assert reply_messages(span.output)[0].content == "Hi"


@pytest.mark.parametrize(
    "piece",
    [
        lambda text: {"generation": text, "stop_reason": None},
        lambda text: {"outputText": text, "completionReason": None},
        lambda text: {"outputs": [{"text": text, "stop_reason": None}]},
        lambda text: {"choices": [{"index": 0, "delta": {"content": text}}]},
    ],
    ids=["meta", "amazon", "mistral", "chat"],
)
def test_bedrock_streams_any_models_text_and_then_its_metrics(sandbox, piece):
    metrics = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 12, "outputTokenCount": 3}}
    events = [piece("One "), piece("two"), piece("") | metrics]
    body = b"".join(AwsEventStream.encode({"type": "chunk", "data": data} for data in events))
    span = recorded_call(sandbox, INVOKE + "-with-response-stream", {"prompt": "Hello"}, body)
    assert (span.status, span.input_tokens, span.output_tokens) == ("ok", 12, 3)
    assert reply_messages(span.output)[0].content == "One two"


def claude_call(sandbox, url, model, **usage):
    reply = {"model": model, "role": "assistant", "content": [], "usage": USAGE | usage}
    return recorded_call(sandbox, url, {"model": model, "messages": HELLO}, reply)


@pytest.mark.parametrize(("region", "cost"), [("us", 0.00825), ("global", 0.0075)])
def test_inference_in_the_us_costs_a_tenth_more(sandbox, region, cost):
    url = "https://api.anthropic.com/v1/messages"
    assert claude_call(sandbox, url, "claude-opus-4-6", inference_geo=region).cost == cost


def test_bedrock_mantle_has_the_prices_of_aws(sandbox):
    url = "https://bedrock-mantle.us-east-1.api.aws/anthropic/v1/messages"
    assert claude_call(sandbox, url, "anthropic.claude-opus-4-6").usage.cost_text == "$0.0083"
    unlisted = claude_call(sandbox, url, "anthropic.claude-haiku-4-5")
    assert unlisted.usage.cost_text == "~$0.0015"


@pytest.mark.parametrize(
    ("stated", "cost"),
    [
        ({"tool_usage": {"image_gen": {"input_tokens": 0, "output_tokens": 4000}}}, "$0.1623"),
        ({}, "~$0.0445"),
    ],
)
def test_the_image_tool_is_paid_for(sandbox, stated, cost):
    image = {"type": "image_generation_call", "quality": "medium", "size": "1024x1024"}
    reply = {"model": "gpt-5", "status": "completed", "usage": USAGE, "output": [image], **stated}
    span = recorded_call(sandbox, "https://api.openai.com/v1/responses", {"model": "gpt-5"}, reply)
    assert span.usage.cost_text == cost


def test_gemini_bills_distinct_search_queries(sandbox):
    def cost(*queries):
        candidate = {"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": queries}}
        reply = {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 10}}
        url = "https://generativelanguage.googleapis.com/v1beta/models/gemini-3-flash-preview"
        return recorded_call(sandbox, f"{url}:generateContent", {"contents": []}, reply).cost

    assert cost("a", "b", "a", "") == cost("a", "b") > cost("a")


@pytest.mark.parametrize(
    ("url", "model", "reply"),
    [
        (LOCAL_CHAT, "deepseek-r1:8b", {}),
        (LOCAL_CHAT, "deepseek-r1", {"system_fingerprint": "fp_ollama"}),
        ("http://127.0.0.1:11434/v1/chat/completions", "deepseek-r1", {}),
    ],
)
def test_a_model_that_the_user_serves_has_no_list_price(sandbox, url, model, reply):
    span = recorded_call(sandbox, url, {"model": model, "messages": HELLO}, CHAT_USAGE | reply)
    assert (span.input_tokens, span.cost) == (1000, None)


def test_readers_get_the_finer_counts_and_the_rates_also_from_an_older_journal(sandbox):
    details = {"output_tokens_details": {"thinking_tokens": 30}}
    cache = {"cache_read_input_tokens": 500, "cache_creation_input_tokens": 200}
    span = claude_call(
        sandbox, "http://127.0.0.1/v1/messages", "claude-haiku-4-5", **cache, **details
    )
    assert tokens_of(span) == Tokens(1700, 100, 500, 200, 30)
    assert rates_of(span) == Rates(1, 5, 0.1, 1.25)
    assert rates_of(span).cost_of(tokens_of(span)) == pytest.approx(span.cost)

    del span.attributes["cacheWriteTokens"], span.attributes["reasoningTokens"]
    span.usage = span.usage.of_call(1700, 100, span.cost, failed=False, inner=span.inner_usage)
    assert tokens_of(span) == Tokens(1700, 100, 500, 200, 30)


def test_the_users_own_rates_are_known_to_a_reader_without_that_setting(sandbox):
    with recording(
        sandbox, prices={"gpt-*": {"input": 2, "output": 3, "cacheRead": 1}}
    ) as recorded:
        post(CHAT, GPT, CHAT_USAGE)
    assert rates_of(recorded.calls[0]) == Rates(2, 3, 1, 2)


def test_pricing_is_no_part_of_the_first_tools_time(sandbox, server, monkeypatch):
    priced_at = []
    price = list_prices.ListPrices.price

    def price_and_note(*arguments):
        result = price(*arguments)
        priced_at.append(now())
        return result

    monkeypatch.setattr(list_prices.ListPrices, "price", price_and_note)
    server.script(Reply(tool_calls=[("read", {"path": "a"})]))
    with recording(sandbox) as recorded:
        call("chat", server)
    assert recorded.calls[0].end_time <= priced_at[0] <= recorded.run.tool_calls[0].start_time


def test_the_cure_for_a_missing_price_names_the_extra_only_if_that_is_missing(monkeypatch):
    assert how_to_price("m") == 'give "m" a price in the setting `prices`'
    monkeypatch.setattr(list_prices, "library_folder", lambda: None)
    assert how_to_price("m").startswith("install sfa-logging[cost], or give")
