"""How a stream's bytes are divided into events, and made from them again."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, TypedDict

from sfa_logging._masking.values import as_text

Chunk = tuple[float, bytes]  # with the time at which it arrived
_UNNAMED = "message"


class ServerEvent(TypedDict):
    type: str
    time: float
    data: Any  # parsed, if it is a JSON object


class Framing(Protocol):
    def begins(self, start: bytes) -> bool:
        """Tell a stream by its first bytes, since some servers give it the wrong type."""

    def parse(self, chunks: Iterable[Chunk]) -> Iterator[ServerEvent]:
        """Yield a stream's events. One whose end never arrived is dropped, as clients do."""

    def encode(self, events: Iterable[ServerEvent]) -> Iterator[bytes]: ...


class ServerSentEvents:
    def begins(self, start: bytes) -> bool:
        return not start.startswith(b"{")

    def parse(self, chunks: Iterable[Chunk]) -> Iterator[ServerEvent]:
        name, data = "", list[str]()
        for time, line in _lines(chunks):
            field, _, value = line.decode("utf-8", "replace").lstrip("\ufeff").partition(":")
            if field == "data":
                data.append(value.removeprefix(" "))
            elif field == "event":
                name = value.strip()
            elif not line:
                if data:
                    body = parse_body("\n".join(data))
                    yield {"type": name or _UNNAMED, "time": round(time, 6), "data": body}
                name, data = "", []

    def encode(self, events: Iterable[ServerEvent]) -> Iterator[bytes]:
        for event in events:
            name = "" if event["type"] == _UNNAMED else f"event: {event['type']}\n"
            data = as_text(event["data"]).replace("\n", "\ndata: ")
            yield f"{name}data: {data}\n\n".encode("utf-8", "replace")


def _lines(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    start: list[bytes] = []
    follows_return = False
    for time, chunk in chunks:
        if not chunk:
            continue
        rest = chunk.removeprefix(b"\n") if follows_return else chunk
        follows_return = chunk.endswith(b"\r")
        for piece in rest.splitlines(keepends=True):
            start.append(piece)
            if piece.endswith((b"\n", b"\r")):
                yield time, b"".join(start).rstrip(b"\r\n")
                start = []


def parse_body(text: str) -> Any:
    """Return a JSON object as a dict, and anything else as the text that it is."""
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return parsed if isinstance(parsed, dict) else text
