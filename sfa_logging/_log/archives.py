"""Naming, finding and ordering the archives of a rotated log.

A namer maps an archive's default path to the one to use, like the `namer` of the standard library's
rotating handlers. `str` serves as the namer that changes nothing.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable

Namer = Callable[[str], str]
Age = tuple[str, int]  # YYYYMMDDHHMMSS, and the count within that second

# The time in an archive's name: ours, the TypeScript SDK's, which has no seconds, or the Go SDK's.
_STAMP = re.compile(r"-\d{4}-\d\d-\d\dT\d{4}(?:\d\d(?:_\d{3,})?)?|\.\d{8}T\d{6}", re.ASCII)
_COMPRESSED = (".gz", ".bz2", ".xz")


def list_archives(log_path: str, namer: Namer = str) -> list[str]:
    """Return the paths of a log's archives, oldest first. `namer` is the handler's hook."""
    return [path for _, path in _by_age(log_path, namer)]


def readable_archives(log_path: str) -> list[str]:
    """Like `list_archives`, with those that a namer or a person has compressed."""
    return [path for _, path in _by_age(log_path, str, _COMPRESSED)]


def next_archive_name(log_path: str, namer: Namer = str) -> str:
    """Return a free name, before `namer` is applied, that sorts after the others of this second."""
    stem, extension = os.path.splitext(log_path)
    stamp = time.strftime("-%Y-%m-%dT%H%M%S", time.gmtime())
    this_second, _count = _age_in(stamp)
    counts = []
    for (second, count), _path in _by_age(log_path, namer):
        if second == this_second:
            counts.append(count)
    if counts:
        stamp += f"_{max(counts) + 1:03d}"
    return stem + stamp + extension


def _by_age(log_path: str, namer: Namer, suffixes: tuple[str, ...] = ()) -> list[tuple[Age, str]]:
    """Return each archive's age and path, oldest first. A name may end in one of `suffixes`."""
    stem, extension = os.path.splitext(log_path)
    example = namer(f"{stem}-2000-01-01T000000{extension}")  # A namer may choose another folder.
    files = []
    for folder in {os.path.dirname(log_path), os.path.dirname(example)}:
        files += _entries_in(folder)

    archives = []
    for file in files:
        for stamp in _STAMP.findall(file.name):
            plain_path = stem + stamp + extension
            if _is_named_after(file.path, plain_path, namer, suffixes) and file.is_file():
                archives.append((_age_of(file.path, stamp), file.path))
                break
    return sorted(archives)


def _entries_in(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def _is_named_after(path: str, plain_path: str, namer: Namer, suffixes: tuple[str, ...]) -> bool:
    """Tell whether a file is the archive that would be `plain_path` without a namer or a suffix."""
    if path in (plain_path, namer(plain_path)):
        return True
    # While `gzip` works on an archive, both files are there, and only the plain one is whole.
    return path.removeprefix(plain_path) in suffixes and not os.path.exists(plain_path)


def _age_in(stamp: str) -> Age:
    """Turn ``-2026-02-21T120000_001`` into ``("20260221120000", 1)``."""
    when, _, count = stamp.partition("_")
    digits = when[1:].replace("-", "").replace("T", "")
    return digits, int(count or 0)


def _age_of(path: str, stamp: str) -> Age:
    """Return an archive's age. A name without seconds gets those of the file's last write."""
    when, count = _age_in(stamp)
    if len(when) == len("YYYYMMDDHHMMSS"):
        return when, count
    try:
        written = time.strftime("%Y%m%d%H%M%S", time.gmtime(os.path.getmtime(path)))
    except OSError:  # Retention has just deleted it.
        written = ""
    if written.startswith(when):
        return written, count
    return when + "00", count
