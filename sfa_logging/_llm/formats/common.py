"""What a wire format must tell, and tools for reading JSON that may have any shape."""

from __future__ import annotations

from typing import Any, Protocol

from sfa_logging._llm.prices import Tokens
from sfa_logging._masking.values import as_text

Json = dict[str, Any]


class Wire(Protocol):
    provider: str
    api: str
    path: str  # how the endpoint's path ends
    price_flavor: str  # what genai-prices calls this format

    def is_request(self, body: Json) -> bool:
        """Tell a call to a model from other traffic to a path of the same name."""

    def is_last(self, data: Any) -> bool:
        """Tell whether a stream is complete with this event."""

    def assemble(self, events: list[Json]) -> Json:
        """Return the body that the events, as far as they go, would be without streaming."""

    def finish_reason(self, body: Json) -> str | None:
        """Return why the model stopped, in the words of Chat Completions."""

    def tokens(self, usage: Json) -> Tokens: ...


class Pieces(list[str]):
    """A text that is still growing. Adding to a string would copy it for every event."""


def grow(owner: Json, key: str, piece: str) -> None:
    if not isinstance(start := owner.get(key), Pieces):
        owner[key] = Pieces([start] if isinstance(start, str) else [])
    owner[key].append(piece)


def joined(value: Any) -> Any:
    """Return a copy in which every growing text is a string."""
    if isinstance(value, Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {key: joined(item) for key, item in value.items()}
    return [joined(item) for item in value] if isinstance(value, list) else value


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def mappings(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 1 << 53 else None


def word(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def openai_tokens(usage: Json, input_key: str, output_key: str) -> Tokens:
    """OpenAI counts the cached tokens inside the input, and lists them in its details."""
    details = mapping(usage.get(f"{input_key}_details"))
    read, written = (
        count(details.get(key)) or 0 for key in ("cached_tokens", "cache_write_tokens")
    )
    return Tokens(count(usage.get(input_key)), count(usage.get(output_key)), read, written)


def error_in(data: Any) -> str | None:
    """Return the message of an error body or event."""
    match data:
        case {"error": {"message": str(message)}} | {"type": "error", "message": str(message)}:
            return message or "error"
        case {"error": error} if error:
            return as_text(error)
    return None
