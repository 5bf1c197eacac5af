"""Giving a marked tool its recorded outcome, so that it does not run again.

A tool is marked by ``@run.tool(replay=True)``. The LLM calls that it made in the record are
"spared": nothing asks for their answers, and they do not count as unused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sfa_logging._base import settings
from sfa_logging._base.runtime import describe_error
from sfa_logging._masking.values import clean, snapshot
from sfa_logging._program import RunState, current_state
from sfa_logging._replay.answers import with_new_values
from sfa_logging._replay.comparison import Match
from sfa_logging._replay.lookup import RecordLookup, asked_by
from sfa_logging._replay.pieces import TOOL
from sfa_logging._replay.pools import Asked, NotRecordedError, Recorded, Target, name_of_call
from sfa_logging._replay.restraint import Restraint
from sfa_logging._replay.source import Call, ReplaySource
from sfa_logging._replay.state import ReplayState
from sfa_logging._run.fingerprints import fingerprint_of
from sfa_logging._run.outcomes import ToolOutcome, outcome_from


class ReplayError(RuntimeError):
    """A tool that is marked for replay was not run, and its recorded result cannot be given."""


class ToolAnswerer:
    """Stands in for the tools that have ``replay=True``, or that `--recorded-tool` names."""

    def __init__(self, state: ReplayState, lookup: RecordLookup) -> None:
        self._state = state
        self._lookup = lookup

    def take_tool(
        self, name: str, arguments: Callable[[], Any], is_marked: bool
    ) -> ToolOutcome | None:
        """Return what a call of a tool did before, or None if it is to run.

        Raises `ReplayError` if it may not run, and the record cannot stand in for it.
        """
        if not is_marked and name not in self._state.config.recorded_tools:
            return None
        run = current_state()
        try:
            given = arguments()
            asked = self._lookup.with_fingerprint(
                asked_by(run, Target(TOOL, name), snapshot(given)),
                lambda: fingerprint_of(given, clean(given), settings.own_log()),
            )
            return self._outcome(asked, run)
        except LookupError as error:
            reason = str(error)
        except Exception as error:
            reason = describe_error(error)
        cause = f"the tool {name} cannot be replayed: {reason}"
        self._state.note_refusal(run, cause)
        raise ReplayError(f"SFA_REPLAY: not run, because {cause}") from None

    def _outcome(self, asked: Asked, run: RunState) -> ToolOutcome | None:
        lookup = self._lookup
        matcher = lookup.matcher_by_content("tools", lookup.source.tools)
        with self._state.ledger.alone():
            match = lookup.find_unambiguous(matcher, asked)
            if match:
                return self._give(match, asked, run)
            if not self._state.may_send(run):
                raise NotRecordedError(lookup.explain(matcher, asked))
            Restraint(self._state, run).judge_live_tool(
                lambda: lookup.explain(matcher, asked),
                has_unused_of_same_name=lookup.has_unused(
                    lookup.source.tools(), asked.target.model
                ),
            )
            return None

    def _give(self, match: Match, asked: Asked, run: RunState) -> ToolOutcome | None:
        """Build a matched call's outcome. None if it never ended, and is to run again."""
        state = self._state
        recorded = match.recorded
        progress = state.progress_of(run)
        if recorded.call.status not in ("ok", "error"):
            if state.is_past_live_from(run):
                state.ledger.write(taken=[recorded.name])
                return None
            raise NotRecordedError(
                "it began and never ended, so it may have done its work. To run it again all"
                f" the same, add --live-from {progress.next_number}"
            )
        end_event = with_new_values(recorded.call.end_event, self._lookup.rewriter(match, asked))
        outcome = outcome_from(end_event)
        taken = [recorded.name]
        spared = self._unused_answers_inside(recorded)
        for call, calls_run in spared:
            taken.append(name_of_call(call, calls_run))
            if calls_run is recorded.run:
                progress.advance_to(call, calls_run)
        progress.has_spared_a_tool = True
        state.note(run, "tool", taken=taken, spared=len(spared))
        return outcome

    def _unused_answers_inside(self, tool: Recorded) -> list[Call]:
        """Return the calls that a tool made, itself or through subagents that it started."""
        source = self._lookup.source
        subagent_ids = _subagents_started_by(tool, source)
        if not subagent_ids and not any(tool.call.walk("llm")):
            return []
        inner_spans = set(tool.call.walk())
        unused = []
        for call, run in source.answers(is_resumed=self._state.config.may_send):
            is_inside = call in inner_spans or run.run_id in subagent_ids
            if is_inside and name_of_call(call, run) not in self._state.tally.taken:
                unused.append((call, run))
        return unused


def _subagents_started_by(tool: Recorded, source: ReplaySource) -> set[str]:
    """Return the ids of the runs that a recorded tool call started, at any depth."""
    span = tool.call
    span_ids = {span.id} | {inner.id for inner in span.walk()}
    run_ids: set[str] = set()
    for run in source.runs:
        if run.parent_span_id:
            is_inside = run.parent_span_id in span_ids
        else:
            is_inside = span.start_time <= run.start_time <= (span.end_time or 0)
        is_child = run.parent_run_id == tool.run.run_id and is_inside
        if is_child or run.parent_run_id in run_ids:
            run_ids.add(run.run_id)
    return run_ids
