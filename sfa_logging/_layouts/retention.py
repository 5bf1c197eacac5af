"""What recorded runs take on disk, and choosing and deleting those that are no longer wanted."""

from __future__ import annotations

import errno
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from sfa_logging._journal.events import VERSION, Event, is_well_formed
from sfa_logging._journal.file import LARGEST_EVENT, Journal, JournalError, list_journals
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.fold import JournalFold
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.base import Spread
from sfa_logging._layouts.stored import layouts_of
from sfa_logging._masking.parsing import parse_json

_UNITS = ("B", "KB", "MB", "GB", "TB")
_TYPE = re.compile(rb'"type":"([^"]*)"')
_OUTLINE = {b"run.start", b"run.agent", b"run.end", b"layout.add", b"layout.drop"}
_BATCH = 2000  # Files that runs share are rewritten once for each.


class StoredRun(NamedTuple):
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


def stored_runs(finder: RunFinder) -> Iterator[StoredRun]:
    # In the order in which they were made, the file system finds them sooner.
    paths = sorted(list_journals(finder.log_path).items())
    return filter(None, (measure(finder, run_id, path) for run_id, path in paths))


def measure(finder: RunFinder, run_id: str, path: str) -> StoredRun | None:
    """Return None for a file that is gone, or that is not this run's journal."""
    if not (run := _outline(finder, run_id, path)):
        return None
    printed = [run.journal.printed_path] if run.exit_code is None else []
    sizes = {"journal": size_of([path, *printed])}
    for layout in layouts_of(run):
        sizes[layout.kind] = sizes.get(layout.kind, 0) + sum(layout.files().values())
    stated = run.meta if run.exit_code is not None else run.usage.as_meta()
    cost = None if stated.get("unpricedCalls") else stated.get("costUsd", 0.0)
    cost = cost if isinstance(cost, (int, float)) and 0 <= cost < 10**13 else None
    when = run.end_time or run.start_time
    return StoredRun(run_id, run.agent, when, cost, run.end_time is None, sizes)


def _outline(finder: RunFinder, run_id: str, path: str) -> RecordedRun | None:
    """Load what says where a run's files are. Nearly always a few of its lines are enough."""
    try:
        run = _skim(path) or finder.load(run_id)
    except FileNotFoundError:  # Another process has pruned it.
        return None
    except (OSError, JournalError) as error:
        _raise_if_our_own(error)
        finder.damage[path] = f"{error}; it is left alone"
        return None
    return run if run.run_id == run_id else None  # A copy under another name is the user's own.


def _raise_if_our_own(error: Exception) -> None:
    """That this process has no descriptor left must not be held against a run."""
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        raise error


def _skim(path: str) -> RecordedRun | None:
    """Return None unless the journal is as we write it, and has ended."""
    events: list[Event] = []
    has_requests = False
    with open(path, "rb", buffering=2**16) as file:
        while line := file.readline(LARGEST_EVENT):
            kind = found[1] if (found := _TYPE.search(line, 0, 100)) else None
            if kind in _OUTLINE or (has_requests and kind == b"span.start"):
                try:
                    events.append(event := parse_json(line.decode()))
                    if not (is_well_formed(event) and event["v"] <= VERSION):
                        return None
                except (ValueError, AttributeError, LookupError, TypeError):
                    return None
                has_requests |= event.get("layout") == "sessions"
    if not events or (events[0]["type"], events[-1]["type"]) != ("run.start", "run.end"):
        return None
    fold = JournalFold(Journal(path), 0, events[0])
    fold.extend((0, event) for event in events[1:])
    return fold.run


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
    cheaper_than: float | None = None,
    max_size: float | None,
) -> list[StoredRun]:
    """Return the runs that meet both conditions, then the oldest until the rest fit `max_size`.

    The newest run stays however large it is.
    """

    def meets_conditions(run: StoredRun) -> bool:
        is_old = before is None or run.time < before
        is_cheap = cheaper_than is None or (run.cost is not None and run.cost < cheaper_than)
        return is_old and is_cheap and (before, cheaper_than) != (None, None)

    oldest_first = sorted(runs, key=lambda run: run.time)
    expired = [run for run in oldest_first if not run.is_running and meets_conditions(run)]
    remaining = sum(run.size for run in oldest_first) - sum(run.size for run in expired)
    for run in oldest_first[:-1]:
        if max_size is None or remaining <= max_size:
            break
        if not (run.is_running or meets_conditions(run)):
            expired.append(run)
            remaining -= run.size
    return expired


def delete_runs(
    finder: RunFinder, runs: Sequence[StoredRun], spread: Spread = map
) -> Iterator[tuple[StoredRun, OSError | None]]:
    """Yield each run that has gone, and each that could not, which does not hold up the others."""
    for start in range(0, len(runs), _BATCH):
        batch = runs[start : start + _BATCH]
        try:
            yield from ((run, None) for run in _delete(finder, batch, spread))
        except OSError as error:
            _raise_if_our_own(error)
            if len(batch) == 1:
                yield batch[0], error
            else:
                yield from delete_runs(finder, batch[: len(batch) // 2])
                yield from delete_runs(finder, batch[len(batch) // 2 :])


def _delete(finder: RunFinder, chosen: Sequence[StoredRun], spread: Spread) -> list[StoredRun]:
    """The journals go last, so that a failed attempt can be repeated."""
    runs: list[RecordedRun] = []
    gone, by_class = [], defaultdict(list)
    for stored in chosen:
        journal = finder.journal(stored.run_id)
        # A run that has ended keeps its lock until its files are complete.
        if journal.has_writer():
            continue
        run = _outline(finder, stored.run_id, journal.path)
        if run is None or run.end_time == stored.time:  # If not, the id has been used again.
            runs += filter(None, [run])
            gone.append(stored)
    for layout in chain.from_iterable(map(layouts_of, runs)):
        by_class[type(layout)].append(layout)
    for layout_class, layouts in by_class.items():
        layout_class.remove_together(layouts, spread)
    list(spread(Journal.remove, [run.journal for run in runs]))
    return gone


def parse_size(text: str) -> int:
    """Read ``500MB``, ``1.5 GiB``, ``2g`` or a number of bytes. 1 KB is 1,024 bytes."""
    found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *(?:([KMGT])I?)?B?", text.strip().upper())
    if not found:
        raise ValueError(f"{text!r} is not a size such as 500MB or 1.5GB")
    return int(float(found[1]) * 1024 ** _UNITS.index(f"{found[2] or ''}B"))


def format_size(size: int) -> str:
    power = min(max(0, size.bit_length() - 1) // 10, len(_UNITS) - 1)
    return f"{size / 1024**power:.{1 if power else 0}f} {_UNITS[power]}"
