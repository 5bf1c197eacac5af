"""Loading the recorded run that a person names."""

from __future__ import annotations

from sfa_logging._base.errors import NotFoundError, only_match
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.run_folder import RunFolder


def load_recorded(log_path: str, reference: str) -> RecordedRun:
    """Load a run by its id, a unique prefix of it, or `last`. Raises `NotFoundError`."""
    folder = RunFolder(log_path)
    matches = folder.matching(reference)
    if not matches and not folder.ids():
        raise NotFoundError("no run has been recorded; switch it on with SFA_LOGGING_RECORD=1")
    if not matches:
        advice = "a run id is the agent's name and a number; `sfa-log tree` takes a session's"
        raise NotFoundError(f"no recorded run matches {reference!r} ({advice})")
    return folder.load(only_match("recorded run", reference, matches))
