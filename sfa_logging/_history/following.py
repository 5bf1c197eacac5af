"""Keeping up with a running agent and its subagents, reading only what their journals gain."""

from __future__ import annotations

from contextlib import suppress

from sfa_logging._journal.file import JournalError
from sfa_logging._journal.finder import RunFinder, heads_below
from sfa_logging._journal.fold import JournalCursor
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.usage import NO_USAGE, Usage


class LiveTree:
    """A run and its subagents. `runs` has the top run first, then the others as they turned up."""

    def __init__(self, finder: RunFinder, run_id: str) -> None:
        self._finder = finder
        self._cursors = {run_id: JournalCursor(finder.journal(run_id))}
        self.top = self._cursors[run_id].run

    @property
    def runs(self) -> list[RecordedRun]:
        return [cursor.run for cursor in self._cursors.values()]

    @property
    def usage(self) -> Usage:
        return sum((run.usage for run in self.runs), NO_USAGE)

    def advance(self) -> None:
        """Read what the journals have gained, and look for new subagents."""
        # The top first, so that its end is never known before a subagent's start.
        self._advance(self.top.run_id)
        for head in heads_below(self.top.run_id, self._finder.heads(self.top.start_time)):
            with suppress(OSError, JournalError):  # It has been pruned or suppressed.
                if head.run_id not in self._cursors:
                    self._cursors[head.run_id] = JournalCursor(self._finder.journal(head.run_id))
                self._advance(head.run_id)

    def _advance(self, run_id: str) -> None:
        if self._cursors[run_id].run.status == "running":
            self._cursors[run_id].advance()
