"""One true JSONL line for every run of a command-line agent, from a stdlib logging handler.

Example::

    import logging.config
    import sfa_logging

    logging.config.dictConfig(sfa_logging.SFA_CONFIG)
    sfa_logging.current_run().set_output("2 findings")

The modules beside this file write that line. The folders hold what they build on, and the optional
features, such as recording. To follow a line from set-up to disk, read `_execution_handler`,
`_adapter`, `_program`, `_process` and `_writing`, in this order.

PYTEST_DONT_REWRITE: pytest would rewrite the asserts of a plugin, and warn if it is loaded already.
"""

from __future__ import annotations

import gc
import sys

# Every agent process imports this package, so it never imports `typing` or a name it does not use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from sfa_logging._adapter import Run, current_run
    from sfa_logging._base import TRACE
    from sfa_logging._execution_handler import SFAExecutionHandler
    from sfa_logging._handlers.configuration import add_arguments, configure
    from sfa_logging._handlers.formatter import SFAJsonFormatter
    from sfa_logging._handlers.layouts import (
        SFACheckpointHandler,
        SFAResultHandler,
        SFASessionHandler,
    )
    from sfa_logging._handlers.run_checkpoint import RunCheckpoint
    from sfa_logging._history.history import History
    from sfa_logging._invocations import invocation
    from sfa_logging._log.entry import Entry

__version__ = "0.2.0"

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

#: For ``logging.config.dictConfig``, alone or merged into the app's own dict.
SFA_CONFIG: dict[str, Any] = {
    "version": 1,
    # This means False. Looking it up also keeps `dictConfig` from closing the app's handlers.
    "disable_existing_loggers": "ext://sfa_logging.keep_app_logging",
    "handlers": {"sfa": {"class": "sfa_logging.SFAExecutionHandler"}},
    "loggers": {"sfa": {"handlers": ["sfa"]}},
}

# The module of each public name, which is imported when the name is first used.
_HOMES = {
    "TRACE": "_base",
    "Entry": "_log.entry",
    "History": "_history.history",
    "Run": "_adapter",
    "RunCheckpoint": "_handlers.run_checkpoint",
    "SFACheckpointHandler": "_handlers.layouts",
    "SFAExecutionHandler": "_execution_handler",
    "SFAJsonFormatter": "_handlers.formatter",
    "SFAResultHandler": "_handlers.layouts",
    "SFASessionHandler": "_handlers.layouts",
    "add_arguments": "_handlers.configuration",
    "configure": "_handlers.configuration",
    "current_run": "_adapter",
    "invocation": "_invocations",
}

if not TYPE_CHECKING:  # so that type checkers still report a misspelt name

    def __getattr__(name: str) -> object:
        if name == "keep_app_logging":
            return _keep_app_logging()
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
        globals()[name] = value
        return value


def _import_module(name: str) -> object:
    """Import one of our modules, quickly, and even if the program has used up its descriptors."""
    # An import makes many objects and no garbage. Collecting meanwhile adds a tenth to its time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        __import__(name)
    except OSError:
        from sfa_logging._base.files import with_spare_descriptor

        with_spare_descriptor(__import__)(name)
    finally:
        if was_collecting:
            gc.enable()
    return sys.modules[name]


def _keep_app_logging() -> object:
    """Keep the running `dictConfig` from closing the app's handlers; see `_handlers.dict_config`.

    Return the value of ``disable_existing_loggers`` for `SFA_CONFIG`.
    """
    import logging

    handlers = [reference() for reference in vars(logging)["_handlerList"]]
    app_loggers = logging.root.manager.loggerDict.keys() - {"sfa"}
    if handlers == [logging.lastResort] and not app_loggers:
        return False  # The app has no logging yet.
    from sfa_logging._handlers.dict_config import protect_app_logging

    return protect_app_logging()


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
