"""What recorded runs take on disk, and choosing and deleting those that are no longer wanted.

A run and its subagents are kept or deleted together. Resuming a run without the record of a
finished subagent would do that subagent's work again, and pay for it again.

Such a group is a tree. A run's layouts are the folders that present it, and the file store holds
the contents of the files that runs have recorded.
"""

from __future__ import annotations

import errno
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from sfa_logging._files.pruning import bytes_by_run, remove_runs
from sfa_logging._files.store import FileStore
from sfa_logging._journal.events import VERSION, Event, is_well_formed
from sfa_logging._journal.file import (
    LARGEST_EVENT,
    Journal,
    JournalError,
    journal_folder,
    list_journals,
)
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.fold import JournalFold
from sfa_logging._journal.labels import RunLabels, editing_labels, read_labels
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.base import MapFunction
from sfa_logging._layouts.stored import layouts_of
from sfa_logging._masking.parsing import parse_json
from sfa_logging._scratch.kept import kept_bytes, remove_kept_files

_UNITS = ("B", "KB", "MB", "GB", "TB")
_TYPE = re.compile(rb'"type":"([^"]*)"')
# The events that say what a run is and where its files are.
_OUTLINE = {b"run.start", b"run.agent", b"run.end", b"layout.add", b"layout.drop"}
_BATCH = 2000  # Files that runs share are rewritten once for each.


class StoredRun(NamedTuple):
    """What decides whether a run is kept.

    `time` is when it ended. `cost` is None unless every call has a price. `sizes` has the bytes of
    the journal and of each layout. `parent_id` names the run that it stays with.
    """

    run_id: str
    agent: str
    time: float
    cost: float | None
    is_running: bool
    sizes: dict[str, int]
    parent_id: str | None = None

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    def with_files(self, file_sizes: dict[str, int]) -> StoredRun:
        """Add the run's share of the file store, which shrinks as later runs use its contents."""
        if self.run_id not in file_sizes:
            return self
        size = self.sizes.get("files", 0) + file_sizes[self.run_id]
        return self._replace(sizes={**self.sizes, "files": size})


class StoredTree:
    """A run and all runs below it, each after its parent."""

    def __init__(self, runs: list[StoredRun]) -> None:
        self.runs = runs
        self.time = max(run.time for run in runs)
        self.size = sum(run.size for run in runs)
        self.is_running = any(run.is_running for run in runs)

    def labels(self, stored: RunLabels) -> set[str]:
        """Return the labels that any of its runs has."""
        found = set()
        for run in self.runs:
            found.update(stored.of(run.run_id))
        return found

    def is_cheaper_than(self, limit: float) -> bool:
        """Tell whether its runs together cost less than `limit`; False if a cost is unknown."""
        costs = [run.cost for run in self.runs if run.cost is not None]
        return len(costs) == len(self.runs) and sum(costs) < limit


def stored_runs(finder: RunFinder) -> Iterator[StoredRun]:
    """Measure every run beside a log, with its share of the file store."""
    file_sizes = bytes_by_run(store_beside(finder))
    # The file system finds files sooner in the order in which they were made.
    for run_id, path in sorted(list_journals(finder.log_path).items()):
        stored = measure(finder, run_id, path)
        if stored:
            yield stored.with_files(file_sizes)


def store_beside(finder: RunFinder) -> FileStore:
    return FileStore(journal_folder(finder.log_path))


def measure(finder: RunFinder, run_id: str, path: str) -> StoredRun | None:
    """Return a run's time, cost and sizes; None if `path` is gone, or is not its journal."""
    run = _outline(finder, run_id, path)
    if not run:
        return None
    journal_files = [path]
    if run.exit_code is None:  # Its printed output is not yet in the journal.
        journal_files.append(run.journal.printed_path)
    sizes = {"journal": size_of(journal_files)}
    if run.process.get("scratch"):
        sizes["files"] = kept_bytes(path)
    for layout in layouts_of(run):
        sizes[layout.kind] = sizes.get(layout.kind, 0) + sum(layout.files().values())
    return StoredRun(
        run_id=run_id,
        agent=run.agent,
        time=run.end_time or run.start_time,
        cost=_complete_cost(run),
        is_running=run.end_time is None,
        sizes=sizes,
        parent_id=parent_to_stay_with(run),
    )


