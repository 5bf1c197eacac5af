"""One process's part in a replay: which requests it answers, sends or refuses."""

from __future__ import annotations

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import ErrorBoundary, describe_error
from sfa_logging._base.ledger import Ledger, Note
from sfa_logging._base.process_wide import Patches
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.opaque import OPAQUE_API, SideRequest
from sfa_logging._llm.request import HttpRequest, LlmRequest
from sfa_logging._llm.volatile.folders import Places, RunFolders, name_of
from sfa_logging._llm.volatile.scanner import Scanner, given_to
from sfa_logging._masking.values import clean, clean_name, snapshot
from sfa_logging._program import RunState, current_state, main_state
from sfa_logging._replay import exchanges, resuming
from sfa_logging._replay.answers import masked_in, playback_of, with_new_values
from sfa_logging._replay.comparison import Match
from sfa_logging._replay.config import LEDGER_VARIABLE, ReplayConfig
from sfa_logging._replay.folders import AnswerRewriter, FolderMapping
from sfa_logging._replay.hosts import uses_a_model_api
from sfa_logging._replay.matching import Matcher
from sfa_logging._replay.other_model import MODEL_KEY, model_to_ask
from sfa_logging._replay.pieces import TOOL
from sfa_logging._replay.playback import Playback, refusal
from sfa_logging._replay.pools import (
    Agent,
    AmbiguousError,
    Asked,
    NotRecordedError,
    Recorded,
    Target,
    name_of_call,
)
from sfa_logging._replay.progress import FileMender, ReplayProgress
from sfa_logging._replay.restraint import Restraint
from sfa_logging._replay.servers import server_of
from sfa_logging._replay.source import Call, ReplaySource
from sfa_logging._replay.tally import ReplayTally
from sfa_logging._run.fingerprints import fingerprint_of
from sfa_logging._run.outcomes import ToolOutcome, outcome_from
from sfa_logging._run.recording_start import places
from sfa_logging._scratch.spellings import FolderMove


class ReplayError(RuntimeError):
    """A tool that is marked for replay was not run, and its recorded result cannot be given."""


