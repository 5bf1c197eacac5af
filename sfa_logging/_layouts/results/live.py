"""The result folders of the runs in this process, which also keep what the process prints."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sfa_logging._base import settings
from sfa_logging._base.files import claim_folder
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.base import LayoutDirectory
from sfa_logging._layouts.results.layout import ResultLayout
from sfa_logging._run.program import main_state

if TYPE_CHECKING:
    from sfa_logging._printed.tee.tee import Tee


class LiveResult(ResultLayout):
    """Copies stdout, since a program that sets no output has printed its result."""

    _tee: Tee | None = None

    def start(self) -> None:
        super().start()
        recording = main_state().recording
        # A call to a server has no stdout of its own.
        if recording and not self.run.process.get("invocation"):
            self._tee = recording.printing.open_tee(self.stdout_copy, stdout_only=True)

    def stop(self) -> None:
        if self._tee:
            self._tee.stop(flush=True)

    def render(self) -> None:
        super().render()
        with suppress(FileNotFoundError):
            os.unlink(self.stdout_copy)


class ResultOutput(LayoutDirectory):
    """Gives each run a result folder."""

    layout_class = LiveResult
    setting = "resultDir"

    def __init__(self, directory: str, log_directory: object = None) -> None:
        super().__init__(directory)
        self.log_directory: str | None = settings.get("resultLogDir", log_directory)

    def claim(self, run: RecordedRun) -> dict[str, Any]:
        folder = claim_folder(os.path.join(self.directory, "executions"), run.run_id)
        return {"name": os.path.basename(folder), "logDirectory": self.log_directory}
