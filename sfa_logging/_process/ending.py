"""Learning how the process ends: by its exit status, which `atexit` is not told, or by a signal.

An uncaught exception is left in `sys.last_value`. A `SystemExit` leaves no trace, and wrapping
`sys.exit` would be wrong both ways: it misses ``raise SystemExit``, and it takes an exit that is
caught, or made in a thread, for the real one. So we watch for the one that the interpreter obeys.
The interpreter reads ``SystemExit.code`` with no Python frame on the stack only when it is
exiting, which a property put into that type notices. Before 3.12 the built-in `sys.exit` raises
lazily, with no instance to read from, so there references to it are replaced by a wrapper.

`os._exit` skips `atexit` altogether, and is wrapped on every version.

SIGTERM and SIGHUP get a handler that logs the run, and then ends the process as the signal would.
"""

from __future__ import annotations

import gc
import io
import os
import sys
import threading
from threading import get_ident
from types import ModuleType

from sfa_logging._base.clock import monotonic
from sfa_logging._base.diagnostics import describe_error
from sfa_logging._base.process_wide import Patches, ProcessWide

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from types import FrameType
    from typing import Any, NoReturn
else:
    # The same functions without the enums, which take longer to build than a run takes to log.
    import _signal as signal


INTERRUPTED = 0xC000013A if sys.platform == "win32" else 130  # STATUS_CONTROL_C_EXIT, or SIGINT
_FLUSH_FAILED = 120
# A status that overflows becomes -1. Until 3.13.1 it was a C long, which has 32 bits on Windows.
_HAS_SHORT_STATUS = sys.platform == "win32" and sys.version_info < (3, 13, 1)
_LARGEST_STATUS = 2**31 - 1 if _HAS_SHORT_STATUS else sys.maxsize


class Ending:
    """How a run ended: the status that a shell reports and, if known, why."""

    def __init__(self, code: int, cause: str | None = None, error: BaseException | None = None):
        self.code = code
        self.cause = cause
        self.error = error

    @classmethod
    def by_exit(cls, code: object) -> Ending:
        """Read the argument of `sys.exit` as the interpreter and the system do."""
        if code is None:
            return cls(0)
        if not isinstance(code, int):
            return cls(1, describe_error(SystemExit(code)).partition(": ")[2])
        number = code if -_LARGEST_STATUS - 1 <= code <= _LARGEST_STATUS else -1
        return cls(int(number) & (0xFFFFFFFF if sys.platform == "win32" else 0xFF))

    @classmethod
    def by_exception(cls, error: BaseException) -> Ending:
        if isinstance(error, SystemExit):
            return cls.by_exit(error.code)
        # Before 3.14, only the class itself makes the interpreter end by SIGINT.
        is_interrupt = type(error) is KeyboardInterrupt or (
            isinstance(error, KeyboardInterrupt) and sys.version_info >= (3, 14)
        )
        return cls(INTERRUPTED if is_interrupt else 1, describe_error(error), error)

    @classmethod
    def by_signal(cls, number: int) -> Ending:
        import signal

        names = {member.value: member.name for member in signal.Signals}
        code = 3 if sys.platform == "win32" else 128 + number  # as the C runtime exits there
        return cls(code, f"terminated by {names.get(number, f'signal {number}')}")


class ExitWatch:
    def __init__(self) -> None:
        self.patches = Patches()
        self._codes: list[object] = []  # of the SystemExit that ends the process, once seen

    def start(self, before_os_exit: Callable[[Ending], None]) -> None:
        """Watch how the process ends, until `patches` are undone. A second call does nothing."""
        if self.patches:
            return
        real_exit = os._exit

        def _exit(status: int) -> NoReturn:
            """Exit to the system with specified status, without normal exit processing."""
            try:
                if isinstance(status, int) and -(2**31) <= status < 2**31:
                    before_os_exit(Ending.by_exit(status))
            finally:
                real_exit(status)

        _replace_everywhere(real_exit, _exit, os, self.patches)
        _watch_system_exit(self._codes.append, self.patches)
        if sys.version_info < (3, 12):
            _wrap_sys_exit(self.patches)

    def ending_at_exit(self) -> Ending:
        """Return how the process is ending. Only for use in an `atexit` callback."""
        error = _uncaught_exception()
        if self._codes:
            ending = Ending.by_exit(self._codes[-1])
            ending.error = error if ending.code else None  # An excepthook has called `sys.exit`.
            ending.cause = ending.cause or (error and describe_error(error)) or None
        else:
            ending = Ending.by_exception(error) if error else Ending(0)
        is_interrupt = ending.code == INTERRUPTED and isinstance(error, KeyboardInterrupt)
        if self.patches and not is_interrupt and (failure := _flush_failure()):
            return Ending(failure.code, ending.cause or failure.cause, ending.error)
        return ending


