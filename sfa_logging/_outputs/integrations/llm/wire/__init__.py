"""The providers' wire formats, one module each. All of them accept any JSON without raising."""

from __future__ import annotations

from sfa_logging._outputs.integrations.llm.wire.chat_completions import ChatCompletions
from sfa_logging._outputs.integrations.llm.wire.common import Wire
from sfa_logging._outputs.integrations.llm.wire.messages import Messages
from sfa_logging._outputs.integrations.llm.wire.responses import Responses

WIRES: dict[str, Wire] = {wire.api: wire for wire in (ChatCompletions(), Responses(), Messages())}


def wire_at(path: str) -> Wire | None:
    """Return the format that is spoken at a URL's path."""
    return next((wire for wire in WIRES.values() if path.rstrip("/").endswith(wire.path)), None)
