"""`sfa-log stats`."""

from __future__ import annotations

import argparse
import gc

from sfa_logging._base.clock import format_duration
from sfa_logging._cli import cells, options
from sfa_logging._cli.terminal import Cell, print_json, print_table
from sfa_logging._history.statistics import Statistics, statistics_by_agent

EXAMPLES = """\
examples:
  sfa-log stats --since 7d
  sfa-log stats --session last
  sfa-log stats --json | jq '.agents[] | select(.failureRate > 0.1) | .agent'"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_filters(parser)


def run(args: argparse.Namespace) -> int:
    gc.disable()  # Entries hold no cycles, and looking for some would only take time.
    agents, total = statistics_by_agent(options.find_entries(args)), Statistics()
    for totals in agents.values():
        total.merge(totals)
    if args.json:
        rows = [{"agent": agent, **_as_json(totals)} for agent, totals in agents.items()]
        print_json(
            {
                "agents": rows,
                "total": _as_json(total),
                "skippedLines": options.finder(args).skipped.count,
            }
        )
    elif agents:
        _print_table(agents, total)
    else:
        options.explain_no_runs(args)
    return 0


def _as_json(totals: Statistics) -> dict[str, float | None]:
    median, slow = totals.percentiles(50, 95)
    return {
        "runs": totals.runs,
        "failed": totals.failed,
        "failureRate": totals.failed / totals.runs if totals.runs else None,
        "p50Ms": median,
        "p95Ms": slow,
        **totals.usage.as_json(),
    }


def _print_table(agents: dict[str, Statistics], total: Statistics) -> None:
    headers = ["AGENT", "RUNS", "FAILED", "RATE", "P50", "P95"]
    headers += cells.USAGE_HEADERS if total.usage.as_meta() else ()
    rows = [_row((agent, "cyan"), totals, "") for agent, totals in agents.items()]
    if len(agents) > 1:
        rows.append(_row(("total", "bold"), total, "bold"))
    shown = (row[: len(headers)] for row in rows)
    print_table(headers, shown, numeric=headers[1:], cropped=["AGENT", "COST"])


def _row(name: Cell, totals: Statistics, style: str) -> list[Cell]:
    alarm = cells.FAILURE if totals.failed else style
    durations = [format_duration(each or 0) for each in totals.percentiles(50, 95)]
    return [
        name,
        (f"{totals.runs:,}", style),
        (f"{totals.failed:,}", alarm),
        (_percent(totals.failed, totals.runs), alarm),
        *((text, style) for text in (*durations, *cells.usage(totals.usage))),
    ]


def _percent(part: int, whole: int) -> str:
    """Only none is 0%, and only all is 100%."""
    percent = f"{part / whole:.0%}"
    if 0 < part < whole:
        return {"0%": "<1%", "100%": ">99%"}.get(percent, percent)
    return percent
