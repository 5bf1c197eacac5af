"""Errors whose message is meant for the user."""

from __future__ import annotations


class NotFoundError(LookupError):
    """An id names no run, session or request, or more than one."""


class CommandError(Exception):
    """A command cannot do what it was asked. `sfa-log` prints the message and exits with 1."""
