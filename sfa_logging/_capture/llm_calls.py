"""Recording a captured LLM call: its span, its cost, and the tools that its reply asks for.

An exchange follows the answer to one HTTP request. A call with a playback is not sent: it gets a
recorded answer or a refusal. A recorder's `companion` is its run's one instance of a class.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sfa_logging._base.runtime import ErrorBoundary, now
from sfa_logging._budget.budget import Budget
from sfa_logging._budget.call_kinds import CallKind
from sfa_logging._capture.exchange import (
    NOT_RECORDED,
    RUN_ENDED,
    Exchange,
    ReceivedResponse,
    Stop,
    playback_attributes,
)
from sfa_logging._capture.inferred_tools import InferredTools
from sfa_logging._capture.side_exchanges import WatchedHosts
from sfa_logging._llm.accounting import CallAccount, account_for
from sfa_logging._llm.answer import ModelAnswer
from sfa_logging._llm.messages import answered_messages
from sfa_logging._llm.parts import Message
from sfa_logging._llm.request import HttpRequest, LlmRequest
from sfa_logging._program import RunState
from sfa_logging._recording.calls_in_flight import CallsInFlight
from sfa_logging._recording.recorder import Recorder
from sfa_logging._recording.recording import Recording
from sfa_logging._replay.playback import Playback
from sfa_logging._run.spans import LlmSpan

_RECORDING = ErrorBoundary("record the answer to an LLM call")
_INFERRING = ErrorBoundary("infer tool calls")


class CapturedCall:
    """An LLM call, from its request until its reply is recorded and charged."""

    def __init__(
        self,
        request: LlmRequest,
        run: RunState | Recording,
        recorder: Recorder | None,
        playback: Playback | None,
        budget: Budget | None,
    ) -> None:
        """Start the call's span. Without a `recorder`, the reply is read only for the `budget`."""
        self.request = request
        self.recorder = recorder
        self._is_sent = playback is None
        self._budget = budget
        attributes = _start_attributes(request, playback)
        self.span = LlmSpan(run, "llm", request.model, request.body, attributes)
        self.span.has_plain_input = True
        if recorder:
            with _INFERRING:
                recorder.companion(InferredTools).take_request(request.body)
            self.span.start()
            self.span.tag_messages()
        self._ticket = self._announce()
        self._start_time = now()

    def _announce(self) -> str:
        """Tell the budget what the prompt may cost, as this process may not live to see a reply.

        Return the ticket with which the real cost replaces that estimate, or an empty string.
        """
        if self._budget and self._is_sent and self._budget.limits_cost:
            with ErrorBoundary("estimate the cost of a prompt"):
                no_answer = ModelAnswer(self.request.wire)
                estimate = account_for(
                    self.request, no_answer, status=None, headers={}, was_abandoned=True
                ).cost
                if estimate:
                    return self._budget.announce(estimate)
        return ""

    def finish(self, response: ReceivedResponse) -> None:
        """Charge the budget and end the span, which ends even if the reply cannot be read."""
        fields: dict[str, Any] = {"time": response.end_time}
        outcome = NOT_RECORDED
        reply: list[Message] = []
        answer = response.answer
        try:
            with _RECORDING:
                if answer:
                    reply = answered_messages(answer.fields or None, response.status_code)
                    fields.update(_end_fields(response, answer, reply))
                    outcome = response.outcome()
                    account = self._account(response, answer)
                    _add_account(fields, account)
                    self._charge(account, response, answer)
        finally:
            known = {key: value for key, value in fields.items() if value is not None}
            self.span.finish(outcome.cause, status=outcome.status, **known)

        # A program may act on a reply that it has not read to its end.
        if self.recorder and outcome.status != "error":
            with _INFERRING:
                tools = self.recorder.companion(InferredTools)
                if answer:
                    ran = answer.wire.provider_tools(answer.fields)
                    tools.take_provider_tools(ran, self.span, self._start_time, response.end_time)
                # The program has the reply only now. Pricing it is no part of a tool's time.
                times = (self._start_time, now())
                tools.take_reply(reply, self.span, times, is_cut=outcome.status != "ok")

    def _account(self, response: ReceivedResponse, answer: ModelAnswer) -> CallAccount:
        return account_for(
            self.request,
            answer,
            response.status_code,
            response.headers,
            was_abandoned=_was_abandoned(response.stop),
            is_free=not self._is_sent,
        )

    def _charge(
        self, account: CallAccount, response: ReceivedResponse, answer: ModelAnswer
    ) -> None:
        """Charge the budget for a call that was sent, or tell it that the cost is unknown."""
        if not self._budget or not self._is_sent:
            return
        if account.cost is not None:
            self._budget.charge(account.cost, self._ticket)
            return
        if self._ticket:
            self._budget.charge(0, self._ticket)  # This withdraws the estimate.
        if account.tokens.input is not None and account.tokens.output is not None:
            self._budget.charge_unpriced(CallKind.of(self.request), has_tokens=True)
        elif response.status_code is not None and not answer.error:  # Otherwise it used nothing.
            self._budget.charge_unpriced(CallKind.of(self.request), has_tokens=False)


