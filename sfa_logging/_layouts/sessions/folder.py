"""The files that runs share: a session's one folder, and the indexes of lines."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from sfa_logging._base.clock import format_timestamp
from sfa_logging._base.documents import replacing, write_json
from sfa_logging._base.files import claim_folder, make_folders, open_private, safe_name
from sfa_logging._base.text import to_json
from sfa_logging._journal.model import RecordedRun
from sfa_logging._log.writing import SharedFile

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


_SESSION_LINE = re.compile(rb'"sessionId":("(?:[^"\\]|\\.)*"),"path":"([\w.-]+)"')
_DESCRIPTION = "session.json"
_MEMBERS = ".runs"  # an empty file for each run, so that the last to leave can remove the folder
_SHARED_FILES = re.compile(
    r"session\.json|(requests\.jsonl|(gateway|errors)[\dT_-]*\.log)(\.lock)?"
)


def sessions_index(directory: str) -> Index:
    return Index(os.path.join(directory, "sessions.jsonl"))


def errors_index(directory: str) -> Index:
    return Index(os.path.join(directory, "errors.jsonl"))


def is_session(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, _DESCRIPTION))


class SessionNames:
    """Finds each session's folder at a flat cost, by reading on in `sessions.jsonl`."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._index = sessions_index(directory)
        self._numbers: dict[str, int] = {}
        self._forget()

    def _forget(self) -> None:
        self._read_to, self._last_read = 0, b""
        self._names: dict[bytes, str] = {}  # by the session id in JSON
        self._listed: set[str] = set()
        self._unlisted: set[str] | None = None  # The index may have been deleted or edited.

    def join(self, run: RecordedRun) -> tuple[str, bool]:
        """Return the name of the folder of a run's session, and whether the run is its first."""
        start = f"{safe_name(run.session_id[:8]) or 'session'}-"
        make_folders(self._directory)
        with self._index.file.lock:
            self._read_on()
            listed = self._names.get(to_json(run.session_id).encode())
            if self._unlisted is None:
                self._unlisted = set(os.listdir(self._directory)) - self._listed
            others = (name for name in self._unlisted if name.startswith(start))
            found = next((name for name in others if _is_of(self._directory, name, run)), listed)
            name = found or self._claim(start + format_timestamp(run.start_time)[:10])
            folder = SessionFolder(self._directory, name, run)
            is_first = not is_session(folder.path)
            folder.enter(self._index, is_listed=name in self._listed)
        return folder.name, is_first

    def _read_on(self) -> None:
        try:
            with open(self._index.file.path, "rb") as file:
                file.seek(self._read_to - len(self._last_read))
                if file.read(len(self._last_read)) != self._last_read:  # It has been rewritten.
                    self._forget()
                    file.seek(0)
                for line in file:
                    self._read_to, self._last_read = self._read_to + len(line), line
                    if entry := _SESSION_LINE.search(line):
                        self._names[entry[1]] = entry[2].decode()
                        self._listed.add(self._names[entry[1]])
        except FileNotFoundError:
            self._forget()

    def _claim(self, stem: str) -> str:
        """Like `claim_folder`, but without trying again the numbers that we know to be taken."""
        name = stem
        while name in self._listed or os.path.lexists(os.path.join(self._directory, name)):
            number = self._numbers[stem] = self._numbers.get(stem, 1) + 1
            name = f"{stem}-{number}"
        return os.path.basename(claim_folder(self._directory, name))


def _is_of(directory: str, name: str, run: RecordedRun) -> bool:
    path = os.path.join(directory, name, _DESCRIPTION)
    with suppress(OSError, ValueError, LookupError, TypeError), open(path, "rb") as file:
        return to_json(json.load(file)["sessionId"]) == to_json(run.session_id)
    return False


class SessionFolder:
    """A session's folder, as one of its runs sees it. Changes need the lock of `sessions.jsonl`."""

    def __init__(self, directory: str, name: str, run: RecordedRun) -> None:
        self.name = safe_name(os.path.basename(name)) or "session"
        self.path = os.path.join(directory, self.name)
        self.marker = os.path.join(_MEMBERS, os.path.basename(run.run_id))
        self._run = run

    def enter(self, index: Index, *, is_listed: bool) -> None:
        if not is_session(self.path):
            entry = self.describe()
            if not is_listed:
                index.add(entry)
        for name in (self.marker, "requests.jsonl"):
            os.close(open_private(os.path.join(self.path, name), os.O_WRONLY))

    def describe(self) -> dict[str, Any]:
        """Write `session.json` with this run as the first, and return its content."""
        run = self._run
        entry = {
            "timestamp": format_timestamp(run.start_time),
            "sessionId": run.session_id,
            "path": self.name,
            "agent": run.agent,
            "version": run.version,
        }
        write_json(os.path.join(self.path, _DESCRIPTION), json.loads(to_json(entry)))
        return entry

    def has_no_other_run(self) -> bool:
        with suppress(OSError), os.scandir(os.path.join(self.path, _MEMBERS)) as entries:
            own = os.path.basename(self.marker)
            return all(entry.name == own for entry in islice(entries, 2))
        return not os.path.lexists(self.path)

    def shared_files(self) -> Iterator[str]:
        """Name the files of ours that belong to the whole session."""
        with suppress(OSError):
            yield from filter(_SHARED_FILES.fullmatch, os.listdir(self.path))
