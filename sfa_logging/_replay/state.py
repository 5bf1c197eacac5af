"""What one process knows of the replay that it is in, and its notes in the shared ledger.

The ledger is a file of notes by which the processes of one replay tell each other what they have
done. The tally is the sum of those notes.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from sfa_logging._base.ledger import Ledger, Note
from sfa_logging._base.runtime import ErrorBoundary
from sfa_logging._masking.values import clean
from sfa_logging._program import RunState
from sfa_logging._replay.config import LEDGER_VARIABLE, ReplayConfig
from sfa_logging._replay.other_model import MODEL_KEY
from sfa_logging._replay.progress import ReplayProgress
from sfa_logging._replay.tally import ReplayTally


class ReplayState:
    """The settings, the ledger, and how far each run of this process has come in the record."""

    def __init__(self, reference: str) -> None:
        self.reference = reference
        self.config = ReplayConfig()
        self.tally = ReplayTally()
        self.ledger = Ledger(os.environ.get(LEDGER_VARIABLE, ""), self.tally.add)
        self.setup_error = ""  # why nothing can be answered
        self._progress: dict[str, ReplayProgress] = defaultdict(ReplayProgress)  # by our runs' ids
        self._opener_pid: int | None = None  # ours, if this process wrote the opening note

    def join_ledger(self, make_opening: Callable[[], Note]) -> None:
        """Read the ledger's opening note, or write it if this is the replay's first process."""
        ledgers_run = self.caught_up().opening.get("reference", self.reference)
        if ledgers_run != self.reference:
            # The program that started us is itself being replayed, from another run.
            self.tally = ReplayTally()
            self.ledger = Ledger("", self.tally.add)
        with self.ledger.alone():
            if not self.tally.opening:
                self.ledger.write(opening=make_opening())
                self._opener_pid = os.getpid()

    @property
    def is_first_process(self) -> bool:
        return self.ledger.is_first or self._opener_pid == os.getpid()

    @property
    def recorded_run_id(self) -> str:
        """The id of the run that is replayed, or the user's name for it if it was not found."""
        return str(self.tally.opening.get("runId", self.reference))

    def caught_up(self) -> ReplayTally:
        """Return the tally, with what the other processes have done."""
        self.ledger.catch_up()
        return self.tally

    def progress_of(self, run: RunState) -> ReplayProgress:
        return self._progress[run.run_id]

    def may_send(self, run: RunState) -> bool:
        """Tell whether a run's request may go to its server, if the record has no answer."""
        if self.tally.position.stop_cause:
            return False
        return self.config.live or self.is_past_live_from(run)

    def is_past_live_from(self, run: RunState) -> bool:
        """Tell whether a run has reached the call at which `--live-from` forks it."""
        progress = self.progress_of(run)
        return progress.is_forked or self.must_be_live(progress.next_number)

    def must_be_live(self, call_number: int) -> bool:
        """Tell whether `--live-from` has a call sent, although the record may have its answer."""
        live_from = self.config.live_from
        return live_from is not None and call_number >= live_from

    def note(self, run: RunState, outcome: str, **details: Any) -> None:
        """Tell all processes what became of a request. `ReplayTally` lists the outcomes."""
        with self.ledger.alone():
            self.ledger.write(run=run.run_id, outcome=outcome, **details)
            self.mark(run)

    def note_refusal(self, run: RunState, cause: str) -> None:
        with ErrorBoundary("count a refused request"):
            self.note(run, "refused", cause=clean(cause))

    def mark(self, run: RunState) -> None:
        """Put the counts into a run's `meta`. The replay's first run gets the whole tree's."""
        tally = self.caught_up()
        if self.is_first_process and not run.is_invocation:
            counts = tally.counts()
        else:
            counts = tally.counts(run.run_id)
        run.meta.update(replayOf=self.recorded_run_id, replay=counts)
        model = tally.opening.get("model")
        if model:
            run.meta[MODEL_KEY] = model
