"""Result folders: `output.txt`, `result.json`, `trace.json` and a live log for each run."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from sfa_logging._base import settings
from sfa_logging._base.clock import format_timestamp
from sfa_logging._base.documents import replacing, write_json
from sfa_logging._base.files import claim_folder, open_private, write_all
from sfa_logging._base.text import as_text
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import RecordedRun, RecordedSpan, SpanContainer
from sfa_logging._layouts.base import Layout, LayoutDirectory
from sfa_logging._layouts.results import narration

# A large value in a document is a function, which `write_json` calls when it gets there.
Document = dict[str, Any]
_DOCUMENTS = ("output.txt", "result.json", "trace.json")
_NODE_STATUS = {"ok": "success", "completed": "success"}


class ResultLayout(Layout):
    """One run's result folder, and its log."""

    kind = "results"

    @property
    def _folder(self) -> str:
        return os.path.join("executions", self._name)

    @property
    def _name(self) -> str:
        return os.path.basename(str(self.note.options.get("name", self.run.run_id)))

    @property
    def _log(self) -> tuple[str, str]:
        """The log, as a configured root and a path below it."""
        log_directory = self.note.options.get("logDirectory")
        if log_directory:
            return str(log_directory), f"{self._name}.log"
        return self.note.directory, os.path.join("logs", f"{self._name}.log")

    @property
    def place(self) -> str:
        return os.path.join(self.note.directory, self._folder)

    def own_files(self) -> Iterator[tuple[str, str]]:
        folder = self._folder
        yield from self.drafts(folder)
        for name in _DOCUMENTS:
            yield self.note.directory, folder + os.sep + name
        yield self._log

    def start(self) -> None:
        write_json(os.path.join(self.place, "result.json"), _result(self.run))

    def write(self, event: Event) -> None:
        lines = narration.lines_for(event, self.run)
        if lines:
            descriptor = open_private(os.path.join(*self._log), os.O_WRONLY | os.O_APPEND)
            try:
                write_all(descriptor, lines.encode("utf-8", "replace"))
            finally:
                os.close(descriptor)

    def render(self) -> None:
        run = self.run
        with replacing(os.path.join(self.place, "output.txt")) as file:
            output = run.output
            if output is not None:
                file.write(as_text(output))
        write_json(os.path.join(self.place, "trace.json"), _trace(run))
        # Last, so that whoever sees a final status finds the other documents whole.
        write_json(os.path.join(self.place, "result.json"), _result(run))
        is_stored_run = self.output is None
        if is_stored_run and not self._log_has_ended():
            self._rewrite_log()

    def _rewrite_log(self) -> None:
        run = self.run
        with replacing(os.path.join(*self._log)) as file:
            for event in run.events():
                file.write(narration.lines_for(event, run))
            if run.status == "killed":
                file.write(narration.last_line_of_killed(run))

    def _log_has_ended(self) -> bool:
        """Look for the last line, since a kill can come between the end event and that line."""
        ending = f"] Run {self.run.status} in ".encode()
        with suppress(FileNotFoundError), open(os.path.join(*self._log), "rb") as log:
            return any(ending in line for line in log)
        return False


class ResultOutput(LayoutDirectory):
    """Gives each run a result folder."""

    layout_class = ResultLayout
    setting = "resultDir"

    def __init__(self, directory: str, log_directory: object = None) -> None:
        super().__init__(directory)
        self.log_directory: str | None = settings.get("resultLogDir", log_directory)

    def claim(self, run: RecordedRun) -> dict[str, Any]:
        folder = claim_folder(os.path.join(self.directory, "executions"), run.run_id)
        return {"name": os.path.basename(folder), "logDirectory": self.log_directory}


def _result(run: RecordedRun) -> Document:
    """Return the content of `result.json`."""
    ended_at = None
    if run.end_time is not None:
        ended_at = format_timestamp(run.end_time)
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
        "ended_at": ended_at,
        "result": outcome,
    }


def _trace(run: RecordedRun) -> Document:
    """Return the content of `trace.json`."""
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


def _node_result(name: str, node: SpanContainer) -> Document:
    document = {
        "node_id": name,
        "status": _NODE_STATUS.get(node.status, "failed"),
        "execution_time_ms": node.duration_ms,
        **_cost(node, "cost"),
        "output": lambda: node.output,
        **_error(node),
    }
    if node.steps:
        steps = [partial(_step, step) for step in _own_spans(node, "step", stop_at="node")]
        document["react_trace"] = {"iterations": node.steps, "thinking_steps": steps}
    return document


def _step(step: RecordedSpan) -> Document:
    return {
        "iteration": step.iteration,
        "thought": lambda: step.input,
        "duration_ms": step.duration_ms,
        **_cost(step, "cost"),
        "tool_calls": [
            partial(_tool_call, call) for call in _own_spans(step, "tool", stop_at="step")
        ],
    }


def _tool_call(call: RecordedSpan) -> Document:
    return {
        "tool_name": call.name,
        "arguments": lambda: call.input,
        "result": lambda: call.output,
        "duration_ms": call.duration_ms,
        **_error(call),
    }


def _own_spans(scope: SpanContainer, kind: str, *, stop_at: str) -> Iterator[RecordedSpan]:
    """Yield the spans of a kind below `scope` that no inner span of the kind `stop_at` owns."""
    stack = scope.children[::-1]
    while stack:
        span = stack.pop()
        if span.kind == kind:
            yield span
        if span.kind != stop_at:
            stack.extend(reversed(span.children))


def _cost(scope: SpanContainer, key: str) -> Document:
    """Return the cost under `key`, with the number of calls that it leaves out, if any."""
    fields: Document = {key: scope.cost}
    if scope.usage.unpriced_calls:
        fields["unpriced_calls"] = scope.usage.unpriced_calls
    return fields


def _error(scope: SpanContainer) -> Document:
    if not scope.problem:
        return {}
    return {"error": scope.problem}
