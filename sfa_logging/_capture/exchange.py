"""One attempt at an LLM call, from its request to the end of its span, by any HTTP client."""

from __future__ import annotations

import copy
import threading
from collections.abc import Mapping
from typing import Any

from sfa_logging._base.clock import now
from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._budget.budget import Budget
from sfa_logging._capture.inferred_tools import InferredTools
from sfa_logging._llm.answer import AnswerReader, ModelAnswer
from sfa_logging._llm.messages import answered_messages
from sfa_logging._llm.parts import Message
from sfa_logging._llm.prices import cost_of
from sfa_logging._llm.request import HttpRequest, LlmRequest
from sfa_logging._process.ending import Signals
from sfa_logging._replay.playback import Playback
from sfa_logging._run.program import RunState
from sfa_logging._run.recorder import Recorder
from sfa_logging._run.recording import Recording
from sfa_logging._run.spans import LlmSpan

_KEPT_HEADERS = (
    *("content-type", "request-id", "x-request-id"),
    *("retry-after", "retry-after-ms", "x-should-retry"),
    *("x-amzn-requestid", "x-amzn-errortype"),
)
# The status and cause of a reply that is not whole, by how the reading of it stopped.
Stop = tuple[str, BaseException | str]
EXHAUSTED: Stop = ("error", "the server's answer is not a whole reply")
CLOSED: Stop = ("cancelled", "the caller stopped reading before the reply's end")
_RUN_ENDED: Stop = ("unfinished", "the run ended before the reply did")
_READING = ErrorBoundary("record the answer to an LLM call")


