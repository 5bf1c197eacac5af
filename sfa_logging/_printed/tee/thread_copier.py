"""The tee where there can be no relay process: on Windows, and in a frozen or embedded Python.

What children print to a console is not kept. A child that outlives the run loses a redirected
stream, as does a program that closes our descriptors, and C code that prints more than a pipe holds
without releasing the GIL hangs.
"""

from __future__ import annotations

import codecs
import importlib.util
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib.machinery import BuiltinImporter
from typing import Any

from sfa_logging._base.files import OwnedDescriptor, write_all
from sfa_logging._base.runtime import Patches
from sfa_logging._masking.streams import CHUNK
from sfa_logging._printed.tee.descriptors import (
    DESCRIPTORS_CLOSED,
    Redirection,
    duplicate_high,
)
from sfa_logging._printed.tee.output_log import OutputLog
from sfa_logging._printed.tee.streams import python_stream, tap

_DRAIN_SECONDS = 1
_UTF8_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_NO_DESCRIPTOR = 0  # in place of a stream's number


class ThreadCopier:
    """Copies a pipe or file on a thread.

    A console stays in place, since Python's writes to it would fail on a pipe. There, only what
    Python prints is logged.
    """

    def __init__(self, path: str, is_bounded: bool, groups: list[list[int]]) -> None:
        self._log = OutputLog(path, is_bounded)
        self._redirections: list[Redirection] = []
        self._taps = Patches()
        self._threads: list[_RealThread] = []
        for group in groups:
            if os.isatty(group[0]):
                self._tap_console(group)
            else:
                self._redirect(group)

    def _tap_console(self, group: list[int]) -> None:
        for number in group:
            stream = python_stream(number)
            if stream:
                tap(stream.buffer, self._taps, partial(self._log.add, number))

    def _redirect(self, group: list[int]) -> None:
        """Lead the descriptors into a pipe, and copy from that to where they led."""
        read_end, write_end = os.pipe()
        source = duplicate_high(read_end)
        target = duplicate_high(group[0])
        self._threads.append(_RealThread(partial(self._copy, group[0], source, target)))
        self._redirections += [Redirection(number, write_end, source) for number in group]
        os.close(read_end)
        os.close(write_end)

    def _copy(self, stream: int, source: OwnedDescriptor, target: OwnedDescriptor) -> None:
        """Log and pass on what comes from `source`, until its end or the first error."""
        encoding = getattr(python_stream(stream), "encoding", "utf-8")
        with suppress(OSError):  # Closing the source passes the error on to whoever writes.
            while True:
                data = os.read(source.fileno(), CHUNK)
                if not data or not source.is_ours:
                    break
                self._log.add(stream, _as_utf8(data, encoding))
                write_all(target.fileno(), data)
        if source.is_ours:
            target.close()
            source.close()
        else:
            self._log.error = OSError(DESCRIPTORS_CLOSED)

    def log(self, data: bytes) -> None:
        """Log what did not come through a descriptor."""
        self._log.add(_NO_DESCRIPTOR, data)

    def send_secrets(self, secrets: dict[str, str], patterns: Iterable[str]) -> None:
        """Do nothing: the masking here is the process's own, so it knows them already."""

    def log_unsent(self) -> None:
        """Do nothing: without a relay, text left in stdout's buffer is lost with the process."""

    def stop(self) -> None:
        """Put the streams back and complete the log. Raises the error that ended it early."""
        self._taps.undo()
        for redirection in self._redirections:
            redirection.undo()
        for thread in self._threads:
            thread.join(_DRAIN_SECONDS)
        self._log.close()
        if self._log.error:
            raise self._log.error

    def linger(self) -> None:
        """Do nothing: `stop` has waited already."""

    def abandon(self) -> None:
        """Let go of the streams in a forked child, which prints through the parent's threads."""
        self._taps.undo()
        for redirection in self._redirections:
            redirection.abandon()


class _RealThread:
    """A thread of the operating system, even where gevent or eventlet has patched `threading`.

    One of their green threads would stop the whole program while it waits for output.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        spec: Any = BuiltinImporter.find_spec("_thread")
        unpatched = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(unpatched)
        self._running = unpatched.allocate_lock()
        self._running.acquire()
        unpatched.start_new_thread(self._run, (work,))

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        finally:
            self._running.release()

    def join(self, timeout: float) -> None:
        self._running.acquire(timeout=timeout)


def _as_utf8(data: bytes, code_page: str) -> bytes:
    """Convert output from a code page to UTF-8, unless it is UTF-8 already.

    On Windows, Python prints to a pipe in a code page, and many other programs in UTF-8.
    """
    if code_page == "utf-8":
        return data
    try:
        # Either end of the data may cut a character in two.
        codecs.utf_8_decode(data.lstrip(_UTF8_CONTINUATION_BYTES))
    except UnicodeDecodeError:
        return data.decode(code_page, "replace").encode()
    return data
