"""Answering or judging a request that is no LLM call: a side exchange, or unrecorded traffic.

A side exchange is a request that is recorded with its answer, though it is no LLM call: a token
count, an upload, or a request to a host of ``captureHosts``.
"""

from __future__ import annotations

from collections.abc import Mapping

from sfa_logging._base import settings
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.opaque import OPAQUE_API, SideRequest
from sfa_logging._llm.request import HttpRequest
from sfa_logging._masking.values import clean_name
from sfa_logging._program import RunState
from sfa_logging._replay import exchanges
from sfa_logging._replay.answers import masked_in, playback_of
from sfa_logging._replay.comparison import Match
from sfa_logging._replay.hosts import uses_a_model_api
from sfa_logging._replay.lookup import RecordLookup, asked_by
from sfa_logging._replay.matching import Matcher
from sfa_logging._replay.playback import Playback
from sfa_logging._replay.pools import Asked, NotRecordedError
from sfa_logging._replay.restraint import Restraint
from sfa_logging._replay.source import Call
from sfa_logging._replay.state import ReplayState
from sfa_logging._run.fingerprints import fingerprint_of_request


class OtherRequestAnswerer:
    """Each `take_` method returns an answer, or None to send; or raises `NotRecordedError`.

    `background_replies` are the answers that LLM calls have got, by the ids that fetch them again.
    """

    def __init__(
        self,
        state: ReplayState,
        lookup: RecordLookup,
        background_replies: Mapping[str | None, Playback],
    ) -> None:
        self._state = state
        self._lookup = lookup
        self._background_replies = background_replies

    def is_for_a_model(self, request: HttpRequest) -> bool:
        return uses_a_model_api(request, self._state.tally.opening.get("roots", ()))

    def take_unrecorded(self, request: HttpRequest, run: RunState) -> Playback | None:
        """Send, answer or refuse a request of a kind that no journal keeps.

        Other traffic than a model's is sent unless it may repeat a write of the recorded run, and
        telemetry gets a made-up answer. A request to a model is sent only once the replay is live.
        """
        if not self.is_for_a_model(request):
            return Restraint(self._state, run).judge_unrecorded(request)
        playback = self._background_reply(request)
        if playback or self._state.may_send(run):
            return playback
        raise NotRecordedError(f"{request.method} {request.path} is never recorded")

    def take_side_request(
        self, request: HttpRequest, side: SideRequest, run: RunState
    ) -> Playback | None:
        """Answer a token count, an upload or a request to a host of ``captureHosts``."""
        playback = self._background_reply(request)
        if playback is None and not self._state.may_send(run):
            playback = exchanges.answer_to_telemetry(side)
        if playback:
            return playback

        asked = self._lookup.with_fingerprint(
            asked_by(run, exchanges.target_of(request, side), side.body),
            lambda: fingerprint_of_request(side, settings.own_log()),
        )
        if isinstance(side.body, dict):  # Any other body was not stored, and cannot be compared.
            matcher = self._matcher()
            with self._state.ledger.alone():  # so that no other process takes the same answer
                match = self._lookup.find_unambiguous(matcher, asked)
                if match:
                    return self._give(match, asked, run)
        return self._take_unmatched(request, side, asked, run)

    def _take_unmatched(
        self, request: HttpRequest, side: SideRequest, asked: Asked, run: RunState
    ) -> Playback | None:
        """Send or refuse a side request that fits no recorded one."""
        restraint = Restraint(self._state, run)
        is_live = self._state.may_send(run)
        if not side.capture_host:
            # A provider's host also serves pages that are not its API, such as its documentation.
            if is_live or not self.is_for_a_model(request):
                return self.take_unrecorded(request, run)
        elif is_live:
            # This raises if it may be a recorded write of the same name, with a changed body.
            has_unused = self._lookup.has_unused(self._recorded(), clean_name(side.name))
            restraint.judge_unmatched(request, has_unused_of_same_name=has_unused)
            return None
        elif restraint.is_allowed(request):
            return None
        raise NotRecordedError(self._explain(side, asked))

    def _background_reply(self, request: HttpRequest) -> Playback | None:
        for wire in WIRES.values():
            reply_id = wire.fetched_id(request.method, request.path)
            if reply_id in self._background_replies:
                return self._background_replies[reply_id]
        return None

    def _give(self, match: Match, asked: Asked, run: RunState) -> Playback | None:
        """Return the recorded answer, or None to send again a request that failed in the record."""
        state = self._state
        recorded = match.recorded
        if state.config.may_send and exchanges.is_last_failure(recorded.call, recorded.run):
            if state.is_past_live_from(run):
                state.ledger.write(taken=[recorded.name])
                return None
            raise NotRecordedError(
                f"{recorded.call.name} failed or never ended, but may have done its work. To send"
                f" it again all the same, add --live-from {state.progress_of(run).next_number}"
            )
        playback = playback_of(recorded, WIRES[OPAQUE_API], self._lookup.rewriter(match, asked))
        masked_text = masked_in(recorded)
        if masked_text:
            state.ledger.write(masked=f"{masked_text!r}, in {recorded.call.name}")
        state.note(run, "exchange", taken=[recorded.name])
        return playback

    def _explain(self, side: SideRequest, asked: Asked) -> str:
        """Say why a side request has no answer."""
        if not isinstance(side.body, dict):
            return f"the body of {side.name} cannot be compared: {side.body}"
        if not self._lookup.source.has_exchange(clean_name(side.name)):
            return f"{self._state.recorded_run_id} has no request {side.name}"
        return self._lookup.explain(self._matcher(), asked)

    def _matcher(self) -> Matcher:
        """Return the matcher of the recorded side exchanges."""
        return self._lookup.matcher_by_content("exchanges", self._recorded)

    def _recorded(self) -> list[Call]:
        is_resumed = self._state.config.may_send
        return exchanges.recorded_exchanges(self._lookup.source, is_resumed=is_resumed)
