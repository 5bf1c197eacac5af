"""The answer that an HTTP client gets in place of a server's: a recorded one, or a refusal."""

from __future__ import annotations

from dataclasses import dataclass, field

from sfa_logging._journal.model import Failure
from sfa_logging._llm.formats import WIRES, wire_at
from sfa_logging._llm.request import HttpRequest, sender_of

NO_WEBSOCKETS = (
    "a WebSocket's calls can be neither budgeted nor replayed. Have the program use HTTP"
)


@dataclass(frozen=True, slots=True)
class Playback:
    """What a client is given in place of a server's answer.

    The `failure` is raised after the chunks, or at once if there is no `status`. Its `type` is the
    name of the exception that the client raised then.
    """

    status: int | None
    headers: dict[str, str] = field(default_factory=dict)
    chunks: list[bytes] = field(default_factory=list)
    failure: Failure | None = None
    refusal: str | None = None  # the message, if this is no recorded answer
    is_replayed: bool = True  # False for a refusal by a budget outside a replay


def refusal(request: HttpRequest, message: str) -> Playback:
    """Return an HTTP 400 with this message, in the error format of the request's API.

    An SDK raises that at once. An exception of ours it would retry, and call a connection error.
    """
    wire = wire_at(request.path) or sender_of(request) or WIRES["chat"]
    content_type, body = wire.refusal(message)
    headers = {"content-type": content_type, "x-should-retry": "false"}
    return Playback(400, headers, [body.encode("utf-8", "replace")], refusal=message)
