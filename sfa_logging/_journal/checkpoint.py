"""The files of a checkpoint, and reading them back."""

from __future__ import annotations

import io
import json
import os
import stat
from collections.abc import Iterator
from typing import Any, NamedTuple

from sfa_logging._base.printable import is_binary_data
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._journal.model import LayoutNote, RecordedRun
from sfa_logging._masking.values import snapshot

KIND = "checkpoints"
AGENT_LOG = "agent.log"
MESSAGES = "messages.jsonl"
JOURNAL = "journal.jsonl"
SUBAGENTS = "subagents"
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
ARCHIVE_BUFFER = 256 * 1024  # tarfile reads and writes small pieces, for which gzip is slow.
# The types of the members that readers compute with. A list stands for a list of such values.
_SHAPES: dict[str, dict[str, Any]] = {
    PARAMS: {"configuration": dict},
    SYSTEM_INFO: {
        "git_sha": str,
        "notes": list,
        "snapshot": {"masked": [str], "skipped": [{"path": str, "reason": str}]},
    },
}


class CheckpointFolder:
    """Where one checkpoint of a run is, and what its files hold."""

    def __init__(self, note: LayoutNote, run: RecordedRun) -> None:
        name = os.path.basename(str(note.options.get("name", run.run_id)))
        if not name.strip("."):  # It would lead to the folder itself, or out of it.
            name = "_"
        self.directory = note.directory
        self.name = name
        self.path = os.path.join(note.directory, self.name)
        self.output_log = self.file(ARTIFACTS, OUTPUT_LOG)
        self.damage: list[str] = []  # what `document` has passed over

    def file(self, *names: str) -> str:
        return os.path.join(self.path, *names)

    def document(self, name: str) -> dict[str, Any] | None:
        """Return the usable members of a JSON file; None if it is missing or broken."""
        path = self.file(name)
        try:
            with open(path, "rb") as file:
                content = snapshot(json.load(file))  # which bounds the depth, and replaces NaN
            if not isinstance(content, dict):
                raise ValueError("it holds no object")
        except FileNotFoundError:
            return None
        except (OSError, ValueError, RecursionError) as error:
            self.damage.append(f"cannot read {path}: {error}")
            return None
        for key, shape in _SHAPES[name].items():
            if _has_shape(content.get(key), shape):
                continue
            if content.pop(key, None) is not None:
                self.damage.append(f"passed over {key!r} in {path}: it has the wrong type")
        return content

    def subagent_journals(self) -> list[str]:
        """Return the copies of the subagents' journals, as paths below the checkpoint's folder."""
        inner = self.file(SUBAGENTS)
        if not os.path.isdir(inner) or os.path.islink(inner):
            return []
        names = os.listdir(inner)
        return [os.path.join(SUBAGENTS, name) for name in names if name.endswith(".jsonl")]

    def code(self) -> Iterator[StoredFile]:
        """Yield the files of the code's snapshot. Raises `OSError`."""
        return read_archive(self.file(ARCHIVE))

    def artifacts(self, run: RecordedRun) -> dict[str, dict[str, Any]]:
        """Return the last event about each artifact, by its path below `artifacts/`."""
        latest = {}
        for event in run.events(ARTIFACT_EVENT):
            name = str(event.get("name"))
            place = event.get("directory"), event.get("checkpoint")
            if place == (self.directory, self.name) and _stays_inside(name):
                latest[name] = event
        return latest


def _has_shape(value: Any, shape: Any) -> bool:
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(
            _has_shape(value.get(key), shape[key]) for key in shape
        )
    if isinstance(shape, list):
        return isinstance(value, list) and all(_has_shape(item, shape[0]) for item in value)
    return isinstance(value, shape)


def _stays_inside(name: str) -> bool:
    """Tell whether a relative path cannot lead out of the folder that it is joined to."""
    steps = name.replace(os.sep, "/").split("/")
    return not os.path.isabs(name) and ".." not in steps and "\0" not in name


class StoredFile(NamedTuple):
    """One file of a snapshot. `modified` is in Unix seconds."""

    path: str
    content: bytes
    modified: int
    is_executable: bool = False

    @property
    def text(self) -> str | None:
        """The content for reading; None for a binary file."""
        if is_binary_data(self.content):
            return None
        return self.content.decode("utf-8-sig", "replace")


def read_archive(path: str) -> Iterator[StoredFile]:
    """Yield the files one at a time. Raises `OSError` if the archive is missing or damaged."""
    # These are slow to load, and most commands open no archive.
    import gzip
    import tarfile
    import zlib

    try:
        with (
            io.BufferedReader(gzip.open(path), ARCHIVE_BUFFER) as plain,
            tarfile.open(fileobj=plain, mode="r:") as archive,
        ):
            for member in archive:
                if not member.isfile() or member.size > LARGEST_SNAPSHOT:
                    continue
                file = archive.extractfile(member)
                if file:
                    is_executable = bool(member.mode & stat.S_IXUSR)
                    yield StoredFile(member.name, file.read(), int(member.mtime), is_executable)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise OSError(f"{os.path.basename(path)} is damaged: {error}") from error


def logged_params(run: RecordedRun) -> dict[str, Any]:
    """Return what the run itself said of its input, parameters and metadata."""
    found: dict[str, dict[str, Any]] = {PARAMETERS_EVENT: {}, METADATA_EVENT: {}}
    for event in run.events(*found):
        values = event.get("values")
        if isinstance(values, dict):
            found[event["type"]].update(values)
    return {
        "input": run.input,
        "parameters": found[PARAMETERS_EVENT],
        "metadata": {**found[METADATA_EVENT], **run.meta},
    }
