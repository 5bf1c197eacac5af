"""The path that a run took, as lines of text."""

from __future__ import annotations

from collections.abc import Iterator

from sfa_logging._base.clock import format_duration, format_timestamp
from sfa_logging._base.text import brief
from sfa_logging._journal.model import Edge, RecordedRun, RecordedSpan
from sfa_logging._masking.values import SUMMARY_LENGTH


def outcome_of(span: RecordedSpan) -> str:
    return "interrupted" if span.attributes.get("interrupted") else span.status


def story(run: RecordedRun) -> Iterator[str]:
    """Yield a line for each edge, node, thought and tool call, in order of time."""
    spans = [span for span in run.spans.values() if span.kind in ("node", "step", "tool")]
    moments: list[tuple[float, Edge | RecordedSpan]] = [(edge.time, edge) for edge in run.edges]
    moments += [(span.start_time, span) for span in spans if span.kind != "step" or span.name]
    for time, subject in sorted(moments, key=lambda moment: moment[0]):
        yield f"{format_timestamp(time)} {_describe(subject)}"


def _describe(subject: Edge | RecordedSpan) -> str:
    if isinstance(subject, Edge):
        outcome = f" ({subject.outcome})" if subject.outcome else ""
        return f"edge {subject.source} -> {subject.target}{outcome}"
    if subject.kind == "step":
        return f"thought: {brief(subject.input, SUMMARY_LENGTH)}"
    course = f"{outcome_of(subject)} after {format_duration(subject.duration_ms or 0)}"
    if subject.problem:
        course += f": {subject.problem}"
    if subject.kind == "node":
        return f"node {subject.name}: {course}"
    result = "" if subject.problem else f": {brief(subject.output, SUMMARY_LENGTH)}"
    return f"tool {subject.name}({brief(subject.input, SUMMARY_LENGTH)}): {course}{result}"
