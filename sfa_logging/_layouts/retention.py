"""What recorded runs take on disk, and choosing and deleting those that are no longer wanted."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from sfa_logging._journal.finder import RunFinder
from sfa_logging._layouts import layouts_of

_UNITS = ("B", "KB", "MB", "GB", "TB")


@dataclass(frozen=True, slots=True)
class StoredRun:
    """`sizes` has the bytes of the journal and of each layout. `cost` is None unless complete."""

    run_id: str
    agent: str
    time: float
    cost: float | None
    is_running: bool
    sizes: dict[str, int]

    @property
    def size(self) -> int:
        return sum(self.sizes.values())


def stored_runs(folder: RunFinder) -> Iterator[StoredRun]:
    for run in folder.runs():
        sizes = {"journal": size_of([run.journal.path])}
        for layout in layouts_of(run):
            sizes[layout.note.kind] = sizes.get(layout.note.kind, 0) + size_of(layout.files())
        # A run that has ended keeps its lock until its files are complete.
        is_running = run.end_time is None or run.journal.has_writer()
        cost = None if run.usage.unpriced_calls else run.cost
        yield StoredRun(
            run.run_id, run.agent, run.end_time or run.start_time, cost, is_running, sizes
        )


def size_of(paths: Iterable[str]) -> int:
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):
            total += os.lstat(path).st_size
    return total


def choose_expired(
    runs: Iterable[StoredRun],
    *,
    before: float | None,
    cheaper_than: float | None,
    max_size: int | None,
) -> list[StoredRun]:
    """Return the runs that meet both conditions, then the oldest until the rest fit `max_size`."""

    def meets_conditions(run: StoredRun) -> bool:
        is_old = before is None or run.time < before
        is_cheap = cheaper_than is None or (run.cost is not None and run.cost < cheaper_than)
        return is_old and is_cheap and (before, cheaper_than) != (None, None)

    oldest_first = sorted(runs, key=lambda run: run.time)
    ended = [run for run in oldest_first if not run.is_running]
    expired = [run for run in ended if meets_conditions(run)]
    remaining = sum(run.size for run in oldest_first) - sum(run.size for run in expired)
    for run in ended:
        if max_size is not None and remaining > max_size and not meets_conditions(run):
            expired.append(run)
            remaining -= run.size
    return expired


def delete_runs(folder: RunFinder, run_ids: Iterable[str]) -> None:
    """Delete runs' files. The journals go last, so that a failed attempt can be repeated."""
    runs, by_class = [], defaultdict(list)
    for run_id in run_ids:
        with suppress(FileNotFoundError):  # Another `prune` was quicker.
            runs.append(folder.load(run_id))
    for layout in chain.from_iterable(map(layouts_of, runs)):
        by_class[type(layout)].append(layout)
    for layout_class, layouts in by_class.items():
        layout_class.remove_together(layouts)
    for run in runs:
        run.journal.remove()


def parse_size(text: str) -> int:
    """Read ``500MB``, ``1.5 GiB``, ``2g`` or a number of bytes. 1 KB is 1,024 bytes."""
    found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *(?:([KMGT])I?)?B?", text.strip().upper())
    if not found:
        raise ValueError(f"{text!r} is not a size such as 500MB or 1.5GB")
    return int(float(found[1]) * 1024 ** _UNITS.index(f"{found[2] or ''}B"))


def format_size(size: int) -> str:
    power = min(max(0, size.bit_length() - 1) // 10, len(_UNITS) - 1)
    return f"{size / 1024**power:.{1 if power else 0}f} {_UNITS[power]}"
