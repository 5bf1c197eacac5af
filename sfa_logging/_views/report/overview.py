"""What the page of the recent history shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from sfa_logging._base.clock import format_duration
from sfa_logging._history.statistics import Statistics, statistics_by_agent
from sfa_logging._journal.fold import status_of
from sfa_logging._journal.usage import Usage
from sfa_logging._log.entry import Entry
from sfa_logging._masking.values import clean_text
from sfa_logging._views.report import facts

MOST_RUNS = 5000


def overview_page(newest_first: Iterable[Entry]) -> dict[str, Any] | None:
    """Return the values for `overview.html`, or None if there is no run."""
    entries = list(islice(newest_first, MOST_RUNS + 1))
    notices = []
    if not entries:
        return None
    if entries[MOST_RUNS:]:
        entries.pop()
        notices.append(
            f"Older runs are left out, also from the figures, since a page holds {MOST_RUNS:,}."
            " Choose others with --until, --agent or --failed."
        )
    entries.sort(key=lambda entry: entry.timestamp, reverse=True)
    agents = statistics_by_agent(entries)
    return {
        "period": " to ".join(facts.moment_text(entries[end].end_time) for end in (-1, 0)),
        "runs": facts.tally(entry.failed for entry in entries),
        "sessions": len({entry.session_id for entry in entries} - {""}),
        "usage": facts.usage_tiles(totals.usage for totals in agents.values()),
        "notices": notices,
        "agents": list(_agents(agents)),
        "rows": list(map(_row, entries)),
    }


def _agents(agents: dict[str, Statistics]) -> Iterator[dict[str, Any]]:
    durations = {
        name: [each or 0 for each in totals.percentiles(50, 95)] for name, totals in agents.items()
    }
    slowest = max(p95 for _, p95 in durations.values()) or 1
    dearest = max(totals.usage.cost or 0 for totals in agents.values()) or 1
    for name, totals in agents.items():
        p50, p95 = durations[name]
        yield {
            "name": facts.one_line(name),
            "runs": totals.count,
            "failed": totals.failed,
            "p50": format_duration(p50),
            "p95": format_duration(p95),
            "p50_share": f"{p50 / slowest:.1%}",
            "p95_share": f"{p95 / slowest:.1%}",
            "tokens": facts.tokens_text(totals.usage),
            "cost": facts.short_cost_text(totals.usage),
            "cost_share": f"{(totals.usage.cost or 0) / dearest:.1%}",
        }


def _row(entry: Entry) -> dict[str, Any]:
    usage = Usage.of_line(entry)
    place = [("Session", entry.session_id), ("Called by", " → ".join(entry.call_chain[:-1]))]
    # Agents in other languages do not mask their lines.
    given, answer = (
        facts.one_line(clean_text(summary, facts.LONGEST_FACT))
        for summary in (entry.input_summary, entry.output_summary)
    )
    return {
        "time": entry.end_time,
        "agent": facts.one_line(entry.agent),
        "status": status_of(entry.exit_code) if entry.failed else "ok",
        "failed": entry.failed,
        "ms": entry.duration_ms,
        "duration": format_duration(entry.duration_ms),
        "usd": entry.cost or 0,
        "cost": facts.short_cost_text(usage),
        "input": given,
        "output": answer,
        "facts": facts.shown([*place, *facts.usage_facts(usage), *facts.line_facts(entry)]),
    }
