"""The file that a tee appends printed output to, masked."""

from __future__ import annotations

import os
import threading
from collections import defaultdict

from sfa_logging._base.documents import replacing
from sfa_logging._base.files import open_private, write_all
from sfa_logging._base.repeat_delay import RepeatDelay
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._masking.streams import StreamMask
from sfa_logging._printed.screen import read_shown

_LARGEST_BOUNDED = 6 * MEGABYTE
_LARGEST_ECHO = 4096  # A longer write is no file watcher's report of our last one.


class OutputLog:
    """Masks each stream by itself, so that one cannot split a secret of the other.

    Nothing here raises once it is open: the first error ends the log, and is kept in `error`.
    A bounded log loses its middle whenever it grows too large.
    """

    def __init__(self, path: str, is_bounded: bool) -> None:
        self.lock = threading.RLock()
        self.error: Exception | None = None
        self._path = path
        self._is_bounded = is_bounded
        self._is_open = True
        self._masks: defaultdict[int, StreamMask] = defaultdict(StreamMask)
        self._repeat_delay: RepeatDelay[bytes] = RepeatDelay()
        self._append(b"")

    def add(self, stream: int, data: bytes) -> None:
        """Append what a stream printed. No bytes at all means that the stream has ended."""
        with self.lock:
            if self.error or not self._is_open:
                return
            try:
                if data:
                    self._add_data(stream, data)
                else:
                    self._write(self._masks[stream].finish(), lines=[])
            except Exception as error:
                self.error = error

    def _add_data(self, stream: int, data: bytes) -> None:
        masked = self._masks[stream].feed(data)
        if len(masked) > _LARGEST_ECHO:
            self._write(masked, lines=[])
        elif masked:
            self._write(masked, masked.decode("latin-1").splitlines())

    def _write(self, masked: bytes, lines: list[str]) -> None:
        """Append now, or later if `lines`, the same bytes as text, only repeat recent lines.

        That ends the loop in which a file watcher prints a report of each of our writes. With no
        `lines`, nothing is held back.
        """
        due = self._repeat_delay.due(masked, lines)
        if due:
            self._append(b"".join(due))

    def _append(self, data: bytes) -> None:
        # The file is not held open, as the program may close any descriptor of its process.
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
        """Write each stream's unfinished line, and take no more."""
        with self.lock:
            for stream in self._masks:
                self.add(stream, b"")
            self._is_open = False


def mask_log_again(path: str) -> bool:
    """Mask a closed log with all the secrets known by now. Tell whether that changed it."""
    size = os.path.getsize(path)
    trial = StreamMask()
    with open(path, "rb") as log:
        trial.copy(log, lambda masked: None, size)
    if trial.has_masked:
        with replacing(path, "wb") as masked, open(path, "rb") as log:
            StreamMask().copy(log, masked.write, size)
    return trial.has_masked
