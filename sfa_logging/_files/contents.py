"""Getting a file's contents by their id: from the store or a pack, and otherwise from git."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from sfa_logging._files.errors import DamagedStoreError, GitError
from sfa_logging._files.git import read_objects
from sfa_logging._files.store import FileStore
from sfa_logging._journal.file import LARGEST_EVENT
from sfa_logging._journal.pack import PackPart


class PackedContents:
    """The contents in a pack, each read when it is asked for."""

    def __init__(self, path: str, part: PackPart | None) -> None:
        self.path = path
        self._part = part

    @cached_property
    def _offsets(self) -> dict[str, int]:
        offsets: dict[str, int] = {}
        if self._part is None:
            return offsets
        position = 0
        with self._part.open() as file:
            while line := file.readline(LARGEST_EVENT):
                with suppress(ValueError, TypeError, KeyError, RecursionError):
                    offsets[json.loads(line)["id"]] = position
                position += len(line)
        return offsets

    def read(self, content_id: str) -> tuple[str, bytes]:
        """Like `FileStore.read`. Nothing is compared with the id, so a person may edit a pack."""
        if self._part is None or content_id not in self._offsets:
            raise FileNotFoundError(content_id)
        with self._part.open() as file:
            file.seek(self._offsets[content_id])
            line = json.loads(file.readline(LARGEST_EVENT))
        try:
            if "text" in line:
                return "blob", line["text"].encode()
            return "blob", base64.b64decode(line["base64"], validate=True)
        except (ValueError, TypeError, KeyError, AttributeError):
            raise DamagedStoreError(f"{self.path} has damaged contents of a file") from None


class ContentReader:
    """All contents that a run refers to. `repository` is a folder whose git has the rest."""

    def __init__(self, kept: FileStore | PackedContents, repository: str) -> None:
        self.kept = kept
        self.repository = repository

    def available(self, ids: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Yield each id that can be read, once and in any order, with its contents."""
        elsewhere = []
        for content_id in dict.fromkeys(ids):
            try:
                _, data = self.kept.read(content_id)
            except (FileNotFoundError, NotADirectoryError, DamagedStoreError):
                elsewhere.append(content_id)
            else:
                yield content_id, data
        if elsewhere and os.path.isdir(self.repository):
            with suppress(GitError):
                for content_id, _, data in read_objects(self.repository, elsewhere):
                    yield content_id, data

    def get(self, content_id: str) -> bytes | None:
        """Return the contents with an id, or None if they cannot be read."""
        return dict(self.available([content_id])).get(content_id)

    def read_all(self, ids_by_path: dict[str, str]) -> Iterator[tuple[str, bytes]]:
        """Yield each path with its contents. At the end, raise if some could not be read."""
        paths_by_id: dict[str, list[str]] = {}
        for path, content_id in ids_by_path.items():
            paths_by_id.setdefault(content_id, []).append(path)
        for content_id, data in self.available(list(paths_by_id)):
            for path in paths_by_id.pop(content_id):
                yield path, data
        if paths_by_id:
            content_id, paths = next(iter(paths_by_id.items()))
            raise DamagedStoreError(f"cannot read {paths[0]}: {self.why_missing(content_id)}")

    def why_missing(self, content_id: str) -> str:
        """Say why some contents could not be read."""
        try:
            self.kept.read(content_id)
        except DamagedStoreError as error:
            return str(error)
        except OSError:
            pass
        return (
            f"its contents are neither in {self.kept.path} nor in a repository at"
            f" {self.repository}; one of them is damaged, or has been cleaned up"
        )
