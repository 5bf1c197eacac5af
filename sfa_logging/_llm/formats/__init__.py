"""The wire formats, one module for each family."""

from __future__ import annotations

from sfa_logging._llm.formats import (
    anthropic,
    bedrock,
    chat_completions,
    google,
    ollama,
    responses,
    unread,
)
from sfa_logging._llm.formats.wire import WireFormat

# Where two are spoken at the same path, the earlier is asked first.
WIRES: dict[str, WireFormat] = {
    wire.api: wire
    for wire in (
        chat_completions.ChatCompletions(),
        responses.Responses(),
        anthropic.Messages(),
        responses.Compaction(),
        chat_completions.Completions(),
        google.Gemini(),
        google.GeminiEmbeddings(),
        google.MessagesOnVertex(),
        bedrock.Converse(),
        bedrock.MessagesOnBedrock(),
        bedrock.Invoke(),
        ollama.Chat(),
        ollama.Generate(),
        ollama.Embeddings(),
        chat_completions.Embeddings(),
        unread.Unread(),
    )
}


def wires_at(path: str) -> list[WireFormat]:
    """Return the formats that may be spoken at a URL's path."""
    path = path.rstrip("/")
    return [wire for wire in WIRES.values() if wire.is_at(path)]


def wire_at(path: str) -> WireFormat | None:
    return next(iter(wires_at(path)), None)
