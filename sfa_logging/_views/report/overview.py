"""What the page of the recent history shows."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from math import log
from typing import Any

from sfa_logging._base.clock import format_duration
from sfa_logging._base.text import as_text, truncate
from sfa_logging._history.cause import cause_of
from sfa_logging._history.statistics import Duration, Statistics, statistics_by_agent
from sfa_logging._history.wrappers import each_run_once
from sfa_logging._journal.finder import RunFinder, was_killed
from sfa_logging._journal.fold import status_of
from sfa_logging._journal.model import RecordedSpan
from sfa_logging._journal.usage import Usage
from sfa_logging._log.entry import Entry
from sfa_logging._masking.values import clean_text
from sfa_logging._views.report import facts

MOST_RUNS = 5000
MOST_EXPLAINED = 200
_LAST_STEPS, _LONGEST_STEP, _LONGEST_TRACEBACK = 6, 160, 10_000
# The gain in log-likelihood below which a change in the rate of failures is taken for chance.
_CLEAR_CHANGE = 4


class Overview:
    """Makes the data for `overview.js`, and remembers each run's part for the next time."""

    def __init__(self, finder: RunFinder) -> None:
        self._finder = finder
        self._row = lru_cache(2 * MOST_RUNS)(_row)
        self._failure = lru_cache(2 * MOST_EXPLAINED)(self._read_failure)

    def page(self, newest_first: Iterable[Entry]) -> dict[str, Any]:
        entries = list(islice(newest_first, MOST_RUNS + 1))
        notices = []
        if entries[MOST_RUNS:]:
            entries.pop()
            notices.append(
                f"Older runs are left out, also from the figures, since a page holds {MOST_RUNS:,}."
                " Choose others with --until, --agent or --failed."
            )
        entries.sort(key=lambda entry: entry.timestamp, reverse=True)
        runs = list(each_run_once(entries))
        real = [entry for entry in runs if not entry.is_replay]
        agents = statistics_by_agent(real)
        explained = set(islice((e for e in entries if e.failed and e.run_id), MOST_EXPLAINED))
        ends = entries[-1:] + entries[:1]
        return {
            "title": "Recent runs",
            "subtitle": " to ".join(facts.moment_text(entry.end_time) for entry in ends),
            "tiles": list(_tiles(real, len(runs) - len(real), agents)),
            "notices": notices,
            "agents": list(_agents(agents)),
            "failing": list(_failing(real[::-1])),
            "rows": [
                self._row(entry) | (self._failure(entry) if entry in explained else {})
                for entry in entries
            ],
        }

    def _read_failure(self, entry: Entry) -> dict[str, Any]:
        """The line of a run that set its output and then raised does not tell of the error."""
        run = self._finder.behind(entry)
        if not (run and (cause := cause_of(run, []))):
            return {}
        errors = (scope.error for scope in (run, cause.span) if scope and scope.error)
        traceback = next(filter(None, (error.traceback for error in errors)), "")
        spans = [span for span in run.spans.values() if span.kind in ("llm", "tool")]
        return {
            "error": facts.one_line(run.problem or ""),
            "steps": "\n".join(map(_step, spans[-_LAST_STEPS:])),
            "traceback": facts.visible(traceback[-_LONGEST_TRACEBACK:]),
        }


def _step(span: RecordedSpan) -> str:
    given = "" if span.kind == "llm" or span.input is None else f" {as_text(span.input)}"
    call = truncate(f"{span.kind} {span.name}{given}", _LONGEST_STEP)
    return facts.one_line(f"{call}: {truncate(span.problem or span.status, _LONGEST_STEP)}")


def _tiles(real: list[Entry], replays: int, agents: dict[str, Statistics]) -> Iterator[facts.Tile]:
    yield from facts.tally("Runs", (entry.failed for entry in real)) or [("Runs", "0", "")]
    if killed := [entry for entry in real if _status(entry) == "killed"]:
        spent = facts.short_cost_text(sum(map(Usage.of_line, killed), Usage()))
        yield "Killed", f"{len(killed):,}", spent and f"spent {spent}"
    yield "Sessions", f"{len({entry.session_id for entry in real} - {''}):,}", ""
    yield "Agents", f"{len(agents):,}", ""
    yield from facts.usage_tiles(totals.usage for totals in agents.values())
    if replays:
        yield "Replays, apart", f"{replays:,}", ""


