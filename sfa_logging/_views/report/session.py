"""The data of one session's page: its heading, and the rows of its timeline."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sfa_logging._base.runtime import milliseconds_between
from sfa_logging._base.text import format_duration
from sfa_logging._files.reading import FileChange
from sfa_logging._history.cause import cause_of
from sfa_logging._history.file_changes import RunChanges
from sfa_logging._history.groups import ConversationFinder, ConversationGroup, are_worth_showing
from sfa_logging._history.timeline import TimelineRow
from sfa_logging._history.wrappers import each_run_once
from sfa_logging._journal.call_figures import with_cached_tokens
from sfa_logging._journal.finder import entry_for
from sfa_logging._journal.model import RecordedRun, RecordedSpan, SpanContainer
from sfa_logging._journal.usage import NO_USAGE
from sfa_logging._log.entry import Entry
from sfa_logging._views.report import facts
from sfa_logging._views.report.facts import Tile
from sfa_logging._views.report.log_messages import SpanLogReader

_WORST_FIRST = ("killed", "failed", "cancelled", "running", "missing", "completed")
_AGENTS_IN_TITLE = 3
_ONLY_LINES = "Their calls and tools are neither shown nor counted."


class SessionReaders:
    """What has been read of a session's journals. The viewer keeps it from one poll to the next."""

    def __init__(self) -> None:
        self.conversations = ConversationFinder()
        self.logs = SpanLogReader()
        self._changes: dict[RecordedRun, tuple[object, RunChanges]] = {}
        self._hints: dict[tuple[RecordedSpan, int | None], str] = {}

    def hint_of(self, tool: RecordedSpan) -> str:
        """Return a few words of a tool's arguments. Some tools tell those only at their end."""
        key = tool, tool.input_position
        if key not in self._hints:
            self._hints[key] = facts.argument_hint(tool.shared_input)
        return self._hints[key]

    def changes_of(self, run: RecordedRun) -> RunChanges:
        """Return a run's file changes. There can be more only after a new call, or at its end."""
        progress = run.status, len(run.spans)
        read_at, changes = self._changes.get(run, (None, None))
        if changes is None or read_at != progress:
            changes = RunChanges(run)
            self._changes[run] = progress, changes
        return changes


