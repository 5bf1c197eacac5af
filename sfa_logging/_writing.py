"""Writing a run's line: its format, appending it to the shared log, and rotating that log.

The file follows a line on its way. `LineRecord` and `format_line` make its text,
`SharedRotatingHandler` rotates the log if it is full, and `SharedFile` appends the text.
"""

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
    stream_behind,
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
_SHORTEST_CUT_VALUE = 48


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
    return _shrink(cleaned)


def _meta_json(meta: Any) -> str:
    return hide_searched_keys(to_json(meta))


def _meta_size(value: Any) -> int:
    return len(_meta_json(value).encode())


def _shrink(meta: dict[str, Any]) -> dict[str, Any]:
    """Keep small values whole, and let the others share equally the room that is left."""
    sizes = {key: _meta_size(value) for key, value in meta.items()}
    keys, room = _keys_that_fit(sizes)
    fitted = {key: meta[key] for key in keys}
    values_left = len(keys)
    for key in sorted(keys, key=lambda key: sizes[key]):
        share = room // values_left
        if sizes[key] > share:
            fitted[key] = _cut_to_size(as_text(meta[key]), share)
        room -= _meta_size(fitted[key])
        values_left -= 1
    if len(keys) < len(meta):
        fitted[CUT] = f"[{len(meta) - len(keys)} more cut]"
    return fitted


def _keys_that_fit(sizes: dict[str, int]) -> tuple[list[str], int]:
    """Return the keys for which there is room, and the bytes left for their values."""
    room = LARGEST_META - _SHORTEST_CUT_VALUE  # for the braces and the note of dropped keys
    keys = []
    reserved = 0  # for the values so far, if each is cut as short as it may be
    for key, size in sizes.items():
        key_size = _meta_size({key: 0}) - len("{}")
        shortest = min(size, _SHORTEST_CUT_VALUE)
        if key_size + shortest <= room - reserved:
            keys.append(key)
            room -= key_size
            reserved += shortest
    return keys, room


