"""`RunCheckpoint`, for a program that says itself what its checkpoint holds."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from sfa_logging._base import settings
from sfa_logging._base.files import safe_name
from sfa_logging._base.runtime import ErrorBoundary, warn
from sfa_logging._execution_handler import prepare_process
from sfa_logging._handlers.configuration import choose_run_id
from sfa_logging._history.conversation import MESSAGE_EVENT
from sfa_logging._journal.checkpoint import METADATA_EVENT, PARAMETERS_EVENT
from sfa_logging._layouts.checkpoints.excerpt import END_EVENT
from sfa_logging._layouts.checkpoints.live import LiveCheckpoint, SingleCheckpoint, checked_options
from sfa_logging._masking.values import snapshot
from sfa_logging._printed.tee.streams import flush_streams
from sfa_logging._process import Ending
from sfa_logging._program import Program, RunState, current_state
from sfa_logging._recording.events import error_field
from sfa_logging._recording.recorder import Recorder
from sfa_logging._run.recording_start import begin_recording
from sfa_logging._run.spans import Span
from sfa_logging._start_recording import start_recording


class RunCheckpoint:
    """A checkpoint of the current run, from `start` to `finalize` or as a context manager.

    What is recorded through `current_run()` or captured meanwhile is in it too. Any method starts
    it if need be, and the run's end finalizes it. After `finalize`, methods do nothing.

    A run's first one covers the run from its beginning; a later one begins at its own `start`. Its
    exit status is that of the exception which ends the block, or 0. It has its own folder, even
    beside the handler's. Tokens given to `log_llm_message` do not count in the run's totals.

    :param directory: Gets the folder. By default the setting ``checkpointDir``.
    :param run_id: Names the folder, and the run too if it is not being recorded yet.

    The other options are those of `SFACheckpointHandler`.

    Example::

        with sfa_logging.RunCheckpoint("checkpoints", "momentum-1") as checkpoint:
            checkpoint.log_params(window=20)
            checkpoint.record_artifact("equity.png")
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        run_id: str | None = None,
        *,
        code_snapshot: bool | None = None,
        inline_code: bool | None = None,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        env_allow: Iterable[str] | None = None,
    ) -> None:
        chosen: str | None = settings.get("checkpointDir", directory)
        if chosen is None:
            raise ValueError("RunCheckpoint needs a directory, or the setting checkpointDir")
        given = checked_options(
            codeSnapshot=code_snapshot,
            inlineCode=inline_code,
            include=include,
            exclude=exclude,
            envAllow=env_allow,
        )
        self._run_id: str | None = None
        if run_id is not None:
            self._run_id = str(run_id)
        self._output = SingleCheckpoint(chosen, safe_name(self._run_id or ""), given)
        self._state: RunState | None = None

    @property
    def path(self) -> str | None:
        """The checkpoint's folder; None before the start, and if nothing is being written.

        Example::

            print(f"The checkpoint is in {checkpoint.path}")
        """
        layout = self._output.layout
        if not layout or not self._state or self._state.is_suppressed:
            return None
        return layout.place

    def start(self) -> RunCheckpoint:
        """Switch recording on, and write the parameters, the system's description and the code.

        Example::

            checkpoint = sfa_logging.RunCheckpoint("checkpoints").start()
        """
        if self._state:
            return self
        state = current_state()
        self._state = state
        with ErrorBoundary("start a checkpoint"):
            self._name_run(state)
            if not Program.get().is_set_up:
                prepare_process()
            start_recording()
            if state.is_invocation:
                begin_recording(state)
            if state.recording:
                state.recording.pin(self._output)
        return self

    def _name_run(self, state: RunState) -> None:
        """Give the run the checkpoint's id, if its own is not in use yet."""
        if not self._run_id:
            return
        if not state.recorder and not state.is_invocation:
            choose_run_id(self._run_id)
        elif safe_name(self._run_id) != self._run_id:
            warn(f"the run id {self._run_id!r} is not a plain name; using another")

    def log_metadata(self, values: object = None, /, **more: Any) -> None:
        """Add facts about the run, such as the name of an experiment.

        Example::

            checkpoint.log_metadata(experiment="momentum", seed=7)
        """
        self._note(METADATA_EVENT, values={**_named(values), **more})

    def log_params(self, values: object = None, /, **more: Any) -> None:
        """Add the program's configuration: a mapping, parsed arguments, a record or keywords.

        Example::

            checkpoint.log_params(parser.parse_args())
        """
        self._note(PARAMETERS_EVENT, values={**_named(values), **more})

    def snapshot_code(
        self, *, include: Iterable[str] | None = None, exclude: Iterable[str] | None = None
    ) -> None:
        """Take the snapshot now, if the start took none or these patterns are new.

        Example::

            checkpoint.snapshot_code(include=["prompts/*.md"])
        """
        given = checked_options(codeSnapshot=True, include=include, exclude=exclude)
        self._output.given.update(given)
        layout = self._started_layout()
        if layout:
            layout.describe_start()

    def log_llm_message(
        self,
        role: str,
        content: object,
        *,
        model: str | None = None,
        tokens: int | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> None:
        """Add a message to the conversation. One that is also captured appears once.

        Example::

            checkpoint.log_llm_message("assistant", "Buy at the open.", model="local", tokens=6)
        """
        details = {"role": role, "content": content, "model": model, "tokens": tokens, "meta": meta}
        self._note(MESSAGE_EVENT, **details)

    def log_graph_event(
        self, source: str, target: str | None = None, outcome: str | None = None
    ) -> None:
        """Record an edge between two nodes or, without a target, a visit to the node `source`.

        Example::

            checkpoint.log_graph_event("backtest", "report", outcome="profitable")
        """
        recorder = self._started_recorder()
        if not recorder:
            return
        if target is not None:
            recorder.note_edge(source, target, outcome)
            return
        with Span(self._state, "node", source) as node:
            node.set_output(outcome)

    @contextmanager
    def tee_process_output(self) -> Iterator[None]:
        """Copy what this process and its children print in the block. It is still printed.

        Example::

            with checkpoint.tee_process_output():
                subprocess.run(["make", "backtest"])
        """
        layout = self._started_layout()
        if layout:
            flush_streams()
        has_started = layout and layout.start_tee()
        try:
            yield
        finally:
            if layout and has_started:
                layout.stop_tee()

    def record_artifact(self, path: str | os.PathLike[str], description: str = "") -> None:
        """Keep a copy of a file or folder. One that is missing is noted.

        Example::

            checkpoint.record_artifact("equity.png", "The equity curve")
        """
        recorder = self._started_recorder()
        if recorder:
            recorder.note_artifact(path, description)

    def finalize(self) -> None:
        """Complete the files. An exception that is being handled makes it a failed checkpoint.

        Example::

            try:
                backtest()
            finally:
                checkpoint.finalize()
        """
        self._finish(sys.exc_info()[1])

    def __enter__(self) -> RunCheckpoint:
        return self.start()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._finish(error)

    def _finish(self, error: BaseException | None) -> None:
        """Record the checkpoint's end, as a failure if there is an error, and write its files."""
        recorder = self._started_recorder()
        layout = self._output.layout
        if not (recorder and layout and self._state):
            return
        with ErrorBoundary(f"write to {self._output.real_path}"):
            layout.stop()
            ending = Ending(0)
            if error:
                ending = Ending.by_exception(error)
            fields = {"directory": layout.note.directory, "name": layout.folder.name}
            outcome = {"exitCode": ending.code, **error_field(ending)}
            recorder.note(END_EVENT, fields | outcome, meta=self._state.meta.to_log())
            layout.render()
            layout.is_final = True

    def _started_layout(self) -> LiveCheckpoint | None:
        """Start if need be, and return the layout unless it is finalized or nothing is recorded."""
        self.start()
        layout = self._output.layout
        is_recorded = self._state and self._state.recorder
        if layout and layout.is_gathering and is_recorded:
            return layout
        return None

    def _started_recorder(self) -> Recorder | None:
        """Start if need be, and return the run's recorder while the checkpoint takes events."""
        if self._started_layout() and self._state:
            return self._state.recorder
        return None

    def _note(self, kind: str, **values: Any) -> None:
        recorder = self._started_recorder()
        if recorder:
            recorder.note(kind, **values)


def _named(values: Any) -> dict[str, Any]:
    """Return any kind of parameters as a dict. What has no names goes under ``values``."""
    if isinstance(values, argparse.Namespace | SimpleNamespace):
        return vars(values)
    if hasattr(values, "_asdict"):  # a named tuple
        values = values._asdict()
    copy = snapshot(values)
    if copy is None:
        return {}
    if isinstance(copy, dict):
        return copy
    return {"values": copy}
