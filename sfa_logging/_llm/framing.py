"""How a stream's bytes are divided into events, and made from them again."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypedDict

from sfa_logging._base.text import as_text
from sfa_logging._masking.parsing import parse_json

UNNAMED = "message"


class ServerEvent(TypedDict):
    type: str
    time: float
    data: Any  # parsed, if it is a JSON object


class Framing(ABC):
    """An instance divides one stream. An event whose end never comes is lost, as in clients."""

    @staticmethod
    @abstractmethod
    def begins(start: bytes, was_asked_for: bool) -> bool:
        """Tell a stream by its first bytes, since some servers give it the wrong type."""

    @abstractmethod
    def feed(self, chunk: bytes) -> Iterator[tuple[str, Any]]:
        """Yield the type and data of each event that this chunk completes."""

    @staticmethod
    @abstractmethod
    def encode(events: Iterable[ServerEvent]) -> Iterator[bytes]: ...


class _Lines(Framing):
    def __init__(self) -> None:
        self._start: list[bytes] = []
        self._follows_return = False

    def _lines(self, chunk: bytes) -> Iterator[str]:
        rest = chunk.removeprefix(b"\n") if self._follows_return else chunk
        self._follows_return = chunk.endswith(b"\r")
        for piece in rest.splitlines(keepends=True):
            self._start.append(piece)
            if piece.endswith((b"\n", b"\r")):
                line, self._start = b"".join(self._start), []
                yield line.rstrip(b"\r\n").decode("utf-8", "replace").lstrip("\ufeff")


class ServerSentEvents(_Lines):
    def __init__(self) -> None:
        super().__init__()
        self._name, self._data = "", list[str]()

    @staticmethod
    def begins(start: bytes, was_asked_for: bool) -> bool:
        return not start.lstrip().startswith(b"{")

    def feed(self, chunk: bytes) -> Iterator[tuple[str, Any]]:
        for line in self._lines(chunk):
            field, _, value = line.partition(":")
            if field == "data":
                self._data.append(value.removeprefix(" "))
            elif field == "event":
                self._name = value.strip()
            elif not line:
                if self._data:
                    yield self._name or UNNAMED, parse_body("\n".join(self._data))
                self._name, self._data = "", []

    @staticmethod
    def encode(events: Iterable[ServerEvent]) -> Iterator[bytes]:
        for event in events:
            name = "" if event["type"] == UNNAMED else f"event: {event['type']}\n"
            data = as_text(event["data"]).replace("\n", "\ndata: ")
            yield f"{name}data: {data}\n\n".encode("utf-8", "replace")


class JsonLines(_Lines):
    @staticmethod
    def begins(start: bytes, was_asked_for: bool) -> bool:
        return was_asked_for

    def feed(self, chunk: bytes) -> Iterator[tuple[str, Any]]:
        return ((UNNAMED, parse_body(line)) for line in self._lines(chunk) if line.strip())

    @staticmethod
    def encode(events: Iterable[ServerEvent]) -> Iterator[bytes]:
        return (f"{as_text(event['data'])}\n".encode("utf-8", "replace") for event in events)


def parse_body(text: str, parse: Callable[[str], Any] = parse_json) -> Any:
    """Return a JSON object as a dict, and anything else as the text that it is."""
    try:
        parsed = parse(text)
    except (ValueError, RecursionError):
        return text
    return parsed if isinstance(parsed, dict) else text
