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
from sfa_logging._base.process_wide import Patches
from sfa_logging._masking.streams import CHUNK
from sfa_logging._printed.tee import streams
from sfa_logging._printed.tee.streams import OutputLog

_DRAIN_SECONDS = 1
_INSIDE_A_CHARACTER = bytes(range(0x80, 0xC0))


class ThreadCopier:
    """Copies a pipe or file on a thread. A console stays in place, since Python's writes to it
    would fail on a pipe, so there only what Python prints is logged."""

    def __init__(self, path: str, is_bounded: bool) -> None:
        self._log = OutputLog(path, is_bounded)
        self._redirections: list[streams.Redirection] = []
        self._taps = Patches()
        self._threads: list[_RealThread] = []
        for group in streams.stream_groups():
            if not os.isatty(group[0]):
                self._redirect(group)
                continue
            for number in group:
                if stream := streams.python_stream(number):
                    streams.tap(stream.buffer, self._taps, partial(self._log.add, number))

    def _redirect(self, group: list[int]) -> None:
        reading, inlet = os.pipe()
        source, target = streams.set_aside(reading), streams.set_aside(group[0])
        self._threads.append(_RealThread(partial(self._copy, group[0], source, target)))
        self._redirections += [streams.Redirection(number, inlet, source) for number in group]
        os.close(reading)
        os.close(inlet)

    def _copy(self, stream: int, source: OwnedDescriptor, target: OwnedDescriptor) -> None:
        encoding = getattr(streams.python_stream(stream), "encoding", "utf-8")
        with suppress(OSError):  # Closing the source passes the error on to whoever writes.
            while (data := os.read(source.fileno(), CHUNK)) and source.is_ours:
                self._log.add(stream, data if encoding == "utf-8" else _as_utf8(data, encoding))
                write_all(target.fileno(), data)
        if source.is_ours:
            target.close()
            source.close()
        else:
            self._log.error = OSError(streams.LOST)

    def log(self, data: bytes) -> None:
        """Log what did not come through a descriptor."""
        self._log.add(0, data)

    def tell(self, secrets: dict[str, str], patterns: Iterable[str]) -> None:
        """The masking here is the process's own, so it knows them already."""

    def log_unsent(self) -> None:
        """Without a relay, text left in stdout's buffer is lost with the process."""

    def stop(self) -> None:
        self._taps.undo()
        for redirected in self._redirections:
            redirected.undo()
        for thread in self._threads:
            thread.join(_DRAIN_SECONDS)
        self._log.close()
        if self._log.error:
            raise self._log.error

    def linger(self) -> None:
        """`stop` has waited already."""

    def abandon(self) -> None:
        self._taps.undo()
        for redirected in self._redirections:
            redirected.abandon()


class _RealThread:
    """A thread of gevent or eventlet would stop the whole program while it waits for output."""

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
    """On Windows, Python prints to a pipe in a code page, and many other programs in UTF-8."""
    try:
        codecs.utf_8_decode(data.lstrip(_INSIDE_A_CHARACTER))  # Either end may cut a character.
    except UnicodeDecodeError:
        return data.decode(code_page, "replace").encode()
    return data
