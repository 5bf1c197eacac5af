"""Joining the events of a stream into one reply. Each format extends this for its own events."""

from __future__ import annotations

from typing import Any

from sfa_logging._llm.json_values import Json


class StreamAssembly:
    """Joins a stream's events into the body that they would be without streaming.

    This one knows no format, and keeps the latest value of each field.
    """

    def __init__(self) -> None:
        self.fields: Json = {}

    def add(self, event: Json) -> None:
        """Take the stream's next event. It may be changed, and kept."""
        self.fields.update(event)

    def body(self) -> Json:
        """Return the reply as far as its events have come."""
        return dict(joined(self.fields))


class GrowingText(list[str]):
    """A text that is still growing. Adding to a string would copy it for every event."""


def grow(owner: Json, key: str, piece: str) -> None:
    """Append a piece to the text at `owner[key]`."""
    text = owner.get(key)
    if isinstance(text, GrowingText):
        text.append(piece)
    elif isinstance(text, str):
        owner[key] = GrowingText([text, piece])
    else:
        owner[key] = GrowingText([piece])


def joined(value: Any) -> Any:
    """Return a copy in which every growing text is a string."""
    if isinstance(value, GrowingText):
        return "".join(value)
    if isinstance(value, dict):
        return {key: joined(item) for key, item in value.items()}
    if isinstance(value, list):
        return [joined(item) for item in value]
    return value
