"""`result.json` and `trace.json`. Payloads are functions here, read as the file is written."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from sfa_logging._base.clock import format_timestamp
from sfa_logging._journal.model import RecordedRun, Scope, Span

Document = dict[str, Any]


def result(run: RecordedRun) -> Document:
    outcome = {
        "output": lambda: run.output,
        "duration_ms": run.duration_ms,
        **_cost(run, "total_cost"),
        **_error(run),
        "metadata": {"node_results": _node_results(run)},
    }
    return {
        "id": run.run_id,
        "spec": _spec(run),
        "status": run.status,
        "created_at": format_timestamp(run.start_time),
        "started_at": format_timestamp(run.start_time),
        "ended_at": None if run.end_time is None else format_timestamp(run.end_time),
        "result": outcome,
    }


def trace(run: RecordedRun) -> Document:
    metadata = {
        "executed_at": format_timestamp(run.start_time),
        "execution_time_ms": run.duration_ms,
        **_cost(run, "total_cost"),
        "node_results": _node_results(run),
    }
    return {**_spec(run), "metadata": metadata}


def _spec(run: RecordedRun) -> Document:
    """Return what `set_spec` gave, completed by what the run showed."""
    nodes = {node.name: node.attributes.get("type") for node in run.nodes}
    routes = dict.fromkeys((edge.source, edge.target) for edge in run.edges)
    shown = {
        "id": run.agent,
        "version": run.version,
        "goal": lambda: run.input,
        "nodes": [{"id": name, "name": name, "type": kind} for name, kind in nodes.items()],
        "routes": [{"from": source, "to": target} for source, target in routes],
    }
    return shown | {key: value for key, value in run.spec.items() if key != "metadata"}


def _node_results(run: RecordedRun) -> list[object]:
    results: list[object] = [partial(_node_result, node.name, node) for node in run.nodes]
    if run.steps:  # A loop outside any node: the agent itself is the node.
        results.insert(0, partial(_node_result, run.agent, run))
    return results


def _node_result(name: str, node: Scope) -> Document:
    document = {
        "node_id": name,
        "status": "success" if node.status in ("ok", "completed") else "failed",
        "execution_time_ms": node.duration_ms,
        **_cost(node, "cost"),
        "output": lambda: node.output,
        **_error(node),
    }
    if node.steps:
        steps = [partial(_step, step) for step in _own(node, "step", stop_at="node")]
        document["react_trace"] = {"iterations": node.steps, "thinking_steps": steps}
    return document


def _step(step: Span) -> Document:
    return {
        "iteration": step.iteration,
        "thought": lambda: step.input,
        "duration_ms": step.duration_ms,
        **_cost(step, "cost"),
        "tool_calls": [partial(_tool_call, call) for call in _own(step, "tool", stop_at="step")],
    }


def _tool_call(call: Span) -> Document:
    return {
        "tool_name": call.name,
        "arguments": lambda: call.input,
        "result": lambda: call.output,
        "duration_ms": call.duration_ms,
        **_error(call),
    }


def _own(scope: Scope, kind: str, *, stop_at: str) -> Iterator[Span]:
    """Yield the spans of a kind below `scope` that no inner span of the kind `stop_at` owns."""
    stack = scope.children[::-1]
    while stack:
        span = stack.pop()
        if span.kind == kind:
            yield span
        if span.kind != stop_at:
            stack.extend(reversed(span.children))


def _cost(scope: Scope, key: str) -> Document:
    left_out = scope.usage.unpriced_calls
    return {key: scope.cost, **({"unpriced_calls": left_out} if left_out else {})}


def _error(scope: Scope) -> Document:
    return {"error": problem} if (problem := scope.problem) else {}