def keep_ending(ending: Ending) -> None:
    """Undo a side effect of our work at exit.

    The interpreter remembers to end by SIGINT in a flag that every `exec` of a string clears, as
    importing a module with a named tuple does. Only a KeyboardInterrupt out of one sets it again.
    """
    if isinstance(ending.error, KeyboardInterrupt) and ending.code == INTERRUPTED:
        try:  # noqa: SIM105 - an import here is what we are making up for
            exec("raise KeyboardInterrupt")
        except KeyboardInterrupt:
            pass


def _uncaught_exception() -> BaseException | None:
    # Consoles, test runners and Tk also set `last_value`, for errors that they survive.
    traceback = getattr(sys, "last_traceback", None)
    if traceback is None or sys.flags.inspect:
        return None
    frame = traceback.tb_frame
    if hasattr(sys, "ps1") and frame.f_code.co_filename.startswith("<stdin"):
        return None
    is_outermost = frame.f_back is None and frame.f_code.co_name in (
        "<module>",
        "_run_module_as_main",
    )
    return getattr(sys, "last_value", None) if is_outermost else None


def _flush_failure() -> Ending | None:
    """Output that cannot be flushed makes the interpreter exit with 120, or die of SIGPIPE."""
    signal: Any = sys.modules.get("signal")
    sigpipe = getattr(signal, "SIGPIPE", None)
    is_deadly = sigpipe and signal.getsignal(sigpipe) == signal.SIG_DFL
    if is_deadly:
        signal.signal(sigpipe, signal.SIG_IGN)
    try:
        for stream in (sys.stdout, sys.stderr):
            if type(stream) is io.TextIOWrapper and (error := _flush(stream)):
                if is_deadly and sigpipe and isinstance(error, BrokenPipeError):
                    return Ending.by_signal(sigpipe)
                return Ending(_FLUSH_FAILED, describe_error(error))
        return None
    finally:
        if is_deadly:
            signal.signal(sigpipe, signal.SIG_DFL)


def _flush(stream: Any) -> OSError | None:
    try:
        stream.flush()
    except OSError as error:
        _fail_again(stream)
        return error
    except ValueError:
        pass  # It is closed.
    except BaseException:
        # Ctrl-C while nobody reads. Python would give up the output and exit with 120, and with
        # the stream broken it does just that, where it would otherwise wait once more.
        reading, writing = os.pipe()
        os.close(reading)
        os.dup2(writing, stream.fileno())
        os.close(writing)
        _fail_again(stream)
        return BrokenPipeError("interrupted while the output was waiting for its reader")
    return None


def _fail_again(stream: Any) -> None:
    """A failed flush can drop its data. The interpreter's own flush must still find some."""
    try:
        stream.flush()
        stream.write("\n")
    except OSError:
        pass


def _replace_everywhere(real: Any, wrapper: Any, home: Any, patches: Patches) -> None:
    """Replace a function in its module, and wherever ``from ... import`` has already put it."""
    name = wrapper.__qualname__ = wrapper.__name__
    wrapper.__module__ = home.__name__  # so that it can be pickled, like the original
    # Only plain modules: a lazy one would be loaded by looking at it.
    plain = [vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType]
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    places = [(names, name) for names in plain if name in names]
    for names, alias in (*places, *((main, alias) for alias in list(main))):
        if names[alias] is real:
            patches.set_item(names, alias, wrapper)


