"""Taking a secret out of the files that were written before it was known to be one.

A program may log a key and only then call `load_dotenv()`. When its run ends, the secret is taken
out of the run's journal and layouts, and those of its finished subagents and invocations. If
nothing was learnt during a run, no file is read.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from sfa_logging._base.clock import monotonic
from sfa_logging._base.diagnostics import ErrorBoundary, warn
from sfa_logging._base.process_wide import ProcessWide
from sfa_logging._journal.file import Journal
from sfa_logging._journal.finder import CLOCK_SLACK_SECONDS, RunFinder, heads_below
from sfa_logging._journal.late_masking import mask_journal
from sfa_logging._journal.model import RecordedRun
from sfa_logging._log.archives import list_archives
from sfa_logging._masking.late import KnownAtOneTime, LateSecrets
from sfa_logging._masking.text import secrets_version

MOST_INVOCATIONS = 1000
_MOST_JOURNALS_SEARCHED = 5000  # for subagents, the last to be written first
_STEP_SECONDS = 0.04
_SERVERS_SHARE = 0.02  # the most of a server's time that earlier invocations may take
_KEPT_IN_A_LINE = ("timestamp", "sessionId")


class _EndedInvocation(NamedTuple):
    """An invocation of this process, and the secrets that its files are free of."""

    run_id: str
    masked_with: KnownAtOneTime


class LateSecretSweep(ProcessWide):
    """Masks each run again as it ends, and remembers the latest invocations for later secrets.

    A server also takes a short step through those after an invocation, since a forked worker has
    no run of its own to end.
    """

    def __init__(self) -> None:
        self._invocations: deque[_EndedInvocation] = deque()  # the one masked longest ago first
        self._first_forgotten: _EndedInvocation | None = None
        self._lock = threading.RLock()
        self._next_step = 0.0

    def after_fork(self) -> None:
        self.__init__()  # type: ignore[misc]

    def after_run(self, log_path: str, run: RecordedRun, known_at_start: KnownAtOneTime) -> None:
        """Call it when all of a run's files are complete."""
        known = KnownAtOneTime.now()
        has_learnt = known.version != known_at_start.version
        if run.process.get("invocation"):
            if has_learnt:
                _mask_runs(log_path, [run.run_id], LateSecrets(known_at_start))
            self._remember(_EndedInvocation(run.run_id, known))
            self._take_step(log_path)
        elif has_learnt:
            # Its own files come last, since its checkpoint copies the journals of the others.
            _mask_runs(log_path, [*self._runs_below(run), run.run_id], LateSecrets(known_at_start))
            if self._first_forgotten and _is_outdated(self._first_forgotten):
                warn(
                    "a secret was learnt late, and was looked for only in the last "
                    f"{MOST_INVOCATIONS:,} invocations"
                )

    def _remember(self, invocation: _EndedInvocation) -> None:
        with self._lock:
            self._invocations.append(invocation)
            if len(self._invocations) > MOST_INVOCATIONS:
                forgotten = self._invocations.popleft()
                self._first_forgotten = self._first_forgotten or forgotten

    def _take_step(self, log_path: str) -> None:
        """Mask earlier invocations again for a moment, if a secret has been learnt since."""
        began = monotonic()
        with self._lock:
            oldest = self._invocations[0]
            if began < self._next_step or not _is_outdated(oldest):
                return
            known = KnownAtOneTime.now()
            late = LateSecrets(oldest.masked_with)
            while self._invocations[0].masked_with.version < known.version:
                invocation = self._invocations.popleft()
                self._invocations.append(_EndedInvocation(invocation.run_id, known))
                _mask_runs(log_path, [invocation.run_id], late)
                if monotonic() > began + _STEP_SECONDS:
                    break
            self._next_step = began + (monotonic() - began) / _SERVERS_SHARE

    def _runs_below(self, run: RecordedRun) -> list[str]:
        """Return the ids of the process's invocations that are outdated, and of its subagents."""
        with self._lock:
            invocations = list(self._invocations)
        run_ids = [invocation.run_id for invocation in invocations if _is_outdated(invocation)]
        remembered = {invocation.run_id for invocation in invocations}
        heads = RunFinder.beside(run.journal).heads(run.start_time)
        below = heads_below(run.run_id, islice(heads, _MOST_JOURNALS_SEARCHED))
        return run_ids + [head.run_id for head in below if head.run_id not in remembered]


def _is_outdated(invocation: _EndedInvocation) -> bool:
    return invocation.masked_with.version != secrets_version()


def _mask_runs(log_path: str, run_ids: list[str], late: LateSecrets) -> None:
    """Mask those of the runs that have ended, and their lines in the execution log."""
    finder = RunFinder(log_path)
    changed = []
    for run_id in run_ids:
        journal = finder.journal(run_id)
        # Another process may have pruned it.
        with ErrorBoundary("take out a secret that was learnt late"), suppress(FileNotFoundError):
            if journal.has_writer():
                continue
            has_changed = mask_journal(journal.path, late)
            if has_changed or _has_checkpoint(journal):
                run = finder.load(run_id)
                _mask_layouts(run, late, journal_has_changed=has_changed)
            if has_changed:
                changed.append(run)
    if changed:
        with ErrorBoundary(f"take a secret that was learnt late out of {log_path}"):
            _mask_lines(log_path, changed, late)


def _mask_layouts(run: RecordedRun, late: LateSecrets, *, journal_has_changed: bool) -> None:
    from sfa_logging._layouts.stored import layouts_of  # Most runs never need every layout.

    for layout in layouts_of(run):
        with ErrorBoundary(f"take a secret that was learnt late out of {layout.note.directory}"):
            layout.mask_again(late, journal_has_changed=journal_has_changed)


def _has_checkpoint(journal: Journal) -> bool:
    """Tell by a journal's bytes whether its run has a checkpoint.

    Only a checkpoint has files that do not come from the journal.
    """
    with open(journal.path, "rb") as file:
        return any(b'"layout":"checkpoints"' in line for line in file)


def _mask_lines(log_path: str, runs: list[RecordedRun], late: LateSecrets) -> None:
    """Overwrite the runs' lines where they stand, since other writers append without a lock."""
    if not os.path.isfile(log_path):  # It may be a pipe or a device.
        return
    run_ids = {run.run_id.encode() for run in runs}
    earliest = min(run.start_time for run in runs) - CLOCK_SLACK_SECONDS
    for path in (log_path, *list_archives(log_path)):
        if os.path.getmtime(path) < earliest:
            continue
        with open(path, "rb") as reader, open(path, "r+b", buffering=0) as writer:
            position = 0
            for line in reader:
                if line.endswith(b"\n") and _run_id_in(line) in run_ids:
                    masked = late.mask_json_line(line, _KEPT_IN_A_LINE)
                    if masked != line and len(masked) == len(line):
                        writer.seek(position)
                        writer.write(masked)
                position += len(line)


def _run_id_in(line: bytes) -> bytes:
    after_key = line.rpartition(b'"runId":"')[2]
    return after_key.partition(b'"')[0]
