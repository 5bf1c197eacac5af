"""The tee where there can be no relay process: on Windows, and in a frozen or embedded Python."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from sfa_logging._base.files import write_all
from sfa_logging._masking.streams import CHUNK
from sfa_logging._process import Patches
from sfa_logging._process.tee import streams
from sfa_logging._process.tee.streams import OutputLog

_DRAIN_SECONDS = 1


class ThreadCopier:
    """Copies a pipe or file on a thread. A console stays in place, since Python's writes to it
    would fail on a pipe, so there only what Python prints is logged."""

    def __init__(self, path: str) -> None:
        self._log = OutputLog(path)
        self._redirections: list[streams.Redirection] = []
        self._taps = Patches()
        self._threads: list[threading.Thread] = []
        for group in streams.stream_groups():
            if os.isatty(group[0]):
                for number in group:
                    self._tap(number)
            else:
                self._redirect(group)

    def _tap(self, number: int) -> None:
        buffer: Any = getattr(streams.python_stream(number), "buffer", None)
        if buffer is None:
            return
        real_write = buffer.write

        def write(data: Any) -> Any:
            written = real_write(data)
            if written:
                self._log.add(number, bytes(data)[:written])
            return written

        self._taps.set_attribute(buffer, "write", write)

    def _redirect(self, group: list[int]) -> None:
        source, inlet = os.pipe()
        ends = (group[0], source, os.dup(group[0]))
        self._threads.append(threading.Thread(target=self._copy, args=ends, daemon=True))
        self._threads[-1].start()
        self._redirections += [streams.Redirection(number, inlet) for number in group]
        os.close(inlet)

    def _copy(self, stream: int, source: int, target: int) -> None:
        with suppress(OSError):  # Closing the source passes the error on to whoever writes.
            while data := os.read(source, CHUNK):
                self._log.add(stream, data)
                write_all(target, data)
        os.close(source)
        os.close(target)

    def tell(self, secrets: Iterable[str], patterns: Iterable[str]) -> None:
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

    def abandon(self) -> None:
        self._taps.undo()
        for redirected in self._redirections:
            redirected.abandon()
