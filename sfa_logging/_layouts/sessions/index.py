"""The files of lines that many runs append to: the JSONL indexes, and editing such a file."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from sfa_logging._base.documents import replacing
from sfa_logging._base.text import to_json
from sfa_logging._writing import SharedFile

LineTest = Callable[[bytes], bool]


class JsonlIndex:
    """A JSONL file. Every write takes its lock, so that a rewrite loses no other run's line."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.file = SharedFile(path, lock_writes=True)

    def add(self, entry: dict[str, Any]) -> None:
        self.file.append(to_json(entry))

    def having(self, key: str, value: str) -> Iterator[dict[str, Any]]:
        """Yield the entries whose `key` has this value."""
        with suppress(FileNotFoundError), open(self.file.path, "rb") as file:
            for line in filter(has_member(key, [value]), file):
                with suppress(ValueError):
                    yield dict(json.loads(line))

    def replace(self, key: str, value: str, entry: dict[str, Any]) -> None:
        """Put an entry in place of each one whose `key` has this value."""
        new_line = (to_json(entry) + "\n").encode()
        self.edit(key, [value], lambda line: new_line)

    def remove(self, key: str, values: Iterable[str]) -> None:
        """Take out each entry whose `key` has one of these values."""
        self.edit(key, values, lambda line: b"")

    def edit(self, key: str, values: Iterable[str], change: Callable[[bytes], bytes]) -> None:
        """Pass the line of each entry whose `key` has one of these values through `change`."""
        if os.path.exists(self._path):
            with self.file.lock:
                edit_records(self._path, has_member(key, values), change)


def sessions_index(directory: str) -> JsonlIndex:
    return JsonlIndex(os.path.join(directory, "sessions.jsonl"))


def errors_index(directory: str) -> JsonlIndex:
    return JsonlIndex(os.path.join(directory, "errors.jsonl"))


def has_member(key: str, values: Iterable[str]) -> LineTest:
    """Return a test for JSON lines of ours whose `key` has one of these values.

    The values are names or ids, which need no escapes, so the lines need not be parsed.
    """
    member = re.compile(rb'"%s":"([^"]*)"' % key.encode())
    wanted = {value.encode() for value in values}

    def is_wanted(line: bytes) -> bool:
        found = member.search(line)
        return found is not None and found[1] in wanted

    return is_wanted


def edit_records(path: str, is_chosen: LineTest, change: Callable[[bytes], bytes]) -> None:
    """Pass the chosen records of a plain file through `change`. The caller holds its lock.

    A record is a line with the indented lines that continue it. A file that ends up empty is
    deleted, and one in which nothing changes is not touched.
    """
    if os.path.islink(path) or not os.path.isfile(path):
        return
    if not any(is_chosen(record) and change(record) != record for record in _records(path)):
        return
    with replacing(path, "wb") as file:
        for record in _records(path):
            if is_chosen(record):
                record = change(record)
            file.write(record)
    if not os.path.getsize(path):
        os.unlink(path)


def _records(path: str) -> Iterator[bytes]:
    lines: list[bytes] = []
    with open(path, "rb") as file:
        for line in file:
            if lines and not line.startswith(b" "):
                yield b"".join(lines)
                lines = []
            lines.append(line)
    if lines:
        yield b"".join(lines)
