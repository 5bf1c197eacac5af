"""What users set up: the handlers, the formatter and `configure`. All of them end in `set_up`."""

from __future__ import annotations

import logging
import os

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import Warnings
from sfa_logging._masking import add_patterns, add_secret
from sfa_logging._run.program import Program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_ASK_FOR_A_LAYOUT = ("resultDir", "sessionDir", "checkpointDir")


def set_up(
    *,
    agent: str | None = None,
    version: str | None = None,
    secrets: Iterable[str] | None = None,
    record: bool | None = None,
    **hooks: bool | None,
) -> None:
    """Apply an execution handler's options to the process, and start what the settings ask for."""
    program = Program.get()
    is_asked_to_record = settings.get("record", record) or settings.get("captureOutput")
    for secret in [secrets] if isinstance(secrets, str) else secrets or ():
        add_secret(secret)
    add_patterns(settings.get("secretPatterns"))
    program.main.set_agent(agent, version)
    prepare_process(**hooks)
    has_layouts = any(map(settings.get, _ASK_FOR_A_LAYOUT))
    if has_layouts:
        from sfa_logging._layouts.live import add_layouts_from_settings

        add_layouts_from_settings()
    if is_asked_to_record or has_layouts or program.is_recording or must_see_calls():
        from sfa_logging._handlers.recording import start_recording

        start_recording(even_if_suppressed=must_see_calls())


def must_see_calls() -> bool:
    """A replay or a budget needs every LLM call, even those of a run that is not logged."""
    has_limit = settings.get("maxCostUsd") is not None or settings.get("maxCalls") is not None
    return has_limit or bool(os.environ.get("SFA_REPLAY") or os.environ.get("SFA_BUDGET"))


def prepare_process(**hooks: bool | None) -> None:
    Warnings.get().show_tracebacks = settings.get("debug")
    Program.get().arrange_for_the_line(**hooks)


class OutputHandler(logging.Handler):
    """A handler that the program knows directly. `close()` only marks it as replaceable.

    Every `dictConfig` call closes all handlers, in the middle of a run.
    """

    is_replaceable = False

    def close(self) -> None:
        self.is_replaceable = True
        super().close()

    def keep_last_resort(self, record: logging.LogRecord) -> None:
        """Print a warning that `logging.lastResort` would have printed without our handlers."""
        if not logging.lastResort or record.levelno < logging.lastResort.level:
            return
        known = logging.root.manager.loggerDict.get(record.name, logging.root)
        logger = known if isinstance(known, logging.Logger) else None
        on_path: list[logging.Handler] = []
        while logger:
            on_path += logger.handlers
            logger = logger.parent if logger.propagate else None
        if all(isinstance(other, OutputHandler) for other in on_path):
            reached = [other for other in on_path if record.levelno >= other.level]
            if reached[:1] == [self]:
                logging.lastResort.handle(record)
