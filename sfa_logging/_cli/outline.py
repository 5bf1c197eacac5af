"""A run's story as a table: each turn with a few of its words, and each tool with its outcome."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from sfa_logging._base.text import brief
from sfa_logging._cli import cells
from sfa_logging._cli.terminal import Cell, TablePrinter, print_table, tree_guides
from sfa_logging._files.reading import FileChange
from sfa_logging._history.file_changes import RunChanges
from sfa_logging._history.following import LiveTree
from sfa_logging._history.groups import ConversationGroup, numbers_by_call
from sfa_logging._history.timeline import TimelineRow
from sfa_logging._journal.calls import said_in
from sfa_logging._journal.model import RecordedRun, RecordedSpan, SpanContainer
from sfa_logging._journal.usage import NO_USAGE, Usage

_LONGEST_NAME = 32
_LONGEST_WORDS = 160
_LONGEST_ARGUMENT = 60
_STATUS_STYLES = {"ok": "green", "completed": "green", "running": "bold yellow"}
_NOTICEABLE_SECONDS = 1  # A span that has run for this long is printed before it ends.
_MOST_CONVERSATIONS = 20
_MOST_FILES = 8  # under one tool


def reply_summary(call: RecordedSpan) -> str:
    """Return the start of what a model said, or else the tools that it asked for."""
    messages = said_in(call)
    words = brief(" ".join(message.content for message in messages), _LONGEST_WORDS)
    tool_names = []
    for message in messages:
        tool_names += [asked.name for asked in message.tool_calls]
    if tool_names and not words:
        return f"(asks for {', '.join(tool_names)})"
    return words


def tool_summary(tool: RecordedSpan) -> str:
    """Return a tool call's arguments and, after an arrow, what came of it."""
    arguments = tool.shared_input
    if isinstance(arguments, dict):
        pairs = [f"{name}={brief(value, _LONGEST_ARGUMENT)}" for name, value in arguments.items()]
        arguments = " ".join(pairs)
    summary = brief(arguments, _LONGEST_WORDS)
    outcome = tool.problem or brief(tool.shared_output, _LONGEST_WORDS)
    if outcome:
        summary += f" -> {outcome}"
    return summary.lstrip()


def is_inferred_step(span: RecordedSpan) -> bool:
    """Tell whether a step was inferred from the LLM calls, and not marked by the program.

    Such a step needs no row, since it only repeats its call's words and its tools.
    """
    return span.kind == "step" and bool(span.attributes.get("inferred"))


def _span_label(span: RecordedSpan) -> str:
    if span.kind == "step":
        return f"step {span.iteration}"
    if span.kind == "exchange":
        return "http"
    label = f"{span.kind} {span.name[:_LONGEST_NAME]}"
    if span.call_number:
        label += f" #{span.call_number}"
    return label


def _span_detail(span: RecordedSpan) -> str:
    if span.kind == "tool":
        return tool_summary(span)
    if span.kind == "exchange":
        outcome = span.problem or span.attributes.get("statusCode") or "no answer yet"
        return f"{span.name} -> {outcome}"
    if span.problem:
        return span.problem
    if span.kind == "step":
        return span.name
    if span.kind == "llm":
        return reply_summary(span)
    return brief(span.shared_input, _LONGEST_WORDS)


class _OutlineRow(NamedTuple):
    """The texts of one row of an outline, apart from its tokens and cost."""

    label: str
    status: str
    took: str
    detail: str

    @classmethod
    def of_scope(cls, scope: SpanContainer, run: RecordedRun) -> _OutlineRow:
        """Describe a run, or one of its spans."""
        if isinstance(scope, RecordedSpan):
            return cls(_span_label(scope), scope.status, scope.duration_text, _span_detail(scope))
        return cls(f"run {run.agent}", run.status, run.duration_text, run.problem or run.run_id)

    @classmethod
    def of_unrecorded(cls, row: TimelineRow) -> _OutlineRow:
        """Describe a run that has no journal, by its line if it has one."""
        took = ""
        detail = "not recorded"
        if row.node and row.node.entry:
            took = cells.duration(row.node.entry)
            if row.node.entry.failed:
                detail = row.node.entry.output_summary
        return cls(f"run {row.name}", row.status, took, detail)

    def as_cells(self, indent: str, usage_cells: list[str]) -> list[Cell]:
        label: Cell = indent + self.label
        if self.label.startswith("run "):
            label = (indent + self.label, "bold")
        status_style = _STATUS_STYLES.get(self.status, cells.FAILURE)
        if self.label == "file":
            status_style = "cyan"
        detail: Cell = self.detail
        if status_style == cells.FAILURE:
            detail = (self.detail, "red")
        return [label, (self.status, status_style), self.took, *usage_cells, detail]


def _file_rows(changes: RunChanges, beside: list[FileChange]) -> list[_OutlineRow]:
    """Describe the files that a tool changed; of many, the first few."""
    rows = []
    for diff in changes.diffs(beside[:_MOST_FILES]):
        rows.append(_OutlineRow("file", diff.change.change, "", f"{diff.path} ({diff.summary})"))
    if len(beside) > len(rows):
        more = f"and {len(beside) - len(rows):,} more; `sfa-log files` lists them"
        rows.append(_OutlineRow("file", "", "", more))
    return rows


