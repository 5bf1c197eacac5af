"""The one folder that all runs of a session share: finding it, and joining it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from sfa_logging._base.documents import write_json
from sfa_logging._base.files import claim_folder, make_folders, open_private, safe_name
from sfa_logging._base.text import format_timestamp, to_json
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.sessions.index import JsonlIndex, sessions_index

_SESSION_LINE = re.compile(rb'"sessionId":("(?:[^"\\]|\\.)*"),"path":"([\w.-]+)"')
_DESCRIPTION = "session.json"
_MEMBERS = ".runs"  # an empty file for each run, so that the last to leave can remove the folder
_SHARED_FILES = re.compile(
    r"session\.json|(requests\.jsonl|(gateway|errors)[\dT_-]*\.log)(\.lock)?"
)


def is_session(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, _DESCRIPTION))


class SessionNames:
    """Finds the name of each session's folder.

    It reads only the lines that `sessions.jsonl` has gained, so a server does not slow down as its
    sessions pile up.
    """

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._index = sessions_index(directory)
        self._last_numbers: dict[str, int] = {}  # by the name that they are added to
        self._forget()

    def _forget(self) -> None:
        self._offset = 0  # how far the index has been read
        self._last_line = b""
        self._names: dict[bytes, str] = {}  # by the session id in JSON
        self._listed: set[str] = set()
        self._unlisted: set[str] | None = None  # The index may have been deleted or edited.

    def join(self, run: RecordedRun) -> tuple[str, bool]:
        """Enter a run in its session's folder, which is made if there is none.

        Return the folder's name, and whether the run is its first.
        """
        prefix = f"{safe_name(run.session_id[:8]) or 'session'}-"
        make_folders(self._directory)
        with self._index.file.lock:
            self._read_new_lines()
            name = self._find(prefix, run.session_id)
            if name is None:
                date = format_timestamp(run.start_time)[:10]
                name = self._claim(prefix + date)
            folder = SessionFolder(self._directory, name, run)
            is_first = not is_session(folder.path)
            folder.enter(self._index, is_listed=name in self._listed)
        return folder.name, is_first

    def _read_new_lines(self) -> None:
        try:
            with open(self._index.file.path, "rb") as file:
                file.seek(self._offset - len(self._last_line))
                if file.read(len(self._last_line)) != self._last_line:  # It has been rewritten.
                    self._forget()
                    file.seek(0)
                for line in file:
                    self._take_line(line)
        except FileNotFoundError:
            self._forget()

    def _take_line(self, line: bytes) -> None:
        self._offset += len(line)
        self._last_line = line
        entry = _SESSION_LINE.search(line)
        if entry:
            name = entry[2].decode()
            self._names[entry[1]] = name
            self._listed.add(name)

    def _find(self, prefix: str, session_id: str) -> str | None:
        """Return the name of a session's folder, also if the index does not list it."""
        if self._unlisted is None:
            self._unlisted = set(os.listdir(self._directory)) - self._listed
        for name in self._unlisted:
            folder = os.path.join(self._directory, name)
            if name.startswith(prefix) and _belongs_to(folder, session_id):
                return name
        return self._names.get(to_json(session_id).encode())

    def _claim(self, stem: str) -> str:
        """Make a new folder named `stem`, with a number if that is taken, and return its name.

        Unlike `claim_folder` alone, it does not try again the numbers that we know to be taken.
        """
        name = stem
        while name in self._listed or os.path.lexists(os.path.join(self._directory, name)):
            number = self._last_numbers.get(stem, 1) + 1
            self._last_numbers[stem] = number
            name = f"{stem}-{number}"
        return os.path.basename(claim_folder(self._directory, name))


def _belongs_to(folder: str, session_id: str) -> bool:
    path = os.path.join(folder, _DESCRIPTION)
    with suppress(OSError, ValueError, LookupError, TypeError), open(path, "rb") as file:
        return to_json(json.load(file)["sessionId"]) == to_json(session_id)
    return False


class SessionFolder:
    """A session's folder, as one of its runs sees it. Changes need the lock of `sessions.jsonl`."""

    def __init__(self, directory: str, name: str, run: RecordedRun) -> None:
        self.name = safe_name(os.path.basename(name)) or "session"
        self.path = os.path.join(directory, self.name)
        self.marker = os.path.join(_MEMBERS, os.path.basename(run.run_id))
        self._run = run

    def enter(self, index: JsonlIndex, *, is_listed: bool) -> None:
        """Mark the run as a member. If it is the first, describe the session and list it."""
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
        """Tell whether this run is the session's only member. If that is unknown, it is not."""
        with suppress(OSError), os.scandir(os.path.join(self.path, _MEMBERS)) as entries:
            own = os.path.basename(self.marker)
            return all(entry.name == own for entry in islice(entries, 2))
        return not os.path.lexists(self.path)

    def shared_files(self) -> Iterator[str]:
        """Name the files of ours that belong to the whole session."""
        with suppress(OSError):
            yield from filter(_SHARED_FILES.fullmatch, os.listdir(self.path))
