"""The path that a run took, as lines of text."""

from __future__ import annotations

from collections.abc import Iterator
from operator import itemgetter

from sfa_logging._base.text import brief, format_duration, format_timestamp
from sfa_logging._journal.model import RecordedEdge, RecordedRun, RecordedSpan
from sfa_logging._masking.values import SUMMARY_LENGTH


def outcome_of(span: RecordedSpan) -> str:
    """Return a span's status, or `interrupted` for a node that paused for a person's answer."""
    if span.attributes.get("interrupted"):
        return "interrupted"
    return span.status


def story(run: RecordedRun) -> Iterator[str]:
    """Yield a line for each edge, node, thought and tool call, in order of time."""
    lines = [(edge.time, _describe_edge(edge)) for edge in run.edges]
    for span in run.spans.values():
        if span.kind == "node":
            lines.append((span.start_time, f"node {span.name}: {_course_of(span)}"))
        elif span.kind == "tool":
            lines.append((span.start_time, _describe_tool(span)))
        elif span.kind == "step" and span.name:
            lines.append((span.start_time, f"thought: {brief(span.input, SUMMARY_LENGTH)}"))
    for time, text in sorted(lines, key=itemgetter(0)):
        yield f"{format_timestamp(time)} {text}"


def _describe_edge(edge: RecordedEdge) -> str:
    text = f"edge {edge.source} -> {edge.target}"
    if edge.outcome:
        text += f" ({edge.outcome})"
    return text


def _describe_tool(tool: RecordedSpan) -> str:
    text = f"tool {tool.name}({brief(tool.input, SUMMARY_LENGTH)}): {_course_of(tool)}"
    if not tool.problem:
        text += f": {brief(tool.output, SUMMARY_LENGTH)}"
    return text


def _course_of(span: RecordedSpan) -> str:
    """Say how a span ended, after how long, and what went wrong."""
    text = f"{outcome_of(span)} after {span.duration_text or format_duration(0)}"
    if span.problem:
        text += f": {span.problem}"
    return text
