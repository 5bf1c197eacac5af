"""Finding other agents that worked in a run's folder at the same time."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from sfa_logging._files.reading import RunFiles
from sfa_logging._files.store import FileStore
from sfa_logging._journal.file import Journal

_LONGEST_START_LINE = 1 << 20


class FolderUser(NamedTuple):
    """A run that recorded the user's own folder, and not a scratch copy of it."""

    run_id: str
    session_id: str
    start_time: float
    is_running: bool


def runs_in_folder(store: FileStore, folder: str, since: float) -> Iterator[FolderUser]:
    """Yield the runs that are running in a folder, or were still at work there at a time."""
    for name in sorted(os.listdir(store.manifests_folder)):
        run_id, suffix = os.path.splitext(name)
        journal = Journal(os.path.join(os.path.dirname(store.path), name))
        path = store.manifest_path(run_id)
        with suppress(OSError, ValueError, LookupError, TypeError):  # Pruned, or damaged.
            is_running = journal.has_writer()
            if suffix != ".jsonl" or not (is_running or os.path.getmtime(path) >= since):
                continue
            with open(path, "rb") as file:
                start = json.loads(file.readline(_LONGEST_START_LINE))
            if start["folder"] == folder and not start["scratch"]:
                yield FolderUser(run_id, start["sessionId"], float(start["time"]), is_running)


def shared_folder_notice(files: RunFiles) -> str | None:
    """Say which runs of other sessions may have made some of a run's changes, if any may."""
    start = files.manifest.start
    if files.store is None or start.is_scratch or not files.manifest.looks:
        return None
    last_look = files.manifest.looks[-1].time
    others = []
    for other in runs_in_folder(files.store, files.folder, start.time):
        if other.session_id != start.session_id and other.start_time < last_look:
            others.append(other.run_id)
    if not others:
        return None
    return (
        f"{', '.join(others[:3])} worked in this folder at the same time,"
        " and may have made some of these changes"
    )


def running_in_folder(files: RunFiles) -> list[str]:
    """Return the runs that are at work in a run's folder now, apart from this process's callers."""
    if files.store is None:
        return []
    own_session = os.environ.get("SFA_SESSION_ID")
    users = runs_in_folder(files.store, files.folder, math.inf)
    return [user.run_id for user in users if user.session_id != own_session]
