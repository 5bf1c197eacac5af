"""Turning a recorded call into what its server sent, with this run's paths and ids."""

from __future__ import annotations

import re
from typing import Any

from sfa_logging._base.text import as_text
from sfa_logging._journal.model import Failure
from sfa_logging._llm.formats.wire import WireFormat
from sfa_logging._llm.streams import DAMAGED
from sfa_logging._masking.text import MASK
from sfa_logging._replay.mapping import Replacements, texts_in
from sfa_logging._replay.playback import Playback
from sfa_logging._replay.pools import NotRecordedError, Recorded

_LONGEST_WAIT = 60  # Told to wait for more seconds than this, an SDK may give up.
_MARKDOWN = re.compile(r"\*\*\*\w[^*\n]*\*\*\*|\n\*{3,}\n|\*{4,}")


def playback_of(recorded: Recorded, wire: WireFormat, forward: Replacements) -> Playback:
    call = recorded.call
    end, status = call.end_event, call.attributes.get("statusCode")
    output = end.get("output")
    if missing := call.missing_output:
        raise NotRecordedError(f"its answer was {missing}")
    if status is None:
        return Playback(None, failure=_failure(recorded) or Failure(str(call.problem)))
    if events := end.get("events"):
        if events[-1]["type"] == DAMAGED:
            raise NotRecordedError("its answer's stream is damaged in the record")
        forward.in_events(events)
        chunks = list(wire.framing.encode(events))
    else:
        chunks = [] if output is None else [as_text(with_new_values(output, forward)).encode()]
    headers = dict(end.get("responseHeaders", ()))
    if status >= 400:
        wait = headers.get("retry-after", "")
        if wait.isdecimal() and int(wait) > _LONGEST_WAIT and not _was_retried(recorded):
            headers["x-should-retry"] = "false"
        # There is no server to spare.
        headers |= {"retry-after-ms": "1"} | ({"retry-after": "0"} if wait else {})
    return Playback(status, headers, chunks, _failure(recorded))


def with_new_values(value: Any, forward: Replacements) -> Any:
    forward.in_events(holder := [value])
    return holder[0]


def masked_in(recorded: Recorded) -> str | None:
    """Return the text around a masked value in an answer, if there seems to be one."""
    output = recorded.call.shared_output
    for (owner, key), *_ in texts_in([output]) if MASK in as_text(output) else ():
        text = _MARKDOWN.sub(" ", owner[key])
        if (start := text.find(MASK)) >= 0:
            return text[max(0, start - 30) : start + 20]
    return None


def _was_retried(recorded: Recorded) -> bool:
    call, attempt = recorded.call, recorded.call.attributes.get("attempt", 1) + 1
    later = (one for one in recorded.run.calls if one.start_time >= call.start_time)
    retries = (one for one in later if one.attributes.get("attempt") == attempt)
    return any(one.shared_input == call.shared_input for one in retries)


def _failure(recorded: Recorded) -> Failure | None:
    call = recorded.call
    if call.status == "error" and (error := call.error) and error.type:
        return Failure(error.message.removeprefix(error.type).removeprefix(": "), error.type)
    if call.status in ("cancelled", "unfinished"):
        return Failure("SFA_REPLAY: the recorded run read this answer no further", "ReadError")
    return None
