"""Gemini's streams: how they are framed, and how their chunks join into a reply."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from sfa_logging._base.text import as_text
from sfa_logging._llm.formats.wire import (
    Json,
    StreamAssembly,
    count,
    grow,
    joined,
    mapping,
    mappings,
)
from sfa_logging._llm.framing import ServerEvent, ServerSentEvents
from sfa_logging._masking.values import DEEPEST_NESTING, snapshot

_ELEMENT = "element"  # the type of an event that came as an element of a JSON array
# One step of a JSON path: .name, [0] or ['name']
_PATH_STEP = re.compile(r"\.([^.\[]+)|\[(\d{1,18})\]|\['([^']*)'\]")


class GeminiFraming(ServerSentEvents):
    """Server-sent events or, without ``alt=sse``, one JSON array that grows."""

    def __init__(self) -> None:
        super().__init__()
        self._is_array: bool | None = None
        self._unread = bytearray()

    def feed(self, chunk: bytes) -> Iterator[tuple[str, Any]]:
        if self._is_array is None:
            self._is_array = chunk.lstrip().startswith(b"[")
        if self._is_array:
            return self._array_elements(chunk)
        return super().feed(chunk)

    def _array_elements(self, chunk: bytes) -> Iterator[tuple[str, Any]]:
        self._unread += chunk
        if b"}" not in chunk:
            return
        text = self._unread.decode("utf-8", "surrogateescape")
        end = 0
        with suppress(ValueError, RecursionError):  # The next element is not whole yet.
            while True:
                element, end = json.JSONDecoder().raw_decode(text, text.index("{", end))
                yield _ELEMENT, snapshot(element)
        self._unread = bytearray(text[end:].encode("utf-8", "surrogateescape"))

    @staticmethod
    def encode(events: Iterable[ServerEvent]) -> Iterator[bytes]:
        events = list(events)
        if not events or events[0]["type"] != _ELEMENT:
            yield from ServerSentEvents.encode(events)
            return
        separator = "["
        for event in events:
            yield (separator + as_text(event["data"])).encode("utf-8", "replace")
            separator = ","
        yield b"]"


class GeminiAssembly(StreamAssembly):
    """Joins the chunks of a streamed reply, candidate by candidate."""

    def __init__(self) -> None:
        super().__init__()
        self._candidates: dict[int, Json] = {}
        self._parts: dict[int, list[Json]] = {}

    def add(self, event: Json) -> None:
        super().add(event)
        for candidate in mappings(event.get("candidates")):
            index = count(candidate.get("index")) or 0
            self._candidates.setdefault(index, {}).update(candidate)
            for part in mappings(mapping(candidate.get("content")).get("parts")):
                _add_part(self._parts.setdefault(index, []), part)

    def body(self) -> Json:
        candidates = [
            {**fields, "content": {"role": "model", "parts": joined(self._parts.get(index, []))}}
            for index, fields in sorted(self._candidates.items())
        ]
        return {**self.fields, "candidates": candidates}


def _add_part(parts: list[Json], part: Json) -> None:
    """Append a part, or merge it into the last one if it continues that."""
    last = parts[-1] if parts else {}
    call = mapping(part.get("functionCall"))
    last_call = mapping(last.get("functionCall"))
    both_are_text = "text" in last and isinstance(part.get("text"), str)
    is_same_kind = last.get("thought") == part.get("thought")
    if both_are_text and is_same_kind and "thoughtSignature" not in last:
        grow(last, "text", part.pop("text"))
        last.update(part)
    elif "functionCall" in part and last_call.pop("willContinue", None):
        last_call.update(call)
        _take_partial_arguments(last_call)
    elif part != {"text": ""}:
        parts.append(part)
        _take_partial_arguments(call)


def _take_partial_arguments(call: Json) -> None:
    """Vertex can stream a call's arguments as values at paths such as ``$.files[0].name``."""
    for piece in mappings(call.pop("partialArgs", None)):
        owner: Any = call
        key: str | int = "args"
        # A path may not fit the values that came before it.
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            for step in _path_steps(str(piece.get("jsonPath"))):
                container: object = {}
                if isinstance(step, int):
                    container = []
                owner = _set_default(owner, key, container)
                key = step
            if "stringValue" in piece:
                owner[key] = _set_default(owner, key, "") + piece["stringValue"]
            else:
                _set_default(owner, key, piece.get("numberValue", piece.get("boolValue")))


def _path_steps(json_path: str) -> Iterator[str | int]:
    for name, index, quoted_name in _PATH_STEP.findall(json_path)[:DEEPEST_NESTING]:
        if index:
            yield int(index)
        else:
            yield name or quoted_name


def _set_default(owner: Any, key: str | int, default: object) -> Any:
    """Do as `dict.setdefault` does, also for the next index of a list."""
    if not isinstance(owner, list):
        return owner.setdefault(key, default)
    if key == len(owner):
        owner.append(default)
    return owner[int(key)]
