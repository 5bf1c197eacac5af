"""Writing a run's line: its format, appending it to the shared log, and rotating that log."""

from __future__ import annotations

import logging
import logging.handlers
import os
import select
import stat
import sys
from json.encoder import encode_basestring as quote

from sfa_logging._base import settings
from sfa_logging._base.clock import monotonic
from sfa_logging._base.diagnostics import report
from sfa_logging._base.files import (
    LockBackoff,
    OwnedDescriptor,
    open_private,
    with_spare_descriptor,
    write_all,
)
from sfa_logging._base.text import CUT, as_text, fit_for_a_line, to_json
from sfa_logging._masking.values import clean

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


LOGGER_NAME = "sfa"
MESSAGE = "SFA run ended"
LARGEST_META = 16 * 1024
KEYS = (
    *("timestamp", "agent", "version", "exitCode", "durationMs", "depth", "callChain"),
    *("inputSummary", "outputSummary", "sessionId", "meta"),
)
_SEARCHED_KEYS = ("timestamp", "agent", "exitCode", "sessionId")
_SHORTEST_CUT_VALUE = 48


class LineRecord(logging.LogRecord):
    """The end of a run. Filters and formatters find the line's keys as attributes."""

    def __init__(self, fields: dict[str, Any]) -> None:
        level = logging.ERROR if fields["exitCode"] else logging.INFO
        super().__init__(LOGGER_NAME, level, "", 0, MESSAGE, (), None)
        self.__dict__.update(fields)
        self.written_by: list[object] = []
        self.is_settled = False  # once it has been turned into text


def format_line(record: logging.LogRecord) -> str:
    values = record.__dict__
    meta = f',"meta":{_meta_json(values["meta"])}' if values["meta"] else ""
    return fit_for_a_line(
        f'{{"timestamp":{quote(values["timestamp"])},"agent":{quote(values["agent"])},'
        f'"version":{quote(values["version"])},"exitCode":{values["exitCode"]:d},'
        f'"durationMs":{values["durationMs"]:d},"depth":{values["depth"]:d},'
        f'"callChain":[{",".join(map(quote, values["callChain"]))}],'
        f'"inputSummary":{quote(values["inputSummary"])},'
        f'"outputSummary":{quote(values["outputSummary"])},'
        f'"sessionId":{quote(values["sessionId"])}{meta}}}'
    )


def hide_searched_keys(meta_json: str) -> str:
    """Return the same JSON, in which a search for ``"exitCode":7`` finds nothing."""
    for key in _SEARCHED_KEYS:
        meta_json = meta_json.replace(f'"{key}":', f'"\\u{ord(key[0]):04x}{key[1:]}":')
    return meta_json


def _meta_json(meta: Any) -> str:
    return hide_searched_keys(to_json(meta))


def _meta_size(value: Any) -> int:
    return len(_meta_json(value).encode())


def fit_meta(meta: dict[Any, Any], ours: dict[str, Any] | None = None) -> dict[str, Any]:
    """Clean `meta` and make it fit its limit by cutting the largest values."""
    cleaned: dict[str, Any] = clean(meta, longest_text=LARGEST_META)
    if ours:  # first, so that they are never the keys that are dropped
        cleaned = {**ours, **cleaned, **ours}
    return cleaned if _meta_size(cleaned) <= LARGEST_META else _shrink(cleaned)


