"""Gemini's streams: how they are framed, and how their chunks join into a reply."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from sfa_logging._base.text import as_text
from sfa_logging._llm.formats.assembly import StreamAssembly, grow, joined
from sfa_logging._llm.framing import JsonLines, ServerEvent, ServerSentEvents
from sfa_logging._llm.json_values import Json, count, mapping, mappings
from sfa_logging._masking.values import DEEPEST_NESTING, snapshot

_ELEMENT = "element"  # the type of an event that came as an element of a JSON array
_BARE = "bare"  # and of one that came as JSON among server-sent events
# One step of a JSON path: .name, [0] or ['name']
_PATH_STEP = re.compile(r"\.([^.\[]+)|\[(\d{1,18})\]|\['([^']*)'\]")


class GeminiFraming(ServerSentEvents):
    """Server-sent events or, without ``alt=sse``, one JSON array that grows.

    An error among server-sent events comes as bare JSON, with no ``data:``, and ends them.
    """

    def __init__(self) -> None:
        super().__init__()
        self._object_type: str | None = None  # set once the rest is JSON and not events
        self._last_byte = b""
        self._unread = bytearray()

    def feed(self, chunk: bytes) -> Iterator[tuple[str, Any]]:
        if not self._last_byte and chunk.lstrip().startswith(b"["):
            self._object_type = _ELEMENT
        if self._object_type is None:
            error_start = (self._last_byte + chunk).find(b"\n{")
            if error_start < 0:
                self._last_byte = chunk[-1:]
                yield from super().feed(chunk)
                return
            brace = error_start + 1 - len(self._last_byte)
            yield from super().feed(chunk[:brace] + b"\n")
            self._object_type = _BARE
            chunk = chunk[brace:]
        self._last_byte = chunk[-1:]
        for parsed in self._whole_objects(chunk):
            yield self._object_type, parsed

    def _whole_objects(self, chunk: bytes) -> Iterator[Any]:
        """Yield each JSON object that this chunk completes."""
        self._unread += chunk
        if b"}" not in chunk:
            return
        text = self._unread.decode("utf-8", "surrogateescape")
        end = 0
        with suppress(ValueError, RecursionError):  # The next object is not whole yet.
            while True:
                parsed, end = json.JSONDecoder().raw_decode(text, text.index("{", end))
                yield snapshot(parsed)
        self._unread = bytearray(text[end:].encode("utf-8", "surrogateescape"))

    @staticmethod
    def encode(events: Iterable[ServerEvent]) -> Iterator[bytes]:
        is_array = False
        for event in events:
            if event["type"] == _ELEMENT:
                separator = "," if is_array else "["
                is_array = True
                yield (separator + as_text(event["data"])).encode("utf-8", "replace")
            elif event["type"] == _BARE:
                yield from JsonLines.encode([event])
            else:
                yield from ServerSentEvents.encode([event])
        if is_array:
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


class CodeAssistAssembly(GeminiAssembly):
    """Joins chunks that each wrap one of Gemini's in `response`."""

    def add(self, event: Json) -> None:
        super().add(mapping(event.get("response")))

    def body(self) -> Json:
        return {"response": super().body()}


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
    """Move a call's `partialArgs` into its `args`, in place.

    Vertex can stream a call's arguments as values at paths such as ``$.files[0].name``.
    """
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
