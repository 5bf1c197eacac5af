"""Turning logged values and messages into the boxes of text that the details pane shows."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sfa_logging._base.printable import printable
from sfa_logging._base.text import as_text
from sfa_logging._llm.parts import MediaPart, Message, Part, ThinkingPart, ToolCall, ToolResult
from sfa_logging._views.report.facts import visible

# One box for `details.js`. It has `style` (a CSS class), `label` and `text`, and perhaps `image`.
# If `text` is not exactly what was logged, `original` is, and that is what gets copied.
TextBlock = dict[str, str]

_STYLES_BY_ROLE = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "error": "error",
}
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def blocks_of(value: Any, style: str = "", label: str = "") -> list[TextBlock]:
    """Return the block that shows a text or any other JSON value; none for an empty one."""
    if value is None or value == "":
        return []
    text = _as_logged(value)
    return [_block(text, style, label, original=text)]


def _as_logged(value: Any) -> str:
    """Return a text as it is, and any other value as indented JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, indent=2)


def _block(text: str, style: str, label: str, *, original: str) -> TextBlock:
    block = {"style": style, "label": printable(label), "text": visible(text)}
    if block["text"] != original:
        block["original"] = original
    return block


def field_blocks(value: Any, style: str = "", label: str = "") -> list[TextBlock]:
    """Show a tool's arguments or result as a person reads them, without JSON's escapes.

    A member that has several lines, as code does, gets a block of its own.
    """
    with suppress(ValueError, RecursionError):  # It is no JSON, or nests too deeply.
        fields = _parsed(value)
        if fields and isinstance(fields, dict | list):
            return _blocks_of_fields(fields, style, label, original=_as_logged(value))
    return blocks_of(value, style, label)


def _parsed(value: Any) -> Any:
    """Parse JSON on one line. JSON on several lines is readable, and often a file's exact text."""
    if isinstance(value, str) and value.startswith(("{", "[")) and "\n" not in value.rstrip():
        return json.loads(value, parse_int=str, parse_float=str)  # Numbers keep their digits.
    return value


def _blocks_of_fields(fields: Any, style: str, label: str, original: str) -> list[TextBlock]:
    long_blocks = []
    if isinstance(fields, dict):
        short_fields = {}
        for name, member in fields.items():
            if isinstance(member, str) and "\n" in member:
                long_label = ": ".join(part for part in (label, name) if part)
                long_blocks += blocks_of(member, style, long_label)
            else:
                short_fields[name] = member
        fields = short_fields
    if not fields:
        return long_blocks
    return [_block("\n".join(_outline(fields)), style, label, original=original), *long_blocks]


def _outline(fields: dict[str, Any] | list[Any]) -> Iterator[str]:
    """Yield lines of ``name: value`` or ``- item``, with what is inside each indented below it."""
    if isinstance(fields, dict):
        entries = [(f"{name}:", member) for name, member in fields.items()]
    else:
        entries = [("-", item) for item in fields]
    for lead, member in entries:
        is_nested = bool(member) and isinstance(member, dict | list)
        if is_nested:
            lines = list(_outline(member))
        else:
            lines = (as_text(member) or '""').split("\n")
        if lead == "-" or (len(lines) == 1 and not is_nested):
            lead += " " + lines.pop(0)
        yield lead
        for line in lines:
            yield "  " + line


class MessageBlocks:
    """Makes the blocks of messages. It remembers tool calls, to name the tool of each result."""

    def __init__(self) -> None:
        self._tool_names: dict[str, str] = {}  # by the id of the tool call

    def of(self, message: Message) -> list[TextBlock]:
        style = _STYLES_BY_ROLE.get(message.role, "")
        blocks = []
        for part in message.parts:
            blocks += self._of_part(part, style, message.role)
        return blocks

    def _of_part(self, part: Part, style: str, speaker: str) -> list[TextBlock]:
        match part:
            case ToolCall():
                self._tool_names[part.id] = part.name
                return field_blocks(part.arguments or "{}", "call", f"{speaker} calls {part.name}")
            case ToolResult():
                return self._of_result(part, speaker)
            case ThinkingPart():
                return blocks_of(part.text or "(encrypted)", "thinking", f"{speaker} thinks")
            case MediaPart(data=str()) if part.media_type in _IMAGE_TYPES:
                image = f"data:{part.media_type};base64,{part.data}"
                return [block | {"image": image} for block in blocks_of(part.text, style, speaker)]
        if style == "tool":
            return field_blocks(part.text, style, speaker)
        return blocks_of(part.text, style, speaker)

    def _of_result(self, result: ToolResult, speaker: str) -> list[TextBlock]:
        name = result.name or self._tool_names.get(result.call_id or "", speaker)
        style = "tool"
        label = f"{name} returns"
        if result.is_error:
            style = "error"
            label = f"{name} fails"
        blocks = []
        for part in result.parts:
            blocks += self._of_part(part, style, label)
        return blocks or blocks_of("(nothing)", style, name)