def print_outline(
    timeline: list[TimelineRow],
    changes: Mapping[RecordedRun, RunChanges],
    groups: Iterable[ConversationGroup] = (),
) -> None:
    """Print a timeline with its file changes. The calls of `groups` get their group's number."""
    usage_headers = _usage_headers(timeline[0].usage)
    conversation_numbers = numbers_by_call(groups)
    shown: list[TimelineRow | _OutlineRow] = []
    levels = []
    for row in timeline:
        if row.span and is_inferred_step(row.span):
            continue
        file_rows = []
        if row.run:
            file_rows = _file_rows(changes[row.run], changes[row.run].beside(row.span or row.run))
        shown += [row, *file_rows]
        levels += [row.level] + [row.level + 1] * len(file_rows)
    guides = tree_guides(levels)

    def cells_of(row: TimelineRow | _OutlineRow, guide: str) -> list[Cell]:
        if isinstance(row, _OutlineRow):
            return row.as_cells(guide, [""] * len(usage_headers))
        if row.run:
            scope = row.span or row.run
            texts = _OutlineRow.of_scope(scope, row.run)
            usage = scope.usage
        else:
            texts = _OutlineRow.of_unrecorded(row)
            usage = NO_USAGE
        if row.span and row.span in conversation_numbers:
            texts = texts._replace(label=f"{texts.label} [{conversation_numbers[row.span]}]")
        by_header = dict(zip(cells.USAGE_HEADERS, cells.usage(usage), strict=True))
        by_header["CACHED"] = ""
        if usage.cached_tokens:
            by_header["CACHED"] = f"{usage.cached_tokens:,}"
        return texts.as_cells(guide, [by_header[header] for header in usage_headers])

    headers = ["WHAT", "RESULT", "TOOK", *usage_headers, "DETAIL"]
    rows = map(cells_of, shown, guides)
    print_table(headers, rows, numeric=["TOOK", *usage_headers], cropped=["DETAIL"])


def _usage_headers(total: Usage) -> list[str]:
    """Choose the columns of tokens and cost. A narrow terminal has its room go to the words."""
    if not total.as_meta():
        return []
    if cells.is_narrow():
        return ["COST"]
    headers = list(cells.USAGE_HEADERS)
    if total.cached_tokens:
        headers.insert(headers.index("OUT"), "CACHED")
    return headers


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


class StatusChange(NamedTuple):
    """A run or span that has a new status, and what the whole tree had used by then.

    `new_files` are those of the run's `file_changes` that came before it, and are not yet told.
    """

    scope: SpanContainer
    run: RecordedRun
    spent: Usage
    file_changes: RunChanges
    new_files: list[FileChange]


class LiveOutline:
    """Prints each span as it ends, and once before that if it takes long, with the cost so far."""

    def __init__(self, tree: LiveTree) -> None:
        self._tree = tree
        self._reported_status: dict[SpanContainer, str] = {}
        self._reported_file_counts: dict[RecordedRun, int] = {}
        self._spent = NO_USAGE
        headers = ["WHAT", "RESULT", "TOOK", "SO FAR", "DETAIL"]
        self._table = TablePrinter(headers, numeric=["TOOK", "SO FAR"], cropped=["DETAIL"])
        self._table.reserve({"WHAT": 22, "RESULT": 9, "TOOK": 5, "SO FAR": 7, "DETAIL": 200})

    def changes(self) -> Iterator[StatusChange]:
        """Yield what has changed since the last time, in order of time."""
        changed = []
        for run in self._tree.runs:
            changed += [(scope, run) for scope in self._changed_in(run)]
        changed.sort(key=lambda pair: pair[0].end_time or pair[0].start_time)
        file_changes_of = cache(RunChanges)
        for scope, run in changed:
            self._reported_status[scope] = scope.status
            if isinstance(scope, RecordedSpan) and scope.kind == "llm" and scope.end_time:
                self._spent += scope.usage - scope.inner_usage
            file_changes = file_changes_of(run)
            new_files = self._take_new_files(file_changes, scope, run)
            yield StatusChange(scope, run, self._spent, file_changes, new_files)

    def print_changes(self) -> None:
        rows = []
        for change in self.changes():
            indent = "  " * (change.run.depth - self._tree.top.depth)
            for file_row in _file_rows(change.file_changes, change.new_files):
                rows.append(file_row.as_cells(indent + "    ", [""]))
            if change.scope is not change.run:
                indent += "  "
            row = _OutlineRow.of_scope(change.scope, change.run)
            rows.append(row.as_cells(indent, [change.spent.cost_text]))
        if rows:
            self._table.print(rows)

    def _take_new_files(
        self, changes: RunChanges, scope: SpanContainer, run: RecordedRun
    ) -> list[FileChange]:
        """Return the file changes not yet reported, and count them as reported from now on.

        Changes are seen when an LLM call is sent and when the run ends. Other scopes have none.
        """
        if isinstance(scope, RecordedSpan) and scope.call_number:
            seen = [change for change in changes.changes if change.call < scope.call_number]
        elif scope is run and run.status != "running":
            seen = changes.changes
        else:
            return []
        new = seen[self._reported_file_counts.get(run, 0) :]
        if new:
            self._reported_file_counts[run] = len(seen)
        return new

    def _changed_in(self, run: RecordedRun) -> Iterator[SpanContainer]:
        """Yield the run and those of its spans whose status is due to be reported."""
        if self._reported_status.get(run) != run.status:
            yield run
        noticeably_long_ago = time.time() - _NOTICEABLE_SECONDS
        for span in (*run.spans.values(), *run.exchanges.values()):
            if is_inferred_step(span) or self._reported_status.get(span) == span.status:
                continue
            if span.status != "running" or span.start_time < noticeably_long_ago:
                yield span