def _cut_to_size(text: str, size: int) -> str:
    """Cut text so that it takes at most `size` bytes as JSON, where a character may take six."""
    length = min(len(text), size)
    while length:
        actual = _meta_size(text[:length] + CUT)
        if actual <= size:
            break
        length = min(length - 1, length * size // actual)
    return text[:length] + CUT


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
        size = self.file.size()
        return size is not None and size >= self.maxBytes

    def doRollover(self) -> None:
        """Archive the file unless it is empty, then delete the archives beyond `backupCount`.

        Example::

            sfa_logging.configure().doRollover()
        """
        from sfa_logging._log.archives import list_archives, next_archive_name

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
        self._stream = stream_behind(path)  # a descriptor, for a path such as /dev/stderr
        self._stream_at_set_up: OwnedDescriptor | None = None
        if self._stream is None:
            self.path = os.path.realpath(path)
        else:
            self._stream_at_set_up = _identify(self._stream)
        self.lock = SideLock(self.path)
        self.lock_writes = lock_writes or sys.platform == "win32"
        self._is_regular_file = False  # as far as `size` has seen
        self._size_after_write = 0  # While the file has this size, it ends with our last line.

    def size(self) -> int | None:
        """Return the size in bytes, 0 if there is no file yet, or None for a pipe or device."""
        if self._stream is not None:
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
            before_write()
            LockBackoff.get().wait_for(self.path, lambda seconds: self._send(data, seconds))
        elif self.lock_writes:
            with self.lock:
                self._append_to_file(data, before_write)
        else:
            self._append_to_file(data, before_write)

    @with_spare_descriptor
    def _append_to_file(self, data: bytes, before_write: Callable[[], object]) -> None:
        is_readable = True
        try:
            descriptor = open_private(self.path, os.O_RDWR | os.O_APPEND)
        except PermissionError:  # A log that many users share may be write-only.
            descriptor = open_private(self.path, os.O_WRONLY | os.O_APPEND)
            is_readable = False
        try:
            size = _size_of(descriptor)
            is_as_we_left_it = size == self._size_after_write
            if is_readable and not is_as_we_left_it and _ends_mid_line(descriptor):
                with self.lock:  # so that only one writer ends the broken line
                    if _ends_mid_line(descriptor):
                        data = b"\n" + data
                    before_write()
                    write_all(descriptor, data)
            else:
                before_write()
                write_all(descriptor, data)
            self._size_after_write = size + len(data)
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
            return
        is_unchanged = self._stream_at_set_up and self._stream_at_set_up.is_ours
        # A stream that the app redirected with `dup2` is inheritable. A file that Python opened,
        # and that got the number of a closed stream, is not.
        if not is_unchanged and not os.get_inheritable(self._stream):
            raise OSError("the program has closed it")
        _write_within(seconds, self._stream, data)


def _identify(stream: int) -> OwnedDescriptor | None:
    """Remember which file a stream is, to notice later if the app closes it."""
    try:
        return OwnedDescriptor(stream)
    except OSError:  # It is not open, which the first write will report.
        return None


def _size_of(descriptor: int) -> int:
    """Return the size of an open file, or 0 where the file system cannot seek."""
    try:
        return os.lseek(descriptor, 0, os.SEEK_END)
    except OSError:
        return 0


def _ends_mid_line(descriptor: int) -> bool:
    """Tell whether a writer that died has left half a line at the end of the file."""
    size = _size_of(descriptor)
    if size == 0:
        return False
    os.lseek(descriptor, size - 1, os.SEEK_SET)
    if os.read(descriptor, 1) == b"\n":
        return False
    if sys.platform == "linux":
        # Linux shows a healthy write page by page. Touching the file waits for it to finish.
        os.utime(descriptor)
    return _size_of(descriptor) == size


def _write_within(seconds: float, descriptor: int, data: bytes) -> None:
    """Write to a pipe, or raise `TimeoutError` if it stays full."""
    if sys.platform == "win32":
        write_all(descriptor, data)
        return
    deadline = monotonic() + seconds
    while data:
        seconds_left = max(0, deadline - monotonic())
        _, writable, _ = select.select([], [descriptor], [], seconds_left)
        if not writable:
            raise TimeoutError("nothing is reading from it")
        written = os.write(descriptor, data[: select.PIPE_BUF])
        data = data[written:]


class SideLock:
    """The lock between a file's writers, in a ``.lock`` file beside it.

    ``with lock as is_held:`` never raises or waits for long. It may be entered again while held.
    It does not keep threads apart; its owner must.
    """

    def __init__(self, file_path: str) -> None:
        self.path = file_path + ".lock"
        self._file_path = file_path
        self._descriptor: int | None = None
        self._depth = 0
        self._is_first_use = True
        self._pid = os.getpid()

    def __enter__(self) -> bool:
        if self._pid != os.getpid():  # A forked child does not hold what its parent held.
            self._pid = os.getpid()
            self._depth = 0
        if self._depth == 0:
            self._descriptor = self._take()
        self._depth += 1
        return self._descriptor is not None

    def __exit__(self, *details: object) -> None:
        self._depth -= 1
        descriptor = self._descriptor
        if self._depth == 0 and descriptor is not None:
            from sfa_logging._base import locks

            self._descriptor = None
            locks.release(descriptor)

    def _take(self) -> int | None:
        """Return the descriptor of the lock, or warn and return None."""
        try:
            from sfa_logging._base import locks, portable_locks

            if self._is_first_use:
                self._create_like_the_file()
                self._is_first_use = False
            return LockBackoff.get().wait_for(
                self.path, lambda seconds: locks.take(self.path, seconds, portable_locks.try_lock)
            )
        except Exception as error:
            report(f"lock {self.path}", error, topic=self._file_path)
            return None

    def _create_like_the_file(self) -> None:
        """Everyone who may write a shared file must be able to lock it too."""
        if os.path.exists(self._file_path) and not os.path.exists(self.path):
            create_like(self.path, os.stat(self._file_path))


def create_like(path: str, model: os.stat_result) -> None:
    """Create a file with the mode and, where allowed, the owner of another."""
    os.close(open_private(path, os.O_WRONLY | os.O_APPEND))
    try:
        os.chmod(path, stat.S_IMODE(model.st_mode))
        if sys.platform != "win32":
            owner = -1  # Only root can give a file away.
            if os.geteuid() == 0:
                owner = model.st_uid
            os.chown(path, owner, model.st_gid)
    except PermissionError:
        pass  # Another user's process was quicker to create it.
