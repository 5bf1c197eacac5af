"""Recording the standard input that a launched program has read, as `run.stdin` events."""

from __future__ import annotations

import os
import threading
from typing import Any, Protocol

from sfa_logging._base.settings import MEGABYTE
from sfa_logging._masking.streams import StreamMask
from sfa_logging._recording.recorder import NextStep, Recorder

STDIN = 0
LARGEST_INPUT = 8 * MEGABYTE


class InputSource(Protocol):
    """A way to learn what a program has read of its standard input."""

    is_pipe: bool

    def take_read(self) -> bytes:
        """Return what has been read since the last time. Past `LARGEST_INPUT` it may be cut."""

    def is_exhausted(self) -> bool:
        """Tell whether the program has read all that there will ever be."""


class ReadBytes:
    """What has been read and not yet recorded. It stops growing once it is too large to record."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._total = 0

    def add(self, data: bytes | memoryview) -> None:
        if self._total <= LARGEST_INPUT:
            self._pieces.append(bytes(data[: LARGEST_INPUT + 1]))
            self._total += len(data)

    def take(self) -> bytes:
        count = len(self._pieces)  # Another thread may add more meanwhile.
        data = b"".join(self._pieces[:count])
        del self._pieces[:count]
        return data


class InputRecording:
    """Writes the input to the journal before each LLM call, so that a killed run has it too."""

    def __init__(self, recorder: Recorder, source: InputSource) -> None:
        self._recorder = recorder
        self._source = source
        self._mask = StreamMask()
        self._size = 0
        self._is_over = False
        self._pid = os.getpid()
        self._lock = threading.Lock()
        recorder.between_steps.append(self._note_what_was_read)

    def _note_what_was_read(self, step: NextStep) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            is_exhausted = self._source.is_exhausted()  # first, or bytes might come in between
            data = self._source.take_read()
            if not self._is_over:
                self._write_event(data, is_exhausted, is_last=step is NextStep.RUN_END)

    def _write_event(self, data: bytes, is_exhausted: bool, *, is_last: bool) -> None:
        """Record newly read bytes, masked. Input that has grown too large ends the recording."""
        self._size += len(data)
        if self._size == 0:
            return
        if self._size > LARGEST_INPUT:
            self._is_over = True
            self._recorder.note("run.stdin", {"text": "", "tooLarge": True})
            return
        masked = self._mask.feed(data)
        if is_exhausted or is_last:
            self._is_over = True
            masked += self._mask.finish()
        if masked or self._is_over:
            fields = _as_text_fields(masked)
            fields.update(isPipe=self._source.is_pipe, isWhole=is_exhausted)
            if self._mask.has_masked:
                fields["isMasked"] = True
            self._recorder.note("run.stdin", fields)


def _as_text_fields(data: bytes) -> dict[str, Any]:
    """Return bytes as the fields of an event: as UTF-8 text if they are, and else as Latin-1.

    Latin-1 keeps any bytes, and unlike base64 lets a secret that is learnt later be found.
    """
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"text": data.decode("latin-1"), "isLatin1": True}
