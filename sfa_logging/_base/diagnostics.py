"""The one way in which this package tells of its own trouble: a line on stderr, once."""

from __future__ import annotations

import errno
import os
import sys

from sfa_logging._base.process_wide import ProcessWide

_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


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
