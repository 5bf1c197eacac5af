"""For the tests of an agent: see what it would log, without touching the shared log."""

from __future__ import annotations

import atexit
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from sfa_logging._base import process_wide
from sfa_logging._handlers.configuration import configure
from sfa_logging._history.history import History
from sfa_logging._log.entry import Entry
from sfa_logging._log.line import LOGGER_NAME
from sfa_logging._process.exit_status import Ending
from sfa_logging._run.program import Program

__all__ = ["CapturedRuns", "capture_runs"]


class CapturedRuns:
    """What a `capture_runs` block logged. Its files last until the process ends.

    :ivar history: A `History` of the block's log, for `tree` and `load`.
    """

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="sfa-logging-")
        self.history = History(os.path.join(folder, "executions.jsonl"))
        atexit.register(_remove_folder, folder, os.getpid())

    @property
    def entries(self) -> list[Entry]:
        """The lines so far, oldest first: invocations, subagents, and at the end the block's."""
        return list(self.history.find())[::-1]

    @property
    def last(self) -> Entry:
        """The latest line, which after the block is the block's own."""
        if entry := self.history.last():
            return entry
        raise LookupError("nothing has been logged")


def _remove_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def capture_runs(**options: Any) -> Iterator[CapturedRuns]:
    """Treat the block as a whole process, which logs to a temporary file.

    The block starts with a fresh run, no shared config and no ``SFA_*`` variable. Execution
    handlers that it sets up, and subagents that it starts, use that file too. Leaving the block
    writes the line, with the exit code of any exception, which is raised again.

    :param options: As for `configure`, such as ``record=True``.
    """
    captured = CapturedRuns()
    with _fresh_program(captured.history.path) as program:
        configure(**options)
        try:
            yield captured
        except BaseException as error:
            program.end(Ending.by_exception(error))
            raise
        program.end(Ending(0))


@contextmanager
def _fresh_program(log_path: str) -> Iterator[Program]:
    logger = logging.getLogger(LOGGER_NAME)
    with mock.patch.dict(os.environ), mock.patch.object(logger, "handlers", list(logger.handlers)):
        for name in [name for name in os.environ if name.startswith("SFA_")]:
            del os.environ[name]
        os.environ.update(SFA_LOG_FILE=log_path, SFA_CONFIG=os.devnull)
        restore = process_wide.reset()
        try:
            Program.get().is_isolated = True
            yield Program.get()
        finally:
            restore()