class SessionPage:
    """A timeline whose rows have keys, which stay the same while the session goes on.

    `first` is the row that the page opens on: the cause of a failure, or else the top run.
    """

    def __init__(
        self, session_id: str, rows: list[TimelineRow], readers: SessionReaders | None = None
    ) -> None:
        self.readers = readers or SessionReaders()
        self.id = session_id
        self.rows = rows
        _take_out_calls_in_flight(rows)
        self.keys = dict(zip(rows, facts.numbered_keys(map(_key_of, rows)), strict=True))
        self.by_key = {key: row for row, key in self.keys.items()}
        self.runs = [row.run for row in rows if row.node and row.run]
        self.changes = {run: self.readers.changes_of(run) for run in self.runs}
        self._top_rows = [row for row in rows if row.parent is None]
        self._start = min(row.start for row in rows)
        self._end = max(row.end for row in rows)
        self._by_scope: dict[SpanContainer | None, TimelineRow] = {
            row.span or row.run: row for row in rows if row.run
        }
        self._causes = {row: self._cause(row) for row in rows if row.node and row.failed}
        self.first = next(iter(self._causes.values()), rows[0])
        self._conversations: list[dict[str, Any]] = []
        self._conversation_of: dict[SpanContainer | None, int] = {}
        for run in self.runs:
            self._add_conversations(run, self.readers.conversations.groups(run))

    @property
    def is_going_on(self) -> bool:
        return any(row.status == "running" for row in self.rows)

    def row_of(self, scope: SpanContainer | None) -> TimelineRow | None:
        """Return the row of a run or a span, if it has one."""
        return self._by_scope.get(scope)

    def key_of(self, scope: SpanContainer) -> str | None:
        row = self.row_of(scope)
        if row is None:
            return None
        return self.keys[row]

    def changes_beside(self, row: TimelineRow) -> list[FileChange]:
        """Return the changes of files that are shown in a row's details."""
        if row.run is None:
            return []
        return self.changes[row.run].beside(row.span or row.run)

    def data(self, rows: list[TimelineRow]) -> dict[str, Any]:
        """Return the data for `session.js`, with some of the rows. The totals count them all."""
        return {
            "title": facts.one_line(self._title()),
            "status": min((row.status for row in self._top_rows), key=_WORST_FIRST.index),
            "subtitle": f"{facts.moment_text(self._start)} · session ",
            "code": facts.one_line(self.id),
            "tiles": list(self._tiles()),
            "notices": list(self._notices()),
            "gaps": list(self._gaps()),
            "length": round((self._end - self._start) * 1000, 3),
            "rows": [self._row_data(row) for row in rows],
            "conversations": self._conversations,
            "first": self.keys[self.first],
            "hasJournals": bool(self.runs),
            "hasFiles": any(each.files or each.notice for each in self.changes.values()),
            "fileCount": self._file_count_text(),
        }

    def _file_count_text(self) -> str:
        """Count the changed files. Where there may be more, add a plus, and never say 0."""
        paths: set[tuple[str, str]] = set()
        may_be_more = False
        for run, changes in self.changes.items():
            if changes.files:
                paths.update((changes.files.folder, change.path) for change in changes.changes)
            if changes.notice or (changes.files and run.status in ("running", "killed")):
                may_be_more = True
        if not may_be_more:
            return f"{len(paths):,}"
        if paths:
            return f"{len(paths):,}+"
        return ""

    def _title(self) -> str:
        agents = list(dict.fromkeys(row.name for row in self._top_rows))
        if len(agents) > _AGENTS_IN_TITLE:
            agents[_AGENTS_IN_TITLE:] = ["..."]
        return ", ".join(agents)

    def _tiles(self) -> Iterator[Tile]:
        yield self._duration_tile()
        lines = list(each_run_once(self._lines()))
        if lines:
            yield facts.count_tile("Runs", [line.failed for line in lines])
        calls = [row for row in self.rows if row.span and row.span.call_number]
        if calls:
            yield _spans_tile("LLM calls", calls)
        tools = [row for row in self.rows if row.kind == "tool"]
        if tools:
            yield _spans_tile("Tool calls", tools)
        total = sum((row.usage for row in self._top_rows), NO_USAGE)
        yield from facts.usage_tiles(with_cached_tokens(total, self.runs))

    def _duration_tile(self) -> Tile:
        """Nobody saw the end of a killed run, nor of one that left no line."""
        length_ms = milliseconds_between(self._start, self._end)
        if self.is_going_on:
            return Tile("Duration so far", format_duration(length_ms))
        is_lower_bound = any(row.status in ("killed", "missing") for row in self._top_rows)
        return Tile("Duration", format_duration(length_ms, is_lower_bound=is_lower_bound))

    def _lines(self) -> Iterator[Entry]:
        """Yield each run's line, or what its journal knows of a run that has none."""
        for row in self.rows:
            if row.node and row.node.entry:
                yield row.node.entry
            elif row.node and row.node.recorded and not row.node.recorded.is_worker:
                yield entry_for(row.node.recorded)

    def _notices(self) -> Iterator[str]:
        broken = sum(run.journal.skipped_lines for run in self.runs)
        if broken:
            yield f"Broken lines skipped in the journals: {broken:,}."

    def _gaps(self) -> Iterator[str]:
        """Say what the records do not tell, so that nobody takes it for nothing."""
        if not all(run.has_content for run in self.runs):
            yield "With recordContent off, no prompt, reply, argument or output was recorded."
        if any(run.has_gap for run in self.runs):
            yield "A journal has lost events, so some of its calls and tools may be missing."
        lines = [row.node.entry for row in self.rows if row.node and not row.run]
        pruned = [line for line in lines if line and line.run_id]
        if pruned:
            yield (
                f"Runs whose journal has been pruned or cannot be read: {len(pruned):,}."
                f" {_ONLY_LINES}"
            )
        if self.runs and len(lines) > len(pruned):  # Without any journal, no count is shown.
            yield f"Runs that were not recorded: {len(lines) - len(pruned):,}. {_ONLY_LINES}"

    def _row_data(self, row: TimelineRow) -> dict[str, Any]:
        """Return one row for the timeline. Its times are milliseconds from the session's start."""
        data = {
            "key": self.keys[row],
            "level": row.level,
            "kind": row.kind,
            "name": facts.one_line(row.name),
            "status": row.status,
            "failed": is_failure(row),
            "start": round((row.start - self._start) * 1000, 3),
            "length": round((row.end - row.start) * 1000, 3),
            "time": facts.duration_text(row),
        }
        usage = row.usage
        if usage.calls:
            data["tokens"] = facts.tokens_text(usage)
            data["cost"] = facts.short_cost_text(usage)
            # The same as numbers, to sort by.
            data["count"] = (usage.input_tokens or 0) + (usage.output_tokens or 0)
            data["usd"] = usage.cost or 0
        if row.span and row.span.call_number:
            data["turn"] = row.span.call_number
        if row.span and row.kind == "tool":
            data["hint"] = self.readers.hint_of(row.span)
        if row.span in self._conversation_of:
            data["conversation"] = self._conversation_of[row.span]
        if self.changes_beside(row):
            data["files"] = len(self.changes_beside(row))
        if row.node:
            data["isRecorded"] = row.run is not None
        if row in self._causes:
            data["cause"] = self.keys[self._causes[row]]
        return data

    def _add_conversations(self, run: RecordedRun, groups: list[ConversationGroup]) -> None:
        if not are_worth_showing(groups):
            return
        for group in groups:
            shown = {
                "run": self.keys[self._by_scope[run]],
                "calls": len(group.calls),
                "label": facts.one_line(group.label),
                "cost": facts.short_cost_text(group.usage),
            }
            self._conversations.append(group.as_json() | shown)
            self._conversation_of.update(dict.fromkeys(group.calls, group.number))
        for tool in run.tool_calls:
            number = run.call_number_of(tool)
            if number and tool.attributes.get("inferred"):  # It is known which call asked for it.
                self._conversation_of[tool] = self._conversation_of[run.call(number)]

    def _cause(self, row: TimelineRow) -> TimelineRow:
        """Return the row in which a failed run's failure began."""
        if row.run:
            subagents = [each.run for each in with_all_below(row)[1:] if each.node and each.run]
            cause = cause_of(row.run, subagents)
            if cause:
                return self.row_of(cause.span) or self.row_of(cause.run) or row
        # Without a journal, follow the last subagent that failed, as deep as that goes.
        while True:
            failed_children = [child for child in row.children if child.failed]
            if not failed_children:
                return row
            row = failed_children[-1]


