"""The data of the page of two runs side by side: where they part, and each one's figures."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from sfa_logging._files.restore import name_some
from sfa_logging._history.file_changes import ended_differently
from sfa_logging._history.timeline import TimelineRow
from sfa_logging._journal.call_figures import with_cached_tokens
from sfa_logging._journal.usage import Usage
from sfa_logging._views import diff_summary
from sfa_logging._views.diff import DiffChange, DiffPosition, RunComparison, compare_runs
from sfa_logging._views.report import facts
from sfa_logging._views.report.session import SessionPage, with_all_below


class ComparedSide(NamedTuple):
    """One of the two runs: its session, and its row there."""

    session: SessionPage
    top: TimelineRow

    def runs_of(self, agent: str) -> list[TimelineRow]:
        """Return the rows of one agent's runs on this side, in the order in which they began."""
        runs = [row for row in with_all_below(self.top) if row.node and row.name == agent]
        return sorted(runs, key=lambda row: row.start)

    def key_at(self, position: DiffPosition, run_index: int) -> str:
        """Return the key of a position's call, or else of the nearest run that this side has."""
        runs = self.runs_of(position.agent)
        if run_index >= len(runs):
            return self.session.keys[self.top]
        row = runs[run_index]
        if row.run and position.has_call and position.call <= len(row.run.calls):
            row = self.session.row_of(row.run.calls[position.call - 1]) or row
        return self.session.keys[row]


def compare_data(a: ComparedSide, b: ComparedSide) -> dict[str, Any]:
    """Return the data for `compare.js`."""
    comparison = compare_runs(a.top, b.top)
    divergence = comparison.divergence
    places = []
    if divergence:
        places.append(_place_data("They part", divergence.first, a, b))
    if divergence and divergence.decision:
        places.append(_place_data("The first other decision is", divergence.decision, a, b))
    different_files = _different_files(a, b, comparison)
    findings = [diff_summary.cost_sentence(comparison, _usage_of(a.top), _usage_of(b.top))]
    if different_files:
        findings.append(f"They left these files different: {name_some(different_files)}")
    unreadable = diff_summary.unreadable_sentence(comparison)
    start_of_a = facts.moment_text(a.top.start)
    start_of_b = facts.moment_text(b.top.start)
    agents = dict.fromkeys([a.top.name, b.top.name])
    return {
        "title": facts.one_line(" and ".join(agents)),
        "subtitle": f"A began at {start_of_a}, and B at {start_of_b}",
        "tiles": [],
        "notices": _lines_of([unreadable]),
        "runs": [a.session.keys[a.top], b.session.keys[b.top]],
        "figures": [_figures(a.top), _figures(b.top)],
        "places": places,
        # These two are shown if there are no places.
        "verdict": diff_summary.verdict_on_sameness(
            comparison, have_different_files=bool(different_files)
        ),
        "setAside": _lines_of(diff_summary.set_aside_lines(comparison)),
        "findings": _lines_of(findings),
    }


def _lines_of(sentences: Iterable[str | None]) -> list[str]:
    return [facts.one_line(sentence) for sentence in sentences if sentence]


def _different_files(a: ComparedSide, b: ComparedSide, comparison: RunComparison) -> list[str]:
    """Return the files that two ended runs are known to have left different."""
    if comparison.is_going_on or a.top.run is None or b.top.run is None:
        return []
    return ended_differently(a.session.changes[a.top.run], b.session.changes[b.top.run]) or []


def _figures(top: TimelineRow) -> dict[str, str]:
    """Return one side's figures by their labels. An empty one is not shown."""
    rows = with_all_below(top)
    runs = [row for row in rows if row.node]
    calls = sum(len(row.run.calls) for row in runs if row.run)
    tools = [row for row in rows if row.kind == "tool"]
    figures = {
        "Outcome": top.status,
        "LLM calls": _count_text(calls, runs),
        "Tool calls": _count_text(len(tools), runs),
        "Time": facts.duration_text(top),
    }
    usage = _usage_of(top)
    if usage.cached_tokens:
        figures["Cached"] = usage.cached_share_text
    figures["Cost"] = facts.cost_text(usage)
    return figures


def _usage_of(top: TimelineRow) -> Usage:
    runs = [row.run for row in with_all_below(top) if row.node and row.run]
    return with_cached_tokens(top.usage, runs)


def _count_text(count: int, runs: list[TimelineRow]) -> str:
    """Word a count of what journals hold. A plus stands for the runs that have none."""
    if all(row.run for row in runs):
        return f"{count:,}"
    if count:
        return f"{count:,}+"
    return "unknown"


def _place_data(
    lead: str, position: DiffPosition, a: ComparedSide, b: ComparedSide
) -> dict[str, Any]:
    # Of several subagents with one name, take the one that was at work then, and its counterpart.
    started = [row for row in a.runs_of(position.agent) if row.start <= position.time]
    run_index = max(0, len(started) - 1)
    return {
        "title": facts.one_line(f"{lead} {position.place}"),
        "rows": [a.key_at(position, run_index), b.key_at(position, run_index)],
        "changes": [_change_data(change) for change in position.changes],
    }


def _change_data(change: DiffChange) -> dict[str, Any]:
    """Each piece has A's text and B's. `changed` has the indexes of those that count."""
    return {
        "label": facts.one_line(change.title),
        "pieces": [(facts.visible(piece.old), facts.visible(piece.new)) for piece in change.pieces],
        "changed": [index for index, piece in enumerate(change.pieces) if piece.is_change],
    }
