import json

import genai_prices
import httpx
import pytest

import sfa_logging
from sfa_logging._llm.bills import Tokens
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.prices import cost_of
from tests.support.llm_calls import APIS, MODELS, call, recording
from tests.support.llm_server import Reply


def list_price(model, provider=None, context=None, **tokens):
    usage = genai_prices.Usage(**tokens)
    return pytest.approx(
        float(
            genai_prices.calc_price(
                usage, model, provider_id=provider, price_context=context
            ).total_price
        )
    )


def manual_cost(sandbox, model, figures, **options):
    with recording(sandbox, **options) as recorded, sfa_logging.current_run().llm(model) as span:
        span.set_output("Hi", **figures)
    return recorded.run.cost


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True])
def test_cached_tokens_are_counted_once_and_at_their_own_price(sandbox, server, api, stream):
    server.script(Reply("Hi", input_tokens=5000, cached_tokens=4000, output_tokens=300))
    with recording(sandbox):
        call(api, server, stream=stream)
    meta = sandbox.line()["meta"]
    tokens = {"input_tokens": 5000, "cache_read_tokens": 4000, "output_tokens": 300}
    assert (meta["inputTokens"], meta["outputTokens"]) == (5000, 300)
    assert meta["costUsd"] == list_price(MODELS[api], **tokens)


def test_a_known_provider_is_priced_by_its_own_list():
    model, usage = "llama-3.3-70b-versatile", {"prompt_tokens": 1000, "completion_tokens": 100}
    bill = WIRES["chat"].bill({"usage": usage})._replace(url="https://api.groq.com/openai/v1/chat")
    expected = list_price(model, "groq", input_tokens=1000, output_tokens=100)
    assert cost_of([model], Tokens(1000, 100), bill) == expected


def test_an_unknown_model_has_no_cost_but_keeps_its_usage(sandbox, server, capsys):
    with recording(sandbox) as recorded:
        call("chat", server, model="home-made")
    (span,) = recorded.calls
    assert (span.cost, span.attributes["usage"]["total_tokens"]) == (None, 120)
    assert "costUsd" not in sandbox.line()["meta"]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("name", ["gpt-4o", "gpt-*"])
def test_the_users_price_comes_first(sandbox, server, name):
    prices = {"*": {"input": 9, "output": 9}} if name == "gpt-4o" else {}
    with recording(sandbox, prices={**prices, name: {"input": 1, "output": 10}}) as recorded:
        call("chat", server)
    assert recorded.run.cost == 0.0003


@pytest.mark.parametrize(
    "rates", [3, {"input": 1}, {"input": "1", "output": 1}, {"input": -1, "output": 1}]
)
@pytest.mark.warns("ignoring the price")
def test_a_wrong_price_is_named_and_passed_over(sandbox, capsys, rates):
    figures = {"input_tokens": 1000, "output_tokens": 10}
    cost = manual_cost(sandbox, "gpt-4o", figures, prices={"gpt-4o": rates})
    assert cost == list_price("gpt-4o", **figures)
    assert "ignoring the price of gpt-4o" in capsys.readouterr().err


def test_a_manual_span_is_priced_only_if_it_gives_both_counts_and_no_cost(sandbox):
    figures = {"input_tokens": 1000, "output_tokens": 10}
    assert manual_cost(sandbox, "gpt-4o", figures) == list_price("gpt-4o", **figures)
    assert manual_cost(sandbox, "gpt-4o", {**figures, "cost": 0}) == 0
    assert manual_cost(sandbox, "gpt-4o", {"input_tokens": 1000}) is None


@pytest.mark.parametrize(("is_recording", "hidden"), [(0, "nothing"), (1, "genai_prices")])
def test_without_recording_or_the_extra_there_is_no_cost_and_no_warning(
    sandbox, is_recording, hidden
):
    code = f"""
        import sys
        sys.modules[{hidden!r}] = None
        with run.llm("gpt-4o") as span:
            span.set_output("Hi", input_tokens=1, output_tokens=1)
        print(sys.modules.get("genai_prices"))
    """
    done = sandbox.run(code, env={"SFA_LOGGING_RECORD": is_recording})
    assert (done.stdout, done.stderr) == ("None\n", "")
    assert "costUsd" not in sandbox.line().get("meta", {})


def figures(sandbox, server, path, reply, **options):
    server.script(Reply(body=json.dumps(reply).encode()))
    with recording(sandbox, **options) as recorded:
        httpx.post(server.url + path, json={"model": "asked", "messages": [], "contents": []})
    (span,) = recorded.calls
    return span.input_tokens, span.output_tokens, span.cost


CHAT = "/v1/chat/completions"
COUNTS = {"prompt_tokens": 700, "completion_tokens": 50}
USED = {"input_tokens": 700, "output_tokens": 50}


