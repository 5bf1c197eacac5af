"""The one way in which this package tells of its own trouble: a line on stderr, once."""

from __future__ import annotations

import errno
import os
import sys
import traceback

from sfa_logging._base.process_wide import ProcessWide

_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


class WarningState(ProcessWide):
    def __init__(self) -> None:
        self.topics: set[str] = set()
        self.show_tracebacks = False  # the setting `debug`


def warn(message: str, *, topic: str | None = None) -> None:
    """Print one warning line, unless its topic (by default, its text) has had one."""
    topics, topic = WarningState.get().topics, topic or message
    if topic not in topics:
        topics.add(topic)
        printable = "".join(char if char.isprintable() else " " for char in message)
        _write_to_stderr(f"[sfa] warning: {printable}\n")


def show_traceback(error: BaseException) -> None:
    """Print where a failure of our own came from, if the setting `debug` asks for it."""
    if WarningState.get().show_tracebacks:
        _write_to_stderr("".join(traceback.format_exception(error)))


def _write_to_stderr(text: str) -> None:
    original = sys.__stderr__
    try:
        if not original or original is not sys.stderr:
            sys.stderr.write(text)
        elif os.get_inheritable(original.fileno()):  # If not, a file has taken its number.
            # Text stuck in the buffer of a broken stderr would turn the exit status into 120.
            os.write(original.fileno(), text.encode(original.encoding, "backslashreplace"))
    except Exception:
        pass  # There is nowhere left to report to.


def report(task: str, error: BaseException, *, topic: str | None = None) -> None:
    """Warn that a task failed. A full disk is one piece of news, whatever it breaks."""
    raise_if_the_apps(error)
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        topic = "no room"
    cause = str(error) if isinstance(error, OSError) else f"{type(error).__name__}: {error}"
    warn(f"cannot {task}: {cause}", topic=topic or task)
    show_traceback(error)


def raise_if_the_apps(error: BaseException) -> None:
    """Let through an exception of the app's signal handler, such as its timeout by SIGALRM."""
    signal = sys.modules.get("signal")
    handlers = map(signal.getsignal, signal.valid_signals()) if signal else ()
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error


class ErrorBoundary:
    """``with Boundary("write x"):`` turns an error in the block into one warning."""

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
    try:
        message = str(error)
    except Exception:
        message = "[unprintable]"
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
