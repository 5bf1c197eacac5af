"""How a stream's bytes are divided into events, and made from them again."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypedDict

from sfa_logging._base.text import as_text
from sfa_logging._masking.parsing import parse_json

UNNAMED = "message"  # the type of an event that states none


class ServerEvent(TypedDict):
    """One event of a stream, with the time at which it arrived."""

    type: str
    time: float
    data: Any  # parsed, if it is a JSON object


class Framing(ABC):
    """An instance divides one stream. An event whose end never comes is lost, as in clients."""

    @staticmethod
    @abstractmethod
    def begins(start: bytes, was_asked_for: bool) -> bool:
        """Tell whether a body's first bytes begin a stream; the content type may be wrong.

        `was_asked_for` says whether the request asked for a stream.
        """

    @abstractmethod
    def feed(self, chunk: bytes) -> Iterator[tuple[str, Any]]:
        """Yield the type and data of each event that this chunk completes."""

    @staticmethod
    @abstractmethod
    def encode(events: Iterable[ServerEvent]) -> Iterator[bytes]:
        """Yield the bytes of each event, as a server would send them."""


class _LineSplitter:
    """Divides chunks into lines, which may end in LF, CR or CRLF."""

    def __init__(self) -> None:
        self._unfinished_line: list[bytes] = []
        self._last_byte_was_cr = False

    def feed(self, chunk: bytes) -> Iterator[str]:
        """Yield each line that this chunk completes, without its ending."""
        ends_in_cr = chunk.endswith(b"\r")
        if self._last_byte_was_cr:
            chunk = chunk.removeprefix(b"\n")  # the second half of a CRLF
        self._last_byte_was_cr = ends_in_cr
        for piece in chunk.splitlines(keepends=True):
            self._unfinished_line.append(piece)
            if piece.endswith((b"\n", b"\r")):
                line = b"".join(self._unfinished_line).rstrip(b"\r\n")
                self._unfinished_line = []
                yield line.decode("utf-8", "replace").lstrip("\ufeff")


class ServerSentEvents(Framing):
    """``text/event-stream``: an event is some ``field: value`` lines and then a blank one."""

    def __init__(self) -> None:
        self._lines = _LineSplitter()
        self._name = ""
        self._data: list[str] = []

    @staticmethod
    def begins(start: bytes, was_asked_for: bool) -> bool:
        return not start.lstrip().startswith(b"{")

    def feed(self, chunk: bytes) -> Iterator[tuple[str, Any]]:
        for line in self._lines.feed(chunk):
            field, _, value = line.partition(":")
            if field == "data":
                self._data.append(value.removeprefix(" "))
            elif field == "event":
                self._name = value.strip()
            elif not line:
                if self._data:
                    yield self._name or UNNAMED, parse_body("\n".join(self._data))
                self._name = ""
                self._data = []

    @staticmethod
    def encode(events: Iterable[ServerEvent]) -> Iterator[bytes]:
        for event in events:
            data = as_text(event["data"]).replace("\n", "\ndata: ")
            text = f"data: {data}\n\n"
            if event["type"] != UNNAMED:
                text = f"event: {event['type']}\n{text}"
            yield text.encode("utf-8", "replace")


class JsonLines(Framing):
    """Each line is one event."""

    def __init__(self) -> None:
        self._lines = _LineSplitter()

    @staticmethod
    def begins(start: bytes, was_asked_for: bool) -> bool:
        return was_asked_for

    def feed(self, chunk: bytes) -> Iterator[tuple[str, Any]]:
        for line in self._lines.feed(chunk):
            if line.strip():
                yield UNNAMED, parse_body(line)

    @staticmethod
    def encode(events: Iterable[ServerEvent]) -> Iterator[bytes]:
        for event in events:
            yield f"{as_text(event['data'])}\n".encode("utf-8", "replace")


def parse_body(text: str, parse: Callable[[str], Any] = parse_json) -> Any:
    """Return a JSON object as a dict, and anything else as the text that it is."""
    try:
        parsed = parse(text)
    except (ValueError, RecursionError):
        return text
    if isinstance(parsed, dict):
        return parsed
    return text
