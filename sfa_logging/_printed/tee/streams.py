"""Python's own stream objects: finding them, flushing them, and seeing what is written to them.

A tap is a patch of a stream's `write` that also logs the text. It is for the output that does not
pass through the redirected descriptors.
"""

from __future__ import annotations

import io
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sfa_logging._base.runtime import Patches, ProcessWide

STDOUT = 1
STDERR = 2


def python_stream(number: int) -> io.TextIOWrapper | None:
    """Return the interpreter's own stream for a descriptor, if it can still be used."""
    stream = {STDOUT: sys.__stdout__, STDERR: sys.__stderr__}[number]
    with suppress(ValueError):  # The program has detached its buffer.
        if isinstance(stream, io.TextIOWrapper) and not stream.closed:
            return stream
    return None


def flush_streams() -> None:
    """Flush stdout and stderr, both the interpreter's own and any that have replaced them."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):  # The program's own next write or flush will meet the error.
            stream.flush()  # type: ignore[union-attr]


class _WriteInProgress(threading.local):
    """What a thread knows of its current write, so that nested streams log a text only once."""

    is_active = False
    has_reached_descriptor = False  # whose tee logs it


class _TapState(ProcessWide):
    """What all taps share."""

    def __init__(self) -> None:
        self.write = _WriteInProgress()


def tap(stream: Any, patches: Patches, log: Callable[[bytes], None]) -> None:
    """Log what is written to a Python stream, unless it passes that on to stdout's descriptor."""
    current = _TapState.get().write
    # A notebook's kernel has a thread that copies the descriptor, which we log, to this stream.
    kernel_thread = getattr(stream, "watch_fd_thread", None)

    def write(original: Callable[..., Any], data: Any) -> Any:
        if current.is_active or threading.current_thread() is kernel_thread:
            return original(data)
        current.is_active = True
        current.has_reached_descriptor = False
        try:
            result = original(data)
        finally:
            current.is_active = False
        if data and not current.has_reached_descriptor:
            with suppress(OSError):  # `stop` reports a log that has ended.
                log(_as_bytes(data))
        return result

    if hasattr(stream, "__dict__"):
        patches.wrap(stream, "write", write)


def _as_bytes(data: Any) -> bytes:
    if isinstance(data, str):
        return data.encode("utf-8", "replace")
    return bytes(data)


def tap_replaced_streams(
    patches: Patches, log: Callable[[bytes], None], *, stdout_only: bool
) -> None:
    """Tap the objects that a notebook or a test runner has put in `sys.stdout` and `sys.stderr`."""
    streams = [sys.stdout]
    if not stdout_only:
        streams.append(sys.stderr)
    replaced = [stream for stream in streams if _bypasses_descriptors(stream)]
    if not replaced:
        return
    for stream in replaced:
        tap(stream, patches, log)
        # Without `write_through`, text that is logged already would reach the buffer later.
        if getattr(stream, "write_through", False):
            tap(stream.buffer, patches, log)
    current = _TapState.get().write

    def write_to_descriptor(original: Callable[..., Any], text: str) -> Any:
        current.has_reached_descriptor = True
        return original(text)

    for number in (STDOUT, STDERR):
        own = python_stream(number)
        if own:
            patches.wrap(own, "write", write_to_descriptor)


def _bypasses_descriptors(stream: Any) -> bool:
    """Tell whether a stream is usable, and writes to neither stdout's nor stderr's descriptor."""
    with suppress(Exception):
        return stream.fileno() not in (STDOUT, STDERR)
    return hasattr(stream, "write") and not getattr(stream, "closed", False)
