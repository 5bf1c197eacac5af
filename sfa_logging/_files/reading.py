"""A recorded run's files: what changed under which call, and the folder at any point.

A look is one inspection of the work folder during a run, and the manifest lists what each found.
"""

from __future__ import annotations

import json
import os
import re
from bisect import bisect_left
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from sfa_logging._files.contents import ContentReader, PackedContents
from sfa_logging._files.entries import FileEntry, Omission
from sfa_logging._files.errors import DamagedStoreError, FilesError
from sfa_logging._files.location import find_work_folder
from sfa_logging._files.manifest import START_EVENT, Manifest, ManifestDecoder
from sfa_logging._files.state import BaseCommit, FolderState
from sfa_logging._files.store import FileStore
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.pack import PackedJournal
from sfa_logging._masking.text import add_patterns

_READING_TOOL = re.compile(r"(?i)(read|view|list|ls|cat|grep|glob|search|find|get)(?![a-z])")


class FileChange(NamedTuple):
    """One file's change. `call` is 0 before the first call, and `tool` None if none had run."""

    call: int
    tool: str | None  # the names of `tools`, with commas between them
    path: str
    change: str  # `added`, `modified` or `deleted`
    before: FileEntry | None
    after: FileEntry | None
    tools: tuple[RecordedSpan, ...] = ()  # those that may have made it


def describe_change(before: FileEntry | None, after: FileEntry | None) -> str | None:
    """Return `added`, `modified` or `deleted`; None if a side is unseen or nothing differs."""
    is_unseen = any(side and not side.is_watched for side in (before, after))
    if is_unseen or before == after:
        return None
    if before is None:
        return "added"
    if after is None:
        return "deleted"
    return "modified"


class RunFiles:
    """What one run recorded of its work folder."""

    def __init__(self, run: RecordedRun, manifest: Manifest, contents: ContentReader) -> None:
        self.run = run
        self.manifest = manifest
        self.contents = contents
        self.folder = manifest.start.folder
        self.base = BaseCommit(manifest, contents.repository)
        is_cut_short = run.exit_code is not None and manifest.end_time is None
        if is_cut_short and manifest.stop_reason is None:
            manifest.stop_after_last_look("the rest could not be written")

    @property
    def store(self) -> FileStore | None:
        """None for a run in a pack."""
        kept = self.contents.kept
        if isinstance(kept, FileStore):
            return kept
        return None

    @property
    def stop_reason(self) -> str | None:
        """Why the recording of files ended before the run did, if it did."""
        return self.manifest.stop_reason

    @property
    def is_only_to_restore(self) -> bool:
        """Whether a live replay stored these files unasked, only for `sfa-log restore`."""
        return any(event.get("onlyToRestore") for event in self.run.events(START_EVENT))

    def at_start(self) -> FolderState:
        """Return the folder as the run found it."""
        return self._after_looks(0)

    def at_call(self, number: int) -> FolderState:
        """Return the folder as it was when a call was sent."""
        sent = self.run.call(number).start_time
        stop_time = self.manifest.stop_time
        if stop_time is not None and sent > stop_time:
            raise self._unknown(f"call {number}")
        return self._after_looks(bisect_left(self.manifest.looks, sent, key=lambda one: one.time))

    def at_end(self) -> FolderState:
        """Return the folder as the run left it; for a killed or running one, at its last call."""
        if self.stop_reason:
            raise self._unknown("its end")
        return self.last_known()

    def last_known(self) -> FolderState:
        return self._after_looks(len(self.manifest.looks))

    def _after_looks(self, count: int) -> FolderState:
        return FolderState(self.manifest, count, self.base, self.contents)

    def _unknown(self, point: str) -> FilesError:
        return FilesError(
            f"the files of {self.run.run_id} are not known at {point}: {self.stop_notice()}"
        )

    def stop_notice(self) -> str | None:
        """Say when and why the recording of files stopped early, if it did."""
        if self.manifest.stop_time is None:
            return None
        call = self.run.calls_sent_by(self.manifest.stop_time)
        when = "before the first call"
        if call:
            when = f"after call {call}"
        return f"recording of files stopped {when}, because {self.stop_reason}"

    @cached_property
    def changes(self) -> list[FileChange]:
        """Every change in order. It runs no git."""
        tools = ToolFinder(self.run)
        changes = []
        for look in self.manifest.looks:
            call = self.run.calls_sent_by(look.time)
            for path, (before, after) in look.changes.items():
                kind = describe_change(before, after)
                if kind:
                    spans = tools.behind(path, call, look.time)
                    names = ", ".join(dict.fromkeys(span.name for span in spans)) or None
                    changes.append(FileChange(call, names, path, kind, before, after, spans))
        return changes

    def net_changes(self) -> list[FileChange]:
        """Return one change for each path that ended otherwise than it began, by path.

        Its call and tool are those of the path's last change.
        """
        first: dict[str, FileChange] = {}
        last: dict[str, FileChange] = {}
        for change in self.changes:
            first.setdefault(change.path, change)
            last[change.path] = change
        net = []
        for path in sorted(first):
            before = first[path].before
            kind = describe_change(before, last[path].after)
            if kind:
                net.append(last[path]._replace(before=before, change=kind))
        return net

    def changed_paths(self) -> list[str]:
        return sorted({change.path for change in self.changes})

    def unstored_paths(self) -> list[str]:
        """Return the files that the run wrote and left, and whose contents are not kept."""
        return [one.path for one in self.net_changes() if one.after and one.after.omission]

    def not_stored(self) -> dict[str, Omission]:
        """Return each path that some look passed over, with the reason."""
        seen = dict(self.manifest.start.files)
        for look in self.manifest.looks:
            for path, (_, after) in look.changes.items():
                if after and after.omission:
                    seen[path] = after
        reasons: dict[str, Omission] = {}
        for path, entry in sorted(seen.items()):
            if entry and entry.omission and entry.omission is not Omission.EMPTY_FOLDER:
                reasons[path] = entry.omission
        return reasons


