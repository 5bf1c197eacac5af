"""`sfa-log du`: how much disk the recorded runs take, by agent and layout."""

from __future__ import annotations

import argparse
import os
from collections import Counter, defaultdict

from sfa_logging._cli import log_path, selection
from sfa_logging._cli.terminal import print_json, print_table
from sfa_logging._layouts.retention import format_size, size_of, stored_runs
from sfa_logging._layouts.stored import LAYOUTS
from sfa_logging._log.archives import readable_archives

EXAMPLES = """\
examples:
  sfa-log du                       by agent and layout, the largest first
  sfa-log du --json | jq .total.bytes

Sizes are those of each run's own files. What the runs of a session folder share
counts once a single run is left. Contents in the file store count for the last
run that needs them. Logs in one folder share their recorded runs."""
_PARTS = ("journal", *LAYOUTS, "files")
_SIZES = (*_PARTS, "bytes")  # `bytes` is the sum of the parts.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has only the common options."""


def run(args: argparse.Namespace) -> int:
    log = os.path.realpath(log_path(args))
    agents: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for stored in stored_runs(selection.local_finder(args)):
        counter = agents[stored.agent]
        counter.update(stored.sizes)
        counter["runs"] += 1
        counter["bytes"] += stored.size
    total = sum(agents.values(), Counter[str]())
    largest_first = sorted(agents.items(), key=lambda item: -item[1]["bytes"])
    log_size = size_of([log, *readable_archives(log)])
    if args.json:
        listed = [{"agent": agent, **_as_json(counter)} for agent, counter in largest_first]
        print_json({"agents": listed, "total": _as_json(total), "executionLog": log_size})
        return 0
    if agents:
        headers = ["AGENT", "RUNS", *map(str.upper, _PARTS), "TOTAL"]
        rows = [_row(agent, counter) for agent, counter in largest_first]
        rows.append(_row("(all)", total))
        print_table(headers, rows, numeric=headers[1:])
    else:
        print("No run has been recorded.")
    print(f"The execution log and its archives take {format_size(log_size)}.")
    return 0


def _as_json(counter: Counter[str]) -> dict[str, int]:
    return {key: counter[key] for key in ("runs", *_SIZES)}


def _row(agent: str, counter: Counter[str]) -> list[str]:
    row = [agent, f"{counter['runs']:,}"]
    for key in _SIZES:
        if counter[key]:
            row.append(format_size(counter[key]))
        else:
            row.append("-")
    return row
