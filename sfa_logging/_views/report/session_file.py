"""A session's page as one file: with its rows' details, and within limits of size."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import Any

from sfa_logging._history.timeline import TimelineRow
from sfa_logging._views.report import facts
from sfa_logging._views.report.changed_files import files_data
from sfa_logging._views.report.details import details_data
from sfa_logging._views.report.pool import ALL_TEXT, LONGEST_TEXT, ValuePool
from sfa_logging._views.report.session import SessionPage, is_failure
from sfa_logging._views.report.token_chart import token_chart_data

MOST_ROWS = 20_000
_SEE_THE_VIEWER = "`sfa-log view` leaves nothing out."


def file_data(session: SessionPage) -> dict[str, Any]:
    """Return the data of a page that needs no server. What matters most is given room first."""
    vital = _vital_rows(session)
    chosen = _rows_that_fit(vital + sorted(session.rows, key=_failures_then_runs))
    chosen.sort(key=lambda row: row not in vital)
    pool = ValuePool(is_limited=True)
    details = details_data(session, chosen, pool, vital)
    data = session.data([row for row in session.rows if session.keys[row] in details["rows"]])
    data["notices"] += _limits_met(len(session.rows), len(chosen), pool)
    if session.is_going_on:
        now = facts.moment_text(time.time())
        data["notices"].append(f"This is how far the session had come at {now}. It was going on.")
    data["details"] = {**details, "tokens": token_chart_data(session), "files": files_data(session)}
    return data


def _vital_rows(session: SessionPage) -> list[TimelineRow]:
    """Return the rows with the user's task, the cause of a failure, and the call that led to it."""
    top = session.rows[0]
    cause = session.first
    calls = []
    if cause.run:
        calls += [call for call in cause.run.calls if call.start_time <= cause.end][-1:]
    if top.run:
        calls += top.run.calls[:1]
    rows_of_calls = [session.row_of(call) for call in calls]
    return [top, cause] + [row for row in rows_of_calls if row]


def _failures_then_runs(row: TimelineRow) -> tuple[bool, bool]:
    return not is_failure(row), row.node is None


def _rows_that_fit(by_importance: Iterable[TimelineRow]) -> list[TimelineRow]:
    """Choose up to `MOST_ROWS` rows, each after the rows that enclose it."""
    chosen: dict[TimelineRow, None] = {}  # an ordered set
    for row in by_importance:
        innermost_first = []
        above: TimelineRow | None = row
        while above and above not in chosen:
            innermost_first.append(above)
            above = above.parent
        for needed in reversed(innermost_first):
            if len(chosen) == MOST_ROWS:
                return list(chosen)
            chosen[needed] = None
    return list(chosen)


def _limits_met(row_count: int, kept_count: int, pool: ValuePool) -> Iterator[str]:
    """Yield a notice for each kind of thing that was left out."""
    if row_count > kept_count:
        yield (
            f"{row_count - kept_count:,} of {row_count:,} rows are left out, since a page holds"
            f" {MOST_ROWS:,}. Failures and runs were kept first, and the totals count everything."
            f" {_SEE_THE_VIEWER}"
        )
    if pool.left_out:
        yield (
            f"Some rows' details are left out, since a page holds {ALL_TEXT:,} characters of"
            f" logged text. The task, failures and runs were kept first. {_SEE_THE_VIEWER}"
        )
    if pool.shortened:
        yield f"Texts cut to {LONGEST_TEXT:,} characters: {pool.shortened:,}. {_SEE_THE_VIEWER}"
