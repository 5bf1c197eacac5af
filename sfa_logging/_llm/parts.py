"""A message: a role and typed parts. Also the reading of what every wire format spells alike."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from sfa_logging._base.text import as_text

# A data URL, or a long run that has digits, which tells it from a DNA sequence.
_BLOB = re.compile(
    r"(?:data:([\w.+/-]{1,80});base64,[A-Za-z0-9+/]*"
    r"|(?<![A-Za-z0-9+/])(?=[A-Za-z+/]{0,999}[0-9])[A-Za-z0-9+/]{1000,})={0,2}"
)
_MEDIA = ("image", "audio", "video", "file", "document")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_SOURCES = ("data", "file_data", "url", "image_url", "file_url", "file_id", "filename")


@dataclass(frozen=True, slots=True)
class TextPart:
    text: str


@dataclass(frozen=True, slots=True)
class ThinkingPart:
    """A model's reasoning. `text` is empty if the provider gave it only encrypted."""

    text: str


@dataclass(frozen=True, slots=True)
class MediaPart:
    """An image, or by `kind` a sound or a file. It has base64 `data`, or else a `location`."""

    kind: str
    media_type: str | None = None
    data: str | None = None
    location: str = ""

    @property
    def text(self) -> str:
        note = self.location[:500] if self.data is None else _size_of(self.data, self.media_type)
        return f"[{self.kind}: {note}]"


@dataclass(frozen=True, slots=True)
class ErrorPart:
    """Why a call gave no reply."""

    text: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's wish to call a tool. `arguments` is JSON text, unless the model got it wrong."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class ToolResult:
    """A tool's answer. Formats whose calls have no id give the tool's `name` instead."""

    call_id: str | None
    parts: tuple[Part, ...]
    is_error: bool = False
    name: str | None = None

    @property
    def text(self) -> str:
        return _text_of(self.parts)


Part = TextPart | ThinkingPart | MediaPart | ErrorPart | ToolCall | ToolResult


@dataclass(frozen=True, slots=True, init=False)
class Message:
    """One turn. Each tool result is a message of its own, with the role `tool`."""

    role: str
    parts: tuple[Part, ...]

    def __init__(self, role: str, *parts: Part | str) -> None:
        typed = tuple(TextPart(part) if isinstance(part, str) else part for part in parts)
        object.__setattr__(self, "role", role)
        object.__setattr__(self, "parts", typed)

    @property
    def content(self) -> str:
        """All but tool calls, and reasoning, which callers often drop when they repeat a reply."""
        return _text_of(self.parts)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(part for part in self.parts if isinstance(part, ToolCall))

    @property
    def tool_call_id(self) -> str | None:
        return next((part.call_id for part in self.parts if isinstance(part, ToolResult)), None)


def _text_of(parts: tuple[Part, ...]) -> str:
    texts = (part.text for part in parts if not isinstance(part, ThinkingPart | ToolCall))
    return "\n".join(filter(None, texts))


def type_of(item: Any) -> str:
    return str(item.get("type") or "") if isinstance(item, dict) else ""


def tool_call(call_id: object, name: object, given: Any) -> ToolCall:
    """Arguments are spelt one way, whether they came as an object or as its text."""
    try:
        is_object = isinstance(given, str) and given.lstrip().startswith("{")
        arguments = as_text(json.loads(given) if is_object else given)
    except (ValueError, RecursionError):
        arguments = as_text(given)
    return ToolCall(str(call_id or ""), str(name or ""), without_blobs(arguments))


def tool_result(call_id: object, content: Any, *, is_error: bool = False) -> ToolResult:
    return ToolResult(None if call_id is None else str(call_id), parts_of(content), is_error)


def parts_of(content: Any) -> tuple[Part, ...]:
    """Read a text, a part or a list of parts. Any other value is shown as JSON."""
    if isinstance(content, list) and all(map(_is_part, content)):
        return tuple(map(plain_part, content))
    return () if content is None else (plain_part(content),)


def _is_part(part: Any) -> bool:
    is_bare_text = isinstance(part, dict) and list(part) == ["text"]
    return isinstance(part, str) or is_bare_text or bool(type_of(part))


def plain_part(part: Any) -> Part:
    kind = type_of(part)
    if kind in _THOUGHTS:
        thought = part.get(kind) or part.get("text")
        return ThinkingPart(_text_of(parts_of(thought)))
    if isinstance(part, dict) and _is_part(part):
        if isinstance(text := part.get("text", part.get("refusal")), str):
            return TextPart(without_blobs(text))
        if medium := next((medium for medium in _MEDIA if medium in kind.split("_")), None):
            return _media(medium, part)
    return TextPart(without_blobs(as_text(part)))


def _media(kind: str, part: dict[str, Any]) -> MediaPart:
    details = dict(part)
    for inner in part.values():
        details.update(inner if isinstance(inner, dict) else ())
    source = next((details[key] for key in _SOURCES if isinstance(details.get(key), str)), "")
    blob = _BLOB.fullmatch(source)
    named = (blob and blob[1]) or details.get("media_type")
    media_type = str(named) if named else None
    if blob or "data" in details:
        return MediaPart(kind, media_type, source.rpartition(",")[2])
    return MediaPart(kind, media_type, location=source)


def without_blobs(text: str) -> str:
    """Put a note in place of an image or other data in base64."""
    if len(text) < 1000 and ";base64," not in text:
        return text
    return _BLOB.sub(lambda blob: f"[base64: {_size_of(blob[0], blob[1])}]", text)


def _size_of(blob: str, media_type: object) -> str:
    size = f"{len(blob.rpartition(',')[2].rstrip('=')) * 3 // 4:,} bytes"
    return f"{media_type}, {size}" if media_type else size
