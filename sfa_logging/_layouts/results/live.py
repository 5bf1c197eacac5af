"""The result folders of the runs in this process, which also keep what the process prints."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sfa_logging._base import settings
from sfa_logging._base.files import claim_folder, open_private
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.base import LayoutDirectory
from sfa_logging._layouts.results.layout import ResultLayout
from sfa_logging._program import main_state

if TYPE_CHECKING:
    from sfa_logging._printed.tee.tee import Tee


class LiveResult(ResultLayout):
    """Copies stdout, since a program that sets no output has printed its result."""

    output: ResultOutput
    _tee: Tee | None = None

    def start(self) -> None:
        super().start()
        recording = main_state().recording
        # A call to a server has no stdout of its own.
        if recording and self.run.has_content and not self.run.process.get("invocation"):
            with open(self.stdout_copy, "wb", opener=open_private) as copy:
                copy.write(self.output.printed_earlier)
            self.output.printed_earlier = b""
            self._tee = recording.printing.open_tee(self.stdout_copy, stdout_only=True)

    def stop(self) -> None:
        if self._tee:
            self._tee.stop(flush=True)

    def remove(self) -> None:
        """Delete the files, but keep what was printed for the folder that may replace this one.

        A run that gets another id, or learns a secret, gets a new folder.
        """
        if self._tee and not main_state().suppressed:
            with suppress(FileNotFoundError), open(self.stdout_copy, "rb") as copy:
                self.output.printed_earlier = copy.read()
        super().remove()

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
        self.printed_earlier = b""  # by the main run, whose folder is about to be made again

    def claim(self, run: RecordedRun) -> dict[str, Any]:
        folder = claim_folder(os.path.join(self.directory, "executions"), run.run_id)
        return {"name": os.path.basename(folder), "logDirectory": self.log_directory}
