"""The process around a run: where it comes from, and how it ends.

`Lineage` holds the run's callers, and the variables that pass them on. The call chain is the names
of the agents that led to a run. The wrapper is `sfa-log run`, which logs a command from outside.

`Ending` says how the run ended. `ExitWatch` learns the exit status, which `atexit` is not told.
`Signals` catches SIGTERM and SIGHUP, logs the run, and then ends the process as the signal would.

An uncaught exception is left in `sys.last_value`. A `SystemExit` leaves no trace, and wrapping
`sys.exit` would be wrong both ways: it misses ``raise SystemExit``, and it takes an exit that is
caught, or made in a thread, for the real one. So we watch for the one that the interpreter obeys.
The interpreter reads ``SystemExit.code`` with no Python frame on the stack only when it is
exiting, which a property put into that type notices. Before 3.12 the built-in `sys.exit` raises
lazily, with no instance to read from, so there references to it are replaced by a wrapper.

`os._exit` skips `atexit` altogether, and is wrapped on every version.
"""

from __future__ import annotations

import _thread
import gc
import io
import os
import sys
import threading
from threading import get_ident
from traceback import walk_tb
from types import ModuleType

from sfa_logging._base import WRAPPER_PREFIX
from sfa_logging._base.runtime import (
    ErrorBoundary,
    Patches,
    ProcessWide,
    describe_error,
    error_message,
    monotonic,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from types import FrameType
    from typing import Any, NoReturn
else:
    # The same functions without the enums, which take longer to build than a run takes to log.
    import _signal as signal


SESSION = "SFA_SESSION_ID"
DEPTH = "SFA_DEPTH"
CHAIN = "SFA_CALL_CHAIN"
PARENT_RUN = "SFA_PARENT_RUN_ID"
PARENT_SPAN = "SFA_PARENT_SPAN_ID"
WRAPPER = "SFA_WRAPPER"  # the process id of `sfa-log run`, and the scripts in its command

if sys.platform == "win32":
    INTERRUPTED = 0xC000013A  # STATUS_CONTROL_C_EXIT
    _STATUS_BITS = 0xFFFFFFFF
    _FATAL_SIGNALS = (signal.SIGTERM,)
else:
    INTERRUPTED = 130  # what a shell reports after SIGINT
    _STATUS_BITS = 0xFF
    _FATAL_SIGNALS = (signal.SIGTERM, signal.SIGHUP)

# Python turns a status beyond this into -1. Until 3.13.1 it was a C long: 32 bits on Windows.
_LARGEST_STATUS = sys.maxsize
if sys.platform == "win32" and sys.version_info < (3, 13, 1):
    _LARGEST_STATUS = 2**31 - 1

_FLUSH_FAILED = 120
_LONGEST_EXIT_CHAIN = 10
_ALARM = getattr(signal, "SIGALRM", None)
_GRACE_SECONDS = 5  # for our work, after a fatal signal
_set_handler = signal.signal  # the real function, even after we have wrapped it


# Where the run comes from


def program_name() -> str | None:
    """Return the script's name without its extension or the `-m` module; None under `-c`."""
    script = ""
    if sys.argv:
        script = sys.argv[0]
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    module = getattr(spec, "name", "__main__")
    if script == "-m" and len(sys.orig_argv) >= len(sys.argv):
        # Its package is still being imported, so only the command line names it.
        module = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    if module not in ("__main__", "__mp_main__"):
        return module.removesuffix(".__main__")
    if script in ("", "-", "-c", "-m"):
        return None
    folder, name = os.path.split(os.path.normpath(script))
    name = os.path.splitext(name)[0]
    if name == "__main__":
        return os.path.basename(folder) or None
    return name


def command_name(command: list[str]) -> str:
    """Return a command's program without its folder or extension."""
    return os.path.splitext(os.path.basename(command[0]))[0]


def program_version() -> str:
    """Return ``__version__`` of the main module, or "unknown"."""
    version = getattr(sys.modules.get("__main__"), "__dict__", {}).get("__version__")
    if version is not None and isinstance(version, (str, int, float)):
        return str(version)
    return "unknown"


def is_subinterpreter() -> bool:
    is_main = getattr(_thread, "_is_main_interpreter", None)  # new in Python 3.12
    if is_main:
        return not is_main()
    return threading.current_thread() is threading.main_thread() and not can_handle_signals()


def is_worker() -> bool:
    """Tell whether `multiprocessing`, or another interpreter, started this as part of its run."""
    if CHAIN in os.environ and is_subinterpreter():
        return True
    process = sys.modules.get("multiprocessing.process")
    if process is None:
        return False
    # A spawned worker imports the main module again before it learns of its parent.
    is_starting = getattr(process.current_process(), "_inheriting", False)
    is_fork_server = any(
        "from multiprocessing.forkserver import main" in argument for argument in sys.orig_argv
    )
    return is_starting or is_fork_server or process.parent_process() is not None


class Lineage:
    """Where a run comes from. `callers` is the inherited call chain, without the run itself.

    `sfa-log run` must not show in what the SDKs check, or the agent inside it would find its own
    name and stop for a loop, or reach its limit of depth sooner. So its name travels with a prefix,
    and is not counted in the variable for the depth.
    """

    is_wrapper = False
    is_wrapped_program = False  # It is the command of `sfa-log run`, and so the same run.

    def __init__(
        self,
        session_id: str,
        depth: int,
        callers: list[str],
        parent_run_id: str | None,
        parent_span_id: str | None,
    ) -> None:
        self.session_id = session_id
        self.depth = depth
        self.callers = callers
        self.parent_run_id = parent_run_id
        self.parent_span_id = parent_span_id

    @classmethod
    def from_environment(cls) -> Lineage:
        """Read what the parent has passed on. Without a parent, a new session begins."""
        names = [name.strip() for name in os.environ.get(CHAIN, "").split(",")]
        callers = [name for name in names if name]
        depth = 0
        given_depth = os.environ.get(DEPTH, "").strip()
        if given_depth.isdecimal() and len(given_depth) < 10:
            depth = int(given_depth)
        lineage = cls(
            session_id=os.environ.get(SESSION) or _new_uuid4(),
            depth=depth + _count_wrappers(callers),
            callers=callers,
            parent_run_id=os.environ.get(PARENT_RUN) or None,
            parent_span_id=os.environ.get(PARENT_SPAN) or None,
        )
        if callers and callers[-1].startswith(WRAPPER_PREFIX):
            wrapper_pid, *scripts = os.environ.get(WRAPPER, "").split("/")
            # A launcher such as `uv run` may stand between the two processes.
            is_named = program_name() in scripts
            lineage.is_wrapped_program = is_named or wrapper_pid == str(os.getppid())
        return lineage

    def chain_to(self, agent: str) -> list[str]:
        """Return the ``callChain`` of the line: the callers' names, and then the agent's."""
        chain = []
        for name in self.callers:
            chain.append(name.removeprefix(WRAPPER_PREFIX))
        chain.append(_name_in_chain(agent))
        return chain

    def variables_for_child(
        self, agent: str, run_id: str | None, span_id: str | None
    ) -> dict[str, str | None]:
        """Return the variables that a subagent gets; None for those that it must not inherit."""
        own_name = _name_in_chain(agent)
        if self.is_wrapper:
            own_name = WRAPPER_PREFIX + own_name
        chain = [*self.callers, own_name]
        variables = {
            SESSION: self.session_id,
            DEPTH: str(self.depth + 1 - _count_wrappers(chain)),
            CHAIN: ",".join(chain).encode("utf-8", "replace").decode(),
            PARENT_RUN: run_id,
            PARENT_SPAN: span_id,
        }
        if self.is_wrapper:
            variables[WRAPPER] = "/".join([str(os.getpid()), *_scripts_in(sys.argv)])
        return variables


def _scripts_in(command: list[str]) -> list[str]:
    """Return what `program_name` would call a command's program, scripts and modules."""
    names = []
    for index, word in enumerate(command):
        name = os.path.basename(word)
        if index == 0 or name.endswith(".py"):
            names.append(command_name([name]))
        elif command[index - 1] == "-m":
            names.append(name)
    return names


def _name_in_chain(agent: str) -> str:
    """Return an agent's name without commas or NULs.

    The chain travels as one comma-separated environment variable.
    """
    return agent.replace(",", "_").replace("\0", "_")


def _count_wrappers(chain: list[str]) -> int:
    return len([name for name in chain if name.startswith(WRAPPER_PREFIX)])


def _new_uuid4() -> str:
    """Return a random UUID without importing `uuid`, which is slower than logging a whole run."""
    digits = os.urandom(16).hex()
    variant = "89ab"[int(digits[16], 16) % 4]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"


# How it ends


class Ending:
    """How a run ended: the status that a shell reports and, if known, why."""

    def __init__(self, code: int, cause: str | None = None, error: BaseException | None = None):
        self.code = code
        self.cause = cause
        self.error = error
        self.handled_error: str | None = None  # the exception whose handler called `sys.exit`

    @classmethod
    def by_exit(cls, code: object) -> Ending:
        """Read the argument of `sys.exit` as the interpreter and the system do."""
        if code is None:
            return cls(0)
        if not isinstance(code, int):
            return cls(1, error_message(SystemExit(code)))
        if not -_LARGEST_STATUS - 1 <= code <= _LARGEST_STATUS:
            code = -1
        return cls(int(code) & _STATUS_BITS)

    @classmethod
    def by_system_exit(cls, error: SystemExit, code: object) -> Ending:
        """Read the status from `code`, and look for the reason behind a bare number."""
        ending = cls.by_exit(code)
        if ending.code and not ending.cause:
            with ErrorBoundary("learn why the program exits"):
                ending.cause = _printed_by_parser(error)
                ending.handled_error = describe_handled_error(error)
        return ending

    @classmethod
    def by_exception(cls, error: BaseException) -> Ending:
        """Return how the interpreter would end if nothing caught this exception."""
        if isinstance(error, SystemExit):
            return cls.by_system_exit(error, error.code)
        if sys.version_info >= (3, 14):
            ends_by_sigint = isinstance(error, KeyboardInterrupt)
        else:
            ends_by_sigint = type(error) is KeyboardInterrupt  # A subclass gives the status 1.
        if ends_by_sigint:
            return cls(INTERRUPTED, describe_error(error), error)
        return cls(1, describe_error(error), error)

    @classmethod
    def by_signal(cls, number: int) -> Ending:
        """Return the ending of a process that this signal kills."""
        import signal

        names = {member.value: member.name for member in signal.Signals}
        cause = "terminated by " + names.get(number, f"signal {number}")
        if sys.platform == "win32":
            return cls(3, cause)  # The C runtime exits with 3 there.
        return cls(128 + number, cause)


def describe_handled_error(error: BaseException | None) -> str | None:
    """Describe an exception or, if it only asks to exit, the one that was being handled then.

    Django, typer and many apps print an exception and exit inside its ``except`` block.
    """
    for _ in range(_LONGEST_EXIT_CHAIN):
        if error is None:
            return None
        is_from_click = hasattr(error, "exit_code")
        if isinstance(error, SystemExit) or (is_from_click and type(error).__name__ == "Exit"):
            error = error.__cause__ or error.__context__
        elif is_from_click and hasattr(error, "format_message"):
            return f"{type(error).__name__}: {error.format_message()}"  # It names the parameter.
        else:
            return describe_error(error)
    return None


def _printed_by_parser(error: SystemExit) -> str | None:
    """Return the error that a parser of command lines has printed, if this exit is a parser's."""
    frames = [frame for frame, _line in walk_tb(error.__traceback__)]
    if frames and frames[-1].f_back:
        frames.append(frames[-1].f_back)  # Before 3.12, the traceback may hold only our wrapper.
    # They keep it in a local variable of the function that calls `sys.exit`.
    for frame in frames:
        function = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
        if function == "argparse.exit":
            return str(frame.f_locals.get("message") or "").strip()
        if function == "optparse.exit":
            return str(frame.f_locals.get("msg") or "").strip()
        if function == "click.core.main" and frame.f_locals.get("report"):
            # Since click 8.5 it exits after its `except` block. This is the error's method `show`.
            shown = getattr(frame.f_locals["report"], "__self__", None)
            return describe_handled_error(shown) or "Abort"
    return None


class ExitWatch:
    """Learns the exit status, through the hooks that this module's docstring explains."""

    def __init__(self) -> None:
        self.patches = Patches()
        self._system_exit: Ending | None = None  # once the interpreter obeys a SystemExit

    def start(self, before_os_exit: Callable[[Ending], None]) -> None:
        """Watch how the process ends, until `patches` are undone. A second call does nothing."""
        if self.patches:
            return
        _wrap_os_exit(before_os_exit, self.patches)
        _watch_system_exit(self._on_system_exit, self.patches)
        if sys.version_info < (3, 12):
            _wrap_sys_exit(self.patches)

    def _on_system_exit(self, error: SystemExit, code: object) -> None:
        # Keep no reference to the exception: its frames would keep the app's objects alive.
        self._system_exit = Ending.by_system_exit(error, code)

    def ending_at_exit(self) -> Ending:
        """Return how the process is ending. Only for use in an `atexit` callback."""
        error = _uncaught_exception()
        if self._system_exit:
            ending = self._system_exit
            if error and ending.code:  # An excepthook has called `sys.exit`.
                ending.error = error
                ending.cause = ending.cause or describe_error(error)
        elif error:
            ending = Ending.by_exception(error)
        else:
            ending = Ending(0)

        ends_by_sigint = ending.code == INTERRUPTED and isinstance(error, KeyboardInterrupt)
        if ends_by_sigint or not self.patches:
            return ending
        failure = _flush_standard_streams()
        if failure:
            ending.code = failure.code
            ending.cause = ending.cause or failure.cause
        return ending


def keep_death_by_sigint(ending: Ending) -> None:
    """After Ctrl-C, make sure that the process still dies of SIGINT, despite our work at exit.

    The interpreter remembers to end by SIGINT in a flag that every `exec` of a string clears, as
    importing a module with a named tuple does. Only a KeyboardInterrupt out of one sets it again.
    """
    if isinstance(ending.error, KeyboardInterrupt) and ending.code == INTERRUPTED:
        try:  # noqa: SIM105 - importing contextlib could clear the flag again
            exec("raise KeyboardInterrupt")
        except KeyboardInterrupt:
            pass


def _uncaught_exception() -> BaseException | None:
    """Return the exception that has ended the main program, if one has."""
    # Consoles, test runners and Tk also set `last_value`, for errors that they survive.
    traceback = getattr(sys, "last_traceback", None)
    if traceback is None or sys.flags.inspect:
        return None
    frame = traceback.tb_frame
    if hasattr(sys, "ps1") and frame.f_code.co_filename.startswith("<stdin"):
        return None
    if frame.f_back is None and frame.f_code.co_name in ("<module>", "_run_module_as_main"):
        return getattr(sys, "last_value", None)
    return None


def _wrap_os_exit(before_exit: Callable[[Ending], None], patches: Patches) -> None:
    """Have `os._exit` call `before_exit` first."""
    real_exit = os._exit

    def _exit(status: int) -> NoReturn:
        """Exit to the system with specified status, without normal exit processing."""
        try:
            if isinstance(status, int) and -(2**31) <= status < 2**31:  # Any other raises.
                before_exit(Ending.by_exit(status))
        finally:
            real_exit(status)

    _replace_everywhere(real_exit, _exit, os, patches)


def _watch_system_exit(on_exit: Callable[[SystemExit, object], None], patches: Patches) -> None:
    """Call ``on_exit(error, code)`` when the interpreter reads the code of an exit to obey it."""
    attributes = gc.get_referents(SystemExit.__dict__)[0]  # the dict behind the read-only view
    slot = attributes["code"]

    def read_code(error: SystemExit) -> object:
        code = slot.__get__(error)
        if sys._getframe().f_back is None:
            on_exit(error, code)
        return code

    def watch_subclass(kind: Any) -> None:
        """A subclass with a `code` of its own hides our property, so watch all of its reads."""
        real_getattribute = kind.__getattribute__

        def read(error: SystemExit, name: str) -> object:
            value = real_getattribute(error, name)
            if name == "code" and sys._getframe().f_back is None:
                on_exit(error, value)
            return value

        if getattr(kind, "code", None) is not attributes["code"]:
            patches.set_attribute(kind, "__getattribute__", read)
        for subclass in kind.__subclasses__():
            watch_subclass(subclass)

    def on_new_subclass(kind: Any, /, **options: Any) -> None:
        super(SystemExit, kind).__init_subclass__(**options)
        watch_subclass(kind)

    # The interpreter caches the attributes of types, and does not notice our changes to the dict.
    clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache
    patches.on_undo(clear_caches)
    patches.set_item(attributes, "code", property(read_code, slot.__set__, slot.__delete__))
    patches.set_item(attributes, "__init_subclass__", classmethod(on_new_subclass))
    clear_caches()
    watch_subclass(SystemExit)


def _wrap_sys_exit(patches: Patches) -> None:
    """Make `sys.exit` raise an instance whose code we can watch. Only for Python 3.10 and 3.11."""
    real_exit = sys.exit

    def exit(status: Any = None, /) -> NoReturn:
        """Exit the interpreter by raising SystemExit(status)."""
        try:
            real_exit(status)
        except SystemExit:  # Catching it creates the instance.
            raise

    _replace_everywhere(real_exit, exit, sys, patches)

    # In `sys.exit(main())`, a frame of the main thread has already fetched the built-in.
    frame: FrameType | None = sys._current_frames().get(threading.main_thread().ident or 0)
    if frame is None:  # Green threads have ids of their own.
        frame = sys._getframe()
    while frame:
        if _may_have_fetched(frame, exit):
            from sfa_logging._base.frame_write import replace_on_stack

            replace_on_stack(frame, real_exit, exit)
        frame = frame.f_back


def _may_have_fetched(frame: FrameType, exit: object) -> bool:
    """Tell whether a frame may have `sys.exit` on its stack. A wrong yes only costs an import."""
    if frame.f_globals is globals():
        return False
    code = frame.f_code
    for index, name in enumerate(code.co_names):
        if name == "exit" or frame.f_globals.get(name) is exit:
            operands = code.co_code[1 : frame.f_lasti + 1 : 2]
            # An operand is the name's index or, for a global in 3.11, twice that plus one.
            if index % 256 in operands or (index * 2 + 1) % 256 in operands:
                return True
    return False


def _replace_everywhere(real: Any, wrapper: Any, home: Any, patches: Patches) -> None:
    """Replace a function in its module, and wherever ``from ... import`` has already put it."""
    name = wrapper.__name__
    # With the original's names, the wrapper can be pickled like the original.
    wrapper.__qualname__ = name
    wrapper.__module__ = home.__name__
    for module in list(sys.modules.values()):
        # Only plain modules: a lazy one would be loaded by looking at it.
        if type(module) is ModuleType and module.__dict__.get(name) is real:
            patches.set_item(module.__dict__, name, wrapper)
    # The script may also have it under another name.
    script_globals = getattr(sys.modules.get("__main__"), "__dict__", {})
    for alias, value in list(script_globals.items()):
        if value is real:
            patches.set_item(script_globals, alias, wrapper)


def _flush_standard_streams() -> Ending | None:
    """Flush as the interpreter is about to, and return the ending that a failure will bring.

    Output that cannot be flushed makes the interpreter exit with 120, or die of SIGPIPE.
    """
    sigpipe: Any = getattr(signal, "SIGPIPE", None)
    # Python starts with SIGPIPE ignored, so only the app can have made it deadly.
    is_deadly = sigpipe and "signal" in sys.modules and signal.getsignal(sigpipe) == signal.SIG_DFL
    if is_deadly:
        _set_handler(sigpipe, signal.SIG_IGN)
    try:
        for stream in (sys.stdout, sys.stderr):
            if type(stream) is not io.TextIOWrapper:
                continue
            error = _flush(stream)
            if is_deadly and isinstance(error, BrokenPipeError):
                return Ending.by_signal(sigpipe)
            if error:
                return Ending(_FLUSH_FAILED, describe_error(error))
        return None
    finally:
        if is_deadly:
            _set_handler(sigpipe, signal.SIG_DFL)


def _flush(stream: Any) -> OSError | None:
    """Flush a stream, and return the error if that fails."""
    try:
        stream.flush()
    except OSError as error:
        _make_next_flush_fail(stream)
        return error
    except ValueError:
        pass  # It is closed.
    except BaseException:
        # Ctrl-C came while nobody was reading. Without us, Python would now drop the output and
        # exit with 120. Break the stream, so that it does so instead of waiting a second time.
        reading, writing = os.pipe()
        os.close(reading)
        os.dup2(writing, stream.fileno())
        os.close(writing)
        _make_next_flush_fail(stream)
        return BrokenPipeError("interrupted while the output was waiting for its reader")
    return None


def _make_next_flush_fail(stream: Any) -> None:
    """Our failed flush may have dropped the data. Leave some, so that the interpreter's fails."""
    try:
        stream.flush()
        stream.write("\n")
    except OSError:
        pass


# Fatal signals


def can_handle_signals() -> bool:
    """Tell whether this is the main interpreter's main thread, even under gevent or eventlet."""
    # Python checks the thread before it checks the handler, so this call changes nothing.
    try:
        _set_handler(signal.SIGINT, "no handler")  # type: ignore[arg-type]
    except ValueError:
        return False
    except TypeError:
        pass
    return True


class Signals(ProcessWide):
    """Our handler of SIGTERM and SIGHUP.

    ``with Signals.get():`` marks our own work, which that handler waits for. The app's handler of
    SIGALRM waits too: it often raises `TimeoutError`, an `OSError` that work on files would take
    for its own, and that even `os.path.exists` would swallow.
    """

    def __init__(self) -> None:
        self.patches = Patches()
        self.pending: int | None = None  # a fatal signal that waits for our work to end
        self._listener: Callable[[int, bool], bool] = lambda number, is_last_chance: True
        self._deadline = 0.0
        self._busy_threads: list[int] = []  # once for each block that a thread is in
        self._held_alarm: DeferredSignals | None = None
        self._masks_before_fork: dict[int, Any] = {}

    def watch(self, listener: Callable[[int, bool], bool]) -> None:
        """Call ``listener(signal, is_last_chance)`` for the signals that are at their default.

        A signal that comes during our work is told twice: at once, with `is_last_chance` false,
        and when the work is done. If the first call returns False, the signal came too late to be
        the run's ending, and the process gets a few seconds to exit by itself.
        """
        # The first process of a container is not ended by a signal at its default.
        if not can_handle_signals() or os.getpid() == 1:
            return
        self._listener = listener
        for number in _FATAL_SIGNALS:
            if signal.getsignal(number) == signal.SIG_DFL:
                _set_handler(number, self._handle)
        if not self.patches:
            self.patches.on_undo(self._restore_defaults)
            self.patches.wrap(signal, "signal", self._reinstall_after_reset)

    def is_ours(self, number: int) -> bool:
        return signal.getsignal(number) == self._handle

    def __enter__(self) -> Signals:
        if _ALARM and callable(signal.getsignal(_ALARM)) and self._is_idle_main_thread():
            self._held_alarm = DeferredSignals(_ALARM).__enter__()
        self._busy_threads.append(get_ident())
        return self

    def __exit__(self, *details: object) -> None:
        self._busy_threads.remove(get_ident())
        if self.pending and self._is_idle_main_thread():
            self._log_and_die(self.pending)
        alarm = self._held_alarm
        if alarm and self._is_idle_main_thread():
            self._held_alarm = None
            alarm.__exit__()

    def _is_idle_main_thread(self) -> bool:
        """Tell whether this is the main thread, and in none of our blocks."""
        return get_ident() not in self._busy_threads and can_handle_signals()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        """Log the run and die of the signal, or put that off if our own work is under way."""
        if not self.is_ours(number):
            return  # The app has taken the signal over, and calls the handler that it found there.
        gevent = sys.modules.get("gevent")
        if gevent and isinstance(gevent.getcurrent(), gevent.hub.Hub):
            gevent.spawn(self._handle, number, None)  # Its event loop must not block.
        elif get_ident() not in self._busy_threads:
            self._log_and_die(number)
        elif self.pending is None:
            is_in_time = self._listener(number, False)
            if is_in_time:
                self._postpone(number)
            else:
                _die_later_of(number)
        elif monotonic() > self._deadline:
            _die_of(number)  # Our own work is stuck, and the signal has been sent again.

    def _postpone(self, number: int) -> None:
        """Mark the signal as pending, and start the time in which a repeat of it is ignored."""
        self._deadline = monotonic() + _GRACE_SECONDS
        self.pending = number

    def _log_and_die(self, number: int) -> None:
        self._postpone(number)
        self.__enter__()  # for good, so that a second signal does not start this again
        try:
            self._listener(number, True)
        finally:
            _die_of(number)

    def _reinstall_after_reset(
        self, set_handler: Callable[..., Any], number: int, handler: Any, /
    ) -> Any:
        """Reinstall our handler when the app resets its own to SIG_DFL, as asyncio does."""
        previous = set_handler(number, handler)
        was_the_apps = callable(previous) and previous != self._handle
        if handler == signal.SIG_DFL and was_the_apps and number in _FATAL_SIGNALS:
            set_handler(number, self._handle)
        return previous

    def _restore_defaults(self) -> None:
        for number in _FATAL_SIGNALS:
            if can_handle_signals() and self.is_ours(number):
                _set_handler(number, signal.SIG_DFL)

    if sys.platform != "win32":
        # A forked child must die of these at once, even inside a C call: `Pool.terminate()` relies
        # on it. They are blocked across the fork, as Python drops those that come too early.

        def before_fork(self) -> None:
            if self.patches:
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FATAL_SIGNALS)
                self._masks_before_fork[get_ident()] = mask

        def after_fork_in_parent(self) -> None:
            self._unblock()

        def after_fork(self) -> None:
            self.pending = None
            self.patches.undo()
            self._unblock()

        def _unblock(self) -> None:
            mask = self._masks_before_fork.pop(get_ident(), None)
            if mask is not None:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _die_of(number: int) -> None:
    """End the process as the signal does at its default."""
    _set_handler(number, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)


def _die_later_of(number: int) -> None:
    """Let an exiting process finish the run's files, but kill it if that takes too long."""
    if sys.platform != "win32" and signal.getsignal(signal.SIGALRM) == signal.SIG_DFL:
        _set_handler(signal.SIGALRM, lambda *details: _die_of(number))
        signal.alarm(_GRACE_SECONDS)


class DeferredSignals:
    """A block after which, and not during which, the app's own signal handlers run.

    By default it holds back SIGINT, SIGTERM and SIGHUP, whose exceptions would cost the log line.
    """

    def __init__(self, *numbers: int) -> None:
        self._numbers = numbers or (signal.SIGINT, *_FATAL_SIGNALS)
        self._received: list[int] = []
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> DeferredSignals:
        signals = Signals.get()
        if not signals.patches or not can_handle_signals():
            return self
        for number in self._numbers:
            handler = signal.getsignal(number)
            if callable(handler) and not signals.is_ours(number):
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
