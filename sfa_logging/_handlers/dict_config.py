"""Keeping the app's own logging whole while ``dictConfig(SFA_CONFIG)`` runs.

`dictConfig` closes every handler in the process, also those that it leaves on their loggers. A
closed file handler with the mode "w", or a closed `MemoryHandler`, drops all further records, and
no handler is flushed at exit any more. `dictConfig` also enables the loggers that the app disabled.

`SFA_CONFIG` gives ``disable_existing_loggers`` as an ``ext://`` name, which `dictConfig` looks up
just before those two steps. That look-up calls `protect_app_logging`, which replaces both steps for
this one call.
"""

from __future__ import annotations

import logging
import logging.config
import sys
from collections.abc import Callable, Mapping
from traceback import walk_stack

from sfa_logging._base.runtime import Patches
from sfa_logging._execution_handler import OutputHandler
from sfa_logging._writing import LOGGER_NAME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _LeaveLoggersAlone:
    """A false value of ``disable_existing_loggers`` by which we recognise our own call."""

    def __bool__(self) -> bool:
        return False


def protect_app_logging() -> object:
    """Make the running `dictConfig` call harmless, and return its ``disable_existing_loggers``."""
    config = _config_being_applied()
    if config is None:
        return False

    def close_handlers(original: Callable[[], None]) -> None:
        closing.undo()
        _close_replaced_handlers(config)

    def reset_loggers(
        original: Callable[..., None], existing: list[str], children: list[str], disable: object
    ) -> None:
        resetting.undo()
        # If our call failed half-way, this is a later one, which must work as usual.
        if isinstance(disable, _LeaveLoggersAlone):
            existing = [name for name in children if _is_reset_by(config, name)]
        original(existing, children, disable)

    closing = Patches()
    closing.wrap(logging.config, "_clearExistingHandlers", close_handlers)
    resetting = Patches()
    resetting.wrap(logging.config, "_handle_existing_loggers", reset_loggers)
    return _LeaveLoggersAlone()


def _config_being_applied() -> Mapping[str, Any] | None:
    """Find the dict on the stack, since the app may have merged ours into its own."""
    for frame, _line in walk_stack(sys._getframe()):
        if frame.f_globals is vars(logging.config) and frame.f_code.co_name == "configure":
            config: Mapping[str, Any] = frame.f_locals["self"].config
            return config
    return None


def _close_replaced_handlers(config: Mapping[str, Any]) -> None:
    """Close our own handlers, and those that the config takes off all of their loggers."""
    removed: list[logging.Handler] = []
    staying: list[logging.Handler] = []
    loggers = {**logging.root.manager.loggerDict, "": logging.root}
    for name, logger in loggers.items():
        if not isinstance(logger, logging.Logger):
            continue  # a placeholder for a parent that nobody has asked for
        if _is_reset_by(config, name):
            removed += logger.handlers
        else:
            staying += logger.handlers

    open_handlers = vars(logging)["_handlerList"]  # weak references, which `logging` closes at exit
    replaced = []
    for reference in list(open_handlers):
        handler = reference()
        if isinstance(handler, OutputHandler) or (handler in removed and handler not in staying):
            replaced.append(reference)
            open_handlers.remove(reference)
    logging.shutdown(replaced)


def _is_reset_by(config: Mapping[str, Any], name: str) -> bool:
    """Tell whether a config sets a logger's handlers anew. The root logger's name is empty."""
    configured = config.get("loggers") or {}
    if name in configured:
        return True
    if not name:
        return bool(config.get("root")) or "root" in configured
    # Loggers below a configured one are reset too, but an app's "sfa.tools" is not ours to reset.
    return any(name.startswith(f"{parent}.") for parent in configured if parent != LOGGER_NAME)