class Exchange:
    """Reads the answer as it passes. Nothing raises."""

    def __init__(
        self,
        request: LlmRequest,
        run: RunState | Recording,
        recorder: Recorder | None,
        playback: Playback | None,
        budget: Budget | None,
    ) -> None:
        """Without a `recorder`, the answer is read only for the `budget`."""
        self._recorder, self._is_replay, self._budget = recorder, bool(playback), budget
        self._wire, self._url, self._model = request.wire, request.url, request.model
        self._status: int | None = None
        self._headers: dict[str, str] = {}
        self._is_stream = request.is_stream
        self._reader: AnswerReader | None = None
        self._reading = threading.RLock()  # The run may end while another thread reads.
        self._first_to_end = threading.Lock()
        self._promised_id: str | None = None
        self._start_time = now()
        attributes = {
            "provider": request.wire.provider,
            "api": request.wire.api,
            "url": request.url,
            "requestHeaders": request.headers or None,
            "stream": request.is_stream,
            "attempt": request.attempt,
            "replayed": True if playback and playback.is_replayed else None,
            "refused": True if playback and playback.refusal else None,
        }
        self._span = LlmSpan(run, "llm", request.model, request.body, attributes)
        self._span.has_plain_input = True
        if recorder:
            with ErrorBoundary("infer tool calls"):
                recorder.companion(InferredTools).take_request(request.body)
            self._span.start()
            self._span.tag_messages()
            recorder.before_end.add(self._end_with_run)

    def take_head(
        self, status: int, headers: Mapping[str, str], *, is_decoded: bool = False
    ) -> None:
        """Header names are in lower case. `is_decoded` if the client undoes compression first."""
        self._status = status
        self._headers = {name: headers[name] for name in _KEPT_HEADERS if name in headers}
        encoding = "" if is_decoded else headers.get("content-encoding", "")
        self._reader = AnswerReader(self._wire, status, encoding, is_stream=self._is_stream)

    def take_chunk(self, chunk: bytes) -> None:
        self._span.tag_messages()
        with _READING, self._reading:
            if self._reader and not self._first_to_end.locked():
                self._reader.feed(now(), bytes(chunk))

    def fail(self, error: BaseException) -> None:
        if isinstance(error, GeneratorExit):
            self.end(CLOSED)
        else:
            self.end(("error" if isinstance(error, Exception) else "cancelled", error))

    def _end_with_run(self) -> None:
        self.end(_RUN_ENDED)

    def end(self, stop: Stop) -> None:
        """Finish the span. Only the first call counts."""
        if not self._first_to_end.acquire(blocking=False):
            return
        if recorder := self._recorder:
            recorder.before_end.discard(self._end_with_run)
        fields: dict[str, Any] = {"time": now()}  # Pricing is no part of the call.
        status, cause = "error", "the answer could not be recorded"
        said: list[Message] = []
        is_over = True
        # The first price takes long enough for a signal or Ctrl-C to arrive meanwhile.
        with Signals.get():
            try:
                with _READING, self._reading:
                    answer = self._reader.answer() if self._reader else ModelAnswer(self._wire)
                    if is_over := stop is _RUN_ENDED or not self._waits_after(answer):
                        said = answered_messages(answer.fields or None, self._status)
                        fields.update(self._fields(answer, said))
                        status, cause = _verdict(answer, stop)
                        fields["costUsd"] = 0.0 if self._is_replay else self._cost(answer)
                        self._charge(fields["costUsd"])
            finally:
                if is_over:
                    self._reader = None
                    known = {key: value for key, value in fields.items() if value is not None}
                    self._span.finish(cause, status=status, **known)
            # A program may act on a reply that it has not read to its end.
            if recorder and status != "error":
                with ErrorBoundary("infer tool calls"):
                    tools = recorder.companion(InferredTools)
                    times = self._start_time, fields["time"]
                    tools.take_reply(said, self._span, times, is_cut=status != "ok")

    def _waits_after(self, answer: ModelAnswer) -> bool:
        """A call that runs in the background lasts until the program has fetched its reply."""
        if not self._recorder:
            return False
        waiting = self._recorder.companion(BackgroundCalls).waiting
        awaited = self._wire.awaited_id(answer.fields)
        if self._promised_id:
            is_reply = self._status == 200 and answer.finish_reason
            first = waiting.pop(self._promised_id, None) if is_reply else None
            if first:
                self._recorder.before_end.discard(first._end_with_run)
            return first is None
        if awaited:
            parked = waiting[awaited] = copy.copy(self)  # The client may yet close this one.
            parked._promised_id, parked._first_to_end = awaited, threading.Lock()
            self._recorder.before_end.add(parked._end_with_run)
        return bool(awaited)

    def fetching(self, request: HttpRequest) -> Exchange | None:
        """Return the exchange for a request that asks after this call's promised reply."""
        if self._wire.fetched_id(request.method, request.path) != self._promised_id:
            return None
        fetch = copy.copy(self)
        fetch._reader, fetch._status, fetch._first_to_end = None, None, threading.Lock()
        return fetch

    def _fields(self, answer: ModelAnswer, said: list[Message]) -> dict[str, Any]:
        body, tokens = answer.fields, answer.tokens
        reply_id, model = self._wire.identity(body)
        attributes = {
            "statusCode": self._status,
            "responseId": reply_id,
            "responseModel": model,
            "finishReason": answer.finish_reason,
            "toolCallsEmitted": sum(len(message.tool_calls) for message in said),
            "usage": self._wire.usage(body),
        }
        return {
            "attributes": attributes,
            "inputTokens": tokens.input,
            "outputTokens": tokens.output,
            "output": answer.body,
            "responseHeaders": self._headers or None,
            "stream": answer.stream,
        }

    def _charge(self, cost: float | None) -> None:
        was_turned_away = self._status is None or self._status >= 300
        if self._budget and not self._is_replay and not (cost is None and was_turned_away):
            self._budget.charge(self._model, cost)

    def _cost(self, answer: ModelAnswer) -> float | None:
        body, wire = answer.fields, self._wire
        bill = wire.bill(body)._replace(url=self._url)
        models = dict.fromkeys((wire.identity(body)[1] or self._model, self._model))
        return cost_of(list(models), answer.tokens, bill)


class BackgroundCalls:
    """The calls of one run whose replies are yet to be fetched, by the replies' ids."""

    def __init__(self, recorder: Recorder) -> None:
        self.waiting: dict[str, Exchange] = {}

    def exchange_for(self, request: HttpRequest) -> Exchange | None:
        named = filter(None, map(self.waiting.get, request.path.split("/") if self.waiting else ()))
        return next((first.fetching(request) for first in named), None)


def _verdict(answer: ModelAnswer, stop: Stop) -> tuple[str, Any]:
    if answer.error:
        return "error", answer.error
    # Some servers send no last event, and some callers leave once they know why the model stopped.
    if answer.is_complete or (answer.finish_reason and isinstance(stop[1], str)):
        return "ok", None
    return stop
