"""Opening a log that other processes append to and rotate meanwhile."""

from __future__ import annotations

import errno
import os

from sfa_logging._log.archives import list_archives
from sfa_logging._log.shared_file import SharedFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from io import BufferedReader


def real_file(log_path: str) -> str | None:
    """Return the path that writers rotate; None for a pipe or device, which keeps no history."""
    if os.path.isdir(log_path):
        raise IsADirectoryError(errno.EISDIR, "the log is a folder, not a file", log_path)
    log = SharedFile(log_path)
    return None if log.size() is None else log.path


def open_if_there(path: str) -> BufferedReader | None:
    try:
        return open(path, "rb")
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_same_file(file: BufferedReader, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except FileNotFoundError:
        return False


def archives_before(live: BufferedReader | None, path: str) -> list[str]:
    """Return the archives that are older than the open live file, oldest first."""
    archives = list_archives(path)
    if live is None or is_same_file(live, path):
        return archives
    # It has been rotated since it was opened. If it is gone, so are all that were older.
    places = (index for index, archive in enumerate(archives) if is_same_file(live, archive))
    place = next(places, None)
    if place is None:
        return archives if os.fstat(live.fileno()).st_nlink else []
    return archives[:place]


def open_each(paths: list[str]) -> Iterator[BufferedReader]:
    """Open files one at a time, passing over those that retention has deleted meanwhile."""
    for path in paths:
        if file := open_if_there(path):
            with file:
                yield file
