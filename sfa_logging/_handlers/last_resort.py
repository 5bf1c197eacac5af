"""Keeping the warnings that Python prints when a record finds no handler."""

from __future__ import annotations

import logging

from sfa_logging._run.registry import Output


def keep_last_resort(handler: logging.Handler, record: logging.LogRecord) -> None:
    """Print a warning that `logging.lastResort` would have printed if our handlers were absent."""
    if not logging.lastResort or record.levelno < logging.lastResort.level:
        return
    known = logging.root.manager.loggerDict.get(record.name, logging.root)
    logger = known if isinstance(known, logging.Logger) else None
    on_path: list[logging.Handler] = []
    while logger:
        on_path += logger.handlers
        logger = logger.parent if logger.propagate else None
    if all(isinstance(other, Output) for other in on_path):
        reached = [other for other in on_path if record.levelno >= other.level]
        if reached[:1] == [handler]:
            logging.lastResort.handle(record)
