"""A manifest: how one run found its work folder, and what each look found changed.

A look is one inspection of the work folder during a run, such as before an LLM call.

The manifest is JSONL, and `docs/files.rst` describes it. A pack carries the same lines, so reading
trusts nothing in them.
"""

from __future__ import annotations

import json
import math
import re
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from sfa_logging._files.entries import LINK_MODE, Differences, FileEntry, Omission
from sfa_logging._files.errors import DamagedStoreError, FilesError
from sfa_logging._files.repository import GitState, is_recorded_ref

VERSION = 1
START_EVENT = "files.start"  # in the journal, after the first look
OBJECT_ID = "[0-9a-f]{64}|[0-9a-f]{40}"
_MOST_INLINE_ROWS = 16
# Names that a file system of Windows or macOS takes for `.git`.
_GIT_NAME = r"(?i)(\.git|git~1)[. ]*"
_IGNORED_BY_MACOS = "[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]"
# Surrogates, apart from those that stand for the bytes of a name that is not UTF-8.
_UNENCODABLE = "[\ud800-\udc7f\udd00-\udfff]"

Line = dict[str, Any]
StorePart = Callable[[bytes], str]  # stores a part of a table, and returns its id
ReadPart = Callable[[str], bytes]


class RunStart(NamedTuple):
    """The first look. `files` has the paths that are not as the commit `git.head` has them."""

    time: float
    folder: str
    session_id: str
    umask: int
    git: GitState | None
    files: Differences
    subfolder: str = ""  # the way from the work tree's root to the folder
    replay_of: str | None = None
    is_scratch: bool = False


class Look(NamedTuple):
    """A later look that found something. `git` is None if the repository stands as before."""

    time: float
    changes: dict[str, tuple[FileEntry | None, FileEntry | None]]  # before and after
    git: GitState | None
    commit_objects: list[str]  # the objects of the run's new commits that the store has
    is_of_ignored: bool = False  # whether it has the ignored files that a live replay wrote


class Manifest:
    """All lines of a manifest. `stop_time` is when the folder was last known, if that was early."""

    def __init__(self, start: RunStart) -> None:
        self.start = start
        self.looks: list[Look] = []
        self.end_time: float | None = None
        self.stop_time: float | None = None
        self.stop_reason: str | None = None
        self.secret_patterns: list[str] = []
        self.unshown_ids: set[str] = set()  # Git has these contents, and they hold a secret.

    def stop_after_last_look(self, reason: str) -> None:
        self.stop_reason = reason
        self.stop_time = self.start.time
        if self.looks:
            self.stop_time = self.looks[-1].time


def _is_usable_name(text: str) -> bool:
    """Tell whether a text can be given to the system, as a path or as an argument of git."""
    if sys.platform != "win32" and re.search(_UNENCODABLE, text):
        return False
    return "\0" not in text


def is_safe_path(path: str) -> bool:
    """Tell whether a path stays among the plain files of the folder that it is joined to."""
    if not _is_usable_name(path) or (sys.platform == "win32" and ("\\" in path or ":" in path)):
        return False
    for name in path.removesuffix("/").split("/"):
        if name in ("", ".", ".."):
            return False
        visible = re.sub(_IGNORED_BY_MACOS, "", name)
        if re.fullmatch(_GIT_NAME, visible):
            return False
    return True


def encode_line(line: Mapping[str, object]) -> bytes:
    return json.dumps(line, separators=(",", ":")).encode() + b"\n"


class ManifestEncoder:
    """Makes the lines. Without `store_part`, as for a pack, every table stands in its line."""

    def __init__(self, store_part: StorePart | None = None) -> None:
        self._store_part = store_part

    def start(self, start: RunStart) -> Line:
        return {
            "v": VERSION,
            "type": "start",
            "time": start.time,
            "folder": start.folder,
            "subfolder": start.subfolder,
            "sessionId": start.session_id,
            "replayOf": start.replay_of,
            "scratch": start.is_scratch,
            "umask": f"{start.umask:03o}",
            "git": self._git(start.git),
            "files": self._entries(start.files),
        }

    def look(self, look: Look) -> Line:
        changes = {}
        for path, (before, after) in look.changes.items():
            changes[path] = [_encode_entry(before), _encode_entry(after)]
        line: Line = {"type": "look", "time": look.time, "changes": changes}
        if look.git:
            line["git"] = self._git(look.git)
        if look.commit_objects:
            line["commitObjects"] = look.commit_objects
        if look.is_of_ignored:
            line["ignored"] = True
        return line

    def _git(self, git: GitState | None) -> Line | None:
        if git is None:
            return None
        return {
            "head": git.head,
            "branch": git.branch,
            "refs": self._table(git.refs),
            "staged": self._entries(git.staged),
        }

    def _entries(self, entries: Differences) -> Line:
        return self._table({path: _encode_entry(entry) for path, entry in entries.items()})

    def _table(self, rows: Mapping[str, object]) -> Line:
        """Split a large table by the hash of its keys, so that the next run shares most parts."""
        if self._store_part is None or len(rows) <= _MOST_INLINE_ROWS:
            return {"rows": rows}
        part_count = 1 << math.isqrt(len(rows)).bit_length()
        parts: list[dict[str, object]] = [{} for _ in range(part_count)]
        for key in sorted(rows):
            number = zlib.crc32(key.encode("utf-8", "surrogatepass")) % part_count
            parts[number][key] = rows[key]
        return {"parts": [self._store_part(encode_line(part)) for part in parts if part]}


