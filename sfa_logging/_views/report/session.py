"""What the page of one session shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from sfa_logging._base.clock import format_duration, milliseconds_between
from sfa_logging._history.cause import cause_of
from sfa_logging._history.groups import ConversationFinder, ConversationGroup, are_worth_showing
from sfa_logging._history.timeline import TimelineRow
from sfa_logging._history.wrappers import each_run_once
from sfa_logging._journal.finder import entry_for
from sfa_logging._journal.model import RecordedRun, SpanContainer
from sfa_logging._log.entry import Entry
from sfa_logging._views.report import facts
from sfa_logging._views.report.details import Details, Logs
from sfa_logging._views.report.pool import ALL_TEXT, LONGEST_TEXT, Pool

MOST_ROWS = 20_000
_WORST_FIRST = ("killed", "failed", "cancelled", "running", "missing", "completed")
_WHOLE = "`sfa-log view` leaves nothing out."


class Session:
    """A timeline whose rows have keys, which stay the same while the session goes on."""

    def __init__(
        self, session_id: str, rows: list[TimelineRow], finder: ConversationFinder | None = None
    ) -> None:
        """A `finder` that is kept between the states of a live session reads each call once."""
        self.id, self.rows = session_id, rows
        self.keys = _keys(rows)
        self.by_key = {key: row for row, key in self.keys.items()}
        self._by_scope: dict[SpanContainer | None, TimelineRow] = {
            scope: row for row in rows if (scope := row.span or row.run)
        }
        self._runs = [row.run for row in rows if row.node and row.run]
        self._calls = [call for run in self._runs for call in run.calls]
        self._causes = {row: self._cause(row) for row in rows if row.node and row.failed}
        self._first = next(iter(self._causes.values()), rows[0])
        self._conversations: list[dict[str, Any]] = []
        self._conversation_of: dict[SpanContainer | None, int] = {}
        finder = finder or ConversationFinder()
        for run in self._runs:
            self._add_conversations(run, finder.groups(run))

    def _add_conversations(self, run: RecordedRun, groups: list[ConversationGroup]) -> None:
        if not are_worth_showing(groups):
            return
        for group in groups:
            shown = {
                "run": self.keys[self._by_scope[run]],
                "label": facts.one_line(group.label),
                "cost": facts.short_cost_text(group.usage),
            }
            self._conversations.append(group.as_json() | shown)
            self._conversation_of.update(dict.fromkeys(group.calls, group.number))

    def _lines(self) -> Iterator[Entry]:
        """Yield each run's line, or what its journal knows of a run that has none."""
        for row in self.rows:
            if row.node and row.node.entry:
                yield row.node.entry
            elif row.node and row.node.recorded:
                yield entry_for(row.node.recorded)

    def page(self, rows: list[TimelineRow]) -> dict[str, Any]:
        """Return the data for `session.js`, with some rows. The totals count them all."""
        top = [row for row in self.rows if row.parent is None]
        start, end = min(row.start for row in self.rows), max(row.end for row in self.rows)
        agents = list(dict.fromkeys(row.name for row in top))
        was_killed = any(row.status == "killed" for row in top)
        duration = format_duration(milliseconds_between(start, end), is_lower_bound=was_killed)
        broken = sum(run.journal.skipped_lines for run in self._runs)
        return {
            "title": facts.one_line(", ".join(agents[:3]) + (", ..." if agents[3:] else "")),
            "status": min((row.status for row in top), key=_WORST_FIRST.index),
            "subtitle": f"{facts.moment_text(start)} · session ",
            "code": facts.one_line(self.id),
            "tiles": [
                ("Duration", duration, ""),
                *facts.tally("Runs", (run.failed for run in each_run_once(self._lines()))),
                *facts.tally("LLM calls", (call.status == "error" for call in self._calls)),
                *facts.tally("Tool calls", (_is_failure(r) for r in self.rows if r.kind == "tool")),
                *facts.usage_tiles(row.usage for row in top),
            ],
            "notices": [f"Broken lines skipped in the journals: {broken:,}."] if broken else [],
            "length": milliseconds_between(start, end),
            "rows": [self._drawn(row, start) for row in rows],
            "conversations": self._conversations,
            "first": self.keys[self._first],
        }

    def file(self) -> dict[str, Any]:
        """Return a page that holds its rows' details too, as far as there is room."""
        vital = dict.fromkeys(self._vital_rows())
        pool = Pool(is_limited=True)
        details = Details(pool, Logs())
        chosen = _most_important([*vital, *sorted(self.rows, key=_rank)])
        chosen.sort(key=lambda row: row not in vital)
        opened = {row: details.of(row, is_vital=row in vital) for row in chosen}
        page = self.page([row for row in self.rows if row in opened])
        page["notices"] += _limits_met(len(self.rows), len(opened), pool)
        return page | {"details": self.packed(opened, pool)}

    def packed(self, details: dict[TimelineRow, Any], pool: Pool) -> dict[str, Any]:
        by_key = {self.keys[row]: each for row, each in details.items()}
        return {"rows": by_key, "pool": pool.entries}

    def row_of(self, scope: SpanContainer | None) -> TimelineRow | None:
        return self._by_scope.get(scope)

    def _cause(self, row: TimelineRow) -> TimelineRow:
        below = [other.run for other in with_all_below(row)[1:] if other.node and other.run]
        if row.run and (cause := cause_of(row.run, below)):
            return self.row_of(cause.span) or self.row_of(cause.run) or row
        failed = [child for child in row.children if child.failed]  # Only lines tell of these.
        while failed:
            row, failed = failed[-1], [child for child in failed[-1].children if child.failed]
        return row

    def _vital_rows(self) -> Iterator[TimelineRow]:
        """The user's task, the cause of a failure, and the call that led to it."""
        top, cause = self.rows[0], self._first
        yield from (top, cause)
        calls = cause.run.calls if cause.run else []
        earlier = [call for call in calls if call.start_time <= cause.end]
        opening = top.run.calls[:1] if top.run else []
        yield from filter(None, map(self.row_of, earlier[-1:] + opening))

    def _drawn(self, row: TimelineRow, session_start: float) -> dict[str, Any]:
        usage = row.usage
        drawn = {
            "key": self.keys[row],
            "level": row.level,
            "kind": row.kind,
            "name": facts.one_line(row.name),
            "status": row.status,
            "failed": _is_failure(row),
            "start": round((row.start - session_start) * 1000, 3),
            "length": round((row.end - row.start) * 1000, 3),
            "time": facts.duration_text(row),
        }
        if usage.calls:
            drawn["tokens"], drawn["cost"] = facts.tokens_text(usage), facts.short_cost_text(usage)
            drawn["count"] = (usage.input_tokens or 0) + (usage.output_tokens or 0)
            drawn["usd"] = usage.cost or 0
        if row.span and row.span.call_number:
            drawn["turn"] = row.span.call_number
        if row.span in self._conversation_of:
            drawn["conversation"] = self._conversation_of[row.span]
        if row in self._causes:
            drawn["cause"] = self.keys[self._causes[row]]
        return drawn


