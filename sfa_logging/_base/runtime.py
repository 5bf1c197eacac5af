"""What every module needs in order to live inside another program without disturbing it.

State: each folder keeps its state in a subclass of `ProcessWide`, and no module has state of its
own. Every change to something that is not ours goes through `Patches`. Both belong to the current
`StateScope`, so `reset` can give a test a fresh process and take it away again.

Failures: our own trouble never reaches the program as an exception. `ErrorBoundary`, `report` and
`warn` turn it into one line on stderr, once.

Time: freezegun and a patched `time.time` do not move our clock; time-machine does.
"""

from __future__ import annotations

import errno
import os
import sys
import time
from functools import partial, wraps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, MutableMapping
    from types import FrameType
    from typing import Any, TypeVar

    _Singleton = TypeVar("_Singleton", bound="ProcessWide")


_LONGEST_IMPORT_SECONDS = 5
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


# State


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

    def add_import_finder(self, finder: Any) -> None:
        """Put a finder before the others on `sys.meta_path`."""
        # When pyfakefs ends, it removes the first finder, which must still be its own.
        position = 0
        if type(sys.meta_path[0]).__module__.startswith("pyfakefs"):
            position = 1
        sys.meta_path.insert(position, finder)

        def remove() -> None:
            if finder in sys.meta_path:
                sys.meta_path.remove(finder)

        self.on_undo(remove)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Turn each call of a function or method into ``wrapper(original, *args, **kwargs)``.

        If another library wraps ours in turn, `undo` leaves it in the chain, doing nothing.
        """
        original = getattr(owner, name)
        is_on = True

        @wraps(original)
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


# Failures


class WarningState(ProcessWide):
    """Which warnings have been printed already."""

    def __init__(self) -> None:
        self.topics: set[str] = set()
        self.show_tracebacks = False  # the setting `debug`


def warn(message: str, *, topic: str | None = None) -> None:
    """Print one warning line, unless its topic (by default, its text) has had one."""
    topic = topic or message
    topics = WarningState.get().topics
    if topic in topics:
        return
    topics.add(topic)
    for char in set(message):
        if not char.isprintable():
            message = message.replace(char, " ")
    _write_to_stderr(f"[sfa] warning: {message}\n")


def show_traceback(error: BaseException) -> None:
    """Print where a failure of our own came from, if the setting `debug` asks for it."""
    if WarningState.get().show_tracebacks:
        import traceback  # An agent has it from `logging`, but a command would pay for it.

        _write_to_stderr("".join(traceback.format_exception(error)))


def _write_to_stderr(text: str) -> None:
    original = sys.__stderr__
    try:
        if not original or original is not sys.stderr:
            sys.stderr.write(text)
        elif os.get_inheritable(original.fileno()):  # If not, stderr was closed and reused.
            # Text stuck in the buffer of a broken stderr would turn the exit status into 120.
            os.write(original.fileno(), text.encode(original.encoding, "backslashreplace"))
    except Exception:
        pass  # There is nowhere left to report to.


def report(task: str, error: BaseException, *, topic: str | None = None) -> None:
    """Warn that a task failed. A full disk gives one warning, however many tasks it breaks."""
    raise_if_the_apps(error)
    if isinstance(error, OSError):
        cause = str(error)
        if error.errno in _NO_ROOM:
            topic = "no room"
    else:
        cause = f"{type(error).__name__}: {error}"
    warn(f"cannot {task}: {cause}", topic=topic or task)
    show_traceback(error)


def raise_if_the_apps(error: BaseException) -> None:
    """Raise the error again if it came from the app's signal handler, as a SIGALRM timeout does."""
    signal = sys.modules.get("signal")
    if signal is None:
        return
    import traceback

    handler_codes = set()
    for number in signal.valid_signals():
        handler = signal.getsignal(number)
        function = getattr(handler, "func", handler)  # It may be a `functools.partial`.
        handler_codes.add(getattr(function, "__code__", None))
    for frame, _line in traceback.walk_tb(error.__traceback__):
        if frame.f_code in handler_codes:
            raise error


class ErrorBoundary:
    """``with ErrorBoundary("write x"):`` turns an error in the block into one warning."""

    def __init__(self, task: str) -> None:
        self._task = task

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if not isinstance(error, Exception):
            return False
        report(self._task, error)
        return True


def install_hint(feature: str, extra: str) -> str:
    """Return the line to show when an optional dependency is missing."""
    return f"{feature} needs the '{extra}' extra: pip install 'sfa-logging[{extra}]'"


def describe_error(error: BaseException) -> str:
    """Return an exception's type and message, as in the last line of a traceback. Not masked."""
    message = error_message(error)
    if message:
        return f"{type(error).__name__}: {message}"
    return type(error).__name__


def error_message(error: BaseException) -> str:
    """Return ``str(error)``, or a note if that fails."""
    try:
        return str(error)
    except Exception:
        return "[unprintable]"


# Time


def _real(name: str) -> Callable[[], Any]:
    """Return a function of `time` that a test's freezegun or `mock.patch` does not reach."""
    function = getattr(time, name)
    freezegun = sys.modules.get("freezegun.api")
    if freezegun:  # It may have replaced the function already.
        function = getattr(freezegun, f"real_{name}", function)
    # freezegun replaces the function in every module that holds it, but not inside a partial.
    return partial(function)


time_ns: Callable[[], int] = _real("time_ns")
monotonic: Callable[[], float] = _real("monotonic")


def now() -> float:
    """Return Unix time in whole microseconds, which is short when written down."""
    return time_ns() // 1000 / 1_000_000


def milliseconds_between(start: float, end: float) -> int:
    """Return a duration, which is never negative even if the clock was set back."""
    return max(0, round((end - start) * 1000))
