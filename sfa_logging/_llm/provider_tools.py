"""Tools that the provider runs within a call, such as a web search."""

from __future__ import annotations

from typing import Any, NamedTuple

from sfa_logging._base.text import as_text
from sfa_logging._llm.parts import TextPart, without_blobs

# Ciphertext and markup, which only the provider can use.
_UNREADABLE_KEYS = {
    "encrypted_content",
    "encrypted_index",
    "encrypted_stdout",
    "signature",
    "search_suggestions",
    "searchEntryPoint",
}


class ProviderToolRun(NamedTuple):
    """One use of such a tool, as a reply tells of it."""

    name: str
    arguments: Any
    result: Any = None  # None if the reply does not show it
    is_error: bool = False
    call_id: str | None = None


class ProviderToolNote(TextPart):
    """The text that stands for such a tool's call or result in a conversation."""

    __slots__ = ()


def readable(value: Any) -> Any:
    """Return a copy of a JSON value without what no person can read."""
    if isinstance(value, dict):
        return {key: readable(item) for key, item in value.items() if key not in _UNREADABLE_KEYS}
    if isinstance(value, list):
        return [readable(item) for item in value]
    return value


def tool_note(name: str, details: Any) -> ProviderToolNote:
    """Return a note such as ``[web_search] {"query":"tides"}``."""
    text = f"[{name}] {as_text(readable(details) or '')}"
    return ProviderToolNote(without_blobs(text.rstrip()))
