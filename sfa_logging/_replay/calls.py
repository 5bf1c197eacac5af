"""Giving an LLM call its recorded answer, or deciding that it may be sent."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from sfa_logging._base.ledger import Note
from sfa_logging._llm.request import LlmRequest
from sfa_logging._masking.values import clean, clean_name
from sfa_logging._program import RunState
from sfa_logging._replay import resuming
from sfa_logging._replay.answers import masked_in, playback_of
from sfa_logging._replay.comparison import Match
from sfa_logging._replay.lookup import RecordLookup, asked_by
from sfa_logging._replay.matching import Matcher
from sfa_logging._replay.playback import Playback
from sfa_logging._replay.pools import Asked, NotRecordedError, Target
from sfa_logging._replay.progress import FileMender
from sfa_logging._replay.restraint import Restraint
from sfa_logging._replay.servers import server_of
from sfa_logging._replay.source import Call
from sfa_logging._replay.state import ReplayState


class CallAnswerer:
    """Answers this process's LLM calls, and keeps its files in step with those answers."""

    def __init__(self, state: ReplayState, lookup: RecordLookup) -> None:
        self._state = state
        self._lookup = lookup
        # A call in the background gets its reply at once, but may still fetch it by its id.
        self.background_replies: dict[str | None, Playback] = {}

    def take(
        self, call: LlmRequest | str, run: RunState, admit: Callable[[], str | None]
    ) -> Playback | None:
        """Return the recorded answer, or None to send the call; or raise `NotRecordedError`.

        The arguments are those of `Replay.take`.
        """
        state = self._state
        if state.setup_error:
            raise NotRecordedError(state.setup_error)
        try:
            return self._answer(call, run)
        except NotRecordedError as error:
            if state.tally.position.stop_cause:
                raise NotRecordedError(state.tally.position.stop_cause) from None
            if not state.may_send(run):
                raise
            cause = str(error)
        Restraint(state, run).judge_live_call(
            cause,
            was_cut_off=lambda: self._is_known_to(self._matcher_for_unanswered(), call, run),
            is_due=lambda: self._is_known_to(self._matcher_by_order(), call, run),
        )
        budget_refusal = admit()
        if budget_refusal:
            raise NotRecordedError(budget_refusal)
        with state.ledger.alone():
            self._mender.before_live_call(state.progress_of(run))
            state.note(run, "live", cause=cause)
        return None

    def _answer(self, call: LlmRequest | str, run: RunState) -> Playback:
        """Take a call's answer from the record, or raise `NotRecordedError`."""
        state = self._state
        asked = _asked_by_call(call, run)
        assert isinstance(call, LlmRequest)  # For a text, `_asked_by_call` has raised.
        matcher = self._lookup.matcher("answers", self._answers, state.config.match)
        with state.ledger.alone():
            match = self._lookup.find(matcher, asked)
            if match is None and not state.is_past_live_from(run):
                raise NotRecordedError(self._explain(matcher, asked))
            if match is None or state.must_be_live(match.recorded.call.call_number or 0):
                state.progress_of(run).is_forked = True
                if state.config.model:
                    raise NotRecordedError(f"of --model {state.config.model}")
                raise NotRecordedError(f"of --live-from {state.config.live_from}")
            playback = self._give(match, asked, call, run)
        if call.body.get("background") and not call.is_stream:
            reply_id = match.recorded.call.attributes.get("responseId", "")
            self.background_replies[reply_id] = playback
        return playback

    def _give(self, match: Match, asked: Asked, call: LlmRequest, run: RunState) -> Playback:
        """Build a matched call's answer, and note in the ledger that it is taken."""
        state = self._state
        recorded = match.recorded
        number = recorded.call.call_number or 0
        playback = playback_of(recorded, call.wire, self._lookup.rewriter(match, asked))
        details: Note = {"taken": [recorded.name]}
        masked_text = masked_in(recorded)
        if masked_text:
            if state.config.may_send and self._mender.is_last_known_call(recorded.run, number):
                state.ledger.write(taken=[recorded.name], spared=1)  # A resume ends here.
                raise NotRecordedError(
                    "its answer has a masked value, and the run ended before the files that it"
                    " led to were recorded"
                )
            details["masked"] = f"{masked_text!r}, in {recorded.label}"
        if not state.tally.total["live"]:
            self._mender.before_answer(recorded.run, number)
        state.progress_of(run).advance_to(recorded.call, recorded.run)
        details["goesOn"] = resuming.got_past(recorded.call, recorded.run)
        state.note(run, "answered", depth=run.lineage.depth, **details)
        return playback

    def _explain(self, matcher: Matcher, asked: Asked) -> str:
        """Say why a request has no answer."""
        state = self._state
        if state.config.live and state.tally.total["live"]:
            return ""  # Explaining is slow, and only the first live call's cause is shown.
        if self._lookup.has(self._matcher_for_unanswered(), asked):
            return f"{state.recorded_run_id} stopped at this request, and got no answer to it"
        return self._lookup.explain(matcher, asked)

    def _is_known_to(self, matcher: Matcher, call: LlmRequest | str, run: RunState) -> bool:
        with self._state.ledger.alone(), suppress(NotRecordedError):
            return self._lookup.has(matcher, _asked_by_call(call, run))
        return False

    def _matcher_for_unanswered(self) -> Matcher:
        """Return the matcher of the calls that the recorded run made, and got no answer to."""
        return self._lookup.matcher("unanswered", self._unanswered_calls, "tolerant")

    def _matcher_by_order(self) -> Matcher:
        """Return a matcher that fits a request to the next unused answer of its conversation."""
        return self._lookup.matcher("answers by order", self._answers, "order")

    def _answers(self) -> list[Call]:
        return self._lookup.source.answers(is_resumed=self._state.config.may_send)

    def _unanswered_calls(self) -> list[Call]:
        answered = {call for call, _ in self._answers()}
        return [(call, run) for call, run in self._lookup.source.captured() if call not in answered]

    def before_end(self, run: RunState) -> None:
        """Unmask what the last answer's tools wrote, and note outdated modules in the ledger.

        Those are modules that ran as they were recorded, although they have been edited since.
        """
        state = self._state
        progress = state.progress_of(run)
        if progress.run is None:
            return
        with state.ledger.alone():
            if not state.tally.total["live"]:
                self._mender.unmask(progress.run, progress.number + 1)
            outdated = self._mender.outdated_modules()
            if outdated:
                state.ledger.write(outdated=outdated)

    @cached_property
    def _mender(self) -> FileMender:
        return FileMender(self._lookup.source.top, self._state.config, self._state.tally)


def _asked_by_call(call: LlmRequest | str, run: RunState) -> Asked:
    """Describe an LLM call for a matcher, or raise `NotRecordedError` if it cannot be read."""
    if isinstance(call, str):
        raise NotRecordedError(call)
    if not isinstance(call.body, dict):
        raise NotRecordedError(f"its body cannot be compared: {call.body}")
    target = Target(call.wire.api, clean_name(call.model), call.is_stream)
    return asked_by(run, target, call.body, server_of(target.api, clean(call.url)))
