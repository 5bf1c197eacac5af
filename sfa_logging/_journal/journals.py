"""From a run's line to its journal."""

from __future__ import annotations

import os

from sfa_logging._journal.file import JournalError
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.run_folder import RunFolder
from sfa_logging._log.entry import Entry


def journal_of(log_path: str, entry: Entry) -> RecordedRun | None:
    """Load the recorded run behind a line; None if there is none, or none any more."""
    run_id = entry.run_id
    if not run_id or os.path.basename(run_id) != run_id or not run_id.isprintable():
        return None
    try:
        run = RunFolder(log_path).load(run_id)
    except (OSError, JournalError):
        return None
    # An id that the user chose can be used again once its journal is pruned.
    return run if run.session_id == entry.session_id else None
