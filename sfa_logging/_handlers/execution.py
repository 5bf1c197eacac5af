"""The handler that writes one line for each run, and the set-up that all handlers share."""

from __future__ import annotations

import codecs
import logging
import os

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import ErrorBoundary, WarningState, warn
from sfa_logging._base.files import with_spare_descriptor
from sfa_logging._log.writing import (
    MESSAGE,
    LineRecord,
    SharedRotatingHandler,
    concerns_the_line,
    format_line,
)
from sfa_logging._masking.text import add_patterns, add_secret
from sfa_logging._masking.values import JsonDefault
from sfa_logging._run.program import Program

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    import re
    from collections.abc import Iterable, Sequence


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
    return has_limit or settings.is_replaying() or bool(os.environ.get("SFA_BUDGET"))


def prepare_process(**hooks: bool | None) -> None:
    WarningState.get().show_tracebacks = settings.get("debug")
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


class SFAExecutionHandler(OutputHandler, SharedRotatingHandler):
    """Writes exactly one JSONL record for the process when it exits, and one per `invocation()`.

    Building it is enough; it need not be on any logger. Ordinary records that reach it are not
    written, but may carry ``inputSummary``, ``outputSummary`` and ``meta`` as ``extra``.

    The positional arguments are those of `RotatingFileHandler`, with defaults from the settings.
    The log is shared, so it is always appended to, in UTF-8, and opened only to write a line.

    There is one handler for each real path. `close()` neither writes the line nor cancels it; it
    lets the next handler take this one's place. Filters and formatters see the line's keys as
    attributes of the record. If this is the only handler on a record's path, warnings that pass its
    level still reach `logging.lastResort`.

    :param agent: The agent's name; by default the script's.
    :param version: Its version; by default ``__version__`` of the main module.
    :param secrets: Values to mask, besides those that are found.
    :param secret_patterns: Regular expressions whose matches to mask.
    :param lock_writes: Take the lock for every write, as a network file system needs.
    :param record: Also keep a journal of the run, and capture its LLM calls.
    :param exit_hooks: Watch `SystemExit` and `os._exit` to learn the exit status.
    :param signals: Log a run that SIGTERM or SIGHUP ends.
    :param export_env: Put the variables that link up subagents in `os.environ`.

    The last three are on until a handler of the process turns them off.
    """

    kind = "execution log"
    _is_formatter_refused = False

    def __init__(
        self,
        filename: str | os.PathLike[str] | None = None,
        mode: str = "a",
        maxBytes: int | None = None,
        backupCount: int | None = None,
        encoding: str | None = None,
        delay: bool = True,
        errors: str | None = None,
        *,
        agent: str | None = None,
        version: str | None = None,
        secrets: Iterable[str] | None = None,
        secret_patterns: Sequence[str | re.Pattern[str]] | None = None,
        lock_writes: bool | None = None,
        record: bool | None = None,
        exit_hooks: bool | None = None,
        signals: bool | None = None,
        export_env: bool | None = None,
    ) -> None:
        if mode not in ("a", "a+", "w", "w+"):
            raise ValueError(f"the execution log is appended to; mode cannot be {mode!r}")
        if encoding not in (None, "locale") and codecs.lookup(str(encoding)).name != "utf-8":
            raise ValueError(f"the execution log is UTF-8; encoding cannot be {encoding!r}")
        patterns = settings.parse("secretPatterns", secret_patterns) if secret_patterns else ()
        path = settings.log_path(filename)
        SharedRotatingHandler.__init__(self, path, maxBytes, backupCount, lock_writes=lock_writes)
        self.real_path = self.file.path
        add_patterns(patterns)
        Program.get().add_line_handler(self)
        if Program.get().line_handlers[0] is self:
            settings.SettingSources.get().log_in_use = path
        hooks = {"exit_hooks": exit_hooks, "signals": signals, "export_env": export_env}
        set_up(agent=agent, version=version, secrets=secrets, record=record, **hooks)

    def setFormatter(self, fmt: logging.Formatter | None) -> None:
        """Take a formatter, unless it is an `SFAJsonFormatter` whose options break the line."""
        super().setFormatter(fmt)
        JsonDefault.get().default = getattr(fmt, "conversion", None)
        unfit = ", ".join(getattr(fmt, "options_unfit_for_the_line", tuple)())
        self._is_formatter_refused = bool(unfit)
        if unfit:
            warn(f"{unfit} would break the line of the shared log; writing the default line")

    def format(self, record: logging.LogRecord) -> str:
        """Return the line. A formatter that was made for text messages is passed over.

        `basicConfig` and ini files give every handler such a one, and its line would be noise in
        the shared log.
        """
        if not isinstance(record, LineRecord):
            return super().format(record)
        record.is_settled = True
        if self.formatter and not self._is_formatter_refused:
            with ErrorBoundary("use the execution handler's formatter"):
                line = self.formatter.format(record)
                if "\n" in line and hasattr(self.formatter, "conversion"):
                    raise ValueError("its json_serializer gives more than one line")
                if line.startswith("{") or MESSAGE not in line:
                    return line
        return format_line(record)

    def handle(self, record: logging.LogRecord) -> bool:
        if isinstance(record, LineRecord):
            return super().handle(record)
        if record.levelno > logging.INFO:
            self.keep_last_resort(record)
        # Without the handler's lock: printing a message may block, and the line must not wait.
        if passed := self.filter(record):
            self.emit(passed if isinstance(passed, logging.LogRecord) else record)
        return bool(passed)

    def emit(self, record: logging.LogRecord) -> None:
        if isinstance(record, LineRecord):
            super().emit(record)
        elif concerns_the_line(record.levelno, record.__dict__):
            with ErrorBoundary("read a log record"):
                _note(record)

    def _append(self, line: str, record: logging.LogRecord) -> None:
        self.file.append(line, lambda: record.__dict__["written_by"].append(self))


@with_spare_descriptor
def _note(record: logging.LogRecord) -> None:
    from sfa_logging._run.messages import note_for_line

    note_for_line(record)
