"""`sfa-log show`."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from sfa_logging._base.clock import format_timestamp
from sfa_logging._base.errors import NotFoundError
from sfa_logging._base.printable import log_lines, printable
from sfa_logging._base.text import truncate
from sfa_logging._cli import log_path, options, selection
from sfa_logging._cli.commands import tree
from sfa_logging._cli.outline import (
    LiveOutline,
    course_of,
    is_told_by_others,
    print_conversations,
    print_outline,
    words_of,
)
from sfa_logging._cli.terminal import is_reader_gone, note, print_json
from sfa_logging._history.cause import FailureCause, cause_of
from sfa_logging._history.following import LiveTree
from sfa_logging._history.groups import (
    ConversationGroup,
    are_worth_showing,
    conversation_groups,
    numbers_by_call,
)
from sfa_logging._history.timeline import TimelineRow, timeline
from sfa_logging._history.tree import run_tree
from sfa_logging._journal.calls import request_id
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.usage import Usage
from sfa_logging._layouts.stored import layouts_of
from sfa_logging._masking.values import summarize
from sfa_logging._printed.reading import printed_by

EXAMPLES = """\
examples:
  sfa-log show                     the recorded run that was written to last
  sfa-log show researcher-17982    by the start of its id
  sfa-log show -f                  follow it and its subagents, with the cost so far
  sfa-log show --json | jq '.outline[] | select(.error)'
  sfa-log show run.pack.jsonl --events | jq 'select(.type == "log")'"""
_MOST_TOOLS = 5
_POLL_SECONDS = 0.2
_PRINTED_LINES, _LONGEST_PRINTED = 20, 500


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
    else:
        _show(finder, recorded, args)
    return 0


def _show_lines(args: argparse.Namespace, error: NotFoundError) -> int:
    """Any session that `list` names can be shown, if only by its lines."""
    if args.run == "last" or args.events or args.follow or args.json:
        raise error
    try:
        selection.named_session(args, args.run)
    except NotFoundError:
        raise error from None
    note(f"sfa-log: {error}, so here is what the log says of that session")
    args.session = args.run
    return tree.run(args)


def _show(finder: RunFinder, recorded: RecordedRun, args: argparse.Namespace) -> None:
    rows = timeline(finder, [run_tree(finder, recorded)])
    total, cause = rows[0].usage, cause_of(recorded, [r.run for r in rows[1:] if r.node and r.run])
    files = {"journal": recorded.journal.path}
    files.update((layout.note.kind, layout.place) for layout in layouts_of(recorded))
    groups = conversation_groups(rows[0].run or recorded)  # whose spans are those of the rows
    if args.json:
        described = _as_json(recorded, rows, total, files)
        _add_conversations(described, rows, groups)
        print_json({**described, "cause": _cause_as_json(cause)})
        return
    if cause:
        _print_facts(_lead(recorded, cause))
        print()
    _print_facts(_facts(recorded, total))
    print()
    if are_worth_showing(groups):
        print_outline(rows, groups)
        print()
        print_conversations(groups)
    else:
        print_outline(rows)
    if recorded.error and recorded.error.traceback:
        print("\n" + log_lines(f"traceback\n{recorded.error.traceback}"), end="")
    _print_last_output(printed_by(recorded))
    print()
    _print_facts(files.items())
    if recorded.status == "killed" and recorded.layouts and finder.log_path == log_path(args):
        print(f"\nTo complete these files: sfa-log render {printable(recorded.run_id)}")


def _follow(live: LiveTree, *, as_json: bool) -> None:
    outline = LiveOutline(live)
    while not is_reader_gone():
        live.advance()
        for scope, run, spent in outline.news() if as_json else ():
            facts = _of_span(scope) if isinstance(scope, RecordedSpan) else _of_run(run)
            print_json({"runId": run.run_id, **facts, "soFar": spent.as_json()})
        outline.print_news()
        sys.stdout.flush()
        if live.top.status != "running":
            return
        time.sleep(_POLL_SECONDS)


def _lead(run: RecordedRun, cause: FailureCause) -> Iterator[tuple[str, str | None]]:
    """A failed run begins with why, and with the turn that led there."""
    yield "error", run.problem
    if cause.run is not run:
        yield "subagent", f"{cause.run.run_id}: {cause.run.problem}"
    if call := cause.call:
        yield f"turn {cause.turn}", f"{call.name}: {call.problem or words_of(call)}"
    last_tools = cause.tools[-_MOST_TOOLS:]
    for tool in last_tools:
        yield "  tool", f"{tool.name} {course_of(tool)}"
    if (span := cause.span) and span is not cause.call and span not in last_tools:
        yield span.kind, f"{span.name} {course_of(span)}"
    if call:
        yield "  in full", f"sfa-log requests {request_id(call)}"


def _cause_as_json(cause: FailureCause | None) -> dict[str, Any] | None:
    if cause is None:
        return None
    place = {"runId": cause.run.run_id, "agent": cause.run.agent, "call": cause.turn}
    return {**place, "span": cause.span and _of_span(cause.span), "error": cause.problem}


def _facts(run: RecordedRun, total: Usage) -> Iterator[tuple[str, str | None]]:
    yield "run", run.run_id
    yield "agent", f"{run.agent} {run.version}" if run.version != "unknown" else run.agent
    yield "status", run.status + (f", exit {run.exit_code}" if run.exit_code else "")
    if isinstance(counts := run.meta.get("replay"), dict) and "replayOf" in run.meta:
        told = ", ".join(f"{count} {name}" for name, count in counts.items())
        yield "replay of", f"{run.meta['replayOf']}: {told}"
    for span in _in_progress(run):
        if not is_told_by_others(span):
            yield "in progress", f"{span.kind} {span.name or span.iteration}"
    yield "started", format_timestamp(run.start_time)
    yield "session", run.session_id
    yield "parent", run.parent_run_id
    yield "input", summarize(run.input)
    yield "output", summarize(run.output)
    if total.as_meta() and total.cost_text != run.usage.cost_text:
        yield "cost", f"{run.usage.cost_text}; with subagents {total.cost_text}"
    elif total.as_meta():
        yield "cost", total.cost_text
    if run.journal.skipped_lines:
        yield "skipped", f"{run.journal.skipped_lines} broken lines of the journal"


def _print_facts(facts: Iterable[tuple[str, str | None]]) -> None:
    for label, value in facts:
        if value:
            print(f"{label:<12}" + log_lines(value).replace("\n    ", "\n" + " " * 12), end="")


def _print_last_output(printed: str) -> None:
    lines = printed.rstrip().split("\n")
    last = [truncate(line, _LONGEST_PRINTED) for line in lines[-_PRINTED_LINES:]]
    if any(last):
        more = "" if last == lines else " (its end; --json has more)"
        print("\n" + log_lines("\n".join([f"printed{more}", *last])), end="")


def _in_progress(run: RecordedRun) -> list[RecordedSpan]:
    open_spans = (span for span in run.spans.values() if span.status in ("running", "unfinished"))
    return [span for span in open_spans if not run.needed_no_result_of(span)]


def _describe(row: TimelineRow) -> dict[str, Any]:
    """Return a row's facts. Its figures are its own, without those of subagents."""
    if row.span:
        return _of_span(row.span)
    facts = {"kind": row.kind, "name": row.name, "status": row.status}
    if row.run:
        return {**_of_run(row.run), **facts}
    entry = row.node.entry if row.node else None
    error = entry.output_summary if entry and entry.failed else None
    return {**facts, "id": None, "durationMs": entry and entry.duration_ms, "error": error}


