"""`sfa-log diff`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from sfa_logging._base.clock import format_duration
from sfa_logging._base.printable import printable
from sfa_logging._base.text import truncate
from sfa_logging._cli import options, selection
from sfa_logging._cli.terminal import is_terminal, print_json, print_table
from sfa_logging._history.timeline import TimelineRow, timeline
from sfa_logging._history.tree import run_tree
from sfa_logging._journal.usage import format_cost
from sfa_logging._views.diff import DiffChange, DiffPosition, parting

EXAMPLES = """\
examples:
  sfa-log diff coder-17981 last        last night's run against the latest
  sfa-log diff good.pack.jsonl last
  sfa-log diff A B --json | jq .firstDifference

The status is 0 if the runs did the same, 1 if they differ, and 2 after an error.

--json gives same, a, b, firstDifference and firstDecision (where the model
first calls another tool). The last two are null, or have agent, call (counted
from 1), kind and changes. Calls that overlapped may have begun in either order."""
ERROR_STATUS = 2

_MOST_CHANGES, _MOST_PIECES, _LONGEST_PIECE = 3, 9, 240


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help=options.RUN_HELP)
    parser.add_argument("b", metavar="B", help="likewise")


def run(args: argparse.Namespace) -> int:
    sides = [_rows(args, reference) for reference in (args.a, args.b)]
    found = parting(sides[0][0], sides[1][0])
    a, b = map(_summary, sides)
    if args.json:
        first, decision = (found.first, found.decision) if found else (None, None)
        places = {"firstDifference": _as_json(first), "firstDecision": _as_json(decision)}
        print_json({"same": not found, **places, "a": a, "b": b})
        return int(bool(found))
    print(printable(f"A  {a['runId']}"), printable(f"B  {b['runId']}"), "", sep="\n")
    if found:
        _print_place("They part at", found.first)
        if found.decision:
            _print_place("The first other decision is at", found.decision)
    else:
        print("They asked, answered and did the same.\n")
    print_table(["", "A", "B"], zip(_LABELS, *map(_column, (a, b)), strict=True))
    return int(bool(found))


def _rows(args: argparse.Namespace, reference: str) -> list[TimelineRow]:
    finder, recorded = selection.named_run(args, reference)
    return timeline(finder, [run_tree(finder, recorded)])


def _summary(rows: list[TimelineRow]) -> dict[str, Any]:
    top, runs = rows[0], [row.run for row in rows if row.node and row.run]
    return {
        "runId": runs[0].run_id,
        "status": top.status,
        "exitCode": runs[0].exit_code,
        "calls": sum(len(run.calls) for run in runs),
        "toolCalls": sum(row.kind == "tool" for row in rows),
        **runs[0].duration_as_json(),
        "durationMs": round((top.end - top.start) * 1000),  # also of a run that is still going
        **top.usage.as_json(),
    }


_LABELS = ("outcome", "LLM calls", "tool calls", "time", "cost")


def _column(side: dict[str, Any]) -> list[str]:
    return [
        side["status"] + (f", exit {side['exitCode']}" if side["exitCode"] else ""),
        f"{side['calls']:,}",
        f"{side['toolCalls']:,}",
        format_duration(side["durationMs"], is_lower_bound="durationIsLowerBound" in side),
        _cost_text(side),
    ]


def _cost_text(side: dict[str, Any]) -> str:
    if not side["calls"]:
        return "-"
    is_estimated = "estimatedCalls" in side
    return format_cost(side["costUsd"], side["unpricedCalls"], is_estimated=is_estimated)


def _as_json(place: DiffPosition | None) -> dict[str, Any] | None:
    if place is None:
        return None
    changes = [
        {"kind": each.kind, "where": each.label, "text": "".join(t for t, _ in _marked(each))}
        for each in place.changes
    ]
    return {
        "agent": place.agent,
        "call": place.call,
        "kind": changes[0]["kind"],
        "changes": changes,
    }


def _marked(change: DiffChange) -> Iterator[tuple[str, str]]:
    """Yield text and style. The marks are those of `git diff --word-diff`."""
    for old, new in change.pieces:
        if old == new:
            yield old, ""
            continue
        if old:
            yield f"[-{truncate(old, _LONGEST_PIECE)}-]", "red"
        if new:
            yield f"{{+{truncate(new, _LONGEST_PIECE)}+}}", "green"


def _print_place(lead: str, place: DiffPosition) -> None:
    print(printable(f"{lead} call {place.call} of {place.agent}:"))
    for change in place.changes[:_MOST_CHANGES]:
        marked = list(_marked(change))
        if more := sum(bool(style) for _, style in marked[2 * _MOST_PIECES :]):
            marked[2 * _MOST_PIECES :] = [(f" ... and {more} more changes", "dim")]
        text = Text.assemble(*((printable(words), style) for words, style in marked))
        where = "" if change.label in change.kind else f" ({change.label})"
        print(printable(f"  {change.kind}{where}"))
        if is_terminal():
            Console(highlight=False).print(Padding(text, (0, 0, 0, 4), expand=False))
        else:
            print(f"    {text.plain}")
    if more := len(place.changes[_MOST_CHANGES:]):
        print(f"  and {more} more; --json has them all")
    print()
