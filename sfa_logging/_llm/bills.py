"""What a call used and what that costs: the values that wire formats and pricing share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Tokens(NamedTuple):
    """A call's token counts. None is unknown."""

    input: int | None = None  # including those read from and written to a cache
    output: int | None = None  # including the reasoning
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


class Rates(NamedTuple):
    """US dollars for a million tokens of each kind."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def cost_of(self, tokens: Tokens) -> float:
        """Return US dollars. An unknown count is taken for 0."""
        uncached = max(0, (tokens.input or 0) - tokens.cache_read - tokens.cache_write)
        millionths = (
            uncached * self.input
            + tokens.cache_read * self.cache_read
            + tokens.cache_write * self.cache_write
            + (tokens.output or 0) * self.output
        )
        return millionths / 1_000_000


class Charge(NamedTuple):
    """The work of one model within a call."""

    model: str | None  # None for the one that answered
    tokens: Tokens
    usage: object = None  # as the provider reported it, perhaps with audio and a cache's lifetime
    units: Mapping[str, int] = {}  # what is paid beside tokens, by genai-prices' names
    flavor: str | None = None  # genai-prices' name for the format of `usage`, if not the bill's


class Bill(NamedTuple):
    """A provider's own account of a call."""

    charges: Sequence[Charge]
    seller: str | None  # genai-prices' id for the format's own provider; None if it has no prices
    flavor: str = "default"  # and its name for the format
    context: Mapping[str, str | None] = {}  # such as the service tier
    stated_cost: float | None = None
    url: str | None = None
    surcharge: float = 1.0  # a factor on the list price of tokens
    is_complete: bool = True  # False if the reply shows work whose amount it does not state


class Price(NamedTuple):
    """What a call cost. It is not exact if a part of it was guessed or left out."""

    dollars: float
    is_exact: bool = True
