"""Turning a recorded call into what its server sent, with this run's paths and ids."""

from __future__ import annotations

import base64
import re
from typing import Any

from sfa_logging._base.text import as_text
from sfa_logging._journal.model import Failure
from sfa_logging._llm.formats.wire import WireFormat
from sfa_logging._llm.json_values import mapping
from sfa_logging._llm.opaque import SECRET_IN_BYTES
from sfa_logging._llm.streams import DAMAGED
from sfa_logging._masking.text import MASK
from sfa_logging._replay.folders import AnswerRewriter
from sfa_logging._replay.mapping import texts_in
from sfa_logging._replay.playback import Playback
from sfa_logging._replay.pools import NotRecordedError, Recorded

_LONGEST_WAIT = 60  # Told to wait for more seconds than this, an SDK may give up.
_MARKDOWN_STARS = re.compile(r"\*\*\*\w[^*\n]*\*\*\*|\n\*{3,}\n|\*{4,}")


def playback_of(recorded: Recorded, wire: WireFormat, rewriter: AnswerRewriter) -> Playback:
    """Return a recorded call's answer. Raises `NotRecordedError` if the record lacks a part."""
    call = recorded.call
    if call.missing_output:
        raise NotRecordedError(f"its answer was {call.missing_output}")
    failure = _failure(recorded)
    status = call.attributes.get("statusCode")
    if status is None:
        return Playback(None, failure=failure or Failure(str(call.problem)))
    end_event = call.end_event
    chunks = _body_chunks(end_event, wire, rewriter)
    stored_headers = mapping(end_event.get("responseHeaders"))
    headers = {name: value for name, value in stored_headers.items() if isinstance(value, str)}
    if status >= 400:
        headers.update(_retry_headers(recorded, headers.get("retry-after", "")))
    return Playback(status, headers, chunks, failure)


def _body_chunks(
    end_event: dict[str, Any], wire: WireFormat, rewriter: AnswerRewriter
) -> list[bytes]:
    events = end_event.get("events")
    if events:
        if events[-1]["type"] == DAMAGED:
            raise NotRecordedError("its answer's stream is damaged in the record")
        rewriter.in_events(events)
        return list(wire.framing.encode(events))
    if end_event.get("outputBase64") == SECRET_IN_BYTES:
        raise NotRecordedError("its answer was not stored, since it is binary and has a secret")
    if "outputBase64" in end_event:
        try:
            return [base64.b64decode(end_event["outputBase64"], validate=True)]
        except (ValueError, TypeError):
            raise NotRecordedError("its answer's bytes are damaged in the record") from None
    output = end_event.get("outputText", end_event.get("output"))
    if output is None:
        return []
    text = as_text(with_new_values(output, rewriter))
    return [text.encode("utf-8", "backslashreplace")]  # JSON escapes a lone surrogate so, too.


def _retry_headers(recorded: Recorded, retry_after: str) -> dict[str, str]:
    """Have the client retry at once, since no real server needs the pause."""
    headers = {"retry-after-ms": "1"}
    if retry_after:
        headers["retry-after"] = "0"
    was_long = retry_after.isdecimal() and int(retry_after) > _LONGEST_WAIT
    if was_long and not _was_retried(recorded):
        # The recorded client gave up because of the long wait, so this one must give up too.
        headers["x-should-retry"] = "false"
    return headers


def with_new_values(value: Any, rewriter: AnswerRewriter) -> Any:
    """Put this run's paths and ids in place of the recorded ones. It may change `value`."""
    holder = [value]
    rewriter.in_events(holder)
    return holder[0]


def masked_in(recorded: Recorded) -> str | None:
    """Return the text around a masked value in an answer, if there seems to be one."""
    output = recorded.call.shared_output
    if MASK not in as_text(output):
        return None
    for slots in texts_in([output]):
        owner, key = slots[0]
        text = _MARKDOWN_STARS.sub(" ", owner[key])
        start = text.find(MASK)
        if start >= 0:
            return text[max(0, start - 30) : start + 20]
    return None


def _was_retried(recorded: Recorded) -> bool:
    call = recorded.call
    next_attempt = call.attributes.get("attempt", 1) + 1
    for other in recorded.run.calls:
        is_later = other.start_time >= call.start_time
        is_next_attempt = other.attributes.get("attempt") == next_attempt
        if is_later and is_next_attempt and other.shared_input == call.shared_input:
            return True
    return False


def _failure(recorded: Recorded) -> Failure | None:
    """Return the exception that ended the recorded call, if one did."""
    call = recorded.call
    error = call.error
    if call.status == "error" and error and error.type:
        message = error.message.removeprefix(error.type).removeprefix(": ")
        return Failure(message, error.type)
    if call.status in ("cancelled", "unfinished"):
        return Failure("SFA_REPLAY: the recorded run read this answer no further", "ReadError")
    return None
