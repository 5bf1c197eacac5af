"""Asking genai-prices, which this module imports. It works offline.

It knows cached tokens, media, tiers by size and prices that change with the date or the hour; from
Python 3.11 also service tiers, fast mode and searches.

A rate card caches a model's rates for one kind of call. A charge is one model's work within a call,
and each of the `sellers` is a set of keywords by which the library may find the provider.
"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Any

import genai_prices

from sfa_logging._llm.bills import Bill, Charge, Rates
from sfa_logging._llm.rate_cards import RateCard

_library: Any = genai_prices  # Its types differ between the releases that we support.
_UNITS = ("web_searches", "storage_searches")
_MAKER_PREFIX = re.compile(r"^(anthropic|openai)\.")  # as Bedrock names their models


def make_card(
    kind: str,
    sellers: list[dict[str, str]],
    models: Sequence[str],
    charge: Charge,
    bill: Bill,
    time: float,
) -> RateCard:
    """Look up the rates for a charge, and check them against the library's own figure for it."""
    provider = _find_provider(sellers, models)
    if provider is None:
        return RateCard(  # It says that no call of this kind has a price, at any size or time.
            kind=kind,
            above_tokens=-1,
            up_to_tokens=math.inf,
            valid_from=-math.inf,
            valid_until=math.inf,
            rates=None,
            per_request=0,
            per_unit={},
            provider="",
            is_sufficient=True,
        )
    result = _calculate(provider, models, charge, bill, time)
    input_tokens = charge.tokens.input or 0
    listed = _rates_by_name(result.model_price, input_tokens)
    input_rate = listed.get("input_mtok", 0)
    rates = Rates(
        input=input_rate,
        output=listed.get("output_mtok", 0),
        cache_read=listed.get("cache_read_mtok", input_rate),
        cache_write=listed.get("cache_write_mtok", input_rate),
    )
    per_request = listed.get("requests_kcount", 0) / 1000
    per_unit = {
        unit: listed[f"{unit}_kcount"] / 1000 for unit in _UNITS if f"{unit}_kcount" in listed
    }
    tier_starts = list(_tier_starts(result.model_price))
    changes = list(_times_of_change(result.model, time))
    by_card = rates.cost_of(charge.tokens) + per_request
    return RateCard(
        kind=kind,
        above_tokens=max((start for start in tier_starts if start < input_tokens), default=-1),
        up_to_tokens=min(
            (start for start in tier_starts if start >= input_tokens), default=math.inf
        ),
        valid_from=max((change for change in changes if change <= time), default=-math.inf),
        valid_until=min((change for change in changes if change > time), default=math.inf),
        rates=rates,
        per_request=per_request,
        per_unit=per_unit,
        provider=provider,
        is_sufficient=math.isclose(by_card, float(result.total_price), rel_tol=1e-12),
    )


def library_price(
    provider: str, models: Sequence[str], charge: Charge, bill: Bill, time: float
) -> float:
    """Return US dollars for a charge's tokens, at a provider that has one of the models."""
    return float(_calculate(provider, models, charge, bill, time).total_price)


def _names(models: Sequence[str]) -> list[str]:
    """Return the names to look up: without ``models/``, then also without a maker's prefix."""
    names = [model.removeprefix("models/") for model in models]
    return names + [_MAKER_PREFIX.sub("", name) for name in names if _MAKER_PREFIX.match(name)]


def _find_provider(sellers: list[dict[str, str]], models: Sequence[str]) -> str | None:
    for seller in sellers:
        for name in _names(models):
            with suppress(LookupError):
                return str(_library.calc_price(_library.Usage(), name, **seller).provider.id)
    return None


def _calculate(
    provider: str, models: Sequence[str], charge: Charge, bill: Bill, time: float
) -> Any:
    """Return the library's result for the first name and usage that it can price, or raise."""
    options: dict[str, Any] = {
        "provider_id": provider,
        "genai_request_timestamp": datetime.fromtimestamp(time, timezone.utc),
    }
    if sys.version_info >= (3, 11):  # The releases for 3.10 do not take it.
        options["price_context"] = {key: value for key, value in bill.context.items() if value}
    for name in _names(models):
        for usage in _readings(provider, charge, bill):
            # A ValueError says that the figures of a finer reading contradict each other.
            with suppress(LookupError, ValueError):
                return _library.calc_price(usage, name, **options)
    raise LookupError(f"genai-prices cannot price {models[0]} at {provider}")


def _readings(provider: str, charge: Charge, bill: Bill) -> Iterator[Any]:
    """Yield a charge's usage as the library's `Usage`, the most detailed first.

    The library's own parsing also knows audio and the like, but is used only if its totals agree
    with ours. The last one is built from our counts.
    """
    tokens = charge.tokens
    if charge.usage:
        reply = {"usage": charge.usage, "usageMetadata": charge.usage}
        flavor = charge.flavor or bill.flavor
        for reader, api in ((provider, flavor), (provider, "default"), (bill.seller, flavor)):
            with suppress(LookupError, ValueError, TypeError):
                usage = _library.extract_usage(reply, provider_id=reader, api_flavor=api).usage
                totals = (usage.input_tokens or 0, usage.output_tokens or 0)
                has_cached = tokens.cache_read <= (usage.cache_read_tokens or 0) <= totals[0]
                if totals == (tokens.input, tokens.output) and has_cached:
                    yield usage
    yield _library.Usage(
        input_tokens=max(tokens.input or 0, tokens.cache_read + tokens.cache_write),
        output_tokens=tokens.output or 0,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )


def _rates_by_name(model_price: Any, input_tokens: int) -> dict[str, float]:
    """Return each rate, such as `input_mtok`, in the tier that this much input reaches."""
    rates = {}
    for name, price in vars(model_price).items():
        if price is None or name.startswith("_"):
            continue
        rate = getattr(price, "base", price)
        for tier in getattr(price, "tiers", ()):
            if input_tokens > tier.start:
                rate = tier.price
        rates[name] = float(rate)
    return rates


def _tier_starts(model_price: Any) -> Iterator[int]:
    for price in vars(model_price).values():
        for tier in getattr(price, "tiers", ()):
            yield tier.start


def _times_of_change(model: Any, time: float) -> Iterator[float]:
    """Yield the Unix times at which a model's prices may change; of daily ones, the nearest."""
    conditional = list(getattr(model, "price_variants", None) or ())
    if isinstance(model.prices, list):
        conditional += model.prices
    today = datetime.fromtimestamp(time, timezone.utc).date()
    for price in conditional:
        constraint = price.constraint
        if hasattr(constraint, "start_date"):
            midnight = datetime.min.time()
            yield datetime.combine(constraint.start_date, midnight, timezone.utc).timestamp()
        elif hasattr(constraint, "start_time"):
            for hour in (constraint.start_time, constraint.end_time):
                for days in range(-2, 3):
                    day = today + timedelta(days)
                    yield datetime.combine(day, hour, hour.tzinfo or timezone.utc).timestamp()
        elif constraint is not None:  # a kind that is newer than we are, so assume the worst
            yield time
            yield time + 1
