"""`sfa-log stats`: counts, durations, tokens and cost, in groups."""

from __future__ import annotations

import argparse
from typing import Any

from sfa_logging._cli import cells, options, selection
from sfa_logging._cli.terminal import Cell, note, print_json, print_table_that_fits
from sfa_logging._history.statistics import (
    CALL_KEYS,
    RUN_KEYS,
    GroupNames,
    Statistics,
    counts_runs,
    split_by_label,
    statistics_by,
)
from sfa_logging._history.workers import with_workers
from sfa_logging._journal.usage import format_share

EXAMPLES = """\
examples:
  sfa-log stats --since 7d
  sfa-log stats --session last
  sfa-log stats --by model --by day --since 7d
  sfa-log stats --by project --by branch
  sfa-log stats --by tool --agent coder
  sfa-log stats --json | jq '.agents[] | select(.failureRate > 0.1) | .agent'

By agent, project, branch and label, runs are counted. With model or day (UTC),
LLM calls are, and with tool, tool calls. All but agent read the journals. Spend
whose journal is gone is listed as "(journal pruned)", or under the day on which
the run ended. A run counts under each of its labels, and once in the total.

A worker or a child with no handler adds its calls, and is not counted as a run.
A killed run counts as failed, with what it had spent. A replay that called no
model is in no figure but "replays". P50 and P95 are durations that occurred;
> marks one that may be too short, since nobody saw the end of a killed run.
CACHED is the part of the tokens in that came from a provider's prompt cache.

--json gives agents or groups, total, and skippedLines. Each row has failed,
failureRate, p50Ms, p95Ms, inputTokens, outputTokens, costUsd and unpricedCalls;
an unknown figure is null. It has cachedTokens if there are any, and lowerBounds
names the durations that may be too short. A row of runs also has runs, killed
and replays, and one of calls has calls and totalMs. A group has name and keys."""
_OPTIONAL_HEADERS = ("RATE", "P95", "OUT", "P50", "CACHED", "TOKENS IN", "FAILED")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        action="append",
        choices=(*RUN_KEYS, *CALL_KEYS),
        help="what to group by; agent unless given. Give it again to divide each group",
    )
    options.add_filters(parser)


def run(args: argparse.Namespace) -> int:
    keys = list(dict.fromkeys(args.by or ["agent"]))
    finder, query, entries = selection.filtered_runs(args)
    groups = statistics_by(keys, finder, with_workers(finder, entries, query))
    total = Statistics()
    for group in groups.values():
        total.merge(group)
    groups = split_by_label(keys, groups)
    if args.json:
        summary = {"total": _figures(keys, total), "skippedLines": finder.skipped.count}
        print_json({**_groups_as_json(keys, groups), **summary})
    elif groups:
        _print_table(keys, groups, total)
    elif counts_runs(keys):
        selection.explain_no_runs(args, finder)
    else:
        note("No recorded run that matches has such calls; SFA_LOGGING_RECORD=1 records runs.")
    return 0


def _groups_as_json(keys: list[str], groups: dict[GroupNames, Statistics]) -> dict[str, Any]:
    rows = []
    for names, group in groups.items():
        by_key = dict(zip(keys, names, strict=True))
        if keys == ["agent"]:
            rows.append({**by_key, **_figures(keys, group)})
        else:
            rows.append({"name": " / ".join(names), "keys": by_key, **_figures(keys, group)})
    if keys == ["agent"]:
        return {"agents": rows}
    return {"groups": rows}


def _figures(keys: list[str], group: Statistics) -> dict[str, Any]:
    """Return a row's figures for `--json`."""
    count_key = "runs" if counts_runs(keys) else "calls"
    durations = dict(zip(("p50Ms", "p95Ms"), group.percentiles(50, 95), strict=False))
    figures: dict[str, Any] = {
        count_key: group.count,
        "failed": group.failed,
        "failureRate": None,
        "p50Ms": None,
        "p95Ms": None,
        **group.usage.as_json(),
    }
    if group.count:
        figures["failureRate"] = group.failed / group.count
    if counts_runs(keys):
        figures.update(killed=group.killed, replays=group.replays)
    else:
        durations["totalMs"] = group.total
    for name, duration in durations.items():
        figures[name] = duration.milliseconds
        if duration.is_lower_bound:
            figures.setdefault("lowerBounds", []).append(name)
    return figures


def _print_table(keys: list[str], groups: dict[GroupNames, Statistics], total: Statistics) -> None:
    name_headers = [key.upper() for key in keys]
    figure_headers = _figure_headers(keys, total)
    rows = []
    for names, group in groups.items():
        name_cells: list[Cell] = [(name, "cyan") for name in names]
        rows.append(name_cells + _figure_cells(figure_headers, group, style=""))
    if len(groups) > 1:
        name_cells = [("total", "bold"), *[""] * (len(keys) - 1)]
        rows.append(name_cells + _figure_cells(figure_headers, total, style="bold"))
    headers = name_headers + figure_headers
    print_table_that_fits(
        headers, rows, numeric=figure_headers, cropped=name_headers, optional=_OPTIONAL_HEADERS
    )
    if total.killed:
        print(f"Killed, and counted as failed with what they had spent: {total.killed:,}")
    if total.replays:
        print(f"Replays, which are not counted above: {total.replays:,}")


def _figure_headers(keys: list[str], total: Statistics) -> list[str]:
    """Choose the columns that have something to show."""
    headers = ["RUNS" if counts_runs(keys) else "CALLS", "FAILED", "RATE", "P50", "P95"]
    if "tool" in keys:
        headers.append("IN ALL")
    if total.usage.as_meta():
        headers += cells.USAGE_HEADERS
    if total.usage.cached_tokens:
        headers.insert(headers.index("OUT"), "CACHED")
    return headers


def _figure_cells(headers: list[str], group: Statistics, style: str) -> list[Cell]:
    """Return a group's cells under `headers`. Failures are red, and the others have `style`."""
    texts = {
        "RUNS": f"{group.count:,}",
        "CALLS": f"{group.count:,}",
        "FAILED": f"{group.failed:,}",
        "IN ALL": str(group.total),
        **dict(zip(("P50", "P95"), map(str, group.percentiles(50, 95)), strict=False)),
        **dict(zip(cells.USAGE_HEADERS, cells.usage(group.usage), strict=True)),
    }
    if group.count:
        texts["RATE"] = format_share(group.failed, group.count)
    if group.usage.input_tokens:
        texts["CACHED"] = f"{group.usage.cached_tokens:,}"
    row: list[Cell] = []
    for header in headers:
        text = texts.get(header, "")
        if group.failed and header in ("FAILED", "RATE"):
            row.append((text, cells.FAILURE))
        else:
            row.append((text, style))
    return row
