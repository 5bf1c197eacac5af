"""Where the processes of a replay stand in the record, as far as their ledger tells."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from sfa_logging._base.ledger import Note


class HeldRequest(NamedTuple):
    """A request that was not sent, the run that made it, and what the user can do about it."""

    name: str
    cures: list[str]
    run_id: str
    depth: int


class RecordPosition:
    """Knows which runs are still repeating the record, and what has been held back from them."""

    def __init__(self) -> None:
        # By the replay's run ids: whether the recorded run ran the tools of the latest answer.
        self.is_repeating: dict[str, bool] = {}
        self.held: Counter[str] = Counter()  # the requests that were not sent, by name
        self.dropped: Counter[str] = Counter()  # the same for telemetry, which fails no replay
        self.stop_cause = ""  # why nothing may be sent any more
        self._unsettled: list[HeldRequest] = []

    def add(self, note: Note) -> None:
        if note.get("dropped"):
            self.dropped[note["dropped"]] += 1
        if note.get("held"):
            self.held[note["held"]] += 1
            held = HeldRequest(note["held"], note["cures"], note["run"], note["depth"])
            self._unsettled.append(held)
        if note.get("stop") and not self.stop_cause:
            self.stop_cause = note["stop"]
        if note.get("outcome") == "live":
            self.is_repeating[note["run"]] = False
            self._unsettled = [held for held in self._unsettled if held.run_id != note["run"]]
        elif note.get("outcome") == "answered":
            self.is_repeating[note["run"]] = note["goesOn"]
            self._settle(note["run"], note["depth"])

    def _settle(self, run_id: str, depth: int) -> None:
        """Forget the held requests of a run that has got an answer, and those of deeper runs.

        A call that fits the record shows that what its agent was denied made no difference.
        """
        self._unsettled = [
            held for held in self._unsettled if held.run_id != run_id and held.depth <= depth
        ]

    @property
    def unsettled_request(self) -> HeldRequest | None:
        """A held request whose failure may be what the program now tells the model."""
        if self._unsettled:
            return self._unsettled[0]
        return None
