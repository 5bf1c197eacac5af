"""Counts, durations, tokens and cost of runs, LLM calls or tool calls, in groups."""

from __future__ import annotations

import math
import os
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sfa_logging._base.text import format_duration, format_timestamp
from sfa_logging._history.wrappers import each_run_once
from sfa_logging._journal.call_usage import usage_by_call
from sfa_logging._journal.finder import RunFinder, is_worker, was_killed
from sfa_logging._journal.labels import RunLabels, read_labels
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.usage import NO_USAGE, Usage
from sfa_logging._log.entry import Entry

# What these name is the same for all of a run's calls.
RUN_KEYS = ("agent", "project", "branch", "label")
CALL_KEYS = ("model", "day", "tool")
NO_JOURNAL = "(journal pruned)"
_NOT_RECORDED = "(not recorded)"
_NONE = "(none)"
_LABEL_SEPARATOR = "\0"  # No argument of a command can hold it.

GroupNames = tuple[str, ...]  # one for each key


class Duration(NamedTuple):
    """A time that may be only a lower bound, since nobody saw the end of what took it."""

    milliseconds: int
    is_lower_bound: bool

    def __str__(self) -> str:
        return format_duration(self.milliseconds, is_lower_bound=self.is_lower_bound)


class Statistics:
    """The figures of some runs, or of some calls.

    Each run has only its own LLM calls, so `usage` counts every call once. `failed` includes
    `killed`. Replays are counted, and are in no other figure.
    """

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.failed = 0
        self.killed = 0
        self.replays = 0
        self.usage = NO_USAGE
        self._durations = array("q")
        self._least_lower_bound = math.inf  # among the durations
        for entry in entries:
            self.add(entry)

    @property
    def count(self) -> int:
        return len(self._durations)

    @property
    def total(self) -> Duration:
        return Duration(sum(self._durations), self._least_lower_bound < math.inf)

    def add(self, entry: Entry) -> None:
        """Count a run. A worker, such as a member of a pool, is no run, and adds only its usage."""
        if entry.meta:
            if is_worker(entry):
                if not entry.is_replay:
                    self.usage += Usage.of_line(entry)
                return
            if entry.is_replay:
                self.replays += 1
                return
            self.usage += Usage.of_line(entry)
        self._durations.append(entry.duration_ms)
        if entry.exit_code:
            self.failed += 1
            if was_killed(entry):
                self.killed += 1
                self._least_lower_bound = min(self._least_lower_bound, entry.duration_ms)

    def add_call(self, run: RecordedRun, call: RecordedSpan, usage: Usage) -> None:
        """Count an LLM call or a tool call."""
        duration = call.duration_ms or 0
        self._durations.append(duration)
        self.usage += usage
        if call.status in ("error", "unfinished") and not run.needed_no_result_of(call):
            self.failed += 1
            if call.status == "unfinished":
                self._least_lower_bound = min(self._least_lower_bound, duration)

    def merge(self, other: Statistics) -> None:
        """Count all that another group has counted."""
        self._durations += other._durations
        self._least_lower_bound = min(self._least_lower_bound, other._least_lower_bound)
        self.failed += other.failed
        self.killed += other.killed
        self.replays += other.replays
        self.usage += other.usage

    def percentiles(self, *percents: int) -> list[Duration]:
        """Return the shortest durations that so many percent stay within; none if there is none.

        One is a lower bound if it could be longer, had a shorter run not been killed.
        """
        ordered = sorted(self._durations)
        if not ordered:
            return []
        found = []
        for percent in percents:
            duration = ordered[math.ceil(percent * len(ordered) / 100) - 1]
            found.append(Duration(duration, self._least_lower_bound <= duration))
        return found


def statistics_by_agent(newest_first: Iterable[Entry]) -> dict[str, Statistics]:
    """Return each agent's figures, the busiest agent first."""
    agents: dict[str, Statistics] = defaultdict(Statistics)
    for entry in each_run_once(newest_first):
        agents[entry.agent].add(entry)
    return dict(sorted(agents.items(), key=lambda item: (-item[1].count, item[0])))


def counts_runs(keys: Sequence[str]) -> bool:
    """Tell whether groups by these keys count runs. Otherwise they count calls."""
    return all(key in RUN_KEYS for key in keys)


def statistics_by(
    keys: Sequence[str], finder: RunFinder, newest_first: Iterable[Entry]
) -> dict[GroupNames, Statistics]:
    """Group by some of `RUN_KEYS` and `CALL_KEYS`, and return the groups in order for a table.

    With `tool` among the keys, tool calls are counted; else with `model` or `day`, LLM calls.
    Each is in exactly one group, so a run with several labels is in a group for that combination.
    `split_by_label` takes such groups apart.
    """
    if list(keys) == ["agent"]:  # This needs no journal, and is the quickest.
        return {(agent,): each for agent, each in statistics_by_agent(newest_first).items()}
    groups: dict[GroupNames, Statistics] = defaultdict(Statistics)
    labels = RunLabels()
    if "label" in keys:
        labels = read_labels(finder)
    if counts_runs(keys):
        for entry in each_run_once(newest_first):
            names = _names_of_run(entry, finder.process_behind(entry), labels)
            groups[_in_key_order(keys, names)].add(entry)
    else:
        for entry in newest_first:
            if not entry.is_replay:
                _add_calls(groups, keys, finder, entry, labels)
    return _sorted_groups(keys, groups)


