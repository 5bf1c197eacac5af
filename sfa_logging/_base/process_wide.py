"""What we know about the whole process, what we have changed in it, and the reset of both.

Each folder keeps its state in a subclass of `ProcessWide`, and no module has state of its own.
Every change to something that is not ours goes through `Patches`. Both belong to the current
`StateScope`, so `reset` can give a test a fresh process and take it away again.
"""

from __future__ import annotations

import functools
import os
import sys
import time

from sfa_logging._base.clock import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, MutableMapping
    from types import FrameType
    from typing import Any, TypeVar

    _Singleton = TypeVar("_Singleton", bound="ProcessWide")

_LONGEST_IMPORT_SECONDS = 5


class ProcessWide:
    """Something of which a process has one, built on first use. Building it changes nothing."""

    @classmethod
    def get(cls: type[_Singleton]) -> _Singleton:
        """Return the one instance of this class."""
        singletons = _scopes[-1].singletons
        instance: _Singleton | None = singletons.get(cls)
        if instance is None:
            instance = singletons.setdefault(cls, cls())  # Of two threads, the first one's is kept.
        return instance

    def before_fork(self) -> None:
        """Called in the thread that is about to fork."""

    def after_fork_in_parent(self) -> None:
        """Called in that thread after the fork."""

    def after_fork(self) -> None:
        """In a forked child: let go of the parent's work, and of locks that other threads held."""


class Patches:
    """Changes that are taken back together, by `undo` or by a reset. True while there are any.

    What somebody else has changed again since is left as they made it.
    """

    def __init__(self) -> None:
        self._scope = current_scope()
        self._undo: list[Callable[[], object]] = []

    def __bool__(self) -> bool:
        return bool(self._undo)

    def on_undo(self, action: Callable[[], object]) -> None:
        """Have `undo` call a function. The one that was added last is called first."""
        self._undo.append(action)
        self._scope.on_reset[self.undo] = None

    def undo(self) -> None:
        self._scope.on_reset.pop(self.undo, None)
        while self._undo:
            action = self._undo.pop()
            action()

    def set_item(self, mapping: MutableMapping[str, Any], key: str, value: object) -> None:
        """Set a key, or remove it if the value is None."""

        def put(value: object) -> None:
            if value is None:
                mapping.pop(key, None)
            else:
                mapping[key] = value

        self._change(lambda: mapping.get(key), put, value)

    def set_attribute(self, owner: object, name: str, value: object) -> None:
        """Set an attribute. If it was inherited until now, `undo` deletes it again."""

        def put(value: object) -> None:
            if value is None:
                delattr(owner, name)
            else:
                setattr(owner, name, value)

        self._change(lambda: vars(owner).get(name), put, value)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Turn each call of a function or method into ``wrapper(original, *args, **kwargs)``.

        If another library wraps ours in turn, `undo` leaves it in the chain, doing nothing.
        """
        original = getattr(owner, name)
        is_on = True

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            if is_on and self._scope is current_scope():
                return wrapper(original, *args, **kwargs)
            return original(*args, **kwargs)

        def switch_off() -> None:
            nonlocal is_on
            is_on = False

        self.set_attribute(owner, name, patched)
        self.on_undo(switch_off)

    def _change(
        self, get: Callable[[], object], put: Callable[[object], None], value: object
    ) -> None:
        """Store a value with `put`, and have `undo` put the old one back if ours is still there."""
        before = get()

        def restore() -> None:
            if get() == value:
                put(before)

        if before != value:
            put(value)
            self.on_undo(restore)


class StateScope:
    """The singletons and patches of a process, or of a test that stands for one."""

    def __init__(self) -> None:
        self.singletons: dict[type, Any] = {}
        self.on_reset: dict[Callable[[], None], None] = {}  # an ordered set


_scopes = [StateScope()]


def current_scope() -> StateScope:
    return _scopes[-1]


def reset() -> Callable[[], None]:
    """Start afresh, with no singletons or patches. Return a function that undoes this."""
    scope = StateScope()
    _scopes.append(scope)

    def restore() -> None:
        try:
            while scope.on_reset:
                undo, _ = scope.on_reset.popitem()
                undo()
        finally:
            _scopes.remove(scope)

    return restore


def _all_singletons() -> list[ProcessWide]:
    singletons: list[ProcessWide] = []
    for scope in _scopes:
        singletons.extend(scope.singletons.values())
    return singletons


def _before_fork() -> None:
    # If another thread is importing a module for us, the child would wait for that for ever.
    deadline = monotonic() + _LONGEST_IMPORT_SECONDS
    while _is_importing_in_another_thread() and monotonic() < deadline:
        time.sleep(0.001)
    for singleton in _all_singletons():
        singleton.before_fork()


def _after_fork_in_parent() -> None:
    for singleton in _all_singletons():
        singleton.after_fork_in_parent()


def _after_fork_in_child() -> None:
    for singleton in _all_singletons():
        singleton.after_fork()


def _is_importing_in_another_thread() -> bool:
    for innermost in sys._current_frames().values():
        if innermost is not sys._getframe() and _is_importing_for_us(innermost):
            return True
    return False


def _is_importing_for_us(innermost: FrameType) -> bool:
    """Tell whether a thread is inside an import that our code has started."""
    is_importing = False
    frame: FrameType | None = innermost
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if "importlib" in module:
            is_importing = True
        elif is_importing and module.startswith("sfa_logging"):
            return True
        frame = frame.f_back
    return False


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
