"""What an LLM call cost: by the user's own prices, the server's word, or a list price.

A bill is what a reply says about its own price, with one charge for each model that worked on it.
Its seller is the provider whose list prices apply: None if there are none, and empty if the model's
name must tell.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase

from sfa_logging._base import settings
from sfa_logging._base.runtime import ErrorBoundary, now, warn
from sfa_logging._llm.bills import Bill, Charge, Price, Rates, Tokens

_RATE_KEYS = {"input", "output", "cacheRead", "cacheWrite"}


def cost_of(models: Sequence[str], tokens: Tokens, bill: Bill | None = None) -> float | None:
    """Return US dollars for the first of these model names that has a price. Never raises."""
    price = price_of(models, tokens, bill)
    if price is None:
        return None
    return price.dollars


def price_of(models: Sequence[str], tokens: Tokens, bill: Bill | None = None) -> Price | None:
    """Do as `cost_of` does, and also tell whether the figure is exact."""
    with ErrorBoundary("work out the cost of an LLM call"):
        bill = bill or _plain_bill(models[0], tokens)
        if bill.stated_cost is not None and not own_rates(models):
            return Price(bill.stated_cost)
        if tokens.input is None or tokens.output is None:
            return None
        dollars = 0.0
        is_exact = bill.is_complete
        for charge in bill.charges:
            price = _price_of_charge(models, charge, bill)
            if price is None:
                return None
            dollars += price.dollars
            is_exact = is_exact and price.is_exact
        return Price(round(dollars, 12), is_exact)
    return None


def rates_for(
    models: Sequence[str], tokens: Tokens, bill: Bill | None, time: float
) -> Rates | None:
    """Return the rates for a call of this size at this time, or None. Never raises."""
    with ErrorBoundary("look up a model's rates"):
        bill = bill or _plain_bill(models[0], tokens)
        own = own_rates(models)
        if own or bill.seller is None:
            return own
        from sfa_logging._llm.list_prices import ListPrices

        return ListPrices.get().rates(models, Charge(model=None, tokens=tokens), bill, time)
    return None


def is_priced_as_free(model: str) -> bool:
    """Tell whether the setting `prices` says that a model costs nothing, whatever it is asked."""
    rates = own_rates([model])
    return rates is not None and not any(rates)


def how_to_price(model: str) -> str:
    """Say what a user can do about a model that has no price."""
    from sfa_logging._llm.list_prices import library_folder

    setting = f'give "{model}" a price in the setting `prices`'
    if library_folder() is None:
        return f"install sfa-logging[cost], or {setting}"
    return setting


def _plain_bill(model: str, tokens: Tokens) -> Bill:
    """Return the bill of a call of which only the model and the tokens are known."""
    seller = ""
    if "." in model:  # Bedrock's ids are the only ones whose seller cannot be told from the name.
        seller = "aws"
    return Bill([Charge(model=None, tokens=tokens)], seller)


def _price_of_charge(models: Sequence[str], charge: Charge, bill: Bill) -> Price | None:
    if charge.model:
        models = [charge.model]
    own = own_rates(models)
    if own:
        return Price(own.cost_of(charge.tokens))
    if bill.seller is None:
        return None
    # Imported late, since a process that makes no call needs none of it.
    from sfa_logging._llm.list_prices import ListPrices

    return ListPrices.get().price(models, charge, bill, now())


def own_rates(models: Sequence[str]) -> Rates | None:
    """Return the rates of the setting `prices`. A model's exact name wins over a pattern."""
    prices = settings.get("prices")
    names = [model for model in models if model in prices]
    for pattern in prices:
        if any(fnmatchcase(model, pattern) for model in models):
            names.append(pattern)
    for name in names:
        given = prices[name]
        if _are_rates(given):
            cache_read = given.get("cacheRead", given["input"])
            cache_write = given.get("cacheWrite", given["input"])
            return Rates(given["input"], given["output"], cache_read, cache_write)
        warn(
            f"ignoring the price of {name}: expected dollars per million tokens, such as"
            ' {"input": 0.5, "output": 1.5}, and perhaps "cacheRead" and "cacheWrite"'
        )
    return None


def _are_rates(rates: object) -> bool:
    if not (isinstance(rates, dict) and {"input", "output"} <= rates.keys() <= _RATE_KEYS):
        return False
    return all(type(rate) in (int, float) and 0 <= rate < sys.maxsize for rate in rates.values())
