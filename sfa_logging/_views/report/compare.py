"""What the page of two runs side by side shows above their timelines."""

from __future__ import annotations

from typing import Any

from sfa_logging._history.timeline import TimelineRow
from sfa_logging._views.diff import DiffPosition, parting
from sfa_logging._views.report import facts
from sfa_logging._views.report.session import Session, with_all_below

Side = tuple[Session, TimelineRow]


def compare_page(a: Side, b: Side) -> dict[str, Any]:
    found = parting(a[1], b[1])
    places = {
        "They part at": found and found.first,
        "The first other decision is at": found and found.decision,
    }
    are_recorded = all(row.run for _, row in (a, b))
    return {
        "title": facts.one_line(" and ".join(dict.fromkeys(row.name for _, row in (a, b)))),
        "subtitle": "two runs side by side",
        "tiles": [],
        "notices": []
        if are_recorded
        else ["A run has no journal, so only the lines are compared."],
        "runs": [session.keys[row] for session, row in (a, b)],
        "figures": [_figures(row) for _, row in (a, b)],
        "places": [_place(lead, place, a, b) for lead, place in places.items() if place],
    }


def _figures(top: TimelineRow) -> dict[str, str]:
    rows = with_all_below(top)
    return {
        "Outcome": top.status,
        "LLM calls": f"{sum(len(row.run.calls) for row in rows if row.node and row.run):,}",
        "Tool calls": f"{sum(row.kind == 'tool' for row in rows):,}",
        "Time": facts.duration_text(top),
        "Cost": facts.cost_text(top.usage),
    }


def _place(lead: str, place: DiffPosition, a: Side, b: Side) -> dict[str, Any]:
    # Of several subagents with one name, the one that was at work then, and its counterpart.
    ours, theirs = (_runs_of(place.agent, top) for _, top in (a, b))
    number = max(0, sum(row.start <= place.time for row in ours) - 1)
    return {
        "title": facts.one_line(f"{lead} call {place.call} of {place.agent}"),
        "rows": [
            session.keys[_call(session, runs[number], place.call) if runs[number:] else top]
            for (session, top), runs in ((a, ours), (b, theirs))
        ],
        "changes": [
            {
                "label": facts.one_line(each.title),
                "pieces": [list(map(facts.visible, piece)) for piece in each.pieces],
            }
            for each in place.changes
        ],
    }


def _runs_of(agent: str, top: TimelineRow) -> list[TimelineRow]:
    runs = (row for row in with_all_below(top) if row.node and row.name == agent)
    return sorted(runs, key=lambda row: row.start)


def _call(session: Session, row: TimelineRow, number: int) -> TimelineRow:
    calls = row.run.calls[number - 1 : number] if row.run else []
    return next(filter(None, map(session.row_of, calls)), row)
