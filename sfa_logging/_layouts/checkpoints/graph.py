"""The path that a run took: `graph.json`, and the same as lines of text."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from sfa_logging._base.clock import format_duration, format_timestamp
from sfa_logging._journal.model import Edge, RecordedRun, Span
from sfa_logging._masking.values import SUMMARY_LENGTH, as_text, truncate


def document(run: RecordedRun) -> dict[str, Any]:
    """Each visit to a node is an entry of its own. Payloads are read as the file is written."""
    return {
        "nodes": [partial(_node, node) for node in run.nodes],
        "edges": [
            {
                "from": edge.source,
                "to": edge.target,
                "outcome": edge.outcome,
                "timestamp": format_timestamp(edge.time),
            }
            for edge in run.edges
        ],
        "tool_calls": [partial(_tool_call, call) for call in run.tool_calls],
    }


def _node(node: Span) -> dict[str, Any]:
    parent = node.enclosing("node")
    return {
        "id": node.id,
        "name": node.name,
        "type": node.attributes.get("type"),
        "parent": parent and parent.id,
        **_course(node, "entered_at", "exited_at"),
        "output": node.output,
    }


def _tool_call(call: Span) -> dict[str, Any]:
    node, step = call.enclosing("node"), call.enclosing("step")
    return {
        "name": call.name,
        "node": node and node.id,
        "thought": step and step.input,
        **_course(call, "started_at", "ended_at"),
        "arguments": call.input,
        "result": call.output,
    }


def _course(span: Span, start_key: str, end_key: str) -> dict[str, Any]:
    return {
        start_key: format_timestamp(span.start_time),
        end_key: None if span.end_time is None else format_timestamp(span.end_time),
        "status": _status(span),
        "error": span.problem,
    }


def _status(span: Span) -> str:
    return "interrupted" if span.attributes.get("interrupted") else span.status


def story(run: RecordedRun) -> Iterator[str]:
    """Yield a line for each edge, node, thought and tool call, in order of time."""
    spans = [span for span in run.spans.values() if span.kind in ("node", "step", "tool")]
    moments: list[tuple[float, Edge | Span]] = [(edge.time, edge) for edge in run.edges]
    moments += [(span.start_time, span) for span in spans if span.kind != "step" or span.name]
    for time, subject in sorted(moments, key=lambda moment: moment[0]):
        yield f"{format_timestamp(time)} {_describe(subject)}"


def _describe(subject: Edge | Span) -> str:
    if isinstance(subject, Edge):
        outcome = f" ({subject.outcome})" if subject.outcome else ""
        return f"edge {subject.source} -> {subject.target}{outcome}"
    if subject.kind == "step":
        return f"thought: {_brief(subject.input)}"
    course = f"{_status(subject)} after {format_duration(subject.duration_ms or 0)}"
    if subject.problem:
        course += f": {subject.problem}"
    if subject.kind == "node":
        return f"node {subject.name}: {course}"
    result = "" if subject.problem else f": {_brief(subject.output)}"
    return f"tool {subject.name}({_brief(subject.input)}): {course}{result}"


def _brief(value: object) -> str:
    return "" if value is None else truncate(as_text(value), SUMMARY_LENGTH)
