"""Turning a recorded call back into what the HTTP library gave the SDK."""

from __future__ import annotations

import datetime
from collections.abc import AsyncIterator, Iterator
from typing import Any

from sfa_logging._capture.taps import stream_class
from sfa_logging._journal.model import Span
from sfa_logging._llm.answer import TOO_LARGE
from sfa_logging._llm.request import LlmRequest, is_for_a_model, recognise
from sfa_logging._llm.sse import encode_event
from sfa_logging._masking.values import as_text, describe_error
from sfa_logging._replay.matching import NotRecordedError, Replay

_LONGEST_WAIT = 60  # Told to wait for more seconds than this, an SDK may give up.


def respond(http: Any, request: Any, replay: Replay) -> Any:
    """Return the recorded response or a refusal; None for a request that is not to a model."""
    try:
        call = recognise(http, request)
        if call is None and not is_for_a_model(request):
            return None
        recorded = _find(request, call, replay)
        end = recorded.end_event
        if end.get("output") == TOO_LARGE:
            raise NotRecordedError("its answer was too large to be stored")
    except Exception as error:
        cause = str(error) if isinstance(error, NotRecordedError) else describe_error(error)
        return _refusal(http, request, f"SFA_REPLAY: not sent, because {cause}")
    failure = _failure(http, request, recorded)
    status = recorded.attributes.get("statusCode")
    if status is None:
        raise failure or http.TransportError(recorded.problem, request=request)
    chunks = [encode_event(event) for event in end.get("events", ())]
    if not chunks and end.get("output") is not None:
        chunks = [as_text(end["output"]).encode()]
    headers = dict(end.get("responseHeaders", ()))
    wait = headers.get("retry-after", "")
    if status >= 400 and not (wait.isdecimal() and float(wait) > _LONGEST_WAIT):
        headers["retry-after-ms"] = "1"  # There is no server to spare.
    return _response(http, request, status, headers, chunks, failure)


def _refusal(http: Any, request: Any, message: str) -> Any:
    """The SDKs would retry an exception and call it a connection error. This they raise at once."""
    # Each in the form that its SDK puts into the exception's text unchanged.
    if "anthropic-version" in request.headers:
        kind, body = "text/plain; charset=utf-8", message
    else:
        kind, body = "application/json", as_text({"error": {"message": message}})
    headers = {"content-type": kind, "x-should-retry": "false"}
    return _response(http, request, 400, headers, [body.encode("utf-8", "replace")])


def _find(request: Any, call: LlmRequest | None, replay: Replay) -> Span:
    if call is None:
        raise NotRecordedError(f"{request.method} {request.url.path} is never recorded")
    if not isinstance(call.body, dict):
        raise NotRecordedError(f"its body cannot be compared: {call.body}")
    return replay.take(call.wire.api, call.body)


def _failure(http: Any, request: Any, recorded: Span) -> Exception | None:
    """Return the exception with which the reading of this answer is to end."""
    error = recorded.error
    if recorded.status == "error" and error and error.type:
        known = getattr(http, error.type, None)
        is_known = isinstance(known, type) and issubclass(known, http.RequestError)
        kind: Any = known if is_known else http.TransportError
        message = error.message.removeprefix(error.type).removeprefix(": ")
    elif recorded.status in ("cancelled", "unfinished"):
        kind, message = http.ReadError, "SFA_REPLAY: the recorded run read this answer no further"
    else:
        return None
    failure: Exception = kind(message, request=request)
    return failure


class _Playback:
    def __init__(self, chunks: list[bytes], failure: Exception | None) -> None:
        self.chunks, self.failure = chunks, failure

    def __iter__(self) -> Iterator[bytes]:
        yield from self.chunks
        if self.failure:
            raise self.failure

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


def _response(
    http: Any,
    request: Any,
    status: int,
    headers: dict[str, str],
    chunks: list[bytes],
    failure: Exception | None = None,
) -> Any:
    body = stream_class(_Playback, http.SyncByteStream, http.AsyncByteStream)(chunks, failure)
    response = http.Response(status, headers=headers, stream=body, request=request)
    response.elapsed = datetime.timedelta()
    return response
