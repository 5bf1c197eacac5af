"""Pruning without being asked, in small steps, as runs end.

An index beside the journals keeps each run's time, size and parent, so that no run is measured
twice. It may be deleted at any time.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

from sfa_logging._base import locks, settings
from sfa_logging._base.documents import replacing
from sfa_logging._base.runtime import monotonic, now, report
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._files.pruning import bytes_by_run, remove_unneeded
from sfa_logging._journal.file import Journal, JournalError, journal_folder, list_journals
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.fold import first_event
from sfa_logging._journal.labels import LabelsError, RunLabels, read_labels
from sfa_logging._layouts.retention import (
    StoredRun,
    choose_expired,
    delete_runs,
    measure,
    size_of,
    store_beside,
)

_Item = TypeVar("_Item")
_STEP_SECONDS = 0.04  # for measuring, and again for deleting
_BATCH = 25  # runs between two looks at the clock
_SERVERS_SHARE = 0.02  # the most of a server's time that pruning may take
_SMALL_INDEX = 20_000  # bytes, or some 400 runs
_REST_PER_BYTE = 0.0001  # seconds, which makes it a step in 100 seconds at 20,000 runs
_SECONDS_PER_DAY = 86_400


class AutoPrune:
    """Keeps the recorded runs within a size and an age. A limit of 0 or None is none."""

    def __init__(self, megabytes: float | None, days: float | None) -> None:
        self._megabytes = megabytes
        self._days = days
        self._next_step = 0.0  # the earliest time for a step after an invocation

    def after_run(self, log_path: str, run_id: str, is_invocation: bool) -> None:
        """Take one short step, unless it is too soon or another process is taking one."""
        if settings.is_replaying():  # The run that it is reading may well be the oldest.
            return
        began = monotonic()
        index_path = journal_folder(log_path) + ".sizes"
        if (is_invocation and began < self._next_step) or _is_resting(index_path):
            return
        try:
            with locks.holding(index_path + ".lock", 0):
                self._step(RunFinder(log_path), index_path, run_id)
        except TimeoutError:
            pass  # Another process has the lock.
        except (OSError, LabelsError) as error:
            report("prune recorded runs", error)
        self._next_step = began + (monotonic() - began) / _SERVERS_SHARE

    def _step(self, finder: RunFinder, index_path: str, own_id: str) -> None:
        """Measure some runs that the index lacks, delete some that have expired, and save it."""
        paths = list_journals(finder.log_path)
        known = {run.run_id: run for run in _read_index(index_path) if run.run_id in paths}
        # Oldest first, so that while some are unknown, no known run goes before an older one.
        unknown = sorted(paths.keys() - known.keys(), key=lambda name: _rough_time(name, paths))
        running, unmeasured = _measure_some(finder, unknown, paths, known)
        store = store_beside(finder)
        file_sizes = {}
        if self._megabytes:
            file_sizes = bytes_by_run(store)
        measured = {run_id: run.with_files(file_sizes) for run_id, run in known.items()}
        running = [run.with_files(file_sizes) for run in running]
        expired = self._choose(measured, running, unmeasured, own_id, paths, read_labels(finder))
        is_complete = _delete_some(finder, expired, known)
        if expired:
            remove_unneeded(store)
        _write_index(index_path, known)
        if unmeasured or not is_complete:
            os.utime(index_path, (0, 0))  # The next step is then due at once.

    def _choose(
        self,
        known: dict[str, StoredRun],
        running: list[StoredRun],
        unmeasured: list[str],
        own_id: str,
        paths: dict[str, str],
        labels: RunLabels,
    ) -> list[StoredRun]:
        """Return the runs that have expired.

        `choose_expired` spares running runs, so any run that must stay is given to it as running:
        our own, the newest, and those that are unmeasured or may be the parent of one.
        """
        ended = [run for run in known.values() if run.time]
        spared = {own_id}
        if ended:
            spared.add(max(ended, key=lambda run: run.time).run_id)
        if unmeasured:  # A run that ended after one of these began may be its parent.
            first_start = _rough_time(unmeasured[0], paths)
            spared.update(run.run_id for run in ended if run.time >= first_start)
        runs = [run._replace(is_running=run.run_id in spared) for run in ended] + running
        for run_id in paths.keys() - {run.run_id for run in runs}:
            runs.append(_unknown_run(run_id)._replace(is_running=True))
        before = None
        if self._days:
            before = now() - self._days * _SECONDS_PER_DAY
        max_size = None
        if self._megabytes:
            max_size = self._megabytes * MEGABYTE
        return choose_expired(runs, before=before, max_size=max_size, labels=labels)


def _measure_some(
    finder: RunFinder, run_ids: list[str], paths: dict[str, str], known: dict[str, StoredRun]
) -> tuple[list[StoredRun], list[str]]:
    """Measure runs until the step's time is up, and add those that have ended to `known`.

    Return the running ones, and the ids that were not reached.
    """
    running = []
    count = 0
    for batch in _batches_in_time(run_ids):
        count += len(batch)
        for run_id in batch:
            path = paths[run_id]
            size = size_of([path])
            # An empty file counts as running: its writer may not yet have taken its lock.
            if size == 0 or Journal(path).has_writer():
                run = _unknown_run(run_id)._replace(is_running=True, sizes={"all": size})
                running.append(run._replace(parent_id=_parent(path)))
            else:
                known[run_id] = measure(finder, run_id, path) or _unknown_run(run_id)
    return running, run_ids[count:]


def _delete_some(finder: RunFinder, expired: list[StoredRun], known: dict[str, StoredRun]) -> bool:
    """Delete runs, and take them out of `known`. Tell whether there was time for all."""
    count = 0
    for batch in _batches_in_time(expired):
        count += len(batch)
        for run in batch:  # One that stays is measured again.
            del known[run.run_id]
        for run, error in delete_runs(finder, batch):
            if error:
                report(f"prune {run.run_id}", error, topic="prune a run")
                known[run.run_id] = _unknown_run(run.run_id)  # so that not every run tries again
    return count == len(expired)


def _parent(path: str) -> str | None:
    """Return the id of the parent that a running run is pruned with; None for an invocation."""
    with suppress(OSError, JournalError):
        _, start = first_event(Journal(path).events(), path)
        if not start["process"].get("invocation"):
            parent_id: str | None = start.get("parentRunId")
            return parent_id
    return None


def _unknown_run(run_id: str) -> StoredRun:
    """Return the entry for a file that is left alone. It takes no room, and has no time."""
    return StoredRun(run_id, agent="", time=0, cost=None, is_running=False, sizes={})


def _is_resting(index_path: str) -> bool:
    """Tell whether the last step of pruning is too recent for another.

    A step takes longer the more runs there are, so steps are then further apart.
    """
    try:
        status = os.stat(index_path)
    except OSError:
        return False
    rest_seconds = (status.st_size - _SMALL_INDEX) * _REST_PER_BYTE
    return 0 <= now() - status.st_mtime < rest_seconds


def _batches_in_time(work: list[_Item]) -> Iterator[list[_Item]]:
    """Yield the work in batches until the time for a step is up, and at least one."""
    deadline = monotonic() + _STEP_SECONDS
    for start in range(0, len(work), _BATCH):
        yield work[start : start + _BATCH]
        if monotonic() > deadline:
            return


def _read_index(index_path: str) -> list[StoredRun]:
    """Return the runs that the index lists; none if the file is missing or broken."""
    with suppress(OSError, ValueError, TypeError, OverflowError), open(index_path, "rb") as file:
        return [_from_row(*row) for row in json.load(file)]
    return []


def _from_row(run_id: object, time: float, size: int, parent_id: object = None) -> StoredRun:
    run = _unknown_run(str(run_id))._replace(time=float(time), sizes={"all": int(size)})
    if parent_id is None:
        return run
    return run._replace(parent_id=str(parent_id))


def _write_index(index_path: str, known: dict[str, StoredRun]) -> None:
    rows = []
    for run in known.values():
        row = [run.run_id, run.time, run.size]
        if run.parent_id:
            row.append(run.parent_id)
        rows.append(row)
    with replacing(index_path) as file:
        file.write(json.dumps(rows))


def _rough_time(run_id: str, paths: dict[str, str]) -> float:
    """Return about when a run took place, in Unix seconds.

    A generated id ends in its time, which is quicker to read than that of the file.
    """
    nanoseconds = run_id[-19:]
    if nanoseconds.isdecimal() and len(run_id) > 19:
        return int(nanoseconds) / 1e9
    with suppress(OSError):
        return os.path.getmtime(paths[run_id])
    return 0
