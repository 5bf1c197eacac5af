"""Keeping masked copies of the files that a run produced."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Any

from sfa_logging._base.documents import replacing
from sfa_logging._base.files import safe_name
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._journal.checkpoint import is_binary
from sfa_logging._layouts.checkpoints.archive import regular_file
from sfa_logging._layouts.checkpoints.project import Project
from sfa_logging._layouts.checkpoints.selection import (
    Rules,
    is_private_file,
    is_unwanted_folder,
)
from sfa_logging._masking.streams import StreamMask, masking_rules
from sfa_logging._masking.text import mask, mask_certain

LARGEST_ARTIFACT = 1024 * MEGABYTE
MOST_FILES_IN_FOLDER = 1000


class ArtifactKeeper:
    """Copies a file when it is named, since it may be deleted, and at the end if it has changed.

    :param announce: Gets the fields of an event for each file, copied or not.
    """

    def __init__(
        self, folder: str, project: Project, reserved: str, announce: Callable[..., None]
    ) -> None:
        self._folder, self._project, self._announce = folder, project, announce
        self._descriptions: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._taken = {reserved.lower()}
        self._copied: dict[str, object] = {}

    def keep(self, path: str, description: str) -> None:
        self._descriptions[path] = description or self._descriptions.get(path, "")
        # One that is being written in the checkpoint itself must not be replaced meanwhile.
        if os.path.dirname(path) != self._folder:
            self._keep(path)

    def refresh(self) -> None:
        for path in list(self._descriptions):
            self._keep(path)

    def _keep(self, path: str) -> None:
        if path not in self._names:
            self._names[path] = self._free_name(path)
        name, description = self._names[path], self._descriptions[path]
        try:
            rules = Rules(self._project.root)
        except (OSError, ValueError) as error:
            self._announce(name=name, description=description, problem=str(error))
            return
        if not os.path.isdir(path):
            self._keep_file(path, name, description, rules)
            return
        files = _files_below(path, os.path.dirname(os.path.dirname(self._folder)))
        for inner in islice(files, MOST_FILES_IN_FOLDER):
            source = os.path.join(path, inner)
            if not self._is_forbidden(source, rules):
                self._keep_file(source, f"{name}/{mask_certain(inner)}", description, rules)
        if next(files, None):
            problem = f"all but its first {MOST_FILES_IN_FOLDER:,} files"
            self._announce(name=name, description=description, problem=problem)

    def _keep_file(self, source: str, name: str, description: str, rules: Rules) -> None:
        try:
            if self._is_forbidden(source, rules):
                raise OSError("it matches .checkpointignore")
            status = regular_file(source, LARGEST_ARTIFACT)
            version = status.st_mtime_ns, status.st_size, description, masking_rules()
            if self._copied.get(name) == version:
                return
            outcome = _copy(source, os.path.join(self._folder, name), status.st_size)
            self._copied[name] = version
        except OSError as error:
            if name in self._copied:  # The earlier copy stands.
                return
            outcome = {"problem": error.strerror or str(error)}
        self._announce(name=name, source=source, description=description, **outcome)

    def _is_forbidden(self, path: str, rules: Rules) -> bool:
        folder, name = os.path.split(path)
        places = os.path.realpath(path), os.path.join(os.path.realpath(folder), name)
        return any(rules.forbids(self._project.relative(place) or name) for place in places)

    def _free_name(self, path: str) -> str:
        stem, suffix = os.path.splitext(os.path.basename(path))
        stem, suffix = _plain(stem) or "artifact", suffix and f".{safe_name(suffix)}"
        names = (stem + (f"-{number}" if number > 1 else "") + suffix for number in count(1))
        # Compared without case, as macOS and Windows do.
        name = next(name for name in names if name.lower() not in self._taken)
        self._taken.add(name.lower())
        return name


def _plain(stem: str) -> str:
    return stem if stem.isprintable() and not stem.startswith(".") else safe_name(stem)


def _files_below(folder: str, checkpoints: str) -> Iterator[str]:
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not is_unwanted_folder(name) and os.path.join(place, name) != checkpoints
        )
        for name in sorted(names):
            path = os.path.join(place, name)
            if not (is_private_file(name) or os.path.islink(path)):
                yield os.path.relpath(path, folder).replace(os.sep, "/")


def _copy(source: str, target: str, size: int) -> dict[str, Any]:
    with replacing(target, "wb") as copy, open(source, "rb") as original:
        masking = StreamMask(mask_certain if is_binary(original.peek(1)) else mask)
        masking.copy(original, copy.write, size)
    return {"masked": masking.has_masked}
