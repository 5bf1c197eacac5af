"""Writing `code.tar.gz`, the code as it was when the run started.

Each text file in it is masked, and a binary file that holds a secret is left out. A secret that
becomes known later is taken out at the run's end, so not after ``kill -9``.
"""

from __future__ import annotations

import gzip
import io
import os
import shutil
import stat
import tarfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sfa_logging._base.documents import replacing
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._files.masking import is_code_path
from sfa_logging._journal.checkpoint import (
    ARCHIVE_BUFFER,
    LARGEST_SNAPSHOT,
    StoredFile,
    read_archive,
)
from sfa_logging._layouts.checkpoints.project import Project
from sfa_logging._layouts.checkpoints.selection import SnapshotRules, SnapshotSelection
from sfa_logging._masking.copies import (
    BinarySecretError,
    holds_secret,
    is_binary_format,
)
from sfa_logging._masking.streams import masking_rules
from sfa_logging._masking.text import mask, mask_certain, mask_code

LARGEST_FILE = 10 * MEGABYTE
MOST_FILES = 10_000
_MOST_SKIPS_LISTED = 200
_COMPRESSION = 1  # Higher levels would delay the start of every run.


@dataclass
class SnapshotReport:
    """What a reader of the archive should know about it."""

    masked: list[str] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)
    more_skipped: int = 0

    def skip(self, path: str, reason: str) -> None:
        """Note a file that is left out. Past a limit they are only counted."""
        if len(self.skipped) < _MOST_SKIPS_LISTED or path == "the rest":
            self.skipped.append({"path": mask_certain(path), "reason": mask(reason)})
        else:
            self.more_skipped += 1


def _take_snapshot(
    path: str, project: Project, checkpoints: str, include: Sequence[str], exclude: Sequence[str]
) -> SnapshotReport:
    """Write the archive at `path`, from the project's files as they are now."""
    report = SnapshotReport()
    chosen: Iterable[str] = ()
    notes: list[str] = []
    try:
        rules = SnapshotRules(project.root, include, exclude)
    except (OSError, ValueError) as error:
        report.skip("every file", str(error))
    else:
        notes = rules.notes  # The walk adds to them.
        chosen = SnapshotSelection(project, rules, checkpoints, report.skip).files()
    if not project.script:
        report.skip("the script", "it was not read from a file")
    files = _read_within_limits(project, chosen, report)
    _write(path, _masked(files, project.script, report))
    for note in notes:
        report.skip("a rule", note)
    return report


def mask_archive_again(path: str, script: str | None, report: SnapshotReport) -> bool:
    """Apply secrets that became known after the snapshot was taken. Tell whether it had any."""
    if all(_mask_file(file, script) is file for file in read_archive(path)):
        return False
    _write(path, _masked(read_archive(path), script, report))
    return True


def _read_within_limits(
    project: Project, paths: Iterable[str], report: SnapshotReport
) -> Iterator[StoredFile]:
    count = 0
    size = 0
    for path in paths:
        try:
            file = _read(project, path)
        except OSError as error:
            report.skip(path, error.strerror or str(error))
            continue
        count += 1
        size += len(file.content)
        if count > MOST_FILES or size > LARGEST_SNAPSHOT:
            limits = f"{MOST_FILES:,} files and {LARGEST_SNAPSHOT // MEGABYTE} MB"
            report.skip("the rest", f"from {path} on; a snapshot holds at most {limits}")
            return
        yield file


def _read(project: Project, path: str) -> StoredFile:
    if project.command is not None and path == project.script:
        return StoredFile(path, os.fsencode(project.command), int(time.time()))
    source = os.path.join(project.root, path)
    status = require_regular_file(source, LARGEST_FILE)
    with open(source, "rb", buffering=0) as file:
        content = file.read(status.st_size)
    return StoredFile(path, content, int(status.st_mtime), bool(status.st_mode & stat.S_IXUSR))


def require_regular_file(path: str, largest: int) -> os.stat_result:
    """Return a file's status, or raise `OSError` if reading it could block or take too long."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError("not a regular file")
    if status.st_size > largest:
        raise OSError(f"larger than {largest // MEGABYTE:,} MB")
    return status


def _masked(
    files: Iterable[StoredFile], script: str | None, report: SnapshotReport
) -> Iterator[StoredFile]:
    """Yield each file masked, and list in the report those that this changed."""
    for file in files:
        masked = _mask_file(file, script)
        if masked is None:
            report.skip(file.path, str(BinarySecretError()))
            continue
        if masked is not file and masked.path not in report.masked:
            report.masked.append(masked.path)
        yield masked


def _mask_file(file: StoredFile, script: str | None) -> StoredFile | None:
    """Return a file with its path and content masked: the same object if nothing changed.

    Return None for a binary file that holds a secret, which cannot be masked.
    """
    text = file.content.decode("utf-8", "surrogateescape")
    if is_binary_format(file.content) or b"\0" in file.content:
        if holds_secret(io.BytesIO(file.content), len(file.content)):
            return None
        masked = text
    elif is_code_path(file.path) or file.path == script:
        masked = mask_code(text)  # `password = read()` is no secret here.
    else:
        masked = mask(text)
    path = mask_certain(file.path)
    if masked == text and path == file.path:
        return file
    return file._replace(path=path, content=masked.encode("utf-8", "surrogateescape"))


def _write(path: str, files: Iterable[StoredFile]) -> None:
    with (
        replacing(path, "wb") as raw,
        gzip.GzipFile("", "wb", _COMPRESSION, raw) as packed,
        io.BufferedWriter(packed, ARCHIVE_BUFFER) as buffered,
        tarfile.open(fileobj=buffered, mode="w") as archive,
    ):
        for file in files:
            member = tarfile.TarInfo(file.path)
            member.size = len(file.content)
            member.mtime = file.modified
            member.mode = 0o600
            if file.is_executable:
                member.mode |= stat.S_IXUSR
            archive.addfile(member, io.BytesIO(file.content))


class CodeSnapshot:
    """A process's code, archived once. The checkpoints of a server's calls get hard links to it."""

    def __init__(self, project: Project, checkpoints: str, options: Mapping[str, Any]) -> None:
        self.options = options
        self.report: SnapshotReport | None = None
        self._project = project
        self._checkpoints = checkpoints
        self._archive: str | None = None
        self._masked_with = masking_rules()

    def put(self, path: str) -> None:
        """Make `path` the snapshot, masked with all that is known by now."""
        if not self.options["codeSnapshot"]:
            with suppress(FileNotFoundError):  # A flag can arrive after the start.
                os.unlink(path)
            return
        rules = masking_rules()
        if not (self.report and self._archive and os.path.isfile(self._archive)):
            self.report = _take_snapshot(
                path,
                self._project,
                self._checkpoints,
                self.options["include"],
                self.options["exclude"],
            )
            self._archive = path
        elif rules != self._masked_with:
            mask_archive_again(self._archive, self._project.script, self.report)
        self._masked_with = rules
        _link_or_copy(self._archive, path)


def _link_or_copy(source: str, path: str) -> None:
    with suppress(FileNotFoundError):
        if os.path.samefile(source, path):
            return
        os.unlink(path)
    try:
        os.link(source, path)
    except OSError:  # Not every file system has links, and each limits their number.
        with open(source, "rb") as original, replacing(path, "wb") as copy:
            shutil.copyfileobj(original, copy)
