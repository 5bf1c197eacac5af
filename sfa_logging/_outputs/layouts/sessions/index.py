"""The files of lines that a directory's runs share, and from which one run can be taken out."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from sfa_logging._base.documents import replacing
from sfa_logging._base.values import to_json
from sfa_logging._storage.shared_file import SharedFile


class Index:
    """A JSONL file. Every write takes its lock, so that a rewrite loses no other run's line."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.file = SharedFile(path, lock_writes=True)

    def add(self, entry: dict[str, Any]) -> None:
        self.file.append(to_json(entry))

    def having(self, key: str, value: str) -> Iterator[dict[str, Any]]:
        mark = json_mark(key, value)
        with suppress(FileNotFoundError), open(self.file.path, "rb") as file:
            for line in file:
                with suppress(ValueError):
                    if mark in line:
                        yield dict(json.loads(line))

    def replace(self, key: str, value: str, entry: dict[str, Any] | None) -> None:
        """Put an entry, or nothing, in place of each one with this value."""
        mark, new = json_mark(key, value), (to_json(entry) + "\n").encode() if entry else b""
        if os.path.exists(self._path):
            with self.file.lock:
                rewrite(self._path, mark, lambda lines: (new if mark in ln else ln for ln in lines))


def json_mark(key: str, value: str) -> bytes:
    """Return how a member looks in our lines. Inside a text its quotes would be escaped."""
    return to_json({key: value})[1:-1].encode()


def rewrite(path: str, mark: bytes, edit: Callable[[Iterable[bytes]], Iterable[bytes]]) -> None:
    """Edit a plain file's lines if any has the mark. One that ends up empty is deleted."""
    if os.path.islink(path) or not os.path.isfile(path):
        return
    with open(path, "rb") as old:
        if not any(mark in line for line in old):
            return
    with replacing(path, "wb") as new, open(path, "rb") as old:
        new.writelines(edit(old))
    if not os.path.getsize(path):
        os.unlink(path)
