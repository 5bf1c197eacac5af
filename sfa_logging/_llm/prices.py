"""What an LLM call cost: by the user's own prices, or else by those of genai-prices."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import Boundary, warn

_RATES = {"input", "output", "cacheRead", "cacheWrite"}


class Tokens(NamedTuple):
    """`input` includes the tokens read from and written to a cache. Unknown is None."""

    input: int | None = None
    output: int | None = None
    cache_read: int = 0
    cache_write: int = 0


class Bill(NamedTuple):
    """A provider's own account of a call, which may list audio, searches and a service tier."""

    url: str
    provider: str
    flavor: str
    usage: object
    service_tier: str | None


def cost_of(models: Sequence[str], tokens: Tokens, bill: Bill | None = None) -> float | None:
    """Return US dollars for the first of these model names that has a price. Never raises."""
    if tokens.input is None or tokens.output is None:
        return None
    with Boundary("work out the cost of an LLM call"):
        if rates := _own_rates(models):
            fresh = max(0, tokens.input - tokens.cache_read - tokens.cache_write)
            millionths = (
                fresh * rates["input"]
                + tokens.cache_read * rates.get("cacheRead", rates["input"])
                + tokens.cache_write * rates.get("cacheWrite", rates["input"])
                + tokens.output * rates["output"]
            )
            return round(millionths / 1_000_000, 12)
        with suppress(ModuleNotFoundError):
            import genai_prices  # It is optional, and takes a quarter of a second.

            return _list_price(genai_prices, models, tokens, bill)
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


def _list_price(
    library: Any, models: Sequence[str], tokens: Tokens, bill: Bill | None
) -> float | None:
    usage, options = _usage(library, tokens, bill), {}
    # The releases for Python 3.10 have no prices by tier.
    if sys.version_info >= (3, 11) and bill and bill.service_tier:
        options["price_context"] = {"service_tier": bill.service_tier}
    # A server that is not a known provider is priced by the model's name.
    for url in (bill.url, None) if bill else (None,):
        for model in models:
            with suppress(LookupError):
                price = library.calc_price(usage, model, provider_api_url=url, **options)
                return float(price.total_price)
    return None


def _usage(library: Any, tokens: Tokens, bill: Bill | None) -> Any:
    if bill:
        with suppress(LookupError, ValueError):  # A compatible server may leave fields out.
            return library.extract_usage(
                {"usage": bill.usage}, provider_id=bill.provider, api_flavor=bill.flavor
            ).usage
    return library.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