def _agents(agents: dict[str, Statistics]) -> Iterator[dict[str, Any]]:
    durations = {
        name: totals.percentiles(50, 95) or [Duration(0, False)] * 2
        for name, totals in agents.items()
    }
    slowest = max((p95.milliseconds for _, p95 in durations.values()), default=0) or 1
    dearest = max((totals.usage.cost or 0 for totals in agents.values()), default=0) or 1
    for name, totals in agents.items():
        p50, p95 = durations[name]
        yield {
            "name": facts.one_line(name),
            "runs": totals.count,
            "failed": totals.failed,
            "p50": str(p50),
            "p95": str(p95),
            "tokens": facts.tokens_text(totals.usage),
            "cost": facts.short_cost_text(totals.usage),
            "shares": {
                "p95": p95.milliseconds / slowest,
                "p50": p50.milliseconds / slowest,
                "cost": (totals.usage.cost or 0) / dearest,
            },
        }


def _failing(oldest_first: list[Entry]) -> Iterator[dict[str, Any]]:
    """Yield the agents that have failed, those that began to at some time first."""
    by_agent: dict[str, list[Entry]] = {}
    for entry in oldest_first:
        if _status(entry) != "running":
            by_agent.setdefault(entry.agent, []).append(entry)
    found = []
    for name, runs in by_agent.items():
        outcomes = [run.failed for run in runs]
        if any(outcomes):
            start = _onset(outcomes)
            when = facts.moment_text(runs[start or outcomes.index(True)].end_time)
            text = f"{_rate(outcomes)}, first at {when}"
            if start:
                text = f"{_rate(outcomes[start:])} since {when}; before, {_rate(outcomes[:start])}"
            found.append((not start, -sum(outcomes[start:]) / len(runs[start:]), name, text))
    for is_steady, _, name, text in sorted(found):
        yield {"name": facts.one_line(name), "text": text, "began": not is_steady}


def _rate(outcomes: list[bool]) -> str:
    return f"{sum(outcomes) / len(outcomes):.0%} failed ({sum(outcomes):,} of {len(outcomes):,})"


def _onset(outcomes: list[bool]) -> int:
    """Return the run from which on failures are clearly more frequent; 0 if there is none."""

    def fit(failed: int, runs: int) -> float:
        return sum(count * log(count / runs) for count in (failed, runs - failed) if count)

    runs, total, before = len(outcomes), sum(outcomes), 0
    best, onset = fit(total, runs) + _CLEAR_CHANGE, 0
    for index, has_failed in enumerate(outcomes):
        is_rise = has_failed and before * runs < total * index
        if is_rise and (split := fit(before, index) + fit(total - before, runs - index)) > best:
            best, onset = split, index
        before += has_failed
    return onset


def _status(entry: Entry) -> str:
    if entry.record["exitCode"] is None:
        return str(entry.record["status"])
    return status_of(entry.exit_code) if entry.failed else "ok"


def _row(entry: Entry) -> dict[str, Any]:
    usage = Usage.of_line(entry)
    place = [("Session", entry.session_id), ("Called by", " → ".join(entry.call_chain[:-1]))]
    # Agents in other languages do not mask their lines.
    given, answer = (
        facts.one_line(clean_text(summary, facts.LONGEST_FACT))
        for summary in (entry.input_summary, entry.output_summary)
    )
    reference = entry.run_id or entry.session_id
    is_typable = reference.isprintable() and reference[:1] not in "-"
    return {
        "key": facts.run_key(entry),
        "session": entry.session_id,
        "command": f"sfa-log view {shlex.quote(reference)}" if is_typable else "",
        "time": entry.end_time,
        "agent": facts.one_line(entry.agent),
        "status": _status(entry),
        "failed": entry.failed,
        "replay": entry.is_replay,
        "ms": entry.duration_ms,
        "duration": format_duration(entry.duration_ms, is_lower_bound=was_killed(entry)),
        "usd": entry.cost or 0,
        "cost": facts.short_cost_text(usage),
        "input": given,
        "output": answer,
        "facts": facts.shown([*place, *facts.usage_facts(usage), *facts.line_facts(entry)]),
    }
