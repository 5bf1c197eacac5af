"""Telling for each agent how often it fails, and whether that began at some time."""

from __future__ import annotations

from math import log
from typing import Any, NamedTuple

from sfa_logging._log.entry import Entry
from sfa_logging._views.report import facts

# The gain in log-likelihood below which a change in the rate of failures is taken for chance.
_CLEAR_CHANGE = 4


class _FailureTrend(NamedTuple):
    """One agent's failures. The higher its `weight`, the earlier it is listed."""

    agent: str
    began: bool
    weight: float
    text: str


def failure_trends(oldest_first: list[Entry], *, has_only_failures: bool) -> list[dict[str, Any]]:
    """Describe the agents that have failed. Those that began to at some time come first.

    If the runs were chosen for having failed, no rate is known, and failures are only counted.
    """
    runs_by_agent: dict[str, list[Entry]] = {}
    for entry in oldest_first:
        runs_by_agent.setdefault(entry.agent, []).append(entry)
    trends = []
    for agent, runs in runs_by_agent.items():
        if has_only_failures:
            trends.append(_count_of(agent, runs))
        elif any(run.failed for run in runs):
            trends.append(_trend_of(agent, runs))
    trends.sort(key=lambda trend: (not trend.began, -trend.weight, trend.agent))
    return [
        {"name": facts.one_line(trend.agent), "text": trend.text, "began": trend.began}
        for trend in trends
    ]


def _count_of(agent: str, failures: list[Entry]) -> _FailureTrend:
    text = f"{len(failures):,} failed, first at {facts.moment_text(failures[0].end_time)}"
    return _FailureTrend(agent, False, len(failures), text)


def _trend_of(agent: str, runs: list[Entry]) -> _FailureTrend:
    have_failed = [run.failed for run in runs]
    onset = _onset(have_failed)
    before = have_failed[:onset]
    since = have_failed[onset:]
    if onset:
        when = facts.moment_text(runs[onset].end_time)
        text = f"{_rate_text(since)} since {when}; before, {_rate_text(before)}"
    else:
        when = facts.moment_text(runs[have_failed.index(True)].end_time)
        text = f"{_rate_text(have_failed)}, first at {when}"
    return _FailureTrend(agent, onset > 0, since.count(True) / len(since), text)


def _rate_text(have_failed: list[bool]) -> str:
    failures = have_failed.count(True)
    return f"{failures / len(have_failed):.0%} failed ({failures:,} of {len(have_failed):,})"


def _onset(have_failed: list[bool]) -> int:
    """Return the index of the run from which on failures are clearly more frequent, or else 0.

    That is where two rates, one before and one after, explain the outcomes best.
    """
    runs = len(have_failed)
    failures = have_failed.count(True)
    best_fit = _log_likelihood(failures, runs) + _CLEAR_CHANGE
    onset = 0
    failed_indexes = [index for index, has_failed in enumerate(have_failed) if has_failed]
    for failures_before, index in enumerate(failed_indexes):
        is_rarer_before = failures_before * runs < failures * index
        if not is_rarer_before:
            continue
        fit = _log_likelihood(failures_before, index)
        fit += _log_likelihood(failures - failures_before, runs - index)
        if fit > best_fit:
            best_fit = fit
            onset = index
    return onset


def _log_likelihood(failures: int, runs: int) -> float:
    """Return how well one constant rate explains so many failures in so many runs."""
    counts = (failures, runs - failures)
    return sum(count * log(count / runs) for count in counts if count)
