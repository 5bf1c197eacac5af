"""The files of lines that a directory's runs share, and from which runs can be taken out."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from sfa_logging._base.documents import replacing
from sfa_logging._log.shared_file import SharedFile
from sfa_logging._masking.values import to_json

LineTest = Callable[[bytes], bool]


class Index:
    """A JSONL file. Every write takes its lock, so that a rewrite loses no other run's line."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.file = SharedFile(path, lock_writes=True)

    def add(self, entry: dict[str, Any]) -> None:
        self.file.append(to_json(entry))

    def having(self, key: str, value: str) -> Iterator[dict[str, Any]]:
        with suppress(FileNotFoundError), open(self.file.path, "rb") as file:
            for line in filter(has_member(key, [value]), file):
                with suppress(ValueError):
                    yield dict(json.loads(line))

    def replace(self, key: str, values: Iterable[str], entry: dict[str, Any] | None) -> None:
        """Put an entry, or nothing, in place of each that has one of these values."""
        if os.path.exists(self._path):
            new = (to_json(entry) + "\n").encode() if entry else b""
            with self.file.lock:
                replace_lines(self._path, has_member(key, values), new)


def has_member(key: str, values: Iterable[str]) -> LineTest:
    """Judge our JSON lines by a name or id, which needs no escapes, without parsing them."""
    member, wanted = re.compile(rb'"%s":"([^"]*)"' % key.encode()), {v.encode() for v in values}
    return lambda line: bool((found := member.search(line)) and found[1] in wanted)


def replace_lines(path: str, is_chosen: LineTest, new: bytes) -> None:
    """Replace the chosen lines of a plain file, with the indented ones that continue them.

    A file that ends up empty is deleted.
    """
    if os.path.islink(path) or not os.path.isfile(path):
        return
    with open(path, "rb") as old:
        if not any(map(is_chosen, old)):
            return
    with replacing(path, "wb") as file, open(path, "rb") as old:
        is_replaced = False
        for line in old:
            if not line.startswith(b" "):
                is_replaced = is_chosen(line)
                file.write(new if is_replaced else line)
            elif not is_replaced:
                file.write(line)
    if not os.path.getsize(path):
        os.unlink(path)
