"""The path that a run took: `graph.json`."""

from __future__ import annotations

from functools import partial
from typing import Any

from sfa_logging._base.clock import format_timestamp
from sfa_logging._history.story import status_of
from sfa_logging._journal.model import RecordedRun, Span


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
        "status": status_of(span),
        "error": span.problem,
    }
