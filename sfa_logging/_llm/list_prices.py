"""List prices, which come from genai-prices but seldom need it imported.

That import takes a quarter of a second. So the first call of each kind is priced by the library,
and leaves a `RateCard`. If the card's rates give the library's figure for that call, they price
all later calls of the kind, in any process.

A charge is one model's work within a call, and a bill is what the reply says about its price.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec

from sfa_logging._base import settings
from sfa_logging._base.runtime import ProcessWide
from sfa_logging._llm.bills import Bill, Charge, Price, Rates
from sfa_logging._llm.rate_cards import RateCard, cache_path, read_cards, store_card

_LOOPBACK = re.compile(r"https?://(localhost|127\.[\d.]+|\[::1\])[:/]")
_BEDROCK_MANTLE = re.compile(r"https://bedrock-mantle\.[\w-]+\.api\.aws/")
_DEEPEST_USAGE = 6


def library_folder() -> str | None:
    """Return where genai-prices is installed, without importing it."""
    with suppress(ImportError, ValueError):
        spec = find_spec("genai_prices")
        if spec and spec.origin:
            return os.path.dirname(spec.origin)
    return None


class ListPrices(ProcessWide):
    """This process's rate cards. Threads that race can only make a card twice."""

    def __init__(self) -> None:
        self._library_folder = library_folder()
        self._path = None
        self._cards: list[RateCard] = []
        if self._library_folder:
            self._path = cache_path(self._library_folder)
        if self._path:
            self._cards = read_cards(self._path)

    def price(self, models: Sequence[str], charge: Charge, bill: Bill, time: float) -> Price | None:
        """Return a charge's list price at this time, or None if there is none."""
        card = self._card_for(models, charge, bill, time)
        if card is None or card.rates is None:
            return None
        if card.is_sufficient:
            dollars = card.rates.cost_of(charge.tokens) + card.per_request
        else:
            from sfa_logging._llm.price_library import library_price

            dollars = library_price(card.provider, models, charge, bill, time)
        dollars *= bill.surcharge
        # Where AWS's own price is not listed, that of the model's maker is only near it.
        is_exact = card.provider == "aws" or not _is_on_mantle(bill)
        for unit, number in charge.units.items():
            dollars += number * card.per_unit.get(unit, 0)
            if number and unit not in card.per_unit:
                is_exact = False
        return Price(dollars, is_exact)

    def rates(self, models: Sequence[str], charge: Charge, bill: Bill, time: float) -> Rates | None:
        """Return the rates of text for a charge of this size at this time."""
        card = self._card_for(models, charge, bill, time)
        if card is None or card.rates is None:
            return None
        return Rates._make(rate * bill.surcharge for rate in card.rates)

    def _card_for(
        self, models: Sequence[str], charge: Charge, bill: Bill, time: float
    ) -> RateCard | None:
        """Return the card that covers a charge. If there is none, make one and cache it on disk."""
        if self._library_folder is None:
            return None
        sellers = _sellers(bill)
        kind = _kind_of_call(models, sellers, charge, bill)
        may_use_cards = not _has_custom_prices()
        if may_use_cards:
            for card in self._cards:
                if card.covers(kind, charge.tokens.input or 0, time):
                    return card

        from sfa_logging._llm.price_library import make_card

        card = make_card(kind, sellers, models, charge, bill, time)
        if may_use_cards:
            self._cards.append(card)
            if self._path and not settings.logging_is_off():
                store_card(self._path, card)
        return card


def _has_custom_prices() -> bool:
    """Tell whether the program has given the library newer prices than it was released with."""
    snapshots = sys.modules.get("genai_prices.data_snapshot")
    return getattr(snapshots, "_custom_snapshot", None) is not None


def _is_on_mantle(bill: Bill) -> bool:
    """Tell whether a call went to Amazon Bedrock's ``bedrock-mantle`` endpoint."""
    return bool(_BEDROCK_MANTLE.match(bill.url or ""))


def _sellers(bill: Bill) -> list[dict[str, str]]:
    """Return the ways to ask for a price: by the server, by the format, by the model's name."""
    sellers = []
    if _is_on_mantle(bill):  # The library does not know this address of AWS's.
        sellers.append({"provider_id": "aws"})
    elif bill.url and not _LOOPBACK.match(bill.url):
        sellers.append({"provider_api_url": bill.url})
    if bill.seller:
        sellers.append({"provider_id": bill.seller})
    return [*sellers, {}]


def _kind_of_call(
    models: Sequence[str], sellers: list[dict[str, str]], charge: Charge, bill: Bill
) -> str:
    """Return a digest of all that decides a call's rates, except its size and its time."""
    facts = (
        list(models),
        sellers,
        charge.flavor or bill.flavor,
        sorted(bill.context.items()),
        [bool(figure) for figure in charge.tokens],
        _outline(charge.usage),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def _outline(usage: object, depth: int = 0) -> object:
    """Return a usage in which each figure is replaced by whether it is above 0."""
    if depth > _DEEPEST_USAGE:
        return None
    if isinstance(usage, dict):
        return {key: _outline(value, depth + 1) for key, value in usage.items()}
    if isinstance(usage, list):
        return [_outline(item, depth + 1) for item in usage]
    if isinstance(usage, (int, float)):
        return usage > 0
    return usage
