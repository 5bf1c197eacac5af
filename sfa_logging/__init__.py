"""One true JSONL line for every run of a command-line agent, from a stdlib logging handler."""

from __future__ import annotations

# Every agent process imports this package, so it never imports `typing` or a name it does not use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from sfa_logging._base.settings import TRACE
    from sfa_logging._outputs.configuration import add_arguments, configure
    from sfa_logging._outputs.execution_handler import SFAExecutionHandler
    from sfa_logging._outputs.json_formatter import SFAJsonFormatter
    from sfa_logging._outputs.layouts.checkpoints.explicit import RunCheckpoint
    from sfa_logging._outputs.layouts.checkpoints.handler import SFACheckpointHandler
    from sfa_logging._outputs.layouts.results.handler import SFAResultHandler
    from sfa_logging._outputs.layouts.sessions.handler import SFASessionHandler
    from sfa_logging._reading.entry import Entry
    from sfa_logging._reading.history import History
    from sfa_logging._recording.invocations import invocation
    from sfa_logging._recording.run import Run, current_run

__version__ = "0.1.0"

__all__ = [
    "SFA_CONFIG",
    "TRACE",
    "Entry",
    "History",
    "Run",
    "RunCheckpoint",
    "SFACheckpointHandler",
    "SFAExecutionHandler",
    "SFAJsonFormatter",
    "SFAResultHandler",
    "SFASessionHandler",
    "add_arguments",
    "configure",
    "current_run",
    "invocation",
]

SFA_CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"sfa": {"class": "sfa_logging.SFAExecutionHandler"}},
    "loggers": {"sfa": {"handlers": ["sfa"]}},
}

_HOMES = {
    "TRACE": "_base.settings",
    "Entry": "_reading.entry",
    "History": "_reading.history",
    "Run": "_recording.run",
    "RunCheckpoint": "_outputs.layouts.checkpoints.explicit",
    "SFACheckpointHandler": "_outputs.layouts.checkpoints.handler",
    "SFAExecutionHandler": "_outputs.execution_handler",
    "SFAJsonFormatter": "_outputs.json_formatter",
    "SFAResultHandler": "_outputs.layouts.results.handler",
    "SFASessionHandler": "_outputs.layouts.sessions.handler",
    "add_arguments": "_outputs.configuration",
    "configure": "_outputs.configuration",
    "current_run": "_recording.run",
    "invocation": "_recording.invocations",
}

if not TYPE_CHECKING:  # so that type checkers still report a misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = __import__(f"{__name__}.{_HOMES[name]}", fromlist=[name])
        value = globals()[name] = getattr(home, name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