@pytest.mark.parametrize(
    ("model", "fields", "expected"),
    [
        ("grok-4-0709", {"usage": {**COUNTS, "total_tokens": 950}}, {"output_tokens": 250}),
        ("gpt-4o", {"x_groq": {"usage": COUNTS}}, {}),
        ("gpt-4o", {"choices": [{"usage": COUNTS}]}, {}),
        (
            "gpt-4o",  # The field is that of DeepSeek, whose own prices change with the hour.
            {"usage": {**COUNTS, "prompt_cache_hit_tokens": 600}},
            {"cache_read_tokens": 600},
        ),
        ("gpt-5", {"usage": COUNTS, "service_tier": "flex"}, {"context": {"service_tier": "flex"}}),
    ],
)
def test_tokens_outside_the_usual_fields_are_counted(sandbox, server, model, fields, expected):
    used = USED | expected
    got = figures(sandbox, server, CHAT, {"model": model, **fields})
    assert got == (700, used["output_tokens"], list_price(model, **used))


@pytest.mark.parametrize(
    "stated",
    [
        {"cost": 0.75},
        {"cost": {"total_cost": 0.75}},
        {"cost_in_usd_ticks": 7_500_000_000},
        {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}},
    ],
)
def test_a_stated_cost_wins_over_a_list_price_but_not_over_the_users(sandbox, server, stated):
    reply = {"model": "gpt-4o", "usage": COUNTS | stated}
    assert figures(sandbox, server, CHAT, reply) == (700, 50, 0.75)
    assert figures(sandbox, server, CHAT, reply, prices={"*": {"input": 0, "output": 0}})[2] == 0


def test_each_iteration_is_priced_for_its_own_model(sandbox, server):
    iterations = [
        {"type": "compaction", "input_tokens": 9000, "output_tokens": 400},
        {"type": "advisor_message", "model": "claude-opus-4-6", **USED},
        {"type": "message", **USED},
    ]
    usage = {**USED, "iterations": iterations, "server_tool_use": {"web_search_requests": 2}}
    own = list_price("claude-haiku-4-5", input_tokens=9700, output_tokens=450, web_searches=2)
    cost = own.expected + list_price("claude-opus-4-6", **USED).expected
    got = figures(sandbox, server, "/v1/messages", {"model": "claude-haiku-4-5", "usage": usage})
    assert got == (10_400, 500, pytest.approx(cost))


def test_speed_and_searches_change_the_price(sandbox, server):
    fast = {"model": "claude-opus-5", "usage": {**USED, "speed": "fast"}}
    expected = list_price("claude-opus-5", context={"speed": "fast"}, **USED)
    assert (
        figures(sandbox, server, "/v1/messages", fast)[2]
        == expected
        != list_price("claude-opus-5", **USED)
    )
    searches = [
        {"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page")
    ]
    reply = {"model": "gpt-5", "usage": USED, "output": searches}
    assert figures(sandbox, server, "/v1/responses", reply)[2] == list_price(
        "gpt-5", web_searches=1, **USED
    )
    reply = {
        "modelVersion": "gemini-2.5-flash",
        "usageMetadata": {"promptTokenCount": 700, "candidatesTokenCount": 50},
        "candidates": [{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}],
    }
    got = figures(sandbox, server, "/v1beta/models/any:generateContent", reply)
    assert got[2] == list_price("gemini-2.5-flash", web_searches=1, **USED)


def test_a_manual_span_may_name_a_model_as_bedrock_does(sandbox):
    model = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    assert manual_cost(sandbox, model, USED) == list_price(model, "aws", **USED)


def test_totals_say_that_they_have_an_estimate_for_a_stream_without_usage(sandbox, server):
    with recording(sandbox):
        call("chat", server)
        call("chat", server, stream=True, stream_options={})
    meta = sandbox.line()["meta"]
    assert (meta["inputTokens"], meta["estimatedCalls"]) == (109, 1)
    assert meta["costUsd"] == list_price("gpt-4o", input_tokens=109, output_tokens=22)
    assert not meta.keys() & {"uncountedCalls", "unpricedCalls"}
    for command in ("stats", "show last", "tree", "requests", "report last -o -"):
        printed = sandbox.cli(*command.split()).stdout
        assert "~$0.0" in printed, command
        assert "~109" in printed or "~9 " in printed, command
    newest = sandbox.cli("requests", "last", "--json").stdout
    assert json.loads(newest)["estimated"] is True


def test_the_cache_reads_that_langchain_reports_are_cheaper(sandbox):
    code = """
        from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage
        usage = {"input_tokens": 700, "output_tokens": 50, "total_tokens": 750}
        said = AIMessage("Hi", usage_metadata=usage | {"input_token_details": {"cache_read": 600}})
        GenericFakeChatModel(messages=iter([said]), name="gpt-4o").invoke("Hello")
    """
    sandbox.run(code, env={"SFA_LOGGING_RECORD": 1})
    assert sandbox.line()["meta"]["costUsd"] == list_price("gpt-4o", cache_read_tokens=600, **USED)


@pytest.mark.parametrize("total", [{}, {"total_tokens": 750}, {"total_tokens": 1650}])
def test_more_cached_tokens_than_input_were_counted_beside_it(sandbox, server, total):
    usage = {**COUNTS, **total, "prompt_tokens_details": {"cached_tokens": 900}}
    cost = list_price("gpt-4o", input_tokens=1600, cache_read_tokens=900, output_tokens=50)
    assert figures(sandbox, server, CHAT, {"model": "gpt-4o", "usage": usage}) == (1600, 50, cost)
