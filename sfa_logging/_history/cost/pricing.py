"""Dividing each call's recorded cost among its cached, new and output tokens."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sfa_logging._journal.call_figures import rates_of, tokens_of
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.usage import Usage
from sfa_logging._llm.bills import Rates, Tokens

_MILLION = 1_000_000
_SAME_COST = 1e-6  # relative; more than rounding makes


class CostParts(NamedTuple):
    """US dollars. `other` is what tokens do not explain: fees, or all if no rate is known."""

    cached: float = 0
    cache_write: float = 0
    new: float = 0
    output: float = 0
    other: float = 0


def add_parts(parts: Iterable[CostParts]) -> CostParts:
    return CostParts(*(math.fsum(amounts) for amounts in zip(*parts, strict=True)))


@dataclass(frozen=True, slots=True, eq=False)
class PricedCall:
    """An LLM call with its figures. Its `parts` add up to the cost that was recorded."""

    run: RecordedRun
    span: RecordedSpan
    usage: Usage
    tokens: Tokens
    rates: Rates | None
    parts: CostParts

    @property
    def number(self) -> int:
        return self.run.call_number_of(self.span)

    @property
    def input_tokens(self) -> int:
        return self.tokens.input or 0

    @property
    def uncached_tokens(self) -> int:
        """The input that was not read from the cache, whether or not it was written to it."""
        return max(0, self.input_tokens - self.tokens.cache_read)

    @property
    def price_of_cached(self) -> float:
        """US dollars for one token; 0 if unknown."""
        if self.rates is None:
            return 0
        return self.rates.cache_read / _MILLION

    @property
    def price_of_uncached(self) -> float:
        """US dollars for one of `uncached_tokens`, on average; 0 if unknown."""
        if not self.uncached_tokens:
            return 0
        return (self.parts.new + self.parts.cache_write) / self.uncached_tokens


class CallPricer:
    """Prices calls. Looking up rates is slow, so a model's last ones are tried first."""

    def __init__(self) -> None:
        self._last_rates: dict[str, Rates | None] = {}

    def price(self, run: RecordedRun, span: RecordedSpan, usage: Usage) -> PricedCall:
        """Divide a call's cost by kind of token.

        `usage` is the call's share of the run's.
        """
        tokens = tokens_of(span)._replace(input=usage.input_tokens, output=usage.output_tokens)
        tokens = tokens._replace(cache_read=min(tokens.cache_read, tokens.input or 0))
        rates = None
        if usage.cost is not None and tokens.input is not None:
            rates = self._rates_that_fit(span, tokens, usage.cost)
        return PricedCall(run, span, usage, tokens, rates, _parts(tokens, rates, usage.cost or 0))

    def _rates_that_fit(self, span: RecordedSpan, tokens: Tokens, cost: float) -> Rates | None:
        """Return rates by which the tokens cost no more than the call did."""
        rates = self._last_rates.get(span.name)
        is_known_unpriced = rates is None and span.name in self._last_rates
        is_exact = rates and math.isclose(rates.cost_of(tokens), cost, rel_tol=_SAME_COST)
        if not is_known_unpriced and not is_exact:
            rates = self._last_rates[span.name] = rates_of(span)
        if rates and rates.cost_of(tokens) > cost:  # A discount, or prices have risen since.
            factor = cost / rates.cost_of(tokens)
            return Rates(*(rate * factor for rate in rates))
        return rates


def _parts(tokens: Tokens, rates: Rates | None, cost: float) -> CostParts:
    if rates is None:
        return CostParts(other=cost)
    new_tokens = max(0, (tokens.input or 0) - tokens.cache_read - tokens.cache_write)
    parts = CostParts(
        cached=tokens.cache_read * rates.cache_read / _MILLION,
        cache_write=tokens.cache_write * rates.cache_write / _MILLION,
        new=new_tokens * rates.input / _MILLION,
        output=(tokens.output or 0) * rates.output / _MILLION,
    )
    return parts._replace(other=max(0, cost - sum(parts)))
