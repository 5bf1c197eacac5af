"""The tee where there can be no relay process: on Windows, and in a frozen or embedded Python."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from sfa_logging._base.files import OwnedDescriptor, write_all
from sfa_logging._masking.streams import CHUNK
from sfa_logging._process import Patches
from sfa_logging._process.tee import streams
from sfa_logging._process.tee.streams import OutputLog

_DRAIN_SECONDS = 1


class ThreadCopier:
    """Copies a pipe or file on a thread. A console stays in place, since Python's writes to it
    would fail on a pipe, so there only what Python prints is logged."""

    def __init__(self, path: str, is_bounded: bool) -> None:
        self._log = OutputLog(path, is_bounded)
        self._redirections: list[streams.Redirection] = []
        self._taps = Patches()
        self._threads: list[threading.Thread] = []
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
        thread = threading.Thread(target=self._copy, args=(group[0], source, target), daemon=True)
        self._threads.append(thread)
        thread.start()
        self._redirections += [streams.Redirection(number, inlet, source) for number in group]
        os.close(reading)
        os.close(inlet)

    def _copy(self, stream: int, source: OwnedDescriptor, target: OwnedDescriptor) -> None:
        with suppress(OSError):  # Closing the source passes the error on to whoever writes.
            while (data := os.read(source.fileno(), CHUNK)) and source.is_ours:
                self._log.add(stream, data)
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
