"""Writing a run's line: its format, appending it to the shared log, and rotating that log.

The file follows a line on its way. `LineRecord` and `format_line` make its text,
`SharedRotatingHandler` rotates the log if it is full, and `SharedFile` appends the text. What few
runs need, such as the lock and the names of archives, is in `_log`.
"""

from __future__ import annotations

import logging
import logging.handlers
import os
import stat
import sys
from json.encoder import encode_basestring as quote

from sfa_logging._base import settings
from sfa_logging._base.files import (
    open_private,
    stream_behind,
    with_spare_descriptor,
    write_all,
)
from sfa_logging._base.runtime import report
from sfa_logging._base.text import fit_for_a_line, to_json
from sfa_logging._masking.values import clean

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from sfa_logging._log.side_lock import SideLock
    from sfa_logging._log.streams import LineStream

LOGGER_NAME = "sfa"
MESSAGE = "SFA run ended"
LARGEST_META = 16 * 1024
KEYS = (
    "timestamp",
    "agent",
    "version",
    "exitCode",
    "durationMs",
    "depth",
    "callChain",
    "inputSummary",
    "outputSummary",
    "sessionId",
    "meta",
)
_SEARCHED_KEYS = ("timestamp", "agent", "exitCode", "sessionId")  # which users grep for


class LineRecord(logging.LogRecord):
    """The end of a run. Filters and formatters find the line's keys as attributes.

    The line needs none of a record's usual attributes, such as `levelname` or `thread`, and making
    them would take a tenth of an invocation's time. So they are made when one is first asked for.
    """

    def __init__(self, fields: dict[str, Any]) -> None:
        self.__dict__ = fields
        self.written_by: list[object] = []  # the handlers that have begun to write it
        self.is_settled = False  # once it has been turned into text

    def add_usual_attributes(self) -> None:
        """Make the attributes of an ordinary record, except any that a filter has set already."""
        level = logging.INFO
        if self.__dict__["exitCode"]:
            level = logging.ERROR
        usual = logging.LogRecord(LOGGER_NAME, level, "", 0, MESSAGE, (), None)
        for name, value in vars(usual).items():
            self.__dict__.setdefault(name, value)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):  # `copy` and `pickle` ask a record that is still empty.
            self.add_usual_attributes()
        return object.__getattribute__(self, name)


def format_line(record: logging.LogRecord) -> str:
    """Return the line as compact JSON, with the keys in the order of the specification."""
    values = record.__dict__
    meta = ""
    if values["meta"]:
        meta = f',"meta":{_meta_json(values["meta"])}'
    return fit_for_a_line(
        f'{{"timestamp":{quote(values["timestamp"])},'
        f'"agent":{quote(values["agent"])},'
        f'"version":{quote(values["version"])},'
        f'"exitCode":{values["exitCode"]:d},'
        f'"durationMs":{values["durationMs"]:d},'
        f'"depth":{values["depth"]:d},'
        f'"callChain":[{",".join(map(quote, values["callChain"]))}],'
        f'"inputSummary":{quote(values["inputSummary"])},'
        f'"outputSummary":{quote(values["outputSummary"])},'
        f'"sessionId":{quote(values["sessionId"])}'
        f"{meta}}}"
    )


def hide_searched_keys(meta_json: str) -> str:
    """Return the same JSON, in which a search for ``"exitCode":7`` finds nothing."""
    for key in _SEARCHED_KEYS:
        escaped = f"\\u{ord(key[0]):04x}{key[1:]}"
        meta_json = meta_json.replace(f'"{key}":', f'"{escaped}":')
    return meta_json


def fit_meta(meta: dict[Any, Any], ours: dict[str, Any] | None = None) -> dict[str, Any]:
    """Mask `meta`, add the keys of a recording, and cut the largest values until it all fits."""
    cleaned: dict[str, Any] = clean(meta, longest_text=LARGEST_META)
    if ours:
        # Our keys come first, so that they are never the ones dropped, and our values win.
        cleaned = {**ours, **cleaned, **ours}
    if _meta_size(cleaned) <= LARGEST_META:
        return cleaned
    from sfa_logging._log.shrinking import shrink

    return shrink(cleaned, LARGEST_META, _meta_size)


def _meta_json(meta: Any) -> str:
    return hide_searched_keys(to_json(meta))


