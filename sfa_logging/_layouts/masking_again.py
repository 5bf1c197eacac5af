"""Masking the stored files of ended runs again. `late_secrets` says when, and loads this then."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from itertools import islice

from sfa_logging._base.runtime import ErrorBoundary
from sfa_logging._journal.file import Journal
from sfa_logging._journal.finder import CLOCK_SLACK_SECONDS, RunFinder, heads_below
from sfa_logging._journal.late_masking import mask_journal
from sfa_logging._journal.model import RecordedRun
from sfa_logging._log.archives import list_archives
from sfa_logging._masking.late import LateSecrets

_MOST_JOURNALS_SEARCHED = 5000  # for subagents, the last to be written first
_KEPT_IN_A_LINE = ("timestamp", "sessionId")
_GATHERING_LAYOUT = re.compile(rb'"layout":"(?:checkpoints|results)"')


def ids_below(run: RecordedRun) -> list[str]:
    """Return the ids of a run's subagents, workers and invocations."""
    heads = RunFinder.beside(run.journal).heads(run.start_time)
    below = heads_below(run.run_id, islice(heads, _MOST_JOURNALS_SEARCHED))
    return [head.run_id for head in below]


def mask_runs(log_path: str, run_ids: list[str], late: LateSecrets) -> None:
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
            if has_changed or _has_gathered_files(journal):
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


def _has_gathered_files(journal: Journal) -> bool:
    """Tell by a journal's bytes whether its run has files that do not come from the journal.

    A checkpoint has such files, and a result folder has what the run printed.
    """
    with open(journal.path, "rb") as file:
        return any(_GATHERING_LAYOUT.search(line) for line in file)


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
