"""Errors whose message is meant for the user."""

from __future__ import annotations

from collections.abc import Collection


class NotFoundError(LookupError):
    """An id names no run, session or request, or more than one."""


class CommandError(Exception):
    """A command cannot do what it was asked. `sfa-log` prints the message and exits with 1."""


def only_match(what: str, prefix: str, matches: Collection[str]) -> str:
    """Return the one id that begins with `prefix`, or say why there is none."""
    if not matches:
        raise NotFoundError(f"no {what} matches {prefix!r}")
    if len(matches) > 1:
        some = ", ".join(sorted(matches)[:3]) + (", ..." if len(matches) > 3 else "")
        raise NotFoundError(f"{prefix!r} matches more than one {what}: {some}")
    return next(iter(matches))
