"""A block of a test that is treated as a whole process, with a log and a replay of its own.

A replay answers LLM calls from a recorded run, which is in a journal or in a pack of journals. A
run's line is its record in the execution log.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any
from unittest import mock

from sfa_logging._base import runtime, settings
from sfa_logging._base.settings import REPLAY_VARIABLE
from sfa_logging._handlers.configuration import configure
from sfa_logging._process import Ending
from sfa_logging._program import Program
from sfa_logging._replay.config import LEDGER_VARIABLE, ReplayConfig, replay_variables
from sfa_logging._writing import LOGGER_NAME

_BUDGET_VARIABLES = ("SFA_BUDGET", "SFA_LOGGING_MAXCOSTUSD", "SFA_LOGGING_MAXCALLS")


class IsolatedBlock:
    """Gives a block a fresh run that logs to `log_path`.

    With `replay`, whose reference is the path of a pack or journal, that answers the block's LLM
    calls. `options` are those of `configure`, and `variables` are set in the environment.
    """

    def __init__(
        self,
        log_path: str,
        options: dict[str, Any],
        *,
        replay: ReplayConfig | None = None,
        variables: dict[str, str] | None = None,
    ) -> None:
        self._options = options
        self._is_replay = replay is not None
        if replay is None:
            self._initial_variables = _inherited_replay_variables()
        else:
            self._initial_variables = _variables_for_replay(replay)
        for name in _BUDGET_VARIABLES:
            if name in os.environ:
                self._initial_variables[name] = os.environ[name]
        self._initial_variables.update(variables or {}, SFA_LOG_FILE=log_path)
        self.variables: dict[str, str] = {}  # all of ours, once the block has begun

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the block as a program of its own, and write its line when it is left."""
        with _fresh_program(self._initial_variables) as program:
            configure(**self._options)
            self.variables = {name: os.environ[name] for name in _our_variable_names()}
            try:
                yield
            except BaseException as error:
                program.end(Ending.by_exception(error))
                raise
            program.end(Ending(0))

    def complaint(self) -> str | None:
        """Say how the block has departed from the record that it was given, if it has."""
        if not self._is_replay:
            return None
        from sfa_logging._capture.state import CaptureState

        replay = CaptureState.get().replay
        assert replay
        tally = replay.caught_up()  # what has been answered, refused and left unused so far
        if tally.total["refused"]:
            return "a request was refused in the " + "\n".join(tally.report())
        if tally.unused:
            return f"unused answers in the {tally.report()[0]}"
        return None


def _variables_for_replay(config: ReplayConfig) -> dict[str, str]:
    """Return the environment for a replay, with a dummy key for each API that it uses."""
    from sfa_logging._replay.source import ReplaySource

    source = ReplaySource.find(settings.log_path(), config.reference)
    config = replace(config, reference=source.path)
    if not config.allowed_hosts:
        config = replace(config, allowed_hosts=ReplayConfig.from_environment().allowed_hosts)
    return config.to_environment() | source.placeholder_keys()


def _inherited_replay_variables() -> dict[str, str]:
    """Return the variables of a replay that the whole test run is under, if there is one.

    The block keeps them, so that it calls no model either.
    """
    variables = replay_variables(os.environ)
    if not settings.is_replaying() or variables.get(LEDGER_VARIABLE):
        return variables
    from sfa_logging._replay.source import ReplaySource

    # The block has another log, so it needs the run's path. Without one, each request is refused.
    with suppress(LookupError, ValueError, OSError):
        source = ReplaySource.find(settings.log_path(), variables[REPLAY_VARIABLE].strip())
        variables[REPLAY_VARIABLE] = source.path
    return variables


def _our_variable_names() -> list[str]:
    return [name for name in os.environ if name.startswith("SFA_")]


@contextmanager
def _fresh_program(variables: dict[str, str]) -> Iterator[Program]:
    """Put our state, variables and handlers aside for a block, which gets only `variables`."""
    logger = logging.getLogger(LOGGER_NAME)
    with mock.patch.dict(os.environ), mock.patch.object(logger, "handlers", list(logger.handlers)):
        for name in _our_variable_names():
            del os.environ[name]
        os.environ.update(variables, SFA_CONFIG=os.devnull)
        restore = runtime.reset()
        try:
            Program.get().is_isolated = True
            yield Program.get()
        finally:
            restore()