def _watch_system_exit(on_exit: Callable[[object], None], patches: Patches) -> None:
    attributes = gc.get_referents(SystemExit.__dict__)[0]
    slot = attributes["code"]

    def read_code(error: SystemExit) -> object:
        code = slot.__get__(error)
        if sys._getframe().f_back is None:
            on_exit(code)
        return code

    def watch_subclass(kind: Any) -> None:
        """One that has a `code` of its own hides the property."""
        real = kind.__getattribute__

        def read(error: SystemExit, name: str) -> object:
            value = real(error, name)
            if name == "code" and sys._getframe().f_back is None:
                on_exit(value)
            return value

        if getattr(kind, "code", None) is not attributes["code"]:
            patches.set_attribute(kind, "__getattribute__", read)
        for subclass in kind.__subclasses__():
            watch_subclass(subclass)

    def on_subclass(kind: Any, /, **options: Any) -> None:
        super(SystemExit, kind).__init_subclass__(**options)
        watch_subclass(kind)

    clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache
    patches.on_undo(clear_caches)
    patches.set_item(attributes, "code", property(read_code, slot.__set__, slot.__delete__))
    patches.set_item(attributes, "__init_subclass__", classmethod(on_subclass))
    clear_caches()
    watch_subclass(SystemExit)


def _wrap_sys_exit(patches: Patches) -> None:
    """Only for Python 3.10 and 3.11."""
    real_exit = sys.exit

    def exit(status: Any = None, /) -> NoReturn:
        """Exit the interpreter by raising SystemExit(status)."""
        try:
            real_exit(status)
        except SystemExit:  # Catching it creates the instance.
            raise

    _replace_everywhere(real_exit, exit, sys, patches)
    frame: FrameType | None = sys._current_frames().get(threading.main_thread().ident or 0)
    frame = frame or sys._getframe()  # Green threads have ids of their own.
    while frame:
        if _may_be_calling(frame, exit):
            from sfa_logging._process.frame_write import replace_on_stack

            replace_on_stack(frame, real_exit, exit)
        frame = frame.f_back


def _may_be_calling(frame: FrameType, exit: object) -> bool:
    """Tell whether a frame has already named `exit`. A wrong yes only costs an import."""
    code = frame.f_code
    operands = code.co_code[1 : frame.f_lasti + 1 : 2]
    return frame.f_globals is not globals() and any(
        index % 256 in operands or (index * 2 + 1) % 256 in operands
        for index, name in enumerate(code.co_names)
        if name == "exit" or frame.f_globals.get(name) is exit
    )


_FATAL = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))
_ALARM = getattr(signal, "SIGALRM", None)
_GRACE_SECONDS = 5
_set_handler = signal.signal  # never our own wrapper


def can_handle_signals() -> bool:
    """Tell whether this is the main interpreter's main thread, whatever `threading` is made of."""
    try:
        _set_handler(signal.SIGINT, "no handler")  # type: ignore[arg-type]
    except ValueError:
        return False
    except TypeError:
        pass
    return True


