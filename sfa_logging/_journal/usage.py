"""Tokens and cost, in a form that can be summed without mistaking "unknown" for zero."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import NamedTuple

from sfa_logging._log.entry import Entry


class _Counts(NamedTuple):
    calls: int = 0
    unpriced_calls: int = 0
    input_tokens: int = 0
    calls_with_input: int = 0
    output_tokens: int = 0
    calls_with_output: int = 0
    cost: float = 0.0
    priced_calls: int = 0
    uncounted_calls: int = 0


class Usage:
    """What some LLM calls used together. A figure that no call reported is None."""

    __slots__ = ("_counts",)

    def __init__(self, counts: Iterable[float] = ()) -> None:
        self._counts = _Counts(*counts)  # type: ignore[arg-type]

    @classmethod
    def of_call(
        cls,
        input_tokens: int | None,
        output_tokens: int | None,
        cost: float | None,
        *,
        failed: bool,
        inner: Usage,
    ) -> Usage:
        """Count one call once: its own figures win over those of the calls recorded inside it."""
        counts = inner._counts
        if not counts.calls:
            # A request that was refused used nothing, so it leaves no gap in a total.
            refused = failed and input_tokens is None and output_tokens is None
            counts = _Counts(
                calls=1, unpriced_calls=int(not refused), uncounted_calls=int(not refused)
            )
        if input_tokens is not None:
            counts = counts._replace(input_tokens=input_tokens, calls_with_input=1)
        if output_tokens is not None:
            counts = counts._replace(output_tokens=output_tokens, calls_with_output=1)
        if input_tokens is not None and output_tokens is not None:
            counts = counts._replace(uncounted_calls=0)
        if cost is not None:
            counts = counts._replace(cost=cost, priced_calls=1, unpriced_calls=0)
        return cls(counts)

    @classmethod
    def of_line(cls, entry: Entry) -> Usage:
        """A line does not say how many calls it sums up, so they count as one."""
        sent, got, cost = entry.input_tokens, entry.output_tokens, entry.cost
        unpriced = entry.unpriced_calls
        if sent is None and got is None and cost is None and not unpriced:
            return NO_USAGE
        uncounted = unpriced if sent is None or got is None else entry._count("uncountedCalls") or 0
        tokens = (sent or 0, sent is not None, got or 0, got is not None)
        return cls((1, unpriced, *tokens, cost or 0, cost is not None, uncounted))

    @property
    def calls(self) -> int:
        return self._counts.calls

    @property
    def unpriced_calls(self) -> int:
        """How many calls `cost` leaves out."""
        return self._counts.unpriced_calls

    @property
    def uncounted_calls(self) -> int:
        """How many calls the totals of tokens leave out, if there are such totals."""
        counts = self._counts
        return counts.uncounted_calls if counts.calls_with_input and counts.calls_with_output else 0

    @property
    def input_tokens(self) -> int | None:
        return self._counts.input_tokens if self._counts.calls_with_input else None

    @property
    def output_tokens(self) -> int | None:
        return self._counts.output_tokens if self._counts.calls_with_output else None

    @property
    def cost(self) -> float | None:
        """US dollars for the calls whose price is known; 0 if there was no call."""
        if self._counts.calls and not self._counts.priced_calls:
            return None
        return round(self._counts.cost, 12)

    @property
    def known_cost(self) -> float | None:
        """Like `cost`, but None if there was no call."""
        return self.cost if self.calls else None

    @property
    def cost_text(self) -> str:
        return format_cost(self.cost, self.unpriced_calls)

    def __add__(self, other: Usage) -> Usage:
        return Usage(map(operator.add, self._counts, other._counts))

    def __sub__(self, other: Usage) -> Usage:
        return Usage(map(operator.sub, self._counts, other._counts))

    def __repr__(self) -> str:
        return f"Usage(calls={self.calls}, {self.as_meta()})"

    def as_meta(self) -> dict[str, float]:
        """Return the known totals under their keys in the run's line."""
        totals = {
            "inputTokens": self.input_tokens,
            "outputTokens": self.output_tokens,
            "costUsd": self.known_cost,
            "unpricedCalls": self.unpriced_calls or None,
            "uncountedCalls": self.uncounted_calls or None,
        }
        return {key: total for key, total in totals.items() if total is not None}

    def as_json(self) -> dict[str, float | None]:
        """Return every total, known or not, as the commands print them."""
        cost = self.known_cost
        return {
            "inputTokens": self.input_tokens,
            "outputTokens": self.output_tokens,
            "costUsd": cost and round(cost, 9),
            "unpricedCalls": self.unpriced_calls,
            **({"uncountedCalls": self.uncounted_calls} if self.uncounted_calls else {}),
        }


NO_USAGE = Usage()


def format_cost(cost: float | None, unpriced_calls: int = 0) -> str:
    """Return ``$0.0042``, ``$0.0042 + 2 unpriced`` or ``unknown``."""
    if cost is None:
        return "unknown"
    dollars = f"${cost:.6f}" if 0 < cost < 0.0001 else f"${cost:,.{4 if cost < 10 else 2}f}"
    return f"{dollars} + {unpriced_calls} unpriced" if unpriced_calls else dollars
