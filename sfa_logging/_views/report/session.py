"""What the page of one session shows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sfa_logging._base.clock import format_duration, milliseconds_between
from sfa_logging._history.timeline import TimelineRow, timeline
from sfa_logging._history.tree import TreeNode
from sfa_logging._journal.finder import RunFinder
from sfa_logging._views.report import facts
from sfa_logging._views.report.details import ALL_TEXT, LONGEST_TEXT, Details, Texts

MOST_ROWS = 20_000
_WORST_FIRST = ("killed", "failed", "cancelled", "running", "missing", "completed")


def session_page(finder: RunFinder, session_id: str, roots: list[TreeNode]) -> dict[str, Any]:
    """Return the values for `session.html`. The totals also count what the page leaves out."""
    everything = timeline(finder, roots)
    top = [row for row in everything if row.parent is None]
    start, end = min(row.start for row in everything), max(row.end for row in everything)
    by_importance = _most_important(everything)
    texts = Texts()
    details = Details(texts)
    opened = {row: details.of(row, _duration(row)) for row in by_importance}
    rows = [row for row in everything if row in opened]
    agents = list(dict.fromkeys(row.name for row in top))
    calls = (call for row in everything if row.node and row.run for call in row.run.calls)
    return {
        "title": facts.one_line(", ".join(agents[:3]) + (", ..." if agents[3:] else "")),
        "status": min((row.status for row in top), key=_WORST_FIRST.index),
        "session_id": facts.one_line(session_id),
        "started": facts.moment_text(start),
        "duration_ms": milliseconds_between(start, end),
        "runs": facts.tally(row.failed for row in everything if row.node and _duration(row)),
        "calls": facts.tally(call.status == "error" for call in calls),
        "tools": facts.tally(row.failed for row in everything if row.kind == "tool"),
        "usage": facts.usage_tiles(row.usage for row in top),
        "notices": list(_notices(everything, len(rows), texts)),
        "rows": [_drawn(row, start) for row in rows],
        "first_row": rows.index(_first_to_open(rows)),
        "details": [opened[row] for row in rows],
        "texts": texts.to_show(),
    }


def _most_important(rows: list[TimelineRow]) -> dict[TimelineRow, None]:
    """Choose the rows: failures, then runs, then the rest in order, each with what encloses it."""
    chosen: dict[TimelineRow, None] = {}
    for row in sorted(rows, key=lambda row: (not row.failed, row.node is None)):
        path = []
        above: TimelineRow | None = row
        while above and above not in chosen:
            path.append(above)
            above = above.parent
        chosen.update(dict.fromkeys(path[::-1][: MOST_ROWS - len(chosen)]))
        if len(chosen) == MOST_ROWS:
            break
    return chosen


def _first_to_open(rows: list[TimelineRow]) -> TimelineRow:
    """Follow the first failed run down to where its failure began."""
    row = next((row for row in rows if row.node and row.failed), rows[0])
    shown = set(rows)
    while row.failed and (causes := [c for c in row.children if c.failed and c in shown]):
        row = causes[-1]
    return row


def _duration(row: TimelineRow) -> str:
    return "" if row.status == "missing" else format_duration((row.end - row.start) * 1000)


def _drawn(row: TimelineRow, session_start: float) -> dict[str, Any]:
    return {
        "level": row.level,
        "kind": row.kind,
        "name": facts.one_line(row.name),
        "status": row.status,
        "failed": row.failed,
        "start": round((row.start - session_start) * 1000, 3),
        "length": round((row.end - row.start) * 1000, 3),
        "time": _duration(row),
        "tokens": facts.tokens_text(row.usage),
        "cost": facts.short_cost_text(row.usage),
    }


def _notices(rows: list[TimelineRow], kept: int, texts: Texts) -> Iterator[str]:
    if len(rows) > kept:
        yield (
            f"{len(rows) - kept:,} of {len(rows):,} rows are left out, since a page holds"
            f" {MOST_ROWS:,}. Failures and runs were kept first, and the totals count everything."
        )
    if texts.is_full:
        yield (
            f"Some rows' details are left out, since a page holds {ALL_TEXT:,} characters of"
            " logged text. Those of failures and runs were kept first."
        )
    if texts.shortened:
        yield f"Texts cut to {LONGEST_TEXT:,} characters: {texts.shortened:,}."
    if broken := sum(row.run.journal.skipped_lines for row in rows if row.node and row.run):
        yield f"Broken lines skipped in the journals: {broken:,}."
