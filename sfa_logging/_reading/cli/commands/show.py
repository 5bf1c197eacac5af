"""`sfa-log show`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sfa_logging._base.clock import format_duration, format_timestamp
from sfa_logging._base.text import log_lines, printable
from sfa_logging._base.values import summarize
from sfa_logging._outputs.layouts.base import layouts_of
from sfa_logging._reading.cli import cells, options
from sfa_logging._reading.cli.guides import tree_guides
from sfa_logging._reading.cli.terminal import print_json, print_table
from sfa_logging._reading.history import History
from sfa_logging._reading.outline import OutlineRow, Part, outline
from sfa_logging._reading.tree import TreeNode
from sfa_logging._storage.model import RecordedRun, Span
from sfa_logging._storage.usage import NO_USAGE, Usage, format_cost

if TYPE_CHECKING:
    from sfa_logging._reading.cli.terminal import Cell

EXAMPLES = """\
examples:
  sfa-log show                     the recorded run that was written to last
  sfa-log show researcher-17982    by the start of its id
  sfa-log show --json | jq '.outline[] | select(.error)'"""
_LONGEST_LABEL = 32
_STYLES = {"ok": "green", "completed": "green", "running": "bold yellow"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", nargs="?", default="last", metavar="RUN", help="an id, a unique prefix, or 'last'"
    )


def run(args: argparse.Namespace) -> int:
    history = History(options.log_path(args))
    recorded = history.load(args.run)
    rows = list(outline(history, recorded))
    total = sum((row.part.usage for row in rows if isinstance(row.part, RecordedRun)), NO_USAGE)
    files = {"journal": recorded.journal.path}
    files.update((layout.note.kind, layout.place) for layout in layouts_of(recorded))
    if args.json:
        print_json(_as_json(recorded, rows, total, files))
        return 0
    _print_facts(_facts(recorded, total))
    print()
    _print_outline(rows, has_usage=bool(total.calls))
    if recorded.error and recorded.error.traceback:
        print("\n" + log_lines(recorded.error.traceback), end="")
    print()
    _print_facts(iter(files.items()))
    if recorded.status == "killed" and recorded.layouts:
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
    if total.calls > run.usage.calls:
        yield "cost", f"{_cost(run.usage)}; with subagents {_cost(total)}"
    elif total.calls:
        yield "cost", _cost(total)
    if run.journal.skipped_lines:
        yield "skipped", f"{run.journal.skipped_lines} broken lines of the journal"


def _print_facts(facts: Iterator[tuple[str, str | None]]) -> None:
    for label, value in facts:
        if value:
            print(f"{label:<12}{printable(value)}")


def _in_progress(run: RecordedRun) -> list[Span]:
    return [span for span in run.spans.values() if span.status in ("running", "unfinished")]


def _print_outline(rows: list[OutlineRow], *, has_usage: bool) -> None:
    guides = tree_guides([row.level for row in rows])
    usage_headers = cells.USAGE_HEADERS if has_usage else ()
    print_table(
        ["WHAT", "RESULT", "TOOK", *usage_headers, "DETAIL"],
        (_cells(row.part, guide, has_usage) for row, guide in zip(rows, guides, strict=True)),
        numeric=["TOOK", *usage_headers],
        cropped=["DETAIL"],
    )


def _cells(part: Part, guide: str, has_usage: bool) -> list[Cell]:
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
        (facts["error"], "red") if facts["error"] else (_detail(part), "dim"),
    ]


def _detail(part: Part) -> str:
    if not isinstance(part, Span):
        source = part.entry if isinstance(part, TreeNode) else part
        return (source and source.run_id) or "not recorded"
    if part.kind == "llm":
        return str(part.attributes.get("requestId", ""))
    return part.name if part.kind == "step" else summarize(part.input)


def _describe(part: Part) -> dict[str, Any]:
    if isinstance(part, TreeNode):
        assert part.entry
        error = part.entry.output_summary if part.entry.failed else None
        facts = {"status": part.status, "durationMs": part.entry.duration_ms, "error": error}
        return {"kind": "run", "name": part.agent, "id": part.entry.run_id, **facts}
    identity: dict[str, Any]
    if isinstance(part, Span):
        identity = {"kind": part.kind, "name": part.name, "id": part.id}
        identity.update({"iteration": part.iteration} if part.iteration else {})
    else:
        identity = {"kind": "run", "name": part.agent, "id": part.run_id}
    outcome = {"status": part.status, "durationMs": part.duration_ms, "error": part.problem}
    return {**identity, **outcome, **part.usage.as_meta()}


def _as_json(
    run: RecordedRun, rows: list[OutlineRow], total: Usage, files: dict[str, str]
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
        **run.usage.as_meta(),
        "withSubagents": total.as_meta(),
        "inProgress": [_describe(span) for span in _in_progress(run)],
        "outline": [{"level": row.level, **_describe(row.part)} for row in rows],
        "files": files,
    }


def _cost(usage: Usage) -> str:
    return format_cost(usage.cost, usage.unpriced_calls)