class Signals(ProcessWide):
    """``with Signals.get():`` keeps our handler from running in the middle of our own work.

    So too the app's handler of SIGALRM. Its `TimeoutError` is an `OSError`, which work on files
    would take for its own, and even `os.path.exists` would swallow.
    """

    def __init__(self) -> None:
        self.patches = Patches()
        self.pending: int | None = None
        self._listener: Callable[[int, bool], bool] = lambda number, is_last_chance: True
        self._deadline = 0.0
        self._busy_threads: list[int] = []  # once for each block that a thread is in
        self._held_alarm: DeferredSignals | None = None
        self._masks_before_fork: dict[int, Any] = {}

    def __enter__(self) -> Signals:
        if _ALARM and callable(signal.getsignal(_ALARM)) and self._is_outside_work():
            self._held_alarm = DeferredSignals(_ALARM).__enter__()
        self._busy_threads.append(get_ident())
        return self

    def __exit__(self, *details: object) -> None:
        self._busy_threads.remove(get_ident())
        if self.pending and self._is_outside_work():
            self._die(self.pending)
        if (alarm := self._held_alarm) and self._is_outside_work():
            self._held_alarm = None
            alarm.__exit__()

    def _is_outside_work(self) -> bool:
        """Tell whether this is the main thread, and in none of our blocks."""
        return get_ident() not in self._busy_threads and can_handle_signals()

    def watch(self, listener: Callable[[int, bool], bool]) -> None:
        """Call ``listener(signal, is_last_chance)`` for the signals that are at their default.

        During our work it is asked first whether the signal is still in time to end the process.
        """
        # The first process of a container is not ended by a signal at its default.
        if not can_handle_signals() or os.getpid() == 1:
            return
        self._listener = listener
        for number in _FATAL:
            if signal.getsignal(number) == signal.SIG_DFL:
                _set_handler(number, self._handle)
        if not self.patches:
            self.patches.on_undo(self._restore_defaults)
            self.patches.wrap(signal, "signal", self._step_back_in)

    def _step_back_in(self, set_handler: Callable[..., Any], number: int, handler: Any, /) -> Any:
        """An app that removes its own handler, as a closing event loop does, knows none of ours."""
        previous = set_handler(number, handler)
        is_removal = handler == signal.SIG_DFL and callable(previous) and previous != self._handle
        if is_removal and number in _FATAL:
            set_handler(number, self._handle)
        return previous

    def _restore_defaults(self) -> None:
        for number in _FATAL:
            if can_handle_signals() and self.is_ours(number):
                _set_handler(number, signal.SIG_DFL)

    def is_ours(self, number: int) -> bool:
        return signal.getsignal(number) == self._handle

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not self.is_ours(number):
            return  # The app has taken the signal over, and calls the handler that it found there.
        gevent = sys.modules.get("gevent")
        if gevent and isinstance(gevent.getcurrent(), gevent.hub.Hub):
            gevent.spawn(self._handle, number, None)  # Its event loop cannot wait for anything.
        elif get_ident() not in self._busy_threads:
            self._die(number)
        elif self.pending is None:
            if self._listener(number, False):
                self.pending, self._deadline = number, monotonic() + _GRACE_SECONDS
            else:
                _end_later_by(number)
        elif monotonic() > self._deadline:
            _end_by(number)  # Our own work is stuck, and the sender insists.

    def _die(self, number: int) -> None:
        self.pending, self._deadline = number, monotonic() + _GRACE_SECONDS
        self.__enter__()
        try:
            self._listener(number, True)
        finally:
            _end_by(number)

    if sys.platform != "win32":
        # A forked child must die of these at once, even inside a C call: `Pool.terminate()` relies
        # on it. They are blocked across the fork, as Python drops those that come too early.

        def before_fork(self) -> None:
            if self.patches:
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FATAL)
                self._masks_before_fork[get_ident()] = mask

        def after_fork_in_parent(self) -> None:
            mask = self._masks_before_fork.pop(get_ident(), None)
            if mask is not None:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        def after_fork(self) -> None:
            self.pending = None
            self.patches.undo()
            self.after_fork_in_parent()


def _end_by(number: int) -> None:
    _set_handler(number, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)


def _end_later_by(number: int) -> None:
    """The process is exiting, and would be gone by now but for us. See to it that it does go."""
    if sys.platform != "win32" and signal.getsignal(signal.SIGALRM) == signal.SIG_DFL:
        _set_handler(signal.SIGALRM, lambda *details: _end_by(number))
        signal.alarm(_GRACE_SECONDS)


class DeferredSignals:
    """Holds back the app's handlers, by default those whose exceptions would cost the line."""

    def __init__(self, *numbers: int) -> None:
        self._numbers = numbers or (signal.SIGINT, *_FATAL)
        self._received: list[int] = []
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> DeferredSignals:
        signals = Signals.get()
        for number in self._numbers if signals.patches and can_handle_signals() else ():
            if callable(handler := signal.getsignal(number)) and not signals.is_ours(number):
                self._handlers[number] = handler  # first, as the signal may come at once
                _set_handler(number, self._hold)
        return self

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self._received.append(number)
        _set_handler(number, self._handlers[number])  # A second one gets through.

    def __exit__(self, *details: object) -> None:
        for number, handler in self._handlers.items():
            _set_handler(number, handler)
        for number in self._received:
            # This late, Python would only print a KeyboardInterrupt and ignore it.
            if self._handlers[number] is not signal.default_int_handler:
                signal.raise_signal(number)
