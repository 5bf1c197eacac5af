"""Gathering what the journal does not hold: code, environment, printed output and artifacts.

An output, here a `CheckpointOutput`, stands for a directory of checkpoints and its options. A tee
copies what the process prints into a file.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from sfa_logging._base import settings
from sfa_logging._base.documents import write_json
from sfa_logging._base.files import claim_folder
from sfa_logging._base.runtime import ErrorBoundary
from sfa_logging._journal import checkpoint as names
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.base import LayoutDirectory
from sfa_logging._layouts.checkpoints.archive import CodeSnapshot
from sfa_logging._layouts.checkpoints.artifacts import ArtifactKeeper
from sfa_logging._layouts.checkpoints.description import describe_params, describe_system
from sfa_logging._layouts.checkpoints.layout import CheckpointLayout
from sfa_logging._layouts.checkpoints.project import Project, find_project
from sfa_logging._masking.streams import masking_rules
from sfa_logging._masking.values import clean
from sfa_logging._printed.tee.tee import Tee
from sfa_logging._program import Program, RunState, main_state
from sfa_logging._recording.recording import Recording

_OPTIONS = ("codeSnapshot", "inlineCode", "include", "exclude", "envAllow")


def checked_options(**values: bool | Iterable[str] | None) -> dict[str, Any]:
    """Parse the values given for settings, and leave out any None. Raises if one is invalid."""
    options = {}
    for key, value in values.items():
        if isinstance(value, Iterable) and not isinstance(value, str):
            value = list(value)
        if value is not None:
            options[key] = settings.parse(key, value)
    return options


class ProcessBaseline:
    """The code and system that a process started with, which all of its runs have in common."""

    def __init__(self, project: Project, checkpoints: str, options: Mapping[str, Any]) -> None:
        self.project = project
        self.snapshot = CodeSnapshot(project, checkpoints, options)
        self._system = describe_system(project, checkpoints)

    def put(self, folder: names.CheckpointFolder) -> None:
        """Write the archive and `system_info.json` into a checkpoint."""
        try:
            self.snapshot.put(folder.file(names.ARCHIVE))
        finally:
            report = self.snapshot.report
            system = {**self._system, "snapshot": report and asdict(report)}
            write_json(folder.file(names.SYSTEM_INFO), clean(system))


class LiveCheckpoint(CheckpointLayout):
    """The checkpoint of a run in this process."""

    output: CheckpointOutput
    is_gathering = False  # from `start` to `stop`
    is_final = False  # A `RunCheckpoint` has been finalized, so the run's end leaves it alone.

    def start(self) -> None:
        baseline = self.output.baseline
        self._boundary = ErrorBoundary(f"write to {self.output.real_path}")
        if baseline:
            self._project = baseline.project
        else:
            self._project = find_project()
        self._variables = dict(os.environ)
        self._described_for: object = None  # the options and secrets of the last description
        # Whether the events have come to the part of the run that this checkpoint covers.
        self._is_covered = self.note.options.get("fromStart", True)
        self._artifacts = ArtifactKeeper(
            self.folder.file(names.ARTIFACTS), self._project, names.OUTPUT_LOG, self._announce
        )
        self._tee: Tee | None = None
        self.is_gathering = True
        self.describe_start()
        # A call to a server has no stdout of its own: the process's checkpoint has that.
        if self.output.tee and not self.run.process.get("invocation"):
            self.start_tee()

    def describe_start(self) -> None:
        """Write the start's files; again only if flags or secrets have become known since."""
        output = self.output
        folder = self.folder
        with self._boundary, output.lock:
            chosen = {key: settings.get(key, output.given.get(key)) for key in _OPTIONS}
            if not self.run.has_content:
                chosen.update(codeSnapshot=False, inlineCode=False)
            if self._described_for == (chosen, masking_rules()):
                return
            self._described_for = chosen, masking_rules()
            params = describe_params(self.run, self._project, chosen, self._variables)
            write_json(folder.file(names.PARAMS), params)
            if not output.baseline or output.baseline.snapshot.options != chosen:
                output.baseline = ProcessBaseline(self._project, folder.directory, chosen)
            output.baseline.put(folder)

    def start_tee(self) -> bool:
        """Start copying the printed output. Return whether it was this call that did so."""
        recording = self._recording()
        if self._tee or not recording or not self.run.has_content:
            return False
        with self._boundary:
            self._tee = recording.printing.open_tee(self.folder.output_log)
        return self._tee is not None

    def stop_tee(self) -> None:
        """Stop copying the printed output."""
        tee = self._tee
        self._tee = None
        if tee:
            with self._boundary:
                tee.stop(flush=True)

    def hand_over(self, output: CheckpointOutput) -> None:
        """Take the options of an output that has replaced the first."""
        output.baseline = output.baseline or self.output.baseline
        self.output = output
        self.describe_start()
        if not output.tee:
            self.stop_tee()

    def write(self, event: Event) -> None:
        if not self.is_gathering:
            return
        kind = event["type"]
        if kind == "run.agent":  # Each `configure` ends in one, and may bring flags or secrets.
            self.describe_start()
        elif kind == "layout.add" and event["options"].get("name") == self.folder.name:
            self._is_covered = self._is_covered or event["directory"] == self.note.directory
        elif kind == "artifact" and self._is_covered:
            self._artifacts.keep(event["path"], event["description"])

    def stop(self) -> None:
        if not self.is_gathering:
            return
        self.is_gathering = False
        self.stop_tee()
        if self._recording():
            with self._boundary:
                self._artifacts.refresh()
            self.describe_start()

    def render(self) -> None:
        if self.is_final:
            return
        # Searching for subagents after each call would slow a server down as its runs pile up.
        state = self._state()
        self.may_have_subagents = state is not None and state.is_known_to_children
        super().render()

    def _announce(self, *, name: str, **fields: Any) -> None:
        """Record what became of an artifact."""
        recording = self._recording()
        if recording:
            place = {"directory": self.note.directory, "checkpoint": self.folder.name}
            recording.recorder.note(names.ARTIFACT_EVENT, {**place, "name": name}, **fields)

    def _recording(self) -> Recording | None:
        state = self._state()
        if state is None:
            return None
        return state.recording

    def _state(self) -> RunState | None:
        """Return the process's state of this checkpoint's run; None if it is not recorded now."""
        for state in (main_state(), *tuple(Program.get().open_invocations)):
            recorder = state.recorder
            if recorder and recorder.run.run_id == self.run.run_id:
                return state
        return None


