import genai_prices
import pytest

import sfa_logging
from sfa_logging._llm.prices import Bill, Tokens, cost_of
from tests.support.llm_calls import APIS, MODELS, call, recording
from tests.support.llm_server import Reply


def list_price(model, provider=None, **tokens):
    usage = genai_prices.Usage(**tokens)
    return pytest.approx(
        float(genai_prices.calc_price(usage, model, provider_id=provider).total_price)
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
    bill = Bill("https://api.groq.com/openai/v1/chat/completions", "openai", "chat", usage, None)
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
