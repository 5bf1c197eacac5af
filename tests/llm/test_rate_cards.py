"""List prices from the cache on disk must equal the library's own."""

import os
import random
import stat
from datetime import datetime, timezone

import genai_prices
import pytest
from genai_prices.data_snapshot import DataSnapshot, get_snapshot, set_custom_snapshot

from sfa_logging._llm import price_library
from sfa_logging._llm.bills import Bill, Charge, Tokens
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.list_prices import ListPrices

PRICED_CALL = """
    import sys
    with run.llm("gpt-4o") as span:
        span.set_output("Hi", input_tokens=int(sys.argv[1]), output_tokens=10)
    print("genai_prices" in sys.modules)
"""
HOUR = 3600
SOME_DAY = datetime(2026, 3, 1, tzinfo=timezone.utc).timestamp()


def cache_files(home):
    return list((home / ".cache" / "single-file-agents").iterdir())


def by_cards(prices, provider, model, tokens, time=SOME_DAY):
    charge = Charge(None, tokens)
    return prices.price([model], charge, Bill([charge], provider), time).dollars


def by_library(provider, model, tokens, time=SOME_DAY):
    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    when = datetime.fromtimestamp(time, timezone.utc)
    result = genai_prices.calc_price(
        usage, model, provider_id=provider, genai_request_timestamp=when
    )
    return pytest.approx(float(result.total_price), rel=1e-12)


def test_a_later_process_prices_a_call_without_the_library(sandbox, home):
    sandbox.env["SFA_LOGGING_RECORD"] = "1"
    assert sandbox.run(PRICED_CALL, "1000").stdout == "True\n"
    assert sandbox.run(PRICED_CALL, "3000").stdout == "False\n"
    costs = [line["meta"]["costUsd"] for line in sandbox.lines()]
    assert costs == [by_library("openai", "gpt-4o", Tokens(sent, 10)) for sent in (1000, 3000)]
    (file,) = cache_files(home)
    assert genai_prices.__version__ in file.name
    assert os.name == "nt" or stat.S_IMODE(file.stat().st_mode) == 0o600


def varying_models():
    """Yield the models whose price depends on the size of a call, on the date or on the hour."""
    for provider in get_snapshot().providers:
        for model in provider.models:
            varies = isinstance(model.prices, list) or "TieredPrices" in repr(model.prices)
            if varies and model.is_match(model.id):
                yield provider.id, model.id


def test_cards_equal_the_library_across_tiers_dates_and_hours(monkeypatch):
    chance = random.Random(1)
    models = [("deepseek", "deepseek-chat"), *chance.sample(sorted(varying_models()), 15)]
    sizes = (10, 128_000, 128_001, 200_000, 200_001, 272_000, 272_001, 900_000)
    calls = []
    for provider, model in models:
        for _ in range(20):
            sent = chance.choice(sizes)
            tokens = Tokens(sent, chance.randint(1, 9000), sent // 2, sent // 5)
            time = SOME_DAY + HOUR * chance.choice((0, 0.5, 5, 16.49, 16.5, -9000, 4000, 7000))
            calls.append((provider, model, tokens, time))
    expected = [by_library(*call) for call in calls]
    first_process = ListPrices()
    assert [by_cards(first_process, *call) for call in calls] == expected

    monkeypatch.setattr(price_library, "genai_prices", None)
    monkeypatch.setattr(price_library, "_library", None)
    later_process = ListPrices()
    assert [by_cards(later_process, *call) for call in calls] == expected


def test_tokens_with_a_rate_of_their_own_are_never_priced_as_text():
    def cost(written_for_an_hour):
        usage = {"input_tokens": 10, "output_tokens": 10, "cache_creation_input_tokens": 1000}
        usage["cache_creation"] = {
            "ephemeral_5m_input_tokens": 1000 - written_for_an_hour,
            "ephemeral_1h_input_tokens": written_for_an_hour,
        }
        bill = WIRES["messages"].bill({"usage": usage})
        return ListPrices().price(["claude-haiku-4-5"], bill.charges[0], bill, SOME_DAY).dollars

    # A million tokens cost $1.25 for five minutes, and $2 for an hour.
    assert [cost(hour) for hour in (0, 200, 600)] == pytest.approx([0.00131, 0.00146, 0.00176])


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(b"2.5", b"9.5"),
        lambda content: b"",
        lambda content: b"\xff" * 100,
    ],
    ids=["cut", "other-rate", "empty", "binary"],
)
def test_a_damaged_cache_is_replaced(home, damage):
    call = ("openai", "gpt-4o", Tokens(1000, 10))
    by_cards(ListPrices(), *call)
    (file,) = cache_files(home)
    whole = file.read_bytes()
    assert damage(whole) != whole
    file.write_bytes(damage(whole))
    assert by_cards(ListPrices(), *call) == by_library(*call)
    assert file.read_bytes() == whole


def test_a_cache_that_cannot_be_written_costs_only_time(home):
    (home / ".cache").write_text("a file in the folder's place")
    call = ("openai", "gpt-4o", Tokens(1000, 10))
    assert by_cards(ListPrices(), *call) == by_library(*call)


def test_prices_that_the_program_gave_the_library_win_and_are_not_cached(home):
    call = ("openai", "gpt-4o", Tokens(1000, 10))
    listed = by_cards(ListPrices(), *call)
    stored = cache_files(home)[0].read_bytes()
    types = genai_prices.types
    model = types.ModelInfo("gpt-4o", types.ClauseEquals("gpt-4o"), prices=types.ModelPrice())
    set_custom_snapshot(DataSnapshot([types.Provider("openai", "", "x", models=[model])], True))
    try:
        assert by_cards(ListPrices(), *call) == 0 != listed
    finally:
        set_custom_snapshot(None)
    assert cache_files(home)[0].read_bytes() == stored