class Replay:
    """Answers this process's requests from a recorded run.

    The processes of one replay share a ledger, so that each recorded reply answers one request.
    If anything goes wrong in here, the request is refused, and never sent.
    """

    def __init__(self, reference: str, patches: Patches) -> None:
        self.tally = ReplayTally()
        self.options = ReplayConfig()
        self.run_id = reference
        self._reference = reference
        self._patches = patches
        self._ledger = Ledger(os.environ.get(LEDGER_VARIABLE, ""), self.tally.add)
        self._loading = threading.RLock()
        self._source: ReplaySource | None = None
        self._call_matcher: Matcher | None = None
        self._tool_matcher: Matcher | None = None
        self._exchange_matcher: Matcher | None = None
        # A call in the background gets its reply at once, but may still fetch it by its id.
        self._background_replies: dict[str | None, Playback] = {}
        self._progress: dict[str, ReplayProgress] = defaultdict(ReplayProgress)  # by our runs' ids
        self._setup_error = ""  # why nothing can be answered
        self._first_pid: int | None = None  # ours, if this process began the replay

    def begin(self) -> None:
        """Find the record, unless that is done. A later set-up may name another log."""
        if self.tally.opening:
            return
        try:
            self._join_ledger()
            self.options = ReplayConfig.from_environment()
            self._setup_error = ""
        except Exception as error:
            self._setup_error = str(error)
        opening = self.tally.opening
        if opening:
            self.run_id = opening["runId"]
            # For a subagent, `last` or a relative path would mean something else.
            self._patches.set_item(os.environ, settings.REPLAY_VARIABLE, opening["reference"])
        self._patches.set_item(os.environ, LEDGER_VARIABLE, self._ledger.folder)
        recorder = main_state().recorder
        if recorder:
            recorder.before_end.add(self._before_end)

    def _join_ledger(self) -> None:
        """Read the ledger's opening note, or write it if this is the replay's first process."""
        ledgers_run = self.caught_up().opening.get("reference", self._reference)
        if ledgers_run != self._reference:
            # The program that started us is itself being replayed, from another run.
            self.tally = ReplayTally()
            self._ledger = Ledger("", self.tally.add)
        with self._ledger.alone():
            if not self.tally.opening:
                self._ledger.write(opening=self._opening_note())
                self._first_pid = os.getpid()

    def _opening_note(self) -> Note:
        log = settings.own_log()
        own_run_id = main_state().run_id
        try:
            source = ReplaySource.find(log, self._reference, except_run=own_run_id)
        except (LookupError, ValueError, OSError) as error:
            message = f"there is no run {self._reference!r} to replay: {error}"
            raise NotRecordedError(message) from None
        self._source = source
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
            "model": model_to_ask(source, config),
            "resume": resuming.describe_resume(source, config),
            "places": clean(places()),
        }

    def _before_end(self) -> None:
        """Mend what the last answer's tools wrote, and tell of code that was not today's."""
        progress = self._progress[main_state().run_id]
        if progress.run is None:
            return
        with self._ledger.alone():
            if not self.tally.total["live"]:
                self._mender.unmask(progress.run, progress.number + 1)
            outdated = self._mender.outdated_modules()
            if outdated:
                self._ledger.write(outdated=outdated)

    def after_fork(self) -> None:
        self._loading = threading.RLock()
        self._ledger.after_fork()

    def caught_up(self) -> ReplayTally:
        """Return the tally, with what the other processes have done."""
        with self._ledger.alone():
            return self.tally

    def mark(self, state: RunState) -> None:
        """Put the counts into a run's line. The run that began the replay has the whole tree's."""
        tally = self.caught_up()
        is_first_process = self._ledger.is_first or self._first_pid == os.getpid()
        if is_first_process and not state.is_invocation:
            counts = tally.counts()
        else:
            counts = tally.counts(state.run_id)
        state.meta.update(replayOf=self.run_id, replay=counts)
        if self.model:
            state.meta[MODEL_KEY] = self.model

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
        return uses_a_model_api(request, self.tally.opening.get("roots", ()))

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
        state = current_state()
        try:
            if call is None:
                return self._take_other_request(request, state)
            if isinstance(call, SideRequest):
                return self._take_side_request(request, call, state)
            return self._take_call(call, state, admit)
        except NotRecordedError as error:
            cause = str(error)
        except Exception as error:
            cause = describe_error(error)
        self._note_refusal(state, cause)
        return refusal(request, f"SFA_REPLAY: not sent, because {cause}")

    def _take_other_request(self, request: HttpRequest, state: RunState) -> Playback | None:
        if not self.is_for_a_model(request):
            return self._restraint(state).judge_unrecorded(request)
        playback = self._background_reply(request)
        if playback or self._may_send(state):
            return playback
        raise NotRecordedError(f"{request.method} {request.path} is never recorded")

    def _background_reply(self, request: HttpRequest) -> Playback | None:
        for wire in WIRES.values():
            reply_id = wire.fetched_id(request.method, request.path)
            if reply_id in self._background_replies:
                return self._background_replies[reply_id]
        return None

    def _take_side_request(
        self, request: HttpRequest, side: SideRequest, state: RunState
    ) -> Playback | None:
        """Answer a token count, an upload or a request to a host of ``captureHosts``."""
        playback = self._background_reply(request)
        if playback is None and not self._may_send(state):
            playback = exchanges.answer_to_telemetry(side)
        if playback:
            return playback

        if isinstance(side.body, dict):
            asked = _asked(exchanges.target_of(request, side), side.body, state)
            matcher = self._matcher_for_exchanges()
            with self._ledger.alone():
                match = self._find_tool_call(matcher, asked)
                if match:
                    return self._give_exchange(match, asked, state)
        if side.capture_host and self._may_send(state):
            has_namesake = self._has_unused(self._recorded_exchanges(), clean_name(side.name))
            self._restraint(state).judge_unmatched(request, has_unused_namesake=has_namesake)
            return None
        is_public_page = not side.capture_host and not self.is_for_a_model(request)
        if is_public_page or self._may_send(state):
            return self._take_other_request(request, state)
        if side.capture_host and self._restraint(state).is_allowed(request):
            return None

        if not isinstance(side.body, dict):
            raise NotRecordedError(f"the body of {side.name} cannot be compared: {side.body}")
        if not self._load().has_exchange(clean_name(side.name)):
            raise NotRecordedError(f"{self.run_id} has no request {side.name}")
        raise NotRecordedError(matcher.explain(self._likeliest_reading(asked), self.run_id))

    def _give_exchange(self, match: Match, asked: Asked, state: RunState) -> Playback | None:
        recorded = match.recorded
        if self.options.may_send and exchanges.is_last_failure(recorded.call, recorded.run):
            if self._is_past_live_from(state):
                self._ledger.write(taken=[recorded.name])
                return None
            next_number = self._progress[state.run_id].next_number
            raise NotRecordedError(
                f"{recorded.call.name} failed or never ended, but may have done its work. To send"
                f" it again all the same, add --live-from {next_number}"
            )
        playback = playback_of(recorded, WIRES[OPAQUE_API], self._rewriter(match, asked))
        masked_text = masked_in(recorded)
        if masked_text:
            self._ledger.write(masked=f"{masked_text!r}, in {recorded.call.name}")
        self._note(state, "exchange", taken=[recorded.name])
        return playback

    def _take_call(
        self, call: LlmRequest | str, state: RunState, admit: Callable[[], str | None]
    ) -> Playback | None:
        if self._setup_error:
            raise NotRecordedError(self._setup_error)
        try:
            return self._answer(call, state)
        except NotRecordedError as error:
            if self.tally.position.stop_cause:
                raise NotRecordedError(self.tally.position.stop_cause) from None
            if not self._may_send(state):
                raise
            cause = str(error)
        self._restraint(state).judge_live_call(
            cause,
            was_cut_off=lambda: self._was_cut_off(call, state),
            is_due=lambda: self._has_answer_due(call, state),
        )
        budget_refusal = admit()
        if budget_refusal:
            raise NotRecordedError(budget_refusal)
        with self._ledger.alone():
            self._mender.before_live_call(self._progress[state.run_id])
            self._note(state, "live", cause=cause)
        return None

    def _restraint(self, state: RunState) -> Restraint:
        progress = self._progress[state.run_id]
        return Restraint(self.options, self._ledger, self.tally, state, progress)

    def _was_cut_off(self, call: LlmRequest | str, state: RunState) -> bool:
        """Tell whether the recorded run made this very call, and got no answer to it."""
        return self._is_known_to(self._matcher_for_unanswered, call, state)

    def _has_answer_due(self, call: LlmRequest | str, state: RunState) -> bool:
        """Tell whether the record has an unused answer at this call's place in a conversation."""
        return self._is_known_to(self._matcher_by_order, call, state)

    def _is_known_to(self, matcher: Matcher, call: LlmRequest | str, state: RunState) -> bool:
        with self._ledger.alone(), suppress(NotRecordedError):
            readings = self._folders.readings_of(_asked_by_call(call, state))
            return any(matcher.has(reading) for reading in readings)
        return False

    def _has_unused(self, recorded: Iterable[Call], name: str) -> bool:
        """Tell whether one of these tool calls or exchanges has a name, and is not taken yet."""
        namesakes = [name_of_call(call, run) for call, run in recorded if call.name == name]
        return not self.caught_up().taken.issuperset(namesakes)

    def _may_send(self, state: RunState) -> bool:
        if self.tally.position.stop_cause:
            return False
        return self.options.live or self._is_past_live_from(state)

    def _is_past_live_from(self, state: RunState) -> bool:
        progress = self._progress[state.run_id]
        return progress.is_forked or self._is_to_be_live(progress.next_number)

    def _is_to_be_live(self, call_number: int) -> bool:
        live_from = self.options.live_from
        return live_from is not None and call_number >= live_from

    def _answer(self, call: LlmRequest | str, state: RunState) -> Playback:
        """Take a call's answer from the record, or raise `NotRecordedError`."""
        asked = _asked_by_call(call, state)
        assert isinstance(call, LlmRequest)
        matcher = self._matcher_for_calls()
        with self._ledger.alone():
            match = self._find(matcher, asked)
            if match is None and not self._is_past_live_from(state):
                raise NotRecordedError(self._explain(matcher, self._likeliest_reading(asked)))
            if match is None or self._is_to_be_live(match.recorded.call.call_number or 0):
                self._progress[state.run_id].is_forked = True
                if self.options.model:
                    raise NotRecordedError(f"of --model {self.options.model}")
                raise NotRecordedError(f"of --live-from {self.options.live_from}")
            playback = self._give(match, asked, call, state)
        if call.body.get("background") and not call.is_stream:
            reply_id = match.recorded.call.attributes.get("responseId", "")
            self._background_replies[reply_id] = playback
        return playback

    def _find(self, matcher: Matcher, asked: Asked) -> Match | None:
        """Look for a request in the record, with our folders spelt as the recorded ones."""
        for reading in self._folders.readings_of(asked):
            match = matcher.find(reading)
            if match:
                return match
        return None

    def _likeliest_reading(self, asked: Asked) -> Asked:
        return next(self._folders.readings_of(asked))

    def _rewriter(self, match: Match, asked: Asked) -> AnswerRewriter:
        """Share the values that a match has mapped, and return what puts them into its answer."""
        if match.learnt or match.tolerated:
            self._ledger.write(learnt=match.learnt, tolerated=match.tolerated)
        return self._folders.rewriter(match.recorded.run, asked, self.tally.values.forward)

    def _give(self, match: Match, asked: Asked, call: LlmRequest, state: RunState) -> Playback:
        """Build a matched call's answer, and note in the ledger that it is taken."""
        recorded = match.recorded
        number = recorded.call.call_number or 0
        playback = playback_of(recorded, call.wire, self._rewriter(match, asked))
        details: Note = {"taken": [recorded.name]}
        masked_text = masked_in(recorded)
        if masked_text:
            if self.options.may_send and self._mender.is_last_known_call(recorded.run, number):
                self._ledger.write(taken=[recorded.name], spared=1)  # A resume ends here.
                raise NotRecordedError(
                    "its answer has a masked value, and the run ended before the files that it"
                    " led to were recorded"
                )
            details["masked"] = f"{masked_text!r}, in {recorded.label}"
        if not self.tally.total["live"]:
            self._mender.before_answer(recorded.run, number)
        self._progress[state.run_id].advance_to(recorded.call, recorded.run)
        details["goesOn"] = resuming.got_past(recorded.call, recorded.run)
        self._note(state, "answered", depth=state.lineage.depth, **details)
        return playback

    def _explain(self, matcher: Matcher, asked: Asked) -> str:
        """Say why a request has no answer."""
        if self.options.live and self.tally.total["live"]:
            return ""  # Explaining is slow, and only the first live call's cause is shown.
        if self._matcher_for_unanswered.has(asked):
            return f"this request got no answer in {self.run_id} either"
        return matcher.explain(asked, self.run_id)

    def take_tool(
        self, name: str, arguments: Callable[[], Any], is_marked: bool
    ) -> ToolOutcome | None:
        """Return what a call of a tool did before, or None if it is to run. See `ReplayError`."""
        if not is_marked and name not in self.options.recorded_tools:
            return None
        state = current_state()
        try:
            given = arguments()
            fingerprint = fingerprint_of(given, clean(given), settings.own_log())
            asked = _asked(Target(TOOL, name, fingerprint=fingerprint), snapshot(given), state)
            return self._tool_outcome(asked, state)
        except LookupError as error:
            reason = str(error)
        except Exception as error:
            reason = describe_error(error)
        cause = f"the tool {name} cannot be replayed: {reason}"
        self._note_refusal(state, cause)
        raise ReplayError(f"SFA_REPLAY: not run, because {cause}") from None

    def _tool_outcome(self, asked: Asked, state: RunState) -> ToolOutcome | None:
        matcher = self._matcher_for_tools()
        with self._ledger.alone():
            match = self._find_tool_call(matcher, asked)
            if match is None and asked.target.fingerprint:
                # A pack or an older record has no fingerprint that we can compare.
                target = asked.target._replace(fingerprint="")
                match = self._find_tool_call(matcher, replace(asked, target=target))
            if match is None:
                if self._may_send(state):
                    self._judge_live_tool(matcher, asked, state)
                    return None
                raise NotRecordedError(matcher.explain(self._likeliest_reading(asked), self.run_id))
            recorded = match.recorded
            progress = self._progress[state.run_id]
            if recorded.call.status not in ("ok", "error"):
                if self._is_past_live_from(state):
                    self._ledger.write(taken=[recorded.name])
                    return None
                raise NotRecordedError(
                    "it began and never ended, so it may have done its work. To run it again all"
                    f" the same, add --live-from {progress.next_number}"
                )
            end_event = with_new_values(recorded.call.end_event, self._rewriter(match, asked))
            outcome = outcome_from(end_event)
            spared = self._unused_answers_inside(recorded)
            for call, run in spared:
                if run is recorded.run:
                    progress.advance_to(call, run)
            progress.has_spared_a_tool = True
            taken = [recorded.name] + [name_of_call(call, run) for call, run in spared]
            self._note(state, "tool", taken=taken, spared=len(spared))
            return outcome

    def _judge_live_tool(self, matcher: Matcher, asked: Asked, state: RunState) -> None:
        self._restraint(state).judge_live_tool(
            lambda: matcher.explain(self._likeliest_reading(asked), self.run_id),
            has_unused_namesake=self._has_unused(self._load().tools(), asked.target.model),
        )

    def _find_tool_call(self, matcher: Matcher, asked: Asked) -> Match | None:
        try:
            return self._find(matcher, asked)
        except AmbiguousError:
            raise  # One of the candidates may be this very call, so the tool must not run.
        except NotRecordedError:
            return None

    def _unused_answers_inside(self, tool: Recorded) -> list[Call]:
        """Return the calls that a tool made, itself or through subagents that it started."""
        source = self._load()
        subagent_ids = _subagents_started_by(tool, source)
        if not subagent_ids and not any(tool.call.walk("llm")):
            return []
        inner_spans = set(tool.call.walk())
        unused = []
        for call, run in source.answers(is_resumed=self.options.may_send):
            is_inside = call in inner_spans or run.run_id in subagent_ids
            if is_inside and name_of_call(call, run) not in self.tally.taken:
                unused.append((call, run))
        return unused

    @cached_property
    def _folders(self) -> FolderMapping:
        scratch = self.options.scratch
        moves = None
        if scratch:
            moves = tuple(FolderMove(old, new) for old, new in scratch.moves)
        first_cwd = self.tally.opening["places"]["cwd"] or os.sep
        return FolderMapping(self._load().top, moves, first_cwd)

    @cached_property
    def _recorded_stdin(self) -> str:
        return "".join(event["text"] for event in self._load().top.events("run.stdin"))

    @cached_property
    def _mender(self) -> FileMender:
        return FileMender(self._load().top, self.options, self.tally)

    def _load(self) -> ReplaySource:
        """Return the record, which a subagent reads only at its first request."""
        if self._setup_error:
            raise NotRecordedError(self._setup_error)
        with self._loading:
            if self._source is None:
                opening = self.tally.opening
                self._source = ReplaySource.find(opening["log"], opening["reference"])
            return self._source

    def _matcher_for_calls(self) -> Matcher:
        with self._loading:
            if self._call_matcher is None:
                answers = self._load().answers(is_resumed=self.options.may_send)
                self._call_matcher = self._new_matcher(answers, self.options.match)
            return self._call_matcher

    @cached_property
    def _matcher_for_unanswered(self) -> Matcher:
        source = self._load()
        answered = {call for call, _ in source.answers(is_resumed=self.options.may_send)}
        unanswered = [(call, run) for call, run in source.captured() if call not in answered]
        return self._new_matcher(unanswered, "tolerant")

    @cached_property
    def _matcher_by_order(self) -> Matcher:
        return self._new_matcher(self._load().answers(is_resumed=True), "order")

    def _matcher_for_tools(self) -> Matcher:
        with self._loading:
            if self._tool_matcher is None:
                self._tool_matcher = self._new_matcher(list(self._load().tools()), self._safe_mode)
            return self._tool_matcher

    def _matcher_for_exchanges(self) -> Matcher:
        with self._loading:
            if self._exchange_matcher is None:
                recorded = self._recorded_exchanges()
                self._exchange_matcher = self._new_matcher(recorded, self._safe_mode)
            return self._exchange_matcher

    def _recorded_exchanges(self) -> list[Call]:
        return exchanges.recorded_exchanges(self._load(), is_resumed=self.options.may_send)

    @property
    def _safe_mode(self) -> str:
        """How to match what has effects: an email to somebody else must never pass for ours."""
        if self.options.match == "order":
            return "tolerant"
        return self.options.match

    def _new_matcher(self, calls: list[Call], mode: str) -> Matcher:
        top = self._load().top
        our_places = self.tally.opening["places"]
        new_places = Places.of(self._folders.in_scratch_as_recorded(our_places))
        folders = RunFolders(Places.of(top.process), new_places, name_of(our_places["cwd"] or ""))
        given = given_to(top.process, [top.input, self._recorded_stdin])
        scanner = Scanner(folders, self.options.volatile, given)
        return Matcher(calls, mode, scanner, self.tally.taken, self.tally.values)

    def _note(self, state: RunState, outcome: str, **details: Any) -> None:
        with self._ledger.alone():
            self._ledger.write(run=state.run_id, outcome=outcome, **details)
            self.mark(state)

    def _note_refusal(self, state: RunState, cause: str) -> None:
        with ErrorBoundary("count a refused request"):
            self._note(state, "refused", cause=clean(cause))


def _asked_by_call(call: LlmRequest | str, state: RunState) -> Asked:
    """Describe an LLM call for a matcher, or raise `NotRecordedError` if it cannot be read."""
    if isinstance(call, str):
        raise NotRecordedError(call)
    if not isinstance(call.body, dict):
        raise NotRecordedError(f"its body cannot be compared: {call.body}")
    target = Target(call.wire.api, clean_name(call.model), call.is_stream)
    return _asked(target, call.body, state, server_of(target.api, clean(call.url)))


def _asked(target: Target, body: Any, state: RunState, server: str = "") -> Asked:
    arguments = tuple(str(argument) for argument in clean(sys.argv)[1:])
    agent = Agent(tuple(state.call_chain), arguments)
    return Asked(target, body, agent, state.start_time, server)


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
