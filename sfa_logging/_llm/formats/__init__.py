"""The providers' wire formats, one module each."""

from __future__ import annotations

from sfa_logging._llm.formats.anthropic import Messages
from sfa_logging._llm.formats.chat_completions import ChatCompletions
from sfa_logging._llm.formats.responses import Responses
from sfa_logging._llm.formats.wire import Wire

WIRES: dict[str, Wire] = {wire.api: wire for wire in (ChatCompletions(), Responses(), Messages())}


def wire_at(path: str) -> Wire | None:
    """Return the format that is spoken at a URL's path."""
    return next((wire for wire in WIRES.values() if wire.is_at(path.rstrip("/"))), None)
