"""`sfa-log show`."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from typing import Any

from sfa_logging._base.clock import format_duration, format_timestamp
from sfa_logging._base.text import log_lines, printable
from sfa_logging._cli import cells, log_path, options
from sfa_logging._cli.terminal import Cell, print_json, print_table, tree_guides
from sfa_logging._history.timeline import TimelineRow, timeline
from sfa_logging._history.tree import run_tree
from sfa_logging._journal.model import RecordedRun, Span
from sfa_logging._journal.printed import printed_by
from sfa_logging._journal.usage import Usage, format_cost
from sfa_logging._layouts import layouts_of
from sfa_logging._masking.values import summarize, truncate

EXAMPLES = """\
examples:
  sfa-log show                     the recorded run that was written to last
  sfa-log show researcher-17982    by the start of its id
  sfa-log show --json | jq '.outline[] | select(.error)'
  sfa-log show run.pack.jsonl --events | jq 'select(.type == "log")'"""
_LONGEST_LABEL = 32
_PRINTED_LINES, _LONGEST_PRINTED = 20, 500
_STYLES = {"ok": "green", "completed": "green", "running": "bold yellow"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", default="last", metavar="RUN", help=options.RUN_HELP)
    parser.add_argument("--events", action="store_true", help="print its events as JSON lines")


def run(args: argparse.Namespace) -> int:
    recorded, finder = options.named_run(args, args.run), options.finder(args)
    if args.events:
        for event in recorded.events():
            print_json(event)
        return 0
    rows = timeline(finder, [run_tree(finder, recorded)])
    total = rows[0].usage
    files = {"journal": recorded.journal.path}
    files.update((layout.note.kind, layout.place) for layout in layouts_of(recorded))
    if args.json:
        print_json(_as_json(recorded, rows, total, files))
        return 0
    _print_facts(_facts(recorded, total))
    print()
    _print_outline(rows, has_usage=bool(total.as_meta()))
    if recorded.error and recorded.error.traceback:
        print("\n" + log_lines(recorded.error.traceback), end="")
    _print_last_output(printed_by(recorded))
    print()
    _print_facts(files.items())
    if recorded.status == "killed" and recorded.layouts and finder.log_path == log_path(args):
        print(f"\nTo complete these files: sfa-log render {printable(recorded.run_id)}")
    return 0


def _facts(run: RecordedRun, total: Usage) -> Iterator[tuple[str, str | None]]:
    yield "run", run.run_id
    yield "agent", f"{run.agent} {run.version}" if run.version != "unknown" else run.agent
    yield "status", run.status + (f", exit {run.exit_code}" if run.exit_code else "")
    yield "error", run.problem
    for span in _in_progress(run):
        yield "in progress", f"{span.kind} {span.name}"
    yield "started", format_timestamp(run.start_time)
    yield "session", run.session_id
    yield "parent", run.parent_run_id
    yield "input", summarize(run.input)
    yield "output", summarize(run.output)
    if total.as_meta() and _cost(total) != _cost(run.usage):
        yield "cost", f"{_cost(run.usage)}; with subagents {_cost(total)}"
    elif total.as_meta():
        yield "cost", _cost(total)
    if run.journal.skipped_lines:
        yield "skipped", f"{run.journal.skipped_lines} broken lines of the journal"


def _print_facts(facts: Iterable[tuple[str, str | None]]) -> None:
    for label, value in facts:
        if value:
            print(f"{label:<12}{printable(value)}")


def _print_last_output(printed: str) -> None:
    lines = printed.rstrip().split("\n")
    last = [truncate(line, _LONGEST_PRINTED) for line in lines[-_PRINTED_LINES:]]
    if any(last):
        more = "" if last == lines else " (its end; --json has more)"
        print("\n" + log_lines("\n".join([f"printed{more}", *last])), end="")


def _in_progress(run: RecordedRun) -> list[Span]:
    return [span for span in run.spans.values() if span.status in ("running", "unfinished")]


def _print_outline(rows: list[TimelineRow], *, has_usage: bool) -> None:
    guides = tree_guides([row.level for row in rows])
    usage_headers = cells.USAGE_HEADERS if has_usage else ()
    print_table(
        ["WHAT", "RESULT", "TOOK", *usage_headers, "DETAIL"],
        (_cells(row, guide, has_usage) for row, guide in zip(rows, guides, strict=True)),
        numeric=["TOOK", *usage_headers],
        cropped=["DETAIL"],
    )


def _cells(part: TimelineRow, guide: str, has_usage: bool) -> list[Cell]:
    facts = _describe(part)
    style = _STYLES.get(facts["status"], cells.FAILURE)
    name = f"{facts['iteration']}" if facts["kind"] == "step" else facts["name"][:_LONGEST_LABEL]
    counts = [facts.get(key) for key in ("inputTokens", "outputTokens")]
    usage = ["" if count is None else f"{count:,}" for count in counts]
    has_cost = "costUsd" in facts or "unpricedCalls" in facts
    usage.append(
        format_cost(facts.get("costUsd"), facts.get("unpricedCalls", 0)) if has_cost else ""
    )
    return [
        (f"{guide}{facts['kind']} {name}", "bold" if facts["kind"] == "run" else ""),
        (facts["status"], style),
        "" if facts["durationMs"] is None else format_duration(facts["durationMs"]),
        *(usage if has_usage else ()),
        (facts["error"], "red") if facts["error"] else (_detail(part.span, facts["id"]), "dim"),
    ]


def _detail(span: Span | None, run_id: str | None) -> str:
    if span is None:
        return run_id or "not recorded"
    if span.kind == "llm":
        return str(span.attributes.get("requestId", ""))
    return span.name if span.kind == "step" else summarize(span.input)


def _describe(row: TimelineRow) -> dict[str, Any]:
    """Return a row's facts. Its figures are its own, without those of subagents."""
    if row.span:
        return _of_span(row.span)
    facts = {"kind": row.kind, "name": row.name, "status": row.status}
    if run := row.run:
        outcome = {"id": run.run_id, "durationMs": run.duration_ms, "error": run.problem}
        return {**facts, **outcome, **run.usage.as_meta()}
    entry = row.node.entry if row.node else None
    error = entry.output_summary if entry and entry.failed else None
    return {**facts, "id": None, "durationMs": entry and entry.duration_ms, "error": error}


def _of_span(span: Span) -> dict[str, Any]:
    identity = {"kind": span.kind, "name": span.name, "id": span.id}
    step = {"iteration": span.iteration} if span.iteration else {}
    outcome = {"status": span.status, "durationMs": span.duration_ms, "error": span.problem}
    return {**identity, **step, **outcome, **span.usage.as_meta()}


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
        "durationMs": run.duration_ms,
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


def _cost(usage: Usage) -> str:
    return format_cost(usage.cost, usage.unpriced_calls)