class CheckpointOutput(LayoutDirectory):
    """Gives each run a checkpoint. `given` has the options that beat the settings."""

    layout_class = LiveCheckpoint
    setting = "checkpointDir"

    def __init__(
        self, directory: str, given: Mapping[str, Any] | None = None, *, tee: bool = True
    ) -> None:
        super().__init__(directory)
        self.given = dict(given or {})
        self.tee = tee
        self.baseline: ProcessBaseline | None = None

    def claim(self, run: RecordedRun) -> dict[str, Any]:
        return {"name": os.path.basename(claim_folder(self.directory, run.run_id))}

    def deliver(self, layout: Any, event: Event) -> None:
        if layout.is_gathering and layout.output is not self:
            layout.hand_over(self)
        super().deliver(layout, event)


class SingleCheckpoint(CheckpointOutput):
    """Serves one `RunCheckpoint`, which covers a part of one run."""

    layout: LiveCheckpoint | None = None

    def __init__(self, directory: str, name: str, given: Mapping[str, Any]) -> None:
        super().__init__(directory, given, tee=False)
        self._wanted_name = name

    def claim(self, run: RecordedRun) -> dict[str, Any]:
        """Make the folder. Only a run's first `RunCheckpoint` covers the run from its start."""
        folder = claim_folder(self.directory, self._wanted_name or run.run_id)
        earlier = [note for note in run.layouts if note.kind == self.kind]
        is_first = not any("fromStart" in note.options for note in earlier)
        return {"name": os.path.basename(folder), "fromStart": is_first}

    def open_layout(self, run: RecordedRun) -> LiveCheckpoint:
        layout = super().open_layout(run)
        assert isinstance(layout, LiveCheckpoint)
        self.layout = layout
        return layout
