"""`graph.json`: the nodes that a run visited, its edges and its tool calls."""

from __future__ import annotations

from functools import partial
from typing import Any

from sfa_logging._base.text import format_timestamp
from sfa_logging._history.story import outcome_of
from sfa_logging._journal.model import RecordedEdge, RecordedRun, RecordedSpan


def graph_document(run: RecordedRun) -> dict[str, Any]:
    """Return the content for `write_json`. Each visit to a node is an entry of its own.

    Nodes and tool calls are functions, so that their payloads are read one at a time.
    """
    return {
        "nodes": [partial(_node, node) for node in run.nodes],
        "edges": [_edge(edge) for edge in run.edges],
        "tool_calls": [partial(_tool_call, call) for call in run.tool_calls],
    }


def _node(node: RecordedSpan) -> dict[str, Any]:
    parent = node.enclosing("node")
    return {
        "id": node.id,
        "name": node.name,
        "type": node.attributes.get("type"),
        "parent": parent and parent.id,
        "entered_at": format_timestamp(node.start_time),
        "exited_at": _end_timestamp(node),
        "status": outcome_of(node),
        "error": node.problem,
        "output": node.output,
    }


def _edge(edge: RecordedEdge) -> dict[str, Any]:
    return {
        "from": edge.source,
        "to": edge.target,
        "outcome": edge.outcome,
        "timestamp": format_timestamp(edge.time),
    }


def _tool_call(call: RecordedSpan) -> dict[str, Any]:
    node = call.enclosing("node")
    step = call.enclosing("step")
    return {
        "name": call.name,
        "node": node and node.id,
        "thought": step and step.input,
        "started_at": format_timestamp(call.start_time),
        "ended_at": _end_timestamp(call),
        "status": outcome_of(call),
        "error": call.problem,
        "arguments": call.input,
        "result": call.output,
    }


def _end_timestamp(span: RecordedSpan) -> str | None:
    if span.end_time is None:
        return None
    return format_timestamp(span.end_time)
