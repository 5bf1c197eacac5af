"""Keeping a replay from repeating a side effect, or from paying for a call on a guess.

To judge a request is to decide whether it may be sent. A resume is `--live` on an interrupted run,
and must use up the record first. It "parts" from the record at a request that is not in it. A fork,
by `--live-from` or in a trial, is meant to do so.
"""

from __future__ import annotations

from collections.abc import Callable

from sfa_logging._base.runtime import warn
from sfa_logging._llm.hosts import entry_naming
from sfa_logging._llm.request import HttpRequest
from sfa_logging._masking.values import clean
from sfa_logging._program import RunState
from sfa_logging._replay import resuming, side_effects
from sfa_logging._replay.playback import Playback
from sfa_logging._replay.pools import NotRecordedError
from sfa_logging._replay.state import ReplayState
from sfa_logging._run.spans import open_span


class Restraint:
    """Judges, for one run of a replay, what has no recorded answer and could be sent.

    Each method raises `NotRecordedError` to refuse.
    """

    def __init__(self, state: ReplayState, run: RunState) -> None:
        self._config = state.config
        self._ledger = state.ledger
        self._tally = state.tally
        self._caught_up = state.caught_up
        self._run = run
        self._progress = state.progress_of(run)

    def judge_unrecorded(self, request: HttpRequest) -> Playback | None:
        """Judge a request of a kind that is never recorded. Return None if it may be sent."""
        if not side_effects.may_change_something(request) or self.is_allowed(request):
            return None
        if side_effects.is_sign_in(request, self._tally.opening.get("captureHosts", ())):
            return None
        if not self._config.trial and not self._may_be_repeating():
            return None
        if side_effects.is_telemetry(request):
            self._ledger.write(dropped=side_effects.name_of_request(request))
            return Playback(200, {"content-type": "application/json"}, [b"{}"])
        raise self._hold_back(request, is_captured=False)

    def judge_unmatched(self, request: HttpRequest, *, has_unused_of_same_name: bool) -> None:
        """Judge a request to a host of ``captureHosts`` that fits no recorded one.

        If the record has an unused request of the same method and path, then in a resume this
        may be that very payment with a new timestamp, say.
        """
        if not side_effects.is_unsafe(request) or self.is_allowed(request):
            return
        tally = self._caught_up()
        is_repeated = bool(tally.opening.get("resume")) and has_unused_of_same_name
        is_too_early = self._config.trial or self._is_behind_the_record()
        if is_repeated or (is_too_early and side_effects.may_change_something(request)):
            raise self._hold_back(request, is_captured=True)

    def judge_live_tool(self, explain: Callable[[], str], *, has_unused_of_same_name: bool) -> None:
        """Judge a marked tool that has new arguments, and so would really run."""
        tally = self._caught_up()
        if not tally.opening.get("resume") or tally.total["live"]:
            return
        is_sequential = not tally.opening["resume"]["isConcurrent"]
        if has_unused_of_same_name or (is_sequential and resuming.has_answers_ahead(tally)):
            raise self._stop_for_parting(explain())

    def judge_live_call(
        self, cause: str, *, was_cut_off: Callable[[], bool], is_due: Callable[[], bool]
    ) -> None:
        """Judge an LLM call before it is sent.

        `cause` says why it has no answer. `was_cut_off` tells whether the recorded run made this
        very request and got none, and `is_due` whether its conversation has an unused answer.
        """
        tally = self._caught_up()
        is_fork = self._config.trial or self._config.live_from is not None
        has_forked = tally.total["live"] and not tally.opening.get("resume")
        if is_fork or has_forked:
            return
        held = tally.position.unsettled_request
        may_have_parted = not tally.total["live"] and resuming.has_answers_ahead(tally)
        if not (held or may_have_parted) or was_cut_off():
            return
        if held:
            number = self._progress.next_number
            if self._is_at_the_records_end():
                raise self._stop(resuming.held_request_in_doubt(held, number))
            raise self._stop(resuming.misled_by_held_request(held, number, tally.unused))
        if resuming.has_parted_early(self._caught_up, is_due):
            raise self._stop_for_parting(cause)

    def is_allowed(self, request: HttpRequest) -> bool:
        """Tell whether `--allow-host` names a request."""
        return entry_naming(request.url, self._config.allowed_hosts) is not None

    def _may_be_repeating(self) -> bool:
        """Tell whether the recorded run may have done what this run is doing now."""
        if self._caught_up().total["live"]:
            return self._is_behind_the_record()
        live_from = self._config.live_from
        if live_from is None:
            return True
        return live_from > 1 and not self._is_at_the_records_end()

    def _is_behind_the_record(self) -> bool:
        """Tell whether the recorded run is known to have got further than this one is."""
        if resuming.has_answers_ahead(self._tally):
            return True
        is_repeating = self._tally.position.is_repeating
        if self._run.run_id in is_repeating:
            return is_repeating[self._run.run_id]
        return is_repeating.get(self._run.lineage.parent_run_id or "", False)

    def _is_at_the_records_end(self) -> bool:
        """Tell whether the recorded run broke off somewhere in what this run is doing now."""
        return not self._tally.unused and not self._is_behind_the_record()

    def _hold_back(self, request: HttpRequest, *, is_captured: bool) -> NotRecordedError:
        """Note in the ledger that a request is not sent, and return the error to raise."""
        name = side_effects.name_of_request(request)
        cures = side_effects.cures_for(request, is_captured=is_captured, tool=self._sending_tool())
        run = self._run
        self._ledger.write(held=name, cures=cures, run=run.run_id, depth=run.lineage.depth)
        cause = side_effects.why_held_back(request, cures)
        if self._ledger.is_first:  # No launcher will tell of it, and the program may not look.
            warn(f"SFA_REPLAY: not sent, because {cause}", topic="refused")
        return NotRecordedError(cause)

    def _sending_tool(self) -> str | None:
        """Name the innermost tool around the calling code whose result the record can give."""
        with_results = self._tally.opening.get("toolsWithResults", ())
        span = open_span(self._run)
        while span:
            if span.kind == "tool" and span.name in with_results:
                return str(span.name)
            span = span.parent
        return None

    def _stop_for_parting(self, cause: str) -> NotRecordedError:
        number = self._progress.next_number
        return self._stop(resuming.parted_early(cause, number, self._tally.unused))

    def _stop(self, cause: str) -> NotRecordedError:
        """Note in the ledger that nothing may be sent any more, and return the error to raise."""
        self._ledger.write(stop=clean(cause))
        return NotRecordedError(cause)
