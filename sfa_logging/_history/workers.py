"""Counting what a run's workers spent, although the execution log has no line for them.

A worker is a member of a pool, a fork, or a Python child that sets up no logging. It has only a
journal. Its owner is the run that started it, whose line has the totals of all its workers.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator

from sfa_logging._journal.finder import RunFinder, entry_for, was_killed
from sfa_logging._journal.usage import NO_USAGE, Usage
from sfa_logging._journal.workers import USAGE_KEY
from sfa_logging._log.entry import Entry
from sfa_logging._log.query import Query


def with_workers(finder: RunFinder, entries: Iterable[Entry], query: Query) -> Iterator[Entry]:
    """Yield the entries, each followed by one for each of its workers.

    A worker whose run is not among them, as when that is still running, must match by itself.
    """
    ids_by_owner: dict[str | None, list[str]] = defaultdict(list)
    for head in finder.worker_heads():
        ids_by_owner[head.parent_run_id].append(head.run_id)

    for entry in entries:
        yield entry
        if ids_by_owner and entry.run_id and entry.run_id in ids_by_owner:
            yield from _entries_of(finder, ids_by_owner.pop(entry.run_id))
        elif USAGE_KEY in entry.meta:
            yield from _workers_in_line(entry)
    for worker_ids in ids_by_owner.values():
        yield from filter(query.matches, _entries_of(finder, worker_ids))


def usage_of_workers(finder: RunFinder, owner: Entry) -> Usage:
    """Return what one run's workers used: by its line, or for a killed run by their journals."""
    workers = _workers_in_line(owner)
    if was_killed(owner):
        heads = [head for head in finder.worker_heads() if head.parent_run_id == owner.run_id]
        workers = _entries_of(finder, [head.run_id for head in heads])
    return sum(map(Usage.of_line, workers), NO_USAGE)


def _entries_of(finder: RunFinder, worker_ids: list[str]) -> Iterator[Entry]:
    for worker_id in worker_ids:
        with finder.passing_over(worker_id):
            yield entry_for(finder.load(worker_id))


def _workers_in_line(owner: Entry) -> Iterator[Entry]:
    """Yield one entry for all of a run's workers, from the totals in its line."""
    totals = owner.meta.get(USAGE_KEY)
    if isinstance(totals, dict) and not owner.is_replay:
        workers = copy.copy(owner)
        workers.meta = totals
        workers.record = {**owner.record, "meta": totals, "isWorker": True}
        yield workers
