"""Making sense of the bytes with which a server answered an LLM request."""

from __future__ import annotations

import importlib
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sfa_logging._base.settings import MEGABYTE
from sfa_logging._llm.formats.wire import Json, WireFormat, mapping, word
from sfa_logging._llm.framing import Framing, parse_body
from sfa_logging._llm.prices import Tokens
from sfa_logging._llm.streams import RecordedStream, drop_telling_logprobs, without_started_secret

LARGEST_BODY = 100 * MEGABYTE
NOT_STORED = "[not stored: "
TOO_LARGE = f"{NOT_STORED}over {LARGEST_BODY // MEGABYTE} MB]"
_NOT_TEXT = f"{NOT_STORED}not text]"
_LIBRARIES: dict[str, list[tuple[str, Callable[[Any], Any]]]] = {
    "br": [(name, lambda it: it.Decompressor().process) for name in ("brotli", "brotlicffi")],
    "zstd": [
        ("compression.zstd", lambda it: it.ZstdDecompressor().decompress),
        ("backports.zstd", lambda it: it.ZstdDecompressor().decompress),
        ("zstandard", lambda it: it.ZstdDecompressor().decompressobj().decompress),
    ],
}


@dataclass(frozen=True, slots=True)
class ModelAnswer:
    """`body` has the non-streamed shape; it is text if the server sent no JSON object."""

    wire: WireFormat
    body: Any = None
    stream: Json | None = None  # its events, packed
    error: str | None = None  # as the server reported it
    is_complete: bool = False

    @property
    def fields(self) -> Json:
        return mapping(self.body)

    @property
    def finish_reason(self) -> str | None:
        return self.wire.finish_reason(self.fields)

    @property
    def tokens(self) -> Tokens:
        tokens = self.wire.tokens(mapping(self.wire.usage(self.fields)))
        # What a stream says at its start is no count of its output.
        return tokens if self.is_complete or self.finish_reason else tokens._replace(output=None)


class AnswerReader:
    """Reads an answer as its bytes pass, so that a long stream leaves no work for its end."""

    def __init__(
        self, wire: WireFormat, status: int, encoding: str = "", *, is_stream: bool
    ) -> None:
        self._wire, self._status, self._was_asked_for = wire, status, is_stream
        names = reversed(encoding.lower().replace(",", " ").split())
        self._decoders = [
            _Decoder(name) for name in names if name in ("gzip", "deflate", *_LIBRARIES)
        ]
        self._size = 0
        self._unframed = bytearray()  # all that came, until an event shows it to be a stream
        self._is_decided = status >= 300
        self._framing: Framing | None = None
        self._stream, self._assembly = RecordedStream(wire), wire.assembly()
        self._error: str | None = None
        self._is_complete = False

    def feed(self, time: float, chunk: bytes) -> None:
        if self._size > LARGEST_BODY:
            return
        for decoder in self._decoders:
            chunk = decoder.decode(chunk)
        self._size += len(chunk)
        if not self._stream:
            self._unframed += chunk
        if not self._is_decided and self._unframed.strip():
            self._is_decided, chunk = True, bytes(self._unframed)
            if self._wire.framing.begins(chunk, self._was_asked_for):
                self._framing = self._wire.framing()
        for kind, data in self._framing.feed(chunk) if self._framing and chunk else ():
            self._unframed.clear()
            self._stream.add(kind, time, data)
            self._is_complete = self._is_complete or self._wire.is_last(data)
            if isinstance(data, dict):
                self._error = self._error or self._wire.error(data)
                self._assembly.add(data)

    def answer(self) -> ModelAnswer:
        """Return the whole answer, or as much of one as arrived."""
        wire, status, stream = self._wire, self._status, None
        body: Any
        if self._size > LARGEST_BODY:
            return ModelAnswer(
                wire, TOO_LARGE, None, f"HTTP {status}" if status >= 300 else None, True
            )
        if self._stream:
            body, is_complete = self._assembly.body(), self._is_complete
            stream = self._stream.packed(is_cut=not is_complete)
            drop_telling_logprobs(body, stream["shapes"], is_cut=not is_complete)
            body = body if is_complete else without_started_secret(body)
        else:
            body = parse_body(self._unframed.decode("utf-8-sig", "replace")) or None
            is_complete = isinstance(body, dict)
            drop_telling_logprobs(body, [], is_cut=False)
        if isinstance(body, str) and status < 300 and not wire.answers_in_json:
            body, is_complete = _NOT_TEXT if "\ufffd" in body or "\0" in body else body, True
        error = self._error or wire.error(mapping(body))
        if status >= 300:
            cause = error or word(body if isinstance(body, str) else mapping(body).get("message"))
            error = f"HTTP {status}: {cause.strip()}" if cause else f"HTTP {status}"
        return ModelAnswer(wire, body, stream, error, is_complete)


class _Decoder:
    """Undoes one compression, as far as the body is whole: clients close before its trailer."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._unpack: Callable[[bytes], bytes] | None = None

    def decode(self, chunk: bytes) -> bytes:
        if not chunk:
            return b""
        self._unpack = self._unpack or _unpacker(self._name, chunk)
        try:
            return self._unpack(chunk)
        except Exception:  # Each library has its own.
            return b""


def _unpacker(name: str, start: bytes) -> Callable[[bytes], bytes]:
    """Clients ask for the newer encodings only if one of these libraries is installed."""
    if name in ("gzip", "deflate"):
        is_bare = name == "deflate" and start[0] & 0x0F != 8  # Some servers omit zlib's header.
        return zlib.decompressobj(-zlib.MAX_WBITS if is_bare else zlib.MAX_WBITS | 32).decompress
    for module, make in _LIBRARIES[name]:
        with suppress(ImportError):
            unpack: Callable[[bytes], bytes] = make(importlib.import_module(module))
            return unpack
    raise LookupError(f"no library for the content encoding {name} is installed")
