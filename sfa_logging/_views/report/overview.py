"""The data of the history's page: its heading, each agent's figures, and a row for each run."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from sfa_logging._base.clock import format_duration
from sfa_logging._base.text import as_text, truncate
from sfa_logging._history.cause import cause_of
from sfa_logging._history.statistics import Duration, Statistics, statistics_by_agent
from sfa_logging._history.wrappers import each_run_once
from sfa_logging._journal.finder import RunFinder, was_killed
from sfa_logging._journal.fold import status_of
from sfa_logging._journal.model import RecordedSpan
from sfa_logging._journal.usage import NO_USAGE, Usage
from sfa_logging._log.entry import Entry
from sfa_logging._masking.values import clean_text
from sfa_logging._views.report import facts
from sfa_logging._views.report.facts import Tile
from sfa_logging._views.report.failure_trends import failure_trends

MOST_RUNS = 5000
MOST_EXPLAINED = 200  # failed runs whose journals are read for the error
_LAST_STEPS = 6
_LONGEST_STEP = 160
_LONGEST_TRACEBACK = 10_000


class HistoryPage:
    """Makes the data for `overview.js`, and remembers each run's part for the next time."""

    def __init__(self, finder: RunFinder) -> None:
        self._finder = finder
        self._row_of = lru_cache(2 * MOST_RUNS)(_row_data)
        self._failure_of = lru_cache(2 * MOST_EXPLAINED)(self._read_failure)

    def data(self, newest_first: Iterable[Entry]) -> dict[str, Any]:
        """Return the page of the first `MOST_RUNS` entries."""
        entries = list(islice(newest_first, MOST_RUNS + 1))
        notices = []
        if len(entries) > MOST_RUNS:
            entries.pop()
            notices.append(
                f"Older runs are left out, also from the figures, since a page holds {MOST_RUNS:,}."
                " Choose others with --until, --agent or --failed."
            )
        entries.sort(key=lambda entry: entry.timestamp, reverse=True)
        runs = list(each_run_once(entries))
        real = [entry for entry in runs if not entry.is_replay]
        ended = [entry for entry in real if _status(entry) != "running"]
        agents = statistics_by_agent(real)
        return {
            "title": "Recent runs",
            "subtitle": _period_text(entries),
            "tiles": list(_tiles(real, len(runs) - len(real), agents)),
            "notices": notices,
            "agents": list(_agents(agents)),
            "failing": failure_trends(ended[::-1]),
            "rows": self._rows(entries),
        }

    def _rows(self, newest_first: list[Entry]) -> list[dict[str, Any]]:
        rows = []
        explained = 0
        for entry in newest_first:
            row = self._row_of(entry)
            if entry.failed and entry.run_id and explained < MOST_EXPLAINED:
                explained += 1
                row = row | self._failure_of(entry)
            rows.append(row)
        return rows

    def _read_failure(self, entry: Entry) -> dict[str, Any]:
        """Read a failure from the journal. If a run set its output first, its line has no error."""
        run = self._finder.behind(entry)
        if run is None:
            return {}
        cause = cause_of(run, [])
        if cause is None:
            return {}
        traceback = run.error and run.error.traceback
        if not traceback and cause.span and cause.span.error:
            traceback = cause.span.error.traceback
        steps = [span for span in run.spans.values() if span.kind in ("llm", "tool")]
        return {
            "error": facts.one_line(run.problem or ""),
            "steps": "\n".join(_step_text(span) for span in steps[-_LAST_STEPS:]),
            "traceback": facts.visible((traceback or "")[-_LONGEST_TRACEBACK:]),
        }


def _step_text(span: RecordedSpan) -> str:
    """Return one line with an LLM call or a tool call, and how it ended."""
    call = f"{span.kind} {span.name}"
    if span.kind == "tool" and span.input is not None:
        call += f" {as_text(span.input)}"
    outcome = span.problem or span.status
    return facts.one_line(f"{truncate(call, _LONGEST_STEP)}: {truncate(outcome, _LONGEST_STEP)}")


def _period_text(newest_first: list[Entry]) -> str:
    if not newest_first:
        return ""
    earliest = facts.moment_text(newest_first[-1].end_time)
    latest = facts.moment_text(newest_first[0].end_time)
    return f"{earliest} to {latest}"


def _tiles(real: list[Entry], replays: int, agents: dict[str, Statistics]) -> Iterator[Tile]:
    yield facts.count_tile("Runs", [entry.failed for entry in real])
    killed = [entry for entry in real if was_killed(entry)]
    if killed:
        yield _killed_tile(killed)
    sessions = {entry.session_id for entry in real if entry.session_id}
    yield Tile("Sessions", f"{len(sessions):,}")
    yield Tile("Agents", f"{len(agents):,}")
    yield from facts.usage_tiles(sum((totals.usage for totals in agents.values()), NO_USAGE))
    if replays:
        yield Tile("Replays, apart", f"{replays:,}")


def _killed_tile(killed: list[Entry]) -> Tile:
    spent = facts.short_cost_text(sum(map(Usage.of_line, killed), NO_USAGE))
    if spent:
        return Tile("Killed", f"{len(killed):,}", f"spent {spent}")
    return Tile("Killed", f"{len(killed):,}")


def _agents(agents: dict[str, Statistics]) -> Iterator[dict[str, Any]]:
    """Yield each agent's figures. Its `shares` are of the slowest and the dearest agent's."""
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


def _status(entry: Entry) -> str:
    if entry.record["exitCode"] is None:  # It was made from the journal of a run without a line.
        return str(entry.record["status"])
    if entry.failed:
        return status_of(entry.exit_code)
    return "ok"


def _row_data(entry: Entry) -> dict[str, Any]:
    usage = Usage.of_line(entry)
    row_facts = [("Session", entry.session_id), ("Called by", " → ".join(entry.call_chain[:-1]))]
    row_facts += facts.usage_facts(usage)
    row_facts += facts.line_facts(entry)
    return {
        "key": facts.run_key(entry),
        "session": entry.session_id,
        "command": _view_command(entry),
        "time": entry.end_time,
        "agent": facts.one_line(entry.agent),
        "status": _status(entry),
        "failed": entry.failed,
        "replay": entry.is_replay,
        "ms": entry.duration_ms,
        "duration": format_duration(entry.duration_ms, is_lower_bound=was_killed(entry)),
        "usd": entry.cost or 0,
        "cost": facts.short_cost_text(usage),
        "input": _summary_text(entry.input_summary),
        "output": _summary_text(entry.output_summary),
        "facts": facts.known_facts(row_facts),
    }


def _summary_text(summary: str) -> str:
    """Mask a summary here, since agents in other languages do not mask their lines."""
    return facts.one_line(clean_text(summary, facts.LONGEST_FACT))


def _view_command(entry: Entry) -> str:
    """Return the command that opens a run; nothing if its id cannot be typed safely."""
    reference = entry.run_id or entry.session_id
    if not reference or not reference.isprintable() or reference.startswith("-"):
        return ""
    return f"sfa-log view {shlex.quote(reference)}"
