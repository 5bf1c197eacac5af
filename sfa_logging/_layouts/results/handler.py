"""The handler of result folders, and the files of one run."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sfa_logging._base import settings
from sfa_logging._base.documents import replacing, write_json
from sfa_logging._base.files import claim_folder, open_private, write_all
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.base import Layout, LayoutHandler
from sfa_logging._layouts.results import documents, narration
from sfa_logging._masking.values import as_text

_DOCUMENTS = ("output.txt", "result.json", "trace.json")


class ResultLayout(Layout):
    @property
    def _folder(self) -> str:
        return os.path.join("executions", self._name)

    @property
    def _name(self) -> str:
        return os.path.basename(str(self.note.options.get("name", self.run.run_id)))

    @property
    def _log(self) -> tuple[str, str]:
        if elsewhere := self.note.options.get("logDirectory"):
            return str(elsewhere), f"{self._name}.log"
        return self.note.directory, os.path.join("logs", f"{self._name}.log")

    @property
    def place(self) -> str:
        return os.path.join(self.note.directory, self._folder)

    def own_files(self) -> Iterator[tuple[str, str]]:
        yield from self.drafts(self._folder)
        for name in _DOCUMENTS:
            yield self.note.directory, os.path.join(self._folder, name)
        yield self._log

    def start(self) -> None:
        write_json(os.path.join(self.place, "result.json"), documents.result(self.run))

    def write(self, event: Event) -> None:
        if lines := narration.lines_for(event, self.run):
            descriptor = open_private(os.path.join(*self._log), os.O_WRONLY | os.O_APPEND)
            try:
                write_all(descriptor, lines.encode("utf-8", "replace"))
            finally:
                os.close(descriptor)

    def render(self) -> None:
        run = self.run
        with replacing(os.path.join(self.place, "output.txt")) as file:
            output = run.output
            file.write("" if output is None else as_text(output))
        write_json(os.path.join(self.place, "trace.json"), documents.trace(run))
        # Last, so that whoever sees a final status finds the other documents whole.
        write_json(os.path.join(self.place, "result.json"), documents.result(run))
        if self.handler is None and not self._log_has_ended():
            with replacing(os.path.join(*self._log)) as file:
                file.writelines(narration.lines_for(event, run) for event in run.events())
                file.write(narration.last_line_of_killed(run) if run.status == "killed" else "")

    def _log_has_ended(self) -> bool:
        """A kill can come between any event, the last included, and its line in the log."""
        ending = f"] Run {self.run.status} in ".encode()
        with suppress(FileNotFoundError), open(os.path.join(*self._log), "rb") as log:
            return any(ending in line for line in log)
        return False


class SFAResultHandler(LayoutHandler):
    """Writes a folder for each run with its output, result and trace, and a log to follow.

    :param directory: Gets ``executions/<runId>/``. By default the setting ``resultDir``.
    :param log_directory: Gets ``<runId>.log``. By default ``resultLogDir``, else ``logs/`` in
        `directory`.
    """

    kind = "results"
    layout_class = ResultLayout

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        log_directory: str | os.PathLike[str] | None = None,
    ) -> None:
        self.log_directory: str | None = settings.get("resultLogDir", log_directory)
        super().__init__(directory)

    def claim(self, run: RecordedRun) -> dict[str, Any]:
        folder = claim_folder(os.path.join(self.directory, "executions"), run.run_id)
        return {"name": os.path.basename(folder), "logDirectory": self.log_directory}
