"""The files that a recorded run has changed, which the tools of its replay will find changed."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.stored import layouts_of

_MOST_SEEN, _MOST_NAMED = 20_000, 3
_CHANGED_BY_READING = (".git", "__pycache__")


def advice_on_leftovers(run: RecordedRun, folder: str, log_path: str) -> str | None:
    """Say so if the working folder has files that were last written during a run in it."""
    if run.process.get("cwd") != folder:
        return None
    own = (os.path.dirname(log_path), log_path, *(layout.place for layout in layouts_of(run)))
    changed = []
    for entry in islice(_entries(folder, {*own, os.path.dirname(run.journal.path)}), _MOST_SEEN):
        with suppress(OSError):
            if entry.is_file() and run.start_time <= entry.stat().st_mtime <= (run.end_time or 0):
                changed.append(os.path.relpath(entry.path, folder))
    if not changed:
        return None
    changed.sort(key=lambda path: (path.startswith("."), path))
    more = f" and {len(changed) - _MOST_NAMED} more" if changed[_MOST_NAMED:] else ""
    return (
        f"the recorded run changed {', '.join(changed[:_MOST_NAMED])}{more}. If the agent reads"
        " its folder, first put that back as it was, or add --match order"
    )


def _entries(top: str, passed_over: set[str]) -> Iterator[os.DirEntry[str]]:
    """The nearest come first, since a folder such as `node_modules` may use up the search."""
    folders = deque([top])
    while folders:
        with suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                if entry.name not in _CHANGED_BY_READING and entry.path not in passed_over:
                    yield entry
                    folders += [entry.path] if entry.is_dir(follow_symlinks=False) else []