def split_by_label(
    keys: Sequence[str], groups: dict[GroupNames, Statistics]
) -> dict[GroupNames, Statistics]:
    """Count each run under each of its labels. The groups then no longer add up to the total."""
    if "label" not in keys:
        return groups
    split: dict[GroupNames, Statistics] = defaultdict(Statistics)
    for names, group in groups.items():
        by_key = dict(zip(keys, names, strict=True))
        for label in by_key["label"].split(_LABEL_SEPARATOR):
            split[_in_key_order(keys, by_key | {"label": label})].merge(group)
    return _sorted_groups(keys, split)


def _add_calls(
    groups: dict[GroupNames, Statistics],
    keys: Sequence[str],
    finder: RunFinder,
    entry: Entry,
    labels: RunLabels,
) -> None:
    """Add the calls of one run to their groups."""
    run = finder.skim_behind(entry, with_tools="tool" in keys)
    if run:
        names_of_run = _names_of_run(entry, run.process, labels)
        if "tool" in keys:
            calls = _tool_calls(run)
        else:
            calls = _model_calls(run)
        for call, usage, names in calls:
            names |= {**names_of_run, "day": _day(call.start_time)}
            groups[_in_key_order(keys, names)].add_call(run, call, usage)
    elif "tool" not in keys:  # The line still tells what was spent.
        usage = Usage.of_line(entry)
        if usage.as_meta():
            names = _names_of_run(entry, process=None, labels=labels)
            names.update(model=NO_JOURNAL, day=_day(entry.end_time))
            groups[_in_key_order(keys, names)].usage += usage


def _in_key_order(keys: Sequence[str], names: dict[str, str]) -> GroupNames:
    return tuple(names[key] for key in keys)


def _names_of_run(
    entry: Entry, process: dict[str, Any] | None, labels: RunLabels
) -> dict[str, str]:
    """Return a run's groups under `RUN_KEYS`. `process` is from its journal, if it has one."""
    labelled_id = entry.run_id
    if is_worker(entry):  # Its calls are those of the run that started it.
        labelled_id = entry.parent_run_id
    label = _LABEL_SEPARATOR.join(labels.of(labelled_id)) or _NONE
    if process is None:
        unknown = NO_JOURNAL if entry.run_id else _NOT_RECORDED
        return {"agent": entry.agent, "project": unknown, "branch": unknown, "label": label}
    folder = str(process.get("workFolder") or process.get("cwd") or "")
    return {
        "agent": entry.agent,
        "project": os.path.basename(folder) or folder or _NONE,
        "branch": str(process.get("branch") or _NONE),
        "label": label,
    }


def _model_calls(run: RecordedRun) -> Iterator[tuple[RecordedSpan, Usage, dict[str, str]]]:
    """Yield each LLM call that was not replayed, with its usage and its groups by key."""
    for call, usage in usage_by_call(run).items():
        if not call.attributes.get("replayed"):
            yield call, usage, {"model": call.name}


def _tool_calls(run: RecordedRun) -> Iterator[tuple[RecordedSpan, Usage, dict[str, str]]]:
    """Yield each tool call with its usage, and its groups by key.

    A tool's model is the one that asked for it.
    """
    for tool in run.tool_calls:
        number = run.call_number_of(tool)
        model = _NONE
        if number:
            model = run.call(number).name
        yield tool, tool.usage, {"tool": tool.name, "model": model}


def _day(unix_time: float) -> str:
    return format_timestamp(unix_time)[: len("2026-02-21")]


def _sorted_groups(
    keys: Sequence[str], groups: dict[GroupNames, Statistics]
) -> dict[GroupNames, Statistics]:
    """Sort by the first key, and then by the next. Days are in order, and others largest first."""
    sizes: dict[GroupNames, float] = defaultdict(float)  # also of each start of a group's names
    for names, each in groups.items():
        for length in range(1, len(names) + 1):
            sizes[names[:length]] += _size(keys, each)

    def place(names: GroupNames) -> list[tuple[float, str]]:
        ranks = []
        for length, (key, name) in enumerate(zip(keys, names, strict=True), 1):
            if key == "day":
                ranks.append((0.0, name))
            else:
                ranks.append((-sizes[names[:length]], name))
        return ranks

    return {names: groups[names] for names in sorted(groups, key=place)}


def _size(keys: Sequence[str], group: Statistics) -> float:
    """Return what groups are ranked by: the number of runs, the time of tools, or calls' cost."""
    if counts_runs(keys):
        return group.count
    if "tool" in keys:
        return group.total.milliseconds
    return group.usage.cost or 0
