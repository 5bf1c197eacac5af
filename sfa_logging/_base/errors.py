"""Errors whose message is meant for the user."""

from __future__ import annotations

# The statuses that a shell reports for a command that it cannot start.
CANNOT_EXECUTE = 126
NOT_FOUND = 127


class NotFoundError(LookupError):
    """An id names no run, session or request, or more than one."""


class CommandError(Exception):
    """A command cannot do what it was asked. `sfa-log` prints the message and exits with 1."""


def status_of_failed_start(error: OSError) -> int:
    """Return the status that a shell would report when starting a command raises this error."""
    if isinstance(error, FileNotFoundError):
        return NOT_FOUND
    return CANNOT_EXECUTE