def with_all_below(top: TimelineRow) -> list[TimelineRow]:
    """Return a row, then its children, then theirs, and so on."""
    found = [top]
    for row in found:  # The list grows while it is walked.
        found += row.children
    return found


def is_failure(row: TimelineRow) -> bool:
    """Count also what was in flight when a run failed, as that is the likely place of a crash."""
    if row.status == "unfinished":
        return bool(row.run and row.run.problem)
    return row.failed


def _spans_tile(label: str, rows: list[TimelineRow]) -> Tile:
    """Count calls or tools. One that a failed run left unfinished is not known to have failed."""
    failed = [row for row in rows if row.failed]
    unfinished = [row for row in rows if is_failure(row) and not row.failed]
    troubles = []
    if failed:
        troubles.append(f"{len(failed):,} failed")
    if unfinished:
        troubles.append(f"{len(unfinished):,} unfinished")
    return Tile(label, f"{len(rows):,}", ", ".join(troubles))


def _take_out_calls_in_flight(rows: list[TimelineRow]) -> None:
    """Leave a call out of the rows' figures until it ends, so that it is not called unpriced."""
    for row in rows:
        is_running_call = row.kind == "llm" and row.status == "running"
        if not (is_running_call and row.span and row.span.call_number):
            continue
        above: TimelineRow | None = row
        while above:
            above.usage -= row.span.usage
            above = above.parent


def _key_of(row: TimelineRow) -> str:
    if row.span and row.run:
        return facts.span_key(row.run, row.span)
    if row.node and row.node.source:
        return facts.run_key(row.node.source)
    return facts.short_key(row.name)
