"""Recorded runs that have no line in the log, because they are running or were killed."""

from __future__ import annotations

import os
import time

from sfa_logging._base.clock import format_timestamp, milliseconds_between
from sfa_logging._log.entry import LONGEST_CHAIN, Entry
from sfa_logging._masking.values import summarize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from sfa_logging._journal.model import RecordedRun


def unended_runs(log_path: str, since: float = 0) -> Iterator[RecordedRun]:
    """Load the runs that are running or were killed, the one written last first."""
    from sfa_logging._journal.file import journal_folder

    if os.path.isdir(journal_folder(log_path)):  # Otherwise the run model need not be imported.
        from sfa_logging._journal.run_folder import RunFolder

        yield from RunFolder(log_path).without_end(since)


def provisional_entry(run: RecordedRun) -> Entry:
    """Return what is known of such a run in the shape of a line, for filters and totals.

    Its record has a `status` and a null `exitCode`. A killed run counts as failed, and ends at
    its last event; a running one ends now.
    """
    end = time.time() if run.end_time is None else run.end_time
    record = {
        "timestamp": format_timestamp(end),
        "agent": run.agent,
        "version": run.version,
        "exitCode": int(run.status != "running"),
        "durationMs": milliseconds_between(run.start_time, end),
        "depth": run.depth,
        "callChain": run.call_chain[-LONGEST_CHAIN:],
        "inputSummary": summarize(run.input),
        "outputSummary": summarize(run.output),
        "sessionId": run.session_id,
        "meta": run.line_meta(),
    }
    entry = Entry(record)
    entry.record.update(exitCode=None, status=run.status)
    return entry
