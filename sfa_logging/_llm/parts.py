"""A message: a role and typed parts. Also the reading of what every wire format spells alike."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any, Final

from sfa_logging._base.text import as_text

# A data URL, or a long run that has digits, which tells it from a DNA sequence.
_BLOB = re.compile(
    r"(?:data:([\w.+/-]{1,80});base64,[A-Za-z0-9+/]*"
    r"|(?<![A-Za-z0-9+/])(?=[A-Za-z+/]{0,999}[0-9])[A-Za-z0-9+/]{1000,})={0,2}"
)
_MEDIA = ("image", "audio", "video", "file", "document")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_SOURCES = ("data", "file_data", "url", "uri", "image_url", "file_url", "file_id", "filename")


class _PlainValue:
    """Is compared, hashed and printed by its attributes, which never change.

    A frozen dataclass would do the same, but making these classes so adds 12 ms to a command.
    """

    __slots__: tuple[str, ...] = ()

    def _attributes(self) -> tuple[object, ...]:
        return tuple(getattr(self, name) for name in self.__slots__)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._attributes() == other._attributes()

    def __hash__(self) -> int:
        return hash(self._attributes())

    def __repr__(self) -> str:
        fields = [f"{name}={getattr(self, name)!r}" for name in self.__slots__]
        return f"{type(self).__name__}({', '.join(fields)})"


class TextPart(_PlainValue):
    """Text that a person or a model wrote."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text: Final = text


class ThinkingPart(_PlainValue):
    """A model's reasoning. `text` is empty if the provider gave it only encrypted."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text: Final = text


class MediaPart(_PlainValue):
    """An image, or by `kind` a sound or a file. It has base64 `data`, or else a `location`."""

    __slots__ = ("data", "kind", "location", "media_type")

    def __init__(
        self, kind: str, media_type: str | None = None, data: str | None = None, location: str = ""
    ) -> None:
        self.kind: Final = kind
        self.media_type: Final = media_type
        self.data: Final = data
        self.location: Final = location

    @property
    def text(self) -> str:
        """A note that stands for it in a transcript."""
        if self.data is None:
            return f"[{self.kind}: {self.location[:500]}]"
        return f"[{self.kind}: {_size_of(self.data, self.media_type)}]"


class ErrorPart(_PlainValue):
    """Why a call gave no reply."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text: Final = text


class ToolCall(_PlainValue):
    """A model's wish to call a tool. `arguments` is JSON text, unless the model got it wrong."""

    __slots__ = ("arguments", "id", "name")

    def __init__(self, id: str, name: str, arguments: str) -> None:
        self.id: Final = id
        self.name: Final = name
        self.arguments: Final = arguments

    def as_json(self) -> dict[str, str]:
        return {"id": self.id, "name": self.name, "arguments": self.arguments}


class ToolResult(_PlainValue):
    """A tool's answer. Formats whose calls have no id give the tool's `name` instead."""

    __slots__ = ("call_id", "is_error", "name", "parts")

    def __init__(
        self,
        call_id: str | None,
        parts: tuple[Part, ...],
        is_error: bool = False,
        name: str | None = None,
    ) -> None:
        self.call_id: Final = call_id
        self.parts: Final = parts
        self.is_error: Final = is_error
        self.name: Final = name

    @property
    def text(self) -> str:
        return _text_of(self.parts)


Part = TextPart | ThinkingPart | MediaPart | ErrorPart | ToolCall | ToolResult


class Message(_PlainValue):
    """One turn. Each tool result is a message of its own, with the role `tool`."""

    __slots__ = ("parts", "role")

    def __init__(self, role: str, *parts: Part | str) -> None:
        self.role: Final = role
        self.parts: Final = tuple(map(_as_part, parts))

    @property
    def content(self) -> str:
        """The text, without tool calls or reasoning: callers often repeat a reply without it."""
        return _text_of(self.parts)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(part for part in self.parts if isinstance(part, ToolCall))

    @property
    def tool_call_id(self) -> str | None:
        """The id of the call that this message answers, if it is a tool's result."""
        for part in self.parts:
            if isinstance(part, ToolResult):
                return part.call_id
        return None