def _shrink(cleaned: dict[str, Any]) -> dict[str, Any]:
    sizes = {key: _meta_size(value) for key, value in cleaned.items()}
    kept, room = _keys_that_fit(sizes)
    # Small values stay whole; the others share equally what they leave.
    for left, key in zip(range(len(kept), 0, -1), sorted(kept, key=sizes.__getitem__), strict=True):
        if sizes[key] > room // left:
            cleaned[key] = _cut_to_size(as_text(cleaned[key]), room // left)
        room -= _meta_size(cleaned[key])
    fitted = {key: cleaned[key] for key in kept}
    if len(kept) < len(cleaned):
        fitted[CUT] = f"[{len(cleaned) - len(kept)} more cut]"
    return fitted


def _keys_that_fit(sizes: dict[str, int]) -> tuple[list[str], int]:
    """Return the keys for which there is room, and the bytes left for their values."""
    room = LARGEST_META - _SHORTEST_CUT_VALUE  # for the braces and the note of dropped keys
    kept, promised = [], 0
    for key, size in sizes.items():
        key_size, least = _meta_size({key: 0}) - 2, min(size, _SHORTEST_CUT_VALUE)
        if key_size + least <= room - promised:
            kept.append(key)
            room -= key_size
            promised += least
    return kept, room


def _cut_to_size(text: str, size: int) -> str:
    length = min(len(text), size)
    while length and (actual := _meta_size(text[:length] + CUT)) > size:
        length = min(length - 1, length * size // actual)
    return text[:length] + CUT


_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


class SharedFile:
    """A file of lines, or a pipe or device in its place. Nothing stays open between writes."""

    def __init__(self, path: str, *, lock_writes: bool = False) -> None:
        self._stream = _stream_behind(path)
        self.path = path if self._stream is not None else os.path.realpath(path)
        self._owned = _owned(self._stream)
        self.lock = SideLock(self.path)
        self.lock_writes = lock_writes or sys.platform == "win32"
        self._is_known_file = False

    def size(self) -> int | None:
        """Return the size in bytes, 0 if there is no file yet, or None for a pipe or device."""
        if self._stream is not None:
            return None
        try:
            status = os.stat(self.path)
        except OSError:
            return 0
        self._is_known_file = stat.S_ISREG(status.st_mode)
        return status.st_size if self._is_known_file else None

    def append(self, line: str, before_write: Callable[[], object] = tuple) -> None:
        """Add a line. `before_write` lets a caller that is interrupted know if it got that far."""
        data = (line + "\n").encode("utf-8", "replace")
        if not self._is_known_file and self.size() is None:
            before_write()
            LockBackoff.get().wait_for(self.path, lambda seconds: self._send(data, seconds))
        elif self.lock_writes:
            with self.lock:
                self._append(data, before_write)
        else:
            self._append(data, before_write)

    @with_spare_descriptor
    def _append(self, data: bytes, before_write: Callable[[], object]) -> None:
        try:
            descriptor, readable = open_private(self.path, os.O_RDWR | os.O_APPEND), True
        except PermissionError:  # A log that many users share may be write-only.
            descriptor, readable = open_private(self.path, os.O_WRONLY | os.O_APPEND), False
        try:
            if readable and _ends_mid_line(descriptor):
                with self.lock:  # so that only one writer ends the broken line
                    start = b"\n" if _ends_mid_line(descriptor) else b""
                    before_write()
                    write_all(descriptor, start + data)
            else:
                before_write()
                write_all(descriptor, data)
        finally:
            os.close(descriptor)

    def _send(self, data: bytes, seconds: float) -> None:
        """Write to a pipe or device, without ever blocking exit."""
        if self._stream is None:
            descriptor = os.open(self.path, os.O_WRONLY | getattr(os, "O_NONBLOCK", 0))
            try:
                _write_within(seconds, descriptor, data)
            finally:
                os.close(descriptor)
        # What `dup2` puts in a stream's place is inheritable, and a file that Python opens is not.
        elif (self._owned and self._owned.is_ours) or os.get_inheritable(self._stream):
            _write_within(seconds, self._stream, data)
        else:
            raise OSError("the program has closed it")


def _owned(stream: int | None) -> OwnedDescriptor | None:
    try:
        return None if stream is None else OwnedDescriptor(stream)
    except OSError:  # It is not open, which the first write will report.
        return None


def _stream_behind(path: str) -> int | None:
    """Return the descriptor that a path like /dev/stderr, or a link to one, stands for.

    Opening such a path again fails for a socket, and for a redirected stream it would lead us to
    rotate the user's own file.
    """
    for _ in range(8):
        folder, name = os.path.split(path)
        if folder in ("/dev/fd", "/proc/self/fd") and name.isdigit():
            return int(name)
        if path in _STREAMS or not os.path.islink(path):
            break
        path = os.path.normpath(os.path.join(folder, os.readlink(path)))
    return _STREAMS.get(path)


def _ends_mid_line(descriptor: int) -> bool:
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


def _write_within(seconds: float, descriptor: int, data: bytes) -> None:
    if sys.platform == "win32":
        write_all(descriptor, data)
        return
    deadline = monotonic() + seconds
    while data:
        if not select.select([], [descriptor], [], max(0, deadline - monotonic()))[1]:
            raise TimeoutError("nothing is reading from it")
        data = data[os.write(descriptor, data[: select.PIPE_BUF]) :]


class SideLock:
    """``with lock as held:`` never raises or waits for long.

    It may be entered again while held. The owner keeps its threads apart.
    """

    def __init__(self, file_path: str) -> None:
        self.path = file_path + ".lock"
        self._file_path = file_path
        self._descriptor: int | None = None
        self._depth = 0
        self._is_new = True
        self._pid = os.getpid()

    def __enter__(self) -> bool:
        if self._pid != os.getpid():  # A forked child does not hold what its parent held.
            self._pid, self._depth = os.getpid(), 0
        if not self._depth:
            self._descriptor = self._take()
        self._depth += 1
        return self._descriptor is not None

    def __exit__(self, *details: object) -> None:
        self._depth -= 1
        if not self._depth and self._descriptor is not None:
            from sfa_logging._base import locks

            descriptor, self._descriptor = self._descriptor, None
            locks.release(descriptor)

    def _take(self) -> int | None:
        try:
            from sfa_logging._base import locks

            if self._is_new and not os.path.exists(self.path) and os.path.exists(self._file_path):
                create_like(self.path, os.stat(self._file_path))
            self._is_new = False
            return LockBackoff.get().wait_for(
                self.path, lambda seconds: locks.take(self.path, seconds)
            )
        except Exception as error:
            report(f"lock {self.path}", error, topic=self._file_path)
            return None


def create_like(path: str, model: os.stat_result) -> None:
    """Create a file with the mode and, where allowed, the owner of another."""
    os.close(open_private(path, os.O_WRONLY | os.O_APPEND))
    try:
        os.chmod(path, stat.S_IMODE(model.st_mode))
        if sys.platform != "win32":
            os.chown(path, model.st_uid if os.geteuid() == 0 else -1, model.st_gid)
    except PermissionError:
        pass  # Another user's process was quicker to create it.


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