def parent_to_stay_with(run: RecordedRun) -> str | None:
    """Return the id of the run that this one is pruned together with, if any.

    An invocation begins a tree of its own, or a server's runs could never be pruned.
    """
    if run.process.get("invocation"):
        return None
    return run.parent_run_id


def _complete_cost(run: RecordedRun) -> float | None:
    """Return what a run cost; None if a call has no price, or the figure is no amount."""
    totals = run.meta
    if run.exit_code is None:
        totals = run.usage.as_meta()
    cost = totals.get("costUsd", 0.0)
    if totals.get("unpricedCalls") or not isinstance(cost, (int, float)):
        return None
    if not 0 <= cost < 10**13:
        return None
    return cost


def _outline(finder: RunFinder, run_id: str, path: str) -> RecordedRun | None:
    """Load what says where a run's files are. Nearly always a few of its lines are enough."""
    try:
        run = _skim(path) or finder.load(run_id)
    except FileNotFoundError:  # Another process has pruned it.
        return None
    except (OSError, JournalError) as error:
        _raise_if_out_of_descriptors(error)
        finder.damage[path] = f"{error}; it is left alone"
        return None
    if run.run_id != run_id:  # A copy under another name is the user's own.
        return None
    return run


def _raise_if_out_of_descriptors(error: Exception) -> None:
    """Raise the error again if it is a lack of descriptors, which says nothing about the run."""
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        raise error


def _skim(path: str) -> RecordedRun | None:
    """Load a run from the events in `_OUTLINE` alone.

    Return None unless the journal is as we write it, and has ended.
    """
    events: list[Event] = []
    wanted = set(_OUTLINE)
    with open(path, "rb", buffering=2**16) as file:
        for line in iter(lambda: file.readline(LARGEST_EVENT), b""):
            found = _TYPE.search(line, 0, 100)
            if not found or found[1] not in wanted:
                continue
            event = _parse_event(line)
            if event is None:
                return None
            events.append(event)
            if event.get("layout") == "sessions":  # It has a folder for each LLM call.
                wanted.add(b"span.start")
    if not events or events[0]["type"] != "run.start" or events[-1]["type"] != "run.end":
        return None
    fold = JournalFold(Journal(path), 0, events[0])
    fold.extend((0, event) for event in events[1:])
    return fold.run


def _parse_event(line: bytes) -> Event | None:
    with suppress(ValueError, AttributeError, LookupError, TypeError):
        event: Event = parse_json(line.decode())
        if is_well_formed(event) and event["v"] <= VERSION:
            return event
    return None


def size_of(paths: Iterable[str]) -> int:
    """Return the bytes of those of the files that exist."""
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):
            total += os.lstat(path).st_size
    return total


def group_into_trees(runs: Iterable[StoredRun]) -> list[StoredTree]:
    """Put each run into one tree. A run whose parent is not among them is the top of one."""
    unplaced = {run.run_id: run for run in runs}
    children = defaultdict(list)
    for run in unplaced.values():
        children[run.parent_id].append(run.run_id)
    # The runs that have a parent come last. By then only those in a circle are still unplaced.
    tops_first = sorted(unplaced.values(), key=lambda run: run.parent_id in unplaced)
    trees = []
    for top in tops_first:
        members = []
        pending = [top.run_id]
        while pending:
            run_id = pending.pop()
            if run_id in unplaced:
                members.append(unplaced.pop(run_id))
                pending += children[run_id]
        if members:
            trees.append(StoredTree(members))
    return trees


def choose_expired(
    runs: Iterable[StoredRun],
    *,
    before: float | None,
    cheaper_than: float | None = None,
    max_size: float | None,
    labels: RunLabels,
    only_label: str | None = None,
) -> list[StoredRun]:
    """Return the runs of the trees that are to go, each after its parent.

    These are the trees that ended before `before` and cost less than `cheaper_than`, as far as
    those are given, and then the oldest until the rest fit `max_size`. For its size alone, the
    newest tree never goes.

    A tree with a labelled run stays. With `only_label`, the trees with that label are the only
    ones that are looked at, and without any other condition they all go.
    """

    def must_stay(tree: StoredTree) -> bool:
        return tree.is_running or (only_label is None and bool(tree.labels(labels)))

    def meets_conditions(tree: StoredTree) -> bool:
        if before is None and cheaper_than is None:
            return only_label is not None and max_size is None
        is_old = before is None or tree.time < before
        is_cheap = cheaper_than is None or tree.is_cheaper_than(cheaper_than)
        return is_old and is_cheap

    oldest_first = sorted(group_into_trees(runs), key=lambda tree: tree.time)
    if only_label is not None:
        oldest_first = [tree for tree in oldest_first if only_label in tree.labels(labels)]
    expired = [tree for tree in oldest_first if not must_stay(tree) and meets_conditions(tree)]
    remaining = sum(tree.size for tree in oldest_first) - sum(tree.size for tree in expired)
    for tree in oldest_first[:-1]:
        if max_size is None or remaining <= max_size:
            break
        if not (must_stay(tree) or meets_conditions(tree)):
            expired.append(tree)
            remaining -= tree.size
    expired_runs = []
    for tree in expired:
        expired_runs += tree.runs
    return expired_runs


