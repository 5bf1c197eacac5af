"""Where a failure began, and the turn of the conversation that led there."""

from __future__ import annotations

from typing import NamedTuple

from sfa_logging._journal.model import RecordedRun, RecordedSpan

# The clocks of two processes differ a little, and a line's duration is rounded.
_SLACK_SECONDS = 0.002


class FailureCause(NamedTuple):
    """Where a failure began. `span` is None if that was outside any. `turn` is a call's number."""

    run: RecordedRun
    span: RecordedSpan | None
    turn: int | None

    @property
    def call(self) -> RecordedSpan | None:
        """The last LLM call that led there."""
        if self.turn is None:
            return None
        return self.run.call(self.turn)

    @property
    def problem(self) -> str:
        if self.span and self.span.problem:
            return self.span.problem
        return self.run.problem or ""

    @property
    def tools(self) -> list[RecordedSpan]:
        """The tool calls that followed the turn's reply."""
        return [tool for tool in self.run.tool_calls if self.run.call_number_of(tool) == self.turn]


def cause_of(run: RecordedRun, below: list[RecordedRun]) -> FailureCause | None:
    """Return where a run's failure began; None if it did not fail. `below` are its subagents.

    It follows the failure down through subagents and spans, and ignores those that were survived.
    """
    if not run.problem:
        return None
    while True:
        fatal_children = _fatal_children(run, below)
        if not fatal_children:
            break
        run = max(fatal_children, key=lambda child: child.end_time or 0)
        below = [other for other in below if other is not run]
    span = _innermost_trouble(run)
    calls = run.calls
    if span:
        calls = [call for call in calls if call.start_time <= span.start_time]
        if span.kind in ("node", "step"):
            calls += [call for call in span.walk("llm") if call.call_number]
    turn = calls[-1].call_number if calls else None
    return FailureCause(run, span, turn)


def _start_of_last_success(run: RecordedRun) -> float:
    """Return the time until which a run went on: it survived whatever failed before."""
    done = (span for span in run.spans.values() if span.status == "ok" and span.kind != "step")
    return max((span.start_time for span in done), default=0)


def _fatal_children(parent: RecordedRun, runs: list[RecordedRun]) -> list[RecordedRun]:
    """Return the failed subagents after which their parent did nothing more that succeeded."""
    survived_until = _start_of_last_success(parent) - _SLACK_SECONDS
    failed = [run for run in runs if run.parent_run_id == parent.run_id and run.problem]
    return [run for run in failed if (run.end_time or 0) >= survived_until]


def _innermost_trouble(run: RecordedRun) -> RecordedSpan | None:
    """Return the span in which a run's failure began, preferring one with the same error."""
    survived_until = _start_of_last_success(run)
    failed = [span for span in run.spans.values() if span.problem]
    fatal = [span for span in failed if (span.end_time or 0) >= survived_until]
    parents = {span.parent for span in fatal}
    innermost = [span for span in fatal if span not in parents]
    with_same_error = [span for span in innermost if span.problem == run.problem]
    return max(with_same_error or innermost, key=lambda span: span.start_time, default=None)