def _as_part(part: Part | str) -> Part:
    if isinstance(part, str):
        return TextPart(part)
    return part


def _text_of(parts: tuple[Part, ...]) -> str:
    texts = [part.text for part in parts if not isinstance(part, ThinkingPart | ToolCall)]
    return "\n".join(text for text in texts if text)


def type_of(item: Any) -> str:
    """Return the `type` of a JSON object, or an empty string if there is none."""
    if not isinstance(item, dict):
        return ""
    return str(item.get("type") or "")


def tool_call(call_id: object, name: object, arguments: Any) -> ToolCall:
    """Make a call whose arguments are spelt one way, whether they came as an object or as text."""
    text = as_text(arguments)
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            text = as_text(json.loads(arguments))
    return ToolCall(str(call_id or ""), str(name or ""), without_blobs(text))


def tool_result(call_id: object, content: Any, *, is_error: bool = False) -> ToolResult:
    """Make a result from an id and a content of any type."""
    if call_id is not None:
        call_id = str(call_id)
    return ToolResult(call_id, parts_of(content), is_error)


def parts_of(content: Any) -> tuple[Part, ...]:
    """Read a text, a part or a list of parts. Any other value is shown as JSON."""
    if content is None:
        return ()
    if isinstance(content, list) and all(map(_is_part, content)):
        return tuple(map(plain_part, content))
    return (plain_part(content),)


def _is_part(part: Any) -> bool:
    is_bare_text = isinstance(part, dict) and list(part) == ["text"]
    return isinstance(part, str) or is_bare_text or bool(type_of(part))


def plain_part(part: Any) -> Part:
    """Read a text, a thought or a medium as most formats spell it. Anything else becomes JSON."""
    kind = type_of(part)
    if kind in _THOUGHTS:
        thought = part.get(kind) or part.get("text")
        return ThinkingPart(_text_of(parts_of(thought)))
    if isinstance(part, dict) and _is_part(part):
        text = part.get("text", part.get("refusal"))
        if isinstance(text, str):
            return TextPart(without_blobs(text))
        for medium in _MEDIA:
            if medium in kind.split("_"):
                return _media_part(medium, part)
    return TextPart(without_blobs(as_text(part)))


def _media_part(kind: str, part: dict[str, Any]) -> MediaPart:
    details = dict(part)
    for inner in part.values():  # Some formats have the details one level down.
        if isinstance(inner, dict):
            details.update(inner)
    source = next((details[key] for key in _SOURCES if isinstance(details.get(key), str)), "")
    blob = _BLOB.fullmatch(source)
    media_type = None
    if blob and blob[1]:
        media_type = blob[1]
    elif details.get("media_type") or details.get("mime_type"):
        media_type = str(details.get("media_type") or details["mime_type"])
    if blob or "data" in details:
        return MediaPart(kind, media_type, source.rpartition(",")[2])
    return MediaPart(kind, media_type, location=source)


def without_blobs(text: str) -> str:
    """Put a note in place of an image or other data in base64."""
    # Splitting is several times quicker than the pattern, and most texts have no such word.
    longest_word = max(map(len, text.split()), default=0)
    if longest_word < 1000 and ";base64," not in text:
        return text
    return _BLOB.sub(lambda blob: f"[base64: {_size_of(blob[0], blob[1])}]", text)


def _size_of(blob: str, media_type: object) -> str:
    """Describe base64 data, as in ``image/png, 1,024 bytes``."""
    digits = blob.rpartition(",")[2].rstrip("=")
    size = f"{len(digits) * 3 // 4:,} bytes"
    if media_type:
        return f"{media_type}, {size}"
    return size