def delete_runs(
    finder: RunFinder, runs: Sequence[StoredRun], map_function: MapFunction = map
) -> Iterator[tuple[StoredRun, OSError | None]]:
    """Delete runs. Yield each that has gone, and each that could not, with its error.

    Each run must come after its parent. If the parent stays, for whatever reason, so does the run.
    Call `remove_unneeded` afterwards for the contents in the file store.
    """
    for start in range(0, len(runs), _BATCH):
        batch = runs[start : start + _BATCH]
        try:
            for run in _delete(finder, batch, map_function):
                yield run, None
        except OSError as error:
            _raise_if_out_of_descriptors(error)
            if len(batch) == 1:
                yield batch[0], error
            else:  # Halve the batch until the run that fails is found.
                middle = len(batch) // 2
                yield from delete_runs(finder, batch[:middle])
                yield from delete_runs(finder, batch[middle:])


def _delete(
    finder: RunFinder, chosen: Sequence[StoredRun], map_function: MapFunction
) -> list[StoredRun]:
    """Delete those of the runs that may still go, with all their files, and return them.

    The journals go last, so that a failure can be retried.
    """
    runs: dict[str, RecordedRun] = {}
    gone = []
    for stored in chosen:
        journal = finder.journal(stored.run_id)
        # A run that has ended keeps its lock until its files are complete.
        if journal.has_writer():
            continue
        run = _outline(finder, stored.run_id, journal.path)
        if run is None:
            gone.append(stored)
            continue
        is_same_run = run.end_time == stored.time  # If not, a new run has taken the id.
        parent_id = parent_to_stay_with(run)
        parent_stays = parent_id and parent_id not in runs and _exists(finder, parent_id)
        if is_same_run and not parent_stays:
            runs[run.run_id] = run
            gone.append(stored)
    by_class = defaultdict(list)
    for run in runs.values():
        for layout in layouts_of(run):
            by_class[type(layout)].append(layout)
    for layout_class, layouts in by_class.items():
        layout_class.remove_together(layouts, map_function)
    remove_runs(store_beside(finder), runs)
    for run in runs.values():
        if run.process.get("scratch"):
            remove_kept_files(run.journal.path)
    list(map_function(Journal.remove, [run.journal for run in runs.values()]))
    _forget_labels(finder, runs.keys())
    return gone


def _forget_labels(finder: RunFinder, run_ids: Iterable[str]) -> None:
    """Remove the labels of deleted runs, or a new run with the same id would inherit them."""
    labelled = read_labels(finder).labelled_runs().intersection(run_ids)
    if labelled:
        with editing_labels(finder.log_path) as labels:
            for run_id in labelled:
                labels.forget(run_id)


def _exists(finder: RunFinder, run_id: str) -> bool:
    return os.path.isfile(finder.journal(run_id).path)


def parse_size(text: str) -> int:
    """Read ``500MB``, ``1.5 GiB``, ``2g`` or a number of bytes. 1 KB is 1,024 bytes."""
    found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *(?:([KMGT])I?)?B?", text.strip().upper())
    if not found:
        raise ValueError(f"{text!r} is not a size such as 500MB or 1.5GB")
    number, prefix = found.groups("")
    return int(float(number) * 1024 ** _UNITS.index(f"{prefix}B"))


def format_size(size: int) -> str:
    """Write a number of bytes as ``512 B`` or ``1.5 MB``."""
    if size < 1024:
        return f"{size} B"
    power = min((size.bit_length() - 1) // 10, len(_UNITS) - 1)
    return f"{size / 1024**power:.1f} {_UNITS[power]}"
