"""Making sense of the bytes with which a server answered an LLM request.

A wire format is one API's way of asking and answering. Its framing divides a stream into events,
and its assembly joins those into the body that the reply would have without streaming.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sfa_logging._base.runtime import warn
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._llm.bills import Tokens
from sfa_logging._llm.compression import BodyDecoder, MissingDecompressorError
from sfa_logging._llm.formats.wire import WireFormat
from sfa_logging._llm.framing import Framing, parse_body
from sfa_logging._llm.json_values import Json, mapping, word
from sfa_logging._llm.stream_secrets import drop_telling_logprobs, without_started_secret
from sfa_logging._llm.streams import RecordedStream

LARGEST_BODY = 100 * MEGABYTE
NOT_STORED = "[not stored: "
TOO_LARGE = f"{NOT_STORED}over {LARGEST_BODY // MEGABYTE} MB]"


@dataclass(frozen=True, slots=True)
class ModelAnswer:
    """What a server answered, or as much of it as arrived."""

    wire: WireFormat
    body: Any = None  # in the non-streamed shape; text if the server sent no JSON object
    stream: Json | None = None  # its events, packed
    error: str | None = None  # as the server reported it
    is_complete: bool = False
    exact_body: Json | None = None  # `outputText` or `outputBase64`, where `body` is not exact

    @property
    def fields(self) -> Json:
        """The body if it is a JSON object, and otherwise an empty one."""
        return mapping(self.body)

    @property
    def finish_reason(self) -> str | None:
        return self.wire.finish_reason(self.fields)

    @property
    def tokens(self) -> Tokens:
        """The counts that the server stated."""
        tokens = self.wire.tokens(mapping(self.wire.usage(self.fields)))
        if self.is_complete or self.finish_reason:
            return tokens
        # What a stream says at its start is no count of its output.
        return tokens._replace(output=None)


class AnswerReader:
    """Reads an answer as its bytes pass, so that a long stream leaves no work for its end."""

    def __init__(
        self, wire: WireFormat, status: int, encoding: str = "", *, is_stream: bool
    ) -> None:
        self._wire = wire
        self._status = status
        self._stream_was_asked_for = is_stream
        self._decoder = BodyDecoder(encoding, LARGEST_BODY)
        self._why_unread: str | None = None
        self._size = 0
        self._unframed = bytearray()  # all that came, until an event shows it to be a stream
        self._has_chosen_framing = status >= 300  # An error's body is never a stream.
        self._framing: Framing | None = None
        self._stream = RecordedStream(wire)
        self._assembly = wire.assembly()
        self._error: str | None = None
        self._is_complete = False

    def feed(self, time: float, chunk: bytes) -> None:
        """Take the body's next bytes, which arrived at this time."""
        if self._why_unread:
            return
        try:
            chunk = self._decoder.decode(chunk)
        except MissingDecompressorError as error:
            warn(f"an LLM call's answer is not stored: {error}", topic="encoding")
            self._why_unread = f"{NOT_STORED}{error}]"
            return
        self._size += len(chunk)
        if self._size > LARGEST_BODY:
            self._why_unread = TOO_LARGE
            return
        if not self._stream:
            self._unframed += chunk
        if not self._has_chosen_framing and self._unframed.strip():
            self._has_chosen_framing = True
            chunk = bytes(self._unframed)
            if self._wire.framing.begins(chunk, self._stream_was_asked_for):
                self._framing = self._wire.framing()
        if self._framing and chunk:
            for kind, data in self._framing.feed(chunk):
                self._take_event(kind, time, data)

    def feed_eof(self) -> None:
        """Take note that the server has sent all. A known format tells its end by itself."""

    def _take_event(self, kind: str, time: float, data: Any) -> None:
        self._unframed.clear()
        self._stream.add(kind, time, data)
        if self._wire.is_last(data):
            self._is_complete = True
        if isinstance(data, dict):
            self._error = self._error or self._wire.stream_error(data)
            self._assembly.add(data)

    def answer(self) -> ModelAnswer:
        """Return the whole answer, or as much of one as arrived."""
        if self._why_unread:
            error = self._error_in(body=None)
            return ModelAnswer(self._wire, body=self._why_unread, error=error, is_complete=True)
        if self._stream:
            return self._streamed_answer()
        return self._unstreamed_answer()

    def _streamed_answer(self) -> ModelAnswer:
        is_cut = not self._is_complete
        body = self._assembly.body()
        stream = self._stream.packed(is_cut=is_cut)
        drop_telling_logprobs(body, stream["shapes"], is_cut=is_cut)
        if is_cut:
            body = without_started_secret(body)
        error = self._error or self._error_in(body)
        return ModelAnswer(self._wire, body, stream, error, self._is_complete)

    def _unstreamed_answer(self) -> ModelAnswer:
        body = parse_body(self._unframed.decode("utf-8-sig", "replace")) or None
        is_complete = isinstance(body, dict)
        drop_telling_logprobs(body, shapes=[], is_cut=False)
        return ModelAnswer(self._wire, body, error=self._error_in(body), is_complete=is_complete)

    def _error_in(self, body: Any) -> str | None:
        """Return what the status and the body say went wrong."""
        error = self._wire.error(mapping(body))
        if self._status < 300:
            return error
        cause = error or word(body) or word(mapping(body).get("message"))
        if cause:
            return f"HTTP {self._status}: {cause.strip()}"
        return f"HTTP {self._status}"
