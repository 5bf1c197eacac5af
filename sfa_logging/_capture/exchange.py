"""Following the answer to one HTTP request as its bytes pass, whichever client reads them.

An adapter is our patch of one HTTP client. A wire format is one API's way of asking and answering,
and an opaque answer is one that no wire format reads. A playback is a recorded answer or a refusal
that the program gets in place of the server's.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sfa_logging._base.runtime import ErrorBoundary, now
from sfa_logging._llm.answer import AnswerReader, ModelAnswer
from sfa_logging._llm.formats.wire import WireFormat
from sfa_logging._llm.headers import kept_response_headers
from sfa_logging._llm.opaque import OPAQUE_API, OpaqueAnswerReader
from sfa_logging._process import Signals
from sfa_logging._recording.recorder import Recorder
from sfa_logging._replay.playback import Playback

_READING = ErrorBoundary("record the answer to an LLM call")


@dataclass(frozen=True, slots=True)
class Stop:
    """Why reading stopped: the status and cause to record if the answer is not whole by then."""

    status: str
    cause: BaseException | str | None


EXHAUSTED = Stop("error", "the server's answer is not a whole reply")
CLOSED = Stop("cancelled", "the caller stopped reading before the reply's end")
RUN_ENDED = Stop("unfinished", "the run ended before the reply did")
NOT_RECORDED = Stop("error", "the answer could not be recorded")
_SUCCEEDED = Stop("ok", None)


@dataclass(frozen=True, slots=True)
class ReceivedResponse:
    """As much of a response as had arrived when reading stopped."""

    status_code: int | None  # None if not even the head came
    answer: ModelAnswer | None  # None if reading it failed, which was reported
    stop: Stop
    headers: dict[str, str] = field(default_factory=dict)  # only those that may be stored
    end_time: float = field(default_factory=now)

    def outcome(self) -> Stop:
        """Return the status to record, and the cause unless it is a success."""
        answer = self.answer
        if answer is None:
            return NOT_RECORDED
        if answer.error:
            return Stop("error", answer.error)
        if answer.is_complete:
            return _SUCCEEDED
        # Some servers send no last event, and some callers leave once the model has stopped.
        if answer.finish_reason and not isinstance(self.stop.cause, BaseException):
            return _SUCCEEDED
        return self.stop

    def payloads(self) -> dict[str, Any]:
        """Return the fields of an end event from which a replay rebuilds the response."""
        fields: dict[str, Any] = {}
        if self.answer:
            fields["output"] = self.answer.body
            fields["responseHeaders"] = self.headers or None
            fields["stream"] = self.answer.stream
            fields.update(self.answer.exact_body or {})
        return {name: value for name, value in fields.items() if value is not None}


def playback_attributes(playback: Playback | None) -> dict[str, bool]:
    """Return the attributes that mark a request which was not sent."""
    attributes = {}
    if playback and playback.is_replayed:
        attributes["replayed"] = True
    if playback and playback.refusal:
        attributes["refused"] = True
    return attributes


class Exchange(ABC):
    """One attempt at a request.

    An adapter calls `take_head`, then `take_chunk` for each piece of the body, then `end` or
    `fail`. A subclass says in `_finish` what becomes of the response.
    """

    def __init__(self, wire: WireFormat, *, is_stream: bool, recorder: Recorder | None) -> None:
        """With a `recorder`, the exchange ends with that run at the latest."""
        self._wire = wire
        self._is_stream = is_stream
        self._recorder = recorder
        self._status_code: int | None = None
        self._headers: dict[str, str] = {}
        self._reader: AnswerReader | None = None
        self._reader_lock = threading.RLock()  # The run may end while another thread reads.
        self._ended = threading.Lock()  # taken by the first call of `end`, and never released
        if recorder:
            recorder.before_end.add(self._end_with_run)

    def take_head(
        self, status: int, headers: Mapping[str, str], *, is_decoded: bool = False
    ) -> None:
        """Take the response's status and headers, whose names are in lower case.

        `is_decoded` says that the client decompresses the body before it comes to `take_chunk`.
        """
        self._status_code = status
        is_opaque = self._wire.api == OPAQUE_API
        self._headers = kept_response_headers(headers, is_opaque=is_opaque)
        encoding = headers.get("content-encoding", "")
        if is_decoded:
            encoding = ""
        if is_opaque and not headers.get("content-type", "").startswith("text/event-stream"):
            self._reader = OpaqueAnswerReader(self._wire, status, encoding)
        else:
            self._reader = AnswerReader(self._wire, status, encoding, is_stream=self._is_stream)

    def take_chunk(self, chunk: bytes) -> None:
        """Read the next piece of the body."""
        with _READING, self._reader_lock:
            if self._reader and not self._ended.locked():
                self._reader.feed(now(), bytes(chunk))

    def fail(self, error: BaseException) -> None:
        """End because the client raised an exception."""
        if isinstance(error, GeneratorExit):
            self.end(CLOSED)
        elif isinstance(error, Exception):
            self.end(Stop("error", error))
        else:
            self.end(Stop("cancelled", error))

    def end(self, stop: Stop) -> None:
        """Record what has arrived. Only the first call counts."""
        if not self._ended.acquire(blocking=False):
            return
        if self._recorder:
            self._recorder.before_end.discard(self._end_with_run)
        end_time = now()
        # Pricing the first call takes long enough for a signal or Ctrl-C to arrive meanwhile.
        with Signals.get():
            answer = None
            try:
                answer = self._take_answer(stop)
            finally:
                response = ReceivedResponse(
                    self._status_code, answer, stop, self._headers, end_time
                )
                self._finish(response)

    @abstractmethod
    def _finish(self, response: ReceivedResponse) -> None:
        """Record the response. It is called once."""

    def _end_with_run(self) -> None:
        self.end(RUN_ENDED)

    def _take_answer(self, stop: Stop) -> ModelAnswer | None:
        """Return the answer so far, and free the reader's memory."""
        with _READING, self._reader_lock:
            reader = self._reader
            self._reader = None
            if reader is None:
                return ModelAnswer(self._wire)
            if stop is EXHAUSTED:
                reader.feed_eof()
            return reader.answer()
        return None  # `_READING` has caught and reported an error.
