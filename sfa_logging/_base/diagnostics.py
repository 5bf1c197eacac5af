"""The one way in which this package tells of its own trouble: a line on stderr, once."""

from __future__ import annotations

import errno
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_reported: set[str] = set()


def warn(message: str, *, topic: str | None = None) -> None:
    """Print one warning line, unless its topic (by default, its text) has had one."""
    topic = topic or message
    if topic in _reported:
        return
    _reported.add(topic)
    printable = "".join(char if char.isprintable() else " " for char in message)
    try:  # noqa: SIM105 - contextlib is not loaded at start-up on Python 3.10
        _write_to_stderr(f"[sfa] warning: {printable}\n")
    except Exception:
        pass  # There is nowhere left to report to.


def _write_to_stderr(line: str) -> None:
    original = sys.__stderr__
    if original and original is sys.stderr:
        # Text stuck in the buffer of a broken stderr would turn the exit status into 120.
        os.write(original.fileno(), line.encode(original.encoding, "backslashreplace"))
    else:
        sys.stderr.write(line)


def report(task: str, error: BaseException, *, topic: str | None = None) -> None:
    """Warn that a task failed. A full disk is one piece of news, whatever it breaks."""
    raise_if_the_apps(error)
    if isinstance(error, OSError):
        if error.errno in _NO_ROOM:
            topic = "no room"
        cause = str(error)
    else:
        cause = f"{type(error).__name__}: {error}"
    warn(f"cannot {task}: {cause}", topic=topic or task)


def raise_if_the_apps(error: BaseException) -> None:
    """Let through an exception of the app's signal handler, such as its timeout by SIGALRM."""
    signal = sys.modules.get("signal")
    if signal is None:
        return
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    traceback = error.__traceback__
    while traceback:
        if traceback.tb_frame.f_code in codes:
            raise error
        traceback = traceback.tb_next


class Boundary:
    """``with Boundary("write x"):`` turns an error in the block into one warning."""

    def __init__(self, task: str) -> None:
        self._task = task

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        report(self._task, error)
        return True


def install_hint(feature: str, extra: str) -> str:
    """Return the line to show when an optional dependency is missing."""
    return f"{feature} needs the '{extra}' extra: pip install 'sfa-logging[{extra}]'"


def forget_warnings() -> None:
    _reported.clear()
