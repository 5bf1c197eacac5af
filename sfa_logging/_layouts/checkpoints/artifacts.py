"""Keeping masked copies of the files that a run produced."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from sfa_logging._base.files import safe_name
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._files.privacy import is_credential_path
from sfa_logging._layouts.checkpoints.archive import require_regular_file
from sfa_logging._layouts.checkpoints.project import Project
from sfa_logging._layouts.checkpoints.selection import (
    SnapshotRules,
    is_unwanted_folder,
)
from sfa_logging._masking.copies import BinarySecretError, copy_without_secrets
from sfa_logging._masking.streams import masking_rules
from sfa_logging._masking.text import mask_certain

LARGEST_ARTIFACT = 1024 * MEGABYTE
MOST_FILES_IN_FOLDER = 1000


class ArtifactKeeper:
    """Copies a file when it is named, since it may be deleted, and at the end if it has changed.

    :param reserved: A name in the folder that no copy may take.
    :param announce: Gets the fields of an event for each file, copied or not.
    """

    def __init__(
        self, folder: str, project: Project, reserved: str, announce: Callable[..., None]
    ) -> None:
        self._folder = folder
        self._project = project
        self._announce = announce
        self._descriptions: dict[str, str] = {}  # by the original's path
        self._names: dict[str, str] = {}  # of the copies, by the original's path
        self._taken = {reserved.lower()}
        self._copied: dict[str, object] = {}  # the state that was copied last, by the copy's name

    def keep(self, path: str, description: str) -> None:
        """Copy a file or folder, and remember it for `refresh`."""
        self._descriptions[path] = description or self._descriptions.get(path, "")
        # One that is being written in the checkpoint itself must not be replaced meanwhile.
        if os.path.dirname(path) != self._folder:
            self._keep(path)

    def refresh(self) -> None:
        """Copy again each file that has changed."""
        for path in list(self._descriptions):
            self._keep(path)

    def _keep(self, path: str) -> None:
        if path not in self._names:
            self._names[path] = self._free_name(path)
        name = self._names[path]
        description = self._descriptions[path]
        try:
            rules = SnapshotRules(self._project.root)
        except (OSError, ValueError) as error:
            self._announce(name=name, description=description, problem=str(error))
            return
        if os.path.isdir(path):
            self._keep_folder(path, name, description, rules)
        else:
            self._keep_file(path, name, description, rules)

    def _keep_folder(self, path: str, name: str, description: str, rules: SnapshotRules) -> None:
        checkpoints = os.path.dirname(os.path.dirname(self._folder))
        files = _files_below(path, checkpoints)
        for inner in islice(files, MOST_FILES_IN_FOLDER):
            source = os.path.join(path, inner)
            if not self._is_forbidden(source, rules):
                self._keep_file(source, f"{name}/{mask_certain(inner)}", description, rules)
        if next(files, None):
            problem = f"all but its first {MOST_FILES_IN_FOLDER:,} files"
            self._announce(name=name, description=description, problem=problem)

    def _keep_file(self, source: str, name: str, description: str, rules: SnapshotRules) -> None:
        """Copy a file unless its copy is up to date, and announce what became of it."""
        target = os.path.join(self._folder, name)
        outcome: dict[str, object]
        try:
            if self._is_forbidden(source, rules):
                raise OSError("it matches .checkpointignore")
            status = require_regular_file(source, LARGEST_ARTIFACT)
            version = status.st_mtime_ns, status.st_size, description, masking_rules()
            if self._copied.get(name) == version:
                return
            outcome = {"masked": copy_without_secrets(source, target, status.st_size)}
            self._copied[name] = version
        except BinarySecretError as error:
            # An earlier copy is outdated or holds the secret too. The original must stay.
            self._copied.pop(name, None)
            with suppress(FileNotFoundError):
                if not os.path.samefile(source, target):
                    os.unlink(target)
            outcome = {"problem": str(error)}
        except OSError as error:
            if name in self._copied:  # The earlier copy stands.
                return
            outcome = {"problem": error.strerror or str(error)}
        self._announce(name=name, source=source, description=description, **outcome)

    def _is_forbidden(self, path: str, rules: SnapshotRules) -> bool:
        """Tell whether `.checkpointignore` matches a file, or the target of a link."""
        folder, name = os.path.split(path)
        places = (os.path.realpath(path), os.path.join(os.path.realpath(folder), name))
        return any(rules.forbids(self._project.relative(place) or name) for place in places)

    def _free_name(self, path: str) -> str:
        """Reserve a name for a copy: the original's, with a number if that is taken."""
        stem, suffix = os.path.splitext(os.path.basename(path))
        if stem.startswith(".") or not stem.isprintable():
            stem = safe_name(stem)
        stem = stem or "artifact"
        if suffix:
            suffix = f".{safe_name(suffix)}"
        name = stem + suffix
        number = 1
        while name.lower() in self._taken:  # Compared without case, as macOS and Windows do.
            number += 1
            name = f"{stem}-{number}{suffix}"
        self._taken.add(name.lower())
        return name


def _files_below(folder: str, checkpoints: str) -> Iterator[str]:
    """Yield the relative paths of the files that are taken from a folder."""
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not is_unwanted_folder(name) and os.path.join(place, name) != checkpoints
        )
        for name in sorted(names):
            path = os.path.join(place, name)
            if not (is_credential_path(name) or os.path.islink(path)):
                yield os.path.relpath(path, folder).replace(os.sep, "/")
