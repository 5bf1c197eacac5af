"""`sfa-log show`: one recorded run in depth, as it ended or while it goes on."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from sfa_logging._base.errors import NotFoundError
from sfa_logging._base.printable import log_lines, printable
from sfa_logging._base.text import format_timestamp, truncate
from sfa_logging._cli import log_path, options, selection
from sfa_logging._cli.commands import tree
from sfa_logging._cli.outline import (
    LiveOutline,
    StatusChange,
    is_inferred_step,
    print_conversations,
    print_outline,
    reply_summary,
    tool_summary,
)
from sfa_logging._cli.terminal import is_reader_gone, note, print_json
from sfa_logging._history.cause import FailureCause, cause_of
from sfa_logging._history.file_changes import RunChanges, change_as_json
from sfa_logging._history.following import LiveTree
from sfa_logging._history.groups import are_worth_showing, conversation_groups, numbers_by_call
from sfa_logging._history.timeline import TimelineRow, timeline
from sfa_logging._history.tree import run_tree
from sfa_logging._journal.call_figures import with_cached_tokens
from sfa_logging._journal.calls import request_id
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.labels import labels_to_show
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.usage import Usage, counted
from sfa_logging._layouts.stored import layouts_of
from sfa_logging._log.entry import had_a_refusal, left_answers_unused
from sfa_logging._masking.text import mask_certain
from sfa_logging._masking.values import summarize
from sfa_logging._printed.reading import printed_by
from sfa_logging._views.failed_tools import failed_tools, failure_count_text, failure_lines

EXAMPLES = """\
examples:
  sfa-log show                     the recorded run that was written to last
  sfa-log show researcher-17982    by the start of its id
  sfa-log show -f                  follow it and its subagents, with the cost so far
  sfa-log show --json | jq '.outline[] | select(.error)'
  sfa-log show run.pack.jsonl --events | jq 'select(.type == "log")'"""
_MOST_TOOLS = 5  # of the turn that led to a failure, and of those that failed
_POLL_SECONDS = 0.2
_PRINTED_LINES = 20
_LONGEST_PRINTED_LINE = 500
_LABEL_WIDTH = 12

_Fact = tuple[str, str | None]  # a label and its text; one without text is not printed


class _ShownRun:
    """A run, with all that both the text and the JSON say about it."""

    def __init__(self, finder: RunFinder, recorded: RecordedRun) -> None:
        self.rows = timeline(finder, [run_tree(finder, recorded)], with_exchanges=True)
        self.run = self.rows[0].run or recorded  # the one whose spans are those of the rows
        subagents = [row.run for row in self.rows[1:] if row.node and row.run]
        self.runs = [self.run, *subagents]
        self.usage_with_subagents = with_cached_tokens(self.rows[0].usage, self.runs)
        self.cause = cause_of(self.run, subagents)
        self.failed_tools = failed_tools(self.runs)
        self.groups = conversation_groups(self.run)
        self.changes = {run: RunChanges(run) for run in self.runs}
        self.labels = labels_to_show(finder).of(self.run.run_id)
        self.paths = {"journal": self.run.journal.path}
        for layout in layouts_of(self.run):
            self.paths[layout.note.kind] = layout.place


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", default="last", metavar="RUN", help=options.RUN_HELP)
    parser.add_argument("-f", "--follow", action="store_true", help="print it as it happens")
    parser.add_argument("--events", action="store_true", help="print its events as JSON lines")


def run(args: argparse.Namespace) -> int:
    try:
        finder, recorded = selection.named_run(args, args.run)
    except NotFoundError as error:
        return _show_lines(args, error)
    if args.events:
        for event in recorded.events():
            print_json(event)
    elif args.follow:
        _follow(LiveTree(finder, recorded.run_id), as_json=args.json)
    elif args.json:
        print_json(_as_json(_ShownRun(finder, recorded)))
    else:
        _print_run(_ShownRun(finder, recorded))
        if recorded.status == "killed" and recorded.layouts and finder.log_path == log_path(args):
            print(f"\nTo complete these files: sfa-log render {printable(recorded.run_id)}")
    return 0


def _show_lines(args: argparse.Namespace, error: NotFoundError) -> int:
    """Show a session that has no journal as `sfa-log tree` does, or else raise `error` again."""
    if args.run == "last" or args.events or args.follow or args.json:
        raise error
    try:
        selection.named_session(args, args.run)  # only to learn whether there is such a session
    except NotFoundError:
        raise error from None
    note(f"sfa-log: {error}, so here is what the log says of that session")
    args.session = args.run
    return tree.run(args)


def _follow(live: LiveTree, *, as_json: bool) -> None:
    """Print each change of status until the run ends or nobody reads any more."""
    outline = LiveOutline(live)
    while not is_reader_gone():
        live.advance()
        if as_json:
            for change in outline.changes():
                _print_change_as_json(change)
        else:
            outline.print_changes()
        sys.stdout.flush()
        if live.top.status != "running":
            return
        time.sleep(_POLL_SECONDS)


def _print_run(shown: _ShownRun) -> None:
    run = shown.run
    trouble = list(_failed_tool_facts(shown))
    if shown.cause:
        trouble = [*_failure_facts(run, shown.cause), *trouble]
    if trouble:
        _print_facts(trouble)
        print()
    _print_facts(_run_facts(run, shown.usage_with_subagents))
    _print_facts([("labels", printable(", ".join(shown.labels)))])
    _print_facts(_file_facts(shown.changes[run]))
    print()
    if are_worth_showing(shown.groups):
        print_outline(shown.rows, shown.changes, shown.groups)
        print()
        print_conversations(shown.groups)
    else:
        print_outline(shown.rows, shown.changes)
    if run.error and run.error.traceback:
        print("\n" + log_lines(f"traceback\n{run.error.traceback}"), end="")
    _print_last_output(printed_by(run))
    print()
    _print_facts(shown.paths.items())


def _failure_facts(run: RecordedRun, cause: FailureCause) -> Iterator[_Fact]:
    """Yield why a run failed, and the turn that led there."""
    yield "error", run.problem
    if cause.run is not run:
        yield "subagent", f"{cause.run.run_id}: {cause.run.problem}"
    call = cause.call
    if call:
        yield f"turn {cause.turn}", f"{call.name}: {call.problem or reply_summary(call)}"
    last_tools = cause.tools[-_MOST_TOOLS:]
    for tool in last_tools:
        yield "  tool", f"{tool.name} {tool_summary(tool)}"
    span = cause.span
    if span and span is not call and span not in last_tools:
        yield span.kind, f"{span.name} {tool_summary(span)}"
    if call:
        yield "  in full", f"sfa-log requests {request_id(call)}"


def _failed_tool_facts(shown: _ShownRun) -> Iterator[_Fact]:
    """Point out the tools that failed, unless the turn that led to a failure has them all."""
    told = set()
    if shown.cause:
        told = {shown.cause.span, *shown.cause.tools[-_MOST_TOOLS:]}
    if all(told.issuperset(tool.failures) for tool in shown.failed_tools):
        return
    yield "tools", failure_count_text(shown.failed_tools, shown.runs)
    for line in failure_lines(shown.failed_tools, shown.run, _MOST_TOOLS):
        yield "", line


def _run_facts(run: RecordedRun, with_subagents: Usage) -> Iterator[_Fact]:
    yield "run", run.run_id
    if run.version == "unknown":
        yield "agent", run.agent
    else:
        yield "agent", f"{run.agent} {run.version}"
    if run.exit_code:
        yield "status", f"{run.status}, exit {run.exit_code}"
    elif had_a_refusal(run.meta):
        yield "status", f"{run.status}, but a request was refused"
    elif left_answers_unused(run.meta):
        yield "status", f"{run.status}, but recorded answers were left unused"
    else:
        yield "status", run.status
    yield "replay of", _replay_text(run)
    for span in _in_progress(run):
        if not is_inferred_step(span):
            yield "in progress", f"{span.kind} {span.name or span.iteration}"
    yield "started", format_timestamp(run.start_time)
    yield "session", run.session_id
    yield "parent", run.parent_run_id
    yield "input", summarize(run.input)
    yield "output", summarize(run.output)
    yield "cost", _cost_text(run.usage, with_subagents)
    if with_subagents.cached_tokens:
        yield "cached", _cached_text(run.usage, with_subagents)
    if not run.has_content:
        yield "content", "not recorded, since recordContent was off"
    if run.journal.skipped_lines:
        yield "skipped", f"{run.journal.skipped_lines} broken lines of the journal"


def _replay_text(run: RecordedRun) -> str | None:
    """Name the run that was replayed, with the counts of calls by how they were answered."""
    counts = run.meta.get("replay")
    if not isinstance(counts, dict) or "replayOf" not in run.meta:
        return None
    listed = ", ".join(f"{count} {name}" for name, count in counts.items())
    return f"{run.meta['replayOf']}: {listed}"


def _cost_text(own: Usage, with_subagents: Usage) -> str | None:
    if not with_subagents.as_meta():
        return None
    if with_subagents.cost_text == own.cost_text:
        return own.cost_text
    return f"{own.cost_text}; with subagents {with_subagents.cost_text}"


def _cached_text(own: Usage, with_subagents: Usage) -> str:
    share = with_subagents.cached_share_text
    text = f"{with_subagents.cached_tokens:,} tokens, {share} of all input"
    if with_subagents.input_tokens != own.input_tokens:
        text += ", with subagents"
    return text


def _file_facts(changes: RunChanges) -> Iterator[_Fact]:
    if changes.files and changes.changes:
        count = counted(len(changes.files.changed_paths()), "file")
        yield "changed", f"{count} in {mask_certain(changes.files.folder)}"
    yield "files", changes.notice


def _print_facts(facts: Iterable[_Fact]) -> None:
    """Print labels and texts in two columns."""
    for label, text in facts:
        if text:
            indented = log_lines(text).replace("\n    ", "\n" + " " * _LABEL_WIDTH)
            print(label.ljust(_LABEL_WIDTH) + indented, end="")


def _print_last_output(printed: str) -> None:
    lines = printed.rstrip().split("\n")
    last_lines = [truncate(line, _LONGEST_PRINTED_LINE) for line in lines[-_PRINTED_LINES:]]
    if not any(last_lines):
        return
    heading = "printed"
    if last_lines != lines:
        heading += " (its end; --json has more)"
    print("\n" + log_lines("\n".join([heading, *last_lines])), end="")


def _in_progress(run: RecordedRun) -> list[RecordedSpan]:
    """Return the spans that are going on, or that were when the run ended."""
    open_spans = [span for span in run.spans.values() if span.status in ("running", "unfinished")]
    return [span for span in open_spans if not run.needed_no_result_of(span)]


def _as_json(shown: _ShownRun) -> dict[str, Any]:
    run = shown.run
    return {
        "runId": run.run_id,
        "agent": run.agent,
        "version": run.version,
        "status": run.status,
        "exitCode": run.exit_code,
        "error": run.problem,
        "traceback": run.error and run.error.traceback,
        "startedAt": format_timestamp(run.start_time),
        **run.duration_as_json(),
        "sessionId": run.session_id,
        "parentRunId": run.parent_run_id,
        "labels": shown.labels,
        "input": run.input,
        "output": run.output,
        "printed": printed_by(run) or None,
        **run.usage.as_meta(),
        "withSubagents": shown.usage_with_subagents.as_json(),
        "inProgress": [_span_as_json(span) for span in _in_progress(run)],
        "outline": _outline_as_json(shown),
        "files": shown.paths,
        "changes": [change_as_json(change) for change in shown.changes[run].changes],
        "conversations": [group.as_json() for group in shown.groups],
        "failedTools": [tool.as_json() for tool in shown.failed_tools],
        "hasContent": run.has_content,
        "cause": shown.cause and _cause_as_json(shown.cause),
    }


def _outline_as_json(shown: _ShownRun) -> list[dict[str, Any]]:
    conversation_numbers = numbers_by_call(shown.groups)
    outline = []
    for row in shown.rows:
        described = {"level": row.level, **_row_as_json(row)}
        if row.span and row.span in conversation_numbers:
            described["conversation"] = conversation_numbers[row.span]
        if row.run:
            beside = shown.changes[row.run].beside(row.span or row.run)
            if beside:
                described["changes"] = [change_as_json(change) for change in beside]
        outline.append(described)
    return outline


def _row_as_json(row: TimelineRow) -> dict[str, Any]:
    """Describe a row. Its figures are its own, without those of subagents."""
    if row.span:
        return _span_as_json(row.span)
    described: dict[str, Any] = {"kind": row.kind, "name": row.name, "status": row.status}
    if row.run:
        return _run_as_json(row.run) | described
    described.update(id=None, durationMs=None, error=None)
    if row.node and row.node.entry:
        entry = row.node.entry
        described["durationMs"] = entry.duration_ms
        if entry.failed:
            described["error"] = entry.output_summary
    return described


def _run_as_json(run: RecordedRun) -> dict[str, Any]:
    return {
        "kind": "run",
        "name": run.agent,
        "status": run.status,
        "id": run.run_id,
        **run.duration_as_json(),
        "error": run.problem,
        **run.usage.as_meta(),
    }


def _span_as_json(span: RecordedSpan) -> dict[str, Any]:
    described: dict[str, Any] = {"kind": span.kind, "name": span.name, "id": span.id}
    if span.iteration:
        described["iteration"] = span.iteration
    return {
        **described,
        "status": span.status,
        **span.duration_as_json(),
        "error": span.problem,
        **span.usage.as_meta(),
    }


def _cause_as_json(cause: FailureCause) -> dict[str, Any]:
    return {
        "runId": cause.run.run_id,
        "agent": cause.run.agent,
        "call": cause.turn,
        "span": cause.span and _span_as_json(cause.span),
        "error": cause.problem,
    }


def _print_change_as_json(change: StatusChange) -> None:
    """Print a line for each file that has changed meanwhile, and one for the run or span."""
    run_id = change.run.run_id
    so_far = change.spent.as_json()
    for file in change.new_files:
        print_json({"runId": run_id, "kind": "file", **change_as_json(file), "soFar": so_far})
    if isinstance(change.scope, RecordedSpan):
        described = _span_as_json(change.scope)
    else:
        described = _run_as_json(change.run)
    print_json({"runId": run_id, **described, "soFar": so_far})
