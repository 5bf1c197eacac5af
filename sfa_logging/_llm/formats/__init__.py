"""The wire formats, one module for each family."""

from __future__ import annotations

from sfa_logging._llm.formats import (
    anthropic,
    bedrock,
    chat_completions,
    gemini_interactions,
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
        responses.OpenAiResponses(),
        anthropic.AnthropicMessages(),
        responses.ResponsesCompaction(),
        chat_completions.TextCompletions(),
        google.GeminiGenerateContent(),
        google.GeminiCodeAssist(),
        gemini_interactions.GeminiInteractions(),
        google.GeminiEmbeddings(),
        google.MessagesOnVertex(),
        bedrock.BedrockConverse(),
        bedrock.MessagesOnBedrock(),
        bedrock.BedrockInvoke(),
        ollama.OllamaChat(),
        ollama.OllamaGenerate(),
        ollama.OllamaEmbeddings(),
        chat_completions.OpenAiEmbeddings(),
        unread.UnreadFormat(),
    )
}


def wires_at(path: str) -> list[WireFormat]:
    """Return the formats that may be spoken at a URL's path."""
    path = path.rstrip("/")
    return [wire for wire in WIRES.values() if wire.is_at(path)]


def wire_at(path: str) -> WireFormat | None:
    """Return the likeliest format at a URL's path."""
    return next(iter(wires_at(path)), None)
