"""Finding, by halving, the call after which a command began to fail."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum

from sfa_logging._files.reading import FileChange, RunFiles
from sfa_logging._files.state import FolderState
from sfa_logging._trials.checks import CheckOutcome, CheckResult


@dataclass(frozen=True, slots=True, eq=False)
class BisectPoint:
    """The work folder at the run's start, or after the tools of a call that changed files."""

    call: int | None  # None at the start, and 0 for what the program did before its first call
    changes: list[FileChange]

    def state(self, files: RunFiles) -> FolderState:
        if self.call is None:
            return files.at_start()
        if self.call == files.changes[-1].call:
            return files.last_known()
        return files.at_call(self.call + 1)

    def __str__(self) -> str:
        if self.call is None:
            return "at the start"
        if self.call == 0:
            return "before call 1"
        return f"after call {self.call}"


class BisectOutcome(Enum):
    """What a search has found out. The values are those of `bisect --json`."""

    FOUND = "found"
    PASSES_AT_END = "passes at the end"
    FAILED_AT_START = "failed at the start"
    CANNOT_TELL = "cannot tell"


@dataclass(frozen=True, slots=True)
class BisectFinding:
    """`suspects` has the point at which the command began to fail, or all that it may be."""

    outcome: BisectOutcome
    suspects: list[BisectPoint] = field(default_factory=list)
    failure: CheckResult | None = None  # the earliest that was seen


def points_of(files: RunFiles) -> list[BisectPoint]:
    """Return the start, and a point for each call that changed files."""
    by_call: dict[int, list[FileChange]] = {}
    for change in files.changes:
        by_call.setdefault(change.call, []).append(change)
    later_points = [BisectPoint(call, changes) for call, changes in by_call.items()]
    return [BisectPoint(None, []), *later_points]


class Bisection:
    """One search. `results` has each point that `check` was asked about, in that order."""

    def __init__(
        self, points: list[BisectPoint], check: Callable[[BisectPoint], CheckResult]
    ) -> None:
        self._points = points
        self._check = check
        self.results: dict[BisectPoint, CheckResult] = {}

    def search(self) -> BisectFinding:
        """Test both ends, and then halve what lies between a pass and a failure."""
        count = len(self._points)
        failing = self._first_that_tells(reversed(range(count)))
        if failing is None:
            return BisectFinding(BisectOutcome.CANNOT_TELL)
        if self._passes(failing):
            if failing == count - 1:
                return BisectFinding(BisectOutcome.PASSES_AT_END)
            return BisectFinding(BisectOutcome.CANNOT_TELL)

        passing = self._first_that_tells(range(count))
        assert passing is not None
        if self._passes(passing):
            return self._halve(passing, failing)
        if passing == 0:
            return BisectFinding(BisectOutcome.FAILED_AT_START, failure=self._result(0))
        suspects = self._points[: passing + 1]
        return BisectFinding(BisectOutcome.CANNOT_TELL, suspects, self._result(passing))

    def _halve(self, passing: int, failing: int) -> BisectFinding:
        while True:
            tested = self._first_that_tells(_from_the_middle(passing, failing))
            if tested is None:
                break
            if self._passes(tested):
                passing = tested
            else:
                failing = tested
        suspects = self._points[passing + 1 : failing + 1]
        if len(suspects) > 1:
            return BisectFinding(BisectOutcome.CANNOT_TELL, suspects, self._result(failing))
        return BisectFinding(BisectOutcome.FOUND, suspects, self._result(failing))

    def _first_that_tells(self, indexes: Iterable[int]) -> int | None:
        """Test points in this order, until the command passes or fails at one."""
        for index in indexes:
            if self._result(index).outcome is not CheckOutcome.CANNOT_TELL:
                return index
        return None

    def _passes(self, index: int) -> bool:
        return self._result(index).outcome is CheckOutcome.PASSED

    def _result(self, index: int) -> CheckResult:
        point = self._points[index]
        if point not in self.results:
            self.results[point] = self._check(point)
        return self.results[point]


def _from_the_middle(low: int, high: int) -> list[int]:
    """Return the numbers between two, those nearest to their middle first."""
    middle = (low + high) / 2
    return sorted(range(low + 1, high), key=lambda index: abs(index - middle))
