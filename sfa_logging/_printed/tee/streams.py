"""What both copiers need: redirecting or tapping a standard stream, and the log."""

from __future__ import annotations

import io
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sfa_logging._base.documents import replacing
from sfa_logging._base.files import OwnedDescriptor, open_private, write_all
from sfa_logging._base.process_wide import Patches
from sfa_logging._base.repeat_delay import RepeatDelay
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._masking.streams import StreamMask
from sfa_logging._printed.screen import read_shown

STDOUT, STDERR = 1, 2
LOST = "the program has closed our descriptors, so its later output is not kept"
_LARGEST_BOUNDED = 6 * MEGABYTE
_LARGEST_ECHO = 4096
_HIGH_NUMBER = 512


def stream_groups() -> list[list[int]]:
    """Return the open streams. Two that lead to one place form one group, to keep their order."""
    # A number that was closed at start-up may belong to any file by now.
    at_start = {STDOUT: sys.__stdout__, STDERR: sys.__stderr__}
    streams = [number for number, stream in at_start.items() if stream and _stat(number)]
    if len(streams) == 2 and _lead_to_one_place(*streams):
        return [streams]
    return [[number] for number in streams]


def _lead_to_one_place(first: int, second: int) -> bool:
    if sys.platform == "win32" and not os.fstat(first).st_ino:  # All pipes look alike there.
        import ctypes
        import msvcrt

        handles = (ctypes.c_void_p(msvcrt.get_osfhandle(number)) for number in (first, second))
        return bool(ctypes.WinDLL("kernelbase").CompareObjectHandles(*handles))
    return os.path.sameopenfile(first, second)


def python_stream(number: int) -> io.TextIOWrapper | None:
    """Return the interpreter's own stream, if it can still be used."""
    stream = sys.__stdout__ if number == STDOUT else sys.__stderr__
    with suppress(ValueError):  # The program has detached its buffer.
        return stream if isinstance(stream, io.TextIOWrapper) and not stream.closed else None
    return None


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):  # The program's own next write or flush will meet the error.
            stream.flush()  # type: ignore[union-attr]


def _stat(descriptor: int) -> os.stat_result | None:
    try:
        return os.fstat(descriptor)
    except OSError:
        return None


def set_aside(descriptor: int) -> OwnedDescriptor:
    """Return a duplicate to keep, above the numbers that a daemon commonly closes and reuses."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):  # The limit is lower.
            return OwnedDescriptor(fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _HIGH_NUMBER))
    return OwnedDescriptor(os.dup(descriptor))


def tap(stream: Any, patches: Patches, log: Callable[[bytes], None]) -> None:
    """Log what is written to a Python stream, unless that hands it on to a descriptor's own."""
    # A notebook's kernel also writes here what it reads from the descriptor, which we have.
    forwarder = getattr(stream, "watch_fd_thread", None)

    def write(original: Callable[..., Any], data: Any) -> Any:
        if _writing.is_inside or threading.current_thread() is forwarder:
            return original(data)
        _writing.is_inside, _writing.is_handed_on = True, False
        try:
            result = original(data)
        finally:
            _writing.is_inside = False
        if data and not _writing.is_handed_on:
            with suppress(OSError):  # `stop` reports a log that has ended.
                log(data.encode("utf-8", "replace") if isinstance(data, str) else bytes(data))
        return result

    if hasattr(stream, "__dict__"):
        patches.wrap(stream, "write", write)


def tap_replaced_streams(patches: Patches, log: Callable[[bytes], None]) -> None:
    """A notebook or a test runner puts objects of its own in `sys.stdout` and `sys.stderr`."""

    def hand_on(original: Callable[..., Any], text: str) -> Any:
        _writing.is_handed_on = True
        return original(text)

    replaced = [stream for stream in (sys.stdout, sys.stderr) if _bypasses_descriptors(stream)]
    for stream in replaced:
        tap(stream, patches, log)
        if getattr(stream, "write_through", False):  # Otherwise text would come by again, later.
            tap(stream.buffer, patches, log)
    for real in filter(None, map(python_stream, (STDOUT, STDERR) if replaced else ())):
        patches.wrap(real, "write", hand_on)


def _bypasses_descriptors(stream: Any) -> bool:
    with suppress(Exception):
        return stream.fileno() not in (STDOUT, STDERR)
    return hasattr(stream, "write") and not getattr(stream, "closed", False)


class _Writing(threading.local):
    """A stream that wraps another must add no second copy."""

    is_inside = is_handed_on = False


_writing = _Writing()


class Redirection:
    """Makes the stream `number` lead where `descriptor` does.

    The original may be a file that the program opens too, such as the null device. So it counts as
    ours only while `witness` is, a pipe of our own that was set aside with it.
    """

    def __init__(self, number: int, descriptor: int, witness: OwnedDescriptor) -> None:
        self._number, self._witness = number, witness
        self._ours = os.fstat(descriptor)
        self._original = set_aside(number)
        self._overrides: dict[str, object] = {}
        stream = python_stream(number)
        with suppress(OSError):
            # A stream that began on a file would ask our pipe for its position in `reconfigure`.
            if stream and stream.seekable() and "tell" not in vars(stream.buffer):
                position = os.lseek(number, 0, os.SEEK_CUR)
                self._overrides = vars(stream.buffer)
                self._overrides["tell"] = lambda: position
        os.dup2(descriptor, number)

    def undo(self) -> None:
        """Put the original back, unless the program has redirected the stream itself since."""
        current = _stat(self._number)
        is_kept = self._witness.is_ours and self._original.is_ours
        if is_kept and current and os.path.samestat(current, self._ours):
            os.dup2(self._original.fileno(), self._number)
            self._overrides.pop("tell", None)
        self.abandon()

    def abandon(self) -> None:
        if self._witness.is_ours:
            self._original.close()


class OutputLog:
    """Masks each stream by itself, so that one cannot split a secret of the other.

    Nothing here raises once it is open: the first error ends the log, and is kept in `error`.
    """

    def __init__(self, path: str, is_bounded: bool) -> None:
        self.lock = threading.RLock()
        self.error: Exception | None = None
        self._path, self._is_bounded, self._is_open = path, is_bounded, True
        self._masks: defaultdict[int, StreamMask] = defaultdict(StreamMask)
        self._echoes: RepeatDelay[bytes] = RepeatDelay()
        self._append(b"")

    def add(self, stream: int, data: bytes) -> None:
        """Append what a stream printed. No bytes at all means that the stream has ended."""
        with self.lock:
            if self.error or not self._is_open:
                return
            try:
                masked = self._masks[stream].feed(data) if data else self._masks[stream].finish()
                may_be_echo = data and len(masked) <= _LARGEST_ECHO
                lines = masked.decode("latin-1").splitlines() if may_be_echo else ()
                if (masked or not data) and (due := self._echoes.due(masked, lines)):
                    self._append(b"".join(due))
            except Exception as error:
                self.error = error

    def _append(self, data: bytes) -> None:
        # Not held open, as the program may close any descriptor of its process.
        descriptor = open_private(self._path, os.O_WRONLY | os.O_APPEND)
        try:
            write_all(descriptor, data)
            size = os.fstat(descriptor).st_size
        finally:
            os.close(descriptor)
        if self._is_bounded and size > _LARGEST_BOUNDED:
            kept = read_shown(self._path)
            with replacing(self._path) as file:
                file.write(kept)

    def close(self) -> None:
        with self.lock:
            for stream in self._masks:
                self.add(stream, b"")
            self._is_open = False
