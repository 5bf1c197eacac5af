"""What we know about the whole process and have changed in it, and the one reset of both.

Each folder keeps its state in a subclass of `ProcessWide`, and no module has state of its own.
Every change to something that is not ours goes through `Patches`.
"""

from __future__ import annotations

import functools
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
    from collections.abc import MutableMapping


_LONGEST_IMPORT_SECONDS = 5


class StateScope:
    def __init__(self) -> None:
        self.parts: dict[type, Any] = {}
        self.on_reset: dict[Callable[[], None], None] = {}  # an ordered set


_scopes = [StateScope()]


def current_scope() -> StateScope:
    return _scopes[-1]


class ProcessWide:
    """Something of which a process has one, built on first use. Building it changes nothing."""

    @classmethod
    def get(cls: type[_Part]) -> _Part:
        parts = _scopes[-1].parts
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
    home = StateScope()
    _scopes.append(home)

    def restore() -> None:
        try:
            while home.on_reset:
                home.on_reset.popitem()[0]()
        finally:
            _scopes.remove(home)

    return restore


def _tell_parts(hook: str) -> None:
    for home in _scopes:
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


class Patches:
    """Changes that are taken back together, by `undo` or by a reset. True while there are any.

    What somebody else has changed again since is left as they made it.
    """

    def __init__(self) -> None:
        self._home = current_scope()
        self._undo: list[Callable[[], object]] = []

    def __bool__(self) -> bool:
        return bool(self._undo)

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.append(action)
        self._home.on_reset[self.undo] = None

    def undo(self) -> None:
        self._home.on_reset.pop(self.undo, None)
        while self._undo:
            self._undo.pop()()

    def set_item(self, mapping: MutableMapping[str, Any], key: str, value: object) -> None:
        """Set a key, or remove it if the value is None."""

        def put(value: object) -> None:
            if value is None:
                mapping.pop(key, None)
            else:
                mapping[key] = value

        self._change(lambda: mapping.get(key), put, value)

    def set_attribute(self, owner: object, name: str, value: object) -> None:
        def put(value: object) -> None:
            if value is None:  # It was inherited.
                delattr(owner, name)
            else:
                setattr(owner, name, value)

        self._change(lambda: vars(owner).get(name), put, value)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Turn each call of a function or method into ``wrapper(original, *args, **kwargs)``.

        If another library wraps ours in turn, `undo` leaves it in the chain, doing nothing.
        """
        original, is_on = getattr(owner, name), [True]

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            if is_on and self._home is current_scope():
                return wrapper(original, *args, **kwargs)
            return original(*args, **kwargs)

        self.set_attribute(owner, name, patched)
        self.on_undo(is_on.clear)

    def _change(
        self, get: Callable[[], object], put: Callable[[object], None], value: object
    ) -> None:
        before = get()

        def restore() -> None:
            if get() == value:
                put(before)

        if before != value:
            put(value)
            self.on_undo(restore)
