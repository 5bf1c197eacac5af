"""Answering LLM calls from the journal of an earlier run, and never from the network."""

from __future__ import annotations

from dataclasses import dataclass, field

from sfa_logging._journal.model import Failure, Span
from sfa_logging._llm.answer import NOT_STORED
from sfa_logging._llm.formats import WIRES, wire_at
from sfa_logging._llm.formats.wire import Wire
from sfa_logging._llm.request import HttpRequest, is_for_a_model, recognise, sender_of
from sfa_logging._masking.values import as_text, describe_error
from sfa_logging._replay.matching import NotRecordedError, Replay

_LONGEST_WAIT = 60  # Told to wait for more seconds than this, an SDK may give up.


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


def play_back(request: HttpRequest, replay: Replay) -> Playback | None:
    """Return the recorded answer or a refusal; None for a request that is not to a model."""
    try:
        call = recognise(request)
        if call is None and not is_for_a_model(request):
            return None
        if call is None:
            raise NotRecordedError(f"{request.method} {request.path} is never recorded")
        if not isinstance(call.body, dict):
            raise NotRecordedError(f"its body cannot be compared: {call.body}")
        return _playback_of(replay.take(call), call.wire)
    except Exception as error:
        cause = str(error) if isinstance(error, NotRecordedError) else describe_error(error)
        return refusal(request, f"SFA_REPLAY: not sent, because {cause}")


def refusal(request: HttpRequest, message: str) -> Playback:
    """The SDKs would retry an exception and call it a connection error. This they raise at once."""
    kind, body = (wire_at(request.path) or sender_of(request) or WIRES["chat"]).refusal(message)
    headers = {"content-type": kind, "x-should-retry": "false"}
    return Playback(400, headers, [body.encode("utf-8", "replace")])


def _playback_of(call: Span, wire: Wire) -> Playback:
    end, status = call.end_event, call.attributes.get("statusCode")
    if isinstance(note := end.get("output"), str) and note.startswith(NOT_STORED):
        raise NotRecordedError(f"its answer was {note.strip('[]')}")
    if status is None:
        return Playback(None, failure=_failure(call) or Failure(str(call.problem)))
    if end.get("events"):
        chunks = list(wire.framing.encode(end["events"]))
    else:
        chunks = [] if end.get("output") is None else [as_text(end["output"]).encode()]
    headers = dict(end.get("responseHeaders", ()))
    wait = headers.get("retry-after", "")
    if status >= 400 and not (wait.isdecimal() and float(wait) > _LONGEST_WAIT):
        headers["retry-after-ms"] = "1"  # There is no server to spare.
    return Playback(status, headers, chunks, _failure(call))


def _failure(call: Span) -> Failure | None:
    if call.status == "error" and (error := call.error) and error.type:
        return Failure(error.message.removeprefix(error.type).removeprefix(": "), error.type)
    if call.status in ("cancelled", "unfinished"):
        return Failure("SFA_REPLAY: the recorded run read this answer no further", "ReadError")
    return None
