"""Pruning without being asked, in small steps, as runs end.

A ledger beside the journals keeps each run's time and size, so that no run is measured twice.
It may be deleted at any time.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from sfa_logging._base import locks
from sfa_logging._base.clock import monotonic, now
from sfa_logging._base.diagnostics import report
from sfa_logging._base.documents import replacing
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._journal.file import Journal, journal_folder, list_journals
from sfa_logging._journal.finder import RunFinder
from sfa_logging._layouts.retention import StoredRun, choose_expired, delete_runs, measure, size_of

_Each = TypeVar("_Each")
_STEP_SECONDS = 0.04  # for measuring, and again for deleting
_AT_ONCE = 25
_SERVERS_SHARE = 0.02  # of the time between one invocation's step and the next
_SMALL_LEDGER = 20_000  # bytes, or some 400 runs
_REST_PER_BYTE = 0.0001  # seconds, which makes it a step in 100 seconds at 20,000 runs


class AutoPrune:
    """Keeps the recorded runs within a size and an age. A limit of 0 or None is none."""

    def __init__(self, megabytes: float | None, days: float | None) -> None:
        self._max_size = megabytes * MEGABYTE if megabytes else None
        self._max_age = days * 86_400 if days else None
        self._next_step = 0.0

    def after_run(self, log_path: str, run_id: str, is_invocation: bool) -> None:
        if os.environ.get("SFA_REPLAY"):  # The run that it is reading may well be the oldest.
            return
        began, ledger = monotonic(), journal_folder(log_path) + ".sizes"
        if (is_invocation and began < self._next_step) or _is_resting(ledger):
            return
        try:
            with locks.holding(ledger + ".lock", 0):
                self._step(RunFinder(log_path), ledger, run_id)
        except TimeoutError:
            pass  # Another process is at it.
        except OSError as error:
            report("prune recorded runs", error)
        self._next_step = began + (monotonic() - began) / _SERVERS_SHARE

    def _step(self, finder: RunFinder, ledger: str, own_id: str) -> None:
        paths = list_journals(finder.log_path)
        known = {run.run_id: run for run in _read(ledger) if run.run_id in paths}
        # Oldest first, so that while some are unknown, no known run goes before an older one.
        waiting = sorted(paths.keys() - known.keys(), key=lambda name: _rough_time(name, paths))
        running = []
        for run_id in (each for batch in _in_time(waiting) for each in batch):
            path = paths.pop(run_id)
            # A writer makes its file, then shows itself, and only then writes.
            if not (size := size_of([path])) or Journal(path).has_writer():
                running.append(_stored(run_id, 0, size)._replace(is_running=True))
            else:  # A file that is no journal takes no room, and is never old.
                known[run_id] = measure(finder, run_id, path) or _stored(run_id, 0, 0)
        is_behind = any(run_id in paths for run_id in waiting)
        runs = [run for run in known.values() if run.time]
        spared = {own_id, *(run.run_id for run in sorted(runs, key=lambda run: run.time)[-1:])}
        before = now() - self._max_age if self._max_age else None
        expired = choose_expired(runs + running, before=before, max_size=self._max_size)
        expired = [run for run in expired if run.run_id not in spared]
        for batch in _in_time(expired):
            for run in batch:  # One that stays is measured again.
                del known[run.run_id]
            for run, error in delete_runs(finder, batch):
                if error:
                    report(f"prune {run.run_id}", error, topic=ledger)
                    known[run.run_id] = _stored(run.run_id, 0, 0)  # not to be tried by every run
        with replacing(ledger) as file:
            file.write(json.dumps([(run.run_id, run.time, run.size) for run in known.values()]))
        if is_behind or any(run.run_id in known and known[run.run_id].time for run in expired):
            os.utime(ledger, (0, 0))  # No rest is due.


def _is_resting(ledger: str) -> bool:
    """A step takes longer the more runs there are, so steps are then further apart."""
    with suppress(OSError):
        status = os.stat(ledger)
        return 0 <= now() - status.st_mtime < (status.st_size - _SMALL_LEDGER) * _REST_PER_BYTE
    return False


def _in_time(work: list[_Each]) -> Iterator[list[_Each]]:
    deadline = monotonic() + _STEP_SECONDS
    for start in range(0, len(work), _AT_ONCE):
        yield work[start : start + _AT_ONCE]
        if monotonic() > deadline:
            return


def _read(ledger: str) -> Iterable[StoredRun]:
    with suppress(OSError, ValueError, TypeError, OverflowError), open(ledger, "rb") as file:
        return [_stored(str(name), float(when), int(size)) for name, when, size in json.load(file)]
    return ()


def _stored(run_id: str, when: float, size: int) -> StoredRun:
    return StoredRun(run_id, "", when, None, False, {"all": size})


def _rough_time(run_id: str, paths: dict[str, str]) -> float:
    """A generated id ends in its time, which is quicker to read than that of the file."""
    if (nanoseconds := run_id[-19:]).isdecimal() and len(run_id) > 19:
        return int(nanoseconds) / 1e9
    with suppress(OSError):
        return os.path.getmtime(paths[run_id])
    return 0
