"""One process's part in a replay: joining it, and leading each request to what decides on it."""

from __future__ import annotations

import os
from collections.abc import Callable

from sfa_logging._base import settings
from sfa_logging._base.ledger import Note
from sfa_logging._base.runtime import ErrorBoundary, Patches, describe_error
from sfa_logging._llm.opaque import SideRequest
from sfa_logging._llm.request import HttpRequest, LlmRequest
from sfa_logging._masking.values import clean
from sfa_logging._program import RunState, current_state, main_state
from sfa_logging._replay import exchanges, resuming
from sfa_logging._replay.calls import CallAnswerer
from sfa_logging._replay.config import LEDGER_VARIABLE, ReplayConfig
from sfa_logging._replay.lookup import RecordLookup
from sfa_logging._replay.other_model import model_to_ask
from sfa_logging._replay.other_requests import OtherRequestAnswerer
from sfa_logging._replay.playback import Playback, refusal
from sfa_logging._replay.pools import NotRecordedError
from sfa_logging._replay.source import ReplaySource
from sfa_logging._replay.state import ReplayState
from sfa_logging._replay.tally import ReplayTally
from sfa_logging._replay.tools import ToolAnswerer
from sfa_logging._replay.wrappers import install_wrappers
from sfa_logging._run.recording_start import places


class Replay:
    """Answers this process's requests from a recorded run.

    The processes of one replay share a ledger, so that each recorded reply answers one request.
    If anything goes wrong in here, the request is refused, and never sent.
    """

    def __init__(self, reference: str, patches: Patches) -> None:
        self._patches = patches
        self._state = ReplayState(reference)
        self._lookup = RecordLookup(self._state)
        self._calls = CallAnswerer(self._state, self._lookup)
        self._others = OtherRequestAnswerer(
            self._state, self._lookup, self._calls.background_replies
        )
        self.tools = ToolAnswerer(self._state, self._lookup)

    def begin(self) -> None:
        """Find the record, unless that is done. A later set-up may name another log."""
        state = self._state
        if state.tally.opening:
            return
        try:
            state.join_ledger(self._opening_note)
            state.config = ReplayConfig.from_environment()
            state.setup_error = ""
        except Exception as error:
            state.setup_error = str(error)
        opening = state.tally.opening
        if opening:
            # For a subagent, `last` or a relative path would mean something else.
            self._patches.set_item(os.environ, settings.REPLAY_VARIABLE, opening["reference"])
        self._patches.set_item(os.environ, LEDGER_VARIABLE, state.ledger.folder)
        if opening and state.is_first_process:
            self._wrap_http_programs()
        recorder = main_state().recorder
        if recorder:
            recorder.before_end.add(self._before_end)

    def _wrap_http_programs(self) -> None:
        with ErrorBoundary("hold back the writes of curl, wget and gh"):
            path = install_wrappers(self._state.ledger.folder)
            if path:
                self._patches.set_item(os.environ, "PATH", path)

    def _opening_note(self) -> Note:
        """Read the record, and return what the replay's other processes need to know of it."""
        log = settings.own_log()
        own_run_id = main_state().run_id
        reference = self._state.reference
        try:
            source = ReplaySource.find(log, reference, except_run=own_run_id)
        except (LookupError, ValueError, OSError) as error:
            raise NotRecordedError(f"there is no run {reference!r} to replay: {error}") from None
        self._lookup.use_source(source)
        config = ReplayConfig.from_environment()
        source.check_content()
        source.check_tools(config)
        resuming.check_is_whole(source, config, log)
        return {
            "reference": source.reference,
            "log": log,
            "runId": source.top.run_id,
            "newRunId": own_run_id,
            "recorded": len(source.answers(is_resumed=config.may_send)),
            "roots": sorted(source.api_roots()),
            "captureHosts": exchanges.recorded_capture_hosts(source),
            "toolsWithResults": sorted(source.tools_with_results()),
            "model": model_to_ask(source, config),
            "resume": resuming.describe_resume(source, config),
            "places": clean(places()),
        }

    def _before_end(self) -> None:
        self._calls.before_end(main_state())

    def after_fork(self) -> None:
        self._lookup.after_fork()
        self._state.ledger.after_fork()

    @property
    def options(self) -> ReplayConfig:
        return self._state.config

    @property
    def tally(self) -> ReplayTally:
        """What the replay had done when this process last read the ledger."""
        return self._state.tally

    def caught_up(self) -> ReplayTally:
        """Return the tally, with what the other processes have done."""
        return self._state.caught_up()

    def mark(self, run: RunState) -> None:
        """Put the replay's counts into a run's `meta`, which goes into its line of the log."""
        self._state.mark(run)

    @property
    def model(self) -> str | None:
        """The model that replaces the program's own in every request, if one does."""
        return self.tally.opening.get("model")

    @property
    def capture_hosts(self) -> list[str]:
        """The entries of ``captureHosts`` that the record was made with."""
        return list(self.tally.opening.get("captureHosts", ()))

    def is_for_a_model(self, request: HttpRequest) -> bool:
        """Judge a request that is in no format which we know."""
        return self._others.is_for_a_model(request)

    def take(
        self,
        request: HttpRequest,
        call: LlmRequest | SideRequest | str | None,
        admit: Callable[[], str | None],
    ) -> Playback | None:
        """Return the recorded answer or a refusal; None if the request may be sent.

        `call` is a text if the request is a call that could not be read, and says why not.
        `admit` is asked before a call is sent, and may give a reason to refuse it.
        """
        run = current_state()
        try:
            if call is None:
                return self._others.take_unrecorded(request, run)
            if isinstance(call, SideRequest):
                return self._others.take_side_request(request, call, run)
            return self._calls.take(call, run, admit)
        except NotRecordedError as error:
            cause = str(error)
        except Exception as error:
            cause = describe_error(error)
        self._state.note_refusal(run, cause)
        return refusal(request, f"SFA_REPLAY: not sent, because {cause}")
