"""Keeping what a recorded run prints: in files while it lives, and at its end in the journal.

A tee copies stdout and stderr into a file while they still reach their reader.
"""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from sfa_logging._base.runtime import ErrorBoundary
from sfa_logging._base.text import CUT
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
    """Owns a run's tees: those of its layouts, and one for `captureOutput` if it needs one."""

    def __init__(self, recorder: EventSink) -> None:
        self.summary: str | None = None  # the last lines, from `wind_up` on
        self._recorder = recorder
        self._tees: list[Tee] = []
        self._own: Tee | None = None  # for `captureOutput`; its file is beside the journal

    def open_tee(self, path: str, *, is_bounded: bool = False, stdout_only: bool = False) -> Tee:
        """Start copying the output to a file."""
        # Most runs have no tee. Its reader is loaded now: at exit no descriptor may be left.
        from sfa_logging._printed import reading  # noqa: F401
        from sfa_logging._printed.tee.tee import Tee

        tee = Tee(path, is_bounded=is_bounded, stdout_only=stdout_only)
        self._tees.append(tee)
        return tee

    def capture(self) -> None:
        """Make sure that both streams are copied. If the journal has moved, our file follows."""
        if not self._recorder.run.has_content:
            return
        path = self._recorder.run.journal.printed_path
        with _KEEPING:
            if self._own and self._own.path != path:
                import shutil  # slow to import, and seldom needed

                self._own.stop(flush=True)
                shutil.move(self._own.path, path)
            elif any(tee.is_open and not tee.stdout_only for tee in self._tees):
                return
            self._own = self.open_tee(path, is_bounded=True)

    def share_secrets(self) -> None:
        """Tell every tee the secrets that have been learnt since it was last told."""
        for tee in self._tees:
            tee.share_secrets()

    def wind_up(self) -> None:
        """Stop the tees, put the output into the journal, and set `summary`."""
        if not self._tees or self.summary is not None:
            return
        from sfa_logging._printed.reading import from_files

        # If the main thread is still alive, this is `os._exit` or a signal, and neither flushes.
        self._stop_tees(flush=not threading.main_thread().is_alive())
        with _KEEPING:
            # It is masked again, since redrawing a line can join the pieces of a secret.
            text = mask(from_files(self._recorder.run))
            if text:
                self._recorder.note("run.printed", {"text": text})
                self.summary = _last_lines(text)
        self.discard()

    def linger(self) -> None:
        """Wait until a slow reader has all of the output. It is the last thing that a run does."""
        for tee in self._tees:
            with _KEEPING:
                tee.linger()

    def discard(self) -> None:
        """Stop our own tee, and delete its file."""
        if self._own:
            with _KEEPING:
                self._own.stop(flush=False)
            with suppress(OSError):
                os.unlink(self._own.path)

    def _stop_tees(self, *, flush: bool) -> None:
        # Two that redirect the same stream must be undone in reverse order.
        for tee in reversed(self._tees):
            with ErrorBoundary(f"write to {tee.path}"):
                tee.stop(flush=flush)


def _last_lines(text: str) -> str | None:
    """Return the whole lines at the end that fit a summary, without our own warnings."""
    lines = text[-8 * SUMMARY_LENGTH :].split("\n")
    end = "\n".join(line for line in lines if not line.startswith("[sfa] ")).strip()
    if len(end) <= SUMMARY_LENGTH:
        return end or None
    end = end[len(CUT) - SUMMARY_LENGTH :]
    whole_lines = end.partition("\n")[2]
    return whole_lines or CUT + end
