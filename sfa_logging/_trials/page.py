"""The data of a trial's page: its table, and for each run the comparison with its record."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sfa_logging._base.printable import printable, printable_lines
from sfa_logging._history.timeline import timeline
from sfa_logging._history.tree import run_tree
from sfa_logging._journal.finder import RunFinder
from sfa_logging._trials import wording
from sfa_logging._trials.results import TrialRow, spent_on
from sfa_logging._views.report.compare import ComparedSide, compare_data
from sfa_logging._views.report.facts import Tile
from sfa_logging._views.report.session import SessionPage

# Given the words after `sfa-log`, it returns a command that the reader can copy.
CommandWriter = Callable[[list[str]], str]


def trial_page(
    rows: list[TrialRow], finder: RunFinder, notices: list[str], write_command: CommandWriter
) -> dict[str, Any]:
    """Return the data for `trial.html`."""
    tiles = [Tile("Runs", f"{len(rows):,}")]
    for verdict, count in wording.verdict_counts(rows).items():
        tiles.append(Tile(verdict.value.capitalize(), f"{count:,}"))
    live_calls, usage = spent_on(rows)
    tiles += [Tile("Live calls", f"{live_calls:,}"), Tile("Spent", usage.cost_text)]
    return {
        "title": "Trial",
        "subtitle": "recorded runs, before and with today's program",
        "tiles": tiles,
        "notices": [printable(notice) for notice in notices],
        "rows": [_row_data(row, finder, write_command) for row in rows],
    }


def _row_data(row: TrialRow, finder: RunFinder, write_command: CommandWriter) -> dict[str, Any]:
    after = row.after
    commands = []
    comparison: dict[str, Any] = {"places": [], "findings": []}
    if after.run_id:
        commands = [write_command([name, row.run_id, after.run_id]) for name in ("diff", "view")]
        with suppress(LookupError, OSError, ValueError):  # One of them was pruned meanwhile.
            sides = _side(finder, row.run_id), _side(finder, after.run_id)
            comparison = compare_data(*sides)
    return {
        "run": printable(row.run_id),
        "task": printable(row.task or row.run_id),
        "verdict": row.verdict.value,
        "result": [wording.result_text(row.before), wording.after_text(row)],
        "calls": [wording.calls_text(row.before), wording.calls_text(after)],
        "live": after.live_calls,
        "cost": [wording.cost_text(row.before), wording.cost_text(after)],
        "decision": printable(wording.decision_text(row)),
        "explanation": printable_lines(wording.explanation(row)),
        "output": printable_lines(row.failing_output),
        "commands": [printable(command) for command in commands],
        "places": comparison["places"],
        "findings": comparison["findings"],
    }


def _side(finder: RunFinder, run_id: str) -> ComparedSide:
    run = finder.load(run_id)
    rows = timeline(finder, [run_tree(finder, run)])
    return ComparedSide(SessionPage(run.session_id, rows), rows[0])
