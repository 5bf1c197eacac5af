"""The data of the page of two runs side by side: where they part, and each one's figures."""

from __future__ import annotations

from typing import Any, NamedTuple

from sfa_logging._history.timeline import TimelineRow
from sfa_logging._views.diff import DiffChange, DiffPosition, parting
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
        if row.run and position.call <= len(row.run.calls):
            row = self.session.row_of(row.run.calls[position.call - 1]) or row
        return self.session.keys[row]


def compare_data(a: ComparedSide, b: ComparedSide) -> dict[str, Any]:
    """Return the data for `compare.js`."""
    divergence = parting(a.top, b.top)
    places = []
    if divergence:
        places.append(_place_data("They part at", divergence.first, a, b))
    if divergence and divergence.decision:
        places.append(_place_data("The first other decision is at", divergence.decision, a, b))
    notices = []
    if a.top.run is None or b.top.run is None:
        notices.append("A run has no journal, so only the lines are compared.")
    agents = dict.fromkeys([a.top.name, b.top.name])
    return {
        "title": facts.one_line(" and ".join(agents)),
        "subtitle": "two runs side by side",
        "tiles": [],
        "notices": notices,
        "runs": [a.session.keys[a.top], b.session.keys[b.top]],
        "figures": [_figures(a.top), _figures(b.top)],
        "places": places,
    }


def _figures(top: TimelineRow) -> dict[str, str]:
    rows = with_all_below(top)
    calls = sum(len(row.run.calls) for row in rows if row.node and row.run)
    tools = [row for row in rows if row.kind == "tool"]
    return {
        "Outcome": top.status,
        "LLM calls": f"{calls:,}",
        "Tool calls": f"{len(tools):,}",
        "Time": facts.duration_text(top),
        "Cost": facts.cost_text(top.usage),
    }


def _place_data(
    lead: str, position: DiffPosition, a: ComparedSide, b: ComparedSide
) -> dict[str, Any]:
    # Of several subagents with one name, take the one that was at work then, and its counterpart.
    started = [row for row in a.runs_of(position.agent) if row.start <= position.time]
    run_index = max(0, len(started) - 1)
    return {
        "title": facts.one_line(f"{lead} call {position.call} of {position.agent}"),
        "rows": [a.key_at(position, run_index), b.key_at(position, run_index)],
        "changes": [_change_data(change) for change in position.changes],
    }


def _change_data(change: DiffChange) -> dict[str, Any]:
    pieces = [(facts.visible(piece.old), facts.visible(piece.new)) for piece in change.pieces]
    return {"label": facts.one_line(change.title), "pieces": pieces}