class ToolFinder:
    """Tells which of a run's tool calls made a change, as far as that can be told."""

    def __init__(self, run: RecordedRun) -> None:
        self._run = run
        self._tools = [one for one in run.tool_calls if not one.attributes.get("ranByProvider")]
        self._by_call: dict[int, list[RecordedSpan]] = {}
        self._arguments: dict[str, str] = {}
        for tool in self._tools:
            self._by_call.setdefault(run.call_number_of(tool), []).append(tool)

    def behind(self, path: str, call: int, time: float) -> tuple[RecordedSpan, ...]:
        """Return the tool calls that may have changed a path, under the LLM call with this number.

        Of several tools, prefer those that do more than read, then those that name the file.
        """
        if call not in self._by_call:
            self._by_call[call] = self._running_at(call, time)
        tools = self._by_call[call]
        tools = [tool for tool in tools if not _READING_TOOL.match(tool.name)] or tools
        if len(tools) > 1:
            name = path.rpartition("/")[2]
            tools = [tool for tool in tools if self._names(tool, name)] or tools
        return tuple(tools)

    def _running_at(self, call: int, time: float) -> list[RecordedSpan]:
        """Return the tools that were running when an LLM call was sent.

        A tool that calls a model itself is still at work after that call.
        """
        if not call:
            return []
        sent = self._run.call(call).start_time
        finished = (tool for tool in self._tools if tool.status != "unfinished")
        return [tool for tool in finished if tool.start_time <= sent <= (tool.end_time or time)]

    def _names(self, tool: RecordedSpan, name: str) -> bool:
        """Tell whether a tool's arguments mention a file's name."""
        if tool.id not in self._arguments:
            self._arguments[tool.id] = json.dumps(tool.shared_input, ensure_ascii=False)
        return name in self._arguments[tool.id]


def files_of(run: RecordedRun, repository: str | None = None) -> RunFiles | None:
    """Return a run's files, or None if it has none. Raises `FilesError` if they are damaged.

    `repository` is a folder whose git has the commit that the run began at. By default that is
    the run's own folder; if that is gone, or the run is in a pack, it is the current one.
    """
    journal = run.journal
    if isinstance(journal, PackedJournal):
        return _files_in_pack(run, journal, repository)
    store = FileStore(os.path.dirname(journal.path))
    manifest = read_manifest(store, os.path.basename(journal.path).removesuffix(".jsonl"))
    if manifest is None:
        return None
    if repository is None and os.path.isdir(manifest.start.folder):
        repository = manifest.start.folder
    with suppress(re.error):  # Whoever shows the files must mask what the run itself would.
        add_patterns(manifest.secret_patterns)
    return RunFiles(run, manifest, ContentReader(store, repository or find_work_folder()))


def read_manifest(store: FileStore, run_id: str) -> Manifest | None:
    """Return a run's manifest; None if it has none, or has not written its first line yet."""
    path = store.manifest_path(run_id)
    if not os.path.isfile(path) or not os.path.getsize(path):
        return None

    def read_part(part_id: str) -> bytes:
        try:
            _, data = store.read(part_id)
        except FileNotFoundError:
            missing = store.object_path(part_id)
            raise DamagedStoreError(f"the file store is damaged: {missing} is missing") from None
        return data

    with open(path, "rb") as file:
        return ManifestDecoder(path, read_part, store.secret_ids()).decode(file)


def _files_in_pack(
    run: RecordedRun, journal: PackedJournal, repository: str | None
) -> RunFiles | None:
    part = journal.pack.parts.get(("files", run.run_id))
    if part is None:
        return None
    packed = PackedContents(journal.path, journal.pack.parts.get(("contents", "")))
    with part.open() as file:
        manifest = ManifestDecoder(journal.path, _no_part, secret_ids=set()).decode(file)
    return RunFiles(run, manifest, ContentReader(packed, repository or find_work_folder()))


def _no_part(part_id: str) -> bytes:
    raise ValueError("a pack has its tables in their lines")


def required_files(run: RecordedRun, repository: str | None = None) -> RunFiles:
    """Like `files_of`, but raise a `FilesError` that says why a run has no files."""
    files = files_of(run, repository)
    if files:
        return files
    starts = list(run.events(START_EVENT))
    if not starts:
        raise FilesError(
            f"{run.run_id} recorded no files. They are recorded inside a git work tree, and"
            " elsewhere with SFA_LOGGING_RECORDFILES=1"
        )
    if starts[-1].get("error"):
        raise FilesError(f"{run.run_id} could not record its files: {starts[-1]['error']}")
    if isinstance(run.journal, PackedJournal):
        raise FilesError(f"{run.journal.path} was packed without the files of {run.run_id}")
    store = FileStore(os.path.dirname(run.journal.path))
    raise DamagedStoreError(f"the files of {run.run_id} are missing from {store.path}")
