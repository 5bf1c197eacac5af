"""Measuring the store, and deleting the contents that no run needs any more.

The store is not locked, so a recorder never waits for pruning. A recorder sets the time of each
object that it uses, and has a marker in the store until its manifest names them. Pruning spares
every object that was used since the oldest marker of a living process was made.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress

from sfa_logging._base import locks
from sfa_logging._files.errors import DamagedStoreError
from sfa_logging._files.manifest import OBJECT_ID
from sfa_logging._files.store import FileStore

_ID = re.compile(f'"({OBJECT_ID})"')
_PARTS = re.compile(r'"parts":\[([^]]*)\]')
_STALE_MARKER_SECONDS = 3600  # No look takes this long, so its process was killed.
_CLOCK_TICK_SECONDS = 0.016
_DOOMED = ".deleting"


def ids_needed_by(store: FileStore, manifest_path: str, parts: dict[str, list[str]]) -> set[str]:
    """Return every id that a manifest names, even a damaged one. `parts` is a cache."""
    try:
        with open(manifest_path, encoding="ascii", errors="replace") as file:
            text = file.read()
    except FileNotFoundError:
        return set()
    needed = set(_ID.findall(text))
    for part_list in _PARTS.findall(text):
        for part_id in _ID.findall(part_list):
            if part_id not in parts:
                parts[part_id] = _ids_in_part(store, part_id)
            needed.update(parts[part_id])
    return needed


def _ids_in_part(store: FileStore, part_id: str) -> list[str]:
    try:
        _, data = store.read(part_id)
    except (FileNotFoundError, DamagedStoreError):
        return []
    return _ID.findall(data.decode("ascii", "replace"))


def _files_in(folder: str) -> dict[str, os.stat_result]:
    found = {}
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if entry.is_file(follow_symlinks=False):
                    found[entry.name] = entry.stat(follow_symlinks=False)
    return found


def _run_id_of(name: str) -> str:
    return os.path.splitext(name)[0]


def bytes_by_run(store: FileStore) -> dict[str, int]:
    """Return what each run takes in the store.

    Shared contents count for the last run that needs them, since they go when that one does.
    """
    unclaimed = _files_in(store.objects_folder)
    manifests = _files_in(store.manifests_folder)
    parts: dict[str, list[str]] = {}
    sizes: dict[str, int] = {}
    for name in sorted(manifests, key=lambda name: -manifests[name].st_mtime_ns):
        size = manifests[name].st_size
        if name.endswith(".jsonl"):
            path = os.path.join(store.manifests_folder, name)
            for content_id in ids_needed_by(store, path, parts) & unclaimed.keys():
                size += unclaimed.pop(content_id).st_size
        sizes[_run_id_of(name)] = sizes.get(_run_id_of(name), 0) + size
    return sizes


def remove_runs(store: FileStore, run_ids: Iterable[str]) -> None:
    """Delete some runs' manifests and bundles. Their contents wait for `remove_unneeded`."""
    if not os.path.isdir(store.manifests_folder):
        return
    for run_id in run_ids:
        for path in (store.bundle_path(run_id), store.manifest_path(run_id)):
            with suppress(FileNotFoundError):
                os.unlink(path)


def runs_without_journal(store: FileStore) -> list[str]:
    """Return the runs whose journal somebody has deleted."""
    journal_folder = os.path.dirname(store.path)
    run_ids = {_run_id_of(name) for name in _files_in(store.manifests_folder) if name[0] != "."}
    return [one for one in run_ids if not os.path.lexists(f"{journal_folder}{os.sep}{one}.jsonl")]


def remove_unneeded(store: FileStore) -> None:
    """Delete the objects that no manifest names and no look in progress has used."""
    if not os.path.isdir(store.objects_folder):
        return
    cutoff_ns = _start_of_oldest_look(store)
    unneeded = _files_in(store.objects_folder)
    parts: dict[str, list[str]] = {}
    for name in _files_in(store.manifests_folder):
        if name.endswith(".jsonl"):
            path = os.path.join(store.manifests_folder, name)
            for content_id in ids_needed_by(store, path, parts):
                unneeded.pop(content_id, None)
    for name, status in unneeded.items():
        with suppress(FileNotFoundError):  # Another process is pruning too.
            if name.endswith(_DOOMED):  # That one may have been killed. The next pruning decides.
                path = store.object_path(name)
                os.replace(path, path.removesuffix(_DOOMED))
            elif status.st_mtime_ns < cutoff_ns:
                _remove_unless_used(store.object_path(name), cutoff_ns)


def _start_of_oldest_look(store: FileStore) -> int:
    """Return when the oldest recorder that is still writing began, or now if there is none.

    The time is in nanoseconds, by the file system's own clock. Stale markers are deleted.
    """
    try:
        time.sleep(_CLOCK_TICK_SECONDS)  # so that what was used until now counts as older
        with store.writing():  # Our own marker shows the file system's time.
            markers = _files_in(store.markers_folder)
        latest_ns = max(status.st_mtime_ns for status in markers.values())
    except OSError:  # Pruning must work on a full disk, where no marker can be made.
        markers = _files_in(store.markers_folder)
        latest_ns = time.time_ns() - 2 * 10**9
    oldest_ns = latest_ns
    for name, status in markers.items():
        path = os.path.join(store.markers_folder, name)
        if latest_ns - status.st_mtime_ns > _STALE_MARKER_SECONDS * 10**9:
            with suppress(FileNotFoundError):
                os.unlink(path)
        elif locks.is_held(path):  # If not, its process was killed, or has stored nothing yet.
            oldest_ns = min(oldest_ns, status.st_mtime_ns)
    return oldest_ns


def _remove_unless_used(path: str, cutoff_ns: int) -> None:
    """Delete an object, unless a recorder has used it since the cutoff.

    It is moved aside first. A recorder has then either set its time, or stores it anew.
    """
    doomed = path + _DOOMED
    os.replace(path, doomed)
    if os.stat(doomed).st_mtime_ns < cutoff_ns:
        os.unlink(doomed)
    else:
        os.replace(doomed, path)
