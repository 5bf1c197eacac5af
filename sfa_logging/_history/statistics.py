"""Counts, durations, tokens and cost: of runs by agent, and of calls by model, day or tool."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator

from sfa_logging._base.clock import format_timestamp
from sfa_logging._history.wrappers import each_run_once
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.usage import NO_USAGE, Usage
from sfa_logging._log.entry import Entry

NO_JOURNAL = "(journal pruned)"


class Statistics:
    """Of runs or of calls. Each has only its own LLM calls, so `usage` counts every call once.

    `failed` includes `killed`. Replays are counted, and are in no other figure.
    """

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.failed = self.killed = self.replays = 0
        self.usage = NO_USAGE
        self._durations = array("q")
        for entry in entries:
            self.add(entry)

    @property
    def count(self) -> int:
        return len(self._durations)

    @property
    def total_ms(self) -> int:
        return sum(self._durations)

    def add(self, entry: Entry) -> None:
        if entry.meta:
            if entry.is_replay:
                self.replays += 1
                return
            self.usage += Usage.of_line(entry)
        self._durations.append(entry.duration_ms)
        if entry.exit_code:
            self.failed += 1
            self.killed += entry.record["exitCode"] is None

    def add_call(self, run: RecordedRun, call: RecordedSpan, usage: Usage) -> None:
        self._durations.append(call.duration_ms or 0)
        self.failed += call.status in ("error", "unfinished") and not run.needed_no_result_of(call)
        self.usage += usage

    def merge(self, other: Statistics) -> None:
        self._durations += other._durations
        self.failed += other.failed
        self.killed += other.killed
        self.replays += other.replays
        self.usage += other.usage

    def percentiles(self, *percents: int) -> list[int | None]:
        """Return the shortest durations, in ms, that so many percent stay within."""
        ordered = sorted(self._durations)
        ranks = (-(-percent * len(ordered) // 100) for percent in percents)
        return [ordered[rank - 1] if rank else None for rank in ranks]


def statistics_by_agent(newest_first: Iterable[Entry]) -> dict[str, Statistics]:
    """Return each agent's figures, the busiest agent first."""
    agents: dict[str, Statistics] = defaultdict(Statistics)
    for entry in each_run_once(newest_first):
        agents[entry.agent].add(entry)
    return dict(sorted(agents.items(), key=lambda item: (-item[1].count, item[0])))


def statistics_of_calls(
    finder: RunFinder, entries: Iterable[Entry], by: str
) -> dict[str, Statistics]:
    """Group calls by `model` (dearest first), `day` (in order) or `tool` (most time first)."""
    groups: dict[str, Statistics] = defaultdict(Statistics)
    for entry in (entry for entry in entries if not entry.is_replay):
        if run := finder.behind(entry):
            for name, call, usage in _tool_calls(run) if by == "tool" else _model_calls(run, by):
                groups[name].add_call(run, call, usage)
        elif by != "tool" and (usage := Usage.of_line(entry)).as_meta():
            groups[_day(entry.end_time) if by == "day" else NO_JOURNAL].usage += usage
    rank = {
        name: each.total_ms if by == "tool" else each.usage.cost for name, each in groups.items()
    }
    names = sorted(groups, key=lambda name: (0 if by == "day" else -(rank[name] or 0), name))
    return {name: groups[name] for name in names}


def _tool_calls(run: RecordedRun) -> Iterator[tuple[str, RecordedSpan, Usage]]:
    return ((call.name, call, call.usage) for call in run.tool_calls)


def _model_calls(run: RecordedRun, by: str) -> Iterator[tuple[str, RecordedSpan, Usage]]:
    """What a wrapping span reported overrides the calls inside it, so the first of them gets it."""
    counted: set[RecordedSpan] = set()
    for call in (call for call in run.calls if not call.attributes.get("replayed")):
        outermost = call
        while outer := outermost.enclosing("llm"):
            outermost = outer
        usage = NO_USAGE if outermost in counted else outermost.usage
        counted.add(outermost)
        yield _day(call.start_time) if by == "day" else call.name, call, usage


def _day(unix_time: float) -> str:
    return format_timestamp(unix_time)[:10]
