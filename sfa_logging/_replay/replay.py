"""One process's part in a replay: which requests it answers, sends or refuses."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import ErrorBoundary, describe_error
from sfa_logging._base.ledger import Ledger, Note
from sfa_logging._base.process_wide import Patches
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.request import HttpRequest, LlmRequest, is_for_a_model
from sfa_logging._llm.volatile import Places, Scanner
from sfa_logging._masking.text import is_secret_key
from sfa_logging._masking.values import clean, clean_name
from sfa_logging._replay.answers import masked_in, playback_of, with_new_values
from sfa_logging._replay.matching import Matcher
from sfa_logging._replay.playback import Playback, refusal
from sfa_logging._replay.pools import (
    TOOL,
    Agent,
    AmbiguousError,
    Asked,
    NotRecordedError,
    Recorded,
    Target,
    name_of_call,
)
from sfa_logging._replay.source import LEDGER_VARIABLE, Call, ReplayOptions, ReplaySource, api_root
from sfa_logging._replay.tally import ReplayTally
from sfa_logging._run.outcomes import ToolOutcome, outcome_from
from sfa_logging._run.program import RunState, current_state, main_state, places

_PROVIDERS = re.compile(
    r"api\.(openai|anthropic|groq|deepseek|cohere)\.com|api\.(x|mistral|perplexity|fireworks)\.ai"
    r"|api\.together\.(ai|xyz)|openrouter\.ai|.*\.(openai\.azure|services\.ai\.azure)\.com"
    r"|(generativelanguage|.*aiplatform)\.googleapis\.com|bedrock-(agent-)?runtime.*\.amazonaws\.com"
)


class ReplayError(RuntimeError):
    """A tool that is marked for replay was not run, and its recorded result cannot be given."""


class Replay:
    """The record is read at the first request. Whatever goes wrong, nothing is sent for it."""

    def __init__(self, reference: str, patches: Patches) -> None:
        self.tally, self.options = ReplayTally(), ReplayOptions()
        self._matchers: dict[bool, Matcher] = {}
        # Such a call gets its reply at once, and may still ask for it by its id.
        self._in_background: dict[str | None, Playback] = {}
        self._loading = threading.RLock()
        self._source: ReplaySource | None = None
        self._trouble = ""  # why nothing can be answered
        self._ledger = Ledger(os.environ.get(LEDGER_VARIABLE, ""), self.tally.add)
        self.run_id, self._reference, self._patches = reference, reference, patches

    def begin(self) -> None:
        """Find the record, unless that is done. A later set-up may name another log."""
        if self.tally.opening:
            return
        try:
            self._join(self._reference)
            self.options, self._trouble = ReplayOptions.from_environment(), ""
        except Exception as error:
            self._trouble = str(error)
        if opening := self.tally.opening:
            self.run_id = opening["runId"]
            # For a subagent, `last` or a relative path would mean something else.
            self._patches.set_item(os.environ, "SFA_REPLAY", opening["reference"])
        self._patches.set_item(os.environ, LEDGER_VARIABLE, self._ledger.folder)

    def _join(self, reference: str) -> None:
        with self._ledger.alone():
            is_another = self.tally.opening.get("reference", reference) != reference
        if is_another:  # The program that started us is itself being replayed.
            self.tally = ReplayTally()
            self._ledger = Ledger("", self.tally.add)
        with self._ledger.alone():
            if not self.tally.opening:
                self._ledger.write(opening=self._opening(reference))

    def _opening(self, reference: str) -> Note:
        log = settings.own_log()
        try:
            source = self._source = ReplaySource.find(
                log, reference, except_run=main_state().run_id
            )
        except (LookupError, ValueError, OSError) as error:
            raise NotRecordedError(f"there is no run {reference!r} to replay: {error}") from None
        source.check_tools(options := ReplayOptions.from_environment())
        return {
            "reference": source.reference,
            "log": log,
            "runId": source.top.run_id,
            "recorded": len(source.answers(is_resumed=options.may_send)),
            "roots": sorted(source.api_roots()),
            "places": clean(places()),
        }

    def after_fork(self) -> None:
        self._loading = threading.RLock()
        self._ledger.after_fork()

    def caught_up(self) -> ReplayTally:
        with self._ledger.alone():
            return self.tally

    def mark(self, state: RunState) -> None:
        """Put the counts into a run's line. The run that began the replay has the tree's."""
        is_top = self._ledger.is_first and not state.is_invocation
        counts = self.caught_up().counts(None if is_top else state.run_id)
        state.meta.update(replayOf=self.run_id, replay=counts)

    def is_for_a_model(self, request: HttpRequest) -> bool:
        """Judge a request that is in no format which we know."""
        url, headers = urlsplit(request.url), request.headers
        if is_for_a_model(request) or _PROVIDERS.fullmatch(url.hostname or ""):
            return True
        given = (os.environ.get(wire.base_url_variable, "") for wire in WIRES.values())
        roots = {api_root(f"{base}/") for base in given if urlsplit(base).path.strip("/")}
        roots.update(self.tally.opening.get("roots", ()))
        place = url.netloc.rpartition("@")[2].lower() + url.path
        # The same server may have other services, and public pages.
        is_use = request.method != "GET" or "upgrade" in headers or any(map(is_secret_key, headers))
        return is_use and place.startswith(tuple(roots))

    def take(
        self, request: HttpRequest, call: LlmRequest | str | None, admit: Callable[[], str | None]
    ) -> Playback | None:
        """Return the recorded answer or a refusal; None if the request may be sent.

        `call` is a text if the request is a call that could not be read, and says why not.
        `admit` is asked before a call is sent, and may give a reason to refuse it.
        """
        state = current_state()
        try:
            if call is None and not self.is_for_a_model(request):
                return None
            return self._decide(request, call, state, admit)
        except Exception as error:
            cause = str(error) if isinstance(error, NotRecordedError) else describe_error(error)
            self._note_refusal(state, cause)
            return refusal(request, f"SFA_REPLAY: not sent, because {cause}")

    def _decide(
        self,
        request: HttpRequest,
        call: LlmRequest | str | None,
        state: RunState,
        admit: Callable[[], str | None],
    ) -> Playback | None:
        may_send = self.options.live or self._is_past_live_from(state)
        if call is None:
            fetched = (wire.fetched_id(request.method, request.path) for wire in WIRES.values())
            if playback := next(filter(None, map(self._in_background.get, fetched)), None):
                return playback
            if may_send:
                return None
            raise NotRecordedError(f"{request.method} {request.path} is never recorded")
        if self._trouble:
            raise NotRecordedError(self._trouble)
        if self._is_past_live_from(state):
            cause = f"of --live-from {self.options.live_from}"
        elif isinstance(call, str):
            cause = call
        elif not isinstance(call.body, dict):
            cause = f"its body cannot be compared: {call.body}"
        else:
            try:
                return self._answer(call, state)
            except NotRecordedError as error:
                cause = str(error)
        if not may_send:
            raise NotRecordedError(cause)
        if closed := admit():
            raise NotRecordedError(closed)
        self._note(state, "live", cause=cause)
        return None

    def _is_past_live_from(self, state: RunState) -> bool:
        start = self.options.live_from
        return start is not None and self._calls_of(state) + 1 >= start

    def _calls_of(self, state: RunState) -> int:
        done = self.tally.by_run[state.run_id]
        return done["answered"] + done["live"]

    def _answer(self, call: LlmRequest, state: RunState) -> Playback:
        target = Target(call.wire.api, clean_name(call.model), call.is_stream)
        matcher, asked = self._matcher(for_tools=False), _asked(target, call.body, state)
        with self._ledger.alone():
            if match := matcher.find(asked):
                if match.learnt:
                    self._ledger.write(learnt=match.learnt)
                recorded = match.recorded
                playback = playback_of(recorded, call.wire, self.tally.values.forward)
                masked = (text := masked_in(recorded)) and f"{text!r}, in {recorded.label}"
                self._note(state, "answered", taken=[recorded.name], masked=masked)
                if call.body.get("background") and not call.is_stream:
                    self._in_background[recorded.call.attributes.get("responseId", "")] = playback
                return playback
            # It reads much of the record, and is only told of the first call that is sent.
            is_wanted = not (self.options.live and self.tally.total["live"])
            raise NotRecordedError(self._explain(matcher, asked) if is_wanted else "")

    def _explain(self, matcher: Matcher, asked: Asked) -> str:
        source = self._load()
        answered = {call for call, _ in source.answers(is_resumed=self.options.may_send)}
        others = [call for call in source.captured() if call[0] not in answered]
        if self._new_matcher(others, "tolerant").has(asked):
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
            return self._tool_outcome(_asked(Target(TOOL, name), arguments(), state), state)
        except Exception as error:
            why = str(error) if isinstance(error, LookupError) else describe_error(error)
            self._note_refusal(state, cause := f"the tool {name} cannot be replayed: {why}")
            raise ReplayError(f"SFA_REPLAY: not run, because {cause}") from None

    def _tool_outcome(self, asked: Asked, state: RunState) -> ToolOutcome | None:
        matcher, is_past = self._matcher(for_tools=True), self._is_past_live_from(state)
        with self._ledger.alone():
            try:
                match = matcher.find(asked)
            except AmbiguousError:
                raise  # One of them may be this very call.
            except NotRecordedError:
                match = None
            if not match:
                if self.options.live or is_past:
                    return None
                raise NotRecordedError(matcher.explain(asked, self.run_id))
            tool = match.recorded.call
            if tool.status not in ("ok", "error"):
                if is_past:
                    self._ledger.write(taken=[match.recorded.name])
                    return None
                raise NotRecordedError(
                    "it began and never ended, so it may have done its work. To run it again all"
                    f" the same, add --live-from {self._calls_of(state) + 1}"
                )
            self._ledger.write(learnt=match.learnt)
            outcome = outcome_from(with_new_values(tool.end_event, self.tally.values.forward))
            inner = self._calls_inside(match.recorded)
            self._note(state, "tool", taken=[match.recorded.name, *inner], spared=len(inner))
            return outcome

    def _calls_inside(self, tool: Recorded) -> list[str]:
        """Name the answers that the tool itself asked for, or subagents that it started."""
        source, span = self._load(), tool.call
        spans = {span, *span.walk()}
        ids, below = {one.id for one in spans}, set()
        for run in source.runs:
            is_during = span.start_time <= run.start_time <= (span.end_time or 0)
            is_inside = run.parent_span_id in ids if run.parent_span_id else is_during
            if run.parent_run_id in below or (run.parent_run_id == tool.run.run_id and is_inside):
                below.add(run.run_id)
        if not below and not any(span.walk("llm")):
            return []
        answers = source.answers(is_resumed=self.options.may_send)
        names = (name_of_call(*one) for one in answers if one[0] in spans or one[1].run_id in below)
        return [name for name in names if name not in self.tally.taken]

    def _load(self) -> ReplaySource:
        if self._trouble:
            raise NotRecordedError(self._trouble)
        with self._loading:
            opening = self.tally.opening
            self._source = self._source or ReplaySource.find(opening["log"], opening["reference"])
            return self._source

    def _matcher(self, *, for_tools: bool) -> Matcher:
        source = self._load()
        with self._loading:
            if for_tools not in self._matchers:
                is_resumed, mode = self.options.may_send, self.options.match
                calls = list(source.tools()) if for_tools else source.answers(is_resumed=is_resumed)
                # An email to somebody else is not the one that was sent, whatever the order.
                mode = "tolerant" if for_tools and mode == "order" else mode
                self._matchers[for_tools] = self._new_matcher(calls, mode)
            return self._matchers[for_tools]

    def _new_matcher(self, calls: list[Call], mode: str) -> Matcher:
        assert self._source
        old, new = Places.of(self._source.top.process), Places.of(self.tally.opening["places"])
        scanner = Scanner(old, new, self.options.volatile)
        return Matcher(calls, mode, scanner, self.tally.taken, self.tally.values)

    def _note(self, state: RunState, outcome: str, **more: Any) -> None:
        with self._ledger.alone():
            self._ledger.write(run=state.run_id, outcome=outcome, **more)
            self.mark(state)

    def _note_refusal(self, state: RunState, cause: str) -> None:
        with ErrorBoundary("count a refused request"):
            self._note(state, "refused", cause=clean(cause))


def _asked(target: Target, body: Any, state: RunState) -> Asked:
    agent = Agent(tuple(state.call_chain), tuple(map(str, clean(sys.argv)[1:])))
    return Asked(target, body, agent, state.start_time)
