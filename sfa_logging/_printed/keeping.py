"""Keeping what a recorded run prints: in files while it lives, and at its end in the journal."""

from __future__ import annotations

import os
import shutil
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._journal.model import RecordedRun
from sfa_logging._masking.text import mask
from sfa_logging._masking.values import SUMMARY_LENGTH

if TYPE_CHECKING:
    from sfa_logging._printed.tee.tee import Tee

_KEEPING = ErrorBoundary("keep the printed output")


class EventSink(Protocol):
    """What `PrintedOutput` needs of a run's recorder."""

    @property
    def run(self) -> RecordedRun: ...
    def note(self, kind: str, fields: dict[str, Any] | None = None, **values: object) -> None: ...


class PrintedOutput:
    """Has all of a run's tees. Its own is for `captureOutput`, where no checkpoint has one."""

    def __init__(self, recorder: EventSink) -> None:
        self.summary: str | None = None  # the last lines, from `wind_up` on
        self._recorder = recorder
        self._tees: list[Tee] = []
        self._own: Tee | None = None

    def open_tee(self, path: str, *, is_bounded: bool = False) -> Tee:
        # Most runs have no tee. Its reader is loaded now: at exit no descriptor may be left.
        from sfa_logging._printed import reading  # noqa: F401
        from sfa_logging._printed.tee.tee import Tee

        self._tees.append(Tee(path, is_bounded=is_bounded))
        return self._tees[-1]

    def capture(self) -> None:
        """Start our own tee if need be, or take its file to where the journal has moved."""
        path, own = self._recorder.run.journal.printed_path, self._own
        with _KEEPING:
            if own and own.path != path:
                own.stop(flush=True)
                shutil.move(own.path, path)
            if (own and own.path != path) or not any(tee.is_open for tee in self._tees):
                self._own = self.open_tee(path, is_bounded=True)

    def share_secrets(self) -> None:
        for tee in self._tees:
            tee.share_secrets()

    def wind_up(self) -> None:
        if not self._tees or self.summary is not None:
            return
        from sfa_logging._printed.reading import from_files

        # While the main thread lives, it is `os._exit` or a signal, and neither would flush.
        self._stop(flush=not threading.main_thread().is_alive())
        with _KEEPING:
            # Again, since redrawing a line can join the pieces of a secret.
            if text := mask(from_files(self._recorder.run)):
                self._recorder.note("run.printed", {"text": text})
                self.summary = _last_lines(text)
        self.discard()

    def linger(self) -> None:
        for tee in self._tees:
            with _KEEPING:
                tee.linger()

    def discard(self) -> None:
        if self._own:
            with _KEEPING:
                self._own.stop(flush=False)
            with suppress(OSError):
                os.unlink(self._own.path)

    def _stop(self, *, flush: bool) -> None:
        for tee in reversed(self._tees):  # Two that redirect the same stream must unwind.
            with ErrorBoundary(f"write to {tee.path}"):
                tee.stop(flush=flush)


def _last_lines(text: str) -> str | None:
    lines = text[-8 * SUMMARY_LENGTH :].split("\n")
    end = "\n".join(line for line in lines if not line.startswith("[sfa] ")).strip()
    if len(end) <= SUMMARY_LENGTH:
        return end or None
    end = end[3 - SUMMARY_LENGTH :]
    return end.partition("\n")[2] or f"...{end}"
