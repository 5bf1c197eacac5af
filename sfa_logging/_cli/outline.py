"""A run's story as a table: each turn with a few of its words, and each tool with its outcome."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator

from sfa_logging._base.text import brief
from sfa_logging._cli import cells
from sfa_logging._cli.terminal import Cell, TablePrinter, print_table, tree_guides
from sfa_logging._history.following import LiveTree
from sfa_logging._history.groups import ConversationGroup, numbers_by_call
from sfa_logging._history.timeline import TimelineRow
from sfa_logging._journal.calls import said_in
from sfa_logging._journal.model import RecordedRun, RecordedSpan, SpanContainer
from sfa_logging._journal.usage import Usage

_LONGEST_LABEL, _LONGEST_WORDS, _LONGEST_VALUE = 32, 160, 60
_STYLES = {"ok": "green", "completed": "green", "running": "bold yellow"}
_NOTICEABLE_SECONDS = 1
_MOST_CONVERSATIONS = 20


def words_of(call: RecordedSpan) -> str:
    """Return the start of what a model said, or else the tools that it asked for."""
    said = said_in(call)
    tools = ", ".join(asked.name for message in said for asked in message.tool_calls)
    text = brief(" ".join(message.content for message in said), _LONGEST_WORDS)
    return text or (tools and f"(asks for {tools})")


def course_of(tool: RecordedSpan) -> str:
    """Return a tool call's arguments and, after an arrow, what came of it."""
    given = tool.shared_input
    if isinstance(given, dict):
        given = " ".join(f"{name}={brief(value, _LONGEST_VALUE)}" for name, value in given.items())
    outcome = tool.problem or brief(tool.shared_output, _LONGEST_WORDS)
    return f"{brief(given, _LONGEST_WORDS)}{' -> ' if outcome else ''}{outcome}".lstrip()


class _Rows:
    """Words runs and spans as cells. A narrow terminal has its room go to the words."""

    def __init__(self, usage_headers: tuple[str, ...]) -> None:
        self.usage_headers = usage_headers[-1:] if cells.is_narrow() else usage_headers
        self.headers = ["WHAT", "RESULT", "TOOK", *self.usage_headers, "DETAIL"]
        self.conversation_of: dict[RecordedSpan, int] = {}

    def of(self, scope: SpanContainer, run: RecordedRun, lead: str, usage: Usage) -> list[Cell]:
        label, detail = f"run {run.agent}", run.problem or run.run_id
        if isinstance(scope, RecordedSpan):
            label, detail = self._label(scope), _detail(scope)
            if scope in self.conversation_of:
                label += f" [{self.conversation_of[scope]}]"
        return self.cells(lead + label, scope.status, scope.duration_text, usage, detail)

    def cells(self, label: str, status: str, took: str, usage: Usage, detail: str) -> list[Cell]:
        style = _STYLES.get(status, cells.FAILURE)
        return [
            (label, "bold" if "run " in label else ""),
            (status, style),
            took,
            *cells.usage(usage)[len(cells.USAGE_HEADERS) - len(self.usage_headers) :],
            (detail, "red" if style == cells.FAILURE else ""),
        ]

    def _label(self, span: RecordedSpan) -> str:
        name = span.iteration if span.kind == "step" else span.name[:_LONGEST_LABEL]
        if span.call_number:
            return f"{span.kind} {name} #{span.call_number}"
        return f"{span.kind} {name}"


def _detail(span: RecordedSpan) -> str:
    if span.kind == "tool":
        return course_of(span)
    if span.problem or span.kind == "step":
        return span.problem or span.name
    return words_of(span) if span.kind == "llm" else brief(span.shared_input, _LONGEST_WORDS)


def is_told_by_others(span: RecordedSpan) -> bool:
    """An inferred step is its turn's words and its tools once more."""
    return span.kind == "step" and bool(span.attributes.get("inferred"))


def print_conversations(groups: list[ConversationGroup]) -> None:
    """Print each conversation's calls and cost; of many, the dearest."""
    dearest = sorted(groups, key=lambda group: -(group.usage.cost or 0))[:_MOST_CONVERSATIONS]
    rows: list[list[Cell]] = []
    for group in sorted(dearest, key=lambda group: group.number):
        calls = f"{len(group.calls):,}"
        rows.append([f"[{group.number}]", calls, *cells.usage(group.usage), group.label])
    headers = ["CONVERSATION", "CALLS", *cells.USAGE_HEADERS, "TASK"]
    print_table(headers, rows, numeric=["CALLS", *cells.USAGE_HEADERS], cropped=["TASK"])
    if len(groups) > len(dearest):
        print(f"and {len(groups) - len(dearest):,} more; --json has them all")


def print_outline(timeline: list[TimelineRow], groups: Iterable[ConversationGroup] = ()) -> None:
    """Print a timeline. The calls of these `groups` are marked with their group's number."""
    rows = _Rows(cells.USAGE_HEADERS if timeline[0].usage.as_meta() else ())
    rows.conversation_of = numbers_by_call(groups)
    shown = [row for row in timeline if not (row.span and is_told_by_others(row.span))]
    guides = tree_guides([row.level for row in shown])

    def cells_of(row: TimelineRow, guide: str) -> list[Cell]:
        if row.run:
            return rows.of(scope := row.span or row.run, row.run, guide, scope.usage)
        entry = row.node.entry if row.node else None
        detail = entry.output_summary if entry and entry.failed else "not recorded"
        took = cells.duration(entry) if entry else ""
        return rows.cells(f"{guide}run {row.name}", row.status, took, Usage(), detail)

    numeric = ["TOOK", *rows.usage_headers]
    print_table(rows.headers, map(cells_of, shown, guides), numeric=numeric, cropped=["DETAIL"])


class LiveOutline:
    """Prints each span as it ends, and once before that if it takes long, with the cost so far."""

    def __init__(self, tree: LiveTree) -> None:
        self._tree, self._rows = tree, _Rows(("SO FAR",))
        self._told: dict[SpanContainer, str] = {}
        self._spent = Usage()
        self._table = TablePrinter(
            self._rows.headers, numeric=["TOOK", "SO FAR"], cropped=["DETAIL"]
        )
        self._table.reserve({"WHAT": 22, "RESULT": 9, "TOOK": 5, "SO FAR": 7, "DETAIL": 200})

    def news(self) -> Iterator[tuple[SpanContainer, RecordedRun, Usage]]:
        """Yield what has changed in order of time, with what the whole tree had used by then."""
        changed = [(scope, run) for run in self._tree.runs for scope in self._changed(run)]
        for scope, run in sorted(changed, key=lambda pair: pair[0].end_time or pair[0].start_time):
            self._told[scope] = scope.status
            if isinstance(scope, RecordedSpan) and scope.kind == "llm" and scope.end_time:
                self._spent += scope.usage - scope.inner_usage
            yield scope, run, self._spent

    def print_news(self) -> None:
        rows = []
        for scope, run, spent in self.news():
            lead = "  " * (run.depth - self._tree.top.depth + (scope is not run))
            row = self._rows.of(scope, run, lead, spent)
            row[-2] = spent.cost_text
            rows.append(row)
        if rows:
            self._table.print(rows)

    def _changed(self, run: RecordedRun) -> Iterator[SpanContainer]:
        long_ago = time.time() - _NOTICEABLE_SECONDS
        if self._told.get(run) != run.status:
            yield run
        for span in run.spans.values():
            is_due = span.status != "running" or span.start_time < long_ago
            if is_due and self._told.get(span) != span.status and not is_told_by_others(span):
                yield span
