"""The lines of a run's log, which tell a person what is happening."""

from __future__ import annotations

from collections.abc import Iterator

from sfa_logging._base.printable import log_lines
from sfa_logging._base.text import brief, format_duration, format_timestamp
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import RecordedRun, RecordedSpan, SpanContainer
from sfa_logging._masking.values import SUMMARY_LENGTH

_INFO = "INFO"
_ERROR = "ERROR"
_SPAN_TITLES = {"node": "Node", "tool": "Tool", "llm": "LLM call"}
_OUTCOMES = {"ok": "completed", "error": "failed"}


def lines_for(event: Event, run: RecordedRun) -> str:
    """Return the log's text for an event; empty for one that it does not tell of."""
    return "".join(_line(event["time"], level, text) for level, text in _entries_for(event, run))


def last_line_of_killed(run: RecordedRun) -> str:
    """Return the line that ends the log of a run which has no end event."""
    return _line(run.end_time or run.start_time, _ERROR, _run_ended(run))


def _line(time: float, level: str, text: str) -> str:
    whole_seconds = format_timestamp(time).rpartition(".")[0]
    return log_lines(f"[{whole_seconds}Z] [{level}] {text}")


def _entries_for(event: Event, run: RecordedRun) -> Iterator[tuple[str, str]]:
    """Yield the level and text of each line that an event gives."""
    kind = event["type"]
    span = run.spans.get(str(event.get("span")))
    if kind == "log":
        parts = [part for part in (event["message"], event.get("traceback")) if part]
        yield event["level"], "\n".join(parts)
    elif kind == "span.start" and span:
        for text in _span_started(span):
            yield _INFO, text
    elif kind == "span.end" and span and span.kind != "step":
        yield _level(has_failed=span.status == "error"), _span_ended(span)
    elif kind == "run.end":
        yield _level(has_failed=bool(run.exit_code)), _run_ended(run)
    else:
        description = _describe_event(event)
        if description:
            yield _INFO, description


def _level(*, has_failed: bool) -> str:
    if has_failed:
        return _ERROR
    return _INFO


def _describe_event(event: Event) -> str | None:
    match event:
        case {"type": "run.start"}:
            text = f"Starting agent {event['agent']}, version {event['version']}"
            if event.get("input"):
                text += f", input: {brief(event['input'], SUMMARY_LENGTH)}"
            return text
        case {"type": "run.agent"}:
            return f"Agent: {event['agent']}, version {event['version']}"
        case {"type": "run.input", "input": given}:
            return f"Input: {brief(given, SUMMARY_LENGTH)}"
        case {"type": "run.spec", "spec": {"goal": goal}}:
            return f"Goal: {brief(goal, SUMMARY_LENGTH)}"
        case {"type": "edge"}:
            return _with_remark(f"Route: {event['from']} -> {event['to']}", event.get("outcome"))
        case {"type": "artifact"}:
            return f"Artifact: {event['path']}"
    return None


def _span_started(span: RecordedSpan) -> Iterator[str]:
    if span.kind == "node":
        yield _with_remark(f"Node {span.name} started", span.attributes.get("type"))
        tools = span.attributes.get("tools")  # their names, or their number
        if isinstance(tools, list):
            tools = len(tools)
        if isinstance(tools, int):
            yield f"Tools available: {tools}"
    elif span.kind == "step":
        text = f"ReAct iteration {span.iteration}"
        node = span.enclosing("node")
        if node and node.attributes.get("maxIterations"):
            text += f"/{node.attributes['maxIterations']}"
        yield _with_detail(text, span.name)


def _span_ended(span: RecordedSpan) -> str:
    title = _SPAN_TITLES.get(span.kind, span.kind)
    outcome = _OUTCOMES.get(span.status, span.status)
    text = f"{title} {span.name} {outcome} in {_duration(span)}"
    if span.kind != "tool":
        text += f", cost {span.usage.cost_text}"
    return _with_detail(text, span.problem)


def _run_ended(run: RecordedRun) -> str:
    text = f"Run {run.status} in {_duration(run)}, total cost {run.usage.cost_text}"
    return _with_detail(text, run.problem)


def _duration(scope: SpanContainer) -> str:
    return scope.duration_text or format_duration(0)


def _with_remark(text: str, remark: object) -> str:
    if not remark:
        return text
    return f"{text} ({remark})"


def _with_detail(text: str, detail: str | None) -> str:
    if not detail:
        return text
    return f"{text}: {detail}"
