"""Result folders: `output.txt`, `result.json`, `trace.json` and a live log for each run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from sfa_logging._base.documents import replacing, write_json
from sfa_logging._base.files import open_private, write_all
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import as_text, format_timestamp
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import RecordedRun, RecordedSpan, SpanContainer
from sfa_logging._layouts.base import Layout
from sfa_logging._layouts.results import narration
from sfa_logging._masking.late import LateSecrets
from sfa_logging._masking.text import mask
from sfa_logging._printed.reading import printed_by
from sfa_logging._printed.screen import as_shown, read_shown

# A large value in a document is a function, which `write_json` calls when it gets there.
Document = dict[str, Any]
_OUTPUT = "output.txt"
_STDOUT_COPY = ".stdout"  # grows while the run lives, and becomes `output.txt` if no output is set
_FILES = (_OUTPUT, "result.json", "trace.json", _STDOUT_COPY)
_BLOCK = 4 * MEGABYTE
_TERMINAL_CONTROL = re.compile(rb"[\x1b\x08]|\r(?!\n)")
_TIME_AND_LEVEL = re.compile(rb"\[\S+\] \[[^]]*\] ")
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

    @property
    def stdout_copy(self) -> str:
        return os.path.join(self.place, _STDOUT_COPY)

    def own_files(self) -> Iterator[tuple[str, str]]:
        folder = self._folder
        yield from self.drafts(folder)
        for name in _FILES:
            yield self.note.directory, folder + os.sep + name
        yield self._log

    def start(self) -> None:
        write_json(os.path.join(self.place, "result.json"), _result(self.run, printed=None))

    def write(self, event: Event) -> None:
        lines = narration.lines_for(event, self.run)
        if lines:
            descriptor = open_private(os.path.join(*self._log), os.O_WRONLY | os.O_APPEND)
            try:
                write_all(descriptor, lines.encode("utf-8", "replace"))
            finally:
                os.close(descriptor)

    def render(self) -> None:
        self._write_documents()
        is_stored_run = self.output is None
        if is_stored_run and not self._log_has_ended():
            self._rewrite_log()

    def _write_documents(self) -> None:
        run = self.run
        printed = self._write_output()
        write_json(os.path.join(self.place, "trace.json"), _trace(run))
        # Last, so that whoever sees a final status finds the other documents whole.
        write_json(os.path.join(self.place, "result.json"), _result(run, printed))

    def mask_again(self, late: LateSecrets, *, journal_has_changed: bool) -> None:
        # What the run printed is in these files, and need not be in its journal.
        printed = (os.path.join(self.place, _OUTPUT), self.stdout_copy)
        changed = [path for path in printed if _mask_printed(path, late)]
        if not (journal_has_changed or changed):
            return
        # The log is not written anew, since only the handler knew which messages to leave out.
        log = os.path.join(*self._log)
        if journal_has_changed and _is_plain_file(log):
            with replacing(log, "wb") as new, open(log, "rb") as old:
                for line in old:
                    new.write(late.mask_log(line, head=_TIME_AND_LEVEL))
        self._write_documents()

    def _write_output(self) -> str | None:
        """Write `output.txt`. Return its text if that is what the run printed."""
        path = os.path.join(self.place, _OUTPUT)
        output = self.run.output
        if output is not None:
            with replacing(path) as file:
                file.write(as_text(output))
            return None
        if _is_plain_file(self.stdout_copy):
            _copy_as_plain_text(self.stdout_copy, path)
        elif not _is_plain_file(path):  # Otherwise it is from an earlier rendering.
            with replacing(path) as file:
                file.write(printed_by(self.run))
        return read_shown(path) or None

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


def _is_plain_file(path: str) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


def _mask_printed(path: str, late: LateSecrets) -> bool:
    """Mask a file of printed output in place, if it exists. Tell whether it has changed."""
    # These load the code of recording, which commands that only read must do without.
    from sfa_logging._masking.copies import may_hold_late_secret
    from sfa_logging._printed.tee.output_log import mask_log_again

    if not _is_plain_file(path):
        return False
    with open(path, "rb") as file:
        if not may_hold_late_secret(file, os.path.getsize(path), late):
            return False
    return mask_log_again(path)


def _copy_as_plain_text(source: str, target: str) -> None:
    """Copy printed output whole, without its colours and with each redrawn line once."""
    with open(source, "rb") as printed, replacing(target, "wb") as copy:
        for lines in iter(lambda: printed.readlines(_BLOCK), []):
            block = b"".join(lines)
            if _TERMINAL_CONTROL.search(block) and b"\0" not in block:
                # Redrawing a line can join the pieces of a secret.
                block = mask(as_shown(block)).encode("utf-8", "replace")
            copy.write(block)


def _result(run: RecordedRun, printed: str | None) -> Document:
    """Return the content of `result.json`. `printed` stands in for an output that was not set."""
    ended_at = None
    if run.end_time is not None:
        ended_at = format_timestamp(run.end_time)
    outcome = {
        "output": printed or (lambda: run.output),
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
    """Return the cost under `key`, with how many calls it leaves out or estimates, if any."""
    fields: Document = {key: scope.cost}
    if scope.usage.unpriced_calls:
        fields["unpriced_calls"] = scope.usage.unpriced_calls
    if scope.usage.estimated_calls:
        fields["estimated_calls"] = scope.usage.estimated_calls
    return fields


def _error(scope: SpanContainer) -> Document:
    if not scope.problem:
        return {}
    return {"error": scope.problem}
