"""The handlers of layouts: a `LayoutDirectory` behind logging's levels, filters and formatters.

A layout is a set of files that presents a recorded run. A handler's output is its
`LayoutDirectory`, which makes one for each run.
"""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterable

from sfa_logging._base import settings
from sfa_logging._base.runtime import report
from sfa_logging._execution_handler import OutputHandler, prepare_process
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.base import Layout, LayoutDirectory
from sfa_logging._layouts.checkpoints.live import CheckpointOutput, checked_options
from sfa_logging._layouts.results.live import ResultOutput
from sfa_logging._layouts.sessions.layout import SessionOutput
from sfa_logging._program import Program, main_state
from sfa_logging._start_recording import start_recording
from sfa_logging._writing import LOGGER_NAME

Directory = str | os.PathLike[str] | None


class EventRecord(logging.LogRecord):
    """A journal event on its way through a layout's handler, whose filters can see `event`."""

    def __init__(self, event: Event, layout: Layout) -> None:
        name = event.get("logger", LOGGER_NAME)
        level = event.get("levelNumber", logging.INFO)
        message = event.get("message", event["type"])
        super().__init__(name, level, pathname="", lineno=0, msg=message, args=None, exc_info=None)
        self.event = event
        self.layout = layout


class LayoutHandler(OutputHandler):
    """Building one switches recording on, and gives every run from then on its output's layout."""

    def __init__(self, output: LayoutDirectory) -> None:
        super().__init__()
        self._output = output
        self.kind = output.kind
        self.directory = output.directory
        self.real_path = output.real_path
        Program.get().add_layout_output(self)
        if not Program.get().is_set_up:
            prepare_process()
        start_recording()

    def _directory(self, key: str, given: Directory) -> str:
        """Return the directory that the setting `key` or the argument names, or raise."""
        chosen: str | None = settings.get(key, given)
        if chosen is None:
            raise ValueError(f"{type(self).__name__} needs a directory, or the setting {key}")
        return chosen

    def open_layout(self, run: RecordedRun) -> Layout:
        """Called by the recorder as a run begins, to make that run's files."""
        return self._output.open_layout(run)

    def deliver(self, layout: Layout, event: Event) -> None:
        """Called by the recorder with each event, which then passes this handler's filters."""
        self.handle(EventRecord(event, layout))

    def setLevel(self, level: int | str) -> None:
        """Set the level. If it is below the setting `level`, that is lowered to record as much.

        Example::

            handler.setLevel("DEBUG")
        """
        super().setLevel(level)
        if 0 < self.level < settings.get("level"):
            settings.SettingSources.get().keywords["level"] = self.level
            recorder = main_state().recorder
            if recorder:
                recorder.level = settings.get("level")

    def handle(self, record: logging.LogRecord) -> bool:
        if isinstance(record, EventRecord):
            is_held_back = record.event["type"] == "log" and record.levelno < self.level
            return not is_held_back and super().handle(record)
        # Messages arrive as events too, so a record from a logger is not needed.
        self._keep_last_resort(record)  # prints a warning that only our handlers would get
        return False

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if isinstance(record, EventRecord):
                self._output.formatter = self.formatter
                self._output.deliver(record.layout, record.event)
        except Exception:
            self.handleError(record)

    def handleError(self, record: logging.LogRecord) -> None:
        error = sys.exc_info()[1]
        if error:
            report(f"write to {self.real_path}", error)


class SFAResultHandler(LayoutHandler):
    """Writes a folder for each run with its output, result and trace, and a log to follow.

    :param directory: Gets ``executions/<runId>/``. By default the setting ``resultDir``.
    :param log_directory: Gets ``<runId>.log``. By default ``resultLogDir``, else ``logs/`` in
        `directory`.

    Example::

        sfa_logging.SFAResultHandler("results")
    """

    def __init__(self, directory: Directory = None, log_directory: Directory = None) -> None:
        output = ResultOutput(self._directory(ResultOutput.setting, directory), log_directory)
        self.log_directory = output.log_directory
        super().__init__(output)


class SFASessionHandler(LayoutHandler):
    """Writes a folder for each session with its LLM requests, their answers and its messages.

    :param directory: Gets the folders and two indexes. By default the setting ``sessionDir``.
    :param capture_requests: Write each request's and answer's body; on by default.
    :param capture_events: At the level TRACE, also write the raw events of each stream.
    :param format: ``"text"`` or ``"json"``, for the logs, unless the handler has a formatter.

    Example::

        sfa_logging.SFASessionHandler("sessions", format="json")
    """

    def __init__(
        self,
        directory: Directory = None,
        *,
        capture_requests: bool | None = None,
        capture_events: bool | None = None,
        format: str | None = None,
    ) -> None:
        chosen = self._directory(SessionOutput.setting, directory)
        output = SessionOutput(chosen, capture_requests, capture_events, format)
        self._options = output.options
        super().__init__(output)

    def setLevel(self, level: int | str) -> None:
        """Set the level of the session's logs.

        Example::

            handler.setLevel(sfa_logging.TRACE)
        """
        super().setLevel(level)
        self._options["level"] = settings.get("level", self.level or None)


class SFACheckpointHandler(LayoutHandler):
    """Writes a folder for each run from which it can be reconstructed.

    :param directory: Gets ``<runId>/``. By default the setting ``checkpointDir``.
    :param code_snapshot: Keep the project's code. On by default.
    :param inline_code: Repeat the code in ``agent.log``. On by default.
    :param include: Patterns of further files to keep, in ``.gitignore`` syntax.
    :param exclude: Patterns of files to leave out.
    :param env_allow: Variables whose values are stored in clear, not as a hash.
    :param tee: Copy what the process and its children print.

    Example::

        sfa_logging.SFACheckpointHandler("checkpoints", include=["prompts/*.md"])
    """

    def __init__(
        self,
        directory: Directory = None,
        *,
        code_snapshot: bool | None = None,
        inline_code: bool | None = None,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        env_allow: Iterable[str] | None = None,
        tee: bool = True,
    ) -> None:
        given = checked_options(
            codeSnapshot=code_snapshot,
            inlineCode=inline_code,
            include=include,
            exclude=exclude,
            envAllow=env_allow,
        )
        chosen = self._directory(CheckpointOutput.setting, directory)
        self.tee = tee
        super().__init__(CheckpointOutput(chosen, given, tee=tee))
