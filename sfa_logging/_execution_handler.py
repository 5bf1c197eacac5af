"""The handler that writes one line for each run, and the set-up that all handlers share.

The line is the run's JSON record in the shared log. A layout is a further set of files about a
recorded run: a result, a session's logs or a checkpoint.
"""

from __future__ import annotations

import codecs
import logging
import os

from sfa_logging._adapter import handlers_on_path, note_for_line, observe_loggers
from sfa_logging._base import settings
from sfa_logging._base.runtime import ErrorBoundary, Patches, WarningState, warn
from sfa_logging._masking.text import add_patterns, add_secret
from sfa_logging._masking.values import JsonDefault
from sfa_logging._program import Program
from sfa_logging._writing import MESSAGE, LineRecord, SharedRotatingHandler, format_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    import re
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any

_ASK_FOR_A_LAYOUT = ("resultDir", "sessionDir", "checkpointDir")


class OutputHandler(logging.Handler):
    """The base of our handlers, which `Program` knows directly and not through a logger."""

    is_replaceable = False

    def close(self) -> None:
        """Let the next handler of this kind take this one's place. Until then it goes on working.

        A `dictConfig` call closes handlers in the middle of a run, and must not cost the line.

        Example::

            handler.close()
            sfa_logging.SFAExecutionHandler("other.jsonl")  # Only this one writes the line.
        """
        self.is_replaceable = True
        super().close()

    def _keep_last_resort(self, record: logging.LogRecord) -> None:
        """Print a warning that `logging.lastResort` would have printed without our handlers."""
        if not logging.lastResort or record.levelno < logging.lastResort.level:
            return
        logger = logging.root.manager.loggerDict.get(record.name, logging.root)
        if not isinstance(logger, logging.Logger):
            return
        handlers = handlers_on_path(logger)
        if not all(isinstance(handler, OutputHandler) for handler in handlers):
            return
        reached = [handler for handler in handlers if record.levelno >= handler.level]
        if reached and reached[0] is self:  # Of several of ours, only the first prints it.
            logging.lastResort.handle(record)


