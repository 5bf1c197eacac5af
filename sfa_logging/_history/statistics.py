"""Counts, durations, tokens and cost of some runs."""

from __future__ import annotations

from array import array
from collections import defaultdict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from sfa_logging._log.entry import Entry


class Totals:
    """What some runs add up to. Tokens and cost are None unless a run reported them.

    Each line holds only its own run's LLM calls, so a sum counts every call once.
    """

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.failed = 0
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self.cost: float | None = None
        self.unpriced_calls = 0
        self._durations = array("q")
        for entry in entries:
            self.add(entry)

    @property
    def runs(self) -> int:
        return len(self._durations)

    @property
    def has_usage(self) -> bool:
        known = (self.input_tokens, self.output_tokens, self.cost)
        return self.unpriced_calls > 0 or known != (None, None, None)

    def add(self, entry: Entry) -> None:
        self._durations.append(entry.duration_ms)
        if entry.exit_code:
            self.failed += 1
        if entry.meta:
            self._add_usage(entry)

    def merge(self, other: Totals) -> None:
        self._durations += other._durations
        self.failed += other.failed
        self._add_usage(other)

    def _add_usage(self, other: Entry | Totals) -> None:
        if (tokens := other.input_tokens) is not None:
            self.input_tokens = (self.input_tokens or 0) + tokens
        if (tokens := other.output_tokens) is not None:
            self.output_tokens = (self.output_tokens or 0) + tokens
        if (cost := other.cost) is not None:
            self.cost = (self.cost or 0) + cost
        self.unpriced_calls += other.unpriced_calls

    def percentiles(self, *percents: int) -> list[int | None]:
        """Return the shortest durations, in ms, that so many percent of the runs stay within."""
        ordered = sorted(self._durations)
        ranks = (-(-percent * len(ordered) // 100) for percent in percents)
        return [ordered[rank - 1] if rank else None for rank in ranks]

    def usage_json(self) -> dict[str, float | None]:
        return {
            "inputTokens": self.input_tokens,
            "outputTokens": self.output_tokens,
            "costUsd": None if self.cost is None else round(self.cost, 9),
            "unpricedCalls": self.unpriced_calls,
        }


def totals_by_agent(entries: Iterable[Entry]) -> dict[str, Totals]:
    """Return each agent's totals, the busiest agent first."""
    agents: dict[str, Totals] = defaultdict(Totals)
    for entry in entries:
        agents[entry.agent].add(entry)
    return dict(sorted(agents.items(), key=lambda item: (-item[1].runs, item[0])))
