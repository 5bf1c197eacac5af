"""What an LLM call cost: by the user's own prices, or else by those of genai-prices.

genai-prices works offline, with cached tokens and each of Anthropic's iterations; from Python 3.11
also with service tiers, fast mode and web searches. It is imported when the first call ends, which
delays that call's return once.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import ErrorBoundary, warn

_RATES = {"input", "output", "cacheRead", "cacheWrite"}


class Tokens(NamedTuple):
    """`input` includes the tokens read from and written to a cache. Unknown is None."""

    input: int | None = None
    output: int | None = None
    cache_read: int = 0
    cache_write: int = 0


class Charge(NamedTuple):
    """The work of one model within a call. `model` is None for the one that answered."""

    model: str | None
    tokens: Tokens
    usage: object = None  # as the provider reported it, perhaps with audio and a cache's lifetime
    units: Mapping[str, int] = {}  # what is paid beside tokens, by genai-prices' names


class Bill(NamedTuple):
    """A provider's own account of a call."""

    charges: Sequence[Charge]
    seller: str | None  # genai-prices' id for the format's own provider; None if it has no prices
    flavor: str = "default"  # and its name for the format
    context: Mapping[str, str | None] = {}  # such as the service tier
    stated_cost: float | None = None
    url: str | None = None


def cost_of(models: Sequence[str], tokens: Tokens, bill: Bill | None = None) -> float | None:
    """Return US dollars for the first of these model names that has a price. Never raises."""
    with ErrorBoundary("work out the cost of an LLM call"):
        # Bedrock's ids are the only ones whose seller cannot be told from the name.
        bill = bill or Bill([Charge(None, tokens)], "aws" if "." in models[0] else "")
        if bill.stated_cost is not None and not _own_rates(models):
            return bill.stated_cost
        if tokens.input is None or tokens.output is None:
            return None
        costs = [_cost([one.model] if one.model else models, one, bill) for one in bill.charges]
        return None if None in costs else round(sum(filter(None, costs)), 12)
    return None


def _cost(models: Sequence[str], charge: Charge, bill: Bill) -> float | None:
    tokens = charge.tokens
    if rates := _own_rates(models):
        fresh = max(0, (tokens.input or 0) - tokens.cache_read - tokens.cache_write)
        millionths = (
            fresh * rates["input"]
            + tokens.cache_read * rates.get("cacheRead", rates["input"])
            + tokens.cache_write * rates.get("cacheWrite", rates["input"])
            + (tokens.output or 0) * rates["output"]
        )
        return millionths / 1_000_000
    if bill.seller is not None:
        with suppress(ModuleNotFoundError):
            import genai_prices  # It is optional, and takes a quarter of a second.

            return _list_price(genai_prices, models, charge, bill)
    return None


def _own_rates(models: Sequence[str]) -> dict[str, float] | None:
    prices = settings.get("prices")
    patterns = (name for name in prices if any(fnmatchcase(model, name) for model in models))
    for name in (*(model for model in models if model in prices), *patterns):
        if _are_rates(prices[name]):
            return dict(prices[name])
        warn(
            f"ignoring the price of {name}: expected dollars per million tokens, such as"
            ' {"input": 0.5, "output": 1.5}, and perhaps "cacheRead" and "cacheWrite"'
        )
    return None


def _are_rates(rates: object) -> bool:
    if not (isinstance(rates, dict) and {"input", "output"} <= rates.keys() <= _RATES):
        return False
    return all(type(rate) in (int, float) and 0 <= rate < sys.maxsize for rate in rates.values())


def _list_price(library: Any, models: Sequence[str], charge: Charge, bill: Bill) -> float | None:
    # A server that is not a known provider is priced by the format, then by the model's name.
    for seller in ({"provider_api_url": bill.url}, {"provider_id": bill.seller or None}, {}):
        for model in (name.removeprefix("models/") for name in models):
            if not (provider := _provider_of(library, model, **seller)):
                continue
            with suppress(LookupError):
                usage = _usage(library, provider, charge, bill)
                options: dict[str, Any] = {"provider_id": provider}
                if sys.version_info >= (3, 11):  # The releases for 3.10 price only tokens.
                    if charge.units:  # Adding validates every figure again.
                        usage += library.Usage(**charge.units)
                    options["price_context"] = {k: v for k, v in bill.context.items() if v}
                return float(library.calc_price(usage, model, **options).total_price)
    return None


@lru_cache(maxsize=256)  # The search takes as long as the pricing.
def _provider_of(library: Any, model: str, **seller: str | None) -> str | None:
    with suppress(LookupError):
        return str(library.calc_price(library.Usage(), model, **seller).provider.id)
    return None


def _usage(library: Any, provider: str, charge: Charge, bill: Bill) -> Any:
    """Prefer the library's finer reading, unless it misses tokens, as from a compatible server."""
    tokens, reply = charge.tokens, {"usage": charge.usage, "usageMetadata": charge.usage}
    readings = ((provider, bill.flavor), (provider, "default"), (bill.seller, bill.flavor))
    for reader, flavor in readings if charge.usage else ():
        with suppress(LookupError, ValueError, TypeError):
            usage = library.extract_usage(reply, provider_id=reader, api_flavor=flavor).usage
            is_whole = (usage.input_tokens or 0, usage.output_tokens or 0) == tokens[:2]
            if (
                is_whole
                and tokens.cache_read <= (usage.cache_read_tokens or 0) <= usage.input_tokens
            ):
                return usage
    return library.Usage(
        input_tokens=max(tokens.input or 0, tokens.cache_read + tokens.cache_write),
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