def with_all_below(row: TimelineRow) -> list[TimelineRow]:
    found = [row]
    for each in found:
        found += each.children
    return found


def _keys(rows: list[TimelineRow]) -> dict[TimelineRow, str]:
    keys: dict[TimelineRow, str] = {}
    taken: dict[str, int] = {}
    for row in rows:
        if row.span and row.run:
            key = facts.short_key(f"{row.run.run_id} {row.span.id}")
        else:
            source = row.node and row.node.source
            key = facts.run_key(source) if source else facts.short_key(row.name)
        repeats = taken[key] = taken.get(key, -1) + 1  # Two lines can be alike in all.
        keys[row] = f"{key}-{repeats}" if repeats else key
    return keys


def _is_failure(row: TimelineRow) -> bool:
    """What was in flight when a run failed is the likely place of its crash."""
    return row.failed or bool(row.status == "unfinished" and row.run and row.run.problem)


def _rank(row: TimelineRow) -> tuple[bool, bool]:
    return not _is_failure(row), row.node is None


def _most_important(by_importance: Iterable[TimelineRow]) -> list[TimelineRow]:
    """Choose the rows that fit, each with what encloses it."""
    chosen: dict[TimelineRow, None] = {}
    for row in by_importance:
        path = []
        above: TimelineRow | None = row
        while above and above not in chosen:
            path.append(above)
            above = above.parent
        chosen.update(dict.fromkeys(path[::-1][: MOST_ROWS - len(chosen)]))
        if len(chosen) == MOST_ROWS:
            break
    return list(chosen)


def _limits_met(rows: int, kept: int, pool: Pool) -> Iterator[str]:
    if rows > kept:
        yield (
            f"{rows - kept:,} of {rows:,} rows are left out, since a page holds {MOST_ROWS:,}."
            f" Failures and runs were kept first, and the totals count everything. {_WHOLE}"
        )
    if pool.left_out:
        yield (
            f"Some rows' details are left out, since a page holds {ALL_TEXT:,} characters of"
            f" logged text. The task, failures and runs were kept first. {_WHOLE}"
        )
    if pool.shortened:
        yield f"Texts cut to {LONGEST_TEXT:,} characters: {pool.shortened:,}. {_WHOLE}"