def _encode_entry(entry: FileEntry | None) -> Line | None:
    if entry is None:
        return None
    fields: Line = {}
    if entry.mode:
        fields["mode"] = f"{entry.mode:o}"
    if entry.content_id:
        fields["id"] = entry.content_id
    if entry.omission:
        fields["omitted"] = entry.omission.value
    if entry.stamp:
        fields["stamp"] = entry.stamp
    if entry.is_masked:
        fields["masked"] = True
    return fields


class ManifestDecoder:
    """Reads the lines. `source` names them in messages, and `secret_ids` count as not stored."""

    def __init__(self, source: str, read_part: ReadPart, secret_ids: set[str]) -> None:
        self._source = source
        self._read_part = read_part
        self._secret_ids = secret_ids

    def decode(self, lines: Iterable[bytes]) -> Manifest:
        """Read up to the first damaged line. Raises `FilesError` if that is the very first."""
        manifest = None
        for text in lines:
            if not text.endswith(b"\n"):  # It is being written, or the disk was full.
                break
            if not text.strip():
                continue
            try:
                line = json.loads(text)
                if manifest is None:
                    manifest = Manifest(self._start(line))
                else:
                    self._add(manifest, line)
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
                if manifest:
                    manifest.stop_after_last_look(f"{self._source} has a damaged line")
                break
        if manifest is None:
            raise DamagedStoreError(f"the list of files in {self._source} is damaged")
        return manifest

    def _start(self, line: Line) -> RunStart:
        if line["v"] > VERSION:
            raise FilesError(f"{self._source} is from a newer sfa-logging (files {line['v']})")
        replay_of = None
        if line["replayOf"]:
            replay_of = _checked_name(line["replayOf"])
        return RunStart(
            time=_time_of(line),
            folder=_checked_name(line["folder"]),
            session_id=str(line["sessionId"]),
            umask=int(line["umask"], 8) & 0o777,
            git=self._git(line["git"]),
            files=self._entries(line["files"]),
            subfolder=_checked_name(line["subfolder"]),
            replay_of=replay_of,
            is_scratch=bool(line["scratch"]),
        )

    def _add(self, manifest: Manifest, line: Line) -> None:
        if line["type"] == "look":
            changes = {}
            for path, (before, after) in line["changes"].items():
                changes[self._path(path)] = self._entry(before), self._entry(after)
            objects = [_checked_id(one) for one in line.get("commitObjects", ())]
            git = self._git(line.get("git"))
            is_of_ignored = bool(line.get("ignored"))
            manifest.looks.append(Look(_time_of(line), changes, git, objects, is_of_ignored))
        elif line["type"] == "masking":
            manifest.secret_patterns += map(str, line.get("patterns", ()))
            manifest.unshown_ids.update(map(_checked_id, line.get("ids", ())))
        elif line["type"] == "stop":
            manifest.stop_time = _time_of(line)
            manifest.stop_reason = str(line["reason"])
        elif line["type"] == "end":
            manifest.end_time = _time_of(line)

    def _git(self, fields: Line | None) -> GitState | None:
        if fields is None:
            return None
        refs = {}
        for name, target in self._table(fields["refs"]).items():
            if is_recorded_ref(name) and _is_usable_name(name):
                refs[name] = _checked_id(target)
        head = None
        if fields["head"] is not None:
            head = _checked_id(fields["head"])
        branch = None
        if fields["branch"] is not None:
            branch = _checked_name(fields["branch"])
        return GitState(head, branch, refs, self._entries(fields["staged"]))

    def _entries(self, table: Line) -> Differences:
        rows = self._table(table)
        return {self._path(path): self._entry(fields) for path, fields in rows.items()}

    def _table(self, table: Line) -> Line:
        rows: Line = dict(table.get("rows", {}))
        for part_id in table.get("parts", ()):
            rows.update(json.loads(self._read_part(_checked_id(part_id))))
        return rows

    def _path(self, path: str) -> str:
        if not is_safe_path(path):
            raise FilesError(
                f"{self._source} names {path!r}, which is no plain file of the work folder;"
                " its files are not used"
            )
        return path

    def _entry(self, fields: Line | None) -> FileEntry | None:
        if fields is None:
            return None
        mode = int(fields.get("mode", "0"), 8)
        if mode and mode != LINK_MODE:
            mode = stat.S_IFREG | (mode & 0o777)
        if "omitted" in fields:
            stamp = None
            if "stamp" in fields:
                stamp = str(fields["stamp"])
            return FileEntry(mode, omission=Omission(fields["omitted"]), stamp=stamp)
        content_id = _checked_id(fields["id"])
        if content_id in self._secret_ids:
            return FileEntry(mode, omission=Omission.SECRET, stamp="withdrawn")
        return FileEntry(mode, content_id, is_masked=bool(fields.get("masked")))


def _checked_id(value: str) -> str:
    if not re.fullmatch(OBJECT_ID, value):
        raise ValueError("not an object id")
    return value


def _checked_name(value: object) -> str:
    if not isinstance(value, str) or not _is_usable_name(value):
        raise ValueError("not a name")
    return value


def _time_of(line: Line) -> float:
    if not 0 <= line["time"] < 10**12:
        raise ValueError("not a time")
    return float(line["time"])
