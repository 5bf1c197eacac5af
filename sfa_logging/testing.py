"""For the tests of an agent: see what it would log, without touching the shared log."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sfa_logging._base.settings import REPLAY_VARIABLE
from sfa_logging._history.history import History
from sfa_logging._log.entry import Entry
from sfa_logging._replay.config import ReplayConfig
from sfa_logging._testing.block import IsolatedBlock

__all__ = ["CapturedRuns", "capture_runs"]


class CapturedRuns:
    """What a `capture_runs` block logged. Its files last until the process ends.

    Example::

        with capture_runs(record=True) as runs:
            review("sort.py")
        recorded = runs.history.load("last")
        assert len(recorded.calls) == 2

    :ivar history: A `History` of the block's log, for `tree` and `load`.
    """

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="sfa-logging-")
        self.history = History(os.path.join(folder, "executions.jsonl"))
        atexit.register(_remove_folder, folder, os.getpid())

    @property
    def entries(self) -> list[Entry]:
        """The lines so far, oldest first: invocations, subagents, and at the end the block's.

        Example::

            assert [entry.agent for entry in runs.entries] == ["linter", "reviewer"]
        """
        newest_first = list(self.history.find())
        return newest_first[::-1]

    @property
    def last(self) -> Entry:
        """The latest line, which after the block is the block's own.

        Raises `LookupError` if nothing has been logged. Example::

            assert runs.last.exit_code == 0
        """
        entry = self.history.last()
        if entry is None:
            raise LookupError("nothing has been logged")
        return entry


def _remove_folder(folder: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A forked child inherits the exit handler.
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def capture_runs(
    *, replay: str | os.PathLike[str] | None = None, **options: Any
) -> Iterator[CapturedRuns]:
    """Treat the block as a whole process, which logs to a temporary file.

    The block starts with a fresh run, no shared config, and no ``SFA_*`` variable but those of a
    replay or a budget. Execution handlers that it sets up, and subagents that it starts, use that
    file too. Leaving the block writes the line, with the exit code of any exception, which is
    raised again.

    Example::

        with capture_runs(replay="tests/review.pack.jsonl") as runs:
            review("sort.py")
        assert "off by one" in runs.last.output_summary

    :param replay: A pack or a journal that answers the block's LLM calls. Nothing is sent, and
        leaving the block raises `AssertionError` if a request was refused or an answer not used.
    :param options: As for `configure`, such as ``record=True``.
    """
    captured = CapturedRuns()
    config = None
    if replay is not None:
        config = ReplayConfig(reference=os.fspath(replay))
    block = IsolatedBlock(captured.history.path, options, replay=config)
    with block.running():
        try:
            yield captured
        except (Exception, SystemExit) as error:
            # The test may expect this exception, and would then pass in spite of a refusal.
            complaint = block.complaint()
            tells_the_cause = isinstance(error, AssertionError) or REPLAY_VARIABLE in str(error)
            if complaint and not tells_the_cause:
                raise AssertionError(complaint) from error
            raise
        complaint = block.complaint()
        if complaint:
            raise AssertionError(complaint)
