"""The lines of a run's log, which tell a person what is happening."""

from __future__ import annotations

from collections.abc import Iterator

from sfa_logging._base.clock import format_duration, format_timestamp
from sfa_logging._base.printable import log_lines
from sfa_logging._base.text import as_text, truncate
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import RecordedRun, RecordedSpan, SpanContainer
from sfa_logging._masking.values import SUMMARY_LENGTH

_INFO, _ERROR = "INFO", "ERROR"


def lines_for(event: Event, run: RecordedRun) -> str:
    """Return the log's text for an event; empty for one that it does not tell of."""
    return "".join(_line(event["time"], level, text) for level, text in _tell(event, run))


def last_line_of_killed(run: RecordedRun) -> str:
    return _line(run.end_time or run.start_time, _ERROR, _run_ended(run))


def _line(time: float, level: str, text: str) -> str:
    return log_lines(f"[{format_timestamp(time)[:-5]}Z] [{level}] {text}")


def _tell(event: Event, run: RecordedRun) -> Iterator[tuple[str, str]]:
    kind = event["type"]
    span = run.spans.get(str(event.get("span")))
    if kind == "log":
        yield event["level"], "\n".join(filter(None, (event["message"], event.get("traceback"))))
    elif kind == "span.start" and span:
        yield from ((_INFO, text) for text in _span_started(span))
    elif kind == "span.end" and span and span.kind != "step":
        yield _ERROR if span.status == "error" else _INFO, _span_ended(span)
    elif kind == "run.end":
        yield _ERROR if run.exit_code else _INFO, _run_ended(run)
    elif text := _news(event):
        yield _INFO, text


def _news(event: Event) -> str | None:
    match event:
        case {"type": "run.start"}:
            given = f", input: {_brief(event['input'])}" if event.get("input") else ""
            return f"Starting agent {event['agent']}, version {event['version']}{given}"
        case {"type": "run.agent"}:
            return f"Agent: {event['agent']}, version {event['version']}"
        case {"type": "run.input", "input": given}:
            return f"Input: {_brief(given)}"
        case {"type": "run.spec", "spec": {"goal": goal}}:
            return f"Goal: {_brief(goal)}"
        case {"type": "edge"}:
            outcome = f" ({event['outcome']})" if event.get("outcome") else ""
            return f"Route: {event['from']} -> {event['to']}{outcome}"
        case {"type": "artifact"}:
            return f"Artifact: {event['path']}"
    return None


def _span_started(span: RecordedSpan) -> Iterator[str]:
    if span.kind == "node":
        kind = span.attributes.get("type")
        yield f"Node {span.name} started" + (f" ({kind})" if kind else "")
        if isinstance(tools := span.attributes.get("tools"), (list, int)):
            yield f"Tools available: {len(tools) if isinstance(tools, list) else tools}"
    elif span.kind == "step":
        node = span.enclosing("node")
        limit = node.attributes.get("maxIterations") if node else None
        count = f"{span.iteration}/{limit}" if limit else span.iteration
        yield f"ReAct iteration {count}" + (f": {span.name}" if span.name else "")


def _span_ended(span: RecordedSpan) -> str:
    title = {"node": "Node", "tool": "Tool", "llm": "LLM call"}.get(span.kind, span.kind)
    outcome = {"ok": "completed", "error": "failed"}.get(span.status, span.status)
    cost = "" if span.kind == "tool" else f", cost {span.usage.cost_text}"
    return f"{title} {span.name} {outcome} in {_duration(span)}{cost}{_cause(span)}"


def _run_ended(run: RecordedRun) -> str:
    return f"Run {run.status} in {_duration(run)}, total cost {run.usage.cost_text}{_cause(run)}"


def _duration(scope: SpanContainer) -> str:
    return format_duration(scope.duration_ms or 0)


def _cause(scope: SpanContainer) -> str:
    return f": {scope.problem}" if scope.problem else ""


def _brief(value: object) -> str:
    return truncate(as_text(value), SUMMARY_LENGTH)
