"""The one home of all that we know about the whole process, and its one reset.

Each folder keeps its share here as a subclass of `ProcessWide`. No module has state of its own.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    _Part = TypeVar("_Part", bound="ProcessWide")


class Home:
    def __init__(self) -> None:
        self.parts: dict[type, Any] = {}
        self.on_reset: dict[Callable[[], None], None] = {}  # an ordered set


_homes = [Home()]


def current_home() -> Home:
    return _homes[-1]


class ProcessWide:
    """Something of which a process has one, built on first use. Building it changes nothing."""

    @classmethod
    def get(cls: type[_Part]) -> _Part:
        parts = _homes[-1].parts
        part: _Part = parts[cls] if cls in parts else parts.setdefault(cls, cls())
        return part

    def after_fork(self) -> None:
        """In a forked child: let go of the parent's work, and of locks that other threads held."""


def reset() -> Callable[[], None]:
    """Go on as a new process would. The result undoes all that follows, and returns to now."""
    home = Home()
    _homes.append(home)

    def restore() -> None:
        try:
            while home.on_reset:
                home.on_reset.popitem()[0]()
        finally:
            _homes.remove(home)

    return restore


def _after_fork() -> None:
    for home in _homes:
        for part in list(home.parts.values()):
            part.after_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
