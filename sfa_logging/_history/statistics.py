"""Counts, durations, tokens and cost of some runs."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable

from sfa_logging._journal.usage import NO_USAGE, Usage
from sfa_logging._log.entry import Entry


class Statistics:
    """Each line holds only its own run's LLM calls, so `usage` counts every call once."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.failed = 0
        self.usage = NO_USAGE
        self._durations = array("q")
        for entry in entries:
            self.add(entry)

    @property
    def runs(self) -> int:
        return len(self._durations)

    def add(self, entry: Entry) -> None:
        self._durations.append(entry.duration_ms)
        if entry.exit_code:
            self.failed += 1
        if entry.meta:
            self.usage += Usage.of_line(entry)

    def merge(self, other: Statistics) -> None:
        self._durations += other._durations
        self.failed += other.failed
        self.usage += other.usage

    def percentiles(self, *percents: int) -> list[int | None]:
        """Return the shortest durations, in ms, that so many percent of the runs stay within."""
        ordered = sorted(self._durations)
        ranks = (-(-percent * len(ordered) // 100) for percent in percents)
        return [ordered[rank - 1] if rank else None for rank in ranks]


def statistics_by_agent(entries: Iterable[Entry]) -> dict[str, Statistics]:
    """Return each agent's figures, the busiest agent first."""
    agents: dict[str, Statistics] = defaultdict(Statistics)
    for entry in entries:
        agents[entry.agent].add(entry)
    return dict(sorted(agents.items(), key=lambda item: (-item[1].runs, item[0])))