def _of_run(run: RecordedRun) -> dict[str, Any]:
    identity = {"kind": "run", "name": run.agent, "status": run.status, "id": run.run_id}
    return {**identity, **run.duration_as_json(), "error": run.problem, **run.usage.as_meta()}


def _of_span(span: RecordedSpan) -> dict[str, Any]:
    identity = {"kind": span.kind, "name": span.name, "id": span.id}
    step = {"iteration": span.iteration} if span.iteration else {}
    outcome = {"status": span.status, **span.duration_as_json(), "error": span.problem}
    return {**identity, **step, **outcome, **span.usage.as_meta()}


def _add_conversations(
    described: dict[str, Any], rows: list[TimelineRow], groups: list[ConversationGroup]
) -> None:
    """Add the run's conversations to its JSON, and to each of its calls the number of one."""
    described["conversations"] = [group.as_json() for group in groups]
    numbers = numbers_by_call(groups)
    for row, row_facts in zip(rows, described["outline"], strict=True):
        if row.span and row.span in numbers:
            row_facts["conversation"] = numbers[row.span]


def _as_json(
    run: RecordedRun, rows: list[TimelineRow], total: Usage, files: dict[str, str]
) -> dict[str, Any]:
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
        "input": run.input,
        "output": run.output,
        "printed": printed_by(run) or None,
        **run.usage.as_meta(),
        "withSubagents": total.as_json(),
        "inProgress": [_of_span(span) for span in _in_progress(run)],
        "outline": [{"level": row.level, **_describe(row)} for row in rows],
        "files": files,
    }
