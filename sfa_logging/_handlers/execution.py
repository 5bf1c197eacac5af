"""The handler that writes one line for each run."""

from __future__ import annotations

import codecs
import logging

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import Boundary
from sfa_logging._handlers.activation import activate
from sfa_logging._log.line import (
    MESSAGE,
    ExecutionRecord,
    concerns_the_line,
    format_line,
)
from sfa_logging._log.rotation import SharedRotatingHandler
from sfa_logging._masking import secrets as masking
from sfa_logging._run import lifecycle, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    import re
    from collections.abc import Iterable, Sequence


class SFAExecutionHandler(registry.Output, SharedRotatingHandler):
    """Writes exactly one JSONL record for the process when it exits, and one per `invocation()`.

    Building it is enough; it need not be on any logger. Ordinary records that reach it are not
    written, but may carry ``inputSummary``, ``outputSummary`` and ``meta`` as ``extra``.

    The positional arguments are those of `RotatingFileHandler`, with defaults from the settings.
    The log is shared, so it is always appended to, in UTF-8, and opened only to write a line.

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

    kind = registry.EXECUTION_LOG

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
        masking.add_patterns(patterns)
        registry.register(self)
        if registry.execution_handlers()[0] is self:
            lifecycle.process.log_path = path
        hooks = {"exit_hooks": exit_hooks, "signals": signals, "export_env": export_env}
        activate(agent=agent, version=version, secrets=secrets, record=record, **hooks)

    def format(self, record: logging.LogRecord) -> str:
        """Return the line. A formatter that was made for text messages is passed over.

        `basicConfig` and ini files give every handler such a one, and its line would be noise in
        the shared log.
        """
        if not isinstance(record, ExecutionRecord):
            return super().format(record)
        if self.formatter:
            with Boundary("use the execution handler's formatter"):
                line = self.formatter.format(record)
                if line.startswith("{") or MESSAGE not in line:
                    return line
        return format_line(record)

    def handle(self, record: logging.LogRecord) -> bool:
        if isinstance(record, ExecutionRecord):
            return super().handle(record)
        if record.levelno > logging.INFO:
            from sfa_logging._handlers.last_resort import keep_last_resort

            keep_last_resort(self, record)
        # Without the handler's lock: printing a message may block, and the line must not wait.
        if passed := self.filter(record):
            self.emit(passed if isinstance(passed, logging.LogRecord) else record)
        return bool(passed)

    def emit(self, record: logging.LogRecord) -> None:
        if isinstance(record, ExecutionRecord):
            super().emit(record)
        elif concerns_the_line(record.levelno, record.__dict__):
            from sfa_logging._run.messages import note_for_line

            note_for_line(record)

    def _append(self, line: str, record: logging.LogRecord) -> None:
        self.file.append(line, lambda: record.__dict__["written_by"].append(self))
