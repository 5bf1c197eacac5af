"""One attempt at an LLM call, from its request to the end of its span, by any HTTP client."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

from sfa_logging._base.clock import now
from sfa_logging._base.diagnostics import Boundary
from sfa_logging._base.process_wide import ProcessWide
from sfa_logging._llm.answer import LARGEST_BODY, Answer, decoded, read_answer, too_large
from sfa_logging._llm.framing import Chunk
from sfa_logging._llm.messages import answered_messages
from sfa_logging._llm.prices import Bill, cost_of
from sfa_logging._llm.request import HttpRequest, LlmRequest, recognise
from sfa_logging._process import Patches
from sfa_logging._process.signals import Signals
from sfa_logging._replay import Playback, play_back
from sfa_logging._replay.matching import Replay
from sfa_logging._run.program import current_state
from sfa_logging._run.recorder import Recorder
from sfa_logging._run.recording import Recording
from sfa_logging._run.spans import LlmSpan
from sfa_logging._run.state import RunState

_KEPT_HEADERS = (
    *("content-type", "request-id", "x-request-id"),
    *("retry-after", "retry-after-ms", "x-should-retry"),
)
# The status and cause of a reply that is not whole, by how the reading of it stopped.
Stop = tuple[str, BaseException | str]
EXHAUSTED: Stop = ("error", "the server's answer is not a whole reply")
CLOSED: Stop = ("cancelled", "the caller stopped reading before the reply's end")
_RUN_ENDED: Stop = ("unfinished", "the run ended before the reply did")


class Switches(ProcessWide):
    """What is to become of this process's LLM calls."""

    def __init__(self) -> None:
        self.capture = False
        self.replay: Replay | None = None
        self.patches = Patches()
        self.watched: set[str] = set()


def intercept(request: HttpRequest) -> tuple[Exchange | None, Playback | None]:
    """Take any request that this process is about to send. See `intercept_for`."""
    switches = Switches.get()
    return intercept_for(request, current_state() if switches.capture else None, switches.replay)


def intercept_for(
    request: HttpRequest, run: RunState | Recording | None, replay: Replay | None
) -> tuple[Exchange | None, Playback | None]:
    """Return the exchange to tell of the answer, and the answer if the request must not be sent."""
    exchange = None
    with Boundary("capture an LLM call"):
        if run and (recorder := run.recorder) and (call := recognise(request)):
            exchange = Exchange(call, run, recorder, is_replay=bool(replay))
    # No boundary: if this fails, the request must not be sent instead.
    return exchange, play_back(request, replay) if replay else None


class Exchange:
    """Chunks are only copied as they pass, and read when the answer is over. Nothing raises."""

    def __init__(
        self, request: LlmRequest, run: RunState | Recording, recorder: Recorder, *, is_replay: bool
    ) -> None:
        self._recorder, self._is_replay = recorder, is_replay
        self._wire, self._url, self._model = request.wire, request.url, request.model
        self._status: int | None = None
        self._headers: dict[str, str] = {}
        self._encoding = ""
        self._chunks: list[Chunk] = []
        self._size = 0
        self._first_to_end = threading.Lock()
        attributes = {
            "provider": request.wire.provider,
            "api": request.wire.api,
            "url": request.url,
            "requestHeaders": request.headers or None,
            "stream": request.is_stream,
            "attempt": request.attempt,
            "replayed": is_replay or None,
        }
        self._span = LlmSpan(run, "llm", request.model, request.body, attributes)
        self._span.has_plain_input = True
        self._span.start()
        self._span.tag_messages()
        recorder.before_end.add(self._end_with_run)

    def take_head(
        self, status: int, headers: Mapping[str, str], *, is_decoded: bool = False
    ) -> None:
        """Header names are in lower case. `is_decoded` if the client undoes compression first."""
        self._status = status
        self._headers = {name: headers[name] for name in _KEPT_HEADERS if name in headers}
        self._encoding = "" if is_decoded else headers.get("content-encoding", "")

    def take_chunk(self, chunk: bytes) -> None:
        self._span.tag_messages()
        self._size += len(chunk)
        if self._size <= LARGEST_BODY:
            self._chunks.append((now(), bytes(chunk)))
        else:
            self._chunks.clear()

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
        self._recorder.before_end.discard(self._end_with_run)
        fields: dict[str, Any] = {"time": now()}  # Pricing is no part of the call.
        status, cause = "error", "the answer could not be recorded"
        # The first price takes long enough for a signal or Ctrl-C to arrive meanwhile.
        with Signals.get():
            try:
                with Boundary("record the answer to an LLM call"):
                    answer = self._answer()
                    fields.update(self._fields(answer))
                    status, cause = _verdict(answer, stop)
                    fields["costUsd"] = 0.0 if self._is_replay else self._cost(answer)
            finally:
                self._chunks = []
                known = {key: value for key, value in fields.items() if value is not None}
                self._span.finish(cause, status=status, **known)

    def _answer(self) -> Answer:
        if self._status is None:
            return Answer(self._wire)
        if self._size > LARGEST_BODY:
            return too_large(self._wire, self._status)
        return read_answer(self._wire, self._status, decoded(self._chunks, self._encoding))

    def _fields(self, answer: Answer) -> dict[str, Any]:
        body, tokens = answer.fields, answer.tokens
        said = answered_messages(body, self._status) if body else []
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
            "events": answer.events,
        }

    def _cost(self, answer: Answer) -> float | None:
        body, wire = answer.fields, self._wire
        bill = Bill(
            self._url, wire.provider, wire.price_flavor, wire.usage(body), wire.service_tier(body)
        )
        models = dict.fromkeys((wire.identity(body)[1] or self._model, self._model))
        return cost_of(list(models), answer.tokens, bill)


def _verdict(answer: Answer, stop: Stop) -> tuple[str, Any]:
    if answer.error:
        return "error", answer.error
    # Some servers send no last event, and some callers leave once they know why the model stopped.
    if answer.is_complete or (answer.finish_reason and isinstance(stop[1], str)):
        return "ok", None
    return stop
