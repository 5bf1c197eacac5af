"""A rotating file that many processes can share without losing a line."""

from __future__ import annotations

import logging
import logging.handlers
import os
import sys

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import report
from sfa_logging._log.shared_file import SharedFile, create_like


class SharedRotatingHandler(logging.handlers.RotatingFileHandler):
    """Appends each record in one write, and rotates under a lock between processes.

    Limits that are not given come from the settings. The file is never held open, so `close()`
    has nothing to do and the handler goes on working after it.
    """

    def __init__(
        self,
        path: str,
        maxBytes: int | None = None,
        backupCount: int | None = None,
        *,
        lock_writes: bool | None = None,
    ) -> None:
        for name, limit in (("maxBytes", maxBytes), ("backupCount", backupCount)):
            if limit is not None and not (isinstance(limit, (int, float)) and limit >= 0):
                raise ValueError(f"{name} must be a number of 0 or more, not {limit!r}")
        super().__init__(os.devnull, encoding="utf-8", delay=True)
        self.baseFilename = path
        self.file = SharedFile(path, lock_writes=settings.get("lockWrites", lock_writes))
        megabytes = None if maxBytes is None else maxBytes / settings.MEGABYTE
        self.maxBytes = round(settings.get("maxSizeMB", megabytes) * settings.MEGABYTE)
        self.backupCount = settings.get("retainCount", backupCount)
        if backupCount == 0 == self.backupCount:
            # As an argument 0 means "never rotate"; as a setting, "keep no archive".
            self.maxBytes = 0

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if self.shouldRollover(record):
                self._roll_over_once(record)
            line = self.format(record)
            if self.rotator is None:
                self._append(line, record)
            else:
                # A rotator copies the file, and would miss a line that arrives meanwhile.
                with self.file.lock:
                    self._append(line, record)
        except Exception:
            self.handleError(record)

    def _append(self, line: str, record: logging.LogRecord) -> None:
        self.file.append(line)

    def _roll_over_once(self, record: logging.LogRecord) -> None:
        try:
            with self.file.lock as held:
                # Another process may have rotated while this one waited.
                if held and self.shouldRollover(record):
                    self.doRollover()
        except Exception as error:
            report(f"rotate {self.baseFilename}", error, topic=self.file.path)

    def shouldRollover(self, record: logging.LogRecord) -> bool:
        return 0 < self.maxBytes <= (self.file.size() or 0)

    def doRollover(self) -> None:
        """Archive the file unless it is empty, then delete the archives beyond `backupCount`."""
        from sfa_logging._log.archives import list_archives, next_archive_name

        if not self.file.size():
            return
        path, namer = self.file.path, self.rotation_filename
        with self.file.lock as held:
            if not held:
                return
            status = os.stat(path)
            archive = namer(next_archive_name(path, namer))
            self.rotate(path, archive)
            create_like(path, status)
            # The new archive is the newest, even if a wrong clock has dated another later.
            archives = sorted(list_archives(path, namer), key=lambda other: other == archive)
            for expired in archives[: max(0, len(archives) - self.backupCount)]:
                os.unlink(expired)

    def handleError(self, record: logging.LogRecord) -> None:
        """Print one warning line where the base class prints a traceback for each record."""
        if error := sys.exc_info()[1]:
            report(f"write {self.baseFilename}", error, topic=self.file.path)