def _meta_size(value: Any) -> int:
    return len(_meta_json(value).encode())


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
        _check_limit("maxBytes", maxBytes)
        _check_limit("backupCount", backupCount)
        super().__init__(os.devnull, encoding="utf-8", delay=True)
        self.baseFilename = path
        self.file = SharedFile(path, lock_writes=settings.get("lockWrites", lock_writes))
        megabytes = None
        if maxBytes is not None:
            megabytes = maxBytes / settings.MEGABYTE
        self.maxBytes = round(settings.get("maxSizeMB", megabytes) * settings.MEGABYTE)
        self.backupCount = settings.get("retainCount", backupCount)
        if backupCount == 0 and self.backupCount == 0:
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
        """Rotate under the lock, unless another process has just done so. A failure only warns."""
        try:
            with self.file.lock as is_held:
                # Another process may have rotated while this one waited.
                if is_held and self.shouldRollover(record):
                    self.doRollover()
        except Exception as error:
            report(f"rotate {self.baseFilename}", error, topic=self.file.path)

    def shouldRollover(self, record: logging.LogRecord) -> bool:
        """Tell whether the file has reached `maxBytes`. Override it to rotate at other times.

        Example::

            class MondayHandler(sfa_logging.SFAExecutionHandler):
                def shouldRollover(self, record):
                    return is_first_run_this_week() or super().shouldRollover(record)
        """
        if self.maxBytes <= 0:
            return False
        # A server goes by what its last write saw, and so saves a system call for each line. If
        # others have filled the file since, it gets one line too many, as it may in any race.
        last_size = self.file.size_after_last_line
        if last_size is not None and last_size < self.maxBytes:
            return False
        size = self.file.size()
        return size is not None and size >= self.maxBytes

    def doRollover(self) -> None:
        """Archive the file unless it is empty, then delete the archives beyond `backupCount`.

        Example::

            sfa_logging.configure().doRollover()
        """
        from sfa_logging._log.archives import list_archives, next_archive_name
        from sfa_logging._log.side_lock import create_like

        if not self.file.size():
            return
        path = self.file.path
        namer = self.rotation_filename
        with self.file.lock as is_held:
            if not is_held:
                return
            status = os.stat(path)
            archive = namer(next_archive_name(path, namer))
            self.rotate(path, archive)
            create_like(path, status)
            # The new archive goes last, even if a wrong clock has dated another later.
            archives = sorted(list_archives(path, namer), key=lambda other: other == archive)
            surplus = max(0, len(archives) - self.backupCount)
            for expired in archives[:surplus]:
                os.unlink(expired)

    def handleError(self, record: logging.LogRecord) -> None:
        """Print one warning line where the base class prints a traceback for each record.

        Example::

            class CountingHandler(sfa_logging.SFAExecutionHandler):
                def handleError(self, record):
                    lost_lines.increment()
                    super().handleError(record)
        """
        error = sys.exc_info()[1]
        if error:
            report(f"write {self.baseFilename}", error, topic=self.file.path)


def _check_limit(name: str, limit: object) -> None:
    is_valid = limit is None or (isinstance(limit, (int, float)) and limit >= 0)
    if not is_valid:
        raise ValueError(f"{name} must be a number of 0 or more, not {limit!r}")


class SharedFile:
    """A file of lines, or a pipe or device in its place. Nothing stays open between writes."""

    def __init__(self, path: str, *, lock_writes: bool = False) -> None:
        self.path = path
        self.lock_writes = lock_writes or sys.platform == "win32"
        self._lock: SideLock | None = None
        self._standard_stream: LineStream | None = None  # for a path such as /dev/stderr
        descriptor = stream_behind(path)
        if descriptor is None:
            self.path = os.path.realpath(path)
        else:
            self._standard_stream = _line_stream(path, descriptor)
        self._is_regular_file = False  # as far as `size` has seen
        # The file's size just after this process last wrote to it.
        self.size_after_last_line: int | None = None

    @property
    def lock(self) -> SideLock:
        """The lock between the file's writers, which most runs never need."""
        if self._lock is None:
            self._lock = _side_lock(self.path)
        return self._lock

    def size(self) -> int | None:
        """Return the size in bytes, 0 if there is no file yet, or None for a pipe or device."""
        if self._standard_stream:
            return None
        try:
            status = os.stat(self.path)
        except OSError:
            return 0
        self._is_regular_file = stat.S_ISREG(status.st_mode)
        if self._is_regular_file:
            return status.st_size
        return None

    def append(self, line: str, before_write: Callable[[], object] = lambda: None) -> None:
        """Add a line. `before_write` lets a caller that is interrupted know if it got that far."""
        data = (line + "\n").encode("utf-8", "replace")
        if not self._is_regular_file and self.size() is None:
            stream = self._standard_stream or _line_stream(self.path)
            before_write()
            stream.send(data)
        elif self.lock_writes:
            with self.lock:
                self._append_to_file(data, before_write)
        else:
            self._append_to_file(data, before_write)

    @with_spare_descriptor
    def _append_to_file(self, data: bytes, before_write: Callable[[], object]) -> None:
        """Append to a regular file, first ending any half line that a dead writer has left."""
        is_readable = True
        try:
            descriptor = open_private(self.path, os.O_RDWR | os.O_APPEND)
        except PermissionError:  # A log that many users share may be write-only.
            descriptor = open_private(self.path, os.O_WRONLY | os.O_APPEND)
            is_readable = False
        try:
            if is_readable and _ends_mid_line(descriptor):
                with self.lock:  # so that only one writer ends the broken line
                    if _ends_mid_line(descriptor):
                        data = b"\n" + data
                    before_write()
                    write_all(descriptor, data)
            else:
                before_write()
                write_all(descriptor, data)
            self.size_after_last_line = _position_of(descriptor)
        finally:
            os.close(descriptor)


@with_spare_descriptor
def _side_lock(path: str) -> SideLock:
    from sfa_logging._log.side_lock import SideLock

    return SideLock(path)


@with_spare_descriptor
def _line_stream(path: str, descriptor: int | None = None) -> LineStream:
    from sfa_logging._log.streams import LineStream

    return LineStream(path, descriptor)


def _position_of(descriptor: int) -> int | None:
    try:
        return os.lseek(descriptor, 0, os.SEEK_CUR)
    except OSError:  # The file system cannot seek.
        return None


def _ends_mid_line(descriptor: int) -> bool:
    """Tell whether a writer that died has left half a line at the end of the file."""
    try:
        size = os.lseek(descriptor, -1, os.SEEK_END) + 1
    except OSError:  # It is empty.
        return False
    if os.read(descriptor, 1) == b"\n":
        return False
    if sys.platform == "linux":
        # Linux shows a healthy write page by page. Touching the file waits for it to finish.
        os.utime(descriptor)
    return os.lseek(descriptor, 0, os.SEEK_END) == size
