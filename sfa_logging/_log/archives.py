"""Naming, finding and ordering the archives of a rotated log."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable

Namer = Callable[[str], str]
Age = tuple[str, int]  # YYYYMMDDHHMMSS, and the count within that second

# Ours, then the TypeScript SDK's, which has no seconds, and the Go SDK's.
_STAMP = re.compile(r"-\d{4}-\d\d-\d\dT\d{4}(?:\d\d(?:_\d{3,})?)?|\.\d{8}T\d{6}", re.ASCII)
_COMPRESSED = (".gz", ".bz2", ".xz")


def list_archives(log_path: str, namer: Namer = str) -> list[str]:
    """Return the paths of a log's archives, oldest first. `namer` is the handler's hook."""
    return [path for _, path in _by_age(log_path, namer)]


def readable_archives(log_path: str) -> list[str]:
    """Also return those that a namer, or a person, has given the suffix of a compressed file."""
    return [path for _, path in _by_age(log_path, str, _COMPRESSED)]


def next_archive_name(log_path: str, namer: Namer = str) -> str:
    """Return a free name, before `namer` is applied, that sorts after the others of this second."""
    stem, extension = os.path.splitext(log_path)
    stamp = time.strftime("-%Y-%m-%dT%H%M%S", time.gmtime())
    second = _age(stamp)[0]
    counts = [count for (when, count), _ in _by_age(log_path, namer) if when == second]
    return f"{stem}{stamp}_{max(counts) + 1:03d}{extension}" if counts else stem + stamp + extension


def _by_age(log_path: str, namer: Namer, suffixes: tuple[str, ...] = ()) -> list[tuple[Age, str]]:
    stem, extension = os.path.splitext(log_path)
    example = namer(f"{stem}-2000-01-01T000000{extension}")
    found = []
    for folder in {os.path.dirname(log_path), os.path.dirname(example)}:
        for file in _entries(folder):
            for stamp in _STAMP.findall(file.name):
                plain = stem + stamp + extension
                # While `gzip` works on an archive, both files are there.
                is_packed = file.path.removeprefix(plain) in suffixes and not os.path.exists(plain)
                if (is_packed or file.path in (plain, namer(plain))) and file.is_file():
                    found.append((_complete(_age(stamp), file.path), file.path))
                    break
    return sorted(found)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def _age(stamp: str) -> Age:
    when, _, count = stamp.partition("_")
    return when[1:].replace("-", "").replace("T", ""), int(count or 0)


def _complete(age: Age, path: str) -> Age:
    """Give a name without seconds those of the file's last write."""
    when, count = age
    if len(when) == len("YYYYMMDDHHMMSS"):
        return age
    try:
        written = time.strftime("%Y%m%d%H%M%S", time.gmtime(os.path.getmtime(path)))
    except OSError:  # Retention has just deleted it.
        written = ""
    return (written if written.startswith(when) else when + "00"), count