class LlmExchange(Exchange):
    """The exchange that begins an LLM call, and usually brings its reply."""

    def __init__(self, call: CapturedCall, *, prolongs_invocation: bool = True) -> None:
        """With `prolongs_invocation`, the run of an `invocation()` block waits for this call."""
        self._call = call
        if call.recorder and prolongs_invocation:
            call.recorder.companion(CallsInFlight).add(self)
        request = call.request
        super().__init__(request.wire, is_stream=request.is_stream, recorder=call.recorder)

    def take_head(
        self, status: int, headers: Mapping[str, str], *, is_decoded: bool = False
    ) -> None:
        super().take_head(status, headers, is_decoded=is_decoded)
        if status < 300:
            WatchedHosts.get().note_answer(self._call.request)

    def take_chunk(self, chunk: bytes) -> None:
        self._call.span.tag_messages()  # Another thread or task may be reading the stream.
        super().take_chunk(chunk)

    def _finish(self, response: ReceivedResponse) -> None:
        promised_id = None
        if response.answer and response.stop is not RUN_ENDED:
            promised_id = self._wire.awaited_id(response.answer.fields)
        if promised_id and self._recorder:
            self._recorder.companion(BackgroundCalls).add(promised_id, self._call, response)
        else:
            self._call.finish(response)
        if self._recorder and response.stop is not RUN_ENDED:
            self._recorder.companion(CallsInFlight).remove(self)


class BackgroundCalls:
    """One run's calls whose server answered with an id, by which the reply is fetched later.

    Such a call lasts until the program has fetched its reply, or the run ends.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._waiting: dict[str, tuple[CapturedCall, ReceivedResponse]] = {}

    def add(self, reply_id: str, call: CapturedCall, promise: ReceivedResponse) -> None:
        """Keep a call open. `promise` is the response that gave the id."""
        self._waiting[reply_id] = (call, promise)
        self._recorder.before_end.add(self._end_with_run)

    def exchange_for(self, request: HttpRequest) -> Exchange | None:
        """Return an exchange if the request asks for the reply of a waiting call."""
        if not self._waiting:
            return None
        for segment in request.path.split("/"):
            waiting = self._waiting.get(segment)
            if waiting is None:
                continue
            call, _ = waiting
            if call.request.wire.fetched_id(request.method, request.path) == segment:
                return _PollingExchange(self, segment, call.request)
        return None

    def finish(self, reply_id: str, response: ReceivedResponse) -> None:
        """End a call with its reply, unless another request has fetched that first."""
        waiting = self._waiting.pop(reply_id, None)
        if waiting:
            call, _ = waiting
            call.finish(response)

    def _end_with_run(self) -> None:
        for reply_id, (_, promise) in list(self._waiting.items()):
            self.finish(reply_id, replace(promise, stop=RUN_ENDED, end_time=now()))


class _PollingExchange(Exchange):
    """Asks for the reply of a background call, which may not be ready yet."""

    def __init__(self, calls: BackgroundCalls, reply_id: str, request: LlmRequest) -> None:
        super().__init__(request.wire, is_stream=request.is_stream, recorder=None)
        self._calls = calls
        self._reply_id = reply_id

    def _finish(self, response: ReceivedResponse) -> None:
        if response.status_code == 200 and response.answer and response.answer.finish_reason:
            self._calls.finish(self._reply_id, response)


def _start_attributes(request: LlmRequest, playback: Playback | None) -> dict[str, Any]:
    return {
        "provider": request.wire.provider,
        "api": request.wire.api,
        "url": request.url,
        "requestHeaders": request.headers or None,
        "stream": request.is_stream,
        "attempt": request.attempt,
        **playback_attributes(playback),
    }


def _end_fields(
    response: ReceivedResponse, answer: ModelAnswer, reply: list[Message]
) -> dict[str, Any]:
    """Return the fields of the call's `span.end` event, except its status, tokens and cost."""
    reply_id, model = answer.wire.identity(answer.fields)
    return {
        "attributes": {
            "statusCode": response.status_code,
            "responseId": reply_id,
            "responseModel": model,
            "finishReason": answer.finish_reason,
            "toolCallsEmitted": sum(len(message.tool_calls) for message in reply),
            "usage": answer.wire.usage(answer.fields),
        },
        **response.payloads(),
    }


def _add_account(fields: dict[str, Any], account: CallAccount) -> None:
    """Add a call's tokens and cost to the fields of its `span.end` event."""
    tokens = account.tokens
    fields["inputTokens"] = tokens.input
    fields["outputTokens"] = tokens.output
    fields["cachedTokens"] = tokens.cache_read or None
    fields["costUsd"] = account.cost
    occasional = {
        "cacheWriteTokens": tokens.cache_write,
        "reasoningTokens": tokens.reasoning,
        "estimated": account.is_estimated,
    }
    if account.own_rates:  # A reader in another shell may not have that setting.
        fields["attributes"]["rates"] = list(account.own_rates)
    fields["attributes"].update((key, value) for key, value in occasional.items() if value)


def _was_abandoned(stop: Stop) -> bool:
    """Tell whether the caller gave up waiting, and not while it was still trying to connect."""
    if stop.status != "error":
        return True
    name = type(stop.cause).__name__
    is_timeout = isinstance(stop.cause, TimeoutError) or "Timeout" in name
    return is_timeout and not name.startswith(("Connect", "Pool", "Write"))