class SFAExecutionHandler(OutputHandler, SharedRotatingHandler):
    """Writes exactly one JSONL record for the process when it exits, and one per `invocation()`.

    Building it is enough; it need not be on any logger. Ordinary records are not written, but those
    of any logger may carry ``inputSummary``, ``outputSummary`` and ``meta`` as ``extra``, and the
    last error that was logged explains a failure.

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

    Example::

        sfa_logging.SFAExecutionHandler(agent="nightly-import", version="1.4.0")
        logging.getLogger("app").warning("done", extra={"outputSummary": "42 rows"})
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
        patterns = []
        if secret_patterns:
            patterns = settings.parse("secretPatterns", secret_patterns)
        path = settings.log_path(filename)
        SharedRotatingHandler.__init__(self, path, maxBytes, backupCount, lock_writes=lock_writes)
        self.real_path = self.file.path
        add_patterns(patterns)
        program = Program.get()
        program.add_line_handler(self)
        if program.line_handlers[0] is self:
            settings.SettingSources.get().log_in_use = path
        set_up(
            agent=agent,
            version=version,
            secrets=secrets,
            record=record,
            exit_hooks=exit_hooks,
            signals=signals,
            export_env=export_env,
        )

    def handle(self, record: logging.LogRecord) -> bool:
        """Pass a run's line, or an ordinary record, through the filters and on to `emit`.

        Example::

            handler.addFilter(lambda record: getattr(record, "inputSummary", "") != "ping")
        """
        if isinstance(record, LineRecord):
            return super().handle(record)
        self._keep_last_resort(record)
        # Without the handler's lock: printing a message may block, and the line must not wait.
        passed = self.filter(record)
        if isinstance(passed, logging.LogRecord):  # Since Python 3.12, a filter can replace it.
            record = passed
        if passed:
            self.emit(record)
        return bool(passed)

    def emit(self, record: logging.LogRecord) -> None:
        """Append a run's line to the log. An ordinary record only adds to the line that is to come.

        Example::

            class CountingHandler(sfa_logging.SFAExecutionHandler):
                def emit(self, record):
                    super().emit(record)
                    if getattr(record, "exitCode", 0):
                        failures.increment()
        """
        if isinstance(record, LineRecord):
            super().emit(record)
        else:
            note_for_line(record)

    def setFormatter(self, fmt: logging.Formatter | None) -> None:
        """Take a formatter, unless it is an `SFAJsonFormatter` whose options break the line.

        Example::

            handler.setFormatter(sfa_logging.SFAJsonFormatter(static_fields={"team": "search"}))
        """
        super().setFormatter(fmt)
        # Known by its methods, since importing the class would load python-json-logger.
        JsonDefault.get().default = getattr(fmt, "conversion", None)
        find_unfit_options = getattr(fmt, "options_unfit_for_the_line", None)
        unfit = ""
        if find_unfit_options:
            unfit = ", ".join(find_unfit_options())
        self._is_formatter_refused = bool(unfit)
        if unfit:
            warn(f"{unfit} would break the line of the shared log; writing the default line")

    def format(self, record: logging.LogRecord) -> str:
        """Return the line. A formatter that was made for text messages is passed over.

        `basicConfig` and ini files give every handler such a one, and its line would be noise in
        the shared log.

        Example::

            class AsciiHandler(sfa_logging.SFAExecutionHandler):
                def format(self, record):
                    return json.dumps(json.loads(super().format(record)), separators=(",", ":"))
        """
        if not isinstance(record, LineRecord):
            return super().format(record)
        record.is_settled = True
        if self.formatter and not self._is_formatter_refused:
            with ErrorBoundary("use the execution handler's formatter"):
                line = self.formatter.format(record)
                if "\n" in line and hasattr(self.formatter, "conversion"):
                    raise ValueError("its json_serializer gives more than one line")
                is_text_message = MESSAGE in line and not line.startswith("{")
                if not is_text_message:
                    return line
        return format_line(record)

    def _append(self, line: str, record: logging.LogRecord) -> None:
        """Append the line, and add this handler to `written_by` as the write begins."""
        # If Ctrl-C interrupts us, `Program.finish` must know whether to write the line again.
        written_by = record.__dict__["written_by"]
        self.file.append(line, before_write=lambda: written_by.append(self))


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
    if isinstance(secrets, str):
        secrets = [secrets]
    for secret in secrets or ():
        add_secret(secret)
    add_patterns(settings.get("secretPatterns"))
    program.main.set_agent(agent, version)
    prepare_process(**hooks)

    has_layouts = any(settings.get(key) for key in _ASK_FOR_A_LAYOUT)
    if has_layouts:
        from sfa_logging._layouts.live import add_layouts_from_settings

        add_layouts_from_settings()
    needs_every_call = must_see_calls()
    if is_asked_to_record or has_layouts or program.is_recording or needs_every_call:
        from sfa_logging._start_recording import start_recording

        start_recording(even_if_suppressed=needs_every_call)


def prepare_process(**hooks: bool | None) -> None:
    """Do what any of our handlers needs: watch the app's messages and the end of the process."""
    WarningState.get().show_tracebacks = settings.get("debug")
    program = Program.get()
    if not program.is_set_up:
        patches = Patches()
        observe_loggers(patches)
        patches.wrap(logging, "basicConfig", _basic_config_without_ours)
    program.arrange_for_the_line(**hooks)


def must_see_calls() -> bool:
    """Tell whether there is a replay, or a budget that limits the calls or their cost.

    A replay or a budget needs every LLM call, even those of a run that is not logged.
    """
    has_limit = settings.get("maxCostUsd") is not None or settings.get("maxCalls") is not None
    return has_limit or settings.is_replaying() or bool(os.environ.get("SFA_BUDGET"))


def _basic_config_without_ours(original: Callable[..., None], *args: Any, **options: Any) -> None:
    """Keep the app's `basicConfig()` working after it has put our handler on the root logger.

    That function does nothing if the root logger has any handler, so ours step aside for the call.
    """
    ours = [handler for handler in logging.root.handlers if isinstance(handler, OutputHandler)]
    if options.get("force"):
        ours = []  # It removes every handler itself.
    for handler in ours:
        logging.root.removeHandler(handler)
    try:
        original(*args, **options)
    finally:
        for handler in ours:
            logging.root.addHandler(handler)
