"""What the page of one session shows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sfa_logging._base.clock import format_duration, milliseconds_between
from sfa_logging._history.timeline import Item, timeline
from sfa_logging._history.tree import TreeNode
from sfa_logging._views.report import facts
from sfa_logging._views.report.details import Details
from sfa_logging._views.report.texts import ALL_TEXT, LONGEST_TEXT, Texts

MOST_ROWS = 20_000
_WORST_FIRST = ("killed", "failed", "cancelled", "running", "missing", "completed")


def session_page(log_path: str, session_id: str, roots: list[TreeNode]) -> dict[str, Any]:
    """Return the values for `session.html`. The totals also count what the page leaves out."""
    everything = timeline(log_path, roots)
    top = [item for item in everything if item.parent is None]
    start, end = min(item.start for item in everything), max(item.end for item in everything)
    by_importance = _most_important(everything)
    texts = Texts()
    details = Details(texts)
    opened = {item: details.of(item, _duration(item)) for item in by_importance}
    items = [item for item in everything if item in opened]
    agents = list(dict.fromkeys(item.name for item in top))
    calls = (call for item in everything if item.node and item.run for call in item.run.calls)
    return {
        "title": facts.one_line(", ".join(agents[:3]) + (", ..." if agents[3:] else "")),
        "status": min((item.status for item in top), key=_WORST_FIRST.index),
        "session_id": facts.one_line(session_id),
        "started": facts.moment_text(start),
        "duration_ms": milliseconds_between(start, end),
        "runs": facts.tally(item.failed for item in everything if item.node and _duration(item)),
        "calls": facts.tally(call.status == "error" for call in calls),
        "tools": facts.tally(item.failed for item in everything if item.kind == "tool"),
        "usage": facts.usage_tiles(item.usage for item in top),
        "notices": list(_notices(everything, len(items), texts)),
        "rows": [_row(item, start) for item in items],
        "first_row": items.index(_first_to_open(items)),
        "details": [opened[item] for item in items],
        "texts": texts.to_show(),
    }


def _most_important(items: list[Item]) -> dict[Item, None]:
    """Choose the rows: failures, then runs, then the rest in order, each with what encloses it."""
    chosen: dict[Item, None] = {}
    for item in sorted(items, key=lambda item: (not item.failed, item.node is None)):
        path = []
        above: Item | None = item
        while above and above not in chosen:
            path.append(above)
            above = above.parent
        chosen.update(dict.fromkeys(path[::-1][: MOST_ROWS - len(chosen)]))
        if len(chosen) == MOST_ROWS:
            break
    return chosen


def _first_to_open(items: list[Item]) -> Item:
    """Follow the first failed run down to where its failure began."""
    item = next((item for item in items if item.node and item.failed), items[0])
    shown = set(items)
    while item.failed and (causes := [c for c in item.children if c.failed and c in shown]):
        item = causes[-1]
    return item


def _duration(item: Item) -> str:
    return "" if item.status == "missing" else format_duration((item.end - item.start) * 1000)


def _row(item: Item, session_start: float) -> dict[str, Any]:
    return {
        "level": item.level,
        "kind": item.kind,
        "name": facts.one_line(item.name),
        "status": item.status,
        "failed": item.failed,
        "start": round((item.start - session_start) * 1000, 3),
        "length": round((item.end - item.start) * 1000, 3),
        "time": _duration(item),
        "tokens": facts.tokens_text(item.usage),
        "cost": facts.short_cost_text(item.usage),
    }


def _notices(items: list[Item], rows: int, texts: Texts) -> Iterator[str]:
    if len(items) > rows:
        yield (
            f"{len(items) - rows:,} of {len(items):,} rows are left out, since a page holds"
            f" {MOST_ROWS:,}. Failures and runs were kept first, and the totals count everything."
        )
    if texts.is_full:
        yield (
            f"Some rows' details are left out, since a page holds {ALL_TEXT:,} characters of"
            " logged text. Those of failures and runs were kept first."
        )
    if texts.shortened:
        yield f"Texts cut to {LONGEST_TEXT:,} characters: {texts.shortened:,}."
    if broken := sum(item.run.journal.skipped_lines for item in items if item.node and item.run):
        yield f"Broken lines skipped in the journals: {broken:,}."
