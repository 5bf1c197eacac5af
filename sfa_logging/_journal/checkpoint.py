"""The files of a checkpoint, and reading them back."""

from __future__ import annotations

import gzip
import json
import os
import stat
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sfa_logging._base.settings import MEGABYTE
from sfa_logging._journal.model import LayoutNote, RecordedRun

KIND = "checkpoints"
AGENT_LOG = "agent.log"
MESSAGES = "messages.jsonl"
GRAPH = "graph.json"
PARAMS = "params.json"
SYSTEM_INFO = "system_info.json"
ARCHIVE = "code.tar.gz"
ARTIFACTS = "artifacts"
OUTPUT_LOG = "backtest.log"
ARTIFACT_EVENT = "checkpoint.artifact"
PARAMETERS_EVENT = "checkpoint.params"
METADATA_EVENT = "checkpoint.metadata"
LARGEST_SNAPSHOT = 100 * MEGABYTE


@dataclass(frozen=True)
class Printed:
    """The start and end of what a run printed, and how many bytes lie between them."""

    start: str = ""
    left_out: int = 0
    end: str = ""


class CheckpointFolder:
    def __init__(self, note: LayoutNote, run: RecordedRun) -> None:
        name = os.path.basename(str(note.options.get("name", run.run_id)))
        self.directory = note.directory
        self.name = name if name.strip(".") else "_"
        self.path = os.path.join(note.directory, self.name)
        self.output_log = self.file(ARTIFACTS, OUTPUT_LOG)

    def file(self, *names: str) -> str:
        return os.path.join(self.path, *names)

    def document(self, name: str) -> dict[str, Any] | None:
        """Return a JSON file's content; None if it is missing or broken."""
        try:
            with open(self.file(name), "rb") as file:
                content = json.load(file)
        except (OSError, ValueError, RecursionError):
            return None
        return content if isinstance(content, dict) else None

    def code(self) -> Iterator[StoredFile]:
        return read_archive(self.file(ARCHIVE))

    def printed(self, start_bytes: int, end_bytes: int) -> Printed:
        try:
            with open(self.output_log, "rb") as log:
                size = os.fstat(log.fileno()).st_size
                if size <= start_bytes + end_bytes:
                    return Printed(log.read(size).decode("utf-8", "replace"))
                start = log.read(start_bytes)
                log.seek(size - end_bytes)
                end = log.read(end_bytes)
        except FileNotFoundError:
            return Printed()
        left_out = size - start_bytes - end_bytes
        return Printed(start.decode("utf-8", "replace"), left_out, end.decode("utf-8", "replace"))

    def artifacts(self, run: RecordedRun) -> dict[str, dict[str, Any]]:
        """Return the last news of each artifact, by its path below `artifacts/`."""
        own = (
            event
            for event in run.events(ARTIFACT_EVENT)
            if (event.get("directory"), event.get("checkpoint")) == (self.directory, self.name)
        )
        return {name: event for event in own if _stays_inside(name := str(event.get("name")))}


def _stays_inside(name: str) -> bool:
    return not os.path.isabs(name) and ".." not in name.replace(os.sep, "/").split("/")


@dataclass(frozen=True, slots=True)
class StoredFile:
    path: str
    content: bytes
    modified: int
    is_executable: bool = False

    @property
    def text(self) -> str | None:
        """The content for reading; None for a binary file."""
        return None if is_binary(self.content) else self.content.decode("utf-8-sig", "replace")


def is_binary(start: bytes) -> bool:
    return b"\0" in start[:8192]


def read_archive(path: str) -> Iterator[StoredFile]:
    """Yield the files one at a time. Raises `OSError` if the archive is missing or damaged."""
    try:
        with gzip.open(path) as plain, tarfile.open(fileobj=plain, mode="r:") as archive:
            for member in archive:
                file = archive.extractfile(member) if member.isfile() else None
                if file and member.size <= LARGEST_SNAPSHOT:
                    is_executable = bool(member.mode & stat.S_IXUSR)
                    yield StoredFile(member.name, file.read(), int(member.mtime), is_executable)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise OSError(f"{os.path.basename(path)} is damaged: {error}") from error


def logged_params(run: RecordedRun) -> dict[str, Any]:
    """Return what the run itself said of its input, parameters and metadata."""
    found: dict[str, dict[str, Any]] = {PARAMETERS_EVENT: {}, METADATA_EVENT: {}}
    for event in run.events(*found):
        if isinstance(values := event.get("values"), dict):
            found[event["type"]].update(values)
    return {
        "input": run.input,
        "parameters": found[PARAMETERS_EVENT],
        "metadata": {**found[METADATA_EVENT], **run.meta},
    }
