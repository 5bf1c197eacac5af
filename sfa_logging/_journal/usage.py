"""Tokens and cost, in a form that can be summed without mistaking "unknown" for zero."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from sfa_logging._log.entry import Entry


class _UsageCounts(NamedTuple):
    """Plain sums. The `calls_with_*` fields tell a total of 0 from one that nobody reported."""

    calls: int = 0
    input_tokens: int = 0
    calls_with_input: int = 0
    output_tokens: int = 0
    calls_with_output: int = 0
    cost: float = 0.0
    calls_with_cost: int = 0
    cached_tokens: int = 0
    unpriced_calls: int = 0
    uncounted_calls: int = 0
    estimated_calls: int = 0


_NO_COUNTS = _UsageCounts()


class Usage:
    """What some LLM calls used together. A figure that no call reported is None.

    Usages add up: ``(first.usage + second.usage).cost``.
    """

    __slots__ = ("_counts",)

    def __init__(self, counts: _UsageCounts = _NO_COUNTS) -> None:
        self._counts = counts

    @classmethod
    def of_call(
        cls,
        input_tokens: int | None,
        output_tokens: int | None,
        cost: float | None,
        *,
        failed: bool,
        inner: Usage,
        cached_tokens: int | None = None,
        is_estimated: bool = False,
    ) -> Usage:
        """Return the usage of one `llm` span, from the figures that its end reported.

        `inner` is the usage of the calls recorded inside the span. If there are any, the span is no
        further call, and each figure that it has replaces theirs.
        """
        if inner.calls:
            counts = inner._counts
        elif failed and input_tokens is None and output_tokens is None:
            # A request that was turned away used nothing, so it leaves no gap in a total.
            counts = _UsageCounts(calls=1)
        else:
            counts = _UsageCounts(calls=1, unpriced_calls=1, uncounted_calls=1)
        own: dict[str, Any] = {}
        if input_tokens is not None:
            own.update(input_tokens=input_tokens, calls_with_input=1)
        if output_tokens is not None:
            own.update(output_tokens=output_tokens, calls_with_output=1)
        if input_tokens is not None and output_tokens is not None:
            own.update(uncounted_calls=0)
        if cost is not None:
            own.update(cost=cost, calls_with_cost=1, unpriced_calls=0, estimated_calls=0)
        if cached_tokens is not None:
            own.update(cached_tokens=cached_tokens)
        if is_estimated:
            own.update(estimated_calls=1)
        return cls(counts._replace(**own))

    @classmethod
    def of_line(cls, entry: Entry) -> Usage:
        """Read the totals in a run's line. It has no number of calls, so they count as one."""
        input_tokens = entry.input_tokens
        output_tokens = entry.output_tokens
        cost = entry.cost
        unpriced_calls = entry.unpriced_calls
        if input_tokens is None and output_tokens is None and cost is None and not unpriced_calls:
            return NO_USAGE
        if input_tokens is None or output_tokens is None:
            uncounted_calls = unpriced_calls
        else:
            uncounted_calls = entry._count("uncountedCalls") or 0
        counts = _UsageCounts(
            calls=1,
            input_tokens=input_tokens or 0,
            calls_with_input=int(input_tokens is not None),
            output_tokens=output_tokens or 0,
            calls_with_output=int(output_tokens is not None),
            cost=cost or 0,
            calls_with_cost=int(cost is not None),
            cached_tokens=entry._count("cachedTokens") or 0,
            unpriced_calls=unpriced_calls,
            uncounted_calls=uncounted_calls,
            estimated_calls=entry._count("estimatedCalls") or 0,
        )
        return cls(counts)

    @property
    def calls(self) -> int:
        return self._counts.calls

    @property
    def unpriced_calls(self) -> int:
        """How many calls `cost` leaves out."""
        return self._counts.unpriced_calls

    @property
    def estimated_calls(self) -> int:
        """How many calls have figures that were estimated from their text."""
        return self._counts.estimated_calls

    @property
    def uncounted_calls(self) -> int:
        """How many calls the totals of tokens leave out, if there are such totals."""
        if self._counts.calls_with_input and self._counts.calls_with_output:
            return self._counts.uncounted_calls
        return 0

    @property
    def input_tokens(self) -> int | None:
        if not self._counts.calls_with_input:
            return None
        return self._counts.input_tokens

    @property
    def cached_tokens(self) -> int:
        """How many of `input_tokens` a provider said that it read from its prompt cache."""
        return self._counts.cached_tokens

    @property
    def output_tokens(self) -> int | None:
        if not self._counts.calls_with_output:
            return None
        return self._counts.output_tokens

    @property
    def cost(self) -> float | None:
        """US dollars for the calls whose price is known; 0 if there was no call."""
        if self._counts.calls and not self._counts.calls_with_cost:
            return None
        return round(self._counts.cost, 12)

    @property
    def known_cost(self) -> float | None:
        """Like `cost`, but None if there was no call."""
        if not self.calls:
            return None
        return self.cost

    @property
    def cost_text(self) -> str:
        return format_cost(self.cost, self.unpriced_calls, is_estimated=self.estimated_calls > 0)

    @property
    def cached_share_text(self) -> str:
        """The part of the input that came from a prompt cache, such as ``88%``."""
        return format_share(self.cached_tokens, max(self.cached_tokens, self.input_tokens or 0, 1))

    def count_text(self, tokens: int) -> str:
        """Format a count of tokens. ``~`` marks an estimate, and ``+`` that calls are left out."""
        text = f"{tokens:,}"
        if self.estimated_calls:
            text = "~" + text
        if self.uncounted_calls:
            text += "+"
        return text

    def with_cached_tokens(self, cached_tokens: int) -> Usage:
        return Usage(self._counts._replace(cached_tokens=cached_tokens))

    def __add__(self, other: Usage) -> Usage:
        if other is NO_USAGE:
            return self
        return Usage(_UsageCounts._make(map(operator.add, self._counts, other._counts)))

    def __sub__(self, other: Usage) -> Usage:
        if other is NO_USAGE:
            return self
        return Usage(_UsageCounts._make(map(operator.sub, self._counts, other._counts)))

    def __repr__(self) -> str:
        return f"Usage(calls={self.calls}, {self.as_meta()})"

    def as_meta(self) -> dict[str, float]:
        """Return the known totals under their keys in the run's line."""
        totals = {
            "inputTokens": self.input_tokens,
            "outputTokens": self.output_tokens,
            "costUsd": self.known_cost,
            "unpricedCalls": self.unpriced_calls or None,
            **self._occasional_totals(),
        }
        return {key: total for key, total in totals.items() if total is not None}

    def as_json(self) -> dict[str, float | None]:
        """Return every total, known or not, as the commands print them."""
        return {
            "inputTokens": self.input_tokens,
            "outputTokens": self.output_tokens,
            "costUsd": cost_as_json(self.known_cost),
            "unpricedCalls": self.unpriced_calls,
            **self._occasional_totals(),
        }

    def _occasional_totals(self) -> dict[str, int]:
        """Return the totals that are left out while they are 0."""
        totals = {
            "cachedTokens": self.cached_tokens,
            "uncountedCalls": self.uncounted_calls,
            "estimatedCalls": self.estimated_calls,
        }
        return {key: total for key, total in totals.items() if total}


NO_USAGE = Usage()


def counted(count: int, noun: str) -> str:
    """Return ``1 run`` or ``1,200 runs``."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def format_share(part: float, whole: float) -> str:
    """Return a share such as ``42%``. Only none is 0%, and only all is 100%."""
    text = f"{part / whole:.0%}"
    if 0 < part < whole:
        return {"0%": "<1%", "100%": ">99%"}.get(text, text)
    return text


def cost_as_json(dollars: float | None) -> float | None:
    """Round off the noise of floating-point sums. An unknown cost stays None."""
    if dollars is None:
        return None
    return round(dollars, 9)


def format_cost(cost: float | None, unpriced_calls: int = 0, *, is_estimated: bool = False) -> str:
    """Return ``$0.0042``, ``~$0.0042`` (an estimate), ``$0.0042 + 2 unpriced`` or ``unknown``."""
    if cost is None:
        return "unknown"
    if 0 < cost < 0.0001:
        text = f"${cost:.6f}"
    elif cost < 10:
        text = f"${cost:.4f}"
    else:
        text = f"${cost:,.2f}"
    if is_estimated:
        text = "~" + text
    if unpriced_calls:
        text += f" + {unpriced_calls} unpriced"
    return text
