"""What a trial has found: how each run did before, how its tries did, and the verdict.

A trial runs recorded runs again with today's program. Each such new run is a try.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from sfa_logging._journal.usage import NO_USAGE, Usage
from sfa_logging._views.diff import DiffKind, DiffPosition, Divergence

STOPPED = "the trial was stopped"


class TrialVerdict(Enum):
    """How a run does today, beside how it did. The values are those of `trial --json`."""

    WORSE = "worse"
    UNKNOWN = "unknown"
    BETTER = "better"
    SAME = "same"


@dataclass(frozen=True, slots=True)
class PartingPlace:
    """A call at which a try differs from its record, in a few words."""

    agent: str
    call: int
    kind: str
    text: str  # what the try has there in place of the recorded text

    @classmethod
    def of(cls, position: DiffPosition) -> PartingPlace:
        """Describe a position by its tool call if that differs, or else by its first change."""
        tool_calls = [one for one in position.changes if one.kind is DiffKind.TOOL_CALL]
        change = (tool_calls or position.changes)[0]
        text = "".join(piece.new for piece in change.pieces)
        return cls(position.agent, position.call, change.kind.value, text)

    def as_json(self) -> dict[str, Any]:
        return {"agent": self.agent, "call": self.call, "kind": self.kind, "text": self.text}


@dataclass(slots=True)
class JudgedRun:
    """A recorded run, or one try of it, with its subagents. `reason` says why `passed` is None."""

    run_id: str | None = None
    passed: bool | None = None
    reason: str | None = STOPPED
    exit_code: int | None = None
    calls: int = 0
    live_calls: int = 0  # of a try
    usage: Usage = NO_USAGE
    ending: str = ""  # how it, or its check, ended
    last_output: str = ""  # of the command that decided
    first_difference: PartingPlace | None = None
    first_decision: PartingPlace | None = None

    def decide(self, *, passed: bool, ending: str) -> None:
        self.passed = passed
        self.ending = ending
        self.reason = None

    def take_divergence(self, divergence: Divergence) -> None:
        """Note where a try first differs from its record, and where it first calls other tools."""
        self.first_difference = PartingPlace.of(divergence.first)
        if divergence.decision:
            self.first_decision = PartingPlace.of(divergence.decision)
        elif self.first_difference.kind == DiffKind.TOOL_CALL.value:
            self.first_decision = self.first_difference

    def as_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "calls": self.calls,
            **self.usage.as_json(),
            "costUsd": self.usage.cost,
            "exitCode": self.exit_code,
        }


@dataclass(slots=True, eq=False)
class TrialRow:
    """One recorded run and its tries. A try that has not been made counts as stopped."""

    run_id: str
    before: JudgedRun
    tries: list[JudgedRun]
    agent: str = ""
    task: str = ""
    notices: list[str] = field(default_factory=list)

    @property
    def passes(self) -> int:
        return len([one for one in self.tries if one.passed])

    @property
    def passed_after(self) -> bool | None:
        """Whether more than half of the tries passed; None if any could not be judged.

        A model is not deterministic, so one failure among many tries is no sign of a change.
        """
        if any(one.passed is None for one in self.tries):
            return None
        return self.passes * 2 > len(self.tries)

    @property
    def after(self) -> JudgedRun:
        """The try that is shown: the first that ended as the whole row did."""
        return next(one for one in self.tries if one.passed is self.passed_after)

    @property
    def verdict(self) -> TrialVerdict:
        if self.before.passed is None or self.passed_after is None:
            return TrialVerdict.UNKNOWN
        if self.before.passed == self.passed_after:
            return TrialVerdict.SAME
        if self.passed_after:
            return TrialVerdict.BETTER
        return TrialVerdict.WORSE

    @property
    def reason(self) -> str | None:
        """Why the verdict is `unknown`."""
        return self.before.reason or self.after.reason

    @property
    def failing_output(self) -> str:
        """The last lines of the command that failed today, or that could not tell."""
        if self.before.passed is None:
            return self.before.last_output
        if self.after.passed:
            return ""
        return self.after.last_output

    def as_json(self) -> dict[str, Any]:
        after = self.after
        return {
            "runId": self.run_id,
            "newRunId": after.run_id,
            "agent": self.agent,
            "before": self.before.as_json(),
            "after": {**after.as_json(), "liveCalls": after.live_calls},
            "verdict": self.verdict.value,
            "reason": self.reason,
            "firstDifference": after.first_difference and after.first_difference.as_json(),
            "firstDecision": after.first_decision and after.first_decision.as_json(),
            "passes": self.passes,
            "tries": [{"runId": one.run_id, **one.as_json()} for one in self.tries],
        }


def spent_on(rows: list[TrialRow]) -> tuple[int, Usage]:
    """Return how many calls all tries sent, and what they used."""
    live_calls = 0
    usage = NO_USAGE
    for row in rows:
        for one in row.tries:
            live_calls += one.live_calls
            usage += one.usage
    return live_calls, usage
