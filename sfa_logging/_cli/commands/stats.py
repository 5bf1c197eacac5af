"""`sfa-log stats`."""

from __future__ import annotations

import argparse
import gc

from sfa_logging._base.clock import format_duration
from sfa_logging._cli import cells, options, selection
from sfa_logging._cli.terminal import Cell, note, print_json, print_table
from sfa_logging._history.statistics import Statistics, statistics_by_agent, statistics_of_calls

EXAMPLES = """\
examples:
  sfa-log stats --since 7d
  sfa-log stats --session last
  sfa-log stats --by model --since today
  sfa-log stats --by tool --agent coder
  sfa-log stats --json | jq '.agents[] | select(.failureRate > 0.1) | .agent'

A killed run counts as failed, with what it had spent. A replay that called no
model is in no figure but "replays". P50 and P95 are durations that occurred.
--by model, day (UTC) and tool read the journals. Spend whose journal is gone is
listed as "(journal pruned)", or under the day on which the run ended.

--json gives agents or groups, total, and skippedLines. Each row has failed,
failureRate, p50Ms, p95Ms, inputTokens, outputTokens, costUsd and unpricedCalls;
an unknown figure is null. An agent also has runs, killed and replays, and a
group has name, calls and totalMs."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        choices=("agent", "model", "day", "tool"),
        default="agent",
        help="count runs by agent (the default), LLM calls by model or day, or calls by tool",
    )
    options.add_filters(parser)


def run(args: argparse.Namespace) -> int:
    finder, _, entries = selection.filtered_runs(args)
    if args.by == "agent":
        gc.disable()  # Entries hold no cycles, and looking for some would only take time.
        groups = statistics_by_agent(entries)
    else:
        groups = statistics_of_calls(finder, entries, args.by)
    total = Statistics()
    for each in groups.values():
        total.merge(each)
    if args.json:
        key, name = ("agents", "agent") if args.by == "agent" else ("groups", "name")
        rows = [{name: group, **_as_json(each, args.by)} for group, each in groups.items()]
        summary = {"total": _as_json(total, args.by), "skippedLines": finder.skipped.count}
        print_json({key: rows, **summary})
    elif groups:
        _print_table(groups, total, args.by)
    elif args.by == "agent":
        selection.explain_no_runs(args, finder)
    else:
        note("No recorded run that matches has such calls; SFA_LOGGING_RECORD=1 records runs.")
    return 0


def _as_json(each: Statistics, by: str) -> dict[str, float | None]:
    median, slow = each.percentiles(50, 95)
    apart = {"killed": each.killed, "replays": each.replays}
    return {
        "runs" if by == "agent" else "calls": each.count,
        "failed": each.failed,
        "failureRate": each.failed / each.count if each.count else None,
        "p50Ms": median,
        "p95Ms": slow,
        **each.usage.as_json(),
        **(apart if by == "agent" else {"totalMs": each.total_ms}),
    }


def _print_table(groups: dict[str, Statistics], total: Statistics, by: str) -> None:
    headers = [by.upper(), "RUNS" if by == "agent" else "CALLS", "FAILED", "RATE", "P50", "P95"]
    headers += ["IN ALL"] * (by == "tool")
    headers += cells.USAGE_HEADERS if total.usage.as_meta() else ()
    rows = [_row((name, "cyan"), each, "", by) for name, each in groups.items()]
    if len(groups) > 1:
        rows.append(_row(("total", "bold"), total, "bold", by))
    shown = (row[: len(headers)] for row in rows)
    print_table(headers, shown, numeric=headers[1:], cropped=[headers[0], "COST"])
    if total.killed:
        print(f"Killed, and counted as failed with what they had spent: {total.killed:,}")
    if total.replays:
        print(f"Replays, which are not counted above: {total.replays:,}")


def _row(name: Cell, each: Statistics, style: str, by: str) -> list[Cell]:
    alarm = cells.FAILURE if each.failed else style
    times = [*each.percentiles(50, 95), *([each.total_ms] if by == "tool" else [])]
    durations = ["" if taken is None else format_duration(taken) for taken in times]
    return [
        name,
        (f"{each.count:,}", style),
        (f"{each.failed:,}", alarm),
        (_percent(each.failed, each.count) if each.count else "", alarm),
        *((text, style) for text in (*durations, *cells.usage(each.usage))),
    ]


def _percent(part: int, whole: int) -> str:
    """Only none is 0%, and only all is 100%."""
    percent = f"{part / whole:.0%}"
    if 0 < part < whole:
        return {"0%": "<1%", "100%": ">99%"}.get(percent, percent)
    return percent
