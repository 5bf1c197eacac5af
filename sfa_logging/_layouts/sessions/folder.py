"""Finding a session's one folder, and knowing which runs share it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from sfa_logging._base.clock import format_timestamp
from sfa_logging._base.documents import write_json
from sfa_logging._base.files import claim_folder, make_folders, open_private, safe_name
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.sessions.index import Index
from sfa_logging._masking.values import to_json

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


def join_session(directory: str, run: RecordedRun) -> tuple[str, bool]:
    """Return the name of the folder of a run's session, and whether the run is its first."""
    index, start = sessions_index(directory), f"{safe_name(run.session_id[:8]) or 'session'}-"
    make_folders(directory)
    with index.file.lock:
        candidates = (name for name in os.listdir(directory) if name.startswith(start))
        found = next((name for name in candidates if _is_of(directory, name, run)), None)
        date = format_timestamp(run.start_time)[:10]
        folder = SessionFolder(directory, found or claim_folder(directory, start + date), run)
        folder.enter(index)
    return folder.name, found is None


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

    def enter(self, index: Index) -> None:
        if not is_session(self.path):
            entry = self.describe()
            if not any(index.having("path", self.name)):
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
