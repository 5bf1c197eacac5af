"""Gathering what the journal does not hold: code, environment, printed output and artifacts."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sfa_logging._base.diagnostics import Boundary
from sfa_logging._base.documents import write_json
from sfa_logging._journal import checkpoint as names
from sfa_logging._journal.checkpoint import CheckpointFolder
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.checkpoints import options, params
from sfa_logging._layouts.checkpoints.origin import Origin
from sfa_logging._layouts.checkpoints.snapshot.project import find_project
from sfa_logging._masking.values import clean
from sfa_logging._process.tee.capture import Capture, masking_rules
from sfa_logging._run.program import Program, main_state
from sfa_logging._run.state import RunState

if TYPE_CHECKING:
    from sfa_logging._layouts.checkpoints.artifacts import ArtifactKeeper


class Source:
    """What a handler lends to each of its checkpoints."""

    def __init__(self, arguments: Mapping[str, object], *, tee: bool) -> None:
        self.arguments = dict(arguments)
        self.tee = tee
        self.origin: Origin | None = None
        self.sharing = threading.RLock()


class Collector:
    def __init__(self, folder: CheckpointFolder, run: RecordedRun, source: Source) -> None:
        self.source = source
        self._folder, self._run = folder, run
        self._boundary = Boundary(f"write to {os.path.realpath(folder.directory)}")
        self._project = source.origin.project if source.origin else find_project()
        self._variables = dict(os.environ)
        self._written_for: object = None
        self._is_covered = True
        self._keeper: ArtifactKeeper | None = None
        self._capture: Capture | None = None

    def start(self, *, is_from_start: bool) -> None:
        self._is_covered = is_from_start
        self.describe_start()
        # A call to a server has no stdout of its own: the process's checkpoint has that.
        if self.source.tee and not self._run.process.get("invocation"):
            self.start_tee()

    def describe_start(self) -> None:
        """Write the start's files; again only if flags or secrets have become known since."""
        source, folder = self.source, self._folder
        with self._boundary, source.sharing:
            chosen = options.resolve(source.arguments)
            if self._written_for == (chosen, masking_rules()):
                return
            self._written_for = chosen, masking_rules()
            given = params.from_process(self._run, self._project, chosen, self._variables)
            write_json(folder.file(names.PARAMS), given)
            if not source.origin or source.origin.options != chosen:
                source.origin = Origin(self._project, folder.directory, chosen)
            try:
                source.origin.put_archive(folder.file(names.ARCHIVE))
            finally:
                write_json(folder.file(names.SYSTEM_INFO), clean(source.origin.system_info()))

    def start_tee(self) -> bool:
        """Return whether this call started it."""
        if self._capture:
            return False
        with self._boundary:
            self._capture = Capture(self._folder.output_log)
        return self._capture is not None

    def stop_tee(self) -> None:
        capture, self._capture = self._capture, None
        if capture:
            with self._boundary:
                capture.stop()

    def follow(self, source: Source) -> None:
        """Take the options of a handler that has replaced the first."""
        if source is not self.source:
            source.origin = source.origin or self.source.origin
            self.source = source
            self.describe_start()
            if not source.tee:
                self.stop_tee()

    def notice(self, event: Event) -> None:
        kind = event["type"]
        if kind == "run.agent":  # Each `configure` ends in one, and may bring flags or secrets.
            if self._capture:
                self._capture.share_secrets()
            self.describe_start()
        elif kind == "layout.add" and event["options"].get("name") == self._folder.name:
            self._is_covered = self._is_covered or event["directory"] == self._folder.directory
        elif kind == "artifact" and self._is_covered:
            self._artifacts().keep(event["path"], event["description"])

    def stop(self) -> None:
        self.stop_tee()
        if self._state() and self._keeper:
            with self._boundary:
                self._keeper.refresh()
        if self._state():
            self.describe_start()

    def _artifacts(self) -> ArtifactKeeper:
        from sfa_logging._layouts.checkpoints.artifacts import ArtifactKeeper

        self._keeper = self._keeper or ArtifactKeeper(
            self._folder.file(names.ARTIFACTS), self._project, names.OUTPUT_LOG, self._announce
        )
        return self._keeper

    def _announce(self, *, name: str, **news: Any) -> None:
        if (state := self._state()) and state.recorder:
            place = {"directory": self._folder.directory, "checkpoint": self._folder.name}
            state.recorder.note(names.ARTIFACT_EVENT, {**place, "name": name}, **news)

    def _state(self) -> RunState | None:
        """Return the run, unless it has been suppressed."""
        states = (main_state(), *tuple(Program.get().open_invocations))
        return next((s for s in states if s.recorder and s.run_id == self._run.run_id), None)
