"""For the tests of an agent: see what it would log, without touching the shared log."""

from __future__ import annotations

import atexit
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

from sfa_logging._base import process_wide, settings
from sfa_logging._handlers.configuration import configure
from sfa_logging._history.history import History
from sfa_logging._log.entry import Entry
from sfa_logging._log.writing import LOGGER_NAME
from sfa_logging._process.ending import Ending
from sfa_logging._run.program import Program

__all__ = ["CapturedRuns", "capture_runs"]
_BUDGET = ("SFA_BUDGET", "SFA_LOGGING_MAXCOSTUSD", "SFA_LOGGING_MAXCALLS")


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
def capture_runs(
    *, replay: str | os.PathLike[str] | None = None, **options: Any
) -> Iterator[CapturedRuns]:
    """Treat the block as a whole process, which logs to a temporary file.

    The block starts with a fresh run, no shared config, and no ``SFA_*`` variable but those of a
    replay or a budget. Execution handlers that it sets up, and subagents that it starts, use that
    file too. Leaving the block writes the line, with the exit code of any exception, which is
    raised again.

    :param replay: A pack or a journal that answers the block's LLM calls. Nothing is sent, and
        leaving the block raises `AssertionError` if a request was refused or an answer not used.
    :param options: As for `configure`, such as ``record=True``.
    """
    with _Block(replay, {}, options).running() as block:
        try:
            yield block.captured
        except (Exception, SystemExit) as error:
            # The test may expect this exception, and would then pass.
            is_telling = isinstance(error, AssertionError) or "SFA_REPLAY" in str(error)
            if not is_telling and (complaint := block.complaint()):
                raise AssertionError(complaint) from error
            raise
        if complaint := block.complaint():
            raise AssertionError(complaint)


class _Block:
    def __init__(
        self,
        replay: str | os.PathLike[str] | None,
        variables: dict[str, str],
        options: dict[str, Any],
    ) -> None:
        self.captured, self._options = CapturedRuns(), options
        self._is_checked = replay is not None
        self._added = _replaying(replay) if replay is not None else _inherited_replay()
        self._added |= {name: os.environ[name] for name in _BUDGET if name in os.environ}
        self._added |= variables | {"SFA_LOG_FILE": self.captured.history.path}
        self.variables: dict[str, str] = {}  # all of ours, once the block has begun

    @contextmanager
    def running(self) -> Iterator[_Block]:
        with _fresh_program(self._added) as program:
            configure(**self._options)
            self.variables = {key: os.environ[key] for key in os.environ if key.startswith("SFA_")}
            try:
                yield self
            except BaseException as error:
                program.end(Ending.by_exception(error))
                raise
            program.end(Ending(0))

    def complaint(self) -> str | None:
        """Say how the block has departed from the record that it was given, if it has."""
        if not self._is_checked:
            return None
        from sfa_logging._capture.interception import CaptureState

        replay = CaptureState.get().replay
        assert replay
        tally = replay.caught_up()
        if tally.total["refused"]:
            return "a request was refused in the " + "\n".join(tally.report())
        return f"unused answers in the {tally.report()[0]}" if tally.unused else None


def _replaying(path: str | os.PathLike[str]) -> dict[str, str]:
    from sfa_logging._llm.formats import WIRES
    from sfa_logging._replay.source import ReplaySource

    source = ReplaySource.find(settings.log_path(), path)
    apis = {call.attributes["api"] for call, _ in source.captured()} & WIRES.keys()
    # The SDKs insist on a key, which is sent nowhere.
    keys = {WIRES[api].key_variable for api in apis}
    missing = {name: "replay" for name in keys if not os.environ.get(name)}
    return {**missing, "SFA_REPLAY": source.path}


def _inherited_replay() -> dict[str, str]:
    """A test that is run under a replay must not call the model instead."""
    kept = {name: value for name, value in os.environ.items() if name.startswith("SFA_REPLAY")}
    if (reference := kept.get("SFA_REPLAY", "").strip()) and not kept.get("SFA_REPLAY_CLAIMS"):
        from sfa_logging._replay.source import ReplaySource

        # The block has another log. If the run cannot be found, each request is refused.
        with suppress(LookupError, ValueError, OSError):
            kept["SFA_REPLAY"] = ReplaySource.find(settings.log_path(), reference).path
    return kept


@contextmanager
def _fresh_program(variables: dict[str, str]) -> Iterator[Program]:
    logger = logging.getLogger(LOGGER_NAME)
    with mock.patch.dict(os.environ), mock.patch.object(logger, "handlers", list(logger.handlers)):
        for name in [name for name in os.environ if name.startswith("SFA_")]:
            del os.environ[name]
        os.environ.update(variables, SFA_CONFIG=os.devnull)
        restore = process_wide.reset()
        try:
            Program.get().is_isolated = True
            yield Program.get()
        finally:
            restore()
