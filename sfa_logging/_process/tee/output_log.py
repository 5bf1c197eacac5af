"""The file that receives what was printed."""

from __future__ import annotations

import os
import threading
from collections import defaultdict

from sfa_logging._base.files import open_private, write_all
from sfa_logging._masking.streams import StreamMask


class OutputLog:
    """Masks each stream by itself, so that one cannot split a secret of the other.

    Nothing here raises once it is open: the first error ends the log, and is kept in `error`.
    """

    def __init__(self, path: str) -> None:
        self.lock = threading.RLock()
        self.error: Exception | None = None
        self._descriptor: int | None = open_private(path, os.O_WRONLY | os.O_APPEND)
        self._masks: defaultdict[int, StreamMask] = defaultdict(StreamMask)

    def add(self, stream: int, data: bytes) -> None:
        """Append what a stream printed. No bytes at all means that the stream has ended."""
        with self.lock:
            if self._descriptor is None or self.error:
                return
            try:
                masking = self._masks[stream]
                write_all(self._descriptor, masking.feed(data) if data else masking.finish())
            except Exception as error:
                self.error = error

    def close(self) -> None:
        with self.lock:
            for stream in self._masks:
                self.add(stream, b"")
            descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
