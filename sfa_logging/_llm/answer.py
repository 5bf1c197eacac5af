"""Making sense of the bytes with which a server answered an LLM request."""

from __future__ import annotations

import importlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sfa_logging._base.settings import MEGABYTE
from sfa_logging._llm.formats.wire import Json, Wire, error_in, mapping
from sfa_logging._llm.framing import Chunk, ServerEvent, parse_body
from sfa_logging._llm.prices import Tokens
from sfa_logging._llm.split_secrets import drop_telling_logprobs, mask_deltas

LARGEST_BODY = 100 * MEGABYTE
NOT_STORED = "[not stored: "
TOO_LARGE = f"{NOT_STORED}over {LARGEST_BODY // MEGABYTE} MB]"
_LIBRARIES: dict[str, list[tuple[str, Callable[[Any], Any]]]] = {
    "br": [(name, lambda it: it.Decompressor().process) for name in ("brotli", "brotlicffi")],
    "zstd": [
        ("compression.zstd", lambda it: it.ZstdDecompressor().decompress),
        ("backports.zstd", lambda it: it.ZstdDecompressor().decompress),
        ("zstandard", lambda it: it.ZstdDecompressor().decompressobj().decompress),
    ],
}


@dataclass(frozen=True, slots=True)
class Answer:
    """`body` has the non-streamed shape; it is text if the server sent no JSON object."""

    wire: Wire
    body: Any = None
    events: list[ServerEvent] | None = None  # None if it was not streamed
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


def read_answer(wire: Wire, status: int, chunks: Iterable[Chunk]) -> Answer:
    """Read a whole answer, or as much of one as arrived."""
    kept, size = [], 0
    for chunk in chunks:
        kept.append(chunk)
        if (size := size + len(chunk[1])) > LARGEST_BODY:
            return too_large(wire, status)
    events: list[ServerEvent] | None = None
    body: Any
    start = next((data.lstrip() for _, data in kept if data.strip()), b"{")
    if status < 300 and wire.framing.begins(start) and (events := list(wire.framing.parse(kept))):
        data = [event["data"] for event in events]
        objects = [item for item in data if isinstance(item, dict)]
        body, is_complete = wire.assemble(objects), any(map(wire.is_last, data))
        error = next(filter(None, map(error_in, (*objects, body))), None)
        drop_telling_logprobs(body, objects)
        mask_deltas(objects, is_cut=not is_complete)
        if not is_complete:
            body = wire.assemble(objects)
    else:
        body = parse_body(b"".join(data for _, data in kept).decode("utf-8-sig", "replace")) or None
        error, is_complete = error_in(body), isinstance(body, dict)
        drop_telling_logprobs(body, [])
    if status >= 300:
        cause = error or (body.strip() if isinstance(body, str) else None)
        error = f"HTTP {status}: {cause}" if cause else f"HTTP {status}"
    return Answer(wire, body, events or None, error, is_complete)


def too_large(wire: Wire, status: int) -> Answer:
    error = f"HTTP {status}" if status >= 300 else None
    return Answer(wire, TOO_LARGE, error=error, is_complete=True)


def decoded(chunks: Iterable[Chunk], content_encoding: str) -> Iterable[Chunk]:
    """Undo the compression of a body, as far as it is whole: clients close before its trailer."""
    for name in reversed(content_encoding.lower().replace(",", " ").split()):
        if name in ("gzip", "deflate", "br", "zstd"):
            chunks = _unpacked(chunks, name)
    return chunks


def _unpacked(chunks: Iterable[Chunk], name: str) -> Iterator[Chunk]:
    unpack = None
    for time, data in chunks:
        if data:
            unpack = unpack or _unpacker(name, data)
            try:
                yield time, unpack(data)
            except Exception:  # Each library has its own.
                return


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
