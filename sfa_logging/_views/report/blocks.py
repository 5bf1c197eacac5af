"""Turning logged values and messages into the boxes of text that the details pane shows."""

from __future__ import annotations

import json
from typing import Any

from sfa_logging._base.printable import printable
from sfa_logging._llm.parts import MediaPart, Message, Part, ThinkingPart, ToolCall, ToolResult
from sfa_logging._views.report.facts import visible

# One box for `details.js`. It has `style` (a CSS class), `label` and `text`, and perhaps `image`.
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
    text = value
    if not isinstance(value, str):
        text = json.dumps(value, ensure_ascii=False, indent=2)
    return [{"style": style, "label": printable(label), "text": visible(text)}]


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
                return blocks_of(part.arguments or "{}", "call", f"{speaker} calls {part.name}")
            case ToolResult():
                return self._of_result(part, speaker)
            case ThinkingPart():
                return blocks_of(part.text or "(encrypted)", "thinking", f"{speaker} thinks")
            case MediaPart(data=str()) if part.media_type in _IMAGE_TYPES:
                image = f"data:{part.media_type};base64,{part.data}"
                return [block | {"image": image} for block in blocks_of(part.text, style, speaker)]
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
