"""Reading JSON that may have any shape, as requests and replies do. Nothing here raises."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from sfa_logging._base.text import as_text
from sfa_logging._masking.parsing import parse_json

Json = dict[str, Any]


def mapping(value: Any) -> Json:
    """Return a JSON object as it is, and an empty one for any other value."""
    if isinstance(value, dict):
        return value
    return {}


def mappings(value: Any) -> list[Json]:
    """Return the objects in a JSON array, and none for any other value."""
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def count(value: Any) -> int | None:
    """Return a whole number that can be a count, and None for any other value."""
    if type(value) is int and 0 <= value < 2**53:
        return value
    return None


def word(value: Any) -> str | None:
    """Return a string that is not empty, and None for any other value."""
    if isinstance(value, str) and value:
        return value
    return None


def first_present(owner: Json, keys: Iterable[str], default: Any = None) -> Any:
    """Return the value of the first of these keys that an object has."""
    for key in keys:
        if key in owner:
            return owner[key]
    return default


def parsed_arguments(text: str) -> Any:
    """Parse a tool call's arguments. Those of a stream that stopped midway stay text."""
    try:
        return parse_json(text)
    except ValueError:
        return text


def error_in(data: Any) -> str | None:
    """Return the message of an error body or event."""
    match data:
        case {"error": {"message": str(message)}} | {"type": "error", "message": str(message)}:
            return message or "error"
        case {"error": error} if error:
            return as_text(error)
    return None
