"""One captured attempt at an LLM call, from its request to the end of its span."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sfa_logging._base.clock import now
from sfa_logging._base.diagnostics import Boundary
from sfa_logging._llm.answer import (
    LARGEST_BODY,
    Answer,
    read_answer,
    too_large,
)
from sfa_logging._llm.formats.common import mapping, word
from sfa_logging._llm.messages import answered_messages
from sfa_logging._llm.prices import Bill, cost_of
from sfa_logging._llm.request import LlmRequest
from sfa_logging._llm.sse import Chunk
from sfa_logging._process.signals import Signals
from sfa_logging._run.recorder import Recorder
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


class Exchange:
    """Chunks are only copied as they pass, and read when the answer is over. Nothing raises."""

    def __init__(
        self, http: Any, request: LlmRequest, state: RunState, recorder: Recorder, is_replay: bool
    ) -> None:
        self._http, self._recorder, self._is_replay = http, recorder, is_replay
        self._wire, self._url, self._model = request.wire, request.url, request.model
        self._status: int | None = None
        self._headers: dict[str, str] = {}
        self._encoding = "identity"
        self._chunks: list[Chunk] = []
        self._size = 0
        self._first_to_end = threading.Lock()
        attributes = {
            "provider": request.wire.provider,
            "api": request.wire.api,
            "url": request.url,
            "requestHeaders": request.headers or None,
            "stream": bool(mapping(request.body).get("stream")),
            "attempt": request.attempt,
            "replayed": is_replay or None,
        }
        self._span = LlmSpan(state, "llm", request.model, request.body, attributes)
        self._span.start()
        self._span.tag_messages()
        recorder.before_end.add(self._end_with_run)

    def take_head(self, response: Any) -> None:
        headers = dict(response.headers.items())
        self._status = response.status_code
        self._headers = {name: headers[name] for name in _KEPT_HEADERS if name in headers}
        if response.is_closed:  # A mock transport's, which is read and decoded already.
            self.take_chunk(response.content)
            self.end(EXHAUSTED)
        else:
            self._encoding = headers.get("content-encoding", "identity")

    def take_chunk(self, chunk: bytes) -> None:
        self._span.tag_messages()
        self._size += len(chunk)
        if self._size <= LARGEST_BODY:
            self._chunks.append((time.time(), bytes(chunk)))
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
        return read_answer(self._wire, self._status, self._decoded())

    def _decoded(self) -> Iterator[Chunk]:
        if self._encoding == "identity":
            yield from self._chunks
            return
        arrival = 0.0

        def raw() -> Iterator[bytes]:
            nonlocal arrival
            for arrival, chunk in self._chunks:  # noqa: B007
                yield chunk

        copy = self._http.Response(200, headers={"content-encoding": self._encoding}, content=raw())
        with suppress(self._http.DecodingError):  # Clients close before the gzip trailer.
            for data in copy.iter_bytes():
                yield arrival, data

    def _fields(self, answer: Answer) -> dict[str, Any]:
        body, tokens = answer.fields, answer.tokens
        said = answered_messages(body, self._status) if body else []
        attributes = {
            "statusCode": self._status,
            "responseId": word(body.get("id")),
            "responseModel": word(body.get("model")),
            "finishReason": answer.finish_reason,
            "toolCallsEmitted": sum(len(message.tool_calls) for message in said),
            "usage": body.get("usage"),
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
        tier = body.get("service_tier") or mapping(body.get("usage")).get("service_tier")
        bill = Bill(self._url, wire.provider, wire.price_flavor, body.get("usage"), tier)
        models = dict.fromkeys((word(body.get("model")) or self._model, self._model))
        return cost_of(list(models), answer.tokens, bill)


def _verdict(answer: Answer, stop: Stop) -> tuple[str, Any]:
    if answer.error:
        return "error", answer.error
    # Some servers send no last event, and some callers leave once they know why the model stopped.
    if answer.is_complete or (answer.finish_reason and isinstance(stop[1], str)):
        return "ok", None
    return stop
