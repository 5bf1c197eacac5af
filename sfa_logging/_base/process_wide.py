"""The one home of all that we know about the whole process, and its one reset.

Each folder keeps its share here as a subclass of `ProcessWide`. No module has state of its own.
"""

from __future__ import annotations

import os
import sys
import time
from traceback import walk_stack

from sfa_logging._base.clock import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    _Part = TypeVar("_Part", bound="ProcessWide")

_LONGEST_IMPORT_SECONDS = 5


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

    def before_fork(self) -> None:
        pass

    def after_fork_in_parent(self) -> None:
        pass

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


def _tell_parts(hook: str) -> None:
    for home in _homes:
        for part in list(home.parts.values()):
            getattr(part, hook)()


def _before_fork() -> None:
    """A child would wait for ever for a module that another thread was loading for us."""
    deadline = monotonic() + _LONGEST_IMPORT_SECONDS
    while _is_importing_elsewhere() and monotonic() < deadline:
        time.sleep(0.001)
    _tell_parts("before_fork")


def _is_importing_elsewhere() -> bool:
    for innermost in sys._current_frames().values():
        names = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(innermost))
        # Both tests use up the one iterator, so our frame has to lie outside the import's.
        is_importing = innermost is not sys._getframe() and any("importlib" in n for n in names)
        if is_importing and any(name.startswith("sfa_logging") for name in names):
            return True
    return False


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _tell_parts("after_fork_in_parent"),
        after_in_child=lambda: _tell_parts("after_fork"),
    )
