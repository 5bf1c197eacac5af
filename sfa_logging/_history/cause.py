"""Where a failure began, and the turn of the conversation that led there."""

from __future__ import annotations

from typing import NamedTuple

from sfa_logging._journal.model import RecordedRun, RecordedSpan

# The clocks of two processes differ a little, and a line's duration is rounded.
_SLACK_SECONDS = 0.002


class FailureCause(NamedTuple):
    """`span` is None if the run failed outside any. `turn` counts `run.calls` from 1."""

    run: RecordedRun
    span: RecordedSpan | None
    turn: int | None

    @property
    def call(self) -> RecordedSpan | None:
        return self.run.call(self.turn) if self.turn else None

    @property
    def problem(self) -> str:
        return (self.span and self.span.problem) or self.run.problem or ""

    @property
    def tools(self) -> list[RecordedSpan]:
        """The tool calls that followed the turn's reply."""
        calls, start = self.run.calls, self.call.start_time if self.call else None
        if start is None or self.turn is None:
            return []
        end = calls[self.turn].start_time if self.turn < len(calls) else float("inf")
        return [tool for tool in self.run.tool_calls if start <= tool.start_time <= end]


def cause_of(run: RecordedRun, below: list[RecordedRun]) -> FailureCause | None:
    """Follow a failure down through spans and subagents, passing over all that was got over."""
    if not run.problem:
        return None
    while failed := [child for child in below if _brought_down(child, run)]:
        run = max(failed, key=lambda child: child.end_time or 0)
        below = [other for other in below if other is not run]
    span = _innermost_trouble(run)
    calls = [call for call in run.calls if not span or call.start_time <= span.start_time]
    if span and span.kind in ("node", "step"):
        calls += (call for call in span.walk("llm") if not call.inner_usage.calls)
    return FailureCause(run, span, calls[-1].call_number if calls else None)


def _went_on_until(run: RecordedRun) -> float:
    """Work that succeeds shows that whatever failed before its start was survived."""
    done = (span for span in run.spans.values() if span.status == "ok" and span.kind != "step")
    return max((span.start_time for span in done), default=0)


def _brought_down(child: RecordedRun, parent: RecordedRun) -> bool:
    is_failed_child = child.parent_run_id == parent.run_id and child.problem
    return bool(is_failed_child) and (child.end_time or 0) + _SLACK_SECONDS >= _went_on_until(
        parent
    )


def _innermost_trouble(run: RecordedRun) -> RecordedSpan | None:
    survived = _went_on_until(run)
    troubled = [s for s in run.spans.values() if s.problem and (s.end_time or 0) >= survived]
    around = {span.parent for span in troubled}
    innermost = [span for span in troubled if span not in around]
    same = [span for span in innermost if span.problem == run.problem]
    return max(same or innermost, key=lambda span: span.start_time, default=None)
